"""The forecaster of series that have nothing in common: one member for each group, all advanced in one batch."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from hpregret import batching, devices
from hpregret.core.forecaster import Advanced, Forecaster, Posterior, Use, in_sequence, in_turn, learn
from hpregret.core.health import Health
from hpregret.core.jobs import Job, run, run_together
from hpregret.forecasts import Forecast, Prospect
from hpregret.grouping import positions_by_group
from hpregret.progress import Advance
from hpregret.sequences.arrays import Arrays, Tape, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.keys import scramble
from hpregret.sequences.rounds import Rounds

# Each horizon is compiled apart, so short series share that of one up to this many times as long.
_MOST_PADDING, _LEAST_HORIZON = 16, 128
_MOST_DRAWN_CELLS = 2**27


@dataclass
class _Series:
    forecaster: Forecaster
    rounds: Tape = field(default_factory=Tape)
    # The latest health, and the rounds that it is of.
    health: tuple[int, Health] | None = None

    @property
    def past(self) -> Rounds:
        return Rounds.from_arrays(self.rounds.rows())


class IndependentForecaster(Forecaster):
    def __init__(self, start: Callable[[int | None], Forecaster], horizon: int | None) -> None:
        """`start` makes a new member for a series of some length."""
        self._start, self._horizon = start, horizon
        self._use: Use = "forecasts"
        self._series, self._failures, self._latest = dict[int, _Series](), dict[int, str](), list[int]()
        self._lengths, self._like = np.zeros(0, int), list[Forecast]()
        self._example = self._member(0)
        self.is_exact, self.has_marginals = self._example.is_exact, self._example.has_marginals

    def _member(self, group: int) -> Forecaster:
        horizon, length = self._horizon, self._lengths[group : group + 1].sum()
        while horizon is not None and horizon // _MOST_PADDING >= max(length, _LEAST_HORIZON) and length:
            horizon //= _MOST_PADDING
        member = self._start(horizon)
        member.expect(Rounds.single(np.zeros(max(length, 1))), self._use)
        return member

    def _of(self, group: int) -> _Series:
        """A group that has had no round is not remembered."""
        return self._series.get(group) or _Series(self._member(group))

    def expect(self, rounds: Rounds, use: Use = "forecasts") -> None:
        self._lengths, self._use = np.bincount(rounds.groups), "scores" if use == "nothing" else use
        self._horizon = self._horizon and int(self._lengths.max())
        self._example = self._member(int(self._lengths.argmax()))

    @property
    def _batch(self) -> int:
        return batching.batch_size(2**21 if devices.is_wide() else 1)

    @property
    def block(self) -> int:  # type: ignore[override]
        return self._batch * self._example.block

    def order(self, rounds: Rounds) -> np.ndarray:
        """A batch of series at a time, and a member's block of each in turn."""
        index = pd.Series(rounds.groups).groupby(rounds.groups).cumcount().to_numpy()
        return np.lexsort((rounds.groups, index // self._example.block, rounds.groups // self._batch))

    def width(self, rounds: Rounds) -> int:
        return len(np.unique(rounds.groups)) * self._example.width(rounds[:1])

    def job(self, rounds: Rounds, futures: Futures | None = None) -> Job[Advanced]:
        yield from ()
        rows, cutoffs = (_by_group(() if own is None else own.groups) for own in (rounds, futures))
        self._latest, jobs = sorted(rows.keys() | cutoffs.keys()), []
        for group in self._latest:
            series, own = self._of(group), rows.get(group, np.zeros(0, int))
            start, later = series.rounds.length, alone(rounds[own])
            series.rounds.append(later.arrays())
            self._series |= {group: series} if len(own) else {}
            looks = (
                _own_futures(futures[cutoffs[group]], own, series.past, start) if futures and group in cutoffs else None
            )
            jobs.append(self._condensed(self._guarded(group, series, later, looks), later))
        found = dict(zip(self._latest, run_together(jobs), strict=True))
        if len(self._failures) >= max(len(self._series), len(self._lengths), 1) and len(rounds):
            raise ValueError(f"No group can be forecast. In the first: {self._failures[min(self._failures)]}")
        return Advanced(
            gathered([found[group].forecast for group in rows], [*rows.values()]) if rows else None,
            _gathered_prospect([found[group].prospect for group in cutoffs], [*cutoffs.values()]) if cutoffs else None,
        )

    def absorb(self, rounds: Rounds, start: Arrays | None, advance: Advance) -> Job[None]:
        yield from ()
        if start is not None:
            raise ValueError("Under Independent each group has a fit of its own, which one start cannot serve.")

        def job(group: int, own: Rounds) -> Job[None]:
            series = self._series[group] = self._of(group)
            series.rounds.append(own.arrays())
            try:
                yield from series.forecaster.absorb(own, None, lambda count: None)
            except ValueError:
                # A round at a time, to find the one that fails.
                series.forecaster = self._member(group)
                yield from self._guarded(group, series, own, None)
            advance(len(own))

        jobs = [job(group, alone(rounds[rows])) for group, rows in _by_group(rounds.groups).items()]
        for first in range(0, len(jobs), self._batch):
            run_together(jobs[first : first + self._batch])

    def _condensed(self, job: Job[Advanced], rounds: Rounds) -> Job[Advanced]:
        """A series is scored while it is in the cache, and its particles' forecasts are not kept for the batch."""
        found = yield from job
        is_kept = self._use != "scores" or found.forecast is None
        return found if is_kept else found._replace(forecast=found.forecast.condensed(rounds.outcomes))

    def _guarded(self, group: int, series: _Series, rounds: Rounds, futures: Futures | None) -> Job[Advanced]:
        parts: list[Advanced] = []
        if group not in self._failures:
            try:
                return (yield from series.forecaster.job(rounds, futures))
            except ValueError as error:
                if not len(rounds):
                    raise
                parts, self._failures[group] = self._until_failure(group, series, rounds, futures, error)
                series.forecaster = self._member(group)
        done = sum(len(part.forecast) for part in parts)
        rest = futures and futures[futures.rows >= done]
        blank = Advanced(self._blank(len(rounds) - done, series) if len(rounds) else None)
        return in_turn([*parts, blank._replace(prospect=self._no_prospect(rest, series) if rest else None)])

    def _until_failure(
        self, group: int, series: _Series, rounds: Rounds, futures: Futures | None, error: ValueError
    ) -> tuple[list[Advanced], str]:
        """The forecasts before the round that fails stand, as they would have in a live run. It is found by halving."""
        forecaster, parts, done, size = self._member(group), [], 0, len(rounds) // 2
        start = series.rounds.length - len(rounds)
        learn(forecaster, series.past[:start])
        while size := min(size, len(rounds) - done - 1):
            some = futures and futures[(done <= futures.rows) & (futures.rows < done + size)].from_row(done)
            try:
                parts.append(run((trial := copy.deepcopy(forecaster)).job(rounds[done : done + size], some or None)))
                forecaster, done = trial, done + size
            except ValueError as earlier:
                error, size = earlier, size // 2
        return parts, f"It gets no forecasts from position {start + done:,} of its own rounds on. {error}"

    def _blank(self, count: int, series: _Series) -> Forecast:
        if not self._like:
            first = series.past[:1]
            covariates = {name: np.nan_to_num(x) for name, x in first.covariates.items()}
            unseen = np.full_like(first.outcomes, -1 if first.outcomes.dtype.kind == "i" else np.nan)
            self._like.append(self._example.peek(Rounds.single(unseen, covariates)))
        blank = self._like[0].rows(np.zeros(count, int)).only(np.zeros(count, bool))
        blank.latents = {name: np.full((count, *x.shape[1:]), np.nan) for name, x in self._like[0].latents.items()}
        return blank

    def _no_prospect(self, futures: Futures, series: _Series) -> Prospect:
        paths = np.zeros((len(futures), futures.steps, futures.draws, *futures.past.outcomes.shape[1:]), np.int32)
        return Prospect.of(self._blank(len(futures) * futures.steps, series), paths)

    def peek(self, rounds: Rounds) -> Forecast:
        series = self._of(group := int(rounds.groups[0]))
        return self._blank(1, series) if group in self._failures else series.forecaster.peek(alone(rounds))

    def member(self, group: int) -> Forecaster | None:
        return self._series[group].forecaster if group in self._series.keys() - self._failures.keys() else None

    @property
    def failures(self) -> Mapping[int, str]:
        return self._failures

    def _working(self, groups: Sequence[int]) -> Iterator[tuple[int, _Series]]:
        return (
            (group, self._series[group]) for group in groups if group in self._series and group not in self._failures
        )

    def audit(self, is_last: bool) -> Job[None]:
        yield from ()
        groups = [*self._series] if is_last else self._latest
        run_together([series.forecaster.audit(is_last) for _, series in self._working(groups)])

    def health(self) -> Health:
        each = {}
        for group, series in self._working(sorted(self._series)):
            if series.health is None or series.health[0] != series.rounds.length:
                series.health = series.rounds.length, series.forecaster.health()
            each[group] = series.health[1]
        return Health.of_groups(each or {0: self._example.health()}, self._failures)

    def health_so_far(self) -> Health | None:
        # Where the whole sequence is known, each series is soon at its end, and is judged then.
        live = self._working(self._latest if self._horizon is None else ())
        news = {group: health for group, series in live if (health := series.forecaster.health_so_far())}
        failures = {group: self._failures[group] for group in self._latest if group in self._failures}
        return Health.of_groups(news, failures) if news or failures else None

    @property
    def is_bayesian(self) -> bool:
        return self._example.is_bayesian

    def posterior(self, rng: np.random.Generator) -> Posterior:
        """Each site has an axis of groups, and is NaN for one that failed. Sites whose shapes differ are left out."""
        count, draws, ragged = max(self._series) + 1, dict[str, np.ndarray](), set[str]()
        for group, series in self._working(sorted(self._series)):
            for name, values in series.forecaster.posterior(rng).draws.items():
                if name not in draws and values.size * count <= _MOST_DRAWN_CELLS:
                    draws[name] = np.full((count, *values.shape), np.nan)
                if name in draws and draws[name].shape[1:] == values.shape:
                    draws[name][group] = values
                else:
                    ragged.add(name)
        return Posterior({name: np.moveaxis(x, 0, 2) for name, x in draws.items() if name not in ragged}, {})

    def saved(self) -> Arrays:
        each = []
        for group, series in self._series.items():
            own = {"group": np.array(group)} | prefixed("rounds", series.rounds.rows())
            if group in self._failures:
                each.append(own | {"failure": np.frombuffer(self._failures[group].encode(), np.uint8)})
            else:
                each.append(own | prefixed("member", series.forecaster.saved()))
        return _packed(each)

    def restore(self, state: Arrays) -> None:
        for own in _unpacked(state):
            series = self._series[int(own["group"])] = _Series(
                self._member(int(own["group"])), Tape(under("rounds", own))
            )
            if "failure" in own:
                self._failures[int(own["group"])] = own["failure"].tobytes().decode()
            else:
                series.forecaster.restore(under("member", own))


def alone(rounds: Rounds) -> Rounds:
    """One group's rounds, as if there were no other."""
    return replace(rounds, groups=np.zeros(len(rounds), np.int32), with_next=None)


def _by_group(groups: Sequence[int] | np.ndarray) -> dict[int, np.ndarray]:
    return {int(groups[own[0]]): own for own in positions_by_group(np.asarray(groups))} if len(groups) else {}


def _own_futures(futures: Futures, rows: np.ndarray, past: Rounds, start: int) -> Futures:
    """One group's cutoffs, counted in its own rounds. Its seed is its own, so that groups' paths are independent."""
    seen, seed = start + rows.searchsorted(futures.rows), scramble(futures.groups[:1].astype(np.uint64) + np.uint64(1))
    own: dict[str, Any] = {
        "past": past,
        "previous": np.arange(len(past)) - 1,
        "seen": seen,
        "cutoffs": seen - 1,
        "start": start,
    }
    return replace(futures, **own, groups=0 * futures.groups, seed=futures.seed ^ int(seed[0]), is_joint=False)


def gathered(forecasts: Sequence[Forecast], rows: Sequence[np.ndarray]) -> Forecast:
    """From forecasts of some of the rows each, to one of all the rows in order."""
    whole, order = in_sequence(forecasts), np.argsort(np.concatenate(rows), kind="stable")
    if (np.diff(order) > 0).all():
        return whole
    moved = whole.rows(order)
    moved.latents, moved.worked_out = (
        {n: x[order] for n, x in own.items()} for own in (whole.latents, whole.worked_out)
    )
    return moved


def _gathered_prospect(prospects: Sequence[Prospect], cutoffs: Sequence[np.ndarray]) -> Prospect:
    (forecast, paths, is_lost), order = Prospect.joined(prospects), np.argsort(np.concatenate(cutoffs))
    rows = (order[:, None] * paths.shape[1] + np.arange(paths.shape[1])).ravel()
    return Prospect(forecast.rows(rows), paths[order], is_lost[rows])


def _packed(each: Sequence[Arrays]) -> Arrays:
    """Many members' arrays as a few. A row of "shapes" is a member's number, and the shape of its array."""
    by_name, packed = defaultdict(list), {}
    for number, arrays in enumerate(each):
        for name, array in arrays.items():
            by_name[name].append((number, np.asarray(array)))
    for name, found in by_name.items():
        packed[f"values/{name}"] = np.concatenate([array.ravel() for _, array in found])
        packed[f"shapes/{name}"] = np.array([(number, *array.shape) for number, array in found])
    return packed


def _unpacked(packed: Arrays) -> list[Arrays]:
    each = defaultdict[int, Arrays](dict)
    for name, shapes in under("shapes", packed).items():
        values, start = packed[f"values/{name}"], 0
        for number, *shape in shapes.tolist():
            each[number][name] = values[start : (start := start + math.prod(shape))].reshape(shape)
    return [*each.values()]
