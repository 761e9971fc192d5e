"""The most probable context tree: the weighting recursion with a maximum in place of its sum."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from hpregret.conjugate.formulas import dirichlet_chance
from hpregret.display import Displayed
from hpregret.limits import check_size
from hpregret.sequences.contexts import Chain, digits
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet

_MOST_CELLS = 2**26


@dataclass(repr=False, eq=False)
class Tree(Displayed):
    """Each leaf is a context, as labels oldest first, with its visits and its posterior mean row."""

    states: tuple[Any, ...]
    leaves: list[tuple[Any, ...]]
    visits: np.ndarray
    probabilities: np.ndarray
    log_posterior: float
    log_evidence: float

    @property
    def posterior(self) -> float:
        return float(np.exp(self.log_posterior))

    @property
    def depth(self) -> int:
        return max(map(len, self.leaves))

    def _facts(self) -> Mapping[str, Any]:
        return {"leaves": len(self.leaves), "depth": self.depth, "posterior": self.posterior, "contexts": self.leaves}


class Level(NamedTuple):
    counts: sparse.csr_array
    parents: np.ndarray
    digits: np.ndarray
    # Each round's node.
    numbers: np.ndarray


def most_probable_tree(
    space: Alphabet, chain: Chain, concentration: float, log_stop: float, log_split: float, rounds: Rounds
) -> Tree:
    levels, states = list(levels_of(chain, rounds)), chain.states
    own = [log_evidences(level.counts, concentration) for level in levels]
    best, totals = own[-1], weighted_evidences(levels, own, log_stop, log_split)
    # The best score of a subtree that no round visits, and whether it splits, at the depth below.
    unvisited, splits = 0.0, [(np.zeros(len(best), bool), False)]
    for evidence, below, total in zip(own[-2::-1], levels[:0:-1], totals[:0:-1], strict=True):
        stop, size = log_stop + evidence, len(evidence)
        # An unknown past is no branch of the tree: it keeps its own evidence, at no prior cost.
        known = below.digits > 0
        children = np.bincount(below.parents, np.where(known, best, total), size)
        split = log_split + children + (states - np.bincount(below.parents, known, size)) * unvisited
        splits.insert(0, (split > stop, log_split + states * unvisited > log_stop))
        best, unvisited = np.maximum(stop, split), max(log_stop, log_split + states * unvisited)

    def leaves(context: tuple[int, ...], node: int | None) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        depth = len(context)
        if not (splits[depth][1] if node is None else splits[depth][0][node]):
            yield context, np.zeros(states) if node is None else levels[depth].counts[[node]].toarray()[0]
            return
        found = np.flatnonzero(levels[depth + 1].parents == node)
        children = dict(zip(levels[depth + 1].digits[found] - 1, found.tolist(), strict=True))
        for symbol in range(states):
            yield from leaves((symbol, *context), children.get(symbol))

    contexts, rows = zip(*islice(leaves((), 0), _MOST_CELLS // states + 1), strict=True)
    check_size(len(rows) * states, _MOST_CELLS, "The most probable tree", "Raise stop or lower the depth.")
    counts = np.array(rows)
    visits = counts.sum(axis=1)
    return Tree(
        space.labels,
        [tuple(space.labels[symbol] for symbol in context) for context in contexts],
        visits.astype(int),
        dirichlet_chance(counts, visits[:, None], states, concentration),
        float(best[0] - totals[0][0]),
        float(totals[0][0]),
    )


def levels_of(chain: Chain, rounds: Rounds) -> Iterator[Level]:
    seen, above = rounds.observed, np.zeros(len(rounds), int)
    for numbers, digit in zip(chain.numbers(rounds), [above, *digits(chain.tails(), rounds)], strict=True):
        example = np.zeros(numbers.max() + 1, int)
        example[numbers] = np.arange(len(rounds))
        cells = numbers[seen], rounds.outcomes[seen]
        counts = sparse.csr_array((np.ones(seen.sum()), cells), shape=(len(example), chain.states))
        yield Level(counts, above[example], digit[example], numbers)
        above = numbers


def weighted_evidences(
    levels: list[Level], own: list[np.ndarray], log_stop: float, log_split: float
) -> list[np.ndarray]:
    """By depth, each node's log evidence over all the subtrees that it may have, from its `own` as a leaf."""
    totals = [own[-1]]
    for evidence, below in zip(own[-2::-1], levels[:0:-1], strict=True):
        split = log_split + np.bincount(below.parents, totals[0], len(evidence))
        totals.insert(0, np.logaddexp(log_stop + evidence, split))
    return totals


def log_evidences(counts: sparse.csr_array, concentration: float) -> np.ndarray:
    cells, mass = counts.copy(), counts.shape[1] * concentration
    cells.data = gammaln(cells.data + concentration) - gammaln(concentration)
    return cells.sum(axis=1) + gammaln(mass) - gammaln(counts.sum(axis=1) + mass)
