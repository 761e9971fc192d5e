"""Losses with a finite list of actions."""

import functools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from hpregret import checks
from hpregret.bounds import martingale
from hpregret.devices import float64_jit
from hpregret.forecasts import Forecast, Table
from hpregret.losses.base import Loss
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.spaces import MISSING, Alphabet

# Expected losses this close, as a share of the range, are tied: rounding must not break a tie.
_TIE = 1e-12
_UNROLLED = 16


def _first_best_in_lanes(gains: Any) -> Any:
    """The first action (axis 0) whose gain is within rounding of the best, or -1 where gains are NaN."""
    if len(gains) > _UNROLLED:
        near = gains >= gains.max(axis=0) - _TIE
        return jnp.where(near.any(axis=0), near.argmax(axis=0), MISSING).astype(jnp.int32)
    threshold = functools.reduce(jnp.maximum, gains) - _TIE
    choices = jnp.full(gains.shape[1:], MISSING, jnp.int32)
    for action in reversed(range(len(gains))):
        choices = jnp.where(gains[action] >= threshold, action, choices)
    return choices


_first_best_compiled = float64_jit(lambda gains: _first_best_in_lanes(gains.T).astype(jnp.int64))


def _first_best(gains: np.ndarray) -> np.ndarray:
    # NumPy reduces a short last axis slowly, so the full blocks of a long sequence go through XLA.
    if len(gains) >= 2**14 and len(gains).bit_count() == 1:
        return np.asarray(_first_best_compiled(gains))
    best = gains.max(axis=1)
    return np.where(best == best, (gains >= best[:, None] - _TIE).argmax(axis=1), MISSING)


@dataclass(frozen=True, repr=False)
class ZeroOne(Loss):
    """Name the next symbol, and lose 1 if it is wrong. The default for a finite alphabet."""

    @property
    def range(self) -> float:
        return 1.0

    def decide(self, forecast: Table) -> Arrays:
        return {"choices": _first_best(forecast.probabilities)}

    def actions_of(self, decision: Arrays, forecast: Forecast) -> np.ndarray:
        return self.space.decode(decision["choices"])

    def expected_losses(self, forecast: Table) -> dict[Any, np.ndarray]:
        return dict(zip(self.space.labels, 1 - forecast.probabilities.T, strict=True))

    def incurred(self, decision: Arrays, forecast: Any, outcomes: np.ndarray, log_scores: np.ndarray) -> np.ndarray:
        losses = (decision["choices"] != outcomes).astype(np.float64)
        losses[np.isnan(log_scores)] = np.nan
        return losses

    def of_lanes(self, probabilities: Any, symbols: Any) -> Any:
        return (_first_best_in_lanes(probabilities) != symbols).astype(jnp.float64)

    def least_total(self, counts: sparse.csr_array) -> float:
        return float(counts.sum() - counts.max(axis=1).sum())

    def regret_bound(self, decision: Arrays, forecast: Any, excess: float, delta: float) -> float:
        psi = martingale.zero_one_psi(forecast.probabilities, decision["choices"], martingale.RATES)
        return martingale.grid_bound(excess, psi, martingale.RATES, delta)


