"""Branches and loops for code that may be mapped over runs.

Under `vmap`, JAX takes both branches of a `cond` whose condition is mapped, and copies a loop's whole state at each
turn. Here the runs take each branch and turn together instead, and the work that a run did not need leaves no trace.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from hpregret import devices

State = TypeVar("State")

# A GPU's host waits at each turn of a loop whose length is not static, so such a turn takes several steps.
_MOST_TURNS, _LEAST_STEPS = 16, 8


@custom_vmap
def largest(value: Array) -> Array:
    """A scalar's largest value along every mapped axis. It may decide how much work is done, but never a result."""
    return value


@largest.def_vmap
def _largest_of_many(size: int, is_mapped: list[bool], values: Array) -> tuple[Array, bool]:
    return largest(values.max(axis=0)), False


def chosen(is_new: Array | bool, new: State, old: State) -> State:
    """`jnp.where` for two pytrees, with the condition along their first axes."""
    if is_new is True:
        return new
    flags = jnp.asarray(is_new)
    return jax.tree.map(lambda a, b: jnp.where(flags[(..., *[None] * (jnp.ndim(b) - flags.ndim))], a, b), new, old)


def when(is_needed: Array, function: Callable[[State], State], state: State) -> State:
    """The function of the state if it is needed, and otherwise the state."""
    if not devices.is_wide():
        return lax.cond(is_needed, function, lambda same: same, state)
    return lax.cond(largest(is_needed), lambda own: chosen(is_needed, function(own), own), lambda same: same, state)


def repeat(
    goes_on: Callable[[State], Array], step: Callable[[State, Array | bool], State], state: State, most: int
) -> State:
    """A `while_loop` of about `most` steps at most. A step is told if it counts, and changes nothing if it does not."""
    if not devices.is_wide():
        return lax.while_loop(goes_on, lambda own: step(own, True), state)
    steps = min(max(most // _MOST_TURNS, _LEAST_STEPS), max(most // 8, 1))

    def turn(state: State) -> State:
        return lax.scan(lambda own, _: (step(own, goes_on(own)), None), state, length=steps)[0]

    return lax.while_loop(lambda own: largest(goes_on(own)), turn, state)


def running_totals(start: Array, rows: Array) -> Array:
    """`start` plus the rows so far. A CPU is several times quicker at a loop than at `cumsum`, and a GPU slower."""
    if devices.is_wide():
        return start + jnp.cumsum(rows, axis=0)
    return lax.scan(lambda total, row: (total + row,) * 2, start, rows)[1]
