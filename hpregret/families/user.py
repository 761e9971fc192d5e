"""A user's own NumPyro model as a family."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from hpregret import checks
from hpregret.adapter import sites
from hpregret.adapter.binding import UserCall, program_for
from hpregret.adapter.gathering import Observing
from hpregret.adapter.inspection import Declared
from hpregret.adapter.layouts import Layout, SeriesLayout, WindowLayout, model_data
from hpregret.adapter.masks import shown_outcomes
from hpregret.adapter.model import ModelProgram
from hpregret.adapter.orientation import refuse_time_in_columns, suspecting_time_in_columns
from hpregret.adapter.program import prior_trace
from hpregret.adapter.sampling import sample_series
from hpregret.adapter.series import SeriesProgram
from hpregret.audit.examination import examine
from hpregret.audit.lookahead import check_model
from hpregret.audit.structure import reads_late
from hpregret.checks import ModelError
from hpregret.core.predictor import Predictor
from hpregret.engines import SMC, Engine, Forecaster, NaturalGradient
from hpregret.engines.natural.engine import obstacle
from hpregret.families.base import BaseFamily, Fit, Law, check_names
from hpregret.families.modelled import ModelFamily
from hpregret.families.predicting import PredictorFamily
from hpregret.families.randomness import run_generator, run_seed
from hpregret.limits import MAX_ORDER
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.keys import threefry_key
from hpregret.sequences.nesting import path_of
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet, Shape, Space, shape_of

_LONGEST_MEMORY = 16 * MAX_ORDER
# From so many parameters on, the default engine is `NaturalGradient`.
_MANY, _MANY_BESIDE_LATENTS = 50, 10


@dataclass(frozen=True, repr=False, eq=False)
class Family(ModelFamily):
    """A NumPyro model of your own, which observes a series.

    Args:
        model: The function `model(y, **covariates)`.
        data: The name of its argument for the series. A model with no `y` may call it `data`.
        args: Its fixed arguments, by name.
        observed: The name of the series' site, if others are observed too; or a list of those of its columns.
        memory: Declares that a round depends on this many past rounds, and not on its own index.
        states: Labels for the symbols 0..S-1.
        length: The name of an argument that takes the number of rounds.
        training: The priors are those that the model gives on this many first rounds, which are never scored.
        components: How many numbers a round's outcome has, or its shape. It is needed only where there is a doubt.
        time_axis: Which axis of the series is time. A dict from the arguments' names may give the covariates' too.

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
    observed: str | Sequence[str] | None = None
    memory: int | None = None
    states: Any = None
    length: str | None = None
    training: int = 0
    components: int | Shape | None = None
    time_axis: int | Mapping[str, int] = 0
    _program: SeriesProgram | None = field(default=None, init=False, repr=False)
    _has_gaps: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        checks.instance("model", self.model, Callable, "a NumPyro function, or hp.Markov(2)")  # type: ignore[arg-type]
        if self.args is not None:
            checks.instance("args", self.args, Mapping, "{'period': 12}")
            self._set(args={name: x.copy() if isinstance(x, np.ndarray) else x for name, x in self.args.items()})
        if self.memory is not None:
            self._set(memory=checks.whole_number("memory", self.memory, 0, _LONGEST_MEMORY))
        if self.states is not None:
            self._set(states=Alphabet.of(self.states).labels)
        self._set(training=checks.whole_number("training", self.training))
        if isinstance(self.components, tuple | list):
            self._set(components=tuple(checks.whole_number("components", size, 1) for size in self.components))
        elif self.components is not None:
            self._set(components=checks.whole_number("components", self.components, 1))
        if not isinstance(self.observed, str | None):
            checks.instance("observed", self.observed, list | tuple, "['home', 'away']")  # type: ignore[arg-type]
            self._set(observed=tuple(self.observed))
        if isinstance(self.time_axis, Mapping):
            self._set(time_axis={str(name): _axis(axis) for name, axis in self.time_axis.items()})
        else:
            self._set(time_axis=_axis(self.time_axis))
        if self.data == "y" and not self._takes("y") and self._takes("data"):
            self._set(data="data")
        if self.length is not None and (self.length == self.data or not self._takes(self.length)):
            raise ValueError(
                f"length takes one of the model's other arguments, {list(self._arguments)}, not {self.length!r}."
            )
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

    def axis_of(self, name: str, rank: int) -> int:
        """That of time, in an argument with so many axes. By default a covariate's is as near the series' as can be."""
        axes = self.time_axis if isinstance(self.time_axis, Mapping) else {self.data: self.time_axis}
        axis = axes.get(name, axes.get(path_of(name)[0], axes.get(self.data, 0)))
        if name in axes and not -rank <= axis < rank:
            raise ValueError(f"time_axis is {axis} for {name!r}, which has {rank} ax{'i' if rank == 1 else 'e'}s.")
        return max(rank + axis, 0) if axis < 0 else min(axis, rank - 1)

    @property
    def covariates(self) -> frozenset[str]:
        if self._program is not None:
            return frozenset(name.removeprefix("inputs/") for name in self._program.example.keys() - {"y"})
        required = {
            name
            for name, each in self._arguments.items()
            if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }
        return frozenset(required - {self.data, self.length, *(self.args or ())})

    def bind(self, covariates: Arrays, length: int | None, shape: Shape | None = ()) -> "Family":
        return self.bind_law(covariates, length, shape, None)

    def bind_law(
        self, covariates: Arrays, length: int | None, shape: Shape | None, parameters: Arrays | None
    ) -> "Family":
        taken = {self.data, self.length, *(self.args or ())}
        roots = {name: path_of(name)[0] for name in sorted(covariates)}
        own = {name: covariates[name] for name, root in roots.items() if self._takes(root) and root not in taken}
        if missing := sorted(self.covariates - own.keys() - {*roots.values()}):
            raise ValueError(
                f"The model needs {missing}. Pass what changes by round in covariates, what does not in "
                "hp.Family(model, args=...), and name an argument for the number of rounds with length=."
            )
        if length is not None and length <= self.training:
            raise ValueError(f"training={self.training} leaves no round to score in a series of {length:,}.")
        if self.components is not None:
            if shape is not None and (shape or (1,)) != (np.prod(self.components),):
                raise ValueError(f"components is {self.components}, but the outcomes have shape {shape}.")
            shape = (int(np.prod(self.components)),)
        elif shape is None and self._program is not None:
            shape = shape_of(self._program.space)
        names = (self.observed,) if isinstance(self.observed, str) else tuple(self.observed or ())
        call = UserCall(self.model, self.data, self.length, dict(self.args or {}), axis_of=self.axis_of)
        call.observing, call.shape = Observing(names, is_gathered=len(names) > 1), self._shape
        # Labels may be tuples, which are no vectors.
        shape = () if self.states and shape != (1,) else shape
        declared = Declared(call.observing.name, self.memory, self.training)
        with suspecting_time_in_columns(length, shape):
            program = program_for(call, own, length, declared, shape, parameters)
        if self.components is None and self.time_axis == 0:
            refuse_time_in_columns(program.plates, length, shape_of(program.space))
        if self.states is not None and program.space != Alphabet.of(len(self.states)):
            gives = f"{program.space.size} symbols" if isinstance(program.space, Alphabet) else program.space
            raise ValueError(f"There are {len(self.states)} states, but the model's outcomes are {gives}.")
        bound = copy.copy(self)
        bound._set(_program=program, _has_gaps=False)
        return bound

    @property
    def _shape(self) -> Shape:
        return self.components if isinstance(self.components, tuple) else ()

    def reads_late(self, covariate: str) -> bool:
        return self.program.remembered(reads_late, f"inputs/{covariate}") if covariate in self.covariates else True

    def masked(self, past: Callable[[], Rounds | None], rounds: Rounds) -> Rounds:
        if not self.program.has_mask:
            return rounds
        whole = rounds if (before := past()) is None else Rounds.joined([before, rounds])
        is_shown = shown_outcomes(self.program, whole)[-len(rounds) :].reshape(rounds.outcomes.shape)
        return replace(
            rounds,
            outcomes=np.where(is_shown, rounds.outcomes, -1 if rounds.outcomes.dtype.kind == "i" else np.nan).astype(
                rounds.outcomes.dtype
            ),
        )

    @property
    def program(self) -> SeriesProgram:
        if self._program is None:
            return self.bind({}, None, None).program
        return self._program

    @property
    def space(self) -> Space:
        return self.program.space if self.states is None else Alphabet(self.states)

    @property
    def reach(self) -> int:
        return min(self.memory or 0, MAX_ORDER)

    @property
    def default_engine(self) -> Engine:  # type: ignore[override]
        """Particles crawl with many parameters, and collapse with far fewer if there is a latent to sample too."""
        if (program := self._program) is None or program.dimension < (
            _MANY_BESIDE_LATENTS if program.latents else _MANY
        ):
            return SMC()
        needs_estimates = self._has_gaps and not program.local and program.reads_outcomes
        return SMC() if needs_estimates or obstacle(program) else NaturalGradient()

    def layout(self) -> Layout:
        program = self.program
        return SeriesLayout(program) if program.window is None else WindowLayout(program, program.window)

    def target(self, horizon: int | None) -> Target:
        examine(self.program)
        return super().target(horizon)

    @property
    def steps_through_gaps(self) -> bool:
        return not self.program.local

    def check(self, rounds: Rounds, room: int = 0, has_gaps: bool = False) -> None:
        self._refuse_if_unsound()
        self._set(_has_gaps=self._has_gaps or has_gaps)
        program, first = self.program, rounds[: self.training]
        if self.training and len(first) == self.training and first.seen.all():
            program = program.trained(model_data(program, first))
        with suspecting_time_in_columns(len(rounds) if not room else None, shape_of(program.space)):
            program.adopt(check_model(program, rounds, room, has_gaps))

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        self._refuse_if_unsound()
        return super().best_fit(rounds, covered, hints)

    def _refuse_if_unsound(self) -> None:
        if problem := examine(self.program):
            raise ModelError(problem)

    def signature(self) -> np.ndarray:
        return self.program.signature()

    def valid_parameters(self, parameters: Arrays) -> Arrays:
        """A model's sites are known only once it is bound to data, and the law is checked again then."""
        if self._program is None:
            return parameters
        shapes = self._program.shapes
        check_names(parameters, tuple(shapes))
        for name, shape in shapes.items():
            if parameters[name].shape != shape:
                raise ValueError(f"{name} takes an array of shape {shape}, not {parameters[name].shape}.")
        # With training, the supports are not known until its rounds are.
        within = {} if self.training else self._program.compiled(_within_supports, optimise=False)(parameters)
        for name, allowed in within.items():
            if not allowed:
                raise ValueError(f"{name} takes a value in the support of its prior, not {parameters[name]}.")
        return parameters

    def draw(self, seed: int, run: int) -> Law:
        return self.draw_each(seed, range(run, run + 1))[0]

    def draw_each(self, seed: int, runs: range) -> list[Law]:
        if self.program.has_side or self.training:
            raise ValueError(
                "A prior with a factor, a scale or training rounds cannot be drawn from. Give a law, family.at(...)."
            )
        # Threefry keys decide the truths of stored studies.
        rngs = [run_generator(seed, run, "parameters") for run in runs]
        points = self.program.draw_each(1, rngs, threefry_key)[:, 0]
        parameters = self.program.constrain(points)
        return [Law(self, {name: values[n] for name, values in parameters.items()}) for n in range(len(runs))]

    def sample_each(
        self, laws: Sequence[Arrays], seed: int, runs: Sequence[int], horizon: int, covariates: Arrays
    ) -> np.ndarray:
        own = {name: covariates[name] for name in self.covariates}
        return sample_series(self.program, laws, [run_seed(seed, run, "outcomes") for run in runs], horizon, own)


def _axis(value: Any) -> int:
    return checks.whole_number("time_axis", value, -32, 31)


def _within_supports(program: ModelProgram, parameters: Arrays) -> dict[str, jax.Array]:
    return program.staged(_each_within_its_support)(parameters)


def _each_within_its_support(program: ModelProgram, parameters: Arrays) -> dict[str, jax.Array]:
    trace = sites.parameters(prior_trace(program, parameters))
    return {name: site["fn"].support(site["value"]).all() for name, site in trace.items()}


# What users may pass as a family: one of ours, a law, a predictor, or a NumPyro function.
Model = BaseFamily | Predictor | Callable[..., object]


def as_family(family: Model, name: str = "family") -> BaseFamily:
    if isinstance(family, Predictor):
        return PredictorFamily(family)
    if isinstance(family, type) or not (isinstance(family, BaseFamily) or callable(family)):
        raise ValueError(
            f"{name} takes a family such as hp.Markov(2), a law, a predictor or a NumPyro function, not {family!r}."
        )
    return family if isinstance(family, BaseFamily) else Family(family)
