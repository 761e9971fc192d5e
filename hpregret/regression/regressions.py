"""Bayesian linear regression with unknown noise, from sufficient statistics that may fade.

The statistics are the sums of products of the regressors and, in the last place, the target. A leading axis numbers
rounds.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from hpregret.regression.regressors import Regressors

# Added to the diagonal, as a share of it, so that the prior is never lost to rounding beside huge values.
_RIDGE = 1e-13


class Statistics(NamedTuple):
    products: np.ndarray
    rounds: np.ndarray

    @classmethod
    def none(cls, regressors: Regressors) -> "Statistics":
        return cls(np.zeros((regressors.size + 1,) * 2), np.zeros(()))

    def row(self, number: int) -> "Statistics":
        return Statistics(self.products[number].copy(), self.rounds[number].copy())

    def through(self, rows: np.ndarray, learned: np.ndarray, discount: float) -> "Statistics":
        """As they stand before each of some rounds, and after the last."""
        rows, counts = np.where(learned[:, None], rows, 0), np.append(0, np.cumsum(learned))
        terms = np.concatenate([self.products[None], rows[:, :, None] * rows[:, None, :]])
        fading = np.tril(discount ** (counts[:, None] - counts).clip(min=0))
        return Statistics(
            (fading @ terms.reshape(len(terms), -1)).reshape(terms.shape), fading @ np.append(self.rounds, learned)
        )


def _factor(regressors: Regressors, products: np.ndarray, border: np.ndarray | None = None) -> np.ndarray:
    """The Cholesky factor of the posterior's precision. Below it come the target's row, and the border's, solved."""
    size = regressors.size + 1
    matrix = np.zeros((*products.shape[:-2], *(size + (border is not None),) * 2))
    matrix[..., :size, :size], diagonal = products, np.arange(size)
    prior = np.append(1 / regressors.variances, 2 * regressors.noise)
    matrix[..., diagonal, diagonal] = products[..., diagonal, diagonal] * (1 + _RIDGE * size) + prior
    if border is not None:
        matrix[..., size, : size - 1], matrix[..., size, size] = border, 1e300
    return np.linalg.cholesky(matrix)


def predictive(regressors: Regressors, statistics: Statistics, x: np.ndarray) -> np.ndarray:
    """Each round's degrees of freedom, location and scale."""
    size, factor, df = regressors.size, _factor(regressors, statistics.products, x), 2 + statistics.rounds
    target, own = factor[:, size, :size], factor[:, size + 1, :size]
    return np.stack([df, (target * own).sum(axis=1), factor[:, size, size] * np.sqrt((1 + (own**2).sum(axis=1)) / df)])


class Regression(NamedTuple):
    """A posterior: σ² is `squares` over a χ² with `df`, and the coefficients are `mean` + σ·z·`spread`."""

    mean: np.ndarray
    spread: np.ndarray
    squares: float
    df: float

    @classmethod
    def of(cls, regressors: Regressors, statistics: Statistics) -> "Regression":
        size, factor = regressors.size, _factor(regressors, statistics.products)
        spread = lapack.dtrtri(factor[:size, :size], lower=True)[0]
        return cls(factor[size, :size] @ spread, spread, factor[size, size] ** 2, 2 + float(statistics.rounds))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients and σ. Each draw's mirror image about the mean follows half of the count later."""
        sigma = np.sqrt(self.squares / rng.chisquare(self.df, -(-count // 2)))
        offsets = sigma[:, None] * (rng.standard_normal((len(sigma), len(self.mean))) @ self.spread)
        return self.mean + np.concatenate([offsets, -offsets])[:count], np.tile(sigma, 2)[:count]
