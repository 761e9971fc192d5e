"""A CDF and a mean from a density alone, by the trapezium rule on points that gather where they are needed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_POINTS_A_PASS = 512
_REFINEMENTS = 4
# How far out real values and whole numbers are tried. Formulas for counts lose their digits sooner.
_REACH = {False: 1e60, True: 1e12}


class Tabulated(NamedTuple):
    """For each round (axis 0), increasing points, with the density and the probability so far at each."""

    points: np.ndarray
    densities: np.ndarray
    totals: np.ndarray
    whole: bool

    def cdf(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        points = np.floor(points) if self.whole else points
        return np.stack([np.interp(x, self.points[r], self.totals[r], 0) for x, r in zip(points, rows, strict=True)])

    def mean(self) -> np.ndarray:
        """∫ x·density. It is infinite where one tail is too heavy, and NaN where both are."""
        shares = _cells(self.points, self.points * self.densities, self.whole)
        # A sum that still grows in the last sixth of the decades tried is taken to be infinite.
        far = _REACH[self.whole] ** (5 / 6)
        heavy = 1e-3 * abs(shares).sum(axis=1)
        left, right = (abs(shares * (side * self.points > far)).sum(axis=1) > heavy for side in (-1, 1))
        return np.select([left & right, left, right], [np.nan, -np.inf, np.inf], shares.sum(axis=1))


def tabulate(log_density: Callable[[np.ndarray], np.ndarray], anchors: np.ndarray, whole: bool) -> Tabulated:
    """`anchors` has, for each round, a few places near which the density may peak or end."""
    anchors = np.where(np.isfinite(anchors), anchors, 0)
    near = np.geomspace(1e-9, 1e9, max(_POINTS_A_PASS // anchors.shape[1] // 2, 32))
    around = (anchors[..., None] + np.concatenate([-near, [0], near])).reshape(len(anchors), -1)
    far = np.geomspace(1 if whole else 1e-60, _REACH[whole], _POINTS_A_PASS // 2)
    fresh = np.concatenate([around, np.tile([*-far, *far], (len(anchors), 1))], axis=1)
    points = logs = np.empty((len(anchors), 0))
    for refinement in range(_REFINEMENTS + 1):
        fresh = np.round(fresh) if whole else fresh
        padded = np.pad(fresh, ((0, 0), (0, -fresh.shape[1] % _POINTS_A_PASS)), "edge")
        found = [log_density(some) for some in np.split(padded, padded.shape[1] // _POINTS_A_PASS, axis=1)]
        points, logs = np.concatenate([points, padded], axis=1), np.concatenate([logs, *found], axis=1)
        order = np.argsort(points, axis=1)
        points, logs = np.take_along_axis(points, order, 1), np.take_along_axis(logs, order, 1)
        logs = np.where(np.isfinite(logs), logs, -np.inf)
        if refinement < _REFINEMENTS:
            fresh = np.stack([_where_needed(*row, whole) for row in zip(points, logs, strict=True)])
    densities = np.exp(logs)
    return Tabulated(points, densities, np.cumsum(_cells(points, densities, whole), axis=1), whole)


def _cells(points: np.ndarray, values: np.ndarray, whole: bool) -> np.ndarray:
    """The integral up to each point from the one before. For whole numbers it is the sum, and exact one apart."""
    widths = np.diff(points, axis=1, prepend=points[:, :1])
    rise = np.diff(values, axis=1, prepend=values[:, :1])
    return (values - rise / 2) * widths + (rise / 2 if whole else 0)


def _where_needed(points: np.ndarray, logs: np.ndarray, whole: bool) -> np.ndarray:
    """New points, shared among the cells by how much the probability and the mean could be wrong in each."""
    heights = np.exp(logs - max(logs.max(), -1e300))
    room = np.maximum(np.diff(points) - whole, 0)
    need = np.full(len(room), 1e-12)
    for values, power in ((heights, 1.0), ((points - points[heights.argmax()]) * heights, 0.3)):
        # A little for every cell that holds probability, since the top of a peak is flat.
        doubt = np.sqrt(room * (abs(np.diff(values)) + 1e-3 * abs(values[1:])))
        need += power * doubt / max(doubt.sum(), 1e-300)
    shares = np.cumsum(np.append(0, need))
    return np.interp((np.arange(_POINTS_A_PASS) + 0.5) / _POINTS_A_PASS * shares[-1], shares, points)
