"""Read a sequence from a file in any of the formats."""

import os
from dataclasses import replace
from typing import Any

from .formats import FORMATS, format_from_extension, format_from_text
from .grid import read_grid, split_text
from .layout import lay_out
from .paths import wide_ends
from .plain import plain_rows
from .sequence_file import Reading, SequenceFile
from .source import read_text, source_name
from .table import find_table
from .table_sequence import claimed_columns, table_rows


def read_sequence(path: str | os.PathLike[str], **options: Any) -> SequenceFile:
    """Read `path`, or standard input for `-`, as `hpregret predict` would. `docs/reading-files.md` has the rules.

    The options are `format`, `column`, `group`, `time`, `time_format`, `no_time`, `consecutive`, `missing`,
    `separator`, `wide`, `end`, `states` and `edges`, as on the command line; `numeric`, to keep numbers as numbers; and
    `covariates`, a list of columns.
    The result has `outcomes`, `states`, `groups`, `times` and `covariates`, in the order of play:

        file = read_sequence("visits.csv", column="path", separator=">")
        hp.predict(hp.universal(file.states), file.outcomes, groups=file.groups)
    """
    return lay_out(with_outcomes(read_rows(os.fspath(path), Reading(**options))))


def with_outcomes(rows: SequenceFile) -> SequenceFile:
    if rows.frame["outcome"].isna().all():
        raise ValueError(f"Every outcome in {rows.name} is missing. Check the file, and --column or --format.")
    return rows


def read_rows(path: str, reading: Reading) -> SequenceFile:
    """The file's own rows, before any gap is filled."""
    rows = _rows(path, reading)
    return replace(rows, reading=replace(rows.reading, numeric=rows.frame["outcome"].dtype.kind == "f"))


def _rows(path: str, reading: Reading) -> SequenceFile:
    name, format = source_name(path), reading.format
    spans = [] if reading.wide is None else wide_ends(reading.wide) or [(reading.wide, reading.wide)]
    wanted = [*filter(None, [reading.column]), *claimed_columns(reading), *(end for ends in spans for end in ends)]
    if format is not None and format not in FORMATS:
        raise ValueError(f"--format takes one of {', '.join(FORMATS)}, not {format!r}.")
    if reading.numeric and (reading.states, reading.edges, reading.end) != (None, None, None):
        raise ValueError("Outcomes that are read as numbers have no states. Leave out --states, --edges and --end.")
    if reading.wide is not None and (reading.column, reading.separator) != (None, None):
        raise ValueError("--wide names the columns of outcomes itself. Leave out --column and --separator.")
    if "" in (reading.separator, reading.end):
        raise ValueError("--separator and --end take some text, such as '>' and 'left'.")
    format = format or format_from_extension(path) or ("table" if wanted else "lines" if reading.separator else None)
    if wanted and format != "table":
        raise ValueError(
            f"{name} is read as {format}, which has no column {wanted[0]!r}."
            " Leave out the options that name columns, or give --format table."
        )

    text = "" if format == "table" else read_text(path)
    if format is None:
        format = format_from_text(text, name)
        # Blanks around one unbroken run of symbols are an editor's, not the sequence's.
        if format == "characters" and len(text.split(maxsplit=1)) == 1:
            reading = replace(reading, habits=["one run"])
    reading = replace(reading, format=format)
    if format != "table":
        return plain_rows(text.strip() if "one run" in reading.habits else text, name, reading)
    grid = split_text(text, name) if text else read_grid(path, wanted, reading.separator)
    return table_rows(find_table(grid, wanted), reading)
