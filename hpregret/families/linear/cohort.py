"""Autoregressions that read a series in the same way, and so share its units and windows. Each group has its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hpregret.families.linear import recursions
from hpregret.families.linear.numeric_series import FIRST_OUTCOMES, Reading, Series
from hpregret.families.linear.regressions import Regression, Statistics, predictive
from hpregret.families.linear.regressors import Regressors
from hpregret.families.linear.shocks import OPENING, Shocks, began_with_shock
from hpregret.families.linear.standing import Laws, Standing
from hpregret.sequences.arrays import Arrays, padded

_ROUNDS_AT_ONCE = 32


class Member(NamedTuple):
    regressors: Regressors
    discount: float
    is_robust: bool
    is_paced: bool


@dataclass
class _Group:
    series: Series
    statistics: list[Statistics]
    shocks: Shocks = field(default_factory=Shocks)


class Cohort:
    """A forecast here is its *leaves*: the degrees of freedom, location and scale (axis 0) by round and member."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members, self.is_robust = members, members[0].is_robust
        # Members that differ in their order alone share the statistics of the highest, which is their *head*.
        kinds = [(replace(member.regressors, order=0), member.discount) for member in members]
        self.followers = [[n for n, own in enumerate(kinds) if own == kind] for kind in dict.fromkeys(kinds)]
        self.heads = [max((members[n] for n in own), key=lambda x: x.regressors.order) for own in self.followers]
        self._head_of = {n: head for head, own in enumerate(self.followers) for n in own}
        self._groups: dict[int, _Group] = {}

    @property
    def cells_a_group(self) -> int:
        return sum((head.regressors.size + 1) ** 2 for head in self.heads)

    def _group(self, number: int) -> _Group:
        if number in self._groups:
            return self._groups[number]
        reach = max(OPENING, *(head.regressors.reach for head in self.heads))
        return _Group(Series(np.zeros(reach)), [Statistics.none(head.regressors) for head in self.heads])

    def advance(self, number: int, outcomes: np.ndarray, standings: list[Standing] | None = None) -> np.ndarray:
        """For some rounds of one group. If there are `standings`, that after each round is added to them."""
        pieces, done = [], 0
        while done < len(outcomes):
            group = self._groups[number] = self._group(number)
            series = group.series
            if not series.has_units:
                pieces.append(self._while_waiting(series))
                self._wait(group, outcomes[done : done + 1])
            else:
                is_opening = self.is_robust and series.length < OPENING
                count = OPENING - series.length if is_opening else _ROUNDS_AT_ONCE
                pieces.append(self._learn(group, outcomes[done : done + count], standings))
                if is_opening and series.length == OPENING:
                    self._mend_start(number)
            done += pieces[-1].shape[1]
            if standings is not None:
                standings.append(self.standing(number))
        return np.concatenate(pieces, axis=1)

    def standing(self, number: int) -> Standing:
        group = self._group(number)
        series, statistics = group.series, [*group.statistics]
        if not series.has_units:
            return Standing(series.first if series.is_constant else np.nan, 0, 0, 0, series.window, statistics)
        origin, window = series.origin + group.shocks.offset, series.in_units(series.window)
        return Standing(origin, series.unit, series.length, series.missed, window, statistics)

    def _while_waiting(self, series: Series) -> np.ndarray:
        """A series that has never changed is sure to stay as it is."""
        leaves = [2, series.first, 0] if series.is_constant else [np.nan] * 3
        return np.tile(np.reshape(leaves, (3, 1, 1)), len(self.members))

    def _wait(self, group: _Group, outcomes: np.ndarray) -> None:
        group.series.wait(outcomes.item())
        if group.series.has_units:
            opening = group.series.start_again()
            for start in range(0, len(opening), _ROUNDS_AT_ONCE):
                self._learn(group, opening[start : start + _ROUNDS_AT_ONCE])

    def _learn(self, group: _Group, outcomes: np.ndarray, standings: list[Standing] | None = None) -> np.ndarray:
        """`standings` gains those between the rounds."""
        outcomes, offsets = group.shocks.clean(outcomes) if self.is_robust else (outcomes, np.zeros(len(outcomes)))
        series, reading = group.series, group.series.read(outcomes)
        leaves, statistics = self._forecast(group, reading, offsets)
        group.statistics = [own.row(-1) for own in statistics]
        if standings is not None:
            windows, origins = series.in_units(reading.windows), series.origin + offsets
            for t in range(1, len(outcomes)):
                where = reading.places[t], reading.missed[t], windows[t]
                standings.append(Standing(origins[t], series.unit, *where, [own.row(t) for own in statistics]))
        return leaves

    def _mend_start(self, number: int) -> None:
        """Units that a shock has set would widen every later forecast, so the series begins again after it."""
        group = self._groups[number]
        series, known = group.series, OPENING - FIRST_OUTCOMES - group.series.missed
        later = series.window[: max(known, 0)][::-1] + series.first + group.shocks.offset
        if known >= 2 * FIRST_OUTCOMES and began_with_shock(series.unit, later):
            del self._groups[number]
            # These rounds are already on the cohort's own clock.
            Cohort.advance(self, number, padded(later, known + series.missed, np.nan))

    def _forecast(self, group: _Group, reading: Reading, offsets: np.ndarray) -> tuple[np.ndarray, list[Statistics]]:
        """With each head's statistics before each round, and after the last."""
        series, (places, missed, _, _) = group.series, reading
        windows, values = series.in_units(reading.windows), series.in_units(reading.values)
        leaves, every = np.empty((3, len(places), len(self.members))), []
        # The last round of each run of rounds whose window is out of date.
        ends = np.flatnonzero(missed >= np.append(missed[1:], 0).clip(min=1)).tolist()
        for number, ((regressors, discount, *_), followers) in enumerate(zip(self.heads, self.followers, strict=True)):
            x, base = regressors.at(places, windows), windows[:, : regressors.reach] @ regressors.base
            learned = ~np.isnan(values) & (missed == 0) & (places >= regressors.waits)
            statistics = group.statistics[number].through(np.column_stack([x, values - base]), learned, discount)
            sizes = [self.members[n].regressors.size for n in followers]
            leaves[..., followers] = predictive(regressors, Statistics(*(a[:-1] for a in statistics)), x, sizes)
            leaves[1][:, followers] += base[:, None]
            for end, member in ((end, member) for end in ends for member in followers):
                own, count = self.members[member].regressors, min(missed[end], end + 1)
                posterior, start = Regression.of(own, statistics.row(end)), places[end] - missed[end]
                found = recursions.through_gap(own, posterior, windows[end], start, missed[end] + 1)
                leaves[1:, end + 1 - count : end + 1, member] = np.array(found)[:, -count:]
            every.append(statistics)
        origins = series.origin + offsets[:, None]
        return np.stack([leaves[0], origins + series.unit * leaves[1], series.unit * leaves[2]]), every

    def peek(self, number: int) -> np.ndarray:
        group = self._group(number)
        if not group.series.has_units:
            return self._while_waiting(group.series)
        reading = group.series.read(np.full(1, np.nan), keep=False)
        return self._forecast(group, reading, np.array([group.shocks.offset]))[0]

    def posterior(self, number: int, member: int) -> Regression:
        """In the group's own units."""
        return Regression.of(self.members[member].regressors, self._group(number).statistics[self._head_of[member]])

    def run_on(self, standing: Standing, counts: np.ndarray, steps: int, rng: np.random.Generator) -> Laws:
        """With so many laws drawn from each member's posterior."""
        drawn = [(self.members[n].regressors, self._head_of[n], own) for n, own in enumerate(counts.tolist()) if own]
        return standing.run_on(drawn, steps, rng)

    def saved(self) -> Arrays:
        groups = [self._group(number) for number in range(max(self._groups, default=0) + 1)]
        waiting = [(number, *pair) for number, group in enumerate(groups) for pair in group.series.waiting]
        state = {
            "series": np.stack([group.series.as_array() for group in groups]),
            "shocks": np.stack([group.shocks.as_array() for group in groups]),
            "waiting": np.reshape(waiting, (-1, 3)),
        }
        for number, own in enumerate(zip(*(group.statistics for group in groups), strict=True)):
            state[f"{number}/products"], state[f"{number}/counts"] = map(np.stack, zip(*own, strict=True))
        return state

    def restore(self, state: Arrays) -> None:
        waiting, heads = state["waiting"], range(len(self.heads))
        for number, (row, shocks) in enumerate(zip(state["series"], state["shocks"], strict=True)):
            series = Series.from_array(row, waiting[waiting[:, 0] == number, 1:])
            statistics = [Statistics(state[f"{n}/products"][number], state[f"{n}/counts"][number]) for n in heads]
            self._groups[number] = _Group(series, statistics, Shocks.from_array(shocks))
