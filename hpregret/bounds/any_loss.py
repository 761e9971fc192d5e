"""Bounds on the cumulative regret of the posterior mean, for convex losses and any sequence."""

import numpy as np


def gibbs_bound(rate: float, loss_range: float, horizon: int) -> float:
    """η B² T / 8, against −(1/η) log E_π exp(−η Σℓ), which is inf_p E_p Σℓ + KL(p‖π)/η by Donsker-Varadhan."""
    return rate * loss_range**2 * horizon / 8


def gibbs_rate(loss_range: float, horizon: int, dimension: int) -> float:
    """The η that minimises KL/η + η B² T / 8, for the KL = (d/2) log T that locating d parameters costs."""
    divergence = max(dimension * np.log(horizon) / 2, 1)
    return float(np.sqrt(8 * divergence / horizon) / loss_range)


def sva_bound(divergence: float, rate: float, prior_scales: np.ndarray, squared_gradients: np.ndarray) -> float:
    """KL(q‖prior)/η + η s² V / 2, against a Gaussian q. V is Σ g_m² + g_σ², here for each coordinate."""
    return divergence / rate + rate * float(prior_scales**2 @ squared_gradients) / 2


def svb_bound(distance: np.ndarray, rate: float, prior_scales: np.ndarray, squared_gradients: np.ndarray) -> float:
    """(‖θ − m₁‖²/2 + ‖σ₁‖²)/c + c V / 2, against a fixed θ, for steps η = c/σ²."""
    return float(distance @ distance / 2 + prior_scales @ prior_scales) / rate + rate * squared_gradients.sum() / 2
