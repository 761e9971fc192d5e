"""Read cells as numbers, with a decimal point or a decimal comma."""

import math
import re

import numpy as np

from .cells import Cells
from .spelling import NUMBER, clean_text, is_missing

_COMMA_NUMBER = re.compile(r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


def with_decimal_points(texts: list[str]) -> list[str]:
    """Turn decimal commas into points, if the whole column is written with them."""
    if not any("," in text for text in texts):
        return texts
    plain = [clean_text(text).replace("−", "-") for text in texts]
    if all(is_missing(text) or _COMMA_NUMBER.fullmatch(text) for text in plain):
        return [text.replace(",", ".") for text in plain]
    return texts


def read_numbers(cells: Cells) -> np.ndarray:
    """One float a cell, NaN where it is missing."""
    texts = [clean_text(text).replace("−", "-") for text in cells.texts]
    _refuse_thousands(texts, cells)
    values = np.full(len(texts), np.nan)
    for code, text in enumerate(with_decimal_points(texts)):
        if NUMBER.fullmatch(text) and math.isfinite(float(text)):
            values[code] = float(text)
        elif not is_missing(text):
            raise ValueError(
                f"{text[:40]!r} at {cells.first_place(code)} is not a number. Write numbers like 1234.5, with"
                " no unit, decimal comma or thousands separator, and leave a missing value empty."
            )
    return values[cells.codes]


def _refuse_thousands(texts: list[str], cells: Cells) -> None:
    for mark in ",." if cells.semicolons else ",":
        marked = [text for text in texts if mark in text]
        if marked and all(_MAYBE_THOUSANDS.fullmatch(text) for text in marked):
            # Where every number has three decimals, and semicolons set the convention, they are decimals.
            if cells.semicolons and mark == "," and all("," in text or is_missing(text) for text in texts):
                continue
            raise ValueError(
                f"{marked[0]!r} at {cells.first_place(texts.index(marked[0]))} could have a decimal mark or"
                " a thousands separator. Save the file with commas between cells, and numbers like 1234.5."
            )
