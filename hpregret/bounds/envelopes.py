"""Bounds on the average regret Δ of a learner that acts on Q while the truth is P, for losses in [0, L].

Numbers refer to Frey, Manton and Zhu (2026). Each function returns the formula's value, even where it
exceeds L and so says nothing. Arguments broadcast.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_TAKES = {
    "tv": ("numbers from 0 to 1", lambda x: (x >= 0) & (x <= 1 + 1e-9)),
    "divergence": ("numbers that are not negative", lambda x: x >= 0),
    "redundancy": ("numbers that are not negative", lambda x: x >= 0),
    "horizon": ("numbers of rounds, at least 1", lambda x: (x >= 1) & (x < np.inf)),
    "delta": ("probabilities above 0 and at most 1", lambda x: (x > 0) & (x <= 1)),
    "loss_range": ("finite numbers that are not negative", lambda x: (x >= 0) & (x < np.inf)),
}


def _checked(**arguments: ArrayLike) -> list[np.ndarray]:
    arrays = []
    for name, value in arguments.items():
        takes, allowed = _TAKES[name]
        try:
            arrays.append(np.asarray(value, dtype=np.float64))
        except (TypeError, ValueError):
            raise ValueError(f"{name} takes {takes}, not {value!r}.") from None
        if not allowed(arrays[-1]).all():
            raise ValueError(f"{name} takes {takes}, not {arrays[-1][~allowed(arrays[-1])].flat[0]}.")
    return arrays


def _fluctuation(horizon: np.ndarray, delta: np.ndarray) -> np.ndarray:
    """The Azuma-Hoeffding term of Lemma 2, for L = 1."""
    return np.sqrt(8 * -np.log(delta) / horizon)


def expected_tv(*, tv: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """EΔ ≤ 2 L V_T: Theorem 3, with the factor of 2 that the printed statement lacks. `tv` is V_T, (8)."""
    tv, loss_range = _checked(tv=tv, loss_range=loss_range)
    return 2 * loss_range * tv


def expected_kl(*, divergence: ArrayLike, horizon: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """EΔ ≤ L √(2 D / T): Corollary 1, corrected likewise. `divergence` is D(P‖Q) over the whole horizon."""
    divergence, horizon, loss_range = _checked(divergence=divergence, horizon=horizon, loss_range=loss_range)
    return loss_range * np.sqrt(2 * divergence / horizon)


def pathwise(*, tv: ArrayLike, horizon: ArrayLike, delta: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """Δ < 2 L V̂_T + 2√2 L √(log(1/δ) / T) with probability 1 − δ: Lemma 2. `tv` is the run's own V̂_T, (7)."""
    tv, horizon, delta, loss_range = _checked(tv=tv, horizon=horizon, delta=delta, loss_range=loss_range)
    return loss_range * (2 * tv + _fluctuation(horizon, delta))


def tail_tv(*, tv: ArrayLike, horizon: ArrayLike, delta: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """Δ < 4 L V_T / δ + 2√2 L √(log(2/δ) / T) with probability 1 − δ: (17)."""
    tv, horizon, delta, loss_range = _checked(tv=tv, horizon=horizon, delta=delta, loss_range=loss_range)
    return loss_range * (4 * tv / delta + _fluctuation(horizon, delta / 2))


def tail_kl(*, divergence: ArrayLike, horizon: ArrayLike, delta: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """Δ < 2 L √(D / (T δ)) + 2√2 L √(log(2/δ) / T) with probability 1 − δ: (18)."""
    divergence, horizon, delta, loss_range = _checked(
        divergence=divergence, horizon=horizon, delta=delta, loss_range=loss_range
    )
    return loss_range * (2 * np.sqrt(divergence / (horizon * delta)) + _fluctuation(horizon, delta / 2))


def tail_redundancy(*, redundancy: ArrayLike, horizon: ArrayLike, delta: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """Δ ≤ L √(2 (R_T + log(1/δ)) / T) with probability 1 − δ, if log P − log Q ≤ R_T on every sequence.

    >>> round(float(tail_redundancy(redundancy=38.7, horizon=1000, delta=0.05)), 3)
    0.289
    """
    redundancy, horizon, delta, loss_range = _checked(
        redundancy=redundancy, horizon=horizon, delta=delta, loss_range=loss_range
    )
    return loss_range * np.sqrt(2 * (redundancy - np.log(delta)) / horizon)
