"""A user's own NumPyro model as a family."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from hpregret import checks
from hpregret.engines import Forecaster
from hpregret.families.base import BaseFamily, Fit, Law, check_names
from hpregret.families.modelled import ModelFamily
from hpregret.families.randomness import run_generator, run_seed
from hpregret.limits import MAX_ORDER
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet, Space
from hpregret.targets import sites
from hpregret.targets.examination import examine
from hpregret.targets.inspection import inspect_model
from hpregret.targets.layouts import Layout, SeriesLayout, WindowLayout
from hpregret.targets.lookahead import check_model
from hpregret.targets.model import ModelProgram
from hpregret.targets.sampling import sample_series
from hpregret.targets.target import Target

_LONGEST_MEMORY = 16 * MAX_ORDER


@dataclass(frozen=True, repr=False, eq=False)
class Family(ModelFamily):
    """A NumPyro model of your own, with one observed site whose leading axis is time.

    Args:
        model: The function `model(y, **covariates)`.
        data: The name of its argument for the series.
        args: Its fixed arguments, by name.
        observed: The name of the series' site, if others are observed too.
        memory: Declares that a round depends on this many past rounds, and not on its own index. Gaps and groups need
            it.
        states: Labels for the symbols 0..S-1.

    >>> import hpregret as hp
    >>> import numpyro, numpyro.distributions as dist
    >>> def coin(y):
    ...     numpyro.sample("y", dist.Bernoulli(numpyro.sample("bias", dist.Beta(1, 1))), obs=y)
    >>> hp.predict(hp.Family(coin, states="ht").at(bias=0.75), "hht").next.action
    't'
    """

    model: Callable
    data: str = "y"
    args: Mapping[str, Any] | None = None
    observed: str | None = None
    memory: int | None = None
    states: Any = None
    _program: ModelProgram | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        checks.instance("model", self.model, Callable, "a NumPyro function, or hp.Markov(2)")  # type: ignore[arg-type]
        if self.args is not None:
            checks.instance("args", self.args, Mapping, "{'period': 12}")
            self._set(args={name: x.copy() if isinstance(x, np.ndarray) else x for name, x in self.args.items()})
        if self.memory is not None:
            self._set(memory=checks.whole_number("memory", self.memory, 0, _LONGEST_MEMORY))
        if self.states is not None:
            self._set(states=Alphabet.of(self.states).labels)
        if not self._takes(self.data):
            raise ValueError(
                f"The model has no argument {self.data!r} for the series; its arguments are "
                f"{list(self._arguments)}. Name the right one with hp.Family(model, data=...)."
            )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Family):
            return False
        if self._program is None or other._program is None:
            return self is other
        return self._program is other._program and self.states == other.states

    def __hash__(self) -> int:
        return hash((self.data, self.memory))

    @property
    def _arguments(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.model).parameters

    def _takes(self, name: str) -> bool:
        return name in self._arguments or any(each.kind is each.VAR_KEYWORD for each in self._arguments.values())

    @property
    def covariates(self) -> frozenset[str]:
        if self._program is not None:
            return frozenset(name.removeprefix("inputs/") for name in self._program.example.keys() - {"y"})
        required = {
            name
            for name, each in self._arguments.items()
            if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }
        return frozenset(required - {self.data, *(self.args or ())})

    def bind(self, covariates: Arrays, length: int | None) -> "Family":
        fixed = dict(self.args or {})
        own = {name: x for name, x in covariates.items() if self._takes(name) and name not in {self.data, *fixed}}
        if missing := sorted(self.covariates - own.keys()):
            raise ValueError(
                f"The model needs {missing}. Pass what changes by round in covariates, "
                "and what does not in hp.Family(model, args=...)."
            )

        model = _Call(self.model, self.data, fixed)
        program = inspect_model(self.model, model, dict(sorted(own.items())), length, self.observed, self.memory)
        if self.states is not None and program.space != Alphabet.of(len(self.states)):
            gives = f"{program.space.size} symbols" if isinstance(program.space, Alphabet) else program.space
            raise ValueError(f"There are {len(self.states)} states, but the model's outcomes are {gives}.")
        bound = copy.copy(self)
        bound._set(_program=program)
        return bound

    @property
    def program(self) -> ModelProgram:
        if self._program is None:
            return self.bind({}, None).program
        return self._program

    @property
    def space(self) -> Space:
        return self.program.space if self.states is None else Alphabet(self.states)

    @property
    def reach(self) -> int:
        return min(self.memory or 0, MAX_ORDER)

    def layout(self) -> Layout:
        program = self.program
        return SeriesLayout(program) if program.window is None else WindowLayout(program, program.window)

    def target(self, horizon: int | None) -> Target:
        examine(self.program)
        return super().target(horizon)

    def admit(self, groups: np.ndarray, observed: np.ndarray, first: int) -> None:
        remedy = "Declare how many past outcomes a round depends on, with hp.Family(model, memory=k) or --memory."
        if self.memory is None and groups.any():
            raise ValueError(f"There are several groups, and the model reads one series from its start. {remedy}")
        if self.memory is None and not observed.all():
            position = first + np.argmin(observed)
            raise ValueError(f"The outcome at position {position} is missing, and the model would read it. {remedy}")

    def check(self, rounds: Rounds, room: int = 0) -> None:
        self._refuse_if_unsound()
        check_model(self.program, rounds, room)

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        self._refuse_if_unsound()
        return super().best_fit(rounds, covered, hints)

    def _refuse_if_unsound(self) -> None:
        if problem := examine(self.program):
            raise sites.ModelError(problem)

    def signature(self) -> np.ndarray:
        return np.asarray(self.program.compiled(ModelProgram.signature)())

    def valid_parameters(self, parameters: Arrays) -> Arrays:
        """A model's sites are known only once it is bound to data, and the law is checked again then."""
        if self._program is None:
            return parameters
        shapes = self._program.shapes
        check_names(parameters, tuple(shapes))
        for name, shape in shapes.items():
            if parameters[name].shape != shape:
                raise ValueError(f"{name} takes an array of shape {shape}, not {parameters[name].shape}.")
        for name, allowed in self._program.compiled(_within_supports)(parameters).items():
            if not allowed:
                raise ValueError(f"{name} takes a value in the support of its prior, not {parameters[name]}.")
        return parameters

    def draw(self, seed: int, run: int) -> Law:
        return self.draw_each(seed, range(run, run + 1))[0]

    def draw_each(self, seed: int, runs: range) -> list[Law]:
        if self.program.has_side:
            raise ValueError("A prior with a factor or a scale cannot be drawn from. Give a law, family.at(...).")
        # JAX's own keys decide the truths of stored studies.
        rngs = [run_generator(seed, run, "parameters") for run in runs]
        points = self.program.draw_each(1, rngs, jax.random.key)[:, 0]
        parameters = self.program.constrain(points)
        return [Law(self, {name: values[n] for name, values in parameters.items()}) for n in range(len(runs))]

    def sample_each(
        self, laws: Sequence[Arrays], seed: int, runs: Sequence[int], horizon: int, covariates: Arrays
    ) -> np.ndarray:
        own = {name: covariates[name] for name in self.covariates}
        return sample_series(self.program, laws, [run_seed(seed, run, "outcomes") for run in runs], horizon, own)


@dataclass(eq=False)
class _Call:
    """The user's function with its fixed arguments, as a function of the series and the covariates."""

    function: Callable
    data: str
    fixed: dict[str, Any]

    def __call__(self, y: Any, inputs: Arrays) -> Any:
        return self.function(**{self.data: y}, **self.fixed, **inputs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self._identities == other._identities

    @property
    def _identities(self) -> tuple:
        return id(self.function), self.data, {name: id(value) for name, value in self.fixed.items()}


def _within_supports(program: ModelProgram, parameters: Arrays) -> dict[str, jax.Array]:
    trace = sites.substituted(program.run_prior, lambda site: parameters[site["name"]])
    return {name: site["fn"].support(site["value"]).all() for name, site in sites.latents(trace).items()}


def as_family(family: Any, name: str = "family") -> BaseFamily:
    if isinstance(family, type) or not (isinstance(family, BaseFamily) or callable(family)):
        raise ValueError(f"{name} takes a family such as hp.Markov(2), a law or a NumPyro function, not {family!r}.")
    return family if isinstance(family, BaseFamily) else Family(family)
