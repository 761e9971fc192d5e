"""Setting aside the *shocks* of a series: changes far larger than its usual ones. Only the past is ever read."""

import math
from dataclasses import dataclass, field

import numpy as np

from hpregret.sequences.arrays import padded

_LIMIT = 3
# The usual change is the largest of the latest few, once the top one in thirteen are left out.
_REMEMBERED, _LEFT_OUT, _FEWEST = 64, 13, 4
# A shock that comes this many rounds after an earlier one belongs to a season, and is kept.
_SEASONS = frozenset((12, 24, 48, 51, 52, 53, 168, 364, 365, 366))
_REMEMBERED_SHOCKS = 8
# After this many rounds it shows whether the outcomes that fixed the units were ordinary ones.
OPENING = 16


@dataclass
class Shocks:
    """An outcome that is a shock counts as missing. If the next one stays near it, the whole level has shifted."""

    # The sum of the shifts so far.
    offset: float = 0.0
    rounds: int = 0
    # The last outcome and the last one that was kept, with their rounds.
    last: tuple[float, float] = (math.nan, 0)
    kept: tuple[float, float] = (math.nan, 0)
    # The sizes a round of the latest changes that were not 0, shocks included; and the rounds of the latest shocks.
    changes: list[float] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def clean(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outcomes without their shocks, and the offset that each one's forecast must get back."""
        offsets, cleaned = np.reshape([(self.offset, self._cleaned(y)) for y in outcomes.tolist()], (-1, 2)).T
        return cleaned, offsets

    def _cleaned(self, outcome: float) -> float:
        self.rounds += 1
        if math.isnan(outcome):
            return outcome
        count, (last, kept) = len(self.changes), (self.last[0], self.kept[0])
        limit = _LIMIT * sorted(self.changes)[-1 - count // _LEFT_OUT] if count >= _FEWEST else math.inf
        change, jump = (abs(outcome - value) / (self.rounds - time) for value, time in (self.last, self.kept))
        self.last = outcome, self.rounds
        if change > 0:
            self.changes = [*self.changes[1 - _REMEMBERED :], change]
        if change <= limit and abs(outcome - last) < abs(outcome - kept):
            self.offset += last - kept
        elif jump > limit:
            # The way back from a seasonal shock is part of it.
            is_seasonal = self.kept[1] in self.times or any(self.rounds - time in _SEASONS for time in self.times)
            self.times = [*self.times[1 - _REMEMBERED_SHOCKS :], self.rounds]
            if not is_seasonal:
                return math.nan
        self.kept = self.last
        return outcome - self.offset

    def as_array(self) -> np.ndarray:
        changes, times = padded(np.array(self.changes), _REMEMBERED), padded(np.array(self.times), _REMEMBERED_SHOCKS)
        return np.array([self.offset, self.rounds, *self.last, *self.kept, *changes, *times])

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Shocks":
        (offset, rounds), last, kept, changes, times = (x.tolist() for x in np.split(array, [2, 4, 6, 6 + _REMEMBERED]))
        return cls(offset, int(rounds), tuple(last), tuple(kept), [*filter(None, changes)], [*filter(None, times)])


def began_with_shock(unit: float, later: np.ndarray) -> bool:
    """Whether the changes that fixed a series' unit dwarf all those among the outcomes that came next."""
    return bool(0 < _LIMIT * abs(np.diff(later)).max() < unit)
