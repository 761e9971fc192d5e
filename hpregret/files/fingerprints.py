"""Hash rounds in a way that no version of Python or pandas changes. Saved learners depend on it."""

import re
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from .cells import Cells
from .numerals import number_or_nan, with_decimal_points
from .spelling import clean_label, is_missing

_FIRST_HASH = 2**52
# The code of a blank, where that is a label like any other.
NO_LABEL = float(_FIRST_HASH)


def _hash_texts(texts: Iterable[str]) -> np.ndarray:
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, dtype="<u8").astype(np.uint64)


def hash_cells(cells: Cells, *, verbatim: bool = False) -> np.ndarray:
    if verbatim:
        return _hash_texts(cells.texts)[cells.codes]
    texts = with_decimal_points(cells.texts)
    # A number is hashed by its value, unless it is an id too long for a float.
    values = np.array([number_or_nan(text) for text in texts]) + 0.0
    is_text = ~(np.abs(values) < 2**53)
    labels = (clean_label(texts[code]) for code in np.flatnonzero(is_text))
    hashes = values.view(np.uint64)
    hashes[is_text] = _hash_texts("" if is_missing(label) else label for label in labels)
    return hashes[cells.codes]


def label_code(label: object) -> float:
    """A number for a label that is given beside the outcomes: a whole number itself, and otherwise a hash."""
    is_whole = isinstance(label, int | float) and label % 1 == 0
    if isinstance(label, float) and _FIRST_HASH <= label < 2 * _FIRST_HASH:
        # It is a code already.
        return label
    text = str(int(label) if is_whole else label)  # type: ignore[call-overload]
    if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text):
        return float(text)
    return float(_FIRST_HASH + (int(_hash_texts([text])[0]) >> 12))


def combine(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Fold the columns' hashes into one a row, with SplitMix64's finaliser."""
    mixed = np.zeros(1, dtype=np.uint64)
    for column in columns:
        mixed = mixed + column + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(factor)
    return mixed
