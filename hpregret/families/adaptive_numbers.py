"""The default for numbers as a family, and what it takes from the data that it is given."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from hpregret import checks
from hpregret.engines import Forecaster
from hpregret.families.autoregression import Autoregression
from hpregret.families.base import BaseFamily, Fit
from hpregret.families.independent import Independent
from hpregret.families.mixture import Mixture
from hpregret.files.fingerprints import NO_LABEL
from hpregret.forecasts import Forecast
from hpregret.limits import MAX_COVARIATES, MAX_PERIOD, check_size
from hpregret.numeric.covariates import LABELS
from hpregret.numeric.forecaster import Smoothing
from hpregret.numeric.kernel import kernel_for
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.libraries import as_pandas
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Numbers, Shape, is_missing, plain
from hpregret.times import Periods

_MOST_PERIODS = 2
_ASSUMED_ORDERS, _ASSUMED_PERIODS = (0, 1, 3, 7, 13, 25), (4, 5, 7, 12, 24)


@dataclass(frozen=True, repr=False)
class Adaptive(BaseFamily):
    """What `adaptive` gives for numbers. `inputs` are its covariates, of which the data show which are `labels`."""

    period: Any = None
    inputs: Any = None
    low: float | None = None
    labels: tuple[str, ...] | None = None
    # Those of the times, and how many numbers each covariate has in a round.
    _periods: Periods = field(default=None, repr=False, compare=False)
    _sizes: Mapping[str, int] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.period is not None:
            takes = f"the length of a season in rounds, or a list of at most {_MOST_PERIODS} lengths"
            periods = np.unique(checks.finite_array("period", self.period, takes))
            if (periods < 1).any() or (periods > 1).sum() > _MOST_PERIODS or ((periods > 1) & (periods < 2)).any():
                raise ValueError(f"period takes {takes}, not {self.period!r}. For no season, give 1.")
            self._set(period=tuple(periods.tolist()))
        if self.inputs is not None:
            names = (
                self.inputs if isinstance(self.inputs, Iterable) and not isinstance(self.inputs, str) else [self.inputs]
            )
            self._set(inputs=tuple(sorted({*map(str, names)})))
        self._set(low=None if self.low is None else checks.number("low", self.low))

    def __repr__(self) -> str:
        given = {
            "period": self.period and [*self.period],
            "covariates": self.inputs and [*self.inputs],
            "low": self.low,
        }
        return f"adaptive({', '.join(f'{name}={x!r}' for name, x in given.items() if x not in (None, ()))})"

    @property
    def space(self) -> Numbers:
        return Numbers(whole=False, low=-np.inf if self.low is None else self.low)

    @property
    def covariates(self) -> frozenset[str]:
        return frozenset(self.inputs or ())

    @property
    def labelled(self) -> Mapping[str, float]:
        """Most days have no holiday, so a blank is a label too."""
        return dict.fromkeys(self.labels or (), NO_LABEL)

    @property
    def periods(self) -> Periods:
        return self._periods if self.period is None else tuple(own for own in self.period if own > 1)

    def bind(self, covariates: Arrays, length: int | None, shape: Shape | None = ()) -> "Adaptive":
        if lacking := sorted(self.covariates - covariates.keys()):
            raise ValueError(f"The model needs the covariates {lacking}. Give them in covariates.")
        sizes = {name: math.prod(covariates[name].shape[1:]) for name in self.covariates - self.labelled.keys()}
        columns = sum(sizes.values()) + LABELS * len(self.labelled)
        check_size(columns, MAX_COVARIATES, f"A round's covariates, at {LABELS} for a column of labels,", "Use fewer.")
        return dataclasses.replace(self, _sizes=sizes)

    def exact(self, horizon: int | None) -> Forecaster:
        kernel = kernel_for(self.periods, sum(self._sizes.values()), len(self.labelled))
        return Smoothing(kernel, [*sorted(self._sizes), *self.labelled], self.low)

    @property
    def unchanging(self) -> Mixture:
        """As an assumption it means the autoregressions, whose likeliest laws have a closed form."""
        periods = _ASSUMED_PERIODS if self.periods is None else [round(x) for x in self.periods if x <= MAX_PERIOD / 2]
        seasonal = [Autoregression(2, period=own, season=kind) for kind in ("fixed", "repeated") for own in periods]
        return Mixture([*map(Autoregression, _ASSUMED_ORDERS), *seasonal])

    def covered(self, rounds: Rounds) -> np.ndarray:
        return self.unchanging.covered(rounds)

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        return self.unchanging.best_fit(rounds, covered, hints)

    def truths(
        self, rounds: Rounds, count: int, rng: np.random.Generator, hint: Forecaster | None
    ) -> Iterator[Forecast]:
        return self.unchanging.truths(rounds, count, rng, None)


def _within(family: BaseFamily, change: Callable[[Adaptive], Adaptive]) -> BaseFamily:
    """The family itself, unless it holds a default for numbers that the change alters."""
    if isinstance(family, Independent):
        return family if (own := _within(family.family, change)) is family.family else Independent(own)
    if isinstance(family, Mixture):
        members = [_within(member, change) for member in family.members]
        is_same = all(new is old for new, old in zip(members, family.members, strict=True))
        return family if is_same else dataclasses.replace(family, members=members)
    return change(family) if isinstance(family, Adaptive) else family


def holds_default(family: BaseFamily) -> bool:
    return _within(family, dataclasses.replace) is not family


def with_periods(family: BaseFamily, periods: Periods) -> BaseFamily:
    """For times that have these seasons."""
    return _within(family, lambda own: own if own.period is not None else dataclasses.replace(own, _periods=periods))


def with_covariates(family: BaseFamily, covariates: Any, one_round: bool = False) -> BaseFamily:
    """For covariates as the user gave them. In a mixture, those that the default does not name are for the others."""
    if not isinstance(covariates := as_pandas(covariates), Mapping | pd.DataFrame | pd.Series):
        return family
    given = {str(name): [x] if one_round else as_pandas(x) for name, x in covariates.items()}

    def change(own: Adaptive) -> Adaptive:
        names = own.inputs if own.inputs is not None or own is not getattr(family, "family", family) else (*given,)
        if not names or own.labels is not None:
            return own
        return dataclasses.replace(
            own, inputs=names, labels=tuple(x for x in sorted(names) if _are_labels(given.get(x)))
        )

    return _within(family, change)


def _are_labels(values: Any) -> bool:
    """A column with nothing in it can only be of labels, since a number may not be missing."""
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        return True
    if np.ndim(values) != 1:
        return False
    found = [plain(x) for x in pd.Series(np.asarray(values, None if hasattr(values, "dtype") else object)).unique()]
    return not any(isinstance(x, Number) and not is_missing(x) for x in found)


def covariates_named(family: Any, covariates: Any, column: Any) -> Any:
    """In a table, the columns that the default names need not be named again."""
    is_implied = covariates is None and column is not None and isinstance(family, Adaptive) and family.inputs
    return [*family.inputs] if is_implied else covariates
