"""Worst-case redundancy R_T of Dirichlet mixtures: the largest log P_θ − log Q over θ and sequences."""

import math

from scipy.special import betaln, gammaln

from hpregret.sequences.contexts import Chain


def chain_redundancy(chain: Chain, concentration: float, horizon: int) -> float:
    """Attained for a concentration of at least ½ and a known start; otherwise an upper bound."""
    states, contexts = chain.states, chain.states**chain.order
    if states == 1:
        return 0.0
    # The worst case spreads the rounds evenly over the contexts, with one symbol in each.
    each, extra = divmod(horizon, contexts)
    alpha = max(concentration, 0.5)
    total = extra * _constant_row(states, alpha, each + 1) + (contexts - extra) * _constant_row(states, alpha, each)
    if concentration < 0.5:
        total += min(horizon, contexts) * _sparse_prior_cost(states, concentration)
    return total + (chain.order * math.log(states) if chain.start is None else 0)


def tree_redundancy(chain: Chain, concentration: float, log_split: float, horizon: int) -> float:
    """The full tree's redundancy, plus its prior cost: one split for each inner node."""
    inner_nodes = chain.openings if chain.states > 1 else 0
    return chain_redundancy(chain, concentration, horizon) - inner_nodes * log_split


def _constant_row(states: int, alpha: float, visits: int) -> float:
    """r(n): minus the log evidence of one symbol repeated n times. Beta functions keep large n precise."""
    others = (states - 1) * alpha
    return float(betaln(alpha, others) - betaln(float(visits) + alpha, others))


def _sparse_prior_cost(states: int, alpha: float) -> float:
    """κ: the largest log ratio of the Dirichlet(½) density to the Dirichlet(α) density, at the uniform row."""
    normalisers = states * (gammaln(alpha) - gammaln(0.5)) - gammaln(states * alpha) + gammaln(states / 2)
    return float(normalisers - states * (0.5 - alpha) * math.log(states))
