"""Chains, as predictors whose state has a fixed size. A state holds the code of the next context."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jaxtyping import Float, Num

from hpregret.arithmetic import over_states
from hpregret.conjugate.formulas import dirichlet_chance
from hpregret.core.predictor import Predictor
from hpregret.core.scanning import Form
from hpregret.forecasts.outcomes import Outcomes
from hpregret.sequences.arrays import Arrays, Count, Number, Tensor
from hpregret.sequences.contexts import Chain


@functools.lru_cache(maxsize=16)
def categorical_form(states: int) -> Form:
    with jax.enable_x64(True):
        return Form(Outcomes.of_round(dist.CategoricalProbs(np.full(states, 1 / states))))


def _next_code(chain: Chain, code: Count, symbol: Count) -> Count:
    symbol = symbol.astype(code.dtype)
    known = lax.rem((code - chain.openings) * chain.states + symbol, jnp.int32(chain.states**chain.order))
    return jnp.where(code < chain.openings, code * chain.states + symbol + 1, known + chain.openings)


def _row(chain: Chain, table: Num[Tensor, " cells"], code: Count) -> Num[Array, " states"]:
    """From a flat table. Side by side, short rows are read most quickly a cell at a time."""
    if chain.states > 16:
        return lax.dynamic_slice_in_dim(table, code * chain.states, chain.states, allow_negative_indices=False)
    cells = (jnp.asarray(table).at[code * chain.states + symbol] for symbol in range(chain.states))
    return jnp.stack([cell.get(mode="promise_in_bounds", wrap_negative_indices=False) for cell in cells])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ChainLaw(Predictor):
    table: Float[Tensor, " cells"]
    chain: Chain = jax.tree.static()

    def init(self) -> Tensor:
        return np.int32(self.chain.start_code)

    def forecast(self, state: Array, covariates: Arrays) -> dist.Distribution:
        return dist.CategoricalProbs(_row(self.chain, self.table, state))

    def update(self, state: Array, covariates: Arrays, outcome: Array) -> Array:
        return _next_code(self.chain, state, outcome)

    def skip(self, state: Array, covariates: Arrays) -> Array:
        """The whole of the next context is unknown."""
        return 0 * state


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ChainCounts(Predictor):
    """The exact mixture of one series, with a count for every context."""

    concentration: Number
    chain: Chain = jax.tree.static()

    def init(self) -> tuple[Tensor, Tensor]:
        return np.zeros(self.chain.cells, np.int32), np.int32(self.chain.start_code)

    def forecast(self, state: tuple[Array, Array], covariates: Arrays) -> dist.Distribution:
        row = _row(self.chain, *state)
        return dist.CategoricalProbs(dirichlet_chance(row, over_states(row), self.chain.states, self.concentration))

    def update(self, state: tuple[Array, Array], covariates: Arrays, outcome: Array) -> tuple[Array, Array]:
        counts, code = state
        cell = counts.at[code * self.chain.states + outcome.astype(code.dtype)]
        counts = cell.add(1, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
        return counts, _next_code(self.chain, code, outcome)

    def skip(self, state: tuple[Array, Array], covariates: Arrays) -> tuple[Array, Array]:
        return state[0], 0 * state[1]
