"""The forecaster of the default for numbers. Each series is a job of its own, and the jobs run in batches."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from hpregret import devices
from hpregret.checks import StaleStateError
from hpregret.core.forecaster import DRAWS, Advanced, Forecaster, Posterior, Use
from hpregret.core.jobs import Job, run, run_together
from hpregret.forecasts import MixtureDensity, Prospect
from hpregret.grouping import positions_by_group
from hpregret.numeric.ensemble import Readout
from hpregret.numeric.kernel import Kernel, Packed, Packing, Rows
from hpregret.numeric.members import name_of
from hpregret.numeric.paths import paths_of
from hpregret.numeric.summaries import forecast_of
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds

# A state is far larger than a short series, so it is kept for good only once it is at most so many numbers a round.
_CELLS_A_ROUND = 64
# The numbers in the latest states that are at hand; and in those of the series that are read together.
_CELLS_AT_HAND, _CELLS_AT_ONCE = 2**23, 2**21


class _Series(NamedTuple):
    """A state, and the rows that have come since."""

    state: Packed
    rows: Rows


class _Found(NamedTuple):
    """A series' packed summaries: of its rounds, and of the steps from each cutoff, with their paths."""

    rounds: np.ndarray
    steps: list[np.ndarray]
    paths: list[np.ndarray]


