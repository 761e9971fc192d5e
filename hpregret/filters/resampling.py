"""Resampling the paths of many small particle filters at once.

Under a plain `vmap` every filter would resample in every round, and each through its own search. Here they decide
together, and share one flat index, which makes a round of filtering about twice as fast.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from hpregret.sequences.arrays import Arrays

# Paths are resampled when the filters' effective sizes fall to this share of their number, on average.
_LEAST_ESS = 0.6


@custom_vmap
def resampled_if_uneven(paths: Arrays, uniform: Array) -> Arrays:
    """Systematic resampling by the "shares". The axes of `uniform`, if it has any, number the filters."""
    shares = paths["shares"].reshape(uniform.size, -1)
    filters, count = shares.shape

    def resampled() -> Arrays:
        totals, firsts = jnp.cumsum(shares, axis=1), jnp.arange(0, shares.size, count, jnp.int32)[:, None]
        # Each path's copies end here, and the next path's begin.
        ends = jnp.ceil(totals[:, :-1] / totals[:, -1:] * count - uniform.reshape(-1, 1)).astype(jnp.int32)
        ends = jnp.where(ends < count, firsts + jnp.maximum(ends, 0), shares.size).ravel()
        starts = jnp.zeros(shares.size, jnp.int32).at[ends].add(1, mode="drop", wrap_negative_indices=False)
        survivors = (firsts + jnp.cumsum(starts.reshape(filters, count), axis=1, dtype=jnp.int32)).ravel()

        def copied(array: Array) -> Array:
            flat = array.reshape(shares.size, *array.shape[uniform.ndim + 1 :])
            return flat.at[survivors].get(mode="promise_in_bounds", wrap_negative_indices=False).reshape(array.shape)

        return jax.tree.map(copied, paths) | {"shares": jnp.full_like(paths["shares"], 1 / count)}

    return lax.cond(jnp.nanmean((shares**2).sum(axis=1)) * count * _LEAST_ESS > 1, resampled, lambda: paths)


@resampled_if_uneven.def_vmap
def _for_many(size: int, are_batched: Any, *arguments: Any) -> tuple[Arrays, Any]:
    every = jax.tree.map(
        lambda has, x: x if has else jnp.broadcast_to(x, (size, *x.shape)), [*are_batched], [*arguments]
    )
    return resampled_if_uneven(*every), dict.fromkeys(every[0], True)
