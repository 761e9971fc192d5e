"""Numbering contexts: the last few symbols of a round's own group.

A context is written in digits, newest first: symbol + 1, or 0 where the past is unknown. Everything
before an unknown digit is unknown too, so Σ digit_j · S^j is a different *code* for every context.
Contexts with an unknown part come first, and the rest follow in the order of `Markov`'s rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pandas as pd

from hpregret.grouping import NONE
from hpregret.limits import MAX_TABLE_CELLS, check_size
from hpregret.sequences.arrays import Arrays, grown
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.tails import Tails

# Levels that fit in this many cells are numbered by their codes, with no look-up.
_DENSE_CELLS = 2**23
_REMEDY = "Use a lower order or fewer states."


def code_count(states: int, depth: int) -> int:
    """How many contexts of this depth there are, those with an unknown part included."""
    return sum(states**known for known in range(depth + 1))


@dataclass(frozen=True)
class Chain:
    """The contexts of a Markov chain. `start` holds the codes of the past before round 1, oldest first."""

    states: int
    order: int
    start: tuple[int, ...] | None
    # The covariate whose label is part of every context.
    given: str | None = None

    @property
    def openings(self) -> int:
        """How many contexts have an unknown part."""
        return code_count(self.states, self.order - 1)

    @property
    def cells(self) -> int:
        """The size of a table with a row for every context."""
        return code_count(self.states, self.order) * self.states

    @property
    def start_code(self) -> int:
        return sum((symbol + 1) * self.states**lag for lag, symbol in enumerate(reversed(self.start or ())))

    def tails(self) -> Tails:
        return Tails(np.zeros(self.order, np.int32) if self.start is None else np.array(self.start, np.int32) + 1)

    def codes(self, tails: Tails, rounds: Rounds, keep: bool = True) -> np.ndarray:
        codes = np.zeros(len(rounds), np.int64)
        for digit in reversed(digits(tails, rounds, keep)):
            codes = codes * self.states + digit
        return codes

    def labels(self, covariates: Arrays) -> np.ndarray:
        """The codes of the given labels. A missing one, which only a missing round can have, is a label of its own."""
        return np.nan_to_num(covariates[str(self.given)], nan=0.5)

    def digits_before(self, futures: Futures) -> np.ndarray:
        """Each cutoff's next context, as a row of digits."""
        recent, start = futures.recent(self.order), self.tails().start[::-1]
        found = start[(np.arange(self.order) - (recent != NONE).sum(axis=1, keepdims=True)).clip(min=0)]
        found[recent != NONE] = futures.past.outcomes[recent[recent != NONE]] + 1
        return found * np.cumprod(found > 0, axis=1, dtype=np.int32)

    def known(self, rounds: Rounds) -> np.ndarray:
        """Which rounds of a whole sequence have no unknown part in their context."""
        return digits(self.tails(), rounds)[-1] > 0 if self.order else np.ones(len(rounds), bool)

    def numbers(self, rounds: Rounds) -> Iterator[np.ndarray]:
        """For depth 0, 1, ..., order: each round's context, numbered from 0 among those that occur."""
        numbers = np.zeros(len(rounds), np.int32)
        if self.given is not None:
            numbers[:] = pd.factorize(self.labels(rounds.covariates))[0]
        yield numbers
        for digit in digits(self.tails(), rounds):
            numbers = pair_numbers(numbers, digit, self.states + 1)
            yield numbers

    def check_table(self, rounds: Rounds) -> None:
        """Refuse a sequence whose contexts will not fit, before any table is made."""
        at_most = sum(min(code_count(self.states, depth), len(rounds)) for depth in range(self.order + 1))
        if at_most * self.states > MAX_TABLE_CELLS or self.given is not None:
            for seen in accumulate(int(numbers.max()) + 1 for numbers in self.numbers(rounds)):
                check_size(seen * self.states, MAX_TABLE_CELLS, "The table of this data's contexts", _REMEDY)

    def contains(self, other: "Chain") -> bool:
        """Whether every law on the other's contexts is also a law on these."""
        if other.order > self.order or other.given not in (None, self.given):
            return False
        return self.start is None or other.order == 0 or self.start[-other.order :] == other.start


def pair_numbers(numbers: np.ndarray, symbols: np.ndarray, base: int) -> np.ndarray:
    return pd.factorize(numbers.astype(np.int64) * base + symbols)[0].astype(np.int32)


def digits(tails: Tails, rounds: Rounds, keep: bool = True) -> list[np.ndarray]:
    lags = tails.lags(rounds.outcomes + 1, rounds.groups, keep)
    if not all(lag.min() for lag in lags):
        for lag in range(1, len(lags)):
            lags[lag] = np.where(lags[lag - 1] > 0, lags[lag], 0)
    return lags


class Level(NamedTuple):
    """Each round's node at one depth is `first + nodes`. `span` counts the depth's nodes if they adjoin."""

    nodes: np.ndarray
    first: int = 0
    span: int | None = None


