"""Forecasts of quantities that may be counts, or have a floor, worked out in NumPy so that nothing is compiled.

A component is Student's t, of the outcome or of its log, or else a negative binomial. Its `form` says which, and
whether it is rounded to a whole number, and censored at the floor. All is measured from the floor.
"""

import functools
from collections.abc import Callable
from enum import IntFlag
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy.special import betainc, betaln, ndtri, stdtr

from hpregret.forecasts import components
from hpregret.forecasts.base import Support
from hpregret.forecasts.students import solved, standard_log_density
from hpregret.sequences.arrays import Arrays

# The share of the probability below a floor that stays there, so that a first outcome below it has a finite score.
ESCAPE = 1e-3
_NEGLIGIBLE = 1e-12
_CELLS_AT_ONCE = 2**16
# For means: points of a standard t, which reach far into its tails.
_SPACING = np.linspace(-7, 7, 96)
_NODES, _WIDTHS = np.sinh(_SPACING) / 2, np.cosh(_SPACING)


class Form(IntFlag):
    LOG = 1
    # `loc` is the mean, and `scale` the variance over the mean.
    COUNT = 2
    WHOLE = 4
    FLOOR = 8
    # A forecast that is too much of a guess to be scored.
    UNSCORED = 16


def from_logs(logs: np.ndarray, top: np.ndarray) -> np.ndarray:
    """The exponential, continued beyond `top` by its tangent. Without that, Student's t on logs has no mean."""
    return np.exp(np.minimum(logs, top)) * (1 + np.maximum(logs - top, 0))


