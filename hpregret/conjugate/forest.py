"""A mixture of context trees on the same contexts, which share their nodes and their counts."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from hpregret import devices
from hpregret.arithmetic import vector_log
from hpregret.combine.weights import Weights, switch_rate
from hpregret.conjugate.excerpts import Excerpt, block_for
from hpregret.conjugate.formulas import weighted_at_node
from hpregret.conjugate.tree_rules import ODDS, SWITCHING_ODDS, Contexts, Rule, Rules, switching_change
from hpregret.conjugate.tree_walker import RowsAt, TreeWalker
from hpregret.core.branching import walk, walk_jointly
from hpregret.core.forecaster import DRAWS, HostForecaster, Posterior, Use, in_sequence
from hpregret.forecasts import Prospect, Table
from hpregret.grouping import NONE
from hpregret.sequences.arrays import Arrays, grown, next_size, padded, prefixed, under
from hpregret.sequences.contexts import Chain, Level, Nodes
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.running_sum import FRACTION, running, running_sum
from hpregret.sequences.spaces import MISSING, Alphabet

_FEW_STATES, _BLOCKS_AT_ONCE = 8, 8
# Counting is a third of `adaptive`'s time, so it overlaps the rest. One thread serves, as each keeps its own heap.
_COUNTER = ThreadPoolExecutor(1, "hpregret-counter")


@devices.float64_jit
def _counted(counts: Array, rows: Array, symbols: Array, discount: Array) -> tuple[Array, Array]:
    keep = jnp.where(symbols >= 0, discount, 1)[:, None] if counts.dtype.kind == "f" else None
    return running_sum(counts, rows, jax.nn.one_hot(symbols, counts.shape[1], dtype=counts.dtype), keep)


def weighted_level(
    odds: Array, rows: Array, ratio: Array, own: Array, below: Array, prior: Array, rates: Array | None = None
) -> tuple[tuple[Array, Array], Array]:
    """One depth for a block: its table of odds and its chances, and the odds that each round found. `rates` switch."""
    if rates is None:
        odds, before = running_sum(odds, rows, vector_log(ratio))
    else:
        odds, before = running(FRACTION, odds, rows, switching_change(ratio, rates))
    stop = jax.nn.sigmoid(prior + before) if rates is None else before / (1 + before)
    return (odds, weighted_at_node(stop, own, below)), before


@functools.partial(devices.float64_jit, static_argnums=0)
def _stopped(switches: bool, odds: Array, rows: Array, own: Array, prior: Array, rates: Array) -> tuple[Array, Array]:
    """The odds of stopping, level by level from the deepest. A round that is not scored has a rate of 0."""

    def level(so_far: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (odds, below), (rows, own) = so_far, inputs
        ratio = jnp.where(rates > 0, own / below, 1)
        return weighted_level(odds, rows, ratio, own, below, prior, rates if switches else None)

    own, odds = own.transpose(1, 2, 0), jnp.where(odds > 0, odds, prior) if switches else odds
    (odds, _), before = lax.scan(level, (odds, own[-1]), (rows.reshape(own.shape[:2]), own), reverse=True)
    return odds, before


def _as_sections_began(rows: Arrays, nodes: np.ndarray, rounds: Rounds) -> Arrays:
    """A node's row before a cross-section is the one that the first of its rounds to visit the node found."""
    count, places = len(rounds), np.arange(nodes.size).reshape(nodes.shape)
    visits, distinct = pd.factorize((nodes[:, :count].astype(np.int64) * count + rounds.sections()[0]).ravel())
    firsts = np.full(len(distinct), nodes.size)
    np.minimum.at(firsts, visits, places[:, :count].ravel())
    return {name: x.reshape(nodes.size, -1).take(firsts[visits].reshape(-1, count), axis=0) for name, x in rows.items()}


class _Counted(NamedTuple):
    """Some rounds, padded, with their nodes, the counts that each found there, and its outcome's chance at each."""

    rounds: Rounds
    nodes: np.ndarray
    excerpt: Excerpt
    contexts: Contexts
    own: np.ndarray


class Block(NamedTuple):
    """Some rounds' forecasts; and as they stood before each, its nodes' rows, the weights and the rounds scored."""

    forecast: Table
    nodes: np.ndarray
    rows: Arrays
    standing: tuple[np.ndarray, np.ndarray]