class Nodes:
    """Gives every context up to a depth a row in one table, as the data arrives.

    Shallow levels have a row for each possible context. Deeper ones get a row when a context first
    occurs, found through its parent, so memory follows the data at any depth. With a given label,
    each label has a root of its own, and every level is of the second kind.
    """

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.tails = chain.tails()
        totals = accumulate(code_count(chain.states, depth) for depth in range(chain.order + 1))
        self._lay_out(1 if chain.given else sum(total * chain.states <= _DENSE_CELLS for total in totals))
        self._roots: dict[float, int] = {}

    def _lay_out(self, dense_levels: int) -> None:
        self._spans = [code_count(self.chain.states, depth) for depth in range(dense_levels)]
        *self._firsts, self.size = accumulate(self._spans, initial=0)
        self._children = np.zeros((0, self.chain.states + 1), np.int32)

    def levels(self, rounds: Rounds) -> Iterator[Level]:
        """Number a block of rounds at depth 0, 1, ..., and move on past them."""
        level = Level(np.zeros(len(rounds), np.int32), 0, 1)
        if self.chain.given is not None:
            for label in pd.unique(self.chain.labels(rounds.covariates)).tolist():
                self._roots[label] = self._roots.get(label) or self._take(1)
            level = Level(self.roots(rounds.covariates, (len(rounds),)))
        yield level
        for depth, digit in enumerate(digits(self.tails, rounds), start=1):
            if depth < len(self._spans):
                codes = digit * np.int32(self.chain.states ** (depth - 1))
                codes += level.nodes
                level = Level(codes, self._firsts[depth], self._spans[depth])
            else:
                level = Level(self._children_of(level.nodes + level.first, digit))
            yield level

    def roots(self, covariates: Arrays, shape: tuple[int, ...]) -> np.ndarray:
        """The nodes at depth 0 of some rounds, or NONE for a label that has not occurred."""
        if self.chain.given is None:
            return np.zeros(shape, np.int32)
        positions, labels = pd.factorize(self.chain.labels(covariates).ravel())
        return np.array([self._roots.get(label, NONE) for label in labels.tolist()], np.int32)[positions].reshape(shape)

    def along(self, roots: np.ndarray, digits: np.ndarray) -> np.ndarray:
        """The nodes of some contexts, with a row for each depth, and NONE for those that have not occurred."""
        nodes = np.empty((self.chain.order + 1, len(roots)), np.intp)
        self._children, nodes[0] = grown(self._children, self.size - self._firsts[-1]), roots
        for depth, digit in enumerate(digits.T, start=1):
            above = nodes[depth - 1]
            if depth < len(self._spans):
                nodes[depth] = above + self._spans[depth - 1] + digit * self.chain.states ** (depth - 1)
            else:
                children = self._children[np.maximum(above - self._firsts[-1], 0), digit]
                nodes[depth] = np.where((above == NONE) | (children == 0), NONE, children)
        return nodes

    def path(self, group: int) -> list[int]:
        """The nodes of one group's current context at depth 0, 1, ...: `levels` for a single round."""
        path, code, place, digit = [0], 0, 1, 1
        for depth, stored in enumerate(self.tails.of(group)[::-1].tolist(), start=1):
            digit = stored if digit else 0
            if depth < len(self._firsts):
                code += digit * place
                place *= self.chain.states
                path.append(self._firsts[depth] + code)
            else:
                path.append(self._child_of(path[-1], digit))
        return path

    def push(self, group: int, outcome: int) -> None:
        if self.chain.order:
            tail = self.tails.of(group)
            tail[:-1] = tail[1:]
            tail[-1] = outcome + 1

    def _child_of(self, parent: int, digit: int) -> int:
        self._children = grown(self._children, self.size - self._firsts[-1])
        key = parent - self._firsts[-1], digit
        if not self._children[key]:
            self._children[key] = self._take(1)
        return int(self._children[key])

    def _children_of(self, parents: np.ndarray, digit: np.ndarray) -> np.ndarray:
        self._children = grown(self._children, self.size - self._firsts[-1])
        children = self._children.reshape(-1)
        keys = (parents - self._firsts[-1]).astype(np.intp) * (self.chain.states + 1) + digit
        fresh = pd.unique(keys[children[keys] == 0])
        children[fresh] = self._take(len(fresh)) + np.arange(len(fresh))
        return children[keys]

    def _take(self, count: int) -> int:
        cells = (self.size + count) * self.chain.states
        check_size(cells, MAX_TABLE_CELLS + _DENSE_CELLS, "The table of contexts", _REMEDY)
        self.size += count
        return self.size - count

    def saved(self) -> Arrays:
        layout = np.array([len(self._spans), self.size])
        roots = {"roots": np.array([*self._roots.items()])} if self._roots else {}
        return {"tails": self.tails.values, "layout": layout, "children": self._children} | roots

    def restore(self, state: Arrays) -> None:
        self._lay_out(int(state["layout"][0]))
        self.size, self._children = int(state["layout"][1]), state["children"]
        self.tails.values = state["tails"]
        self._roots = {float(label): int(node) for label, node in state.get("roots", ())}
