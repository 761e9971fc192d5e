"""Predictors of symbols for many runs at once, and sequences drawn from them."""

import functools
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from hpregret.core.predictor import Predictor, State
from hpregret.devices import float64_jit
from hpregret.families.randomness import run_keys, uniforms
from hpregret.sequences.arrays import Count, next_size

_LARGEST_VECTORISED = 16


class Batch:
    """A predictor mapped over runs. Its arrays have a first axis with a row a run, or one row for all."""

    def __init__(self, predictor: Predictor, runs: int) -> None:
        self._axis = 0 if any(len(array) > 1 for array in jax.tree.leaves(predictor)) else None
        one = jax.tree.map(lambda array: array[0], predictor)
        self._predictor, self._runs = one if self._axis is None else predictor, runs
        # With the runs last, work on a small state is a few operations on whole vectors. A table is read row by row.
        self._axes = jax.tree.map(lambda x: -1 if np.size(x) <= _LARGEST_VECTORISED else 0, one.init())

    def _each(self, function: Callable, in_axes: tuple, out_axes: Any) -> Callable:
        return functools.partial(
            jax.vmap(function, (self._axis, *in_axes), out_axes, axis_size=self._runs), self._predictor
        )

    def first(self) -> State:
        return self._each(lambda own: jax.tree.map(jnp.asarray, own.init()), (), self._axes)()

    def chances(self, states: State) -> Float[Array, "states runs"]:
        return self._each(lambda own, state: own.forecast(state, {}).probs, (self._axes,), -1)(states)

    def updated(self, states: State, symbols: Int[Array, " runs"]) -> State:
        return self._each(lambda own, *given: own.update(given[0], {}, given[1]), (self._axes, 0), self._axes)(
            states, symbols
        )


def draw_symbols(probabilities: Float[Array, "states runs"], keys: Array, t: Count) -> Int[Array, " runs"]:
    # Scaling by the last total keeps rounding from ever drawing a symbol of probability zero.
    if len(probabilities) > _LARGEST_VECTORISED:
        totals = jnp.cumsum(probabilities, axis=0)
        return jnp.sum(totals <= uniforms(keys, t) * totals[-1], axis=0, dtype=jnp.int32)
    *inner, last = accumulate(probabilities)
    point = uniforms(keys, t) * last
    return sum(((total <= point).astype(jnp.int32) for total in inner), jnp.zeros(len(keys), jnp.int32))


@functools.partial(float64_jit, static_argnums=2)
def _sample(truths: Predictor, keys: Array, horizon: int) -> Int[Array, "time runs"]:
    batch = Batch(truths, len(keys))

    def step(states: State, t: Array) -> tuple[State, Array]:
        symbols = draw_symbols(batch.chances(states), keys, t)
        return batch.updated(states, symbols), symbols

    return lax.scan(step, batch.first(), jnp.arange(horizon))[1]


def drawn_sequences(truths: Predictor, seed: int, runs: Sequence[int], horizon: int) -> np.ndarray:
    """A row for each run: the sequence that it gets when it goes beside any others."""
    return np.asarray(_sample(truths, run_keys(seed, runs), next_size(horizon, 256)))[:horizon].T.copy()
