"""One group's numbers, as an autoregression reads them: in their own units, with gaps bridged."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

FIRST_OUTCOMES = 4
# In a series' own units. Squares of sums of these are still finite.
LARGEST = 1e70


class Reading(NamedTuple):
    """Some rounds of a series. Values are less the series' first."""

    places: np.ndarray
    # How many rounds have been missing since the last outcome, and the window as it stood then.
    missed: np.ndarray
    windows: np.ndarray
    values: np.ndarray


@dataclass
class Series:
    """A gap is bridged by a straight line once it has ended. Before its start, a series is flat."""

    window: np.ndarray
    first: float = np.nan
    # The rounds from the first outcome on, and how many of the latest are missing.
    length: int = 0
    missed: int = 0
    # The first outcomes fix the units: their count, their sum, and the root of the sum of their squared changes.
    count: int = 0
    total: float = 0.0
    spread: float = 0.0
    # The outcomes so far, and their places, while they have yet to fix the units and be learned from.
    waiting: list[tuple[int, float]] = field(default_factory=list)

    @property
    def has_units(self) -> bool:
        return self.count >= FIRST_OUTCOMES and self.spread > 0

    @property
    def is_constant(self) -> bool:
        return self.count >= FIRST_OUTCOMES and not self.spread

    @property
    def origin(self) -> float:
        return self.first + self.total / self.count

    @property
    def unit(self) -> float:
        return self.spread / math.sqrt(self.count - 1)

    def in_units(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.total / self.count) / self.unit).clip(-LARGEST, LARGEST)

    def wait(self, outcome: float) -> None:
        """Take one of the rounds that fix the units."""
        if not np.isnan(outcome):
            self.first = self.first if self.count else outcome
            self.spread = math.hypot(self.spread, outcome - self.waiting[-1][1]) if self.count else 0.0
            self.count, self.total = self.count + 1, self.total + outcome - self.first
            self.waiting.append((self.length, outcome))
        self.length += bool(self.count)

    def start_again(self) -> np.ndarray:
        """The rounds that fixed the units, to be read."""
        outcomes, (places, values) = np.full(self.length, np.nan), zip(*self.waiting, strict=True)
        outcomes[list(places)], self.waiting, self.length = values, [], 0
        return outcomes

    def read(self, outcomes: np.ndarray, keep: bool = True) -> Reading:
        values, reach, count = outcomes - self.first, len(self.window), len(outcomes)
        seen, last = np.flatnonzero(~np.isnan(values)), -1 - self.missed
        times = np.concatenate([last - np.arange(reach)[::-1], seen])
        # For each round, and for the one after them all, the time of the last outcome before it.
        latest = times[np.searchsorted(times, np.arange(count + 1)) - 1]
        windows = np.interp(latest[:, None] - np.arange(reach), times, np.append(self.window[::-1], values[seen]))
        reading = Reading(self.length + np.arange(count), np.arange(count) - latest[:-1] - 1, windows[:-1], values)
        if keep:
            self.window, self.length, self.missed = windows[-1].copy(), self.length + count, count - latest[-1] - 1
        return reading

    def as_array(self) -> np.ndarray:
        return np.array([self.first, self.length, self.missed, self.count, self.total, self.spread, *self.window])

    @classmethod
    def from_array(cls, array: np.ndarray, waiting: np.ndarray) -> "Series":
        first, length, missed, count, total, spread = array[:6].tolist()
        pairs = [(int(place), value) for place, value in waiting.tolist()]
        return cls(array[6:], first, int(length), int(missed), int(count), total, spread, pairs)
