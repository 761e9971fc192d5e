"""Turn cells into labels out of a list of states."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..limits import MAX_STATES
from .cells import Cells
from .numerals import with_decimal_points
from .spelling import NUMBER, clean_label, clean_state, is_missing, listing

_CHOOSE_SYMBOLS = (
    "Choose another column with --column (or another --format), cut numbers into bins with --edges,"
    " or list the labels with --states."
)


def check_states(states: Sequence[str]) -> tuple[str, ...]:
    cleaned = tuple(clean_state(str(state)) for state in states)
    if not cleaned or "" in cleaned:
        raise ValueError("--states has an empty label. Give labels between commas, such as sun,rain.")
    if len(cleaned) > MAX_STATES:
        raise ValueError(f"--states lists {len(cleaned):,} labels, and the limit is {MAX_STATES:,}.")
    repeated = [state for position, state in enumerate(cleaned) if state in cleaned[:position]]
    if repeated:
        raise ValueError(f"--states lists {repeated[0]!r} twice. List each label once.")
    return cleaned


def read_labels(cells: Cells, states: Sequence[str] | None, *, verbatim: bool = False) -> pd.Categorical:
    """`verbatim` cells are single characters, taken as they are; an empty one is missing."""
    texts = with_decimal_points(cells.texts) if cells.semicolons else cells.texts
    labels = texts if verbatim else [clean_label(text) for text in texts]
    states = _find_states(labels, cells, verbatim) if states is None else check_states(states)
    exact = {state: position for position, state in enumerate(states)}
    caseless: dict[str, list[int]] = {}
    for state, position in exact.items():
        caseless.setdefault(state.casefold(), []).append(position)

    positions = np.full(len(labels), -1, dtype=np.int16)
    for code, (text, label) in enumerate(zip(cells.texts, labels, strict=True)):
        similar = [] if verbatim else caseless.get(label.casefold(), [])
        if text in exact or label in exact:
            positions[code] = exact[text if text in exact else label]
        elif len(similar) == 1:
            positions[code] = similar[0]
        elif not is_missing(label):
            raise ValueError(
                f"The label {label[:40]!r} at {cells.first_place(code)} is not one of the states"
                f" ({listing(states)}). Correct it, or add it to --states."
            )
    return pd.Categorical.from_codes(positions[cells.codes], categories=list(states))


def _find_states(labels: list[str], cells: Cells, verbatim: bool) -> tuple[str, ...]:
    found = {label for label in labels if not is_missing(label)}
    if len(found) > MAX_STATES:
        raise ValueError(
            f"There are {len(found):,} different labels, and the limit is {MAX_STATES:,}. {_CHOOSE_SYMBOLS}"
        )
    if verbatim:
        return tuple(sorted(found))
    observed = np.array([label in found for label in labels], dtype=bool)[cells.codes].sum()
    _refuse_measurements(found, int(observed))
    _refuse_case_twins(labels, found, cells)
    return tuple(sorted(found, key=_numbers_first))


def _numbers_first(label: str) -> tuple[bool, float, str]:
    return (False, float(label), label) if NUMBER.fullmatch(label) else (True, 0.0, label)


def _refuse_measurements(found: set[str], observed: int) -> None:
    fractions = sum("." in label and bool(NUMBER.fullmatch(label.replace(",", ""))) for label in found)
    fractions += sum("," in label and bool(NUMBER.fullmatch(label.replace(",", "."))) for label in found)
    seldom_repeat = 2 * len(found) > observed
    # A short scale, such as ratings in half stars, is a fair set of states.
    if 2 * fractions >= len(found) and (len(found) > 12 or (len(found) > 4 and seldom_repeat)):
        kind = "real numbers"
    elif (len(found) > 20 and seldom_repeat) or len(found) == observed >= 8:
        kind = "ids or measurements"
    else:
        return
    raise ValueError(
        f"The outcomes look like {kind}, not states: {len(found):,} different values in {observed:,} rounds"
        f" ({listing(sorted(found), 3)}). {_CHOOSE_SYMBOLS}"
    )


def _refuse_case_twins(labels: list[str], found: set[str], cells: Cells) -> None:
    first_spelling: dict[str, str] = {}
    for code, label in enumerate(labels):
        if label in found and (twin := first_spelling.setdefault(label.casefold(), label)) != label:
            raise ValueError(
                f"The labels {twin!r} and {label!r} (at {cells.first_place(code)}) differ only by letter"
                " case. In --states, list one spelling to merge them, or both to keep them apart."
            )
