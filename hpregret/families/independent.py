"""A family that is fitted to each of many series apart."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpregret.combine.independent import IndependentForecaster, alone, gathered
from hpregret.engines import Engine, Forecaster
from hpregret.families.base import BaseFamily, Fit, Law
from hpregret.families.user import as_family
from hpregret.forecasts import Forecast
from hpregret.grouping import positions_by_group
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Shape, Space


@dataclass(frozen=True, repr=False)
class Independent(BaseFamily):
    """Gives each group parameters of its own, and so what a run on that group alone would give, all in one batch.

    Groups may differ in length, and have gaps. One that the model cannot follow gets no more forecasts, and is named in
    a warning and in `run.health.failures`. The others go on.

    Args:
        family: Any family or NumPyro function. It may run on any engine.

    >>> import hpregret as hp
    >>> run = hp.predict(hp.Independent(hp.Markov(2, order=0)), [1, 1, 1, 0], groups=["a", "a", "a", "b"])
    >>> run.forecast("a").action, run.forecast("b").action
    (1, 0)
    """

    family: Any

    def __post_init__(self) -> None:
        self._set(family=as_family(self.family))

    @property
    def default_engine(self) -> Engine:  # type: ignore[override]
        return self.family.default_engine

    @property
    def space(self) -> Space:
        return self.family.space

    def bind(self, covariates: Arrays, length: int | None, shape: Shape | None = ()) -> "Independent":
        return dataclasses.replace(self, family=self.family.bind(covariates, length, shape))

    @property
    def covariates(self) -> frozenset[str]:
        return self.family.covariates

    @property
    def labelled(self) -> Mapping[str, float]:
        return self.family.labelled

    @property
    def steps_through_gaps(self) -> bool:
        return self.family.steps_through_gaps

    def longest_series(self, rounds: Rounds) -> Rounds:
        return alone(rounds[rounds.groups == np.bincount(rounds.groups).argmax()])

    def masked(self, past: Callable[[], Rounds | None], rounds: Rounds) -> Rounds:
        return self.family.masked(past, rounds)

    def reads_late(self, covariate: str) -> bool:
        return self.family.reads_late(covariate)

    def check(self, rounds: Rounds, room: int = 0, has_gaps: bool = False) -> None:
        self.family.check(self.longest_series(rounds), room, has_gaps)

    def forecaster(self, engine: Engine | None, seed: int, horizon: int | None) -> Forecaster:
        """Every group has the same seed, so that its forecasts do not depend on which others are beside it."""
        return IndependentForecaster(functools.partial(self.family.forecaster, engine, seed), horizon)

    def signature(self) -> np.ndarray:
        return self.family.signature()

    @property
    def reach(self) -> int:
        return self.family.reach

    def covered(self, rounds: Rounds) -> np.ndarray:
        covered = np.zeros(len(rounds), bool)
        for rows in positions_by_group(rounds.groups):
            covered[rows] = self.family.covered(alone(rounds[rows]))
        return covered

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        total, is_searched = 0.0, False
        for rows in (rows for rows in positions_by_group(rounds.groups) if covered[rows].any()):
            members = [member for hint in hints if (member := _member(hint, rounds, rows))]
            fit = self.family.best_fit(alone(rounds[rows]), covered[rows], members)
            if fit.problem:
                return fit._replace(running=None, problem=f"in one of the groups, {fit.problem}")
            total, is_searched = total + fit.total, is_searched or fit.is_searched
        return Fit(total, is_searched=is_searched)

    @property
    def unchanging(self) -> "Independent":
        return self if (own := self.family.unchanging) is self.family else Independent(own)

    def truths(
        self, rounds: Rounds, count: int, rng: np.random.Generator, hint: Forecaster | None
    ) -> Iterator[Forecast]:
        every = positions_by_group(rounds.groups)
        each = [self.family.truths(alone(rounds[rows]), count, rng, _member(hint, rounds, rows)) for rows in every]
        return (gathered(truths, every) for truths in zip(*each, strict=True))

    # A study or a plan is of one series.
    def redundancy(self, horizon: int) -> float:
        return self.family.redundancy(horizon)

    def contains(self, truth: BaseFamily) -> bool:
        return self.family.contains(truth.family if isinstance(truth, Independent) else truth)

    def draw(self, seed: int, run: int) -> Law:
        return self.family.draw(seed, run)


def _member(hint: Forecaster | None, rounds: Rounds, rows: np.ndarray) -> Forecaster | None:
    return hint.member(int(rounds.groups[rows[0]])) if isinstance(hint, IndependentForecaster) else None
