"""Squared error on a bounded scale."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from hpregret import checks
from hpregret.bounds import martingale
from hpregret.forecasts import Forecast
from hpregret.losses.base import Loss
from hpregret.sequences.arrays import Arrays, Tensor
from hpregret.sequences.spaces import Alphabet


@dataclass(frozen=True, repr=False)
class Squared(Loss):
    """Squared error on a bounded scale. The outcome is clipped, and the action is the mean of the clipped outcome.

    Args:
        low: The bottom of the scale.
        high: Its top.

    >>> import hpregret as hp
    >>> hp.score([0.5, 0.5], [1, 0], loss=hp.losses.Squared(0, 1)).losses
    array([0.25, 0.25])
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        self._set(low=checks.number("low", self.low), high=checks.number("high", self.high))
        if self.low >= self.high:
            raise ValueError(f"high takes a number above low ({self.low:g}), not {self.high:g}.")

    def _check_space(self) -> None:
        if isinstance(self.space, Alphabet) and not self.space.is_numeric:
            raise ValueError("Squared needs outcomes that are numbers, and these states are not.")

    @property
    def range(self) -> float:
        return (self.high - self.low) ** 2

    @property
    def _values(self) -> np.ndarray:
        return np.clip(self.space.values, self.low, self.high)

    def decide(self, forecast: Forecast) -> Arrays:
        means, errors = forecast.clipped_mean(self.low, self.high)
        return {"means": means, "errors": errors}

    def actions_of(self, decision: Arrays, forecast: Forecast) -> np.ndarray:
        return decision["means"]

    def incurred(self, decision: Arrays, forecast: Any, outcomes: np.ndarray, log_scores: np.ndarray) -> np.ndarray:
        is_symbol = isinstance(self.space, Alphabet)
        values = self._values[outcomes] if is_symbol else np.clip(outcomes, self.low, self.high)
        return np.where(np.isnan(log_scores), np.nan, (decision["means"] - values) ** 2)

    def least_losses(self, outcomes: np.ndarray, incurred: np.ndarray) -> float:
        return 0.0

    def of_batch(self, probabilities: Tensor, symbols: Tensor) -> Tensor:
        values = jnp.asarray(self._values)
        return (values @ probabilities - values[symbols]) ** 2

    def least_total(self, counts: sparse.csr_array) -> float:
        values = self._values - self._values.mean()
        return float(np.sum(counts @ values**2 - (counts @ values) ** 2 / np.maximum(counts.sum(axis=1), 1)))

    def regret_bound(self, decision: Arrays, forecast: Forecast, excess: float, delta: float) -> float:
        if not decision["errors"].any():
            return self.range * martingale.curved_bound(excess, 2, delta)
        psi = martingale.squared_psi(decision["errors"] / (self.high - self.low), martingale.CURVED_RATES)
        return self.range * martingale.grid_bound(excess, psi, martingale.CURVED_RATES, delta)
