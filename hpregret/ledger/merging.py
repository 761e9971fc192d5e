"""Take a file's rows into the ledger: add the new, skip the old, fill in the late, and refuse what clashes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hpregret.files.reading import with_outcomes
from hpregret.files.sequence_file import SequenceFile, group_codes
from hpregret.files.spelling import clean_state, listing
from hpregret.files.steps import show_time
from hpregret.files.timeline import lay_out
from hpregret.ledger.dated import match_dated, withdrawn
from hpregret.ledger.pairs import UNMATCHED, Answer, differ, observed
from hpregret.ledger.stored import Ledger
from hpregret.ledger.undated import match_undated


def take_in(ledger: Ledger, rows: SequenceFile, overlap: str | None) -> tuple[SequenceFile, str]:
    """The rounds that the saved rows and these make together, and a sentence on what was done."""
    if "times of day" in rows.reading.habits or (rows.groups_are_lines and "time" in rows.frame):
        # Such times put one file's rows in order, but come again in the next file.
        rows = _without_times(rows)
    if ledger.rounds.empty:
        return lay_out(with_outcomes(rows)), "Started a new saved learner."
    ledger.check_columns(rows)
    answer = Answer(overlap or ledger.memory.get("overlap"), is_remembered=overlap is None)
    if "group" in rows.frame and overlap not in ("new", "replace"):
        _refuse_respelled_groups(ledger, rows)
    is_dated = "time" in ledger.rounds and ledger.rounds["time"].notna().any()
    saved = _given_rows(
        pd.concat([ledger.rounds, ledger.waiting]) if is_dated and len(ledger.waiting) else ledger.rounds
    )
    new = rows.frame if is_dated else lay_out(replace(rows, reading=replace(rows.reading, end=None))).frame
    saved, new = _with_same_states(saved, new)

    match, gone = (_pair_by_time if is_dated else _pair_by_content)(saved, new, rows, answer)
    if not is_dated and "time" in new and new["time"].dtype.kind != "M" and not rows.reading.time and 0 not in match:
        # One row cannot show that its year is only part of a date.
        new = new.drop(columns="time")
    if rows.groups_are_lines or rows.reading.separator is not None:
        new = _with_own_groups(saved, new, match, rows.groups_are_lines)
    merged, note = _merged(saved, new, match, gone, rows, answer)
    merged = _given_rows(_with_states(merged, rows))
    whole = replace(rows, frame=merged, place=lambda row: "a saved row" if row < 0 else rows.place(row))
    return _laid_out(with_outcomes(whole)), note


def _refuse_respelled_groups(ledger: Ledger, rows: SequenceFile) -> None:
    """Under another spelling, a group's whole history would be learned a second time."""
    names = set(rows.frame["group"].unique())
    absent = {name.casefold(): name for name in ledger.group_ids.keys() - names}
    for name in sorted(names - ledger.group_ids.keys()):
        if name.casefold() in absent:
            raise ValueError(
                f"{rows.name} has the group {name!r}, and the saved rows have {absent[name.casefold()]!r}. Spell it"
                " as it was saved, or if it is another group, give its rows with --overlap new."
            )


def _without_times(rows: SequenceFile) -> SequenceFile:
    played = lay_out(replace(rows, reading=replace(rows.reading, end=None)))
    return replace(played, frame=played.frame.drop(columns="time").assign(made=False), reading=rows.reading, step=None)


def _undated_part(frame: pd.DataFrame) -> int:
    """How many rows there are up to the last that has no time. Those can only stay as they were played."""
    undated = np.flatnonzero(frame["time"].isna() & ~frame["made"] if "time" in frame else [])
    return int(undated[-1]) + 1 if len(undated) else 0


