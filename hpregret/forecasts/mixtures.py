"""Forecasts of counts and real values: weighted mixtures of the model's own distributions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import numpyro.distributions as dist
from scipy.optimize import elementwise
from scipy.special import ndtr

from hpregret.forecasts import components
from hpregret.forecasts.base import Forecast, Support
from hpregret.forecasts.gaussians import NormalWithGaps
from hpregret.forecasts.quantities import Quantities
from hpregret.forecasts.students import NORMAL, STUDENT
from hpregret.forecasts.tabulation import Tabulated, tabulate
from hpregret.sequences.arrays import Arrays, Tensor, joined, prefixed
from hpregret.sequences.spaces import Numbers

REAL_NUMBERS = Numbers(whole=False)
# A run keeps this many components of each round's forecast, for quantiles and calibration.
KEPT_COMPONENTS = 256
# Of a slice of the weight. With even weights the very middle is a tie, which rounding would decide.
MIDDLE = 0.5 - 1e-6
_QUADRATURE_CELLS = 128
# A table of the density is believed if it finds all but this much of the probability.
_LOST_PROBABILITY = 2e-3
_MOST_ANCHORS = 16
_CELLS_IN_CACHE = 2**15


class Part(NamedTuple):
    """Components of one kind. Leaves and weights have shape (rounds, components, ...)."""

    kind: components.Kind
    leaves: Arrays
    weights: np.ndarray

    def rows(self, index: np.ndarray) -> "Part":
        return Part(self.kind, {name: leaf[index] for name, leaf in self.leaves.items()}, self.weights[index])

    def picked(self, picks: np.ndarray, weights: np.ndarray) -> "Part":
        cells = picks + self.weights.shape[1] * np.arange(len(picks))[:, None]
        leaves = {name: leaf.reshape(-1, *leaf.shape[2:]).take(cells, axis=0) for name, leaf in self.leaves.items()}
        return Part(self.kind, leaves, np.broadcast_to(weights, picks.shape))

    def heaviest(self) -> "Part":
        return self.picked(np.nan_to_num(self.weights).argmax(axis=1)[:, None], np.ones(1))

    def thinned(self) -> "Part":
        if self.weights.shape[1] <= KEPT_COMPONENTS:
            return self
        # Paths that all begin from one state have one distribution at their first step.
        if all((leaf[:, 1] == leaf[:, 0]).all() and (leaf == leaf[:, :1]).all() for leaf in self.leaves.values()):
            return self.picked(np.zeros((len(self.weights), 1), int), self.weights.sum(axis=1, keepdims=True))
        return self.stratified(KEPT_COMPONENTS)

    def stratified(self, size: int) -> "Part":
        """Equally weighted components, one from each slice of the weight in order of the first parameter."""
        rounds, count = self.weights.shape
        varied = (leaf for leaf in by_importance(self.leaves) if (leaf[:, 0] != leaf[:, -1]).any())
        keys, slices = next(varied, self.weights).reshape(rounds, count, -1)[..., 0], (np.arange(size) + MIDDLE) / size
        picks, step = np.empty((rounds, size), np.intp), max(_CELLS_IN_CACHE // count, 1)
        for rows in (slice(first, first + step) for first in range(0, rounds, step)):
            order = _order_of(keys[rows])
            totals = self.weights[rows].take(order + count * np.arange(len(order))[:, None])
            totals[np.isnan(totals[:, 0])] = 0
            for pick, own, total in zip(picks[rows], order, np.cumsum(totals, axis=1, out=totals), strict=True):
                own.take(total.searchsorted(slices * total[-1]), out=pick)
        return self.picked(picks, self.weights.sum(axis=1, keepdims=True) / size)

    def average(self, quantity: Callable, points: np.ndarray) -> np.ndarray:
        is_normal = self.kind.family is not dist.StudentT and quantity in (components.mean, components.log_density)
        part = ((is_normal or quantity is components.cdf) and self.in_numpy()) or self
        return part.kind.average(quantity, part.leaves, part.weights, points)

    def in_numpy(self) -> "Part | None":
        """The same components, if they are Normal or Student's t. NumPy and SciPy are quicker with those."""
        if self.kind in (NORMAL, STUDENT):
            return self
        if type(self.kind) is not components.Kind or self.kind.family not in (
            dist.Normal,
            NormalWithGaps,
            dist.StudentT,
        ):
            return None
        own: Arrays = {
            name: self.leaves[name].reshape(self.weights.shape)
            for name in ("df", "loc", "scale")
            if name in self.leaves
        }
        if (is_idle := self.weights == 0).any():
            # A component of no weight may be no distribution at all.
            own = {name: np.where(is_idle, 2.0, leaf) for name, leaf in own.items()}
        return Part(STUDENT if "df" in own else NORMAL, own, self.weights)


