"""The continuous ranked probability score: ∫ (F(x) − 1{y ≤ x})² dx, in the outcome's own units."""

import numpy as np

from hpregret.forecasts.mixtures import MixtureDensity

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(14)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2
_WHOLE_POINTS, _NARROW = 256, 20


def crps(forecast: MixtureDensity, outcomes: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """`quantiles` are each round's median between those at 5% and 95%, which place the quadrature."""
    known = np.where(np.isnan(outcomes), quantiles[:, 1], outcomes)
    # Where real numbers are rounded, the steps in the CDF matter only to a narrow forecast.
    are_whole = forecast.space.whole | (forecast.support.whole & (np.ptp(quantiles, axis=1) < _NARROW))
    scores = np.empty(len(known))
    for score, rows in ((_of_whole_numbers, are_whole), (_of_real_numbers, ~are_whole)):
        if rows.any():
            with np.errstate(invalid="ignore"):
                scores[rows] = score(
                    forecast if rows.all() else forecast.rows(np.flatnonzero(rows)), known[rows], *quantiles[rows].T
                )
    return np.where(np.isnan(outcomes), np.nan, scores)


def _of_real_numbers(
    forecast: MixtureDensity, y: np.ndarray, low: np.ndarray, median: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The score of the median itself, which is the two tails' squares; and what moving from there to y adds."""

    def tail(is_upper: np.ndarray, end: np.ndarray | float, power: int) -> np.ndarray:
        reach, scale = abs(end - median), np.where(is_upper, high - median, median - low)
        scale = np.where(scale > 0, scale, 1)[:, None]
        # With x = scale·u/(1 − u), any stretch of a tail is a short interval of u.
        top = 1 - scale / (scale + reach[:, None])
        u = top * _NODES
        below = forecast.cdf(median[:, None] + np.where(is_upper, 1, -1)[:, None] * scale * u / (1 - u))
        return (np.where(is_upper[:, None], 1 - below, below) ** power * top * scale / (1 - u) ** 2) @ _WEIGHTS

    space, upper = forecast.support, np.ones(len(y), bool)
    within = np.clip(y, space.low, space.high)
    return tail(upper, space.high, 2) + tail(~upper, space.low, 2) + abs(y - median) - 2 * tail(y > median, within, 1)


def _of_whole_numbers(
    forecast: MixtureDensity, y: np.ndarray, low: np.ndarray, _: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """A sum over the values. Where they are many, each of some stands for its neighbours."""
    first = np.maximum(low - 2 * (high - low) - 8, np.ceil(forecast.support.low))
    # An odd stride has a value at its very middle.
    lengths = high + 4 * (high - low) + 8 - first
    stride = np.ceil(lengths / _WHOLE_POINTS)[:, None] // 2 * 2 + 1
    edges = first[:, None] + stride * np.arange(_WHOLE_POINTS + 1)
    if forecast.space.whole:
        masses = np.exp(forecast.log_densities(edges[:, :-1] + (stride - 1) // 2)) * stride
        below = (np.cumsum(masses, axis=1) - masses * (stride - 1) / (2 * stride)).clip(max=1)
    else:
        # A point that is NaN costs nothing.
        below = np.nan_to_num(
            forecast.cdf(np.where(edges[:, :-1] <= (first + lengths)[:, None], edges[:, :-1], np.nan)), nan=1
        )
    before = (y[:, None] - edges[:, :-1]).clip(0, stride)
    outside = np.maximum(first - y, 0) + np.maximum(y - edges[:, -1], 0)
    return (below**2 * before + (1 - below) ** 2 * (stride - before)).sum(axis=1) + outside


def crps_of_draws(ordered: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The unbiased estimate from each row's sorted draws (Ferro 2014)."""
    count, errors = ordered.shape[1], ordered - outcomes[:, None]
    ranked = np.einsum("rn,n->r", errors, np.linspace(0, 1 / count, count))
    return 2 * (np.maximum(errors, 0, out=errors).mean(axis=1) - ranked)
