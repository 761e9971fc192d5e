"""Likelihoods of models with a latent state, in plain NumPy, for the filters to be measured against."""

import numpy as np


def local_level(y, noise_variance, drift_variance, first_mean, first_variance) -> tuple[np.ndarray, np.ndarray]:
    """Each round's log score and filtered mean. The variances may be arrays, and NaN is missing."""
    mean, variance = np.broadcast_arrays(first_mean + 0.0 * noise_variance, first_variance + 0.0 * drift_variance)
    scores, means = [], []
    for outcome in y:
        spread = variance + noise_variance
        scores.append(-(np.log(2 * np.pi * spread) + (outcome - mean) ** 2 / spread) / 2)
        if not np.isnan(outcome):
            mean, variance = mean + variance / spread * (outcome - mean), variance * noise_variance / spread
        means.append(mean)
        variance = variance + drift_variance
    return np.array(scores), np.array(means)


def on_a_grid(first: np.ndarray, moves: np.ndarray, likelihoods: np.ndarray) -> np.ndarray:
    """The forward filter's log evidence, from densities at the points of a grid, which is the last axis."""
    belief, moves, total = first / first.sum(), moves / moves.sum(axis=1, keepdims=True), 0.0
    # Numbers next to 0 would slow the products a hundredfold.
    moves, likelihoods = moves + 1e-100, likelihoods + 1e-100
    for row in likelihoods:
        evidence = (belief * row).sum(axis=-1)
        belief, total = belief * row / evidence[..., None] @ moves, total + np.log(evidence)
    return total
