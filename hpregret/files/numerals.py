"""Read cells as numbers, with a decimal point or a decimal comma, and any thousands separators."""

import math
import re
import shlex

import numpy as np

from .cells import Cells
from .spelling import clean_text, is_missing

_COMMA_NUMBER = re.compile(r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
# Thousands separators, each with a decimal mark that goes with them.
_CONVENTIONS = ((",", "."), (".", ","), (r"\s'’", "."), (r"\s'’", ","))
# Only a thousands separator comes before another mark, or is a space or an apostrophe.
_SURELY_THOUSANDS = re.compile(r"\d([.,]\d{3}[.,]|[\s'’]\d{3})")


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
    if (texts := _without_thousands(cells.texts)) is None:
        _refuse_thousands(cells)
        texts = with_decimal_points(cells.texts)
    values = np.array([number_or_nan(text) for text in texts], dtype=np.float64)
    wrong = [int(code) for code in np.flatnonzero(np.isnan(values)) if not is_missing(clean_text(texts[code]))]
    if wrong:
        # Decimal commas are only wrong because of some other cell, so that is the one to show.
        code = min(wrong, key=lambda code: bool(_COMMA_NUMBER.fullmatch(texts[code].strip())))
        raise ValueError(
            f"{texts[code][:40]!r} at {cells.first_place(code)} is not a number. Write numbers like 1234.5,"
            f" with no unit, decimal comma or thousands separator. If it marks a missing value, give"
            f" --missing {shlex.quote(texts[code].strip()[:40])}."
        )
    return values[cells.codes]


def number_or_nan(text: str) -> float:
    try:
        value = float(text if text.isascii() else clean_text(text).replace("−", "-"))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) and "_" not in text else math.nan


def _without_thousands(texts: list[str]) -> list[str] | None:
    """None unless some cell surely has a separator, and the whole column can be read in just one way."""
    if not any(map(_SURELY_THOUSANDS.search, texts)):
        return None
    texts, readings = [clean_text(text).replace("−", "-") for text in texts], set()
    for separators, mark in _CONVENTIONS:
        number = re.compile(rf"[+-]?([1-9][0-9]{{0,2}}([{separators}][0-9]{{3}})+|[0-9]+)([{mark}][0-9]+)?")
        if all(is_missing(text) or number.fullmatch(text) for text in texts):
            readings.add(tuple(re.sub(f"[{separators}]", "", text).replace(mark, ".") for text in texts))
    return [*readings.pop()] if len(readings) == 1 else None


def _refuse_thousands(cells: Cells) -> None:
    texts = [text.strip() for text in cells.texts]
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