def by_importance(leaves: Arrays) -> list[Tensor]:
    """The location first, since that moves the quantiles most."""
    return [leaves[name] for name in sorted(leaves, key=lambda name: ("loc" not in name, name))]


def _order_of(keys: np.ndarray) -> np.ndarray:
    """`argsort` of each row, in a third of the time: each key's last bits give way to its index, and it is sorted."""
    mask = (1 << (keys.shape[1] - 1).bit_length()) - 1
    packed = np.nan_to_num(keys.astype(np.float64), copy=False)
    bits = packed.view(np.int64)
    bits &= ~mask
    bits |= np.arange(keys.shape[1])
    packed.sort(axis=1)
    return np.bitwise_and(bits, mask, out=bits)


@dataclass
class MixtureDensity(Forecast):
    """CDFs and means come from closed forms where those can be trusted, and otherwise from the density."""

    space: Numbers
    parts: tuple[Part, ...]
    # The means of the full mixtures, where the parts have been thinned.
    means: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.parts[0].weights)

    @property
    def made(self) -> np.ndarray:
        return np.all([~np.isnan(part.weights[:, 0]) for part in self.parts], axis=0)

    @property
    def support(self) -> Support:
        kind, leaves, _ = self.parts[0]
        return kind.supports(leaves) if len(self.parts) == 1 and isinstance(kind, Quantities) else super().support

    def rows(self, index: np.ndarray) -> Self:
        return type(self)(self.space, tuple(part.rows(index) for part in self.parts))

    def only(self, made: np.ndarray) -> Self:
        parts = (part._replace(weights=np.where(made[:, None], part.weights, np.nan)) for part in self.parts)
        return self if made.all() else type(self)(self.space, tuple(parts))

    def in_numpy(self) -> "MixtureDensity":
        """With its Normal parts worked out in NumPy, which for forecasts that are used once is the quicker."""
        parts = (own if (own := part.in_numpy()) and own.kind is NORMAL else part for part in self.parts)
        return replace(self, parts=tuple(parts))

    def average(self, quantity: Callable, points: np.ndarray) -> np.ndarray:
        total = np.sum([part.average(quantity, points) for part in self.parts], axis=0)
        return np.where(self.made[:, None], total, np.nan)

    def log_densities(self, points: np.ndarray, quantity: Callable = components.log_density) -> np.ndarray:
        logs = [part.average(quantity, points) for part in self.parts]
        with np.errstate(invalid="ignore"):
            return np.where(self.made[:, None] & ~np.isnan(points), np.logaddexp.reduce(logs), np.nan)

    def log_density(self, outcomes: np.ndarray) -> np.ndarray:
        return self.log_densities(outcomes[:, None])[:, 0]

    def condensed(self, outcomes: np.ndarray) -> Self:
        kept = self.with_arrays(arrays := self.arrays())
        kept.latents, kept.scores_in_turn = self.latents, self.scores_in_turn
        kept.worked_out = {"log_scores": self.log_scores(outcomes), "mean": arrays["mean"]}
        return kept

    @cached_property
    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """The places (rounds, atoms) where a forecast of real values has a lump of probability, and its size."""
        places, chances = [np.zeros((len(self), 0))], [np.zeros((len(self), 0))]
        for part in (part for part in self.parts if part.kind.atom_count):
            numbers = np.tile(np.arange(part.kind.atom_count, dtype=float), (len(self), 1))
            places.append(part.heaviest().average(components.atom_place, numbers))
            chances.append(part.average(components.atom_chance, numbers))
        return np.concatenate(places, axis=1), np.concatenate(chances, axis=1)

    def _atoms_at(self, points: np.ndarray, relation: Callable, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        places, chances = (array[rows][:, None] for array in self.atoms)
        return (chances * relation(places, points[..., None])).sum(axis=2)

    @cached_property
    def table(self) -> Tabulated:
        """The density on a grid, without the atoms. Its peaks and ends tend to lie at the parameters' values."""
        values = [leaf.reshape(len(self), -1) for part in self.parts for leaf in part.heaviest().leaves.values()]
        anchors = np.concatenate([np.tile([self.space.low, self.space.high], (len(self), 1)), *values], axis=1)
        return tabulate(
            lambda points: self.log_densities(points, components.log_spread),
            anchors[:, :_MOST_ANCHORS],
            self.space.whole,
        )

    def tabulated_total(self) -> np.ndarray:
        return self.table.totals[:, -1] + self.atoms[1].sum(axis=1)

    def tabulated_cdf(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.table.cdf(points, rows) + self._atoms_at(points, np.less_equal, rows)

    def tabulated_mean(self) -> np.ndarray:
        return self.table.mean() + np.multiply(*self.atoms).sum(axis=1)

    def _whole_table(self, rows: np.ndarray, wanted: str) -> np.ndarray:
        """The table's total in these rounds, which is all but 1."""
        totals = self.tabulated_total()[rows]
        if (lost := abs(totals - 1) > _LOST_PROBABILITY).any():
            raise ValueError(
                f"The {self.parts[0].kind.family.__name__} distribution has no {wanted} that can be trusted, and its "
                f"density is too sharp to integrate: it came to {totals[lost][0]:.3f}. Give it a {wanted}."
            )
        return totals

    def mean(self) -> np.ndarray:
        means = self.stated_means()
        if (unknown := np.isnan(means) & self.made).any():
            rest = self.rows(np.flatnonzero(unknown))
            if all(part.kind.has_mean for part in self.parts):
                means[unknown] = rest.stated_means()
            else:
                means[unknown] = rest.tabulated_mean() / rest._whole_table(np.arange(len(rest)), "mean")
        return means

    def stated_means(self) -> np.ndarray:
        """NaN where there is no closed form."""
        if self.means is None:
            stated, origin = all(part.kind.has_mean for part in self.parts), np.zeros((len(self), 1))
            self.means = (self.average(components.mean, origin) if stated else origin + np.nan)[:, 0]
        return self.means.copy()

    def cdf(self, points: np.ndarray) -> np.ndarray:
        return self._cdf(points, np.arange(len(self)))

    def _cdf(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        some, chances = self.rows(rows), np.full(points.shape, np.nan)
        if all(part.kind.has_cdf for part in self.parts):
            chances = some.average(components.cdf, points)
        if (unknown := (np.isnan(chances) & ~np.isnan(points)).any(axis=1) & some.made).any():
            totals = self._whole_table(rows[unknown], "cdf")
            chances[unknown] = self.tabulated_cdf(points[unknown], rows[unknown]) / totals[:, None]
        return np.clip(chances, 0, 1)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.stack([self._quantile(level) for level in levels], axis=1)

    def _quantile(self, level: float) -> np.ndarray:
        def excess(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return self._cdf(points.reshape(-1, 1), rows.astype(int).ravel()).reshape(points.shape) - level

        if len(self.parts) == 1 and isinstance(kind := self.parts[0].kind, Quantities):
            return kind.quantile(self.parts[0].leaves, self.parts[0].weights, level)
        if len(self.parts) == 1 and (own := self.parts[0].in_numpy()) and not np.any(own.leaves.get("df", 2) < 2):
            return NORMAL.quantile(own.leaves, own.weights, level)
        found = np.full(len(self), np.nan)
        for place in self.atoms[0].T:
            below, up_to = self.chances_around(place)
            found = np.where((below < level) & (level <= up_to), place, found)
        rows = np.flatnonzero(self.made & np.isnan(found))
        if not len(rows):
            return found
        # A vague forecast's mean can lie far beyond its quantiles, so it is only a guess at the scale.
        guess = np.clip(np.nan_to_num(self.stated_means()[rows]), -1e4, 1e4)
        bracket = elementwise.bracket_root(excess, guess - 1, guess + 1, args=(rows,), factor=4, maxiter=500)
        tolerances = {"xatol": 0.25, "xrtol": 1e-15} if self.space.whole else {"xrtol": 1e-12, "xatol": 1e-300}
        root = elementwise.find_root(excess, bracket.bracket, args=(rows,), tolerances=tolerances)
        within = np.floor(np.where(root.f_x == 0, root.x, root.bracket[1])) if self.space.whole else root.x
        # With no bracket, the quantile lies beyond every floating-point number.
        found[rows] = np.where(bracket.success, within, np.where(bracket.f_bracket[1] < 0, np.inf, -np.inf))
        return found

    def clipped_mean(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        ends = np.tile([low, high], (len(self), 1))
        if all(part.kind.has_capped_mean for part in self.parts):
            capped = self.average(components.capped_mean, ends)
            return np.clip(low + capped[:, 1] - capped[:, 0], low, high), np.zeros(len(self))

        # The mean is low + ∫ P(Y > x) dx. The integrand falls, so each cell's two ends bracket its share.
        exact = self.space.whole and high - low <= _QUADRATURE_CELLS
        if exact:
            inner = np.tile(np.arange(np.floor(low), high), (len(self), 1))
        else:
            kept = self.with_arrays(self.arrays())
            first, *middle, last = np.nan_to_num(kept.quantiles(np.array([1e-6, 0.1, 0.9, 1 - 1e-6])), nan=low).T.clip(
                low, high
            )
            # The cells are narrow in the middle, and widen into the tails.
            centre, width = (
                (middle[0] + middle[1]) / 2,
                np.maximum(middle[1] - middle[0], (last - first) * 1e-4 + 1e-300),
            )
            start, stop = np.arcsinh((np.array([first, last]) - centre) / width)
            spread = np.linspace(start, stop, _QUADRATURE_CELLS + 1, axis=1)
            inner = centre[:, None] + width[:, None] * np.sinh(spread)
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
        (whole, low, _), y = self.support, np.nan_to_num(outcomes)
        # A floor that the data have set holds a lump.
        before = np.where(whole, np.ceil(y) - 1, np.where((y == low) & (np.ndim(low) > 0), np.nextafter(y, -np.inf), y))
        points = np.column_stack([before, y])
        below, up_to = np.where(np.isnan(outcomes), np.nan, self.cdf(points).T)
        return below - self._atoms_at(outcomes[:, None], np.equal)[:, 0], up_to

    def quadrature(self, fineness: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Points between each round's extreme quantiles, and their masses."""
        if self.space.whole:
            low, high = self.quantiles(np.array([1e-9, 1 - 1e-9])).T[..., None]
            points = low + np.ceil((high - low + 1) / _QUADRATURE_CELLS) * np.arange(_QUADRATURE_CELLS)
            masses = np.exp(self.log_densities(points))
        else:
            scores = np.linspace(-5.5, 5.5, 44 * fineness + 1)
            points = self.quantiles(ndtr(scores))
            masses = np.broadcast_to(np.exp(-(scores**2) / 2), points.shape)
        return points, masses / masses.sum(axis=1, keepdims=True)

    def distances_to(self, other: Self) -> tuple[np.ndarray, np.ndarray]:
        points, masses = self.with_arrays(self.arrays()).quadrature()
        with np.errstate(invalid="ignore"):
            return distances_by_quadrature(masses, self.log_densities(points) - other.log_densities(points))

    @classmethod
    def pooled(cls, forecasts: Sequence[Self]) -> "MixtureDensity":
        """Their even mixture, with the components of each kind side by side."""
        by_kind, parts = defaultdict(list), []
        for part in (part for forecast in forecasts for part in forecast.parts):
            by_kind[part.kind].append(part)
        for kind, same in by_kind.items():
            leaves = {name: np.concatenate([part.leaves[name] for part in same], axis=1) for name in same[0].leaves}
            parts.append(Part(kind, leaves, np.hstack([part.weights for part in same]) / len(forecasts)).thinned())
        return MixtureDensity(forecasts[0].space, tuple(parts))

    @classmethod
    def mix(cls, forecasts: Sequence[Self], weights: np.ndarray) -> Self:
        parts = tuple(
            part._replace(weights=part.weights * weights[:, column, None])
            for column, forecast in enumerate(forecasts)
            for part in forecast.parts
        )
        return cls(forecasts[0].space, parts)

    @classmethod
    def joined(cls, forecasts: Sequence[Self]) -> Self:
        parts = []
        for same in zip(*(forecast.parts for forecast in forecasts), strict=True):
            arrays = joined([part.leaves | {"/weights": part.weights} for part in same])
            parts.append(Part(same[0].kind, arrays, arrays.pop("/weights")))
        return cls(forecasts[0].space, tuple(parts))

    def arrays(self) -> Arrays:
        arrays = {"mean": self.worked_out["mean"] if self.worked_out else self.stated_means()}
        for index, part in enumerate(part.thinned() for part in self.parts):
            arrays[f"{index}/weights"] = part.weights
            arrays |= prefixed(f"{index}/leaves", part.leaves)
        return arrays

    def with_arrays(self, arrays: Arrays) -> Self:
        parts = tuple(
            Part(
                part.kind,
                {name: arrays[f"{index}/leaves/{name}"] for name in part.leaves},
                arrays[f"{index}/weights"],
            )
            for index, part in enumerate(self.parts)
        )
        return type(self)(self.space, parts, arrays["mean"])


def distances_by_quadrature(masses: np.ndarray, log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Total variation and KL divergence, from the truth's masses at some points, and log p − log q there."""
    with np.errstate(invalid="ignore", over="ignore"):
        log_ratios = np.where(masses > 0, log_ratios, 0)
        tv = (masses * np.maximum(-np.expm1(-log_ratios), 0)).sum(axis=1)
        return tv, np.maximum((masses * log_ratios).sum(axis=1), 0)


def students(weights: np.ndarray, **leaves: np.ndarray) -> MixtureDensity:
    """The arrays have shape (rounds, components). Without `df` the components are Normal."""
    return MixtureDensity(REAL_NUMBERS, (Part(STUDENT if "df" in leaves else NORMAL, leaves, weights),))
