"""Several steps ahead for symbols, by following the forecaster's own rule along each sequence that might come.

Every sequence is followed while they are few, so short forecasts are exact. Then they are thinned, evenly by weight.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from hpregret.forecasts import Prospect, Table
from hpregret.sequences.futures import Futures
from hpregret.sequences.keys import GOLDEN, scramble
from hpregret.sequences.spaces import Alphabet

_CELLS_AT_ONCE = 2**23
# Paths that are thinned evenly, and whose chances are averaged, are worth several that are drawn one by one.
_WORTH = 4


class Walker(ABC):
    """Paths from some cutoffs, as many from each, one cutoff's after another's. It begins with one a cutoff."""

    @abstractmethod
    def chances(self) -> np.ndarray:
        """A row for each path's next step."""

    @abstractmethod
    def go(self, parents: np.ndarray, symbols: np.ndarray) -> None:
        """Replace the paths by these continuations."""


def walk(space: Alphabet, futures: Futures, start: Callable[[np.ndarray, int], Walker], cells: int) -> Prospect:
    """`start` is given some of the cutoffs' numbers, and the most steps that all their paths will take together.

    A walker keeps about this many `cells` for each such step.
    """
    wanted, steps = -(-futures.draws // (_WORTH if futures.is_marginal else 1)), futures.steps
    # Where one cutoff's paths would take too much memory, they are made in several lots.
    width = (
        wanted
        if _steps_taken(space, wanted, steps) * cells <= 4 * _CELLS_AT_ONCE
        else max(_CELLS_AT_ONCE // (cells * steps), 8)
    )
    lots, taken = -(-wanted // width), _steps_taken(space, width, steps)
    cutoffs = np.repeat(np.arange(len(futures)), lots)
    seeds = scramble(futures.own_seeds[:, None] + np.arange(lots, dtype=np.uint64)).ravel()
    size, found = max(_CELLS_AT_ONCE // (taken * cells), 1), []
    for own in (slice(first, first + size) for first in range(0, len(cutoffs), size)):
        found.append(_walk(start(cutoffs[own], taken * len(cutoffs[own])), seeds[own], futures, width))
    chances, paths = (np.concatenate(each).reshape(len(futures), lots, steps, -1) for each in zip(*found, strict=True))
    pooled = paths.transpose(0, 2, 1, 3).reshape(len(futures), steps, -1)
    # Thinning leaves the paths sorted, which would tie each cutoff's to the others'.
    orders = [np.random.default_rng(seed).permutation(pooled.shape[2])[: futures.draws] for seed in futures.own_seeds]
    shuffled = np.take_along_axis(pooled, np.stack(orders)[:, None], axis=2)
    return Prospect.of(Table(space, chances.mean(axis=1).reshape(-1, space.size)), shuffled)


def walk_jointly(space: Alphabet, futures: Futures, start: Callable[[np.ndarray, int], Walker], cells: int) -> Prospect:
    """For groups that learn from one another. They take turns along one path, as the walker must know."""
    forecast, paths, _ = walk(space, futures.interleaved(), start, cells)
    rows = np.arange(len(forecast)).reshape(futures.steps, len(futures)).T
    return Prospect.of(forecast.rows(rows.ravel()), paths[0][rows])


def _steps_taken(space: Alphabet, width: int, steps: int) -> int:
    return 1 + sum(min(space.size ** min(step, 32), width) for step in range(1, steps))


def _walk(walker: Walker, seeds: np.ndarray, futures: Futures, width: int) -> tuple[np.ndarray, np.ndarray]:
    count, marginals, history = len(seeds), [], []
    weights = np.ones((count, 1))
    for step in range(futures.steps):
        chances, is_last = walker.chances(), step == futures.steps - 1
        states = chances.shape[1]
        joint = weights[..., None] * chances.reshape(count, -1, states)
        marginals.append(joint.sum(axis=1))
        if is_last and futures.is_marginal:
            return np.stack(marginals, axis=1), np.zeros((count, futures.steps, 0), np.int32)
        weights, children = joint.reshape(count, -1), np.arange(joint.size)
        if weights.shape[1] > width or is_last:
            children = _thinned(weights, width, scramble(seeds + np.full(count, step, np.uint64) * GOLDEN))
            weights = np.full((count, width), 1 / width)
        history.append(np.divmod(children, states))
        if not is_last:
            walker.go(*history[-1])
    paths, own = np.empty((futures.steps, count * width), np.int32), np.arange(count * width)
    for step, (parents, symbols) in reversed([*enumerate(history)]):
        paths[step], own = symbols[own], parents[own]
    return np.stack(marginals, axis=1), paths.reshape(-1, count, width).swapaxes(0, 1)


def _thinned(weights: np.ndarray, count: int, seeds: np.ndarray) -> np.ndarray:
    """One pick from each equal slice of each row's weight, as flat positions. Each slice has its own random place."""
    places = scramble(seeds[:, None] + np.arange(count, dtype=np.uint64) * GOLDEN) / 2.0**64
    totals, places = np.cumsum(weights, axis=1), (np.arange(count) + places) / count
    picks = [row[:-1].searchsorted(own * row[-1], "right") for row, own in zip(totals, places, strict=True)]
    return (np.array(picks) + weights.shape[1] * np.arange(len(weights))[:, None]).ravel()


def pushed(digits: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """Contexts, as rows of digits, after one more symbol each."""
    return np.column_stack([symbols.astype(digits.dtype) + 1, digits])[:, : digits.shape[1]]