class _Cells(NamedTuple):
    """Some components, before any rounding or censoring. A count's chance is spread over its unit interval."""

    form: np.ndarray
    df: np.ndarray
    loc: np.ndarray
    scale: np.ndarray
    top: np.ndarray

    def has(self, flag: Form) -> np.ndarray:
        return self.form & flag.value > 0

    def at(self, index: np.ndarray | tuple[np.ndarray, ...]) -> "_Cells":
        return _Cells(*(leaf[index] for leaf in self))

    def standard(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The point of a standard t, and how much the outcome moves with it."""
        is_log, near = self.has(Form.LOG), np.clip(x, 0, top := np.exp(self.top))
        logs = np.log(near) + np.maximum(x / top - 1, 0)
        distance = np.where(is_log, logs, x) - self.loc
        z = np.where(self.scale > 0, distance / self.scale, np.where(distance < 0, -np.inf, np.inf))
        return z, self.scale * np.where(is_log, near, 1)

    def tail(self, x: np.ndarray, is_upper: np.ndarray | bool = False) -> np.ndarray:
        found, is_count, is_upper = np.empty(len(x)), self.has(Form.COUNT), np.broadcast_to(is_upper, x.shape)
        z = self.standard(x)[0]
        found[~is_count] = stdtr(self.df[~is_count], np.where(is_upper, -z, z)[~is_count])
        if is_count.any():
            ratio, upper, ends = self.scale[is_count], is_upper[is_count], np.maximum(x[is_count] + 0.5, 1e-300)
            shape = self.loc[is_count] / (ratio - 1)
            given = np.where(upper, [ends, shape, 1 - 1 / ratio], [shape, ends, 1 / ratio])
            found[is_count] = betainc(*given)
        return found

    def log_density(self, x: np.ndarray) -> np.ndarray:
        z, stretch = self.standard(x)
        found = np.where(stretch > 0, standard_log_density(z.clip(-1e150, 1e150), self.df) - np.log(stretch), -np.inf)
        if (is_count := self.has(Form.COUNT)).any():
            ratio, count = self.scale[is_count], x[is_count]
            shape = self.loc[is_count] / (ratio - 1)
            logs = (
                count * np.log1p(-1 / ratio) - shape * np.log(ratio) - betaln(shape, count + 1) - np.log(shape + count)
            )
            found[is_count] = np.where(count > -0.5, np.nan_to_num(logs, nan=-np.inf), -np.inf)
        return found

    def cdf(self, x: np.ndarray) -> np.ndarray:
        below = self.tail(np.where(self.has(Form.WHOLE), np.floor(x) + 0.5, x))
        return below * np.where(self.has(Form.FLOOR) & (x < 0), ESCAPE, 1)

    def log_score(self, x: np.ndarray) -> np.ndarray:
        """The log chance of a whole number or of the floor, and the log density of anything else."""
        x = np.where(is_whole := self.has(Form.WHOLE), np.round(x), x)
        found, has_floor = self.log_density(x), self.has(Form.FLOOR)
        if (is_cell := is_whole & ~self.has(Form.COUNT)).any():
            own, middle = self.at(is_cell), x[is_cell]
            is_upper = own.standard(middle)[0] > 0
            ends = own.tail(middle + 0.5, is_upper), own.tail(middle - 0.5, is_upper)
            # Where the difference is lost to rounding, the density is as good as level across the cell.
            is_lost = (chance := abs(ends[0] - ends[1])) <= 1e-6 * ends[0]
            found[is_cell] = np.where(is_lost, found[is_cell], np.log(chance))
        if (is_floor := has_floor & (x == 0)).any():
            own, half = self.at(is_floor), is_whole[is_floor] / 2
            found[is_floor] = np.log(own.tail(half) - ESCAPE * own.tail(-half - 1e-300))
        return np.where(self.has(Form.UNSCORED), np.nan, found + np.log(ESCAPE) * (has_floor & (x < 0)))

    def mean(self, _: np.ndarray) -> np.ndarray:
        """By quadrature, leaving out what escapes the floor."""
        found, is_t = self.loc.copy(), ~self.has(Form.COUNT) & (self.scale > 0) & (self.form > 0)
        own = _Cells(*(leaf[is_t, None] for leaf in self))
        weights = _WIDTHS * np.exp(-(own.df + 1) / 2 * np.log1p(_NODES**2 / own.df))
        values, is_log = own.loc + own.scale * _NODES, own.has(Form.LOG)[:, 0]
        values[is_log] = from_logs(values[is_log], own.top[is_log])
        # Rounding moves the mean only of what is narrow, and would make the quadrature rough.
        is_narrow = values[:, 60:61] - values[:, 35:36] < 4
        values = np.where(own.has(Form.WHOLE) & is_narrow, np.round(values), values)
        values = np.maximum(values, np.where(own.has(Form.FLOOR), 0, -np.inf))
        found[is_t] = (weights * values).sum(axis=1) / weights.sum(axis=1)
        return found


class Quantities(components.Kind):
    def __init__(self, floor: float) -> None:
        self.floor, self.family, self.atom_count = floor, dist.Distribution, 0
        self.has_cdf = self.has_mean = True
        self.has_capped_mean = False

    def average(self, quantity: Callable, leaves: Arrays, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
        is_log = quantity in (components.log_density, components.log_spread)
        each = _Cells.log_score if is_log else {components.cdf: _Cells.cdf, components.mean: _Cells.mean}[quantity]
        found = np.empty(points.shape)
        size = max(_CELLS_AT_ONCE // (weights.shape[1] * (points.shape[1] + 31 * (quantity is components.mean))), 1)
        for span in (slice(start, start + size) for start in range(0, len(points), size)):
            shape = (*points[span].shape, weights.shape[1])
            is_used = (weights[span, None] > _NEGLIGIBLE * (not is_log)) & ~np.isnan(points[span, :, None])
            rows, columns, parts = np.nonzero(is_used)
            values = np.full(shape, -np.inf if is_log else 0.0)
            with np.errstate(all="ignore"):
                cells = _Cells(*(leaves[name][span][rows, parts] for name in _Cells._fields))
                own, shares = each(cells, points[span][rows, columns] - self.floor), weights[span][rows, parts]
                values[rows, columns, parts] = own + np.log(shares) if is_log else own * shares
                found[span] = np.logaddexp.reduce(values, axis=2) if is_log else values.sum(axis=2)
        found += self.floor * weights.sum(axis=1, keepdims=True) * (quantity is components.mean)
        return np.where(np.isnan(points), np.nan, found)

    def supports(self, leaves: Arrays) -> Support:
        form = leaves["form"][:, 0]
        return Support(form & Form.WHOLE.value > 0, np.where(form & Form.FLOOR.value, self.floor, -np.inf), np.inf)

    def quantile(self, leaves: Arrays, weights: np.ndarray, level: float) -> np.ndarray:
        """That of the mixture before it is rounded and censored, rounded and censored."""
        cells, is_used = _Cells(*(leaves[name] for name in _Cells._fields)), weights > _NEGLIGIBLE

        def at(rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, ...]:
            numbers, parts = np.nonzero(is_used[rows])
            own, x, shares = cells.at((rows[numbers], parts)), points[numbers], weights[rows[numbers], parts]
            return tuple(np.bincount(numbers, shares * y, len(rows)) for y in (own.tail(x), np.exp(own.log_density(x))))

        (is_whole, floors, _), levels = self.supports(leaves), np.full(len(weights), level)
        with np.errstate(all="ignore"):
            reach = abs(2 * level - 1) / np.sqrt(2 * level * (1 - level))
            far = np.sqrt(1 / min(level, 1 - level)) / ESCAPE**0.5
            low, high = (np.where(is_used, _points(cells, sign * (reach + far)), np.nan) for sign in (-1, 1))
            low, high = np.fmin.reduce(low, axis=1), np.fmax.reduce(high, axis=1)
            found = _points(cells, ndtri(level))[np.arange(len(low)), np.nan_to_num(weights).argmax(axis=1)]
            rows = np.flatnonzero(np.isfinite(floors) & is_used.any(axis=1))
            half = is_whole[rows] / 2
            above = at(rows, half)[0] < level
            low[rows[above]], rows, half = half[above], rows[~above], half[~above]
            escapes = ESCAPE * at(rows, -half - 1e-300)[0] >= level
            levels[rows[escapes]] /= ESCAPE
            low[rows[~escapes]] = high[rows[~escapes]] = 0
        found = solved(at, levels, found.clip(low, high), low, high)
        return self.floor + np.where(is_whole, np.ceil(found - 0.5), found)


def _points(cells: _Cells, z: float) -> np.ndarray:
    """So many scales from each component's centre."""
    is_count = cells.has(Form.COUNT)
    points = cells.loc + z * np.where(is_count, np.sqrt(cells.loc * cells.scale) + 1 / 2, cells.scale)
    return np.where(cells.has(Form.LOG), from_logs(points, cells.top), points)


@functools.cache
def quantities(floor: float) -> Quantities:
    """Parts can be joined only if they have the same kind."""
    return Quantities(floor)
