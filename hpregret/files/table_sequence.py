"""Assemble a sequence from a table's columns."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .cells import Cells
from .dates import looks_like_dates
from .fingerprints import combine, hash_cells, hash_texts, hash_times
from .numerals import read_numbers
from .sequence_file import SequenceFile, states_of
from .spelling import clean_text, listing, name_key
from .table import Table
from .timeline import Timeline, dated_file_order, in_file_order, time_order


def find_outcome_column(table: Table, column: str | None, others: Sequence[str]) -> int:
    """`others` are the columns that other options have claimed."""
    claimed = {index for name in others for index in table.matches(name)}
    if column is not None:
        index = table.find(column, "--column")
        if index in claimed:
            raise ValueError(f"{column!r} holds the outcomes, so no other option can use it. Name another.")
        return index
    left = [index for index in range(len(table.header)) if index not in claimed]
    if len(left) != 1:
        raise ValueError(
            f"{table.name} has the columns {listing(table.header, 40)}. Choose the outcomes with --column."
        )
    return left[0]


def arrange(
    table: Table,
    column: int,
    outcomes: pd.Series,
    *,
    group: str | None,
    time: str | None,
    consecutive: bool,
    covariates: Sequence[str] = (),
) -> tuple[SequenceFile, Timeline]:
    """Put `outcomes`, which are in file order, in the order of play."""
    group_column = None if group is None else table.find(group, "--group")
    ids = None if group_column is None else _read_groups(table.columns[group_column])
    group_codes = np.zeros(len(outcomes), dtype=np.int64) if ids is None else pd.factorize(ids)[0]

    time_column: int | None
    if time is not None:
        time_column = table.find(time, "--time")
        timeline = time_order(table.header[time_column], table.columns[time_column], group_codes, consecutive)
    elif (time_column := _only_date_column(table, (column, group_column))) is not None:
        timeline = dated_file_order(table.header[time_column], table.columns[time_column], group_codes)
    else:
        timeline = in_file_order(len(outcomes))

    played = outcomes.iloc[timeline.rows].reset_index(drop=True).mask(timeline.is_gap)
    if timeline.times is not None and time_column is not None:
        played.index = pd.Index(timeline.times, name=table.header[time_column] or "time")
    groups = None if ids is None else ids[timeline.rows]
    grouped = "" if group_column is None else f", in groups by {table.header[group_column]!r}"
    sequence = SequenceFile(
        outcomes=played.rename(table.header[column]),
        states=states_of(outcomes),
        groups=groups,
        covariates={
            name: by_round(read_numbers(table.columns[table.find(name, "a covariate")]), timeline)
            for name in covariates
        },
        times=timeline.times,
        step=timeline.step,
        fingerprints=_fingerprints(table, timeline, time_column, groups),
        gaps=int(timeline.is_gap.sum()),
        unit=timeline.unit,
        description=(f"Read {table.name} as a table: column {table.header[column]!r}{grouped}, rows {timeline.how}."),
    )
    return sequence, timeline


def by_round(values: np.ndarray, timeline: Timeline) -> np.ndarray:
    arranged = values[timeline.rows]
    arranged[timeline.is_gap] = np.nan
    return arranged


def _read_groups(cells: Cells) -> np.ndarray:
    # Ids are not numbers (1.1 is not 1.10), but a column with a blank in it gets saved as 1.0, 2.0.
    ids = [re.sub(r"^(\d+)\.0$", r"\1", clean_text(text)) for text in cells.texts]
    if "" in ids:
        raise ValueError(f"The group is empty at {cells.first_place(ids.index(''))}. Give every row its group.")
    return np.array(ids, dtype=object)[cells.codes]


def _only_date_column(table: Table, claimed: Sequence[int | None]) -> int | None:
    found = [
        index
        for index, name in enumerate(table.header)
        if index not in claimed and looks_like_dates(name, table.columns[index])
    ]
    if len(found) > 1:
        found = [index for index in found if name_key(table.header[index]) != "year"]
    return found[0] if len(found) == 1 else None


def _fingerprints(table: Table, timeline: Timeline, time_column: int | None, groups: np.ndarray | None) -> np.ndarray:
    """The order of the columns and the spelling of the dates make no difference."""
    by_name = sorted(range(len(table.header)), key=lambda index: name_key(table.header[index]))
    if timeline.times is None:
        return combine(hash_cells(table.columns[index])[timeline.rows] for index in by_name)
    cells = [hash_cells(table.columns[index])[timeline.rows] for index in by_name if index != time_column]
    rows = combine(cells)
    rows[timeline.is_gap] = 0 if groups is None else hash_texts(groups[timeline.is_gap])
    return combine([rows, hash_times(timeline.times)])
