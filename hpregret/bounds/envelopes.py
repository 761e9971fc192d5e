"""Bounds on the average regret Δ of a learner that acts on Q while the truth is P, for losses in [0, L].

Numbers refer to Frey, Manton and Zhu (2026). Each function returns the formula's value, even where it
exceeds L and so says nothing. Arguments broadcast.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammainccinv, gammaln

_NOT_NEGATIVE = "numbers that are not negative", lambda x: x >= 0
_COUNTS = "whole numbers, at least 1", lambda x: (x >= 1) & (x < np.inf) & (x == np.floor(x))
_TAKES = {
    "tv": ("numbers from 0 to 1", lambda x: (x >= 0) & (x <= 1 + 1e-9)),
    "divergence": _NOT_NEGATIVE,
    "redundancy": _NOT_NEGATIVE,
    "contexts": _COUNTS,
    "states": _COUNTS,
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
    """EΔ ≤ 2 L V_T: Theorem 3, with the factor of 2 that the printed statement lacks.

    Args:
        tv: V_T of (8), the expected average total variation between the truth's forecasts and the learner's.
        loss_range: L, the largest loss less the smallest.

    >>> import hpregret as hp
    >>> float(hp.bounds.expected_tv(tv=0.05))
    0.1
    """
    tv, loss_range = _checked(tv=tv, loss_range=loss_range)
    return 2 * loss_range * tv


def expected_kl(*, divergence: ArrayLike, horizon: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """EΔ ≤ L √(2 D / T): Corollary 1, with the factor of 2 that the printed statement lacks.

    Args:
        divergence: D(P‖Q) over the whole horizon, in nats.
        horizon: T, the number of rounds.
        loss_range: L, the largest loss less the smallest.

    >>> import hpregret as hp
    >>> float(hp.bounds.expected_kl(divergence=5, horizon=1000))
    0.1
    """
    divergence, horizon, loss_range = _checked(divergence=divergence, horizon=horizon, loss_range=loss_range)
    return loss_range * np.sqrt(2 * divergence / horizon)


def pathwise(*, tv: ArrayLike, horizon: ArrayLike, delta: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """Δ < 2 L V̂_T + 2√2 L √(log(1/δ) / T) with probability 1 − δ: Lemma 2.

    Args:
        tv: V̂_T of (7), the run's own average total variation.
        horizon: T, the number of rounds.
        delta: δ, the chance that the guarantee may fail.
        loss_range: L, the largest loss less the smallest.

    >>> import hpregret as hp
    >>> round(float(hp.bounds.pathwise(tv=0.05, horizon=1000, delta=0.05)), 3)
    0.255
    """
    tv, horizon, delta, loss_range = _checked(tv=tv, horizon=horizon, delta=delta, loss_range=loss_range)
    return loss_range * (2 * tv + _fluctuation(horizon, delta))


def tail_tv(*, tv: ArrayLike, horizon: ArrayLike, delta: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """Δ < 4 L V_T / δ + 2√2 L √(log(2/δ) / T) with probability 1 − δ: (17).

    Args:
        tv: V_T of (8), the expected average total variation between the truth's forecasts and the learner's.
        horizon: T, the number of rounds.
        delta: δ, the chance that the guarantee may fail.
        loss_range: L, the largest loss less the smallest.

    >>> import hpregret as hp
    >>> round(float(hp.bounds.tail_tv(tv=0.0464, horizon=1000, delta=0.05)), 2)
    3.88
    """
    tv, horizon, delta, loss_range = _checked(tv=tv, horizon=horizon, delta=delta, loss_range=loss_range)
    return loss_range * (4 * tv / delta + _fluctuation(horizon, delta / 2))


def tail_kl(*, divergence: ArrayLike, horizon: ArrayLike, delta: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """Δ < 2 L √(D / (T δ)) + 2√2 L √(log(2/δ) / T) with probability 1 − δ: (18).

    Args:
        divergence: D(P‖Q) over the whole horizon, in nats.
        horizon: T, the number of rounds.
        delta: δ, the chance that the guarantee may fail.
        loss_range: L, the largest loss less the smallest.

    >>> import hpregret as hp
    >>> round(float(hp.bounds.tail_kl(divergence=14.8, horizon=1000, delta=0.05)), 2)
    1.26
    """
    divergence, horizon, delta, loss_range = _checked(
        divergence=divergence, horizon=horizon, delta=delta, loss_range=loss_range
    )
    return loss_range * (2 * np.sqrt(divergence / (horizon * delta)) + _fluctuation(horizon, delta / 2))


def tail_redundancy(*, redundancy: ArrayLike, horizon: ArrayLike, delta: ArrayLike, loss_range: ArrayLike = 1) -> Any:
    """Δ ≤ L √(2 (R_T + log(1/δ)) / T) with probability 1 − δ, if log P − log Q ≤ R_T on every sequence.

    Args:
        redundancy: R_T, as from `family.redundancy(horizon)`.
        horizon: T, the number of rounds.
        delta: δ, the chance that the guarantee may fail.
        loss_range: L, the largest loss less the smallest.

    >>> round(float(tail_redundancy(redundancy=38.7, horizon=1000, delta=0.05)), 3)
    0.289
    """
    redundancy, horizon, delta, loss_range = _checked(
        redundancy=redundancy, horizon=horizon, delta=delta, loss_range=loss_range
    )
    return loss_range * np.sqrt(2 * (redundancy - np.log(delta)) / horizon)


def tail_leader(*, contexts: ArrayLike, states: ArrayLike, horizon: ArrayLike, delta: ArrayLike) -> Any:
    """Δ ≤ √(2 (C log S! + log(1/δ)) / T) with probability 1 − δ. For two states it is (C + √(T G / 2)) / T if less.

    G is the 1 − δ quantile of Gamma(C, 1). It holds under the 0-1 loss for a learner that plays the commonest symbol so
    far in each context, as `Exact` does on `Markov`, if the truth is a chain on those contexts. With an unknown start,
    add order / T.

    Args:
        contexts: C, the number of contexts, which is S**order.
        states: S, the number of symbols.
        horizon: T, the number of rounds.
        delta: δ, the chance that the guarantee may fail.

    >>> round(float(tail_leader(contexts=8, states=2, horizon=1000, delta=0.05)), 4)
    0.0891
    """
    contexts, states, horizon, delta = _checked(contexts=contexts, states=states, horizon=horizon, delta=delta)
    reorderings = np.sqrt(2 * (contexts * gammaln(states + 1) - np.log(delta)) / horizon)
    crossings = (contexts + np.sqrt(horizon * gammainccinv(contexts, delta) / 2)) / horizon
    return np.fmin(reorderings, np.where(states == 2, crossings, np.inf))
