"""Split text that is not a table into symbols: lines, words, characters or FASTA."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from .cells import Cells
from .fingerprints import hash_cells
from .labels import read_outcomes
from .paths import split_cells, trimmed
from .sequence_file import Reading, SequenceFile, frame_of
from .spelling import clean_text
from .table import refuse_double_spacing

_MOLECULES = {".fna": "nucleotides", ".ffn": "nucleotides", ".faa": "protein"}
# Any other letter stands for a choice among these, or for a gap.
_SYMBOLS = {"nucleotides": "ACGTU", "protein": "ACDEFGHIKLMNOPQRSTUVWY"}


def plain_rows(text: str, name: str, reading: Reading) -> SequenceFile:
    groups, unit, verbatim = None, "round", reading.format in ("fasta", "characters")
    if reading.separator is not None and verbatim:
        raise ValueError(f"{name} is read as {reading.format}, which has no separators. Give --format lines.")
    if reading.format == "fasta":
        cells, groups, molecule = _split_fasta(text, name, reading)
        reading, unit = replace(reading, habits=[molecule]), "residue" if molecule == "protein" else "base"
        how = f"FASTA: {molecule} in any case, a group a record, with ambiguity codes and gaps missing"
    elif reading.format == "characters":
        cells, unit, how = _split_characters(text, name), "character", "characters: each one is a symbol, as it is"
    elif reading.format == "words" or reading.separator is not None:
        cells, lines = split_cells(Cells.of(text.split("\n"), lambda line: f"line {line + 1} of {name}"), reading)
        groups = pd.Categorical.from_codes(lines, np.arange(1, lines[-1] + 2).astype(str))
        how = f"{reading.format}: a group a line, with {reading.separator!r} between symbols".replace(
            "None", "spaces", 1
        )
        unit = "step" if reading.separator else unit
    else:
        first_line = text.count("\n", 0, len(text) - len(text.lstrip())) + 1
        cells = Cells.of(text.strip().split("\n"), lambda position: f"line {first_line + position} of {name}")
        refuse_double_spacing(np.array([not line.strip() for line in cells.texts])[cells.codes], name)
        how = "lines: one symbol a line, with no header"
    frame = frame_of(
        outcome=read_outcomes(cells.without(reading.missing), reading, verbatim=verbatim),
        group=groups,
        fingerprint=hash_cells(cells, verbatim=verbatim),
        row=np.arange(len(cells.codes)),
    )
    frame = trimmed(frame).reset_index(drop=True) if reading.separator else frame
    return SequenceFile(
        frame, reading, cells.place, name, how, unit, groups_are_lines=not verbatim and groups is not None
    )


def _split_characters(text: str, name: str) -> Cells:
    body = text.removesuffix("\n")

    def place(position: int) -> str:
        line = body.count("\n", 0, position) + 1
        return f"line {line}, character {position - body.rfind(chr(10), 0, position)} of {name}"

    return Cells(*_factorize_characters(body), place)


def _split_fasta(text: str, name: str, reading: Reading) -> tuple[Cells, pd.Categorical, str]:
    records: dict[str, None] = {}
    pieces, piece_records, piece_lines = [], [], []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line.startswith(">"):
            record = (clean_text(line[1:]).split() or ["record"])[0]
            records[f"{record} (line {number})" if record in records else record] = None
        elif line and not line.startswith(";"):
            if not records or re.search(r"[^A-Za-z*.\-\s]", line):
                raise ValueError(
                    f"Line {number} of {name} is not FASTA, where a line such as '>name' is followed by"
                    " lines of letters. Correct it, or choose another --format."
                )
            pieces.append("".join(line.split()).upper())
            piece_records.append(len(records) - 1)
            piece_lines.append(number)

    lengths, joined = np.array([len(piece) for piece in pieces], dtype=np.int64), "".join(pieces)
    ends, (letters, codes) = np.cumsum(lengths), _factorize_characters(joined)
    molecule = (
        _MOLECULES.get(Path(name).suffix.lower())
        or next((each for each in reading.habits if each in _SYMBOLS), None)
        or _molecule(joined, name)
    )
    symbols = {letter: letter for letter in _SYMBOLS[molecule]} | {
        state.upper(): state for state in reading.states or ()
    }
    cells = Cells(
        [symbols.get(letter, "") for letter in letters],
        codes,
        lambda position: f"line {piece_lines[np.searchsorted(ends, position, side='right')]} of {name}",
    )
    return cells, pd.Categorical.from_codes(np.repeat(np.array(piece_records, int), lengths), list(records)), molecule


def _molecule(letters: str, name: str) -> str:
    only_protein, either, bases = (sum(map(letters.count, each)) for each in ("EFILPQ", "BDHKMRSVWY", "ACGTU"))
    if 20 * only_protein > either + bases:
        return "protein"
    if 2 * either > bases > 1 or either > bases + 1:
        raise ValueError(f"{name} could hold nucleotides or a protein. End its name in .fna or .faa to say which.")
    return "nucleotides"


def _factorize_characters(text: str) -> tuple[list[str], np.ndarray]:
    codes, points = pd.factorize(np.frombuffer(text.encode("utf-32-le"), dtype="<u4"))
    return [chr(point) for point in points], codes
