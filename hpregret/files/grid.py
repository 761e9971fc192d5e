"""Split a CSV, TSV, xlsx or Parquet file into rows of text, before anything is known of its header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .source import read_bytes, read_text, source_name
from .spelling import name_key

# On a tie the earlier wins, since a comma is the likeliest to be part of a value.
_SEPARATORS = "\t;,|"
_MARKED = re.compile(r"\s*[+-]?\d+\.\d{3}\s*")


@dataclass(frozen=True)
class Grid:
    name: str
    rows: list[tuple[str, ...]]
    lines: Sequence[int] | np.ndarray
    semicolons: bool = False
    line_word: str = "line"
    # A workbook's columns with numbers such as 2.231 kept as text, where the mark may be anyone's.
    typed_numbers: frozenset[int] = frozenset()

    def place(self, row: int) -> str:
        return f"{self.line_word} {self.lines[row]} of {self.name}"


def read_grid(path: str, wanted: Sequence[str], within_cells: str | None = None) -> Grid:
    """`wanted` are names of columns, which pick out the sheet of a workbook. `within_cells` is --separator."""
    suffix = Path(path).suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, wanted)
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    return split_text(read_text(path), source_name(path), "\t" if suffix in (".tsv", ".tab") else ",", within_cells)


def split_text(text: str, name: str, usual: str = ",", within_cells: str | None = None) -> Grid:
    lines = io.StringIO(text.rstrip("\n")).readlines()
    # The fence around a table pasted from Markdown, and Excel's declaration, are not rows.
    first = int(bool(re.fullmatch(r"```\w*\n", lines[0])))
    lines = lines[first : -1 if lines[-1] == "```" else None]
    if declared := re.fullmatch(r"sep=(.)\n", "".join(lines[:1])):
        separator, lines, first = declared[1], lines[1:], first + 1
    else:
        separator = _find_separator("".join(lines[:1000])[:100_000], usual, within_cells)
    # pandas' reader cannot say which line a row came from, and shifts the cells of rows that are too long.
    padded = re.search(rf'(^|{re.escape(separator)}) +"', text, re.MULTILINE) is not None
    starts, stray = _row_starts(lines, separator)
    if stray is None:
        rows = [tuple(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=padded)]
    elif separator == "\t":
        # Most programs that write tabs never quote, so there a quote is a character like any other.
        rows, starts = [tuple(map(_unquoted, line.rstrip("\n").split("\t"))) for line in lines], range(len(lines))
    else:
        raise ValueError(
            f"The row at line {first + stray + 1} of {name} has a stray or unclosed quote, or a very long cell."
            ' Put quotes around the whole cell, and write a quote inside it as "".'
        )
    return Grid(name, rows, [first + start + 1 for start in starts], semicolons=separator == ";")


def _row_starts(lines: list[str], separator: str) -> tuple[Sequence[int], int | None]:
    """The line on which each row starts, and that of the first row whose quotes are wrong."""
    # Spaces around quotes are harmless, so the check does not see them.
    reader, starts = csv.reader((line.replace(" ", "") for line in lines), delimiter=separator, strict=True), [0]
    try:
        for row in reader:
            if reader.line_num > starts[-1] + 1 and _joins_rows(row, lines[starts[-1] : reader.line_num], separator):
                return starts, starts[-1]
            starts.append(reader.line_num)
    except csv.Error:
        return starts, starts[-1]
    return starts, None


def _joins_rows(row: list[str], lines: list[str], separator: str) -> bool:
    """Whether two stray quotes, such as ditto marks or inches, have made one cell of whole rows."""
    is_ditto = len(row) > 1 and any("\n" in cell and cell[0] in ("\n", separator) for cell in row)
    return (is_ditto or separator == "\t") and len({line.count(separator) for line in lines}) == 1


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _find_separator(sample: str, usual: str, within_cells: str | None) -> str:
    def share_split(separator: str) -> float:
        if separator in (within_cells or "") and separator not in sample.lstrip().partition("\n")[0]:
            return 0
        reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)
        rows = list(islice((row for row in reader if "".join(row).strip()), 200))
        return sum(len(row) > 1 for row in rows) / max(len(rows), 1)

    best = max(_SEPARATORS, key=share_split)
    return best if share_split(best) >= 0.5 else "\t" if usual in (within_cells or "") else usual


def _read_workbook(path: str, wanted: Sequence[str]) -> Grid:
    content, keys = io.BytesIO(read_bytes(path)), {name_key(name) for name in wanted}

    def fitness(sheet: Any) -> tuple[int, bool, bool]:
        sheet.reset_dimensions()
        top = {name_key(str(cell)) for row in islice(sheet.values, 50) for cell in row if cell is not None}
        return len(keys & top), bool(top), sheet.sheet_state == "visible"

    with _library_errors(path, "xlsx"):
        from openpyxl import load_workbook

        # A formula's text and its last value are kept apart, and a program may have written no value.
        values, formulas = (load_workbook(content, read_only=True, data_only=only) for only in (True, False))
        sheet = max(values.worksheets, key=fitness)
        formulas[sheet.title].reset_dimensions()
        rows, typed = [], set[int]()
        for row in zip(sheet.rows, formulas[sheet.title].rows, strict=True):
            rows.append(tuple(map(_cell_text, *row)))
            typed.update(n for n, cell in enumerate(row[0]) if cell.data_type == "s" and _MARKED.fullmatch(rows[-1][n]))
    name = f"{path} (sheet {sheet.title!r})" if len(values.worksheets) > 1 else path
    width = max(map(len, rows), default=0)
    rows = [row + ("",) * (width - len(row)) for row in rows]
    return Grid(name, rows, range(1, len(rows) + 1), line_word="row", typed_numbers=frozenset(typed))


def _cell_text(cell: Any, formula: Any) -> str:
    if cell.value is None:
        return "#UNCALCULATED!" if formula.data_type == "f" and cell.data_type == "n" else ""
    return str(cell.value)


def _read_parquet(path: str) -> Grid:
    content = io.BytesIO(read_bytes(path))
    with _library_errors(path, "Parquet"):
        from pyarrow import parquet

        # As floats, whole numbers over 2⁵³ would merge.
        frame = parquet.read_table(content).to_pandas(integer_object_nulls=True)
    is_dated = frame.index.inferred_type in ("datetime64", "date", "period") or all(
        re.match(r"\d{4}-", str(label)) for label in frame.index[:20]
    )
    frame = frame.reset_index(allow_duplicates=True) if frame.index.names != [None] or is_dated else frame
    columns = [cells.dt.start_time if isinstance(cells.dtype, pd.PeriodDtype) else cells for _, cells in frame.items()]
    # A null is spelled out, since a row of them is a round and not an empty line.
    texts = [cells.astype(str).where(cells.notna(), "NaN").tolist() for cells in columns]
    rows = [tuple(map(str, frame.columns)), *zip(*texts, strict=True)]
    return Grid(path, rows, range(len(rows)), line_word="row")


@contextmanager
def _library_errors(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ValueError(
            f"Reading {kind} needs the tables extra: pip install 'hpregret[tables]'. Or save {path} as CSV."
        ) from error
    except Exception as error:  # A damaged file fails in the zip, XML or Arrow layer, each in its own way.
        raise ValueError(f"{path} is damaged or is not {kind}. Save it again, or save it as CSV.") from error
