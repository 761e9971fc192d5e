"""The driver: it scans a predictor over time, and maps that over series. `jobs` maps it over runs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Num

from hpregret import devices
from hpregret.batching import Compiler
from hpregret.core.jobs import Call
from hpregret.core.predictor import BlockPredictor, Predictor, State
from hpregret.forecasts.outcomes import Outcomes
from hpregret.mapping import chosen, largest
from hpregret.sequences.arrays import Arrays, Flag, Tensor

_ROUNDS_A_CHUNK = 64


def advancing(compiler: Compiler, predictor: BlockPredictor, state: State, block: Any, cells: int) -> Call:
    """The request for `predictor.advance(state, block)`."""
    # In an argument, its static fields would stay in JAX's caches, and keep the model's compiled code alive for good.
    arrays, structure = jax.tree.flatten(predictor)
    return Call(compiler, advance, (structure,), (arrays, state, block), cells)


def advance(compiler: Compiler, structure: Any, arrays: list[Array], state: State, block: Any) -> tuple[State, Any]:
    return jax.tree.unflatten(structure, arrays).advance(state, block)


def scan(
    step: Callable[[State, Any], tuple[State, Any]], state: State, rounds: Any, is_real: Bool[Array, " time"]
) -> tuple[State, Any]:
    """`lax.scan` over rounds, some of which are padding. Those change nothing, and most of them cost nothing."""
    # Traced once, though it is needed both for its shapes and to run.
    step, count = jax.jit(step), len(is_real)
    if not devices.is_wide():
        return lax.scan(lambda state, row: _unless_padding(row[0], step, state, row[1]), state, (is_real, rounds))

    # A GPU's host waits at every `cond`, so there it is a whole chunk of rounds that is skipped or not.
    def masked(state: State, row: tuple[Array, Any]) -> tuple[State, Any]:
        after, found = step(state, row[1])
        return chosen(row[0], after, state), found

    def chunk(state: State, rows: tuple[Array, Any]) -> tuple[State, Any]:
        return _unless_padding(largest(rows[0].any()), jax.jit(functools.partial(lax.scan, masked)), state, rows)

    size = min(count, _ROUNDS_A_CHUNK)
    rows = np.arange(-(-count // size) * size).reshape(-1, size)
    is_real, rounds = jax.tree.map(lambda array: array[rows.clip(max=count - 1)], (is_real, rounds))
    state, found = lax.scan(chunk, state, (is_real & (rows < count), rounds))
    return state, jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:count], found)


def _unless_padding(is_real: Flag, step: Any, state: State, row: Any) -> tuple[State, Any]:
    blank = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), step.eval_shape(state, row)[1])
    return lax.cond(is_real, step, lambda same, _: (same, blank), state, row)


class Panel(NamedTuple):
    """Rounds with leading axes (series, time). A series that is shorter than the rest is padded."""

    covariates: Arrays
    outcomes: Num[Tensor, "..."]
    seen: Bool[Tensor, " *rounds"]
    is_real: Bool[Tensor, " *rounds"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scanned(BlockPredictor):
    """A predictor's three methods, applied to a `Panel`, from a state for each of its series."""

    predictor: Predictor
    outcomes: Outcomes = jax.tree.static()
    # Whether to report the state before each round too, so that a backtest can run it on.
    is_watched: bool = jax.tree.static()

    def advance(self, state: State, block: Panel) -> tuple[State, tuple[Arrays, State]]:
        if len(block.seen) > 1:
            return jax.vmap(self._series)(state, block)
        # Under vmap both sides of a `cond` are worked out, and a large state is copied at every round.
        found = self._series(*jax.tree.map(lambda array: array[0], (state, block)))
        return jax.tree.map(lambda array: array[None], found)

    def _series(self, state: State, block: Panel) -> tuple[State, tuple[Arrays, State]]:
        state, (readout, before) = scan(self._step, state, block, block.is_real)
        one = jnp.ones((len(block.seen), 1))
        return state, (self.outcomes.summarise({name: x[:, None] for name, x in readout.items()}, 0 * one, one), before)

    def _step(self, state: State, row: Panel) -> tuple[State, tuple[Arrays, State]]:
        predictor, covariates = self.predictor, row.covariates
        forecast = self.outcomes.predictive(predictor.forecast(state, covariates))
        branches = (
            lambda: predictor.update(state, covariates, row.outcomes),
            lambda: predictor.skip(state, covariates),
        )
        after = (
            chosen(row.seen, *(branch() for branch in branches)) if devices.is_wide() else lax.cond(row.seen, *branches)
        )
        return after, (forecast.readout, state if self.is_watched else None)
