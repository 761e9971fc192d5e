"""Which rows of a file are old, where each is known by its group and time."""

import numpy as np
import pandas as pd

from hpregret.grouping import neighbours
from hpregret.ledger.pairs import UNMATCHED, Answer, match_in_turn, observed, shared_groups, values_of
from hpregret.ledger.undated import has_ids, match_undated
from hpregret.times import regular_step, show_time

# A wait of this many usual ones cuts a group's rows into separate stretches.
_HOLE = 10


def match_dated(saved: pd.DataFrame, new: pd.DataFrame, answer: Answer, name: str) -> np.ndarray:
    """Each new row's position among the saved ones, or UNMATCHED. Rows that share a time are matched in turn."""
    times, distinct = pd.factorize(pd.concat([saved["time"], new["time"]]), use_na_sentinel=False)
    slots = pd.factorize(np.concatenate(shared_groups(saved, new)) * len(distinct) + times)[0]
    old, given = slots[: len(saved)], slots[len(saved) :]
    had, has = (np.bincount(each, minlength=slots.max() + 1) for each in (old, given))
    start = new["time"].min()
    at_start = (new["time"] == start).to_numpy()
    shared_times = new["time"][np.isin(given, old[observed(saved)])].unique()
    if answer.is_given("new") and len(shared_times) > 1:
        raise ValueError(
            f"{name} has rows at {len(shared_times):,} times that are already saved, so they are not new. Leave"
            " --overlap new out to skip them, or correct the times."
        )
    # A file that goes on past its first time may have begun in the middle of it.
    match = match_in_turn(old, given, np.where(at_start & (len(shared_times) > 1), (had - has).clip(0)[given], 0))
    has_events = max(had[old[saved["time"].notna()]].max(), has.max()) > 1
    if len(shared_times) == 1 and shared_times[0] == start and (has_events or answer.is_given("new")):
        earlier = np.flatnonzero((saved["time"] == start) & np.isin(old, given) & observed(saved))
        doubt = f"{name} begins at {show_time(start)}, which has saved rows, and a time does not tell events apart"
        is_repeat = has_ids(saved) and new["fingerprint"][at_start].isin(saved["fingerprint"]).any()
        answer = Answer("skip") if is_repeat and (answer.is_remembered or answer.word is None) else answer
        among = match_undated(saved.iloc[earlier], new[at_start], answer, doubt)
        match[at_start] = np.where(among == UNMATCHED, UNMATCHED, earlier[among])
    return match


def withdrawn(saved: pd.DataFrame, new: pd.DataFrame, match: np.ndarray) -> np.ndarray:
    """Saved rows that the file shows to be mistakes, such as one whose year it corrects.

    A file need not hold the past, so that a row is absent counts only if nearly all the others are there.
    """
    groups, given = shared_groups(saved, new)
    times, is_fresh = saved["time"].to_numpy(), match == UNMATCHED
    stray, has_clock = _strays(groups, times)
    # An empty row says nothing, unless its time is far from the others.
    absent = (observed(saved) | stray) & ~pd.isna(times)
    absent[match[~is_fresh]] = False
    first, last = new["time"].groupby(given).agg(["min", "max"]).reindex(groups).to_numpy().T
    grows, lacking = np.isin(groups, given[is_fresh]), absent & np.isin(groups, given)
    suspect = ((first < times) & (times < last)) | (grows & (stray | (times >= last)))
    if suspect[lacking].all() and 2 * lacking.sum() < np.count_nonzero(match != UNMATCHED):
        # A mistyped group has rows only at times that the file now gives to another one.
        refilled = np.isin(times, np.intersect1d(new["time"][is_fresh], new["time"][match != UNMATCHED]))
        return lacking | (absent & ~np.isin(groups, given) & ~np.isin(groups, groups[~refilled]))
    if not (has_clock and times.dtype.kind == "M"):
        return np.zeros(len(saved), bool)
    stray &= lacking & grows
    moved = stray.copy()
    moved[stray] = _but_for_year(saved[stray], groups[stray]).isin(_but_for_year(new[is_fresh], given[is_fresh]))
    return moved & ~np.isin(groups, groups[stray & ~moved])


def _strays(groups: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, bool]:
    """The rows that a long wait cuts off from most of their group, and whether the times have a regular step."""
    order = np.lexsort((times, groups))
    before, after = neighbours(groups[order])
    earlier, later = times[order][before], times[order][after]
    moved, starts, stray = later > earlier, np.ones(len(order), bool), np.zeros(len(order), bool)
    if not moved.any():
        return stray, False
    starts[after] = later - earlier > _HOLE * np.median((later - earlier)[moved])
    stretches = np.cumsum(starts)
    sizes = pd.Series(np.bincount(stretches)[stretches])
    stray[order] = sizes < sizes.groupby(groups[order]).transform("max")
    return stray, regular_step(earlier, later) is not None


def _but_for_year(rows: pd.DataFrame, groups: np.ndarray) -> pd.MultiIndex:
    times = rows["time"].dt
    return pd.MultiIndex.from_arrays([groups, times.month, times.day, times.hour, times.minute, values_of(rows)[:, 0]])
