"""How context trees turn counts into chances, in NumPy, for any number of contexts at once.

A *context* here is a round's nodes at depth 0, 1, ... `rows` holds each table's rows at those nodes, with shape
(depths, contexts, columns). Arrays about several trees have shape (trees, depths, contexts).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from hpregret.conjugate.formulas import depth_weights, weighted_along
from hpregret.sequences.arrays import Arrays, Tensor
from hpregret.sequences.running_sum import FRACTION

COUNTS, ODDS, SWITCHING_ODDS = "counts", "odds", "switching odds"
_LARGEST_LOG = 300


class Counting(NamedTuple):
    """At each visit a node's counts fade by `discount`. With `excludes`, it counts only what is new to its child."""

    discount: float = 1.0
    excludes: bool = False

    @property
    def table(self) -> str:
        return COUNTS + f" fading by {self.discount!r}" * (self.discount < 1) + " with exclusion" * self.excludes


class Rule(NamedTuple):
    """A node's chances are (n_z − d·m_z + (a + d·Σm)·p_z) / (n + a), with m_z from `_marks`.

    a is the `mass`. With no `deductions` d is 0 and p is uniform, which is a Dirichlet row. Otherwise there is a d for
    each depth, and p is the parent's chances.
    """

    counting: Counting
    mass: float
    deductions: tuple[float, ...] | None
    depths: Literal["deepest", "weighted", "switching"]
    # The prior's log odds of stopping at a node.
    log_odds: float = 0.0
    extra: float = 0.0


def _marks(counts: np.ndarray, extra: float) -> np.ndarray:
    """m: 1 for a symbol that has come once, and 1 + `extra` for one that has come again."""
    if not extra:
        return np.minimum(counts, 1)
    # In place, since these are the largest arrays of a block.
    marks = counts * extra
    marks += 1 - extra
    return np.minimum(np.minimum(marks, counts, out=marks), 1 + extra, out=marks)


def switching_change(ratio: Tensor, rate: Tensor) -> tuple[Tensor, ...]:
    """For the odds of stopping: Bayes' rule, and then a chance `rate` of the other choice (Veness et al. 2012)."""
    return (1 - rate) * ratio, rate + 0 * ratio, rate * ratio, 1 - rate + 0 * ratio


class Rules:
    def __init__(self, rules: Sequence[Rule], states: int) -> None:
        self.rules, self.states = rules, states
        self.countings = list(dict.fromkeys(rule.counting for rule in rules))
        self.weighted, self.switching = (
            np.array([n for n, rule in enumerate(rules) if rule.depths == kind], int)
            for kind in ("weighted", "switching")
        )
        self.log_odds = np.array([rule.log_odds for rule in rules])
        # A node's odds reach this range only by rounding, and from outside it they could not be worked with.
        self.first_odds = np.exp(self.log_odds[self.switching].clip(-_LARGEST_LOG, _LARGEST_LOG))

    def blank_tables(self) -> Arrays:
        """The plain counts tell exclusion what is new. Switching odds of 0 stand for the prior's."""
        countings = [Counting()] * any(own.excludes for own in self.countings) + self.countings
        tables = {x.table: np.zeros((0, self.states), float if x.discount < 1 else np.int32) for x in countings}
        widths = {ODDS: len(self.weighted), SWITCHING_ODDS: len(self.switching)}
        return tables | {name: np.zeros((0, width)) for name, width in widths.items() if width}

    def counted(self, counting: Counting, rows: Arrays, symbols: np.ndarray) -> np.ndarray:
        """Which nodes count these outcomes, of shape (depths, contexts) or one that broadcasts to it."""
        if not counting.excludes:
            return (symbols >= 0)[None]
        is_new = _of_symbols(rows[COUNTS][1:], symbols) == 0
        return np.concatenate([is_new, np.ones((1, len(symbols)), bool)]) & (symbols >= 0)

    def counting_of(self, table: str) -> Counting:
        return next(own for own in (Counting(), *self.countings) if own.table == table)


