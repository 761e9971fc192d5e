"""Systematic resampling, of a sampler's particles and of the paths of their filters."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float, Int

from hpregret.batching import mean_over_points
from hpregret.mapping import largest, running_totals
from hpregret.sequences.arrays import Arrays

# Paths are resampled when the filters' effective sizes fall to this share of their number, on average.
_LEAST_ESS = 0.6


def systematic(
    weights: Float[Array, "*filters weights"], uniform: Float[Array, " *filters"], count: int
) -> Int[Array, "*filters count"]:
    """`count` indexes into the weights, in order.

    It counts copies where BlackJAX searches, which with one flat index makes a round of filtering twice as fast.
    """
    filters = uniform.size
    totals = running_totals(jnp.zeros(filters), weights.reshape(filters, -1).T)
    # Each index's copies end here, and the next one's begin.
    ends = jnp.ceil(totals[:-1] / totals[-1] * count - uniform.ravel()).astype(jnp.int32)
    cells = (jnp.maximum(ends, 0) * filters + lax.iota(jnp.int32, filters)).ravel()
    starts = jnp.zeros(count * filters, jnp.int32).at[cells].add(1, mode="drop", wrap_negative_indices=False)
    return running_totals(jnp.zeros(filters, jnp.int32), starts.reshape(count, -1)).T.reshape(*uniform.shape, count)


def resampled_if_uneven(paths: Arrays, uniform: Array) -> Arrays:
    """By their "shares". The filters of one run's particles decide together, so that most rounds skip the work."""
    shares = paths["shares"]
    return _resampled(paths, uniform, mean_over_points((shares**2).sum()) * len(shares) * _LEAST_ESS > 1)


@custom_vmap
def _resampled(paths: Arrays, uniform: Array, is_due: Array) -> Arrays:
    """The axes of `uniform` and `is_due`, if they have any, number the filters."""
    shares, count = paths["shares"], paths["shares"].shape[-1]

    def resampled() -> Arrays:
        rows = lax.iota(jnp.int32, shares.size).reshape(shares.shape)
        rows = jnp.where(is_due[..., None], rows[..., :1] + systematic(shares, uniform, count), rows).ravel()

        def copied(array: Array) -> Array:
            flat = array.reshape(shares.size, *array.shape[shares.ndim :])
            return flat.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False).reshape(array.shape)

        return jax.tree.map(copied, paths) | {"shares": jnp.where(is_due[..., None], 1 / count, shares)}

    return lax.cond(largest(is_due.any()), resampled, lambda: paths)


@_resampled.def_vmap
def _for_many(size: int, are_mapped: list, *arguments: Arrays | Array) -> tuple[Arrays, dict[str, bool]]:
    every = jax.tree.map(
        lambda has, x: x if has else jnp.broadcast_to(x, (size, *x.shape)), [*are_mapped], [*arguments]
    )
    return _resampled(*every), dict.fromkeys(every[0], True)
