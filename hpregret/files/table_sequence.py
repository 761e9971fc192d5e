"""Take a sequence's rows from a table's columns."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from .cells import Cells
from .dates import looks_like_dates
from .fingerprints import combine, hash_cells
from .labels import read_given, read_outcomes, refuse_error_values
from .numerals import read_numbers
from .paths import split_cells, trimmed, wide_cells
from .sequence_file import Reading, SequenceFile, frame_of, group_codes
from .spelling import clean_text, listing, name_key
from .table import Sheet
from .timeline import time_order


def claimed_columns(reading: Reading) -> list[str]:
    return [name for name in (reading.group, reading.time, *reading.covariates) if name is not None]


def find_outcome_column(table: Sheet, reading: Reading) -> int:
    claimed = {index for name in claimed_columns(reading) for index in table.matches(name)}
    if reading.column is not None:
        index = table.find(reading.column, "--column")
        if index in claimed:
            raise ValueError(f"{reading.column!r} holds the outcomes, so no other option can use it. Name another.")
        return index
    left = [index for index in range(len(table.header)) if index not in claimed]
    if len(left) == 2 and table.header[0] in ("", "index") and looks_like_dates("", table.columns[0]):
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
    time = None if reading.time is None else table.find(reading.time, "--time")
    ids = None if group is None else _read_groups(table.columns[group])
    grouped = "" if group is None else f", in groups by {table.header[group]!r}{_case_twins(table.columns[group])}"
    if reading.wide is not None:
        cells, rows, headers = wide_cells(table, reading.wide)
        how = f"a sequence a row, in the columns {reading.wide}"
    else:
        column = find_outcome_column(table, reading)
        cells, rows, headers = table.columns[column], np.arange(len(table.columns[column].codes)), None
        reading, how = replace(reading, column=table.header[column]), f"column {table.header[column]!r}"
        if reading.separator is not None:
            (cells, rows), how = split_cells(cells, reading), f"a sequence in each cell of {how}"
        elif time is None:
            time = _only_date_column(table, (column, group))

    row_is_sequence = reading.wide is not None or reading.separator is not None
    if row_is_sequence:
        ids, fingerprints = _names_of_rows(ids, rows[-1] + 1), hash_cells(cells)
    else:
        # The order of the columns and the spelling of the dates make no difference.
        by_name = sorted(set(range(len(table.header))) - {time}, key=lambda index: name_key(table.header[index]))
        fingerprints = combine(hash_cells(table.columns[index]) for index in by_name)
    covariates = {
        f"covariate/{name}": (read_given if name in reading.labelled else read_numbers)(
            table.columns[table.find(name, "--given" if name in reading.labelled else "a covariate")]
        )[rows]
        for name in reading.covariates
    }
    frame = frame_of(
        outcome=read_outcomes(cells, reading),
        group=None if ids is None else pd.Categorical(ids)[rows],
        fingerprint=fingerprints,
        row=np.arange(len(rows)),
        **covariates,
    )

    name = "time" if time is None else table.header[time] or "time"
    if time is not None and row_is_sequence:
        order = time_order(name, table.columns[time], np.zeros_like(table.columns[time].codes), reading)[0]
        frame, how = frame.iloc[np.argsort(np.argsort(order)[rows], kind="stable")], f"{how}, sorted by {name!r}"
    elif (dates := headers if time is None else table.columns[time]) is not None:
        order, times, habits = time_order(name, dates, group_codes(frame), reading)
        frame = frame.iloc[order] if times is None else frame.iloc[order].assign(time=times)
        reading = replace(reading, habits=sorted({*habits, *reading.habits} - _opposites(habits)))
        how += f", sorted by {name!r}" if times is None and reading.time else ""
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


def _opposites(habits: Sequence[str]) -> set[str]:
    orders = {"day first", "month first"}
    return orders - set(habits) if orders & set(habits) else set()


def _read_groups(cells: Cells) -> np.ndarray:
    refuse_error_values(cells)
    # Ids are not numbers (1.1 is not 1.10), but a column with a blank in it gets saved as 1.0, 2.0.
    ids = [re.sub(r"^(\d+)\.0$", r"\1", clean_text(text)) for text in cells.texts]
    if "" in ids:
        raise ValueError(f"The group is empty at {cells.first_place(ids.index(''))}. Give every row its group.")
    return np.array(ids, dtype=object)[cells.codes]


def _case_twins(cells: Cells) -> str:
    ids = pd.Series([text.strip() for text in cells.texts]).drop_duplicates()
    twins = ids[ids.str.casefold().duplicated(keep=False)]
    return f" ({listing(twins, 2)} differ only by letter case, and are kept apart)" if len(twins) else ""


def _names_of_rows(ids: np.ndarray | None, count: int) -> np.ndarray:
    """Each row is a sequence of its own, even where an id comes again."""
    if ids is None:
        return np.arange(1, count + 1).astype(str)
    repeats = pd.Series(ids).groupby(ids).cumcount()
    return np.array([f"{name} ({n + 1})" if n else name for name, n in zip(ids, repeats, strict=True)], dtype=object)


def _only_date_column(table: Sheet, claimed: Sequence[int | None]) -> int | None:
    found = [
        index
        for index, name in enumerate(table.header)
        if index not in claimed and looks_like_dates(name, table.columns[index])
    ]
    if len(found) > 1:
        found = [index for index in found if not re.search("year|month|week", name_key(table.header[index]))]
    return found[0] if len(found) == 1 else None
