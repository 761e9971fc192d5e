"""Paths of a forest of context trees, each of which learns from its own symbols."""

from collections.abc import Callable

import numpy as np

from hpregret.combine.weights import Weights, switch_rate, switched
from hpregret.conjugate.tree_rules import Contexts, Rules
from hpregret.core.branching import Walker, pushed
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.contexts import Nodes
from hpregret.sequences.futures import Futures

# The rows of some nodes, of shape (depths, contexts), as they stood at each context's cutoff.
RowsAt = Callable[[np.ndarray, np.ndarray], Arrays]


class TreeWalker(Walker):
    """A path's own rows form a tree beside the real one.

    A step writes new copies of the nodes on its context, which point to the old copies of all the others. So a path is
    just a root, and paths share all that they have in common. Copy 0 stands for a node that the path has not touched.
    """

    def __init__(
        self,
        rules: Rules,
        nodes: Nodes,
        rows_at: RowsAt,
        futures: Futures,
        cutoffs: np.ndarray,
        weights: Weights,
        standing: tuple[np.ndarray, np.ndarray],
        room: int,
    ) -> None:
        """`standing` holds the trees' weights at each cutoff, and how many rounds had been scored."""
        self.rules, self.nodes, self.rows_at, self.cutoffs, self.mixing = rules, nodes, rows_at, cutoffs, weights
        self.weights, self.scored, self.step = standing[0][:, cutoffs], standing[1][cutoffs], 0
        # A path has a context for each of its groups, which take turns. The one whose turn it is comes first.
        chain, digits = nodes.chain, nodes.chain.digits_before(futures)
        digits, futures = (digits[None], futures.interleaved()) if futures.is_joint else (digits[:, None], futures)
        shape = len(futures), futures.steps
        self.digits, self.real_roots = digits[cutoffs], nodes.roots(futures.covariates, shape)
        # A step's root is kept under the first step that has the same given label.
        labels = np.zeros((len(futures), 1)) if chain.given is None else chain.labels(futures.covariates)
        self.root_of = np.broadcast_to((labels[:, :, None] == labels[:, None]).argmax(axis=2), shape)
        self.roots = np.zeros((len(cutoffs), self.root_of.max() + 1), np.int32)
        size, self.used = 1 + room * (chain.order + 1), 1
        self.children = np.zeros((size, chain.states + 1), np.int32)
        self.copies = {name: np.zeros((size, x.shape[1]), x.dtype) for name, x in rules.blank_tables().items()}

    def chances(self) -> np.ndarray:
        own = [self.roots[np.arange(len(self.cutoffs)), self.root_of[self.cutoffs, self.step]]]
        for digit in self.digits[:, 0].T:
            own.append(self.children[own[-1], digit])
        self.own = np.stack(own)
        self.rows = self.rows_at(
            self.nodes.along(self.real_roots[self.cutoffs, self.step], self.digits[:, 0]), self.cutoffs
        )
        touched = np.flatnonzero(self.own)
        for name, rows in self.rows.items():
            rows.reshape(-1, rows.shape[2])[touched] = self.copies[name].take(self.own.take(touched), axis=0)
        return Contexts(self.rules, self.rows).chances(self.weights)

    def go(self, parents: np.ndarray, symbols: np.ndarray) -> None:
        self.cutoffs, self.scored, digits = self.cutoffs[parents], self.scored[parents], self.digits[parents]
        rates, old = switch_rate(self.scored + self.step), self.own.take(parents, axis=1)
        before = {name: rows.take(parents, axis=1) for name, rows in self.rows.items()}
        after, chances = Contexts(self.rules, before).after(symbols, rates)
        span = slice(self.used, self.used + old.size)
        new = np.arange(span.start, span.stop).reshape(old.shape)
        for name, rows in after.items():
            self.copies[name][span] = rows.reshape(old.size, -1)
        self.children[span] = self.children.take(old.ravel(), axis=0)
        self.children[new[:-1], digits[:, 0].T] = new[1:]
        self.roots = self.roots[parents]
        self.roots[np.arange(len(parents)), self.root_of[self.cutoffs, self.step]] = new[0]
        prior, rates = self.mixing.prior[:, None], rates * self.mixing.switching
        self.weights = switched(self.weights[:, parents], chances, prior, rates)
        self.digits = np.concatenate([digits[:, 1:], pushed(digits[:, 0], symbols)[:, None]], axis=1)
        self.used, self.step = span.stop, self.step + 1