class Contexts:
    """The trees' forecasts in some contexts. The odds among the `rows` are needed for the stops only."""

    def __init__(self, rules: Rules, rows: Arrays) -> None:
        self.rules, self.rows, ones = rules, rows, np.ones(rules.states)
        self._counts = {own: rows[own.table].astype(float, copy=False) for own in rules.countings}
        backing_off = dict.fromkeys((rule.counting, rule.extra) for rule in rules.rules if rule.deductions is not None)
        self._marks = {(own, extra): _marks(self._counts[own], extra) for own, extra in backing_off}
        totals = {own: counts @ ones for own, counts in self._counts.items()}
        distinct = {own: marks @ ones for own, marks in self._marks.items()}
        # What a count is worth at a node, and what share of the node's chances is p's.
        self.scale, self.lean = np.empty((2, len(rules.rules), *rows[rules.countings[0].table].shape[:2]))
        for rule, scale, lean in zip(rules.rules, self.scale, self.lean, strict=True):
            np.reciprocal(totals[rule.counting] + rule.mass, out=scale)
            marks = distinct.get((rule.counting, rule.extra))
            freed = 0 if rule.deductions is None else np.array(rule.deductions)[:, None] * marks
            np.multiply(rule.mass + freed, scale, out=lean)

    def own_chances(self, symbols: np.ndarray) -> np.ndarray:
        """Each node's own chance of its context's symbol."""
        counts, own = {x: _of_symbols(self._counts[x], symbols) for x in self._counts}, np.empty_like(self.scale)
        for rule, chances, scale, lean in zip(self.rules.rules, own, self.scale, self.lean, strict=True):
            count = counts[rule.counting]
            if rule.deductions is None:
                np.multiply(count + rule.mass / self.rules.states, scale, out=chances)
                continue
            np.multiply(count - np.array(rule.deductions)[:, None] * _marks(count, rule.extra), scale, out=chances)
            for depth in range(len(chances)):
                chances[depth] += lean[depth] * (chances[depth - 1] if depth else 1 / self.rules.states)
        return own

    def stops(self) -> np.ndarray:
        """The posterior probability of stopping at each node, once it is reached."""
        rules, stops = self.rules, np.zeros_like(self.scale)
        # Tree by tree and in place: NumPy is slow along so short an axis as that of the trees.
        for column, tree in enumerate(rules.weighted):
            odds = np.add(self.rows[ODDS][..., column], rules.log_odds[tree], out=stops[tree])
            np.exp(np.minimum(odds, _LARGEST_LOG, out=odds), out=odds)
        for column, tree in enumerate(rules.switching):
            stops[tree] = self.rows[SWITCHING_ODDS][..., column]
            np.copyto(stops[tree], rules.first_odds[column], where=stops[tree] <= 0)
        for odds in stops:
            odds /= 1 + odds
        stops[:, -1] = 1
        return stops

    @cached_property
    def depths(self) -> np.ndarray:
        """The probability that each tree's forecast comes from each depth."""
        return np.stack(depth_weights(self.stops().swapaxes(0, 1)), axis=1)

    def chances(self, weights: np.ndarray) -> np.ndarray:
        """From the trees' weights in each context. It is linear in the counts and marks."""
        shares, uniform = self.depths * weights[:, None], 0
        of_counts, of_marks = dict.fromkeys(self._counts, 0.0), dict.fromkeys(self._marks, 0.0)
        for rule, share, scale, lean in zip(self.rules.rules, shares, self.scale, self.lean, strict=True):
            if rule.deductions is None:
                uniform += np.einsum("dn,dn->n", share, lean)
            else:
                for depth in reversed(range(1, len(share))):
                    share[depth - 1] += share[depth] * lean[depth]
                uniform += share[0] * lean[0]
            share *= scale
            of_counts[rule.counting] += share
            if rule.deductions is not None:
                of_marks[rule.counting, rule.extra] -= share * np.array(rule.deductions)[:, None]
        chances = np.repeat(np.divide(uniform, self.rules.states)[:, None], self.rules.states, axis=1)
        terms, tables = [*of_counts.values(), *of_marks.values()], [*self._counts.values(), *self._marks.values()]
        for term, table in zip(terms, tables, strict=True):
            chances += np.einsum("dn,dns->ns", term, table)
        return chances

    def after(self, symbols: np.ndarray, rates: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """The rows once each context has had its symbol, and the chance that each tree gave it."""
        by_depth, chances = weighted_along(self.stops().swapaxes(0, 1), self.own_chances(symbols).swapaxes(0, 1))
        rules, rows, ratios = self.rules, {}, np.stack(by_depth).swapaxes(1, 2)
        for name, before in self.rows.items():
            if name == ODDS:
                rows[name] = before + np.log(ratios[..., rules.weighted])
            elif name == SWITCHING_ODDS:
                change = switching_change(ratios[..., rules.switching], rates[:, None])
                rows[name] = FRACTION.applied(np.where(before > 0, before, rules.first_odds), change)
            else:
                counting = rules.counting_of(name)
                counted = rules.counted(counting, self.rows, symbols)
                rows[name] = before * np.where(counted, counting.discount, 1)[..., None].astype(before.dtype)
                rows[name][:, np.arange(len(symbols)), symbols] += counted
        return rows, chances


def _of_symbols(rows: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    cells = np.arange(len(symbols)) * rows.shape[2] + np.maximum(symbols, 0)
    return rows.reshape(len(rows), rows.shape[1] * rows.shape[2]).take(cells, axis=1)
