"""Laws drawn from the posterior of a chain or a context tree, as the forecasts that they make of a whole run."""

from collections.abc import Iterator

import numpy as np

from hpregret.conjugate.best_tree import levels_of, log_evidences, weighted_evidences
from hpregret.sequences.contexts import Chain
from hpregret.sequences.rounds import Rounds


def drawn_chances(
    chain: Chain,
    concentration: float,
    log_stop_and_split: tuple[float, float] | None,
    rounds: Rounds,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Without end. A chain has no prior on stopping: it always goes to the deepest level."""
    levels = list(levels_of(chain, rounds))
    stops = [np.zeros(len(level.parents)) for level in levels[:-1]] + [np.ones(len(levels[-1].parents))]
    if log_stop_and_split is not None:
        own = [log_evidences(level.counts, concentration) for level in levels]
        totals = weighted_evidences(levels, own, *log_stop_and_split)
        stops[:-1] = [np.exp(log_stop_and_split[0] + x - total) for x, total in zip(own, totals, strict=True)][:-1]
    while True:
        leaves, rows, used = np.full(1, -1), [], 0
        for level, stop in zip(levels, stops, strict=True):
            leaves = leaves[level.parents]
            ending = np.flatnonzero((leaves < 0) & (rng.random(len(stop)) < stop))
            if len(ending):
                leaves[ending], used = used + np.arange(len(ending)), used + len(ending)
                rows.append(level.counts[ending].toarray())
        yield _dirichlet(np.concatenate(rows) + concentration, rng)[leaves[levels[-1].numbers]]


def _dirichlet(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A draw for each row. Gammas are kept as logs, lest they all underflow."""
    logs = np.log(rng.gamma(weights + 1)) - rng.exponential(size=weights.shape) / weights
    chances = np.exp(logs - logs.max(axis=1, keepdims=True))
    return chances / chances.sum(axis=1, keepdims=True)
