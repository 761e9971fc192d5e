"""Split text that is not a table into symbols: lines, words, characters or FASTA."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .cells import Cells
from .spelling import clean_text


@dataclass(frozen=True)
class Symbols:
    cells: Cells
    unit: str
    how: str
    groups: np.ndarray | None = None
    verbatim: bool = False


def split_lines(text: str, name: str) -> Symbols:
    first_line = text.count("\n", 0, len(text) - len(text.lstrip())) + 1
    cells = Cells.of(text.strip().split("\n"), lambda position: f"line {first_line + position} of {name}")
    refuse_double_spacing(np.array([not line.strip() for line in cells.texts])[cells.codes], name)
    return Symbols(cells, "round", "lines: one symbol a line, with no header")


def refuse_double_spacing(empty: np.ndarray, name: str) -> None:
    if len(empty) >= 7 and empty[1::2].all():
        raise ValueError(
            f"Every second line of {name} is empty, and an empty line between values is a missing value."
            " Remove the empty lines, or write NA on them."
        )


def split_words(text: str, name: str) -> Symbols:
    lengths = [len(line.split()) for line in text.split("\n")]
    lines = np.repeat(np.arange(len(lengths)), lengths)
    cells = Cells.of(text.split(), lambda position: f"line {lines[position] + 1} of {name}")
    groups = np.array([str(line + 1) for line in range(len(lengths))], dtype=object)[lines]
    return Symbols(cells, "round", "words: a group a line, with spaces between symbols", groups)


def split_characters(text: str, name: str) -> Symbols:
    body = text.removesuffix("\n")

    def place(position: int) -> str:
        line = body.count("\n", 0, position) + 1
        return f"line {line}, character {position - body.rfind(chr(10), 0, position)} of {name}"

    cells = Cells(*_factorize_characters(body), place)
    return Symbols(cells, "character", "characters: each one is a symbol, as it is", verbatim=True)


def split_fasta(text: str, name: str, states: Sequence[str] | None) -> Symbols:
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

    lengths = np.array([len(piece) for piece in pieces], dtype=np.int64)
    ends = np.cumsum(lengths)
    letters, codes = _factorize_characters("".join(pieces))
    # These letters are no nucleotide codes, and in a protein N is asparagine.
    unknown, unit = ("X", "residue") if set(letters) & set("EFILPQ") else ("N", "base")
    declared = {state.upper(): state for state in states or ()}
    cells = Cells(
        [declared.get(letter, "" if letter == unknown else letter) for letter in letters],
        codes,
        lambda position: f"line {piece_lines[np.searchsorted(ends, position, side='right')]} of {name}",
    )
    groups = np.repeat(np.array(list(records), dtype=object)[piece_records], lengths)
    how = "FASTA: a group a record, in any case" + ("" if unknown in declared else f", {unknown} missing")
    return Symbols(cells, unit, how, groups, verbatim=True)


def _factorize_characters(text: str) -> tuple[list[str], np.ndarray]:
    codes, points = pd.factorize(np.frombuffer(text.encode("utf-32-le"), dtype="<u4"))
    return [chr(point) for point in points], codes
