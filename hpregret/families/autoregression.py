"""Linear autoregressions of real numbers, in closed form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hpregret import checks
from hpregret.combine.weights import Weights
from hpregret.engines import Forecaster
from hpregret.families.base import BaseFamily, Fit
from hpregret.forecasts import Forecast
from hpregret.forecasts.mixtures import REAL_NUMBERS, students
from hpregret.grouping import positions_by_group
from hpregret.limits import MAX_ORDER, MAX_PERIOD
from hpregret.regression.autoregressing import Autoregressing
from hpregret.regression.member import Member
from hpregret.regression.regressions import Regression, Statistics
from hpregret.regression.regressors import SEASONS, Regressors
from hpregret.regression.series import Series
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Numbers


class _Rows(NamedTuple):
    """One group's rounds that can be learned from, in its own units."""

    series: Series
    positions: np.ndarray
    x: np.ndarray
    base: np.ndarray
    targets: np.ndarray


@dataclass(frozen=True, repr=False)
class Autoregression(BaseFamily):
    """Real numbers whose next change is a linear function of their level and their last few changes, plus noise.

    A series' first four outcomes fix its units and are not scored, so no forecast depends on the units or the origin.
    The prior is conjugate, and each forecast is Student's t. Each group has its own units and coefficients.

    Args:
        order: How many past changes it reads.
        discount: What each round leaves of the weight of those before it. Below 1, the coefficients can drift.
        period: The length of a season to expect, in rounds.
        season: With a period: "fixed" for a trend and an effect of each place in the season; "growing" to read the
            outcome one period ago as well; or "repeated" to expect the change of one period ago again.

    >>> import hpregret as hp
    >>> run = hp.predict(hp.Autoregression(1), [10, 20] * 100)
    >>> round(run.next.mean)
    10
    """

    order: int
    discount: float = 1.0
    period: int | None = None
    season: str | None = None

    def __post_init__(self) -> None:
        self._set(order=checks.whole_number("order", self.order, 0, MAX_ORDER), discount=checks.discount(self.discount))
        if self.period is not None:
            self._set(period=checks.whole_number("period", self.period, 2, MAX_PERIOD), season=self.season or "fixed")
        if self.season not in ((None,) if self.period is None else (*SEASONS,)):
            raise ValueError(f"season goes with a period, and takes one of {(*SEASONS,)}, not {self.season!r}.")

    @property
    def space(self) -> Numbers:
        return REAL_NUMBERS

    @property
    def _member(self) -> Member:
        return Member(Regressors(self.order, self.period, self.season or "fixed"), self.discount)

    def exact(self, horizon: int | None) -> Forecaster:
        return Autoregressing([self._member], Weights(np.ones(1), switching=False))

    def together(self, members: Sequence[BaseFamily], weights: Weights) -> Forecaster | None:
        own = [member._member for member in members if isinstance(member, Autoregression)]
        return Autoregressing(own, weights) if len(own) == len(members) else None

    @property
    def unchanging(self) -> "Autoregression":
        return replace(self, discount=1.0)

    def _rows(self, rounds: Rounds) -> Iterator[tuple[_Rows, int]]:
        """With the position of the group's first scored round. No window here has a gap in it."""
        regressors = self._member.regressors
        for positions in positions_by_group(rounds.groups):
            positions = positions[np.argmax(rounds.seen[positions]) :]
            series, outcomes = Series(np.zeros(regressors.reach)), rounds.outcomes[positions]
            while series.length < len(outcomes) and not series.has_units and not np.isnan(outcomes[0]):
                series.wait(float(outcomes[series.length]))
            if series.has_units:
                first, places = positions[len(series.start_again()) - 1] + 1, np.arange(len(outcomes))
                reading = series.read(outcomes)
                gaps = np.maximum.accumulate(np.where(np.isnan(outcomes), places, -np.inf))
                kept = (places - gaps > regressors.reach) & (places >= regressors.waits)
                windows = series.in_units(reading.windows[kept])
                x, base = regressors.at(places[kept], windows), windows @ regressors.base
                yield _Rows(series, positions[kept], x, base, series.in_units(reading.values[kept]) - base), first

    def covered(self, rounds: Rounds) -> np.ndarray:
        covered = np.zeros(len(rounds), bool)
        for rows, first in self._rows(rounds):
            covered[rows.positions[rows.positions >= first]] = True
        return covered

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        """Least squares, in each group."""
        total = 0.0
        for rows, _ in self._rows(rounds):
            if count := int((kept := covered[rows.positions]).sum()):
                x, targets = rows.x[kept] / abs(rows.x[kept]).max(axis=0).clip(min=1e-300), rows.targets[kept]
                variance = np.mean((targets - x @ np.linalg.lstsq(x, targets, rcond=1e-13)[0]) ** 2)
                if variance <= 1e-20 * np.mean(targets**2):
                    return Fit(np.inf, problem="a law in the family fits some series exactly")
                total -= count * (np.log(2 * np.pi * np.e * variance) / 2 + np.log(rows.series.unit))
        return Fit(total)

    def truths(
        self, rounds: Rounds, count: int, rng: np.random.Generator, hint: Forecaster | None
    ) -> Iterator[Forecast]:
        regressors, groups = self._member.regressors, []
        for rows, _ in self._rows(rounds):
            joined = np.column_stack([rows.x, rows.targets])
            posterior = Regression.of(regressors, Statistics(joined.T @ joined, np.array(len(joined))))
            # The second half would only mirror the first.
            groups.append((rows, *posterior.draw(2 * count, rng)))
        for draw in range(count):
            loc, scale = np.full((2, len(rounds), 1), np.nan)
            for rows, coefficients, sigma in groups:
                loc[rows.positions, 0] = rows.series.origin + rows.series.unit * (
                    rows.base + rows.x @ coefficients[draw]
                )
                scale[rows.positions] = rows.series.unit * sigma[draw]
            yield students(0 * loc + 1, loc=loc, scale=scale)