@dataclass(frozen=True, repr=False)
class Costs(Loss):
    """`matrix` has a row for each action and a column for each outcome, in the order of the states.

    `actions` names the rows. `edges` cuts a count or real outcome into columns, each closed on the right.

    >>> import hpregret as hp
    >>> umbrella = hp.losses.Costs([[0, 5], [1, 1]], actions=["leave it", "take it"])
    >>> hp.predict(hp.Markov(["dry", "wet"]), ["dry", "dry", "wet", "dry"], loss=umbrella).next.action
    'take it'
    """

    matrix: Any
    actions: Any = None
    edges: Any = None

    def __post_init__(self) -> None:
        takes = "a cost matrix with a row for each action and a column for each outcome"
        matrix = checks.finite_array("matrix", self.matrix, takes, ndim=2)
        self._set(matrix=tuple(map(tuple, matrix.tolist())))
        if self.actions is not None:
            self._set(actions=Alphabet.of(list(self.actions), "actions").labels)
            if len(self.actions) != len(matrix):
                raise ValueError(f"actions takes a name for each of the matrix's {len(matrix)} rows.")
        if self.edges is not None:
            edges = checks.finite_array("edges", self.edges, "a list of increasing numbers", ndim=1)
            if (np.diff(edges) <= 0).any():
                raise ValueError(f"edges takes a list of increasing numbers, not {self.edges!r}.")
            self._set(edges=tuple(edges.tolist()))
            self._check_columns(len(edges) + 1, "ranges that the edges make")

    def _check_columns(self, count: int, what: str) -> None:
        if self._costs.shape[1] != count:
            raise ValueError(
                f"matrix takes a cost matrix with a column for each of the {count} {what}, "
                f"not one of shape {self._costs.shape}."
            )

    def _check_space(self) -> None:
        if self.edges is None:
            super()._check_space()
            self._check_columns(self.space.size, "states")
        elif isinstance(self.space, Alphabet) and not self.space.is_numeric:
            raise ValueError("edges cuts numbers into ranges, and these states are not numbers.")

    @cached_property
    def _costs(self) -> np.ndarray:
        return np.array(self.matrix)

    @cached_property
    def _gains(self) -> np.ndarray:
        return (self._costs.min() - self._costs) / (self.range or 1)

    @property
    def _columns(self) -> Any:
        """Each symbol's column."""
        return np.arange(self.space.size) if self.edges is None else np.searchsorted(self.edges, self.space.values)

    @cached_property
    def range(self) -> float:
        return float(np.ptp(self._costs))

    @property
    def _actions(self) -> Alphabet:
        return Alphabet(self.actions or tuple(range(len(self.matrix))))

    def _column_chances(self, forecast: Any) -> np.ndarray:
        if self.edges is None:
            return forecast.probabilities
        below = np.maximum.accumulate(forecast.cdf(np.tile(self.edges, (len(forecast), 1))), axis=1)
        return np.diff(below, axis=1, prepend=0, append=1)

    def decide(self, forecast: Any) -> Arrays:
        cells = self._column_chances(forecast)
        return {"choices": _first_best(cells @ self._gains.T)} | ({} if self.edges is None else {"cells": cells})

    def actions_of(self, decision: Arrays, forecast: Forecast) -> np.ndarray:
        return self._actions.decode(decision["choices"])

    def expected_losses(self, forecast: Any) -> dict[Any, np.ndarray]:
        return dict(zip(self._actions.labels, self._costs @ self._column_chances(forecast).T, strict=True))

    def incurred(self, decision: Arrays, forecast: Any, outcomes: np.ndarray, log_scores: np.ndarray) -> np.ndarray:
        is_symbol = isinstance(self.space, Alphabet)
        columns = self._columns[outcomes] if is_symbol else np.searchsorted(self.edges, outcomes)
        return np.where(np.isnan(log_scores), np.nan, self._costs[decision["choices"], columns])

    def of_lanes(self, probabilities: Any, symbols: Any) -> Any:
        choices = _first_best_in_lanes(jnp.asarray(self._gains[:, self._columns]) @ probabilities)
        return jnp.asarray(self._costs[:, self._columns])[choices, symbols]

    def least_total(self, counts: sparse.csr_array) -> float:
        totals = (counts @ row[self._columns] for row in self._costs)
        return float(functools.reduce(np.minimum, totals).sum())

    def regret_bound(self, decision: Arrays, forecast: Any, excess: float, delta: float) -> float:
        cells = forecast.probabilities if self.edges is None else decision["cells"]
        psi = martingale.cost_psi(cells, decision["choices"], -self._gains, martingale.RATES)
        return self.range * martingale.grid_bound(excess, psi, martingale.RATES, delta)