def _given_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Without the gaps and ends, which laying the rows out will make again."""
    stays = ~frame["made"].to_numpy()
    stays[: _undated_part(frame)] = True
    rows = frame[stays].assign(made=False).reset_index(drop=True)
    return rows.drop(columns="time") if "time" in rows and rows["time"].isna().all() else rows


def _laid_out(rows: SequenceFile) -> SequenceFile:
    if not (cut := _undated_part(rows.frame)):
        return lay_out(rows)
    rest = lay_out(replace(rows, frame=rows.frame[cut:].reset_index(drop=True)))
    frame = pd.concat([rows.frame[:cut].astype({"outcome": rest.frame["outcome"].dtype}), rest.frame])
    return replace(rest, frame=frame.reset_index(drop=True), in_order=False)


def _with_same_states(saved: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    if not isinstance(new["outcome"].dtype, pd.CategoricalDtype):
        return saved, new
    labels = list(dict.fromkeys([*new["outcome"].cat.categories, *saved["outcome"].cat.categories]))
    saved, new = (frame.assign(outcome=frame["outcome"].cat.set_categories(labels)) for frame in (saved, new))
    return saved, new


def _with_states(merged: pd.DataFrame, rows: SequenceFile) -> pd.DataFrame:
    """The states that the user listed, or else the labels that some row still has."""
    reading, outcomes = rows.reading, merged["outcome"]
    if rows.states is None:
        return merged
    used = outcomes.cat.remove_unused_categories()
    if reading.states is None and reading.edges is None:
        return merged.assign(outcome=used)
    unlisted = [label for label in used.cat.categories if label not in rows.states]
    if lost := [label for label in unlisted if label != clean_state(reading.end or "")]:
        raise ValueError(f"The saved rows have {listing(lost)}. Keep every such label in --states.")
    return merged.assign(outcome=outcomes.cat.set_categories([*rows.states, *unlisted]))


def _pair_by_content(
    saved: pd.DataFrame, new: pd.DataFrame, rows: SequenceFile, answer: Answer
) -> tuple[np.ndarray, np.ndarray]:
    doubt = f"No dates tell whether the rows of {rows.name} are among the saved ones"
    match = match_undated(saved, new, answer, doubt, rows.groups_are_lines)
    gone = np.full(len(saved), answer.word == "replace")
    if "group" in saved and not rows.groups_are_lines:
        gone &= saved["group"].isin(new["group"].unique()).to_numpy()
    gone[match[match != UNMATCHED]] = False
    return match, gone


def _pair_by_time(
    saved: pd.DataFrame, new: pd.DataFrame, rows: SequenceFile, answer: Answer
) -> tuple[np.ndarray, np.ndarray]:
    if "time" not in new:
        if not answer.is_given("new"):
            raise ValueError(
                f"The saved rows are known by their dates, and some of {rows.name} have none that is clear. Give"
                " every row a date as YYYY-MM-DD, or give --overlap new if they all come after the saved ones."
            )
        return np.full(len(new), UNMATCHED), np.zeros(len(saved), bool)
    if (saved["time"].dtype.kind == "M") != (new["time"].dtype.kind == "M"):
        raise ValueError("The times mix dates with plain numbers. Write them the same way in every file.")
    match = match_dated(saved, new, answer, rows.name)
    gone = np.zeros(len(saved), bool) if answer.is_given("skip") else withdrawn(saved, new, match)
    if gone.any() and answer.word != "replace":
        old, fresh = saved[gone].iloc[0], new[match == UNMATCHED]
        fresh = fresh[fresh["group"] == old["group"]] if "group" in new else fresh
        instead = "".join(
            f", and has a new one{_label(row)} at {rows.place(row['row'])}" for _, row in fresh[:1].iterrows()
        )
        raise ValueError(
            f"{rows.name} no longer has the saved row{_label(old)}{_others(gone, 'row')}{instead}. Give --overlap"
            " replace to mend the past, or --overlap skip to keep what is saved."
        )
    undated, fresh = saved["time"].isna().to_numpy(), new["time"][(match == UNMATCHED) & observed(new)]
    if undated.any() and len(fresh) and not answer.is_given("new"):
        if answer.word == "replace" and len(fresh) >= (undated & observed(saved)).sum():
            return match, gone | undated
        if undated[-1] or fresh.min() < saved["time"][: _undated_part(saved)].max() or undated.sum() <= len(fresh):
            raise ValueError(
                f"Of the saved rows, {undated.sum():,} have no date, so {rows.name} may hold them again. Give --overlap"
                " replace if it holds them all, with their dates, or give only later rows and --overlap new."
            )
    return match, gone


def _with_own_groups(saved: pd.DataFrame, new: pd.DataFrame, match: np.ndarray, are_lines: bool) -> pd.DataFrame:
    """A line or a cell is a whole sequence. One that is not saved gets a name that no saved one has."""
    found, taken = match != UNMATCHED, set(saved["group"].unique())
    names = dict(zip(new["group"][found], saved["group"].iloc[match[found]], strict=True))
    fresh = [name for name in new["group"].unique() if name not in names]
    last = max(len(taken), *(int(name) if name.isdecimal() else 0 for name in taken))
    clashes = not taken.isdisjoint(fresh)
    for position, name in enumerate(fresh, start=1):
        names[name], repeat = str(last + position) if are_lines and clashes else name, 1
        while names[name] in taken:
            repeat += 1
            names[name] = f"{name} ({repeat})"
        taken.add(names[name])
    return new.assign(group=new["group"].astype(object).map(names))


def _merged(
    saved: pd.DataFrame, new: pd.DataFrame, match: np.ndarray, gone: np.ndarray, rows: SequenceFile, answer: Answer
) -> tuple[pd.DataFrame, str]:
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
        f"The {name.replace('/', ' ')}{_label(now)} is {ours} at {rows.place(now['row'])}, and was saved as {theirs}"
        f"{_others(changed, 'change')}. If the file is right, give --overlap replace to mend the past."
    )


def _label(row: pd.Series) -> str:
    group = f" of {row['group']!r}" if "group" in row else ""
    return group + (f" for {show_time(row['time'])}" if "time" in row else "")


def _others(marked: np.ndarray, noun: str) -> str:
    return f" (the first {noun} of {marked.sum():,})" if marked.sum() > 1 else ""


def _rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
