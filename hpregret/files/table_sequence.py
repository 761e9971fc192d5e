"""Take a sequence's rows from a table's columns."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hpregret.grouping import neighbours
from hpregret.times.timeline import refuse_several_series, runs_backwards

from . import weeks
from .cells import Cells
from .dates import looks_like_dates
from .fingerprints import combine, hash_cells
from .labels import are_mostly_numbers, read_given, read_outcomes, refuse_error_values
from .numerals import read_numbers
from .paths import split_cells, trimmed, wide_cells
from .sequence_file import Reading, SequenceFile, frame_of, group_codes
from .spelling import clean_text, listing, name_key
from .table import Sheet
from .time_column import are_whole_times, times_in, unnamed_time
from .time_formats import joined_columns


def claimed_columns(reading: Reading) -> list[str]:
    parts = reading.time.split(",") if reading.time and "," in reading.time else []
    return [name for name in (reading.group, reading.time, *parts, *reading.covariates) if name is not None]


def _time_columns(table: Sheet, name: str | None) -> list[int]:
    """A column's own name may have a comma in it."""
    if name is None:
        return []
    return [table.find(part, "--time") for part in ([name] if table.matches(name) else name.split(","))]


def find_outcome_column(table: Sheet, reading: Reading) -> int:
    claimed = {index for name in claimed_columns(reading) for index in table.matches(name)}
    if reading.column is not None:
        index = table.find(reading.column, "--column")
        if index in claimed:
            raise ValueError(f"{reading.column!r} holds the outcomes, so no other option can use it. Name another.")
        return index
    left = [index for index in range(len(table.header)) if index not in claimed]
    if len(left) == 2 and table.header[0] in ("", "index") and looks_like_dates("", table.columns[0].texts):
        # An index that pandas saved is not a column to choose from.
        left = [index for index in left if index]
    if len(left) != 1:
        raise ValueError(
            f"{table.name} has the columns {listing(table.header, 40)}. Choose the outcomes with --column,"
            " or with --wide FIRST:LAST if each row is a sequence."
        )
    return left[0]


def table_rows(table: Sheet, reading: Reading) -> SequenceFile:
    group = None if reading.group is None else table.find(reading.group, "--group")
    if reading.no_time and (reading.time, reading.time_format) != (None, None):
        raise ValueError("--no-time takes the rows in the file's order. Leave it out, or --time and --time-format.")
    time = _time_columns(table, reading.time)
    ids = None if group is None else _read_groups(table.columns[group])
    grouped = "" if group is None else f", in groups by {table.header[group]!r}"
    if reading.wide is not None:
        cells, rows, headers = wide_cells(table, reading.wide, reading.time_format is not None)
        how = f"a sequence a row, in the columns {reading.wide}"
    else:
        column = find_outcome_column(table, reading)
        cells, rows, headers = table.columns[column], np.arange(len(table.columns[column].codes)), None
        reading, how = replace(reading, column=table.header[column]), f"column {table.header[column]!r}"
        if reading.separator is not None:
            (cells, rows), how = split_cells(cells, reading), f"a sequence in each cell of {how}"
        elif not time and not reading.no_time:
            others = {
                n: (name, table.columns[n].texts) for n, name in enumerate(table.header) if n not in (column, group)
            }
            found = unnamed_time(others, ids is not None and bool((ids != ids[0]).any()), reading.words)
            time = [] if found is None else [found]

    row_is_sequence = reading.wide is not None or reading.separator is not None
    if row_is_sequence:
        ids, fingerprints = _names_of_rows(ids, rows[-1] + 1), hash_cells(cells)
    else:
        # The order of the columns and the spelling of the dates make no difference.
        by_name = sorted(set(range(len(table.header))) - {*time}, key=lambda index: name_key(table.header[index]))
        fingerprints = combine(hash_cells(table.columns[index]) for index in by_name)
    reading, covariates = _covariates(table, reading)
    frame = frame_of(
        outcome=read_outcomes(cells.without(reading.missing), reading),
        group=None if ids is None else pd.Categorical(ids)[rows],
        fingerprint=fingerprints,
        row=np.arange(len(rows)),
        **{f"covariate/{name}": values[rows] for name, values in covariates.items()},
    )

    name, dates, form = ",".join(table.header[index] for index in time) or "time", headers, reading.time_format
    if len(time) > 1:
        parts = [table.header[index] for index in time], [table.columns[index] for index in time]
        dates, spelled = joined_columns(*parts, None if form else reading.words)
        form = form or spelled
    elif time:
        dates = table.columns[time[0]]
    elif form is not None and headers is None:
        raise ValueError("--time-format says how the times are written. Name their column with --time.")
    if dates is not None and not reading.no_time:
        groups = 0 * dates.codes if time and row_is_sequence else group_codes(frame)
        order, times, habits = _time_order(name, dates, groups, replace(reading, time_format=form))
        if time and row_is_sequence:
            frame, how = frame.iloc[np.argsort(np.argsort(order)[rows], kind="stable")], f"{how}, sorted by {name!r}"
        else:
            frame = frame.iloc[order] if times is None else frame.iloc[order].assign(time=times)
            reading = replace(reading, habits=sorted({*habits, *reading.habits} - _opposites(habits)), read_as=form)
            how += f", sorted by {name!r}" if times is None and reading.time else ""
    if group is not None:
        _refuse_case_twins(table.columns[group], frame)
    return SequenceFile(
        (trimmed(frame) if row_is_sequence else frame).reset_index(drop=True),
        reading,
        cells.place,
        table.name,
        f"a table: {how}{grouped}",
        "step" if row_is_sequence else "round",
        table.header,
        name,
        groups_are_lines=row_is_sequence and group is None,
    )


