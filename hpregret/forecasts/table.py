"""Forecasts over a finite alphabet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import rel_entr

from hpregret.forecasts.base import Forecast
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.spaces import Alphabet


@dataclass
class Table(Forecast):
    space: Alphabet
    probabilities: np.ndarray

    def __len__(self) -> int:
        return len(self.probabilities)

    @property
    def made(self) -> np.ndarray:
        return ~np.isnan(self.probabilities[:, 0])

    def rows(self, index: np.ndarray) -> Self:
        return type(self)(self.space, self.probabilities[index])

    def only(self, made: np.ndarray) -> Self:
        return self if made.all() else type(self)(self.space, np.where(made[:, None], self.probabilities, np.nan))

    def chance_of(self, outcomes: np.ndarray) -> np.ndarray:
        cells = np.arange(0, self.probabilities.size, self.space.size)
        cells += outcomes
        chances = self.probabilities.take(cells)
        chances[outcomes < 0] = np.nan
        return chances

    def log_density(self, outcomes: np.ndarray) -> np.ndarray:
        if len(outcomes) == 1 and outcomes[0] >= 0 and (chance := self.probabilities.item(outcomes.item())) > 0:
            # A live round. Silencing NumPy would take longer than all the rest.
            return np.log([chance])
        with np.errstate(divide="ignore"):
            return np.log(self.chance_of(outcomes))

    def mean(self) -> np.ndarray:
        return self.probabilities @ self.space.values

    def cdf(self, points: np.ndarray) -> np.ndarray:
        order = np.argsort(self.space.values)
        totals = np.cumsum(self.probabilities[:, order], axis=1)
        totals = np.concatenate([0 * totals[:, :1], totals], axis=1)
        return np.take_along_axis(totals, np.searchsorted(self.space.values[order], points, "right"), axis=1)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        values = np.sort(self.space.values)
        totals = self.cdf(np.broadcast_to(values, self.probabilities.shape))
        # The allowance keeps rounding from moving a quantile that falls exactly on a step.
        steps = np.stack([(totals < level - 1e-12).sum(axis=1) for level in levels], axis=1)
        return np.where(self.made[:, None], values[np.minimum(steps, len(values) - 1)], np.nan)

    def clipped_mean(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        return self.probabilities @ np.clip(self.space.values, low, high), np.zeros(len(self))

    def chances_around(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rank = self.space.values if self.space.is_numeric else np.arange(self.space.size)
        below = (self.probabilities * (rank < rank[outcomes][:, None])).sum(axis=1)
        return below, below + self.chance_of(outcomes)

    def distances_to(self, other: Self) -> tuple[np.ndarray, np.ndarray]:
        p, q = self.probabilities, other.probabilities
        return abs(p - q).sum(axis=1) / 2, rel_entr(p, q).sum(axis=1)

    @classmethod
    def mix(cls, forecasts: Sequence[Self], weights: np.ndarray) -> Self:
        mixed = weights[:, :1] * forecasts[0].probabilities
        for column, forecast in enumerate(forecasts[1:], start=1):
            mixed += weights[:, column, None] * forecast.probabilities
        return cls(forecasts[0].space, mixed)

    @classmethod
    def joined(cls, forecasts: Sequence[Self]) -> Self:
        return cls(forecasts[0].space, np.concatenate([forecast.probabilities for forecast in forecasts]))

    def arrays(self) -> Arrays:
        return {"probabilities": self.probabilities}

    def with_arrays(self, arrays: Arrays) -> Self:
        return type(self)(self.space, arrays["probabilities"])
