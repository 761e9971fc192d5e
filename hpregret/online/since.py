"""Which rounds are scored, from which cutoffs, and where the fit of those before them begins."""

import datetime
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from hpregret.files.sequence_file import Reading
from hpregret.files.time_column import read_moment
from hpregret.grouping import NONE, following_rounds
from hpregret.sequences.alignment import is_default
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import plain
from hpregret.times import Timeline, show_time


def scored_since(since: Any, rounds: Rounds, index: pd.Index, line: Timeline | None, reading: Reading) -> np.ndarray:
    """`index` labels the rounds, and text is read as `reading` says. A position counts the rows, in order of time."""
    if since is None:
        return np.ones(len(rounds), bool)
    since = pd.Timestamp(since) if isinstance(since, np.datetime64) else plain(since)
    is_whole, given = isinstance(since, Integral) and not isinstance(since, bool), rounds.given
    if is_whole and -len(rounds) <= since < 0:
        return pd.Series(rounds.groups).groupby(rounds.groups).cumcount(ascending=False).to_numpy() < -since
    if line is not None:
        time = _as_date(since, line, reading) if line.times.dtype.kind == "M" else _as_number(since, line.times)
        if time is None and is_whole and 0 <= since < len(given):
            return rounds.sections()[1] > given[since]
        if time is not None and (later := line.times >= time).any():
            return later
    elif not is_default(index) and since in (labels := index.tolist()):
        return np.arange(len(rounds)) >= labels.index(since)
    elif is_whole and 0 <= since < len(rounds):
        return np.arange(len(rounds)) >= since
    span = f"{'label' if line is None else 'time'} from {show_time(index[0])} to {show_time(index[-1])}"
    raise ValueError(f"since takes a position below {len(given):,}, or a {span}, not {since!r}.")


def _as_number(since: Any, times: np.ndarray) -> float | None:
    is_time = isinstance(since, float) or (isinstance(since, int) and times[0] <= since <= times[-1])
    return since if is_time else None


def _as_date(since: Any, line: Timeline, reading: Reading) -> np.datetime64 | None:
    years = range(line.index[0].year, line.index[-1].year + 1)
    if str(since).strip() in map(str, years):
        date = pd.Timestamp(int(since), 1, 1)
    elif isinstance(since, str) and line.zone is not None and _has_offset(since):
        date = pd.Timestamp(since)
    elif isinstance(since, int | float | str):
        date = pd.Timestamp(read_moment(str(since), reading))
        date = date if isinstance(since, str) or date.year in years else pd.NaT
    elif isinstance(since, datetime.timedelta):
        date = pd.Timestamp(0) + since
    else:
        date = since.start_time if isinstance(since, pd.Period) else pd.to_datetime(since, errors="coerce")
    if not isinstance(date, pd.Timestamp):
        return None
    if date.tz is None and line.zone is not None:
        date = date.tz_localize(line.zone, True, "shift_forward")
    return (date if date.tz is None else date.tz_convert(None)).to_datetime64()


def _has_offset(text: str) -> bool:
    return pd.to_datetime(text, format="ISO8601", errors="coerce").tzinfo is not None


def cutoffs_of(groups: np.ndarray, is_scored: np.ndarray, every: int) -> np.ndarray:
    """In each group, the round before the first that is scored, and every so many after it."""
    following = following_rounds(groups)
    candidates = np.flatnonzero((following != NONE) & is_scored[following])
    return candidates[pd.Series(candidates).groupby(groups[candidates]).cumcount().to_numpy() % every == 0]


def draws_of(start: Any, since: Any) -> Arrays | None:
    """By name, from an `MCMC`, an ArviZ result or a dict."""
    if start is None:
        return None
    if since is None:
        raise ValueError("start says where the fit of the rounds before since begins. Give since too.")
    draws = start.get_samples() if hasattr(start, "get_samples") else getattr(start, "posterior", start)
    if not isinstance(draws := getattr(draws, "data_vars", draws), Mapping):
        raise ValueError(f"start takes an MCMC that has run, an ArviZ result or a dict of draws, not {start!r}.")
    return {str(name): np.asarray(values, float) for name, values in draws.items()}
