"""The certificate that one supermartingale gives, for any forecasts made before their outcomes.

With ψ_t(λ) = max_b log E_{z~q_t} exp(λ(ℓ(B_t, z) − ℓ(b, z))), the process exp(λΔ_t − ρ_t − Σψ_s(λ)) is a
supermartingale under the truth. So by Ville's inequality, with probability 1 − δ and for all t at once,
Δ_t ≤ (ρ_t + log(1/δ) + Σψ_s(λ)) / λ. If the truth is in a family, ρ_t is at most the `excess` of that
family's best log-likelihood over the run's log score.
"""

import numpy as np

# λ·L for losses of range L. The grid is fixed, whatever the data or its length.
RATES = 2.0 ** np.arange(-11, 5)
# λ for squared loss on [0, 1], where the action may miss the mean.
CURVED_RATES = np.array([1.0, 1.5, 1.8, 1.95])

_CELLS_AT_ONCE = 2**22


def grid_bound(excess: float, psi: np.ndarray, rates: np.ndarray, delta: float) -> float:
    """The best of the bounds at `rates`, each given δ/K, so that the choice among them is paid for."""
    return float(np.min((excess + np.log(len(rates) / delta) + psi) / rates))


def curved_bound(excess: float, rate: float, delta: float) -> float:
    """For a loss whose ψ is at most 0 at this one λ."""
    return (excess - float(np.log(delta))) / rate


def zero_one_psi(probabilities: np.ndarray, played: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Σψ_t at each rate. The best rival action is the likeliest other symbol."""
    is_played = np.arange(probabilities.shape[1]) == played[:, None]
    own, rival = probabilities[is_played], np.where(is_played, 0, probabilities).max(axis=1)
    return np.array([np.log1p(np.maximum(own * np.expm1(-rate) + rival * np.expm1(rate), 0)).sum() for rate in rates])


def cost_psi(probabilities: np.ndarray, played: np.ndarray, costs: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Σψ_t at each rate, for a cost matrix with a row for each action."""
    psi, step = np.zeros(len(rates)), max(_CELLS_AT_ONCE // len(costs), 1)
    for action in np.unique(played):
        rows = probabilities[played == action]
        for index, rate in enumerate(rates):
            growth = np.expm1(rate * (costs[action] - costs)).T
            psi[index] += sum(
                np.log1p((rows[t : t + step] @ growth).max(axis=1)).sum() for t in range(0, len(rows), step)
            )
    return psi


def squared_psi(errors: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """A bound on Σψ_t for squared loss on [0, 1], where each action is within its error of the mean."""
    return 2 * rates * np.sum(errors**2) / (2 - rates)
