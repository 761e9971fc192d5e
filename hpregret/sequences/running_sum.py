"""The one sequential primitive: the sum of x over earlier rounds in the same context."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hpregret import devices
from hpregret.sequences.arrays import next_size, padded


def running_sum(
    table: jax.Array, rows: jax.Array, x: jax.Array, keep: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Do `table[rows[t]] = keep[t] * table[rows[t]] + x[t]` for each round t in turn.

    Returns the final table, and each round's row as it stood before that round.
    """
    form = sequential if devices.platform() == "cpu" else parallel
    return form(table, rows, x, keep)


def sequential(
    table: jax.Array, rows: jax.Array, x: jax.Array, keep: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    def read(table: jax.Array, row: jax.Array) -> jax.Array:
        return lax.dynamic_index_in_dim(table, row, keepdims=False, allow_negative_indices=False)

    # A step writes its own row and then reads the next round's. The other order makes XLA copy the table.
    def step(carry: tuple, inputs: tuple) -> tuple:
        (table, before), (row, next_row, x, keep) = carry, inputs
        after = (before if keep is None else keep * before) + x
        table = lax.dynamic_update_index_in_dim(table, after, row, 0, allow_negative_indices=False)
        return (table, read(table, next_row)), before

    scanned: Any = lax.scan(step, (table, read(table, rows[0])), (rows, jnp.roll(rows, -1), x, keep))
    return scanned[0][0], scanned[1]


def parallel(
    table: jax.Array, rows: jax.Array, x: jax.Array, keep: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """A sort and a segmented cumulative sum, for devices that would pay a launch for every round."""
    order = jnp.argsort(rows, stable=True)
    rows, x = rows[order], x[order]
    keep = jnp.ones_like(x) if keep is None else keep[order]
    first = jnp.concatenate([jnp.ones(1, bool), rows[1:] != rows[:-1]])
    opens = first.reshape(-1, *[1] * (x.ndim - 1))

    # Each round's row is an affine function of the previous one's; a context's first round ignores it.
    scale = jnp.where(opens, 0, jnp.roll(keep, 1, axis=0))
    shift = jnp.where(opens, table[rows], jnp.roll(x, 1, axis=0))
    _, before = lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (scale, shift))

    last_rows = jnp.where(jnp.roll(first, -1), rows, len(table))
    table = table.at[last_rows].set(keep * before + x, mode="drop")
    return table, jnp.zeros_like(before).at[order].set(before, unique_indices=True)


@devices.float64_jit
def _from_zero(rows: jax.Array, x: jax.Array, keep: jax.Array | None) -> jax.Array:
    return running_sum(jnp.zeros_like(x), rows, x, keep)[1]


def earlier_sums(numbers: np.ndarray, x: np.ndarray, keep: np.ndarray | None = None) -> np.ndarray:
    """`running_sum` from zero over a whole sequence, whose contexts are numbered below its length."""
    size = next_size(max(len(numbers), int(numbers.max()) + 1), 2048)
    before = _from_zero(padded(numbers, size), padded(x, size), None if keep is None else padded(keep, size))
    return np.asarray(before)[: len(numbers)]


def earlier_visits(numbers: np.ndarray) -> np.ndarray:
    return earlier_sums(numbers, np.ones(len(numbers)))
