"""Read a sequence from a file in any of the formats."""

import os
from collections.abc import Sequence

import pandas as pd

from .fingerprints import combine, hash_cells, hash_texts
from .formats import FORMATS, format_from_extension, format_from_text
from .grid import read_grid, split_text
from .plain import split_characters, split_fasta, split_lines, split_words
from .sequence_file import SequenceFile, read_outcomes, states_of
from .source import read_text, source_name
from .table import find_table
from .table_sequence import arrange, find_outcome_column


def read_sequence(
    path: str,
    *,
    format: str | None = None,
    column: str | None = None,
    group: str | None = None,
    time: str | None = None,
    states: Sequence[str] | None = None,
    edges: Sequence[float] | None = None,
    numeric: bool = False,
    covariates: Sequence[str] = (),
    consecutive: bool = False,
) -> SequenceFile:
    """Read `path`, or standard input for `-`. `docs/reading-files.md` has the rules."""
    path = os.fspath(path)
    name = source_name(path)
    others = [other for other in (group, time, *covariates) if other is not None]
    wanted = others if column is None else [column, *others]
    if format is not None and format not in FORMATS:
        raise ValueError(f"--format takes one of {', '.join(FORMATS)}, not {format!r}.")
    if numeric and (states is not None or edges is not None):
        raise ValueError("Outcomes that are read as numbers have no states. Leave out --states and --edges.")
    format = format or format_from_extension(path) or ("table" if wanted else None)
    if wanted and format != "table":
        raise ValueError(
            f"{name} is read as {format}, which has no column {wanted[0]!r}."
            " Leave out the options that name columns, or give --format table."
        )

    text = "" if format == "table" else read_text(path)
    if format is None:
        format = format_from_text(text, name)
        # Blanks around one unbroken run of symbols are an editor's, not the sequence's.
        text = text.strip() if format == "characters" and len(text.split(maxsplit=1)) == 1 else text
    if format == "table":
        table = find_table(split_text(text, name) if text else read_grid(path, wanted), wanted)
        index = find_outcome_column(table, column, others)
        outcomes = read_outcomes(table.columns[index], states, edges, numeric)
        sequence, _ = arrange(
            table, index, outcomes, group=group, time=time, consecutive=consecutive, covariates=covariates
        )
    else:
        sequence = _read_plain(text, name, format, states, edges, numeric)
    if sequence.outcomes.isna().all():
        raise ValueError(f"Every outcome in {name} is missing. Check the file, and --column or --format.")
    return sequence


def _read_plain(
    text: str,
    name: str,
    format: str,
    states: Sequence[str] | None,
    edges: Sequence[float] | None,
    numeric: bool,
) -> SequenceFile:
    splitters = {"lines": split_lines, "words": split_words, "characters": split_characters}
    symbols = split_fasta(text, name, states) if format == "fasta" else splitters[format](text, name)
    outcomes = read_outcomes(symbols.cells, states, edges, numeric, verbatim=symbols.verbatim)
    fingerprints = hash_cells(symbols.cells, verbatim=symbols.verbatim)
    if format == "fasta":
        codes, records = pd.factorize(symbols.groups)
        fingerprints = combine([fingerprints, hash_texts(records)[codes]])
    return SequenceFile(
        outcomes=outcomes,
        states=states_of(outcomes),
        groups=symbols.groups,
        groups_are_lines=format == "words",
        fingerprints=fingerprints,
        unit=symbols.unit,
        description=f"Read {name} as {symbols.how}.",
    )
