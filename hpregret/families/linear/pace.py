"""The clock of a series that has an outcome only every few rounds, such as quarters in a table of months."""

from typing import NamedTuple

import numpy as np


class Pace(NamedTuple):
    """A *beat* is `stride` rounds long. `missed` counts the rounds since the last outcome."""

    stride: int = 1
    missed: int = 0

    def beats_in(self, distances: np.ndarray) -> np.ndarray:
        """The nearest whole number, with halves rounded down, and at least 1."""
        return np.maximum((2 * distances + self.stride - 1) // (2 * self.stride), 1)

    def through(self, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For some rounds and the one after them: its beat, counted from the first round's, and `missed` before it."""
        rounds, last = np.arange(len(seen) + 1), -1 - self.missed
        distances = rounds - np.maximum.accumulate(np.append(last, np.where(seen, rounds[:-1], last)))
        return np.append(0, np.cumsum(np.where(seen, 1, np.diff(self.beats_in(distances))))), distances - 1
