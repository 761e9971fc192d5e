"""Online conformal prediction (Angelopoulos, Candès and Tibshirani 2023): sets that cover, however wrong the model.

An outcome's nonconformity score says how far outside its forecast it fell. A set holds the outcomes whose score is at
most a threshold, which rises after each miss and falls a little otherwise.
"""

from typing import Any, NamedTuple

import numpy as np

from hpregret.forecasts import Forecast, Table
from hpregret.forecasts.base import Support
from hpregret.sequences.spaces import Alphabet

RATE = 0.03
# Forecasts that are outstanding together all move the threshold unchecked. Much more than this, and it would swing.
_MOST_UNCHECKED = 0.75


class Current(NamedTuple):
    """Each step's threshold, and whether groups share it. Their sets would all be empty at once, so then none is."""

    values: np.ndarray
    are_shared: bool


def ends_of(level: float) -> np.ndarray:
    return np.array([1 - level, 1 + level]) / 2


def quantiles_of_sorted(draws: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Along the last axis. A fresh draw falls below the k-th of n with probability k/(n + 1)."""
    count = draws.shape[-1]
    return draws[..., (np.round(levels * (count + 1)).astype(int) - 1).clip(0, count - 1)]


def model_interval(forecast: Forecast, draws: np.ndarray | None, level: float) -> np.ndarray:
    """Each round's two ends, along the last axis: from its draws (axis 1) if there are any."""
    if draws is None:
        return forecast.quantiles(ends_of(level))
    return quantiles_of_sorted(np.sort(np.moveaxis(draws, 1, -1)), ends_of(level))


def _widths(ends: np.ndarray, whole: Any) -> np.ndarray:
    widths = ends[..., 1] - ends[..., 0]
    return np.where(whole, np.maximum(widths, 1), np.where(widths > 0, widths, 1))


def interval_nonconformity(ends: np.ndarray, outcomes: np.ndarray, whole: Any) -> np.ndarray:
    """At least −½, which is also the score of anything in an endless interval."""
    with np.errstate(invalid="ignore"):
        scores = np.maximum(ends[..., 0] - outcomes, outcomes - ends[..., 1]) / (widths := _widths(ends, whole))
    return np.where(np.isinf(widths) & ~np.isnan(outcomes), -0.5, scores)


def calibrated_interval(ends: np.ndarray, current: Current, support: Support) -> np.ndarray:
    """An empty one has its ends the wrong way round."""
    thresholds = current.values.clip(min=-0.5) if current.are_shared else current.values
    with np.errstate(invalid="ignore"):
        widths = _widths(ends, support.whole)
        wider = ends + (thresholds * widths)[..., None] * [-1, 1]
    wider = np.where(
        np.isinf(widths)[..., None], np.where(thresholds >= -0.5, np.inf, -np.inf)[..., None] * [-1, 1], wider
    )
    wider = np.stack([np.maximum(wider[..., 0], support.low), np.minimum(wider[..., 1], support.high)], axis=-1)
    whole, middles = np.asarray(support.whole)[..., None], ends.mean(axis=-1, keepdims=True)
    wider = np.where(whole, whole_numbers_in(wider), wider)
    # A shared threshold would empty every group's interval at once, and the slightest shrinking that of a sure count.
    is_kept = (wider[..., :1] > wider[..., 1:]) & (current.are_shared | (whole & (np.ndim(support.whole) > 0)))
    return np.where(is_kept, np.where(whole, np.floor(middles), middles), wider)


def labels_in(scores: np.ndarray, current: Current) -> np.ndarray:
    return scores <= (current.values.clip(min=0) if current.are_shared else current.values)[:, None]


def whole_numbers_in(ends: np.ndarray) -> np.ndarray:
    return np.stack([np.ceil(ends[..., 0]), np.floor(ends[..., 1])], axis=-1) + 0.0


def label_sets(space: Alphabet, probabilities: np.ndarray, is_in: np.ndarray) -> list[tuple[Any, ...]]:
    """Each round's labels, likeliest first."""
    rows = zip(np.argsort(-probabilities, axis=1, kind="stable").tolist(), is_in.sum(axis=1).tolist(), strict=True)
    return [tuple(space.labels[code] for code in order[:size]) for order, size in rows]


def label_nonconformity(probabilities: np.ndarray) -> np.ndarray:
    """For each round and label, the total probability of the labels that are likelier."""
    order = np.argsort(-probabilities, axis=1)
    falling, scores = np.take_along_axis(probabilities, order, axis=1), np.empty_like(probabilities)
    before = np.zeros_like(falling)
    before[:, 1:] = np.where(falling[:, 1:] < falling[:, :-1], np.cumsum(falling[:, :-1], axis=1), 0)
    np.put_along_axis(scores, order, np.maximum.accumulate(before, axis=1).clip(max=1), axis=1)
    return scores


def nonconformity_of(forecast: Forecast, draws: np.ndarray | None, outcomes: np.ndarray, level: float) -> np.ndarray:
    """NaN where the outcome is missing."""
    if isinstance(forecast, Table):
        return Table(forecast.space, label_nonconformity(forecast.probabilities)).chance_of(outcomes)
    return interval_nonconformity(model_interval(forecast, draws, level), outcomes, forecast.support.whole)


class Thresholds(NamedTuple):
    """One step's threshold at first, and after each outcome, whose positions these are."""

    values: np.ndarray
    positions: np.ndarray
    # The most that the share of misses can differ from 1 − level.
    bound: float

    def at(self, cutoffs: np.ndarray | int) -> np.ndarray:
        return self.values[np.searchsorted(self.positions, cutoffs, "right")]


def thresholds_of(
    cutoffs: np.ndarray, targets: np.ndarray, scores: np.ndarray, level: float, are_labels: bool
) -> Thresholds:
    """For forecasts of the rounds `targets`, which had learned up to `cutoffs`. A NaN score moves nothing."""
    order, issued = np.argsort(targets), np.sort(cutoffs)
    outstanding = np.maximum.accumulate(np.arange(len(issued)) + 1 - np.searchsorted(targets[order], issued, "right"))
    order = order[~np.isnan(scores[order])]
    rates = np.minimum(RATE, _MOST_UNCHECKED / outstanding[np.searchsorted(issued, targets[order]) - 1])
    values, known = [level if are_labels else 0.0], np.searchsorted(targets[order], cutoffs[order], "right")
    for score, used, rate in zip(scores[order].tolist(), known.tolist(), rates.tolist(), strict=True):
        values.append(values[-1] + rate * ((score > values[used]) - (1 - level)))
    if not len(order):
        return Thresholds(np.array(values), order, np.nan)
    # The threshold strays no further than this. The misses add up to its moves, each over its own rate.
    reach = (1 if are_labels else max(0.5, scores[order].max())) + min(RATE * outstanding[-1], _MOST_UNCHECKED)
    return Thresholds(np.array(values), targets[order], reach * (2 / rates[-1] - 1 / rates[0]) / len(order))
