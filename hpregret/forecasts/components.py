"""One round's NumPyro distribution as plain arrays, and compiled sums over weighted copies of it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.stats import norm

from hpregret.devices import FOR_KERNELS, float64_jit_method, is_wide
from hpregret.forecasts import scalars
from hpregret.forecasts.gaussians import NormalWithGaps
from hpregret.forecasts.scalars import Scalar
from hpregret.internals.distributions import leaf_names
from hpregret.sequences.arrays import Arrays, next_size, padded

# Each number of rows in a call is compiled apart, so there are only these.
_FEW_ROWS, _MANY_ROWS, _LONE_ROWS = 32, 2048, 4096
_CELLS_PER_CALL = 2**22
# A component this light cannot matter to a chance, even if its own is NaN.
_NEGLIGIBLE = 1e-10


class Kind:
    """Rebuilds one round's distribution from its named parameter arrays ("leaves").

    `has_cdf` and `has_mean` say whether there is a closed form that agrees with the density. They are set by
    `closed_forms`, before any forecast is made.
    """

    def __init__(self, law: dist.Distribution, atom_count: int) -> None:
        self.structure, self.family, self.names = jax.tree.structure(law), type(law), leaf_names(law)
        self.atom_count = atom_count
        self.has_cdf = self.has_mean = False
        self.has_capped_mean = self.family in (dist.Normal, NormalWithGaps)

    def __deepcopy__(self, memo: dict) -> "Kind":
        return self

    def build(self, leaves: Mapping[str, Any]) -> dist.Distribution:
        return jax.tree.unflatten(self.structure, [leaves[name] for name in self.names])

    def read(self, leaves: Mapping[str, Any]) -> Scalar:
        return scalars.read(self.build(leaves))

    def draw(self, leaves: Mapping[str, Any], key: Array) -> Array:
        return jnp.reshape(self.build(leaves).sample(key), ())

    def average(self, quantity: Callable, leaves: Arrays, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Over the components (axis 1) of each round, at each of that round's points."""
        if weights.shape[1] == 1 and points.shape[1] > 1:
            # With a row for each point, one compilation serves any number of them.
            leaves, weights = jax.tree.map(lambda array: np.repeat(array, points.shape[1], axis=0), (leaves, weights))
            return self.average(quantity, leaves, weights, points.reshape(-1, 1, *points.shape[2:])).reshape(
                points.shape[:2]
            )
        rounds = len(points)
        room = next_size(_CELLS_PER_CALL // (weights.shape[1] * points.shape[1]) + 1, 2) // 2
        size = 1 if rounds == 1 else min(room, _MANY_ROWS if rounds >= _MANY_ROWS // 2 else _FEW_ROWS)
        size = _LONE_ROWS if weights.shape[1] == 1 else size

        def chunk(start: int) -> Array:
            arguments = jax.tree.map(lambda a: padded(a[start : start + size], size, a[-1]), (leaves, weights, points))
            return _evaluate(
                self, quantity, size if is_wide() else min(size, _FEW_ROWS), arguments, min(rounds - start, size)
            )

        return np.concatenate([chunk(start) for start in range(0, rounds, size)])[:rounds]


@functools.partial(float64_jit_method, static_argnums=(0, 1), compiler_options=FOR_KERNELS)
def _evaluate(kind: Kind, quantity: Callable, size: int, rows: tuple[Arrays, Array, Array], count: Array) -> Array:
    """Only the first `count` rows are worked out, `size` at a time, since some CDFs are very slow."""

    def some(number: Array | int, found: Array) -> Array:
        leaves, weights, points = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, number * size, size), rows)
        averages = averaged(kind, quantity, leaves, weights, points)
        return lax.dynamic_update_slice_in_dim(found, averages, number * size, 0)

    blank = jnp.zeros(rows[2].shape[:2])
    return some(0, blank) if size == len(blank) else lax.fori_loop(0, -(-count // size), some, blank)


def averaged(kind: Kind, quantity: Callable, leaves: Arrays, weights: Array, points: Array) -> Array:
    """`Kind.average` in JAX."""

    def one(leaves: Arrays, _: Array, point: Array) -> Array:
        return jnp.reshape(quantity(kind.read(leaves), point), ())

    # The weights give the components their axis, even for a distribution with no parameters.
    values = jax.vmap(jax.vmap(jax.vmap(one, (None, None, 0)), (0, 0, None)))(leaves, weights, points)
    combine = {log_density: _log_weighted_sum, log_spread: _log_weighted_sum, cdf: _weighted_chance}
    return combine.get(quantity, _weighted_sum)(values, weights[..., None])


def _weighted_sum(values: Array, weights: Array) -> Array:
    return jnp.sum(jnp.where(weights > 0, weights * values, 0), axis=1)


def _weighted_chance(values: Array, weights: Array) -> Array:
    return _weighted_sum(jnp.where(jnp.isnan(values) & (weights < _NEGLIGIBLE), 0, values), weights)


def _log_weighted_sum(values: Array, weights: Array) -> Array:
    usable = (weights > 0) & ~jnp.isnan(values)
    values = jnp.where(usable, values, -jnp.inf)
    peak = jnp.nan_to_num(values.max(axis=1, keepdims=True), posinf=0, neginf=0)
    return peak[:, 0] + jnp.log(jnp.where(usable, weights * jnp.exp(values - peak), 0).sum(axis=1))


def log_density(law: Scalar, point: Array) -> Array:
    return law.log_density(point)


def log_spread(law: Scalar, point: Array) -> Array:
    return law.log_spread(point)


def cdf(law: Scalar, point: Array) -> Array:
    return law.cdf(point)


def mean(law: Scalar, _: Array) -> Array:
    return law.mean()


def validity(law: Scalar, _: Array) -> Array:
    return jnp.asarray(law.is_valid(), float)


def atom_place(law: Scalar, number: Array) -> Array:
    return jnp.stack([jnp.reshape(place, ()) for place, _ in law.atoms()])[number.astype(int)]


def atom_chance(law: Scalar, number: Array) -> Array:
    return jnp.stack([jnp.reshape(chance, ()) for _, chance in law.atoms()])[number.astype(int)]


def capped_mean(law: Scalar, point: Array) -> Array:
    """E min(Y, point), for a kind that `has_capped_mean`."""
    z = (point - law.law.loc) / law.law.scale
    return point - law.law.scale * (z * norm.cdf(z) + norm.pdf(z))
