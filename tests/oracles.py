"""Slow, plain answers that share no code with the package."""

import itertools
import math
from collections import Counter, defaultdict

import numpy as np
from scipy import stats


def contexts(y, order, start=None, groups=None):
    """Each round's context, oldest first, with None for what is unknown."""
    pasts = defaultdict(lambda: (None,) * order if start is None else tuple(start))
    for symbol, group in zip(y, [0] * len(y) if groups is None else groups, strict=True):
        yield pasts[group]
        pasts[group] = (None,) * order if symbol is None else (*pasts[group], symbol)[1:]


def chain_forecasts(y, states, order, alpha, start=None, groups=None):
    counts, rows = defaultdict(lambda: np.zeros(states)), []
    for context, symbol in zip(contexts(y, order, start, groups), y, strict=True):
        rows.append((counts[context] + alpha) / (counts[context].sum() + states * alpha))
        if symbol is not None:
            counts[context][symbol] += 1
    return np.array(rows)


def log_dirichlet_evidence(symbols, states, alpha):
    cells = sum(math.lgamma(n + alpha) - math.lgamma(alpha) for n in Counter(symbols).values())
    return cells + math.lgamma(states * alpha) - math.lgamma(len(symbols) + states * alpha)


def by_context(y, pasts):
    followers = defaultdict(list)
    for context, symbol in zip(pasts, y, strict=True):
        followers[context].append(symbol)
    return followers


def log_chain_evidence(y, states, order, alpha, start=None):
    followers = by_context(y, contexts(y, order, start))
    return sum(log_dirichlet_evidence(symbols, states, alpha) for symbols in followers.values())


def best_log_likelihood(y, order, start=None):
    followers = by_context(y, contexts(y, order, start))
    return sum(n * math.log(n / len(symbols)) for symbols in followers.values() for n in Counter(symbols).values())


def trees(states, depth, stop, context=()):
    """Every tree below a node, as its leaves and its prior probability."""
    if len(context) == depth:
        return [([context], 1.0)]
    below = itertools.product(*(trees(states, depth, stop, (symbol, *context)) for symbol in range(states)))
    split = [
        ([x for leaves, _ in parts for x in leaves], (1 - stop) * math.prod(p for _, p in parts)) for parts in below
    ]
    return [([context], stop), *split]


def tree_joints(y, states, depth, alpha, stop, start):
    """Each tree's leaves, and its prior probability times its evidence."""
    pasts = list(contexts(y, depth, start))
    for leaves, prior in trees(states, depth, stop):
        followers = ([z for z, past in zip(y, pasts, strict=True) if past[depth - len(x) :] == x] for x in leaves)
        yield leaves, prior * math.exp(sum(log_dirichlet_evidence(symbols, states, alpha) for symbols in followers))


def gaussian_autoregression_evidence(y):
    """For the gallery's model of order 1, the outcomes are jointly Student-t."""
    design = np.column_stack([np.ones(len(y) - 1), y[:-1] / 2])
    return stats.multivariate_t(shape=2 / 3 * (np.eye(len(design)) + design @ design.T), df=6).logpdf(y[1:])


def autoregression(length, seed=0, slope=0.6):
    y = np.random.default_rng(seed).normal(size=length)
    for t in range(1, length):
        y[t] += slope * y[t - 1]
    return y
