"""Forecasts of counts and real values: weighted mixtures of the model's own distributions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import numpyro.distributions as dist
from scipy.optimize import elementwise
from scipy.special import ndtr

from hpregret.forecasts import components
from hpregret.forecasts.base import Forecast
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.spaces import Numbers

# A run keeps this many components of each round's forecast, for quantiles and calibration.
KEPT_COMPONENTS = 256
_QUADRATURE_CELLS = 128


class Part(NamedTuple):
    """Components of one kind. Leaves and weights have shape (rounds, components, ...)."""

    kind: components.Kind
    leaves: tuple[np.ndarray, ...]
    weights: np.ndarray

    def rows(self, index: np.ndarray) -> "Part":
        return Part(self.kind, tuple(leaf[index] for leaf in self.leaves), self.weights[index])

    def thinned(self) -> "Part":
        """Equally weighted components, one from each slice of the weight in order of the first parameter."""
        rounds, count = self.weights.shape
        if count <= KEPT_COMPONENTS:
            return self
        varied = (leaf for leaf in self.leaves if (leaf[:, 0] != leaf[:, -1]).any())
        order = np.argsort(next(varied, self.leaves[0]).reshape(rounds, count, -1)[..., 0], axis=1)
        totals = np.cumsum(np.nan_to_num(np.take_along_axis(self.weights, order, axis=1)), axis=1)
        slices = (np.arange(KEPT_COMPONENTS) + 0.5) / KEPT_COMPONENTS
        picks = np.stack(
            [row[np.searchsorted(total, slices * total[-1])] for row, total in zip(order, totals, strict=True)]
        )
        weights = self.weights.sum(axis=1, keepdims=True) / KEPT_COMPONENTS
        leaves = tuple(leaf[np.arange(rounds)[:, None], picks] for leaf in self.leaves)
        return Part(self.kind, leaves, np.broadcast_to(weights, picks.shape))


@dataclass
class Blend(Forecast):
    space: Numbers
    parts: tuple[Part, ...]
    # The means of the full mixtures, where the parts have been thinned.
    means: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.parts[0].weights)

    @property
    def made(self) -> np.ndarray:
        return np.all([~np.isnan(part.weights[:, 0]) for part in self.parts], axis=0)

    def _average(self, quantity: Callable, points: np.ndarray) -> np.ndarray:
        total = np.sum([part.kind.average(quantity, part.leaves, part.weights, points) for part in self.parts], axis=0)
        return np.where(self.made[:, None], total, np.nan)

    def _log_densities(self, points: np.ndarray) -> np.ndarray:
        logs = [part.kind.log_average(part.leaves, part.weights, points) for part in self.parts]
        return np.where(self.made[:, None] & ~np.isnan(points), np.logaddexp.reduce(logs), np.nan)

    def log_density(self, outcomes: np.ndarray) -> np.ndarray:
        return self._log_densities(outcomes[:, None])[:, 0]

    def mean(self) -> np.ndarray:
        if all(part.kind.has_mean(part.leaves) for part in self.parts):
            return self._stated_means()
        points, masses = self._quadrature()
        return (masses * points).sum(axis=1)

    def _stated_means(self) -> np.ndarray:
        """NaN where NumPyro's distribution states no mean."""
        if self.means is None:
            stated = all(part.kind.has_mean(part.leaves) for part in self.parts)
            origin = np.zeros((len(self), 1))
            self.means = (self._average(components.mean, origin) if stated else origin + np.nan)[:, 0]
        return self.means

    def cdf(self, points: np.ndarray) -> np.ndarray:
        return np.clip(self._average(components.cdf, points), 0, 1)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.stack([self._quantile(level) for level in levels], axis=1)

    def _quantile(self, level: float) -> np.ndarray:
        def excess(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
            subset = Blend(self.space, tuple(part.rows(rows.astype(int).ravel()) for part in self.parts))
            return subset.cdf(points.reshape(-1, 1)).reshape(points.shape) - level

        rows = np.arange(len(self))
        # A vague forecast's mean can lie far beyond its quantiles, so it is only a guess at the scale.
        guess = np.clip(np.nan_to_num(self._stated_means()), -1e4, 1e4)
        bracket = elementwise.bracket_root(excess, guess - 1, guess + 1, args=(rows,), factor=4, maxiter=200)
        tolerances = {"xatol": 0.25, "xrtol": 1e-15} if self.space.whole else {"xrtol": 1e-10, "xatol": 1e-300}
        root = elementwise.find_root(excess, bracket.bracket, args=(rows,), tolerances=tolerances)
        found = np.floor(np.where(root.f_x == 0, root.x, root.bracket[1])) if self.space.whole else root.x
        return np.where(root.success, found, np.nan)

    def clipped_mean(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        ends = np.tile([low, high], (len(self), 1))
        if all(part.kind.family is dist.Normal for part in self.parts):
            capped = self._average(components.normal_clipped_at, ends)
            return np.clip(low + capped[:, 1] - capped[:, 0], low, high), np.zeros(len(self))

        # The mean is low + ∫ P(Y > x) dx. The integrand falls, so each cell's two ends bracket its share.
        exact = self.space.whole and high - low <= _QUADRATURE_CELLS
        if exact:
            inner = np.tile(np.arange(np.floor(low), high), (len(self), 1))
        else:
            kept = self.with_arrays(self.arrays())
            bulk = np.clip(np.nan_to_num(kept.quantiles(np.array([1e-6, 1 - 1e-6])), nan=low), low, high)
            inner = np.linspace(bulk[:, 0], bulk[:, 1], _QUADRATURE_CELLS + 1, axis=1)
            inner = np.floor(inner) if self.space.whole else inner
        nodes = np.concatenate([ends[:, :1], np.clip(inner, low, high), ends[:, 1:]], axis=1)
        above, widths = 1 - self.cdf(nodes), np.diff(nodes, axis=1)
        most, least = above[:, :-1], above[:, 1:]
        if self.space.whole:
            least = np.where(np.ceil(nodes[:, 1:]) - np.floor(nodes[:, :-1]) <= 1, most, least)
        error = (abs(most - least) * widths).sum(axis=1) / 2
        # Whether the error is zero picks the certificate's form, so it must not depend on the data.
        return low + ((most + least) * widths).sum(axis=1) / 2, error if exact else np.maximum(error, 1e-12)

    def chances_around(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.nan_to_num(outcomes)[:, None] - [float(self.space.whole), 0]
        below, up_to = np.where(np.isnan(outcomes), np.nan, self.cdf(points).T)
        return below, up_to

    def _quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Points between each round's extreme quantiles, and their masses."""
        if self.space.whole:
            low, high = self.quantiles(np.array([1e-9, 1 - 1e-9])).T[..., None]
            points = low + np.ceil((high - low + 1) / _QUADRATURE_CELLS) * np.arange(_QUADRATURE_CELLS)
            masses = np.exp(self._log_densities(points))
        else:
            scores = np.linspace(-5.5, 5.5, 45)
            points = self.quantiles(ndtr(scores))
            masses = np.broadcast_to(np.exp(-(scores**2) / 2), points.shape)
        return points, masses / masses.sum(axis=1, keepdims=True)

    def distances_to(self, other: Self) -> tuple[np.ndarray, np.ndarray]:
        points, masses = self._quadrature()
        with np.errstate(invalid="ignore", over="ignore"):
            log_ratio = np.where(masses > 0, self._log_densities(points) - other._log_densities(points), 0)
            tv = (masses * np.maximum(-np.expm1(-log_ratio), 0)).sum(axis=1)
            return tv, np.maximum((masses * log_ratio).sum(axis=1), 0)

    @classmethod
    def mix(cls, forecasts: Sequence[Self], weights: np.ndarray) -> Self:
        parts = tuple(
            part._replace(weights=part.weights * weights[:, column, None])
            for column, forecast in enumerate(forecasts)
            for part in forecast.parts
        )
        return cls(forecasts[0].space, parts)

    def arrays(self) -> Arrays:
        arrays = {"mean": self._stated_means()}
        for index, part in enumerate(part.thinned() for part in self.parts):
            arrays[f"{index}/weights"] = part.weights
            arrays |= {f"{index}/{number}": leaf for number, leaf in enumerate(part.leaves)}
        return arrays

    def with_arrays(self, arrays: Arrays) -> Self:
        parts = tuple(
            Part(
                part.kind,
                tuple(arrays[f"{index}/{number}"] for number in range(len(part.leaves))),
                arrays[f"{index}/weights"],
            )
            for index, part in enumerate(self.parts)
        )
        return type(self)(self.space, parts, arrays["mean"])
