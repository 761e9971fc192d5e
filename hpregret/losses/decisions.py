"""Losses with a finite list of actions."""

import functools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from hpregret import checks
from hpregret.bounds import martingale
from hpregret.devices import float64_jit
from hpregret.files.bins import bin_labels
from hpregret.forecasts import Forecast, Table
from hpregret.losses.base import Loss
from hpregret.sequences.alignment import by_label, is_default, positions_of
from hpregret.sequences.arrays import Arrays, Tensor
from hpregret.sequences.spaces import MISSING, Alphabet, Space

# Expected losses this close, as a share of the range, are tied: rounding must not break a tie.
_TIE = 1e-12
_UNROLLED = 16


def _first_best_in_batch(gains: Float[Tensor, "actions runs"]) -> Int[Tensor, " runs"]:
    """The first action whose gain is within rounding of the best, or -1 where gains are NaN."""
    if len(gains) > _UNROLLED:
        near = gains >= gains.max(axis=0) - _TIE
        return jnp.where(near.any(axis=0), near.argmax(axis=0), MISSING).astype(jnp.int32)
    threshold = functools.reduce(jnp.maximum, gains) - _TIE
    choices = jnp.full(gains.shape[1:], MISSING, jnp.int32)
    for action in reversed(range(len(gains))):
        choices = jnp.where(gains[action] >= threshold, action, choices)
    return choices


_first_best_compiled = float64_jit(lambda gains: _first_best_in_batch(gains.T).astype(jnp.int64))


def _first_best(gains: np.ndarray) -> np.ndarray:
    # NumPy reduces a short last axis slowly, so the full blocks of a long sequence go through XLA.
    if len(gains) >= 2**14 and len(gains).bit_count() == 1:
        return np.asarray(_first_best_compiled(gains))
    # A live round of few actions is quicker in plain Python. Nothing is at least NaN, so no forecast gives no action.
    if len(gains) == 1 and gains.size <= 16:
        least = max(row := gains[0].tolist()) - _TIE
        return np.array([next((number for number, gain in enumerate(row) if gain >= least), MISSING)])
    best = gains.max(axis=1)
    return np.where(best == best, (gains >= best[:, None] - _TIE).argmax(axis=1), MISSING)


@dataclass(frozen=True, repr=False)
class ZeroOne(Loss):
    """Name the next symbol, and lose 1 if it is wrong. The default for a finite alphabet.

    >>> import hpregret as hp
    >>> hp.score([0.9, 0.9], [1, 0], loss=hp.losses.ZeroOne()).losses
    array([0., 1.])
    """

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

    def least_losses(self, outcomes: np.ndarray, incurred: np.ndarray) -> float:
        return 0.0

    def of_batch(self, probabilities: Tensor, symbols: Tensor) -> Tensor:
        return (_first_best_in_batch(probabilities) != symbols).astype(jnp.float64)

    def least_total(self, counts: sparse.csr_array) -> float:
        return float(counts.sum() - counts.max(axis=1).sum())

    def regret_bound(self, decision: Arrays, forecast: Any, excess: float, delta: float) -> float:
        psi = martingale.zero_one_psi(forecast.probabilities, decision["choices"], martingale.RATES)
        return martingale.grid_bound(excess, psi, martingale.RATES, delta)


@dataclass(frozen=True, repr=False)
class Costs(Loss):
    """A cost for each pair of an action and an outcome.

    Args:
        matrix: A row for each action, and a column for each outcome in the order of the states. A DataFrame brings its
            own labels for both.
        actions: Names for the rows.
        edges: Cuts a count or real outcome into columns, each closed on the right.
        outcomes: Labels for the columns, which may then come in any order.

    >>> import hpregret as hp
    >>> umbrella = hp.losses.Costs([[0, 5], [1, 1]], actions=["leave it", "take it"])
    >>> hp.predict(hp.Markov(["dry", "wet"]), ["dry", "dry", "wet", "dry"], loss=umbrella).next.action
    'take it'
    """

    matrix: Any
    actions: Any = None
    edges: Any = None
    outcomes: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.matrix, pd.DataFrame):
            self._take_labels(self.matrix)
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
        if self.outcomes is not None:
            self._set(outcomes=Alphabet.of(list(self.outcomes), "outcomes").labels)
            self._check_columns(len(self.outcomes), "outcomes")

    def _take_labels(self, table: pd.DataFrame) -> None:
        if not is_default(table.index):
            table = by_label(table, "matrix", None if self.actions is None else list(self.actions), None)
            self._set(actions=table.index.tolist() if self.actions is None else self.actions)
        if isinstance(table.columns, pd.IntervalIndex):
            table = table.sort_index(axis=1)
        else:
            table = by_label(table, "matrix", None, None if self.outcomes is None else list(self.outcomes))
            self._set(outcomes=table.columns.tolist() if self.outcomes is None else self.outcomes)
        self._set(matrix=table)

    def bind(self, space: Space) -> "Costs":
        labels = getattr(space, "labels", None) if self.edges is None else bin_labels(self.edges)
        # Ranges with names of the user's own, such as "low" and "high", can only be in order.
        if self.outcomes is None or labels is None or (self.edges is not None and set(labels) != set(self.outcomes)):
            return super().bind(space)
        columns = positions_of(labels, self.outcomes, "The columns of the cost matrix", spare=True)
        return Costs(self._costs[:, columns], self.actions, self.edges).bind(space)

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
        return np.where(np.isnan(log_scores), np.nan, self._costs[decision["choices"], self._columns_of(outcomes)])

    def _columns_of(self, outcomes: np.ndarray) -> np.ndarray:
        return self._columns[outcomes] if isinstance(self.space, Alphabet) else np.searchsorted(self.edges, outcomes)

    def least_losses(self, outcomes: np.ndarray, incurred: np.ndarray) -> np.ndarray:
        return self._costs.min(axis=0)[self._columns_of(outcomes)]

    def of_batch(self, probabilities: Tensor, symbols: Tensor) -> Tensor:
        choices = _first_best_in_batch(jnp.asarray(self._gains[:, self._columns]) @ probabilities)
        return jnp.asarray(self._costs[:, self._columns])[choices, symbols]

    def least_total(self, counts: sparse.csr_array) -> float:
        totals = (counts @ row[self._columns] for row in self._costs)
        return float(functools.reduce(np.minimum, totals).sum())

    def regret_bound(self, decision: Arrays, forecast: Any, excess: float, delta: float) -> float:
        cells = forecast.probabilities if self.edges is None else decision["cells"]
        psi = martingale.cost_psi(cells, decision["choices"], -self._gains, martingale.RATES)
        return self.range * martingale.grid_bound(excess, psi, martingale.RATES, delta)
