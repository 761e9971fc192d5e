"""Exact forecasts under Dirichlet rows: counts in a table that follows the data."""

from collections import deque
from typing import Any, NamedTuple

import jax
import numpy as np

from hpregret import devices
from hpregret.arithmetic import over_states
from hpregret.conjugate.excerpts import block_for
from hpregret.conjugate.forest import Block, Forest
from hpregret.conjugate.formulas import dirichlet_chance
from hpregret.conjugate.tree_rules import COUNTS, Rule
from hpregret.core.forecaster import DRAWS, Posterior
from hpregret.forecasts import Table
from hpregret.sequences.arrays import Arrays, next_size, padded
from hpregret.sequences.contexts import Chain
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.running_sum import running_sum
from hpregret.sequences.spaces import MISSING, Alphabet

_LARGEST_DRAWN_TABLE = 2**14


def dirichlet_forecasts(counts: jax.Array, rows: jax.Array, outcomes: jax.Array, concentration: Any) -> Any:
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


class ChainForecaster(Forest):
    """A forest of one plain chain, with quicker ways to advance.

    Blocks run compiled. A single round is cheaper on the host than one call to the device.
    """

    def __init__(self, space: Alphabet, chain: Chain, rule: Rule, concentration: float) -> None:
        super().__init__(space, chain, [rule])
        self.concentration, self.block, self.counts = concentration, block_for(space.size), self.tables[COUNTS]
        # A live round is forecast and then learned from, and is looked up once for both.
        self._looked_up: dict[int, NextRound] = {}

    def advance(self, rounds: Rounds) -> Table:
        group = self.last_group = int(rounds.groups[-1])
        looked_up, self._looked_up = self._looked_up, {}
        if rounds.has_simultaneous:
            return super().advance(rounds)
        if len(rounds) > 1:
            # Few sizes are compiled, but where padding would cost much they lie closer together.
            size = next_size(len(rounds), 256, 8 if len(rounds) * self.space.size <= 2**16 else 2)
            size = min(size, max(self.block, len(rounds)))
            block = self._advance_block(rounds, padded(rounds.outcomes, size, MISSING))
            return Table(self.space, np.asarray(block)[: len(rounds)])
        outcome, next_round = int(rounds.outcomes[0]), looked_up.get(group) or self._look_up(self._path(group))
        if outcome != MISSING:
            self._learn(next_round, outcome)
        self.nodes.push(group, outcome)
        return Table(self.space, next_round.chances[None])

    def peek(self, rounds: Rounds) -> Table:
        group = int(rounds.groups[0])
        self._looked_up = {group: self._look_up(self._path(group))}
        return Table(self.space, self._looked_up[group].chances[None].copy())

    def _advance_block(self, rounds: Rounds, outcomes: np.ndarray) -> jax.Array:
        excerpt = self._excerpt(deque(self.nodes.levels(rounds), maxlen=1)[0], len(outcomes))
        counts, probabilities = chain_block(excerpt.load(self.counts), excerpt.rows, outcomes, self.concentration)
        excerpt.store(self.counts, counts)
        return probabilities

    def _look_up(self, path: list[int]) -> NextRound:
        row = self.counts[path[-1]]
        return NextRound(dirichlet_chance(row, row.sum(), len(row), self.concentration), path)

    def _learn(self, next_round: NextRound, outcome: int) -> None:
        self.counts[next_round.nodes[-1], outcome] += 1

    def _path(self, group: int) -> list[int]:
        path = self.nodes.path(group)
        self._make_room()
        return path

    def _make_room(self) -> None:
        if self.nodes.size > len(self.counts):
            super()._make_room()
            self._name_tables()

    def _name_tables(self) -> None:
        self.counts = self.tables[COUNTS]

    def _learned(self, rounds: Rounds) -> Block:
        self._looked_up = {}
        return super()._learned(rounds)

    def posterior(self, rng: np.random.Generator) -> Posterior:
        """The row that the next round uses, and every row if the table is small."""
        chain, node = self.nodes.chain, self._path(self.last_group)[-1]
        draws: Arrays = {"next": rng.dirichlet(self.counts[node] + self.concentration, DRAWS)}
        if chain.states ** (chain.order + 1) <= _LARGEST_DRAWN_TABLE:
            counts = self.counts[self.nodes.size - chain.states**chain.order : self.nodes.size]
            draws["rows"] = np.stack([rng.dirichlet(row + self.concentration, DRAWS) for row in counts], axis=2)
        return Posterior(draws, {})

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self._name_tables()
