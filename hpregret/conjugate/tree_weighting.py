"""Exact forecasts of a context tree (Willems, Shtarkov and Tjalkens 1995)."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from hpregret import devices
from hpregret.conjugate.counting import ChainForecaster, NextRound, chain_block, dirichlet_forecasts
from hpregret.conjugate.forest import weighted_level
from hpregret.conjugate.formulas import depth_weights, dirichlet_chance, weighted_along
from hpregret.conjugate.tree_rules import COUNTS, ODDS
from hpregret.core.forecaster import Posterior
from hpregret.sequences.rounds import Rounds


@devices.float64_jit
def _tree_level(
    counts: Array, odds: Array, rows: Array, outcomes: Array, below: Array, concentration: float, prior: Array
) -> tuple[Array, Array, Array]:
    counts, own = dirichlet_forecasts(counts, rows, outcomes, concentration)
    cells = jnp.arange(len(rows)) * own.shape[1] + jnp.maximum(outcomes, 0)
    ratio = (own / below).ravel().at[cells].get(mode="promise_in_bounds", wrap_negative_indices=False)
    (odds, below), _ = weighted_level(odds, rows, jnp.where(outcomes >= 0, ratio, 1)[:, None], own, below, prior)
    return counts, odds, below


class TreeForecaster(ChainForecaster):
    """Context-tree weighting, level by level from the deepest. The table of odds holds what the data adds."""

    def _advance_block(self, rounds: Rounds, outcomes: np.ndarray) -> Array:
        forest, size, prior = self.forest, len(outcomes), self.forest.rules.log_odds
        tables, levels = forest.tables, list(forest.nodes.levels(rounds))
        deepest = forest.excerpt(levels.pop(), size)
        counts, below = chain_block(deepest.load(tables[COUNTS]), deepest.rows, outcomes, self.concentration)
        # Results are stored at the end, so that the host prepares each level while the device does the last.
        updates = [(deepest, COUNTS, counts)]
        for level in reversed(levels):
            excerpt = forest.excerpt(level, size)
            loaded = excerpt.load(tables[COUNTS]), excerpt.load(tables[ODDS])
            counts, odds, below = _tree_level(*loaded, excerpt.rows, outcomes, below, self.concentration, prior)
            updates += [(excerpt, COUNTS, counts), (excerpt, ODDS, odds)]
        for excerpt, name, updated in updates:
            excerpt.store(tables[name], updated)
        return below

    def _look_up(self, path: list[int]) -> NextRound:
        nodes, tables = np.array(path), self.forest.tables
        rows = tables[COUNTS].take(nodes, axis=0).astype(float)
        own = dirichlet_chance(rows, rows.sum(axis=1, keepdims=True), self.space.size, self.concentration)
        stops = [*expit(self.forest.rules.log_odds[0] + tables[ODDS].take(nodes[:-1])).tolist(), 1.0]
        return NextRound(np.dot(depth_weights(stops), own), nodes, own, stops)

    def _learn(self, next_round: NextRound, outcome: int) -> None:
        (_, nodes, own, stops), counts, odds = next_round, self.forest.tables[COUNTS], self.forest.tables[ODDS]
        ratios, cells = weighted_along(stops, own[:, outcome].tolist())[0], nodes * self.space.size + outcome
        odds.put(nodes, odds.take(nodes) + np.log(ratios))
        counts.put(cells, counts.take(cells) + 1)

    def posterior(self, rng: np.random.Generator) -> Posterior:
        return self.forest.posterior(rng)
