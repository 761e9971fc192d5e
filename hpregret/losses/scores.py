"""Proper scoring rules: the action is the forecast itself."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.special import xlogy

from hpregret.bounds import martingale
from hpregret.forecasts import Forecast, Table
from hpregret.losses.base import Loss
from hpregret.sequences.arrays import Arrays, Tensor


@dataclass(frozen=True, repr=False)
class Brier(Loss):
    """The squared distance from the probabilities to the outcome's indicator. It lies in [0, 2].

    >>> import hpregret as hp
    >>> hp.score([0.5, 1.0], [1, 0], loss=hp.losses.Brier()).losses
    array([0.5, 2. ])
    """

    @property
    def range(self) -> float:
        return 2.0

    def actions_of(self, decision: Arrays, forecast: Table) -> np.ndarray:
        return forecast.probabilities

    def incurred(self, decision: Arrays, forecast: Table, outcomes: np.ndarray, log_scores: np.ndarray) -> np.ndarray:
        squares = np.einsum("ts,ts->t", forecast.probabilities, forecast.probabilities)
        return np.maximum(squares - 2 * forecast.chance_of(outcomes) + 1, 0)

    def least_losses(self, outcomes: np.ndarray, incurred: np.ndarray) -> float:
        return 0.0

    def of_batch(self, probabilities: Tensor, symbols: Tensor) -> Tensor:
        return jnp.sum((probabilities - (jnp.arange(len(probabilities))[:, None] == symbols)) ** 2, axis=0)

    def least_total(self, counts: sparse.csr_array) -> float:
        visits = counts.sum(axis=1)
        return float(np.sum(visits - counts.power(2).sum(axis=1) / np.maximum(visits, 1)))

    def regret_bound(self, decision: Arrays, forecast: Forecast, excess: float, delta: float) -> float:
        return martingale.curved_bound(excess, 1, delta)


@dataclass(frozen=True, repr=False)
class Log(Loss):
    """−log q(y), in nats. The default for counts and real values. It is unbounded, so no envelope applies.

    >>> import hpregret as hp
    >>> hp.score([0.5, 1.0], [1, 1], loss=hp.losses.Log()).losses.round(3)
    array([0.693, 0.   ])
    """

    takes_vectors = True

    def _check_space(self) -> None:
        pass

    @property
    def range(self) -> float:
        return np.inf

    def actions_of(self, decision: Arrays, forecast: Forecast) -> np.ndarray | None:
        return forecast.probabilities if isinstance(forecast, Table) else None

    def incurred(self, decision: Arrays, forecast: Any, outcomes: np.ndarray, log_scores: np.ndarray) -> np.ndarray:
        return 0.0 - log_scores

    def least_losses(self, outcomes: np.ndarray, incurred: np.ndarray) -> float:
        """A probability is at most 1, but a density can be any size."""
        return 0.0 if self.space.whole else -np.inf

    def of_batch(self, probabilities: Tensor, symbols: Tensor) -> Tensor:
        return -jnp.log(jnp.take_along_axis(probabilities, symbols[None], axis=0)[0])

    def least_total(self, counts: sparse.csr_array) -> float:
        visits = counts.sum(axis=1)
        return float(xlogy(visits, visits).sum() - xlogy(counts.data, counts.data).sum())

    def regret_bound(self, decision: Arrays, forecast: Forecast, excess: float, delta: float) -> float:
        """Regret is the log ratio itself, so this spends no δ."""
        return excess
