"""Which rounds a backtest scores, and in what order it takes them."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from hpregret.grouping import NONE, following_rounds, previous_rounds
from hpregret.sequences.alignment import dates_of, is_default
from hpregret.sequences.spaces import plain


def clock_of(index: pd.Index, groups: np.ndarray) -> pd.Index | None:
    """The index as times, if it has dates, or numbers that several groups share and that rise in each."""
    if (dates := dates_of(index)) is not None:
        return None if dates.hasnans else dates
    numbers = index.get_level_values(-1)
    if numbers.dtype.kind not in "iuf" or numbers.is_unique:
        return None
    previous = previous_rounds(groups)
    return numbers if (numbers[previous] < numbers)[previous != NONE].all() else None


def order_of_time(index: pd.Index, groups: np.ndarray) -> np.ndarray:
    """Groups share their parameters, so one that is listed first must not show the others their future."""
    clock, previous = clock_of(index, groups), previous_rounds(groups)
    if clock is None or not groups.any() or (clock[previous] > clock)[previous != NONE].any():
        return np.arange(len(index))
    return np.argsort(clock.to_numpy(), kind="stable")


def scored_since(since: Any, index: pd.Index, groups: np.ndarray) -> np.ndarray:
    """A whole number is a label if the index has it, and otherwise a position. A date need not be in the index."""
    positions, clock = np.arange(len(index)), clock_of(index, groups)
    if since is None:
        return positions >= 0
    since = pd.Timestamp(since) if isinstance(since, np.datetime64) else plain(since)
    is_whole = isinstance(since, Integral) and not isinstance(since, bool)
    if isinstance(clock, pd.DatetimeIndex):
        if not is_whole and (later := clock >= _as_date(since, clock)).any():
            return later
    elif not is_default(index) and since in (labels := (index if clock is None else clock).tolist()):
        return positions >= labels.index(since) if clock is None else clock >= since
    if is_whole and -len(index) <= since < len(index):
        return positions >= since % len(index)
    raise ValueError(
        f"since takes a position below {len(index):,}, or a label from {index[0]} to {index[-1]}, not {since!r}."
    )


def _as_date(since: Any, dates: pd.DatetimeIndex) -> pd.Timestamp:
    try:
        date = since.start_time if isinstance(since, pd.Period) else pd.Timestamp(since)
    except (TypeError, ValueError):
        date = pd.NaT
    if date is pd.NaT or isinstance(since, float | bool):
        raise ValueError(f"since takes a position, or a date such as '{dates[len(dates) // 2].date()}', not {since!r}.")
    return date.tz_localize(dates.tz) if date.tz is None else date.tz_convert(dates.tz)


def cutoffs_of(groups: np.ndarray, is_scored: np.ndarray, every: int) -> np.ndarray:
    """In each group, the round before the first that is scored, and every so many after it."""
    following = following_rounds(groups)
    candidates = np.flatnonzero((following != NONE) & is_scored[following])
    return candidates[pd.Series(candidates).groupby(groups[candidates]).cumcount().to_numpy() % every == 0]