def _covariates(table: Sheet, reading: Reading) -> tuple[Reading, dict[str, np.ndarray]]:
    """With the reading told which of them hold labels."""
    found, labelled = {}, [*reading.labelled]
    for name in reading.covariates:
        option = "--given" if name in reading.labelled and not reading.numeric else "a covariate"
        cells = table.columns[table.find(name, option)].without(reading.missing)
        # A flag has only two values, and one slip beside them must not turn it into labels.
        if reading.may_be_labelled and name not in labelled and not are_mostly_numbers(cells.texts, 1 / 2):
            labelled.append(name)
        found[name] = (read_given if name in labelled else read_numbers)(cells)
    return replace(reading, labelled=labelled), found


def _time_order(
    name: str, cells: Cells, groups: np.ndarray, reading: Reading
) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]:
    """The rows' order; their times, unless these are in doubt; and the habits with which they are written."""
    (times, habits), timing = times_in(name, cells, groups, reading), reading.timing(cells.place)
    rows, (before, after) = np.arange(len(times)), neighbours(groups)
    is_whole = timing.is_named or are_whole_times(name, times, groups, timing)
    refuse_several_series(times, groups, timing)
    backwards, falls = runs_backwards(times[before], times[after]), times[after] < times[before]
    if not (timing.is_named or reading.expected_times) and (
        backwards or (is_whole and falls.sum() > 1 + len(falls) / 4)
    ):
        # The column may hold other dates than the rows' own, such as birthdays.
        row, problem = after[falls.argmax()], "run newest first" if backwards else "are out of order"
        remedy = f"Give --time {name!r} to sort the rows, or --no-time if those are not their times"
        remedy = "Name the earliest column first in --wide" if reading.wide else remedy
        raise ValueError(
            f"The times in {name!r} {problem}, as {cells.text_at(row).strip()!r} at {cells.place(row)} shows, so the"
            f" past would be predicted from the future. {remedy}."
        )
    if not is_whole:
        return rows, None, ()
    # In a file that runs backwards, so do rows that share a time.
    rows = rows[::-1] if backwards else rows
    rows = rows[np.argsort(times[rows], kind="stable")]
    return (rows, None, ()) if habits is None else (rows, times[rows], habits)


def _opposites(habits: Sequence[str]) -> set[str]:
    rivals = {"day first", "month first"}, weeks.HABITS
    return {habit for own in rivals if not own.isdisjoint(habits) for habit in own} - set(habits)


def _read_groups(cells: Cells) -> np.ndarray:
    refuse_error_values(cells)
    # Ids are not numbers (1.1 is not 1.10), but a column with a blank in it gets saved as 1.0, 2.0.
    ids = [re.sub(r"^(\d+)\.0$", r"\1", clean_text(text)) for text in cells.texts]
    if "" in ids:
        raise ValueError(f"The group is empty at {cells.first_place(ids.index(''))}. Give every row its group.")
    return np.array(ids, dtype=object)[cells.codes]


def _refuse_case_twins(cells: Cells, frame: pd.DataFrame) -> None:
    """Two ids that have rows at one time are surely two groups."""
    ids = pd.Series([clean_text(text) for text in cells.texts]).drop_duplicates()
    keys = ids.str.casefold()
    for _, twins in ids[keys.duplicated(keep=False)].groupby(keys, sort=False):
        rows = frame[frame["group"].isin(twins)]
        if "time" not in rows or not rows.drop_duplicates(["group", "time"])["time"].duplicated().any():
            raise ValueError(
                f"The groups {twins.iloc[0]!r} and {twins.iloc[1]!r} (at {cells.first_place(twins.index[1])})"
                " differ only by letter case. Spell them alike, or if they are two groups, rename one."
            )


def _names_of_rows(ids: np.ndarray | None, count: int) -> np.ndarray:
    """Each row is a sequence of its own, even where an id comes again."""
    if ids is None:
        return np.arange(1, count + 1).astype(str)
    repeats = pd.Series(ids).groupby(ids).cumcount()
    return np.array([f"{name} ({n + 1})" if n else name for name, n in zip(ids, repeats, strict=True)], dtype=object)
