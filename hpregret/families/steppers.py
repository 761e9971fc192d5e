"""Closed forms that step many runs at once. Runs lie along the last axis, so each step is a vector operation."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hpregret.arithmetic import over_states
from hpregret.conjugate.formulas import dirichlet_chance
from hpregret.devices import float64_jit
from hpregret.families.randomness import run_keys, uniforms
from hpregret.sequences.arrays import next_size
from hpregret.sequences.contexts import Chain


class Stepper(Protocol):
    @property
    def cells(self) -> int:
        """How many numbers a run needs."""

    def start(self, lanes: int) -> Any: ...

    def forecast(self, state: Any) -> jax.Array:
        """The next symbol's probabilities, of shape (states, lanes)."""

    def observe(self, state: Any, symbols: jax.Array) -> Any: ...


def _next_codes(chain: Chain, codes: jax.Array, symbols: jax.Array) -> jax.Array:
    known = lax.rem((codes - chain.openings) * chain.states + symbols, jnp.int32(chain.states**chain.order))
    if chain.start is not None or chain.order == 0:
        return known + chain.openings
    return jnp.where(codes < chain.openings, codes * chain.states + symbols + 1, known + chain.openings)


def _first_cells(chain: Chain, tables: jax.Array, codes: jax.Array) -> jax.Array:
    """Where each run's current row begins, in one flat table for each run or a single one for all."""
    own = jnp.arange(len(codes), dtype=jnp.int32) * chain.cells if len(tables) > chain.cells else 0
    return own + codes * chain.states


def _rows(chain: Chain, tables: jax.Array, codes: jax.Array) -> jax.Array:
    cells = _first_cells(chain, tables, codes) + jnp.arange(chain.states, dtype=jnp.int32)[:, None]
    return tables.at[cells].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ChainLaw:
    tables: Any
    chain: Chain = field(metadata={"static": True})

    @property
    def cells(self) -> int:
        return self.chain.cells

    def start(self, lanes: int) -> jax.Array:
        return jnp.full(lanes, self.chain.start_code, jnp.int32)

    def forecast(self, state: jax.Array) -> jax.Array:
        return _rows(self.chain, self.tables, state)

    def observe(self, state: jax.Array, symbols: jax.Array) -> jax.Array:
        return _next_codes(self.chain, state, symbols)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ChainCounts:
    concentration: Any
    chain: Chain = field(metadata={"static": True})

    @property
    def cells(self) -> int:
        return self.chain.cells

    def start(self, lanes: int) -> Any:
        return jnp.zeros(lanes * self.cells, jnp.int32), jnp.full(lanes, self.chain.start_code, jnp.int32)

    def forecast(self, state: Any) -> jax.Array:
        row = _rows(self.chain, *state)
        return dirichlet_chance(row, over_states(row), self.chain.states, self.concentration)

    def observe(self, state: Any, symbols: jax.Array) -> Any:
        counts, codes = state
        cells = _first_cells(self.chain, counts, codes) + symbols
        counts = counts.at[cells].add(1, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
        return counts, _next_codes(self.chain, codes, symbols)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HiddenFilter:
    """The forward filter. `forecast` and `after` also serve a single run, with no axis of lanes."""

    initial: Any
    transitions: Any
    emissions: Any

    @property
    def cells(self) -> int:
        return len(self.initial) * (len(self.initial) + self.emissions.shape[1])

    def start(self, lanes: int) -> jax.Array:
        return jnp.broadcast_to(self.initial, (len(self.initial), lanes))

    def forecast(self, state: jax.Array) -> jax.Array:
        return over_states(state[:, None] * self.emissions)

    def observe(self, state: jax.Array, symbols: jax.Array) -> jax.Array:
        seen = jnp.arange(self.emissions.shape[1])[:, None] == symbols
        return self.after(state, jnp.sum(self.emissions * seen, axis=1))

    def after(self, state: jax.Array, likelihoods: jax.Array) -> jax.Array:
        """The next round's belief. An outcome that the law gives no chance at all is stepped over, like a gap."""
        joint = state * likelihoods
        total = over_states(joint)
        filtered = jnp.where(total > 0, joint / jnp.where(total > 0, total, 1), state)
        return over_states(filtered[:, None] * self.transitions)


def draw_symbols(probabilities: jax.Array, keys: jax.Array, t: jax.Array) -> jax.Array:
    # Scaling by the last total keeps rounding from ever drawing a symbol of probability zero.
    if len(probabilities) > 16:
        totals = jnp.cumsum(probabilities, axis=0)
        return jnp.sum(totals <= uniforms(keys, t) * totals[-1], axis=0, dtype=jnp.int32)
    *inner, last = accumulate(probabilities)
    point = uniforms(keys, t) * last
    return sum(((total <= point).astype(jnp.int32) for total in inner), jnp.zeros(len(keys), jnp.int32))


@functools.partial(float64_jit, static_argnums=2)
def _sample(stepper: Stepper, keys: jax.Array, horizon: int) -> jax.Array:
    def step(state: Any, t: jax.Array) -> Any:
        symbols = draw_symbols(stepper.forecast(state), keys, t)
        return stepper.observe(state, symbols), symbols

    return lax.scan(step, stepper.start(len(keys)), jnp.arange(horizon))[1]


def sample_lanes(stepper: Stepper, seed: int, runs: Sequence[int], horizon: int) -> np.ndarray:
    """A row for each run: the sequence that it gets when it is stepped beside any others."""
    return np.asarray(_sample(stepper, run_keys(seed, runs), next_size(horizon, 256)))[:horizon].T.copy()
