"""What the drivers can ask of a family, and `Law`, a family with its parameters fixed."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np

from hpregret import checks
from hpregret.combine.weights import Weights
from hpregret.core.forecaster import forecasts_of, log_scores_of
from hpregret.core.predictor import Predictor
from hpregret.display import Settings
from hpregret.engines import Engine, Exact, Forecaster
from hpregret.families.drawing import drawn_sequences
from hpregret.forecasts import Forecast
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.contexts import Chain
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Shape, Space


class Fit(NamedTuple):
    """max_θ log P_θ over the covered rounds."""

    total: float
    # The same after each covered round, where every prefix's maximum is known.
    running: np.ndarray | None = None
    # Why `total` cannot be trusted, if it cannot.
    problem: str | None = None
    is_searched: bool = False

    @classmethod
    def from_increments(cls, increments: np.ndarray) -> "Fit":
        running = np.cumsum(increments)
        return cls(float(running[-1]), running)


class NoClosedFormError(ValueError):
    pass


class Predicts(Settings, ABC):
    """What `predict` and `Learner` ask of a family."""

    default_engine: Engine = Exact()

    @property
    @abstractmethod
    def space(self) -> Space: ...

    def bind(self, covariates: Arrays, length: int | None, shape: Shape | None = ()) -> "BaseFamily":
        """The family, made ready for data with these covariates, and outcomes of this shape if that is known."""
        return cast(BaseFamily, self)

    @property
    def covariates(self) -> frozenset[str]:
        """The covariates that a bound family reads, or that an unbound one cannot do without."""
        return frozenset()

    @property
    def labelled(self) -> Mapping[str, float]:
        """Those of its covariates that hold labels, and not quantities, each with the code of a missing label."""
        return {}

    @property
    def steps_through_gaps(self) -> bool:
        """Whether a missing round still moves the model on, so that its covariates may matter."""
        return False

    def masked(self, past: Callable[[], Rounds | None], rounds: Rounds) -> Rounds:
        """With gaps for the outcomes that the model's own mask hides. `past` gives the rounds before these."""
        return rounds

    def reads_late(self, covariate: str) -> bool:
        """Whether a round is shown to read only this covariate's earlier values."""
        return False

    def longest_series(self, rounds: Rounds) -> Rounds:
        """The most of these rounds that one set of parameters must explain."""
        return rounds

    def check(self, rounds: Rounds, room: int = 0, has_gaps: bool = False) -> None:
        """Refuse a whole sequence before any work. A live stream may go on to `room` rounds."""

    def forecaster(self, engine: Engine | None, seed: int, horizon: int | None) -> Forecaster:
        return (engine or self.default_engine).start(self, seed, horizon)

    def exact(self, horizon: int | None) -> Forecaster:
        raise NoClosedFormError(f"{self!r} has no closed form for Exact. Use SMC, NUTS or StreamingVB.")

    def together(self, members: Sequence["BaseFamily"], weights: Weights) -> Forecaster | None:
        """An exact forecaster of a mixture that begins with this family, if its members can share their work."""
        return None

    def target(self, horizon: int | None) -> Target:
        raise ValueError(f"{type(self).__name__} has a closed form only, so its engine is Exact.")

    def signature(self) -> np.ndarray:
        """Numbers that tell this family from another with the same settings, as two functions may have."""
        return np.zeros(0)


class IsAssumed:
    """What `certify` and `plan` ask of the family that the truth is assumed to be in."""

    @property
    def chain(self) -> Chain | None:
        """The contexts that alone decide every law's next chances, if there are such."""
        return None

    @property
    def reach(self) -> int:
        """How many past outcomes a round is known to depend on. It sets the challengers' orders."""
        return 0 if self.chain is None else self.chain.order

    def covered(self, rounds: Rounds) -> np.ndarray:
        """The rounds whose outcome is known, and whose law the family gives from what was observed."""
        return rounds.observed if self.chain is None else rounds.observed & self.chain.known(rounds)

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        """`hints` are forecasters that have seen these rounds, and may know where the likelihood is high."""
        raise ValueError(f"{type(self).__name__} has no best_fit, so it cannot be assumed. Give another in assume.")

    @property
    def unchanging(self) -> "BaseFamily":
        """The family as an assumption: the same laws, with nothing that forgets or switches."""
        return cast(BaseFamily, self)

    def truths(
        self, rounds: Rounds, count: int, rng: np.random.Generator, hint: Forecaster | None
    ) -> Iterator[Forecast]:
        """The forecasts of these rounds by laws drawn from the posterior given them all, for an `unchanging` family.

        `hint` is a forecaster of this family that has seen them.
        """
        raise NoClosedFormError(f"{self!r} has no posterior to draw from. Give another in assume.")

    def redundancy(self, horizon: int) -> float:
        """R_T: the most that log P_θ − log Q can be, over all θ and all unbroken sequences of this length."""
        raise NoClosedFormError(f"The worst-case redundancy of {self!r} has no closed form. Use hp.simulate.")

    def contains(self, truth: "BaseFamily") -> bool:
        """Whether `redundancy` is known to hold against every law of `truth`."""
        return False


class IsSimulated:
    """What a study asks of its truth, and of a learner that can go side by side with others."""

    def draw(self, seed: int, run: int) -> "Law":
        """The law that this run of a study draws from the prior."""
        raise ValueError(f"{self!r} has no draw, so it cannot be a truth. Give another in truth.")

    def draw_each(self, seed: int, runs: range) -> list["Law"]:
        return [self.draw(seed, run) for run in runs]

    def exact_predictor(self) -> Predictor | None:
        """The exact mixture of one series of symbols, if its state has a fixed size. It is a pytree."""
        return None

    def drawn_predictors(self, seed: int, runs: range) -> Predictor | None:
        """The laws that `draw` gives these runs, in the same form, with a first axis of runs or of one for all."""
        return None


