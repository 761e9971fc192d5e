"""Whole sequences that are kept in one cell, one line or one row."""

import numpy as np
import pandas as pd

from .cells import Cells
from .dates import looks_like_dates
from .sequence_file import Reading, group_codes
from .spelling import listing
from .table import Sheet


def split_cells(cells: Cells, reading: Reading) -> tuple[Cells, np.ndarray]:
    """The symbols between separators, or between spaces, and the cell that each is from."""
    pieces = [text.split(None if reading.separator in (None, " ") else reading.separator) for text in cells.texts]
    if reading.separator and max(map(len, pieces)) < 2 and not (reading.known_labels or reading.states):
        raise ValueError(
            f"--separator {reading.separator!r} splits nothing, such as {cells.texts[0][:40]!r}. Check it."
        )
    rows = np.repeat(np.arange(len(cells.codes)), np.array([len(each) for each in pieces])[cells.codes])
    symbols = [symbol for code in cells.codes for symbol in pieces[code]]
    return Cells.of(symbols, lambda position: cells.place(rows[position]), cells.semicolons), rows


def wide_ends(span: str) -> list[tuple[str, str]]:
    """Each way to read FIRST:LAST, since a column's name may hold a colon."""
    return [(span[:at], span[at + 1 :]) for at, letter in enumerate(span) if letter == ":"]


def wide_cells(table: Sheet, span: str, are_times: bool) -> tuple[Cells, np.ndarray, Cells | None]:
    """The cells of a span of columns, row by row; the row of each; and its column's header, if those are dates."""
    ends = next((ends for ends in wide_ends(span) if all(map(table.matches, ends))), None)
    if ends is None:
        raise ValueError(
            f"--wide takes two columns as FIRST:LAST, not {span!r}. The header has {listing(table.header)}."
        )
    first, last = (table.find(name, "--wide") for name in ends)
    indexes = range(first, last + 1) if first <= last else range(first, last - 1, -1)
    columns, names = [table.columns[index] for index in indexes], [table.header[index] for index in indexes]
    texts = np.column_stack([np.array(cells.texts, dtype=object)[cells.codes] for cells in columns]).ravel()
    rows, across = np.divmod(np.arange(len(texts)), len(columns))
    cells = Cells.of(
        texts, lambda at: f"{columns[0].place(rows[at])}, column {names[across[at]]!r}", columns[0].semicolons
    )
    headers = Cells(names, across, lambda _: f"the header of {table.name}")
    return cells, rows, headers if are_times or looks_like_dates("year" if len(names[0]) == 4 else "", names) else None


def trimmed(frame: pd.DataFrame) -> pd.DataFrame:
    """Each sequence from its first outcome to its last: empty cells around those only pad it."""
    seen = frame["outcome"].notna().groupby(group_codes(frame))
    return frame[seen.cumsum().gt(0) & (seen.cumsum() - seen.obj < seen.transform("sum"))]
