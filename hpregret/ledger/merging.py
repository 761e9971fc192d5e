"""Join matched rows to the saved ones: add the new, skip the old, fill in the late, and refuse what clashes."""

import numpy as np
import pandas as pd

from hpregret.files.sequence_file import SequenceFile, group_codes
from hpregret.ledger.pairs import UNMATCHED, Answer, differ, first_of, name_of, observed


def merge(
    saved: pd.DataFrame, new: pd.DataFrame, match: np.ndarray, gone: np.ndarray, rows: SequenceFile, answer: Answer
) -> tuple[pd.DataFrame, str]:
    """All the rows that stand, and a sentence on what was done."""
    found, fresh = np.flatnonzero(match != UNMATCHED), np.flatnonzero(match == UNMATCHED)
    before, now = saved.iloc[match[found]], new.iloc[found]
    # An empty cell is no news, as in an older copy of the file, unless the user says that the file is right.
    counts = observed(now) | ~observed(before) | (answer.word == "replace")
    changed, filled = counts & observed(before) & differ(before, now), observed(now) & ~observed(before)
    if changed.any() and answer.word != "replace":
        raise ValueError(_clash(before[changed].iloc[0], now[changed].iloc[0], changed, rows))

    both = pd.concat([saved, new], ignore_index=True)
    current = np.arange(len(saved))
    current[match[found[counts]]] = len(saved) + found[counts]
    late = _late(saved[~gone], new.iloc[np.concatenate([found[filled], fresh])], bool(rows.reading.time))
    merged = both.iloc[np.concatenate([current[~gone], len(saved) + fresh])]
    is_mended = len(late) or changed.any() or gone.any() or (filled.any() and "time" not in saved)
    if is_mended and len(found) == np.count_nonzero(~gone):
        # The past is learned again in any case, and a file that holds all of it says in which order.
        merged = both.iloc[np.where(match == UNMATCHED, len(saved) + np.arange(len(new)), current[match])]
    elif len(late) and merged["time"].notna().all():
        merged = _with_late_rows_placed(merged, late)

    added = int(observed(new.iloc[fresh]).sum())
    done = {
        "Of those, {} filled in what had been empty or absent.": filled.sum() + np.isin(late.index, fresh).sum(),
        "Skipped {} that it had already seen.": (observed(now) & ~changed & ~filled).sum(),
        "Replaced {}.": changed.sum(),
        "Removed {}.": gone.sum(),
    }
    notes = [f"Added {_rows(added + filled.sum())} to the saved learner's {observed(saved).sum():,}."]
    return merged, " ".join(notes + [text.format(_rows(count)) for text, count in done.items() if count])


def _late(saved: pd.DataFrame, news: pd.DataFrame, is_sorted: bool) -> pd.DataFrame:
    """New outcomes from before the latest saved one: that of any group if rows are sorted, or else of their own."""
    if "time" not in saved or "time" not in news:
        return news[:0]
    saved, news = saved[observed(saved)], news[observed(news)]
    if is_sorted or "group" not in saved:
        has_peers = is_sorted and not saved.duplicated(list(saved.filter(["group", "time"]))).any()
        return news[news["time"] <= saved["time"].max() if has_peers else news["time"] < saved["time"].max()]
    latest = saved["time"].groupby(saved["group"].to_numpy()).max()
    return news[news["time"].to_numpy() < latest.reindex(news["group"].to_numpy()).to_numpy()]


def _with_late_rows_placed(merged: pd.DataFrame, late: pd.DataFrame) -> pd.DataFrame:
    """By time. Where a row came late, the groups take their usual turns."""
    turn = np.where(merged["time"].isin(late["time"]), group_codes(merged), 0)
    return merged.iloc[np.lexsort((turn, merged["time"]))]


def _clash(before: pd.Series, now: pd.Series, changed: np.ndarray, rows: SequenceFile) -> str:
    name = next(n for n in now.index if n.startswith(("outcome", "covariate/")) and now[n] != before[n])
    ours, theirs = (repr(value) if isinstance(value, str) else f"{value:g}" for value in (now[name], before[name]))
    return (
        f"The {name.replace('/', ' ')}{name_of(now)} is {ours} at {rows.place(now['row'])}, and was saved as {theirs}"
        f"{first_of(changed, 'change')}. If the file is right, give --overlap replace to mend the past."
    )


def _rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
