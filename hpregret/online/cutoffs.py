"""One pass through a sequence that forecasts several steps from each of some cutoffs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpregret.engines import Forecaster
from hpregret.forecasts import Forecast, Prospect
from hpregret.grouping import NONE, following_rounds, linked, previous_rounds
from hpregret.progress import progress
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


@dataclass
class Schedule:
    """`cutoffs` are in order, and each has a later round in its group."""

    rounds: Rounds
    cutoffs: np.ndarray
    steps: int
    # How many forecasts were left out because their paths broke.
    lost: int = 0

    @cached_property
    def targets(self) -> np.ndarray:
        """For each cutoff and step, the position of the round that is forecast, or NONE past the group's end."""
        following = following_rounds(self.rounds.groups)
        return linked(following, following[self.cutoffs], self.steps)

    def pieces(self, forecaster: Forecaster, draws: int, seed: int, is_marginal: bool) -> Iterator[Piece]:
        """Every forecast that a new forecaster can make. Cutoffs and steps are numbered from 0."""
        if not len(self.cutoffs):
            return
        rounds, seen, previous = self.rounds, self.cutoffs + 1, previous_rounds(self.rounds.groups)
        # The very next round's forecast is the ordinary one.
        is_next = self.targets[:, 0] == seen
        if looks_ahead := self.steps > 1 or not is_next.all():
            forecaster.will_look_ahead()
        forecaster.expect(rounds)
        most, done, first = max(_CELLS_AT_ONCE // (self.steps * draws * rounds.outcomes[0].size), 1), 0, 0
        with progress("Looking ahead", len(seen)) as advance:
            while first < len(seen):
                for block in rounds[done : seen[first]].in_blocks(forecaster.block):
                    forecaster.advance(block)
                own = np.arange(first, min(np.searchsorted(seen, seen[first] + forecaster.block), first + most))
                block, rows = rounds[seen[first] : seen[own[-1]] + 1], seen[own] - seen[first]
                if looks_ahead:
                    # Past a group's end its last covariates stand in, and the forecasts are dropped.
                    targets, cutoffs = np.maximum.accumulate(self.targets[own], axis=1), self.cutoffs[own]
                    covariates = {name: x[targets] for name, x in rounds.covariates.items()}
                    settings = self.steps, draws, seed, is_marginal
                    futures = Futures(
                        rounds, previous, seen[own], cutoffs, rounds.groups[cutoffs], covariates, *settings
                    )
                    forecast, prospect = forecaster.advance_looking(block, futures, rows)
                    yield from self._later(prospect, own, is_next[own])
                else:
                    forecast = forecaster.advance(block)
                if (kept := is_next[own] & forecast.made[rows]).any():
                    yield Piece(own[kept], 0 * own[kept], forecast.rows(rows[kept]))
                done, first = seen[own[-1]] + 1, own[-1] + 1
                advance(len(own))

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
