"""One round's NumPyro distribution as plain arrays, and compiled sums over weighted copies of it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy.stats import norm

from hpregret.devices import float64_jit
from hpregret.sequences.arrays import padded

_ROWS_PER_CALL = 32
# A count distribution with no CDF of its own has its probabilities added up, this far at most.
_LARGEST_SUMMED_COUNT = 100_000


class Kind:
    """Rebuilds a scalar distribution from its parameter arrays ("leaves")."""

    def __init__(self, structure: Any, family: type) -> None:
        self.structure, self.family = structure, family
        self._has_mean: bool | None = None

    def __deepcopy__(self, memo: dict) -> "Kind":
        return self

    def build(self, leaves: Sequence[Any]) -> dist.Distribution:
        return jax.tree.unflatten(self.structure, leaves)

    def has_mean(self, leaves: Sequence[np.ndarray]) -> bool:
        if self._has_mean is None:
            shapes = [jax.ShapeDtypeStruct(leaf.shape[2:], leaf.dtype) for leaf in leaves]
            try:
                with jax.enable_x64(True):
                    jax.eval_shape(lambda leaves: self.build(leaves).mean, shapes)
                self._has_mean = True
            except NotImplementedError:
                self._has_mean = False
        return self._has_mean

    def average(
        self, quantity: Callable, leaves: Sequence[np.ndarray], weights: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        return self._in_chunks(quantity, _weighted_sum, leaves, weights, points)

    def log_average(self, leaves: Sequence[np.ndarray], weights: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._in_chunks(log_density, _log_weighted_sum, leaves, weights, points)

    def _in_chunks(self, quantity: Callable, combine: Callable, leaves: Sequence[np.ndarray], *rest: Any) -> np.ndarray:
        rounds = len(rest[-1])
        size = 1 if rounds == 1 else _ROWS_PER_CALL

        def chunk(start: int) -> jax.Array:
            arguments = jax.tree.map(lambda a: padded(a[start : start + size], size, a[-1]), (list(leaves), *rest))
            return _evaluate(self, quantity, combine, *arguments)

        try:
            return np.concatenate([chunk(start) for start in range(0, rounds, size)])[:rounds]
        except NotImplementedError:
            raise ValueError(
                f"NumPyro's {self.family.__name__} distribution has no {quantity.__name__}, which this needs."
            ) from None


@functools.partial(float64_jit, static_argnums=(0, 1, 2))
def _evaluate(kind: Kind, quantity: Callable, combine: Callable, leaves: list, weights: Any, points: Any) -> Any:
    def one(leaves: list, point: jax.Array) -> jax.Array:
        return jnp.reshape(quantity(kind.build(leaves), point), ())

    values = jax.vmap(jax.vmap(jax.vmap(one, (None, 0)), (0, None)))(leaves, points)
    return combine(values, weights[..., None])


def _weighted_sum(values: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.sum(jnp.where(weights > 0, weights * values, 0), axis=1)


def _log_weighted_sum(values: jax.Array, weights: jax.Array) -> jax.Array:
    usable = (weights > 0) & ~jnp.isnan(values)
    return jax.nn.logsumexp(jnp.where(usable, values + jnp.log(weights), -jnp.inf), axis=1)


def log_density(law: dist.Distribution, point: jax.Array) -> jax.Array:
    value = point.astype(int) if law.support.is_discrete else point
    return jnp.where(law.support(value), law.log_prob(value), -jnp.inf)


def mean(law: dist.Distribution, _: jax.Array) -> jax.Array:
    return law.mean


def cdf(law: dist.Distribution, point: jax.Array) -> jax.Array:
    low = getattr(law.support, "lower_bound", -jnp.inf)
    high = getattr(law.support, "upper_bound", jnp.inf)
    if not law.support.is_discrete:
        return jnp.where(point <= low, 0.0, jnp.where(point >= high, 1.0, _real_cdf(law, point)))
    count = jnp.floor(jnp.clip(point, low, high))
    return jnp.where(point < low, 0.0, jnp.where(point >= high, 1.0, _count_cdf(law, count, low)))


def _real_cdf(law: dist.Distribution, point: jax.Array) -> jax.Array:
    if type(law) is not dist.TransformedDistribution:
        return law.cdf(point)
    inverse = dist.transforms.ComposeTransform(law.transforms).inv
    origin, slope = jax.jvp(inverse, (point,), (jnp.ones_like(point),))
    below = cdf(law.base_dist, origin)
    return jnp.where(slope < 0, 1 - below, below)


def _count_cdf(law: dist.Distribution, count: jax.Array, low: Any) -> jax.Array:
    if isinstance(law, dist.discrete.ZeroInflatedProbs):
        return law.gate + (1 - law.gate) * cdf(law.base_dist, count)
    try:
        return law.cdf(count)
    except NotImplementedError:
        within = count - low <= _LARGEST_SUMMED_COUNT
        terms = jnp.reshape(jnp.where(within, count - low + 1, 0), ()).astype(int)
        total = lax.fori_loop(0, terms, lambda k, total: total + jnp.exp(law.log_prob(low + k)).sum(), 0.0)
        return jnp.where(within, total, jnp.nan)


def normal_clipped_at(law: dist.Normal, point: jax.Array) -> jax.Array:
    """E min(Y, point)."""
    z = (point - law.loc) / law.scale
    return point - law.scale * (z * norm.cdf(z) + norm.pdf(z))