class BaseFamily(Predicts, IsAssumed, IsSimulated):
    """A set of laws with a prior over them. Only `space` must be supplied, and `exact` to predict."""

    def __deepcopy__(self, memo: dict) -> Self:
        return self


class ParametricFamily(BaseFamily):
    """A family whose laws are picked out by named parameters."""

    def at(self, **parameters: Any) -> "Law":
        """One law P_θ. It can be used wherever a family can."""
        takes, parameters = "an array of numbers", self.in_order(parameters)
        return Law(
            self, self.valid_parameters({name: checks.finite_array(name, x, takes) for name, x in parameters.items()})
        )

    def in_order(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """With the rows and columns of any DataFrame where their labels say."""
        return parameters

    @abstractmethod
    def valid_parameters(self, parameters: Arrays) -> Arrays: ...

    @abstractmethod
    def law_forecaster(self, parameters: Arrays, seed: int, horizon: int | None) -> Forecaster: ...

    def bind_law(
        self, covariates: Arrays, length: int | None, shape: Shape | None, parameters: Arrays
    ) -> "ParametricFamily":
        """`bind`, where the parameters may tell the shape of the outcomes."""
        return cast(ParametricFamily, self.bind(covariates, length, shape))

    def inexactness(self, rounds: Rounds, covered: np.ndarray) -> str | None:
        """Why the likelihood of the covered rounds can only be estimated, if it can."""
        return None

    def law_predictor(self, parameters: Arrays) -> Predictor | None:
        """A law of symbols whose state has a fixed size. Parameters may have a first axis of runs."""
        return None

    def sample_each(
        self, laws: Sequence[Arrays], seed: int, runs: Sequence[int], horizon: int, covariates: Arrays
    ) -> np.ndarray:
        """A row of coded outcomes for each of some runs, from that run's parameters."""
        truths = self.law_predictor({name: np.stack([law[name] for law in laws]) for name in laws[0]})
        assert truths is not None
        return drawn_sequences(truths, seed, runs, horizon)


def check_names(parameters: Arrays, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> None:
    if not set(required) <= parameters.keys() <= {*required, *optional}:
        raise ValueError(f"at() takes the parameters {list(required)}, and was given {list(parameters)}.")


@dataclass(frozen=True, repr=False, eq=False)
class Law(BaseFamily):
    """One P_θ, made by `family.at(...)`. It has nothing to learn, so every engine just evaluates it.

    Args:
        family: The family that it belongs to.
        parameters: θ, as an array for each site.

    >>> import hpregret as hp
    >>> hp.predict(hp.Markov(2, order=0).at(rows=[[0.25, 0.75]]), [0, 0]).next.probabilities
    array([0.25, 0.75])
    """

    family: ParametricFamily
    parameters: Arrays

    def __post_init__(self) -> None:
        self._set(parameters={name: np.asarray(values) for name, values in self.parameters.items()})

    @property
    def space(self) -> Space:
        return self.family.space

    def bind(self, covariates: Arrays, length: int | None, shape: Shape | None = ()) -> "Law":
        family = self.family.bind_law(covariates, length, shape, self.parameters)
        return self if family is self.family else Law(family, family.valid_parameters(self.parameters))

    @property
    def covariates(self) -> frozenset[str]:
        return self.family.covariates

    @property
    def steps_through_gaps(self) -> bool:
        return self.family.steps_through_gaps

    def masked(self, past: Callable[[], Rounds | None], rounds: Rounds) -> Rounds:
        return self.family.masked(past, rounds)

    def reads_late(self, covariate: str) -> bool:
        return self.family.reads_late(covariate)

    def check(self, rounds: Rounds, room: int = 0, has_gaps: bool = False) -> None:
        self.family.check(rounds, room, has_gaps)

    def forecaster(self, engine: Engine | None, seed: int, horizon: int | None) -> Forecaster:
        return self.family.law_forecaster(self.parameters, seed, horizon)

    def signature(self) -> np.ndarray:
        return self.family.signature()

    @property
    def chain(self) -> Chain | None:
        return self.family.chain

    @property
    def reach(self) -> int:
        return self.family.reach

    def covered(self, rounds: Rounds) -> np.ndarray:
        return self.family.covered(rounds)

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        if problem := self.family.inexactness(rounds, covered):
            return Fit(np.inf, problem=problem)
        return Fit.from_increments(log_scores_of(self.forecaster(None, 0, len(rounds)), rounds)[covered])

    def truths(
        self, rounds: Rounds, count: int, rng: np.random.Generator, hint: Forecaster | None
    ) -> Iterator[Forecast]:
        return itertools.repeat(forecasts_of([self.forecaster(None, 0, len(rounds))], rounds)[0], count)

    def redundancy(self, horizon: int) -> float:
        checks.whole_number("horizon", horizon, 1)
        return 0.0

    def contains(self, truth: BaseFamily) -> bool:
        if not isinstance(truth, Law) or truth.family != self.family:
            return False
        return all(np.array_equal(values, truth.parameters[name]) for name, values in self.parameters.items())

    def draw(self, seed: int, run: int) -> "Law":
        return self

    def sample(self, seed: int, run: int, horizon: int, covariates: Arrays) -> np.ndarray:
        """Coded outcomes for one run of a study."""
        return self.family.sample_each([self.parameters], seed, [run], horizon, covariates)[0]

    def exact_predictor(self) -> Predictor | None:
        return self.family.law_predictor(self.parameters)

    def drawn_predictors(self, seed: int, runs: range) -> Predictor | None:
        return self.family.law_predictor({name: values[None] for name, values in self.parameters.items()})
