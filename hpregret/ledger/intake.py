"""Take a file's rows into the ledger, and lay all of the rows out as rounds."""

from dataclasses import replace

import pandas as pd

from hpregret.files.labels import as_numbers, as_they_look
from hpregret.files.layout import lay_out
from hpregret.files.reading import with_outcomes
from hpregret.files.sequence_file import SequenceFile
from hpregret.files.spelling import clean_state, listing
from hpregret.ledger.matching import pair_by_content, pair_by_time, refuse_respelled_groups, with_own_groups
from hpregret.ledger.merging import merge
from hpregret.ledger.pairs import Answer, undated_part
from hpregret.ledger.stored import Ledger


def take_in(ledger: Ledger, rows: SequenceFile, overlap: str | None) -> tuple[SequenceFile, str]:
    """The rounds that the saved rows and these make together, and a sentence on what was done."""
    if "time" in rows.frame and ("times of day" in rows.reading.habits or rows.groups_are_lines):
        # Such times put one file's rows in order, but come again in the next file.
        rows = _without_times(rows)
    if ledger.rounds.empty:
        return lay_out(with_outcomes(rows)), "Started a new saved learner."
    ledger.check_columns(rows)
    answer = Answer(overlap or ledger.memory.get("overlap"), is_remembered=overlap is None)
    if "group" in rows.frame and overlap not in ("new", "replace"):
        refuse_respelled_groups(ledger, rows)
    is_dated = "time" in ledger.rounds and ledger.rounds["time"].notna().any()
    saved = _given_rows(
        pd.concat([ledger.rounds, ledger.waiting]) if is_dated and len(ledger.waiting) else ledger.rounds
    )
    new = rows.frame if is_dated else lay_out(replace(rows, reading=replace(rows.reading, end=None))).frame
    if rows.reading.may_be_numeric and any(own["outcome"].dtype.kind == "f" for own in (saved, new)):
        saved, new = (own.assign(outcome=as_numbers(own["outcome"])) for own in (saved, new))
    saved, new = _with_same_states(saved, new)

    match, gone = (pair_by_time if is_dated else pair_by_content)(saved, new, rows, answer)
    if not is_dated and "time" in new and new["time"].dtype.kind != "M" and not rows.reading.time and 0 not in match:
        # One row cannot show that its year is only part of a date.
        new = new.drop(columns="time")
    if rows.groups_are_lines or rows.reading.separator is not None:
        new = with_own_groups(saved, new, match, rows.groups_are_lines)
    merged, note = merge(saved, new, match, gone, rows, answer)
    merged = _given_rows(_with_states(merged, rows))
    if rows.reading.may_be_numeric:
        # A few rows may look like labels where all of them are numbers, or the other way round.
        merged = merged.assign(outcome=as_they_look(merged["outcome"], rows.reading.column))
        rows = replace(rows, reading=replace(rows.reading, numeric=merged["outcome"].dtype.kind == "f"))
    whole = replace(rows, frame=merged, place=lambda row: "a saved row" if row < 0 else rows.place(row))
    return _laid_out(with_outcomes(whole)), note


def _without_times(rows: SequenceFile) -> SequenceFile:
    played = lay_out(replace(rows, reading=replace(rows.reading, end=None)))
    if (line := played.timeline) is not None and line.with_next.any():
        lack, remedy = ("names", "Give --group") if rows.groups_are_lines else ("dates", "Give each time its date")
        raise ValueError(
            f"The groups of {rows.name} share times, and without {lack} a state could not tell which of a later file's"
            f" rows go with them. {remedy}, or give --no-time if the rows happened in the file's order."
        )
    return replace(played, frame=played.frame.drop(columns="time").assign(made=False), reading=rows.reading, step=None)


def _given_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Without the gaps and ends, which laying the rows out will make again."""
    stays = ~frame["made"].to_numpy()
    stays[: undated_part(frame)] = True
    rows = frame[stays].assign(made=False).reset_index(drop=True)
    return rows.drop(columns="time") if "time" in rows and rows["time"].isna().all() else rows


def _laid_out(rows: SequenceFile) -> SequenceFile:
    if not (cut := undated_part(rows.frame)):
        return lay_out(rows)
    rest = lay_out(replace(rows, frame=rows.frame[cut:].reset_index(drop=True)))
    frame = pd.concat([rows.frame[:cut].astype({"outcome": rest.frame["outcome"].dtype}), rest.frame])
    return replace(rest, frame=frame.reset_index(drop=True))


def _with_same_states(saved: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    if not isinstance(new["outcome"].dtype, pd.CategoricalDtype):
        return saved, new
    labels = list(dict.fromkeys([*new["outcome"].cat.categories, *saved["outcome"].cat.categories]))
    saved, new = (frame.assign(outcome=frame["outcome"].cat.set_categories(labels)) for frame in (saved, new))
    return saved, new


def _with_states(merged: pd.DataFrame, rows: SequenceFile) -> pd.DataFrame:
    """The states that the user listed, or else the labels that some row still has."""
    reading, outcomes = rows.reading, merged["outcome"]
    if outcomes.dtype.kind == "f":
        return merged
    used = outcomes.cat.remove_unused_categories()
    if reading.states is None and reading.edges is None:
        return merged.assign(outcome=used)
    listed = rows.states or ()
    unlisted = [label for label in used.cat.categories if label not in listed]
    if lost := [label for label in unlisted if label != clean_state(reading.end or "")]:
        raise ValueError(f"The saved rows have {listing(lost)}. Keep every such label in --states.")
    return merged.assign(outcome=outcomes.cat.set_categories([*listed, *unlisted]))