class Smoothing(Forecaster):
    block = 2**15
    is_exact = has_marginals = True

    def __init__(self, kernel: Kernel, covariates: Sequence[str], floor: float | None) -> None:
        """The covariates that hold labels come last."""
        self.kernel, self.covariates, self.floor = kernel, covariates, floor or 0.0
        self._summaries = Packing(kernel.ensemble.blank().summary)
        self._blank = _Series(kernel.first, np.zeros((0, 1 + kernel.ensemble.numbers + kernel.ensemble.labelled)))
        self._series, self._latest = dict[int, _Series](), dict[int, Packed]()
        self._last_group, self._is_silent = 0, False

    def __deepcopy__(self, memo: dict) -> Self:
        """Its arrays are never written to."""
        other = copy.copy(self)
        other._series, other._latest = dict(self._series), dict(self._latest)
        return other

    def expect(self, rounds: Rounds, use: Use = "forecasts") -> None:
        self._is_silent = use == "nothing"

    def order(self, rounds: Rounds) -> np.ndarray:
        return np.argsort(rounds.groups, kind="stable")

    def width(self, rounds: Rounds) -> int:
        return (int(rounds.groups.max()) + 1) * self.kernel.states.size // 64

    def _rows(self, rounds: Rounds) -> Rows:
        rows = np.column_stack([rounds.outcomes - self.floor, *(rounds.covariates[name] for name in self.covariates)])
        rows[~rounds.has_covariates, 1:] = np.nan
        return rows

    def job(self, rounds: Rounds, futures: Futures | None = None) -> Job[Advanced]:
        yield from ()
        rows, cutoffs = self._rows(rounds), defaultdict[int, list[int]](list)
        positions = {int(rounds.groups[own[0]]): own for own in positions_by_group(rounds.groups) if len(own)}
        self._last_group = int(rounds.groups[-1]) if len(rounds) else self._last_group
        if self._is_silent and futures is None:
            for group, own in positions.items():
                self._keep(group, rows[own], None)
            return Advanced(None)
        coming = np.zeros((0, 0, 0))
        if futures is not None:
            coming = self._rows(steps := futures.rounds_around(0, np.nan)).reshape(len(futures), futures.steps, -1)
            for number, group in enumerate(futures.groups.tolist()):
                cutoffs[group].append(number)
        groups, none = [*positions | cutoffs], np.zeros(0, int)
        found = self._in_batches(
            self._job(g, rows, positions.get(g, none), futures, cutoffs[g], coming) for g in groups
        )
        forecast = prospect = None
        if len(rounds):
            order = np.concatenate([*positions.values()]).argsort()
            forecast = self._forecast(np.concatenate([own.rounds for own in found])[order], rounds)
        if futures is not None:
            order = np.argsort([number for group in groups for number in cutoffs[group]])
            ahead = np.stack([x for own in found for x in own.steps])[order]
            paths = np.stack([x for own in found for x in own.paths])[order]
            prospect = Prospect.of(self._forecast(ahead.reshape(len(steps), -1), steps), paths)
        return Advanced(forecast, prospect)

    def _in_batches(self, jobs: Iterable[Job[_Found]]) -> list[_Found]:
        every = list(jobs)
        size = max(_CELLS_AT_ONCE * (32 if devices.is_wide() else 1) // self.kernel.states.size, 2)
        return [own for start in range(0, len(every), size) for own in run_together(every[start : start + size])]

    def _job(
        self,
        group: int,
        rows: Rows,
        positions: np.ndarray,
        futures: Futures | None,
        cutoffs: list[int],
        coming: np.ndarray,
    ) -> Job[_Found]:
        state, unread = self._standing(group)
        tape, done, size = np.concatenate([unread, rows[positions]]), 0, self._summaries.size
        summaries, found = [], _Found(np.zeros(0), [], [])
        for number in cutoffs:
            assert futures is not None
            stop = len(unread) + int(positions.searchsorted(futures.seen[number] - futures.start))
            state, own = yield from self.kernel.read(state, tape[done:stop], size)
            _, ahead = yield from self.kernel.read(state, coming[number], size if futures.is_marginal else None)
            summaries.append(own)
            found.steps.append(ahead[:, :size].copy())
            found.paths.append(self._paths(state, ahead, futures, number))
            done = stop
        state, own = yield from self.kernel.read(state, tape[done:], size)
        self._keep(group, rows[positions], state)
        return found._replace(rounds=np.concatenate([*summaries, own])[len(unread) :])

    def _standing(self, group: int) -> _Series:
        return (
            _Series(self._latest[group], self._blank.rows)
            if group in self._latest
            else self._series.get(group, self._blank)
        )

    def _keep(self, group: int, rows: Rows, state: Packed | None) -> None:
        """The state after these rows is None if they have not been read."""
        series, size = self._series.get(group, self._blank), self.kernel.states.size
        if not len(rows) and series is self._blank:
            return
        series = series._replace(rows=np.concatenate([series.rows, rows]))
        is_old = series.state is not self.kernel.first or len(series.rows) * _CELLS_A_ROUND >= size
        self._series[group] = _Series(state, self._blank.rows) if is_old and state is not None else series
        self._latest.pop(group, None)
        if state is not None and not is_old and len(self._latest) * size < _CELLS_AT_HAND:
            self._latest[group] = state

    def _paths(self, state: Packed, ahead: np.ndarray, futures: Futures, number: int) -> np.ndarray:
        if futures.is_marginal:
            return np.zeros((futures.steps, 0))
        kernel, (rng, normals) = self.kernel, futures.randomness(number)
        given = kernel.states.unpack(state), kernel.readouts.unpack(ahead)
        return self.floor + paths_of(kernel.ensemble, *given, futures.draws, normals, rng)

    def _forecast(self, summaries: np.ndarray, rounds: Rounds) -> MixtureDensity:
        return forecast_of(self._summaries.unpack(summaries), self.floor).only(rounds.has_covariates)

    def readouts(self, rounds: Rounds) -> Readout:
        """Of one group's next rounds, from which nothing is learned."""
        state, unread = self._standing(int(rounds.groups[0]))
        found = run(self.kernel.read(state, np.concatenate([unread, self._rows(rounds)]), None))[1]
        return self.kernel.readouts.unpack(found[len(unread) :])

    def weights_by_sort(self, rounds: Rounds) -> Arrays:
        """Before each of one group's next rounds, the weight of each sort of member, by its name."""
        names = [name_of(member, bank.periods) for bank in self.kernel.ensemble.banks for member in bank.members]
        weights = self.readouts(rounds).weights
        sorts = np.array(names + ["counts"] * (weights.shape[1] - len(names)))
        return {name: weights[:, sorts == name].sum(axis=1) for name in dict.fromkeys(sorts.tolist())}

    def peek(self, rounds: Rounds) -> MixtureDensity:
        return forecast_of(self.readouts(rounds).summary, self.floor).only(rounds.has_covariates)

    def posterior(self, rng: np.random.Generator) -> Posterior:
        """Of the last round's group: which member is true, and the size of its noise, which a count model lacks."""
        state, unread = self._standing(self._last_group)
        state, found = run(self.kernel.read(state, np.vstack([unread, np.full(unread.shape[1], np.nan)]), None))
        now, ensemble = self.kernel.readouts.unpack(found[-1]), self.kernel.ensemble
        members = rng.choice(len(now.weights), DRAWS, p=now.weights)
        own = members.clip(max=len(now.df) - 1)
        units = np.where(ensemble.is_log[own], 1, self.kernel.states.unpack(state).history.unit)
        noise = units * np.sqrt(now.variance[own] * now.df[own] / rng.chisquare(now.df[own]))
        return Posterior({"member": members, "noise": np.where(own == members, noise, np.nan)}, {})

    def saved(self) -> Arrays:
        every = [self._series[group] for group in sorted(self._series)]
        is_old = np.array([own.state is not self.kernel.first for own in every], bool)
        states = [own.state for own, has_state in zip(every, is_old, strict=True) if has_state]
        return {
            "groups": np.array(sorted(self._series), int),
            "is_old": is_old,
            "states": np.reshape(states, (-1, self.kernel.states.size)),
            "lengths": np.array([len(own.rows) for own in every], int),
            "rows": np.concatenate([self._blank.rows, *(own.rows for own in every)]),
            "last_group": np.array(self._last_group),
        }

    def restore(self, state: Arrays) -> None:
        if "states" not in state or state["states"].shape[1] != self.kernel.states.size:
            raise StaleStateError("The default for numbers has other members now.")
        states, rows = iter(state["states"]), np.split(state["rows"], np.cumsum(state["lengths"]))
        for group, is_old, own in zip(state["groups"].tolist(), state["is_old"], rows, strict=False):
            self._series[group] = _Series(next(states) if is_old else self.kernel.first, own)
        self._last_group = int(state["last_group"])
