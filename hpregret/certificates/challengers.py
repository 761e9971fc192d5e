"""Predictors, fixed in advance, that try to beat an assumed family on its own data.

Only the observed symbols' scores are needed, so nothing here keeps a row for each state.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from hpregret.conjugate.formulas import dirichlet_chance, weighted_at_node
from hpregret.core.forecaster import log_scores_of
from hpregret.families.adaptive_numbers import with_periods
from hpregret.families.chains import context_numbers
from hpregret.families.defaults import UNIVERSAL_CONCENTRATIONS, UNIVERSAL_STOP, adaptive
from hpregret.sequences.contexts import Chain, pair_numbers
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.running_sum import earlier_sums, earlier_visits
from hpregret.times import Periods

DISCOUNTS = np.array([0.9, 0.97, 0.99, 0.997])
_DRIFT_CONCENTRATION = 0.5
_MOST_ROUNDS, _MOST_GROUPS = 50_000, 2000


def universal_scores(chain: Chain, rounds: Rounds) -> np.ndarray:
    """The log scores that `universal` gets on these contexts. It catches longer memory."""
    seen, alphas = rounds.observed, np.array(UNIVERSAL_CONCENTRATIONS)
    symbols, below, states = rounds.outcomes[seen], None, chain.states
    for numbers in reversed(list(chain.numbers(rounds))):
        contexts = pd.factorize(numbers[seen])[0]
        in_cell, in_context = earlier_visits(pair_numbers(contexts, symbols, states)), earlier_visits(contexts)
        own = dirichlet_chance(in_cell[:, None], in_context[:, None], states, alphas)
        if below is None:
            below = own
        else:
            stop = expit(logit(UNIVERSAL_STOP) + earlier_sums(contexts, np.log(own / below)))
            below = weighted_at_node(stop, own, below)
    assert below is not None
    totals = np.cumsum(np.concatenate([np.zeros((1, len(alphas))), np.log(below[:-1])]), axis=0)
    return _spread(np.log((softmax(totals, axis=1) * below).sum(axis=1)), seen)


def drift_scores(chain: Chain, rounds: Rounds) -> np.ndarray:
    """Log scores of chains whose counts fade at each visit, a column for each discount. They catch drift."""
    seen, states = rounds.observed, chain.states
    contexts = pd.factorize(context_numbers(chain, rounds)[seen])[0]
    cells, visits = pair_numbers(contexts, rounds.outcomes[seen], states), earlier_visits(contexts)
    # A cell's count has faded once for each visit to its context since its own symbol last came.
    since = visits - earlier_sums(cells, visits + 1, keep=np.zeros_like(visits))
    fading = np.exp(since[:, None] * np.log(DISCOUNTS))
    in_cell = fading * earlier_sums(cells, np.ones_like(fading), keep=fading * DISCOUNTS)
    in_context = -np.expm1(visits[:, None] * np.log(DISCOUNTS)) / (1 - DISCOUNTS)
    return _spread(np.log(dirichlet_chance(in_cell, in_context, states, _DRIFT_CONCENTRATION)), seen)


def cross_section_scores(states: int, rounds: Rounds) -> np.ndarray:
    """Log scores from the other outcomes of the same time alone. They catch groups that move together."""
    seen = rounds.observed
    times = pd.factorize(rounds.sections()[0][seen])[0]
    in_cell = earlier_visits(pair_numbers(times, rounds.outcomes[seen], states))
    return _spread(np.log(dirichlet_chance(in_cell, earlier_visits(times), states, _DRIFT_CONCENTRATION)), seen)


def adaptive_scores(rounds: Rounds, periods: Periods) -> np.ndarray:
    """The log scores that `adaptive()` gets, which are of probabilities while a series has held only whole numbers.

    It reads only the first rounds and groups, so that a certificate of a very long run stays quick.
    """
    rows = np.flatnonzero((np.arange(len(rounds)) < _MOST_ROUNDS) & (rounds.groups < _MOST_GROUPS))
    rows, scores = rows[np.argsort(rounds.groups[rows], kind="stable")], np.full(len(rounds), np.nan)
    forecaster = with_periods(adaptive(), periods).forecaster(None, 0, len(rows))
    scores[rows] = log_scores_of(forecaster, Rounds(rounds.outcomes[rows], rounds.groups[rows]))
    return scores


def _spread(scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
    every = np.full((len(seen), *scores.shape[1:]), np.nan)
    every[seen] = scores
    return every
