"""Split a CSV, TSV, xlsx or Parquet file into rows of text, before anything is known of its header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from .source import read_bytes, read_text, source_name
from .spelling import name_key

# On a tie the earlier wins, since a comma is the likeliest to be part of a value.
_SEPARATORS = "\t;,|"


@dataclass(frozen=True)
class Grid:
    name: str
    rows: list[tuple[str, ...]]
    lines: Sequence[int]
    semicolons: bool = False
    line_word: str = "line"

    def place(self, row: int) -> str:
        return f"{self.line_word} {self.lines[row]} of {self.name}"


def read_grid(path: str, wanted: Sequence[str]) -> Grid:
    """`wanted` are names of columns, which pick out the sheet of a workbook."""
    suffix = Path(path).suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, wanted)
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    return split_text(read_text(path), source_name(path))


def split_text(text: str, name: str) -> Grid:
    # The fence around a table pasted from Markdown.
    text = re.sub(r"\A```\w*(?=\n)", "", text).rstrip("\n").removesuffix("\n```") + "\n"
    if declared := re.match(r"sep=(.)\n", text):
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = _find_separator(text[:100_000])
    # pandas' reader cannot say which line a row came from, and shifts the cells of rows that are too long.
    padded_quotes = re.search(rf'(^|{re.escape(separator)}) +"', text, re.MULTILINE) is not None
    if padded_quotes:
        text = re.sub(rf'(?<=[^\s{re.escape(separator)}]") +(?={re.escape(separator)}|\n|$)', "", text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=padded_quotes, strict=True)
    rows, lines = [], [1]
    try:
        for row in reader:
            rows.append(tuple(row))
            lines.append(reader.line_num + 1)
    except csv.Error as error:
        raise ValueError(
            f"The row at line {lines[-1]} of {name} has a stray or unclosed quote, or a very long cell."
            ' Put quotes around the whole cell, and write a quote inside it as "".'
        ) from error
    return Grid(name, rows, lines, semicolons=separator == ";")


def _find_separator(sample: str) -> str:
    def share_split(separator: str) -> float:
        reader = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)
        rows = list(islice((row for row in reader if "".join(row).strip()), 200))
        return sum(len(row) > 1 for row in rows) / max(len(rows), 1)

    best = max(_SEPARATORS, key=share_split)
    return best if share_split(best) >= 0.5 else ","


def _read_workbook(path: str, wanted: Sequence[str]) -> Grid:
    content = io.BytesIO(read_bytes(path))
    with _library_errors(path, "xlsx"):
        sheets = pd.read_excel(content, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    keys = {name_key(name) for name in wanted}

    def fitness(sheet: str) -> tuple[int, bool]:
        top = {name_key(str(cell)) for cell in sheets[sheet].head(50).to_numpy().flat}
        return len(keys & top), not sheets[sheet].empty

    sheet = max(sheets, key=fitness)
    rows = _rows_of_text(sheets[sheet])
    name = f"{path} (sheet {sheet!r})" if len(sheets) > 1 else path
    return Grid(name, rows, range(1, len(rows) + 1), line_word="row")


def _read_parquet(path: str) -> Grid:
    content = io.BytesIO(read_bytes(path))
    with _library_errors(path, "Parquet"):
        frame = pd.read_parquet(content, engine="pyarrow")
    if frame.index.names != [None] or isinstance(frame.index, pd.DatetimeIndex):
        frame = frame.reset_index(allow_duplicates=True)
    # A null is spelled out, since a row of them is a round and not an empty line.
    rows = [tuple(map(str, frame.columns)), *_rows_of_text(frame, null="NaN")]
    return Grid(path, rows, range(len(rows)), line_word="row")


def _rows_of_text(frame: pd.DataFrame, null: str = "") -> list[tuple[str, ...]]:
    columns = [cells.astype(str).where(cells.notna(), null).tolist() for _, cells in frame.items()]
    return list(zip(*columns, strict=True))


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
