"""The one sequential primitive: each round updates the row of its own context, and reads it as it stood before."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret import devices
from hpregret.sequences.arrays import Tensor, next_size, padded

_LONGEST_SHORT = 2048


class Update(NamedTuple):
    """A kind of change to a row, of which two in turn are again one."""

    applied: Callable[[Tensor, Any], Tensor]
    composed: Callable[[Any, Any], Any]


def _faded_and_added(row: Tensor, change: tuple[Tensor | None, Tensor]) -> Tensor:
    keep, x = change
    return (row if keep is None else keep * row) + x


def _fraction(row: Tensor, change: tuple[Tensor, ...]) -> Tensor:
    a, b, c, d = change
    return (a * row + b) / (c * row + d)


def _two_fractions(first: tuple[Array, ...], then: tuple[Array, ...]) -> tuple[Array, ...]:
    (a, b, c, d), (e, f, g, h) = then, first
    product = a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h
    return tuple(entry / sum(product) for entry in product)


# row ← keep·row + x, where keep may be None; and row ← (a·row + b) / (c·row + d), where nothing is negative.
SUM = Update(_faded_and_added, lambda a, b: (None if a[0] is None else a[0] * b[0], _faded_and_added(a[1], b)))
FRACTION = Update(_fraction, _two_fractions)


def running(update: Update, table: Array, rows: Array, changes: Any) -> tuple[Array, Array]:
    """Apply `changes[t]` to `table[rows[t]]` for each round t in turn.

    Returns the final table, and each round's row as it stood before that round.
    """
    return (parallel if devices.is_wide() else sequential)(update, table, rows, changes)


def running_sum(table: Array, rows: Array, x: Array, keep: Array | None = None) -> tuple[Array, Array]:
    return running(SUM, table, rows, (keep, x))


def sequential(update: Update, table: Array, rows: Array, changes: Any) -> tuple[Array, Array]:
    def read(table: Array, row: Array) -> Array:
        return lax.dynamic_index_in_dim(table, row, keepdims=False, allow_negative_indices=False)

    # A step writes its own row and then reads the next round's. The other order makes XLA copy the table.
    def step(carry: tuple, inputs: tuple) -> tuple:
        (table, before), (row, next_row, change) = carry, inputs
        after = update.applied(before, change)
        table = lax.dynamic_update_index_in_dim(table, after, row, 0, allow_negative_indices=False)
        return (table, read(table, next_row)), before

    scanned: Any = lax.scan(step, (table, read(table, rows[0])), (rows, jnp.roll(rows, -1), changes))
    return scanned[0][0], scanned[1]


def parallel(update: Update, table: Array, rows: Array, changes: Any) -> tuple[Array, Array]:
    """A sort and a segmented scan, for devices that would pay a launch for every round."""
    order = jnp.argsort(rows, stable=True)
    rows, changes = jax.tree.map(lambda array: array[order], (rows, changes))
    opens = jnp.concatenate([jnp.ones(1, bool), rows[1:] != rows[:-1]])

    def either(is_first: Array, first: Array, later: Array) -> Array:
        return jnp.where(is_first.reshape(-1, *[1] * (first.ndim - 1)), first, later)

    def joined(early: tuple[Array, Any], late: tuple[Array, Any]) -> tuple[Array, Any]:
        both = update.composed(early[1], late[1])
        return early[0] | late[0], jax.tree.map(lambda own, all_: either(late[0], own, all_), late[1], both)

    after = update.applied(table[rows], lax.associative_scan(joined, (opens, changes))[1])
    before = either(opens, table[rows], jnp.roll(after, 1, axis=0))
    table = table.at[jnp.where(jnp.roll(opens, -1), rows, len(table))].set(after, mode="drop")
    return table, jnp.zeros_like(before).at[order].set(before, unique_indices=True)


@devices.float64_jit
def _from_zero(rows: jax.Array, x: jax.Array, keep: jax.Array | None) -> jax.Array:
    return running_sum(jnp.zeros_like(x), rows, x, keep)[1]


def earlier_sums(numbers: np.ndarray, x: np.ndarray, keep: np.ndarray | None = None) -> np.ndarray:
    """`running_sum` from zero over a whole sequence, whose contexts are numbered below its length."""
    size = next_size(max(len(numbers), int(numbers.max()) + 1), 2048)
    if size <= _LONGEST_SHORT:
        # Compiling is then the whole cost, so one form serves for every kind of sum, a column at a time.
        keep = np.broadcast_to(1.0 if keep is None else keep, x.shape)
        rows, columns = padded(numbers.astype(np.int64), size), (own.reshape(len(x), -1).T for own in (x, keep))
        found = [
            _from_zero(rows, *(padded(own.astype(float), size) for own in pair)) for pair in zip(*columns, strict=True)
        ]
        return np.stack(found, axis=1)[: len(numbers)].reshape(x.shape)
    before = _from_zero(padded(numbers, size), padded(x, size), None if keep is None else padded(keep, size))
    return np.asarray(before)[: len(numbers)]


def earlier_visits(numbers: np.ndarray) -> np.ndarray:
    return earlier_sums(numbers, np.ones(len(numbers)))
