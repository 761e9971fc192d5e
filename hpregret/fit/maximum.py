"""The largest likelihood that a model can give the data, found by search and believed only when corroborated.

Each search starts from prior draws of its own. It takes turns between following the gradient and trying many
values of one coordinate at a time, which finds the change points and frequencies that a gradient cannot.
"""

import hashlib
from typing import NamedTuple

import jax
import numpy as np

from hpregret.fit.ascent import ascend
from hpregret.fit.landscape import STARTS, Landscape
from hpregret.processes.target import Target

_MOST_SEARCHES = 64
_MOST_TURNS = 6
# Values tried along a coordinate: at first, where its gradient is blind, and at most.
_FEWEST_VALUES, _BLIND_VALUES, _MOST_VALUES = 16, 512, 2**16
# Rounds × points. A line stays below the first, and no new searches start after the second.
_LINE_WORK, _TOTAL_WORK = 2**24, 2**30
_SPIKE_NATS = 12.0
_KEPT_SEARCHES = 8


class _Quorum(NamedTuple):
    """What it takes to believe a top, unless the whole first wave of searches reaches it."""

    searches: int
    share: float


# In nats. Peaks of noise are all about as high, so where there are many peaks, near is not enough.
_SAME_TOP, _NEAR_TOP, _WIDEST_TOP = 0.05, 0.5, 2.0
# By the number of rugged coordinates. With two, the truth may lie on no line through a lesser top, and an early
# agreement may be on a decoy.
_QUORUMS = _Quorum(32, 1 / 8), _Quorum(16, 1 / 4), _Quorum(_MOST_SEARCHES, 1 / 4)
_JOINT_VALUES = 4096
_FEW_PEAKS = 6


class Maximum(NamedTuple):
    point: np.ndarray
    log_likelihood: float
    # Why this may not be the maximum, if there is any sign of that.
    doubt: str | None


def maximise(target: Target, covered: np.ndarray, known: list[np.ndarray]) -> Maximum:
    """`known` holds sets of points that others have found likely. They can raise the top, but never vouch for it."""
    data, weights = target.weighted_rows(covered)
    # The searches depend on the model and data alone, so runs on other engines can share them.
    key = hashlib.sha256(b"".join(array.tobytes() for array in [weights, *jax.tree.leaves(data)])).digest()
    kept = target.program.searches
    kept[key] = search = kept.pop(key, None) or _Search(
        Landscape(target.program, data, weights, np.random.default_rng(0))
    )
    if len(kept) > _KEPT_SEARCHES:
        del kept[next(iter(kept))]
    return search.maximum(known)