class Forest(HostForecaster):
    is_exact = True

    def __init__(self, space: Alphabet, chain: Chain, rules: Sequence[Rule], weights: Weights | None = None) -> None:
        self.space, self.nodes, self.rules = space, Nodes(chain), Rules(rules, space.size)
        self.weights, self.tables = weights or Weights(np.ones(1), switching=False), self.rules.blank_tables()
        # With few states, the arrays that have a row for each tree are the largest.
        self._forest_block = max(block_for(max(space.size, _FEW_STATES) * (chain.order + 1)) // 2, 64)
        self.block = _BLOCKS_AT_ONCE * self._forest_block
        self.last_group, self._last_covariates = 0, dict[str, np.ndarray]()
        self._scratch = np.zeros(0, np.int32)

    def _make_room(self) -> None:
        for name, table in self.tables.items():
            self.tables[name] = grown(table, self.nodes.size)

    def path(self, group: int) -> list[int]:
        """The nodes of a group's next context, each with a row in the tables."""
        path = self.nodes.path(group)
        self._make_room()
        return path

    def excerpt(self, level: Level, size: int) -> Excerpt:
        self._make_room()
        self._scratch = grown(self._scratch, self.nodes.size)
        return Excerpt(level, size, self._scratch)

    def advance(self, rounds: Rounds) -> Table:
        if len(rounds) <= self._forest_block:
            return self._learned(rounds).forecast
        if rounds.has_simultaneous:
            return in_sequence([self._of_sections(block) for block in rounds.in_blocks(self._forest_block)])
        # Counts never depend on odds or weights, so a second thread counts the next block while this one is weighed.
        (first, *later), forecasts = rounds.in_blocks(self._forest_block), []
        counted = self._count(*self._placed(first))
        for block in later:
            coming = _COUNTER.submit(devices.on_this_device(self._count), *self._placed(block))
            forecasts.append(self._weigh(counted).forecast)
            counted = coming.result()
        return in_sequence([*forecasts, self._weigh(counted).forecast])

    def _of_sections(self, rounds: Rounds) -> Table:
        if len(rounds) <= self._forest_block:
            return self._learned(rounds).forecast
        # One cross-section that is too long for a block is forecast from the tables as they stand.
        placed = [self._placed(block) for block in rounds.in_turn().in_blocks(self._forest_block)]
        contexts = (Contexts(self.rules, self._rows_now(nodes[:, : len(own)])) for own, nodes, _ in placed)
        chances = [own.chances(self.weights.now[:, None]) for own in contexts]
        forecast, in_turn = Table(self.space, np.concatenate(chances)), (self._count(*own) for own in placed)
        forecast.scores_in_turn = np.concatenate(
            [self._weigh(x).forecast.log_density(x.rounds.outcomes) for x in in_turn]
        )
        return forecast

    def _learned(self, rounds: Rounds) -> Block:
        return self._weigh(self._count(*self._placed(rounds)))

    def _placed(self, rounds: Rounds) -> tuple[Rounds, np.ndarray, Excerpt]:
        """With each round's nodes. The tables grow here, and so never while they are being written."""
        size = min(next_size(len(rounds), 8, 4) if len(rounds) > 1 else 1, self._forest_block)
        nodes = np.stack([padded(x.nodes + x.first, size, x.nodes[0] + x.first) for x in self.nodes.levels(rounds)])
        return rounds, nodes, self.excerpt(Level(nodes.ravel()), nodes.size)

    def _count(self, rounds: Rounds, nodes: np.ndarray, excerpt: Excerpt) -> _Counted:
        symbols, rules, rows = padded(rounds.outcomes, nodes.shape[1], MISSING), self.rules, Arrays()
        for name in (name for name in self.tables if name not in (ODDS, SWITCHING_ODDS)):
            counting, table = rules.counting_of(name), self.tables[name]
            counted = np.broadcast_to(np.where(rules.counted(counting, rows, symbols), symbols, MISSING), nodes.shape)
            after, before = _counted(excerpt.load(table), excerpt.rows, counted.ravel(), counting.discount)
            excerpt.store(table, after)
            rows[name] = np.asarray(before).reshape(*nodes.shape, -1)
        contexts = Contexts(rules, rows)
        return _Counted(rounds, nodes, excerpt, contexts, contexts.own_chances(symbols))

    def _weigh(self, counted: _Counted) -> Block:
        (rounds, nodes, excerpt, contexts, own), rules = counted, self.rules
        count, size, seen = len(rounds), nodes.shape[1], rounds.observed
        scored = self.weights.scored + np.cumsum(seen) - seen
        rates = padded(seen * switch_rate(scored), size)[:, None]
        for name, trees, prior in [
            (ODDS, rules.weighted, rules.log_odds[rules.weighted]),
            (SWITCHING_ODDS, rules.switching, rules.first_odds),
        ]:
            if len(trees):
                table, switches = self.tables[name], name == SWITCHING_ODDS
                after, before = _stopped(switches, excerpt.load(table), excerpt.rows, own[trees], prior, rates)
                excerpt.store(table, after)
                contexts.rows[name] = np.asarray(before).reshape(*nodes.shape, -1)
        scores = np.log(np.einsum("kdn,kdn->kn", contexts.depths, own)[:, :count])
        weights, in_turn = self.weights.follow_sections(np.where(seen, scores, np.nan), rounds)
        self.last_group, self._last_covariates = int(rounds.groups[-1]), rounds[-1:].covariates
        if rounds.has_simultaneous:
            chances = Contexts(rules, _as_sections_began(contexts.rows, nodes, rounds)).chances(weights)
        else:
            chances = contexts.chances(padded(weights.T, size).T)[:count]
        forecast = Table(self.space, chances)
        forecast.scores_in_turn = in_turn
        return Block(forecast, nodes[:, :count], contexts.rows, (weights, scored))

    def _rows_now(self, nodes: np.ndarray, cutoffs: np.ndarray | None = None) -> Arrays:
        self._make_room()
        rows = {name: table.take(nodes, axis=0) for name, table in self.tables.items()}
        for own in rows.values() if (nodes == NONE).any() else ():
            own[nodes == NONE] = 0
        return rows

    def _next_rows(self, group: int, covariates: Arrays) -> Arrays:
        digits = self.nodes.tails.of(group)[None, ::-1]
        roots = np.full(1, NONE) if self.nodes.chain.given and not covariates else self.nodes.roots(covariates, (1,))
        return self._rows_now(self.nodes.along(roots, digits * np.cumprod(digits > 0)))

    def peek(self, rounds: Rounds) -> Table:
        rows = self._next_rows(int(rounds.groups[0]), rounds.covariates)
        return Table(self.space, Contexts(self.rules, rows).chances(self.weights.now[:, None]))

    def ahead(self, futures: Futures) -> Prospect:
        standing = np.tile(self.weights.now[:, None], len(futures)), np.full(len(futures), self.weights.scored)
        return self._walk(futures, self._rows_now, standing)

    def expect(self, rounds: Rounds, use: Use = "forecasts") -> None:
        self.block = self._forest_block if use == "paths" else self.block

    def width(self, rounds: Rounds) -> int:
        """A sort takes a whole block at once, but tables must cross to the device and back."""
        return len(rounds) // 16

    def advance_looking(self, rounds: Rounds, futures: Futures, rows: np.ndarray) -> tuple[Table, Prospect]:
        block = self._learned(rounds)
        visits = (block.nodes.astype(np.int64) * len(rounds) + np.arange(len(rounds))).ravel()
        order = np.argsort(visits)
        visits = np.append(visits[order], np.iinfo(np.int64).max)
        flat = {name: own[:, : len(rounds)].reshape(len(order), -1)[order] for name, own in block.rows.items()}

        def rows_at(nodes: np.ndarray, cutoffs: np.ndarray) -> Arrays:
            """A node's row at a cutoff is the one that its next visit found, or else the one that it still has."""
            found, later = self._rows_now(nodes), visits.searchsorted(nodes * len(rounds) + rows[cutoffs])
            changed = np.flatnonzero(visits[later] // len(rounds) == nodes)
            for name, own in found.items():
                own.reshape(nodes.size, -1)[changed] = flat[name].take(later.take(changed), axis=0)
            return found

        standing = block.standing[0][:, rows], block.standing[1][rows]
        return block.forecast, self._walk(futures, rows_at, standing)

    def _walk(self, futures: Futures, rows_at: RowsAt, standing: tuple[np.ndarray, np.ndarray]) -> Prospect:
        def start(cutoffs: np.ndarray, room: int) -> TreeWalker:
            return TreeWalker(self.rules, self.nodes, rows_at, futures, cutoffs, self.weights, standing, room)

        columns = self.space.size + sum(table.shape[1] for table in self.tables.values())
        return (walk_jointly if futures.is_joint else walk)(
            self.space, futures, start, columns * (self.nodes.chain.order + 1)
        )

    def member_weights(self) -> np.ndarray:
        return self.weights.now

    def posterior(self, rng: np.random.Generator) -> Posterior:
        """The tree and depth that the next round uses, and its row. A back-off row gets a Dirichlet's spread."""
        contexts = Contexts(self.rules, self._next_rows(self.last_group, self._last_covariates))
        shares = contexts.depths[..., 0] * self.weights.now[:, None]
        members, depths = np.unravel_index(rng.choice(shares.size, DRAWS, p=shares.ravel()), shares.shape)
        own = np.concatenate([contexts.own_chances(np.array([z])) for z in range(self.space.size)], axis=2)
        rows = [rng.dirichlet(row) for row in (own / contexts.scale)[members.ravel(), depths.ravel()]]
        draws = {"depth": depths, "next": np.reshape(rows, (*DRAWS, -1))}
        return Posterior(draws | ({"member": members} if len(shares) > 1 else {}), {})

    def saved(self) -> Arrays:
        own = {name: table[: self.nodes.size] for name, table in self.tables.items()}
        own |= {"last_group": np.array(self.last_group)} | prefixed("last", self._last_covariates)
        return own | prefixed("nodes", self.nodes.saved()) | self.weights.saved()

    def restore(self, state: Arrays) -> None:
        self.tables = {name: state[name].reshape(-1, table.shape[1]) for name, table in self.tables.items()}
        self.last_group, self._last_covariates = int(state["last_group"]), under("last", state)
        self.nodes.restore(under("nodes", state))
        self.weights.restore(state)
