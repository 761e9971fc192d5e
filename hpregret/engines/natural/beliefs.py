"""Gaussian beliefs about many parameters, each kept as its mean and a root L of its covariance.

A point is mean + L·u, for a standard Normal u. A round teaches about a few orthonormal `axes` of u alone. Along those,
u then has a mean of `shift`, and a covariance with the root `root`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from hpregret.sequences.arrays import Point, Tensor, padded

Rows = Float[Tensor, "... dimension"]
Axes = Float[Tensor, "axes dimension"]
# A step with a dense root costs the square of the dimension, and a fit its cube.
LARGEST_DENSE = 2560
_RANK = 48


class Dense(NamedTuple):
    mean: Point
    factor: Float[Tensor, "dimension dimension"]

    def stretched(self, rows: Rows) -> Rows:
        """L·row, for each."""
        return rows @ self.factor.T

    def pulled_back(self, gradients: Rows) -> Rows:
        """From gradients in the point to those in u."""
        return gradients @ self.factor

    def updated(self, axes: Axes, images: Axes, shift: Tensor, root: Tensor) -> "Dense":
        """`images` are the axes, stretched."""
        change = (root - jnp.eye(len(root))) @ axes
        # For one axis this is fused into a single pass over the factor, which a product of matrices is not.
        outer = images.T * change if len(root) == 1 else images.T @ change
        return Dense(self.mean + shift @ images, self.factor + outer)

    def grown(self, size: int) -> "Belief":
        """With further coordinates, which are standard Normal."""
        if size > LARGEST_DENSE:
            scales = 1 / np.linalg.norm(np.linalg.inv(self.factor), axis=0)
            return uncorrelated(padded(np.asarray(self.mean), size), padded(scales, size, 1.0))
        factor, before = np.eye(size), len(self.mean)
        factor[:before, :before] = self.factor
        return Dense(padded(np.asarray(self.mean), size), factor)


class LowRank(NamedTuple):
    """Its precision is a diagonal plus a low rank (Chang, Durán-Martín, Shestopaloff, Jones and Murphy 2023).

    L is diag(scales), after a map that shrinks each of some orthonormal directions by a factor.
    """

    mean: Point
    scales: Point
    directions: Float[Tensor, "rank dimension"]
    shrinkages: Float[Tensor, " rank"]

    def _along(self, rows: Rows, factors: Tensor) -> Rows:
        return rows + (rows @ self.directions.T * (factors - 1)) @ self.directions

    def stretched(self, rows: Rows) -> Rows:
        return self.scales * self._along(rows, self.shrinkages)

    def pulled_back(self, gradients: Rows) -> Rows:
        return self._along(gradients * self.scales, self.shrinkages)

    def updated(self, axes: Axes, images: Axes, shift: Tensor, root: Tensor) -> "LowRank":
        """The weakest directions are dropped, and their diagonal is kept."""
        variances, turn = jnp.linalg.eigh(root @ root.T)
        gains = jnp.sqrt((1 / variances.clip(min=1e-14) - 1).clip(min=0))[:, None] * turn.T @ axes
        known = jnp.sqrt((self.shrinkages**-2 - 1).clip(min=0))[:, None] * self.directions
        rows = _principal(jnp.concatenate([known, self._along(gains, 1 / self.shrinkages)]))
        tightening = jnp.sqrt(1 + (rows[: len(axes)] ** 2).sum(axis=0))
        kept = _principal(rows[len(axes) :] / tightening)
        squares = (kept**2).sum(axis=1)
        directions = kept / jnp.sqrt(squares.clip(min=1e-300))[:, None]
        return LowRank(self.mean + shift @ images, self.scales / tightening, directions, (1 + squares) ** -0.5)

    def grown(self, size: int) -> "LowRank":
        mean, scales, directions, shrinkages = map(np.asarray, self)
        return LowRank(padded(mean, size), padded(scales, size, 1.0), padded(directions.T, size).T, shrinkages)


Belief = Dense | LowRank


def _principal(rows: Tensor) -> Tensor:
    """Orthogonal rows with the same rowsᵀ·rows, the weakest first."""
    return jnp.linalg.eigh(rows @ rows.T)[1].T @ rows


def uncorrelated(mean: np.ndarray, scales: np.ndarray) -> Belief:
    if len(mean) <= LARGEST_DENSE:
        return Dense(mean, np.diag(scales))
    return LowRank(mean, scales, np.zeros((_RANK, len(mean))), np.ones(_RANK))
