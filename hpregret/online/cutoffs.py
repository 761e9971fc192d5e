"""One pass through a sequence that forecasts several steps from each of some cutoffs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpregret.core.forecaster import absorb, blocks_of
from hpregret.core.jobs import run
from hpregret.engines import Forecaster
from hpregret.forecasts import Forecast, Prospect
from hpregret.grouping import NONE, following_rounds, linked, previous_rounds
from hpregret.progress import progress
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds

DRAWS = 1000
_CELLS_AT_ONCE = 2**21


class Piece(NamedTuple):
    """Some of a schedule's forecasts. Beyond the first step, numbers come with a row of draws each."""

    cutoffs: np.ndarray
    steps: np.ndarray
    forecast: Forecast
    draws: np.ndarray | None = None


def cells_a_step(forecaster: Forecaster, draws: int) -> int:
    """About how many numbers a step's own distribution takes."""
    return 128 if forecaster.has_marginals else draws


def rounds_seen(rounds: Rounds) -> np.ndarray:
    """How many rounds a forecast has learned from, with each round as its cutoff.

    That includes the cutoff's whole cross-section, unless its own group has another round there.
    """
    (openings, ends), following = rounds.sections(), following_rounds(rounds.groups)
    return np.where((following != NONE) & (following < ends), openings, ends)


@dataclass
class Schedule:
    """`cutoffs` are in order, and each has a later round in its group."""

    rounds: Rounds
    cutoffs: np.ndarray
    steps: int
    # Whether the rounds before the first cutoff are learned in one fit, and where that begins.
    absorbs: bool = False
    start: Arrays | None = None
    # How many forecasts were left out because their paths broke.
    lost: int = 0

    @cached_property
    def targets(self) -> np.ndarray:
        """For each cutoff and step, the position of the round that is forecast, or NONE past the group's end."""
        following = following_rounds(self.rounds.groups)
        return linked(following, following[self.cutoffs], self.steps)

    def pieces(self, forecaster: Forecaster, draws: int, seed: int) -> Iterator[Piece]:
        """Every forecast that a new forecaster can make. Cutoffs and steps are numbered from 0."""
        if not len(self.cutoffs):
            return
        forecaster.expect(self.rounds)
        first = int(rounds_seen(self.rounds)[self.cutoffs].min()) * self.absorbs
        if (order := forecaster.order(self.rounds)) is None:
            yield from self._pieces(forecaster, draws, seed, first)
            return
        if forecaster.is_exact:
            first = 0
        elif first:
            # Groups with nothing in common may each be fitted as far as their own first cutoff.
            ends = np.full(self.rounds.groups.max() + 1, len(order))
            np.minimum.at(ends, self.rounds.groups[self.cutoffs], self.cutoffs)
            is_later = order > ends[self.rounds.groups[order]]
            order, first = order[is_later.argsort(kind="stable")], int((~is_later).sum())
        moved = order.argsort()[self.cutoffs]
        numbers = moved.argsort()
        reordered = replace(self, rounds=self.rounds.in_turn()[order], cutoffs=moved[numbers])
        for piece in reordered._pieces(forecaster, draws, seed, first):
            yield piece._replace(cutoffs=numbers[piece.cutoffs])
        self.lost = reordered.lost

    def _pieces(self, forecaster: Forecaster, draws: int, seed: int, absorbed: int) -> Iterator[Piece]:
        rounds, previous, (openings, ends) = self.rounds, previous_rounds(self.rounds.groups), self.rounds.sections()
        seen = rounds_seen(rounds)[self.cutoffs]
        # A round that comes at once has its ordinary forecast. Within a cross-section there is no other.
        is_next = openings[self.targets[:, 0]] == seen
        looked_from = np.flatnonzero((seen > self.cutoffs) & (~is_next | (self.steps > 1)))
        cutoff_of = np.full(len(rounds), NONE)
        cutoff_of[self.targets[is_next, 0]] = np.flatnonzero(is_next)

        def ordinary(forecast: Forecast, start: int) -> Iterator[Piece]:
            own = cutoff_of[start : start + len(forecast)]
            if len(rows := np.flatnonzero((own != NONE) & forecast.made)):
                yield Piece(own[rows], 0 * rows, forecast.rows(rows))
            advance(len(forecast))

        def played(start: int, stop: int) -> Iterator[Piece]:
            for block, forecast in blocks_of(forecaster, rounds[start:stop]):
                yield from ordinary(forecast, start)
                start += len(block)

        def futures(own: np.ndarray) -> Futures:
            # Past a group's end its last covariates stand in, and the forecasts are dropped.
            targets, cutoffs = np.maximum.accumulate(self.targets[own], axis=1), self.cutoffs[own]
            coming, where = rounds[targets], (rounds, previous, seen[own], cutoffs, rounds.groups[cutoffs])
            settings = self.steps, draws, seed, True
            return Futures(*where, coming.covariates, *settings, start=int(seen[own[0]]), is_gap=coming.is_gap)

        forecaster.expect(rounds, "paths" if len(looked_from) else "forecasts")
        cells = cells_a_step(forecaster, draws) * rounds.outcomes[0].size
        most, done = max(_CELLS_AT_ONCE // (self.steps * cells), 1), absorbed
        if absorbed:
            absorb(forecaster, rounds[:absorbed], self.start)
        # A cutoff among those is looked from as the fit left its group.
        seen = seen.clip(min=absorbed)
        last = ends[self.targets[:, 0].max()]
        with progress("Looking ahead", last - absorbed) as advance:
            while len(looked_from):
                own, start = looked_from[:most], seen[looked_from[0]]
                yield from played(done, start)
                # A block holds whole cross-sections, and all the cutoffs that come just before them.
                limit = min(start + forecaster.block, seen[looked_from[most]] if len(looked_from) > most else last)
                if len(within := own[ends[seen[own]] <= limit]):
                    own, done = within, ends[seen[within[-1]]]
                else:
                    own, done = own[seen[own] == start], start
                forecast, prospect = run(forecaster.job(rounds[start:done], futures(own)))
                yield from ordinary(forecast, start) if done > start else ()
                yield from self._later(prospect, own, is_next[own])
                looked_from = looked_from[len(own) :]
            yield from played(done, ends[self.targets[is_next, 0]].max(initial=done))

    def _later(self, prospect: Prospect, own: np.ndarray, is_next: np.ndarray) -> Iterator[Piece]:
        is_wanted = self.targets[own] != NONE
        is_wanted[is_next, 0] = False
        self.lost += int(prospect.is_lost[is_wanted.ravel()].sum())
        cutoffs, steps = np.nonzero(is_wanted & prospect.forecast.made.reshape(is_wanted.shape))
        for kept, has_draws in ((steps == 0, False), (steps > 0, prospect.paths.shape[2] > 0)):
            if kept.any():
                cells = cutoffs[kept], steps[kept]
                forecast = prospect.forecast.rows(cells[0] * self.steps + cells[1])
                yield Piece(own[cells[0]], cells[1], forecast, prospect.paths[cells] if has_draws else None)
