"""A second estimate of the evidence, by adaptive importance sampling, to measure what a run in doubt has lost.

The proposal is a Gaussian. It starts at the particles, and is refitted to the density's values by least squares, so it
recovers from particles that have collapsed. Each estimate is unbiased, so it may be far too low but seldom much too
high: it can confirm a shortfall, and does not invent one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array
from scipy.special import logsumexp, softmax

from hpregret.adapter.program import Program
from hpregret.engines.reweighting import Particles, Tempered
from hpregret.processes.base import Process, Stretch
from hpregret.sequences.keys import quick_key

# The fit has a term for each pair of parameters.
MOST_PARAMETERS = 64
# Beyond this variance of the log weights, an estimate is several nats too low.
MOST_VARIANCE = 16.0
# A pass has this many draws for each parameter, up to the most. It is the last if its weights keep this share of them.
_DRAWS, _MOST_DRAWS, _ENOUGH = 24, 256, 0.1
_MOST_PASSES, _MOST_WIDENING = 8, 1.5
_RIDGE, _LEAST_PRECISION = 10.0, 0.2


class Estimate(NamedTuple):
    log_evidence: float
    is_close: bool


def log_joint(program: Program, process: Process, state: Particles, stretch: Stretch, points: Array) -> Array:
    """A kernel: the density of each point and all the rounds that the particles have seen."""
    return Tempered(process, stretch, state).parts_at(points, quick_key(state.seed)).at(1)


def estimate_evidence(
    density: Callable[[np.ndarray], np.ndarray], points: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator
) -> Estimate:
    """`density` is the log joint, or the log of an unbiased estimate of it. The weighted points are the first guess."""
    dimension, weights = points.shape[1], softmax(log_weights)
    mean, floor = weights @ points, 1e-12 * (1 + abs(points).max(axis=0))
    covariance = (points - mean).T * weights @ (points - mean)
    covariance += np.diag(1e-6 * np.diag(covariance) + floor**2)
    factor = np.linalg.cholesky((1 + dimension**-0.5) * covariance)
    count = min(_DRAWS * max(dimension, 2), _MOST_DRAWS)
    best, drawn, values = -np.inf, np.zeros((0, dimension)), np.zeros(0)
    for _ in range(min(2 + dimension // 3, _MOST_PASSES)):
        noise = rng.standard_normal((count, dimension))
        own = density(draws := mean + noise @ factor.T)
        if (is_possible := np.isfinite(own)).sum() < count // 2:
            return Estimate(best, False)
        ratios = own + (noise**2).sum(axis=1) / 2 + np.linalg.slogdet(np.sqrt(2 * np.pi) * factor)[1]
        best = max(best, float(logsumexp(ratios) - np.log(count)))
        drawn, values = np.concatenate([drawn, draws[is_possible]]), np.append(values, own[is_possible])
        # Only the upper half of the ratios counts: a light tail of the posterior sends the rest far down, harmlessly.
        middle, high = np.quantile(ratios[is_possible], [0.5, 0.84])
        before, (mean, factor) = factor, _refitted(mean, factor, drawn, values)
        # A proposal that is too narrow may have even weights, and miss most of the posterior.
        is_wide = np.linalg.norm(np.linalg.solve(before, factor), 2) < _MOST_WIDENING
        if is_wide and 1 / np.sum(softmax(ratios) ** 2) >= _ENOUGH * count:
            return Estimate(best, True)
    return Estimate(best, (high - middle) ** 2 <= MOST_VARIANCE)


def _refitted(mean: np.ndarray, factor: np.ndarray, points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """The Gaussian whose log density best fits these values, shrunk towards the one given."""
    standard, (rows, columns) = np.linalg.solve(factor, (points - mean).T).T, np.triu_indices(len(mean))
    terms = np.concatenate([standard, standard[:, rows] * standard[:, columns]], axis=1)
    terms, excess = terms - terms.mean(axis=0), values + (standard**2).sum(axis=1) / 2
    # The clip keeps a few astronomically low values from deciding the fit.
    excess = excess.clip(min=np.median(excess) - 10 * np.subtract(*np.quantile(excess, [0.84, 0.5])))
    fit = np.linalg.solve(terms.T @ terms + _RIDGE * np.eye(terms.shape[1]), terms.T @ (excess - excess.mean()))
    curvature = np.zeros_like(factor)
    curvature[rows, columns] = fit[len(mean) :]
    precisions, axes = np.linalg.eigh(np.eye(len(mean)) - curvature - curvature.T)
    precisions = precisions.clip(min=_LEAST_PRECISION)
    return mean + factor @ (axes / precisions @ axes.T @ fit[: len(mean)]), factor @ (axes / np.sqrt(precisions))
