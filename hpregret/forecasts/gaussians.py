"""Gaussians of a few dimensions, some of which may be missing.

Small matrices are unrolled: under `vmap` on a CPU, LAPACK would be called once for each particle.
"""

import math

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float

from hpregret.arithmetic import log_chance
from hpregret.sequences.arrays import Tensor

_LARGEST_UNROLLED = 6


def product(left: Float[Array, "... m k"], right: Float[Array, "... k n"]) -> Float[Array, "... m n"]:
    if left.shape[-1] > _LARGEST_UNROLLED:
        return left @ right
    return sum((left[..., n, None] * right[..., None, n, :] for n in range(left.shape[-1])), jnp.zeros((), left.dtype))


def cholesky(covariance: Float[Array, "*batch n n"]) -> Float[Array, "*batch n n"]:
    size = covariance.shape[-1]
    if size > _LARGEST_UNROLLED:
        return jnp.linalg.cholesky(covariance)
    columns: list[Array] = []
    for n in range(size):
        rest = covariance[..., n] - sum(column * column[..., n, None] for column in columns)
        columns.append(rest / jnp.sqrt(rest[..., n, None]) * jnp.array([0] * n + [1] * (size - n), rest.dtype))
    return jnp.stack(columns, axis=-1)


def whitened(root: Float[Array, "... n n"], columns: Float[Array, "... n k"]) -> Float[Array, "... n k"]:
    """`root`⁻¹ `columns`, for a lower triangle."""
    if root.shape[-1] > _LARGEST_UNROLLED:
        batch = jnp.broadcast_shapes(root.shape[:-2], columns.shape[:-2])
        root, columns = (jnp.broadcast_to(x, batch + x.shape[-2:]) for x in (root, columns))
        return solve_triangular(root, columns, lower=True)
    rows: list[Array] = []
    for n in range(root.shape[-1]):
        known = sum(root[..., n, m, None] * row for m, row in enumerate(rows))
        rows.append((columns[..., n, :] - known) / root[..., n, n, None])
    return jnp.stack(jnp.broadcast_arrays(*rows), axis=-2)


def inverse_of_triangle(root: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """By doubling the blocks on the diagonal. LAPACK's solver leaves its threads spinning, which doubles CPU time."""
    index = np.arange(len(root))
    # Two indexes first share a block at the highest bit in which they differ.
    differences = index[:, None] ^ index

    def doubled(level: Array, inverse: Array) -> Array:
        return inverse - inverse @ jnp.where(differences >> level == 1, root, 0) @ inverse

    return lax.fori_loop(0, (len(root) - 1).bit_length(), doubled, jnp.where(differences == 0, 1 / root, 0))


def root_of_seen(covariance: Float[Array, "... n n"], seen: Bool[Array, "... n"]) -> Float[Array, "... n n"]:
    """The root of the seen components' covariance. Each of the others stands alone, with a variance of 1."""
    both = seen[..., :, None] & seen[..., None, :]
    return cholesky(jnp.where(both, covariance, jnp.eye(seen.shape[-1], dtype=covariance.dtype)))


def distance_and_volume(root: Float[Array, "... n n"], offsets: Float[Array, "... n"]) -> tuple[Array, Array]:
    """The squared Mahalanobis distance, and the log determinant of the root."""
    standard = whitened(root, offsets[..., None])[..., 0]
    return (standard**2).sum(axis=-1), jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)


def log_density(distance: Array, volume: Array, count: Array | int) -> Array:
    return -(distance + count * math.log(2 * math.pi)) / 2 - volume


class NormalWithGaps(dist.Normal):
    """A NaN is a missing value, whose log density is 0."""

    def log_prob(self, value: Tensor) -> Array:
        seen = ~jnp.isnan(value)
        standard = (jnp.where(seen, value, 0) - self.loc) / self.scale
        # The logarithm is half the cost of a Kalman filter's round, unless it is vectorised.
        log = log_chance if jnp.result_type(self.scale) == jnp.float64 else jnp.log
        return jnp.where(seen, log_density(standard**2, log(self.scale), 1), 0)


class MultivariateNormalWithGaps(dist.MultivariateNormal):
    """A NaN is a missing component, which is integrated out."""

    def log_prob(self, value: Tensor) -> Array:
        seen = ~jnp.isnan(value)
        root = root_of_seen(product(self.scale_tril, self.scale_tril.mT), seen)
        offsets = jnp.where(seen, jnp.where(seen, value, 0) - self.loc, 0)
        return log_density(*distance_and_volume(root, offsets), seen.sum(axis=-1))
