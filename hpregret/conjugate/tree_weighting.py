"""Exact forecasts of a context tree (Willems, Shtarkov and Tjalkens 1995)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from hpregret import devices
from hpregret.arithmetic import vector_log
from hpregret.conjugate.counting import ChainForecaster, NextRound, chain_block, dirichlet_forecasts
from hpregret.conjugate.forest import Forest
from hpregret.conjugate.formulas import dirichlet_chance, weighted_at_node
from hpregret.conjugate.tree_rules import COUNTS, ODDS, Rule
from hpregret.sequences.contexts import Chain
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.running_sum import running_sum
from hpregret.sequences.spaces import Alphabet


@devices.float64_jit
def _tree_level(counts: Any, odds: Any, rows: Any, outcomes: Any, below: Any, concentration: Any, prior: Any) -> Any:
    """Mix one level's own forecasts with those from below it, by the posterior odds of stopping there."""
    counts, own = dirichlet_forecasts(counts, rows, outcomes, concentration)
    cells = jnp.arange(len(rows)) * own.shape[1] + jnp.maximum(outcomes, 0)
    ratio = (own / below).ravel().at[cells].get(mode="promise_in_bounds", wrap_negative_indices=False)
    odds, before = running_sum(odds, rows, jnp.where(outcomes >= 0, vector_log(ratio), 0))
    return counts, odds, weighted_at_node(jax.nn.sigmoid(prior + before)[:, None], own, below)


class TreeForecaster(ChainForecaster):
    """Context-tree weighting, level by level from the deepest. `odds` holds what the data adds to the prior's."""

    def __init__(self, space: Alphabet, chain: Chain, rule: Rule, concentration: float) -> None:
        super().__init__(space, chain, rule, concentration)
        self.prior_log_odds = rule.log_odds
        self._name_tables()

    def _name_tables(self) -> None:
        self.counts, self.odds = self.tables[COUNTS], self.tables[ODDS][:, 0]

    def _advance_block(self, rounds: Rounds, outcomes: np.ndarray) -> jax.Array:
        levels = list(self.nodes.levels(rounds))
        deepest = self._excerpt(levels.pop(), len(outcomes))
        counts, below = chain_block(deepest.load(self.counts), deepest.rows, outcomes, self.concentration)
        # Results are stored at the end, so that the host prepares each level while the device does the last.
        updates: list[tuple] = [(deepest, self.counts, counts)]
        for level in reversed(levels):
            excerpt = self._excerpt(level, len(outcomes))
            tables = excerpt.load(self.counts), excerpt.load(self.odds)
            counts, odds, below = _tree_level(
                *tables, excerpt.rows, outcomes, below, self.concentration, self.prior_log_odds
            )
            updates += [(excerpt, self.counts, counts), (excerpt, self.odds, odds)]
        for excerpt, table, updated in updates:
            excerpt.store(table, updated)
        return below

    def _along(self, path: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each node's own forecast, and the posterior probability of stopping at it once it is reached."""
        rows = self.counts.take(path, axis=0).astype(float)
        stops = expit(self.prior_log_odds + self.odds.take(path))
        stops[-1] = 1
        return dirichlet_chance(rows, rows.sum(axis=1, keepdims=True), self.space.size, self.concentration), stops

    def _look_up(self, path: list[int]) -> NextRound:
        nodes = np.array(path)
        own, stops = self._along(nodes)
        return NextRound(_depth_weights(stops) @ own, nodes, own, stops)

    def _learn(self, next_round: NextRound, outcome: int) -> None:
        chances, gains = next_round.own[:, outcome].tolist(), []
        below = chances[-1]
        for chance, stop in zip(reversed(chances), reversed(next_round.stops.tolist()), strict=True):
            gains.append(math.log(chance / below))
            below = weighted_at_node(stop, chance, below)
        nodes, cells = next_round.nodes, next_round.nodes * self.space.size + outcome
        self.odds.put(nodes, self.odds.take(nodes) + gains[::-1])
        self.counts.put(cells, self.counts.take(cells) + 1)

    posterior = Forest.posterior


def _depth_weights(stops: np.ndarray) -> np.ndarray:
    weights = stops.copy()
    weights[1:] *= (1 - stops[:-1]).cumprod()
    return weights
