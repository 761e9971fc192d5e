"""Mixtures of Student's t or of Normal distributions, worked out in NumPy so that nothing is compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpyro.distributions as dist
from scipy.special import betaln, ndtr, ndtri, stdtr

from hpregret.forecasts import components
from hpregret.sequences.arrays import Arrays

_CELLS_AT_ONCE = 2**15
_MOST_ITERATIONS = 1200


class _Students(components.Kind):
    """The leaves are "loc", "scale" and, unless they are Normal, "df", which for a mean or a quantile is at least 2.

    A scale of 0 is a sure value. It has no density, so its round is not scored.
    """

    def __init__(self, family: type) -> None:
        self.family, self.atom_count = family, 0
        self.has_cdf = self.has_mean = self.has_capped_mean = True

    def average(self, quantity: Callable, leaves: Arrays, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
        size = max(_CELLS_AT_ONCE // (weights.shape[1] * points.shape[1]), 1)
        found = np.empty(points.shape)
        for rows in (slice(start, start + size) for start in range(0, len(points), size)):
            own = {name: leaf[rows, None] for name, leaf in leaves.items()}
            with np.errstate(all="ignore"):
                found[rows] = _average(quantity, weights[rows, None], points[rows, :, None], **own)
        return found

    def quantile(self, leaves: Arrays, weights: np.ndarray, level: float) -> np.ndarray:
        """The bracket is from the heaviest tails that a component can have."""
        loc, scale = leaves["loc"], leaves["scale"]
        reach = abs(2 * level - 1) / np.sqrt(2 * level * (1 - level)) * scale
        low, high = np.fmin.reduce(loc - reach, axis=1), np.fmax.reduce(loc + reach, axis=1)
        heaviest = np.nan_to_num(weights).argmax(axis=1)
        found = np.where(np.isnan(weights[:, 0]), np.nan, (loc + ndtri(level) * scale)[np.arange(len(loc)), heaviest])

        def at(rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            given = {name: leaf[rows] for name, leaf in leaves.items()}, weights[rows], points[:, None]
            return self.average(components.cdf, *given)[:, 0], np.exp(
                self.average(components.log_density, *given)[:, 0]
            )

        return solved(at, np.full(len(found), level), found, low, high)


def solved(at: Callable, levels: np.ndarray, found: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Quantiles by Newton's method, from guesses within brackets. `at` gives some rows' CDFs and densities."""
    rows = np.flatnonzero((low < high) & ~np.isnan(found))
    for _ in range(_MOST_ITERATIONS):
        if not len(rows):
            break
        now, level = found[rows], levels[rows]
        with np.errstate(all="ignore"):
            chance, density = at(rows, now)
            excess = chance - level
            step = now - excess / density
        low[rows], high[rows] = np.where(excess < 0, now, low[rows]), np.where(excess > 0, now, high[rows])
        is_newton = ((low[rows] < step) & (step < high[rows])) | (step == now)
        found[rows] = np.where(is_newton, step, (low[rows] + high[rows]) / 2)
        # A step squares the error, so one from this near ends at rounding error.
        is_near = is_newton & (abs(excess) < 1e-7 * np.minimum(level, 1 - level))
        rows = rows[~is_near & (abs(found[rows] - now) > 2 * abs(np.spacing(now)))]
    return found


def _average(quantity: Callable, weights: Any, points: Any, loc: Any, scale: Any, df: Any = None) -> np.ndarray:
    if quantity is components.mean:
        return (weights * loc).sum(axis=2)
    z = (points - loc) / scale
    if quantity in (components.log_density, components.log_spread):
        logs = standard_log_density(z, df) + np.log(weights / scale)
        peak = logs.max(axis=2, keepdims=True).clip(min=-1e300)
        return peak[..., 0] + np.log(np.exp(logs - peak, out=logs).sum(axis=2))
    below = ndtr(z) if df is None else stdtr(df, z)
    if quantity is components.cdf:
        return (weights * np.where(scale > 0, below, points >= loc)).sum(axis=2)
    assert quantity is components.capped_mean
    spread = np.exp(standard_log_density(z, df)) * (1 if df is None else (df + z * z) / (df - 1))
    return (weights * np.where(scale > 0, points - scale * (z * below + spread), np.minimum(loc, points))).sum(axis=2)


def standard_log_density(z: np.ndarray, df: np.ndarray | None) -> np.ndarray:
    if df is None:
        return -(z * z + np.log(2 * np.pi)) / 2
    return -betaln(df / 2, 0.5) - (np.log(df) + (df + 1) * np.log1p(z * z / df)) / 2


STUDENT, NORMAL = _Students(dist.StudentT), _Students(dist.Normal)
