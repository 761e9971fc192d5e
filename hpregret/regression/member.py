"""One autoregression, with units and statistics for each group."""

from dataclasses import dataclass

import numpy as np

from hpregret.checks import StaleStateError
from hpregret.regression import recursions
from hpregret.regression.regressions import Regression, Statistics, predictive
from hpregret.regression.regressors import Regressors
from hpregret.regression.series import Reading, Series
from hpregret.regression.standing import Standing
from hpregret.sequences.arrays import Arrays

_ROUNDS_AT_ONCE = 32


@dataclass
class _Group:
    series: Series
    statistics: Statistics


class Member:
    """A forecast here is its *leaves*: the degrees of freedom, location and scale (axis 0) of each round."""

    def __init__(self, regressors: Regressors, discount: float) -> None:
        self.regressors, self.discount, self._groups = regressors, discount, dict[int, _Group]()

    def _group(self, number: int) -> _Group:
        return self._groups.get(number) or _Group(
            Series(np.zeros(self.regressors.reach)), Statistics.none(self.regressors)
        )

    def advance(self, number: int, outcomes: np.ndarray, standings: list[Standing] | None = None) -> np.ndarray:
        """For some rounds of one group. If there are `standings`, that after each round is added to them."""
        group = self._groups[number] = self._group(number)
        pieces, done = [], 0
        while done < len(outcomes):
            if group.series.has_units:
                pieces.append(self._learn(group, outcomes[done : done + _ROUNDS_AT_ONCE], standings))
            else:
                pieces.append(self.peek(number))
                self._wait(group, outcomes[done].item())
            done += pieces[-1].shape[1]
            if standings is not None:
                standings.append(self.standing(number))
        return np.concatenate(pieces, axis=1)

    def standing(self, number: int) -> Standing:
        series, statistics = (group := self._group(number)).series, group.statistics
        if not series.has_units:
            return Standing(series.first if series.is_constant else np.nan, 0, 0, 0, series.window, statistics)
        return Standing(
            series.origin, series.unit, series.length, series.missed, series.in_units(series.window), statistics
        )

    def _wait(self, group: _Group, outcome: float) -> None:
        group.series.wait(outcome)
        if group.series.has_units:
            opening = group.series.start_again()
            for start in range(0, len(opening), _ROUNDS_AT_ONCE):
                self._learn(group, opening[start : start + _ROUNDS_AT_ONCE])

    def _learn(self, group: _Group, outcomes: np.ndarray, standings: list[Standing] | None = None) -> np.ndarray:
        """`standings` gains those between the rounds."""
        series, reading = group.series, group.series.read(outcomes)
        leaves, statistics = self._forecast(group, reading)
        group.statistics, windows = statistics.row(-1), series.in_units(reading.windows)
        for t in range(1, len(outcomes) * (standings is not None)):
            where = reading.places[t], reading.missed[t], windows[t], statistics.row(t)
            standings.append(Standing(series.origin, series.unit, *where))  # type: ignore[union-attr]
        return leaves

    def _forecast(self, group: _Group, reading: Reading) -> tuple[np.ndarray, Statistics]:
        """With the statistics before each round, and after the last."""
        regressors, series, (places, missed, _, _) = self.regressors, group.series, reading
        windows, values = series.in_units(reading.windows), series.in_units(reading.values)
        x, base = regressors.at(places, windows), windows @ regressors.base
        learned = ~np.isnan(values) & (missed == 0) & (places >= regressors.waits)
        statistics = group.statistics.through(np.column_stack([x, values - base]), learned, self.discount)
        leaves = predictive(regressors, Statistics(statistics.products[:-1], statistics.rounds[:-1]), x)
        leaves[1] += base
        # The last round of each run of rounds whose window is out of date.
        for end in np.flatnonzero(missed >= np.append(missed[1:], 0).clip(min=1)).tolist():
            posterior, count = Regression.of(regressors, statistics.row(end)), min(missed[end], end + 1)
            found = recursions.through_gap(
                regressors, posterior, windows[end], places[end] - missed[end], missed[end] + 1
            )
            leaves[1:, end + 1 - count : end + 1] = np.array(found)[:, -count:]
        return np.stack([leaves[0], series.origin + series.unit * leaves[1], series.unit * leaves[2]]), statistics

    def peek(self, number: int) -> np.ndarray:
        """A series that has never changed is sure to stay as it is."""
        if (series := (group := self._group(number)).series).has_units:
            return self._forecast(group, series.read(np.full(1, np.nan), keep=False))[0]
        return np.reshape([2, series.first, 0] if series.is_constant else [np.nan] * 3, (3, 1))

    def posterior(self, number: int) -> Regression:
        """In the group's own units."""
        return Regression.of(self.regressors, self._group(number).statistics)

    def saved(self) -> Arrays:
        groups = [self._group(number) for number in range(max(self._groups, default=0) + 1)]
        waiting = [(number, *pair) for number, group in enumerate(groups) for pair in group.series.waiting]
        products, counts = map(np.stack, zip(*(group.statistics for group in groups), strict=True))
        series = np.stack([group.series.as_array() for group in groups])
        return {"series": series, "waiting": np.reshape(waiting, (-1, 3)), "products": products, "counts": counts}

    def restore(self, state: Arrays) -> None:
        if "products" not in state:
            raise StaleStateError("An autoregression keeps another kind of state now.")
        for number, row in enumerate(state["series"]):
            series = Series.from_array(row, state["waiting"][state["waiting"][:, 0] == number, 1:])
            self._groups[number] = _Group(series, Statistics(state["products"][number], state["counts"][number]))