class _Search:
    def __init__(self, landscape: Landscape) -> None:
        self.landscape, draws = landscape, landscape.draws
        self.counts = np.full(draws.shape[1], _FEWEST_VALUES)
        self.is_resolved, self.has_only_steps = True, True
        # The best of each search's own draws.
        self.starts = np.empty((0, draws.shape[1]))
        # For each wave of searches, where they ended, and their log-likelihoods.
        self.waves: list[tuple[np.ndarray, np.ndarray]] = []
        self._survey(draws[-2:])
        self.rugged = np.flatnonzero(self.counts > _FEWEST_VALUES)

    def maximum(self, known: list[np.ndarray]) -> Maximum:
        rivals, quorum = self._ascend_from(known), _QUORUMS[min(len(self.rugged), 2)]
        for waves in range(1, _MOST_SEARCHES // STARTS + 1):
            if waves > len(self.waves):
                if self.waves and (not self.is_resolved or (waves > 2 and self.landscape.work > _TOTAL_WORK)):
                    break
                self.waves.append(self._wave())
            points, log_likelihoods = (
                np.concatenate(arrays) for arrays in zip(*self.waves[:waves], *rivals, strict=True)
            )
            point, top, searches = points[log_likelihoods.argmax()], float(log_likelihoods.max()), waves * STARTS
            agreeing = int((log_likelihoods[:searches] >= top - self._tolerance(searches)).sum())
            if top == -np.inf:
                continue
            # A scale that shrinks onto a data point stops only at rounding error, far above any honest density.
            peaks = self.landscape.peak_densities(np.vstack([point, self.starts[: STARTS - 1]]))
            if top == np.inf or peaks[0] > np.nanmax([0, *peaks[1:]]) + _SPIKE_NATS:
                return Maximum(point, top, "the model's likelihood is unbounded on these data")
            has_quorum = searches >= quorum.searches and agreeing >= quorum.share * searches
            if self.is_resolved and (agreeing == searches or has_quorum):
                return Maximum(point, top, None)
        if top == -np.inf:
            return Maximum(point, top, "no parameters were found that allow these data")
        if not self.is_resolved:
            return Maximum(
                point, top, "the model's likelihood is too rugged to search: it has peaks at every scale tried"
            )
        doubt = f"{agreeing} of {searches} independent searches reached the highest likelihood found, which is too few"
        return Maximum(point, top, doubt)

    def _tolerance(self, searches: int) -> float:
        """How many nats below the top a search may end, and still agree with it."""
        if searches == STARTS or not self.has_only_steps:
            return _SAME_TOP
        if searches < _MOST_SEARCHES or len(self.rugged):
            return _NEAR_TOP
        # A barely identified model has a few tops close together. The truth lies half a nat a parameter below the
        # highest, on average, so a doubt of half that seldom matters.
        return float(np.clip(len(self.counts) / 4, _NEAR_TOP, _WIDEST_TOP))

    def _ascend_from(self, known: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        best = [points[np.argsort(-self.landscape.log_likelihoods(points))[:2]] for points in known]
        return [ascend(self.landscape.gradients, np.concatenate(best), self.landscape.scale)] if best else []

    def _survey(self, points: np.ndarray) -> None:
        """Find how many values each coordinate needs, so that halving their spacing shows no new peaks."""
        most = min(max(_LINE_WORK // self.landscape.rounds, 2 * _BLIND_VALUES), _MOST_VALUES)
        for coordinate, count in enumerate(self.counts):
            count *= 4
            while True:
                log_likelihoods = self.landscape.along(
                    points, coordinate, self.landscape.prior_values(coordinate, 2, count)
                )
                fine, coarse = _peaks(log_likelihoods), _peaks(log_likelihoods[:, ::2])
                # Steps, and flats that could hide a narrow peak, repeat a log-likelihood exactly.
                is_blind = (
                    np.mean((log_likelihoods[:, 1:] == log_likelihoods[:, :-1]) & np.isfinite(log_likelihoods[:, 1:]))
                    > 0.25
                )
                is_settled = fine <= 1.2 * coarse + 2 and not (is_blind and count < 2 * _BLIND_VALUES)
                if is_settled or count >= most:
                    break
                count *= 2
            self.is_resolved &= is_settled
            self.has_only_steps &= is_blind or fine <= _FEW_PEAKS
            is_idle = (log_likelihoods == log_likelihoods[:, :1]).all()
            self.counts[coordinate] = count // 2 if (is_blind or fine > _FEW_PEAKS) and not is_idle else _FEWEST_VALUES

    def _wave(self) -> tuple[np.ndarray, np.ndarray]:
        landscape, first = self.landscape, len(self.starts)
        draws = landscape.draws[first * 16 : (first + STARTS) * 16].reshape(STARTS, 16, -1)
        log_likelihoods = landscape.log_likelihoods(draws)
        points, log_likelihoods = draws[np.arange(STARTS), log_likelihoods.argmax(axis=1)], log_likelihoods.max(axis=1)
        self.starts = np.concatenate([self.starts, points])
        moving = np.arange(STARTS)
        if len(self.rugged) > 1 and self.is_resolved:
            self._redraw_rugged(points, log_likelihoods)
        self._sweep(points, log_likelihoods, moving, self.rugged)
        for _ in range(_MOST_TURNS if self.is_resolved else 1):
            points[moving], log_likelihoods[moving] = ascend(landscape.gradients, points[moving], landscape.scale)
            before = log_likelihoods.copy()
            self._sweep(points, log_likelihoods, moving, np.arange(len(self.counts)))
            moving = np.flatnonzero(log_likelihoods > before + _SAME_TOP / 10)
            if not len(moving):
                break
        return points, log_likelihoods

    def _redraw_rugged(self, points: np.ndarray, log_likelihoods: np.ndarray) -> None:
        """Move each row, in place, to the best of many draws of all the rugged coordinates together."""
        landscape = self.landscape
        for row, point in enumerate(points):
            tried = np.tile(point, (_JOINT_VALUES, 1))
            for coordinate in self.rugged.tolist():
                tried[1:, coordinate] = landscape.rng.permutation(
                    landscape.prior_values(coordinate, 1, len(tried) - 1)[0]
                )
            found = landscape.log_likelihoods(tried)
            points[row], log_likelihoods[row] = tried[found.argmax()], found.max()

    def _sweep(
        self, points: np.ndarray, log_likelihoods: np.ndarray, rows: np.ndarray, coordinates: np.ndarray
    ) -> None:
        """Move these rows, in place, to the best values found along each coordinate in turn."""
        for coordinate in coordinates:
            count = self.counts[coordinate]
            values = self.landscape.prior_values(coordinate, len(rows), count)
            found = self.landscape.along(points[rows], coordinate, values)
            # A value may have landed on the flank of a narrow peak, or short of a cliff, so close in on the best.
            has_cliff = int(np.isneginf(found).any())
            for kept in (8, 4, 2) if count > _FEWEST_VALUES else (1,) * 6 * has_cliff:
                closer = _between_neighbours(values, np.argsort(-found, axis=1)[:, :kept])
                values = np.concatenate([values, closer], axis=1)
                found = np.concatenate([found, self.landscape.along(points[rows], coordinate, closer)], axis=1)
                values, found = (np.take_along_axis(x, np.argsort(values, axis=1), 1) for x in (values, found))
            better = found.max(axis=1) > log_likelihoods[rows]
            points[rows[better], coordinate] = values[better, found[better].argmax(axis=1)]
            log_likelihoods[rows[better]] = found[better].max(axis=1)


def _between_neighbours(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    low, high = (np.take_along_axis(values, (columns + side).clip(0, values.shape[1] - 1), 1) for side in (-1, 1))
    return np.linspace(low, high, 10, axis=2)[..., 1:-1].reshape(len(values), -1)


def _peaks(log_likelihoods: np.ndarray) -> int:
    """How often the lines turn from rising to falling, by more than rounding error."""
    log_likelihoods = log_likelihoods.clip(-1e300, 1e300)
    steps = np.diff(log_likelihoods, axis=1)
    signs = np.sign(steps) * (abs(steps) > 1e-3 + 1e-9 * abs(log_likelihoods[:, 1:]))
    return sum(int((np.diff(row[row != 0]) < 0).sum()) for row in signs)
