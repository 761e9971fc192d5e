"""The rules that a backtest is set beside: the last outcome again, and that of one season before."""

import itertools

import numpy as np
import pandas as pd

from hpregret.grouping import NONE, previous_rounds
from hpregret.limits import MAX_PERIOD
from hpregret.sequences.rounds import Rounds
from hpregret.times import Step

_ROUNDS_TRIED = 20_000
# A lag is a season if it fits this much better than most do. Of those that nearly tie, the shortest is taken.
_CLEARLY, _NEARLY = 0.8, 1.15


def period_of(rounds: Rounds, step: Step | None) -> int:
    """From the times' step; or else the lag at which the changes repeat best; or 1 where there is no season."""
    if step is not None and step.period is not None:
        return step.period
    previous = previous_rounds(rounds.groups)
    values = rounds.as_columns()[:, 0]
    are_labels = rounds.outcomes.dtype.kind == "i"
    values = values if are_labels else values - np.where(previous == NONE, np.nan, values[previous])
    later = earlier = np.arange(len(rounds))[-_ROUNDS_TRIED:]
    errors = []
    for _ in range(min(np.bincount(rounds.groups).max() // 3, MAX_PERIOD)):
        later, earlier = later[previous[earlier] != NONE], previous[earlier][previous[earlier] != NONE]
        gaps = pd.Series(abs(values[later] - values[earlier])).dropna()
        errors.append((gaps > 0).mean() if are_labels else gaps.mean())
    # A season repeats better than the lag before it, which mere persistence never does.
    dips = np.array([np.inf, *(now if now < before else np.inf for before, now in itertools.pairwise(errors))])
    if not dips.min() < _CLEARLY * np.nanmedian([*errors, 0]):
        return 1
    return int(np.argmax(dips <= _NEARLY * dips.min())) + 1


def guesses(rounds: Rounds, values: np.ndarray, cutoffs: np.ndarray, steps: np.ndarray, period: int) -> np.ndarray:
    """The latest known value at each cutoff that is a whole number of periods before its target, or else the latest."""
    order = np.argsort(rounds.groups, kind="stable")
    groups, ordered, rank = rounds.groups[order], pd.Series(values[order]), np.argsort(order)
    places = ordered.groupby(groups).cumcount().to_numpy()
    latest, seasonal = (ordered.groupby([groups, places % own]).ffill().to_numpy() for own in (1, period))
    back = -steps % period
    found = np.where(back <= places[rank[cutoffs]], seasonal[(rank[cutoffs] - back).clip(min=0)], np.nan)
    return np.where(np.isnan(found), latest[rank[cutoffs]], found)


def seasonal_errors(rounds: Rounds, values: np.ndarray, cutoffs: np.ndarray, period: int) -> np.ndarray:
    """Each group's mean absolute error of the seasonal naive rule, up to its first cutoff.

    A group with less than a season by then has that of the naive rule, and one whose error is 0 has NaN.
    """
    ends = np.full(rounds.groups.max() + 1, len(rounds))
    np.minimum.at(ends, rounds.groups[cutoffs], cutoffs)
    past = pd.Series(np.where(np.arange(len(rounds)) <= ends[rounds.groups], values, np.nan)).groupby(rounds.groups)
    seasonal, naive = (
        past.diff(lag).abs().groupby(rounds.groups).mean().reindex(range(len(ends))) for lag in (period, 1)
    )
    return seasonal.fillna(naive).replace(0, np.nan).to_numpy()
