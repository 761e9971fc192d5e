"""Exact forecasts under Dirichlet rows: counts in a table that follows the data."""

from collections import deque
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Num

from hpregret import devices
from hpregret.arithmetic import over_states
from hpregret.conjugate.excerpts import block_for
from hpregret.conjugate.forest import Forest
from hpregret.conjugate.formulas import dirichlet_chance
from hpregret.conjugate.tree_rules import COUNTS, Rule
from hpregret.core.forecaster import DRAWS, HostForecaster, Posterior, Use
from hpregret.forecasts import Prospect, Table
from hpregret.sequences.arrays import Arrays, Number, next_size, padded
from hpregret.sequences.contexts import Chain
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.running_sum import running_sum
from hpregret.sequences.spaces import MISSING, Alphabet

_LARGEST_DRAWN_TABLE = 2**14


def dirichlet_forecasts(
    counts: Num[Array, "contexts states"],
    rows: Int[Array, " time"],
    outcomes: Int[Array, " time"],
    concentration: Number,
) -> tuple[Num[Array, "contexts states"], Float[Array, "time states"]]:
    """The table after all the rounds, and each round's chances."""
    states = counts.shape[1]
    counts, before = running_sum(counts, rows, jax.nn.one_hot(outcomes, states, dtype=counts.dtype))
    totals = over_states(before.T)
    return counts, dirichlet_chance(before, totals[:, None], states, concentration)


chain_block = devices.float64_jit(dirichlet_forecasts)


class NextRound(NamedTuple):
    """A group's next chances, and the nodes of its context. A tree adds each node's own chances and its stop."""

    chances: np.ndarray
    nodes: Any
    own: Any = None
    stops: Any = None


class ChainForecaster(HostForecaster):
    """Quicker ways to advance a forest of one chain that never forgets. A tree has its own last four methods.

    They pay: a chain's block is 6 times as fast as the forest's, a tree's twice, and a live round 10 times.
    """

    is_exact = True

    def __init__(self, space: Alphabet, chain: Chain, rule: Rule, concentration: float) -> None:
        self.space, self.forest, self.concentration = space, Forest(space, chain, [rule]), concentration
        self.block = block_for(space.size)
        # A live round is forecast and then learned from, and is looked up once for both.
        self._looked_up: dict[int, NextRound] = {}

    def advance(self, rounds: Rounds) -> Table:
        group = self.forest.last_group = int(rounds.groups[-1])
        looked_up, self._looked_up = self._looked_up, {}
        if rounds.has_simultaneous:
            return self.forest.advance(rounds)
        if len(rounds) > 1:
            # Few sizes are compiled, but where padding would cost much they lie closer together.
            size = next_size(len(rounds), 256, 8 if len(rounds) * self.space.size <= 2**16 else 2)
            size = min(size, max(self.block, len(rounds)))
            block = self._advance_block(rounds, padded(rounds.outcomes, size, MISSING))
            return Table(self.space, np.asarray(block)[: len(rounds)])
        # A single round is cheaper on the host than one call to the device.
        outcome, next_round = int(rounds.outcomes[0]), looked_up.get(group) or self._look_up(self.forest.path(group))
        if outcome != MISSING:
            self._learn(next_round, outcome)
        self.forest.nodes.push(group, outcome)
        return Table(self.space, next_round.chances[None])

    def peek(self, rounds: Rounds) -> Table:
        group = int(rounds.groups[0])
        self._looked_up = {group: self._look_up(self.forest.path(group))}
        return Table(self.space, self._looked_up[group].chances[None].copy())

    def ahead(self, futures: Futures) -> Prospect:
        return self.forest.ahead(futures)

    def expect(self, rounds: Rounds, use: Use = "forecasts") -> None:
        self.forest.expect(rounds, use)
        self.block = self.forest.block if use == "paths" else self.block

    def width(self, rounds: Rounds) -> int:
        return self.forest.width(rounds)

    def advance_looking(self, rounds: Rounds, futures: Futures, rows: np.ndarray) -> tuple[Table, Prospect]:
        self._looked_up = {}
        return self.forest.advance_looking(rounds, futures, rows)

    def saved(self) -> Arrays:
        return self.forest.saved()

    def restore(self, state: Arrays) -> None:
        self.forest.restore(state)

    def _advance_block(self, rounds: Rounds, outcomes: np.ndarray) -> jax.Array:
        excerpt = self.forest.excerpt(deque(self.forest.nodes.levels(rounds), maxlen=1)[0], len(outcomes))
        table = self.forest.tables[COUNTS]
        counts, probabilities = chain_block(excerpt.load(table), excerpt.rows, outcomes, self.concentration)
        excerpt.store(table, counts)
        return probabilities

    def _look_up(self, path: list[int]) -> NextRound:
        row = self.forest.tables[COUNTS][path[-1]]
        return NextRound(dirichlet_chance(row, row.sum(), len(row), self.concentration), path)

    def _learn(self, next_round: NextRound, outcome: int) -> None:
        self.forest.tables[COUNTS][next_round.nodes[-1], outcome] += 1

    def posterior(self, rng: np.random.Generator) -> Posterior:
        """The row that the next round uses, and every row if the table is small."""
        node, nodes, table = self.forest.path(self.forest.last_group)[-1], self.forest.nodes, self.forest.tables[COUNTS]
        draws: Arrays = {"next": rng.dirichlet(table[node] + self.concentration, DRAWS)}
        if (contexts := self.space.size**nodes.chain.order) * self.space.size <= _LARGEST_DRAWN_TABLE:
            counts = table[nodes.size - contexts : nodes.size]
            draws["rows"] = np.stack([rng.dirichlet(row + self.concentration, DRAWS) for row in counts], axis=2)
        return Posterior(draws, {})
