"""Turn cells into labels out of a list of states."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ..limits import MAX_STATES
from .bins import cut
from .cells import Cells
from .fingerprints import label_code
from .numerals import number_or_nan, read_numbers, with_decimal_points
from .quantities import are_codes, are_quantities, are_sparse_counts
from .sequence_file import Reading
from .spelling import NUMBER, clean_label, clean_state, clean_text, is_missing, listing, twin_key

_ARROW = re.compile(r"(?<=\w) *(-+>|=>|>+|→|»|›) *(?=[^\W\d]|/)|(?<=\w) +(-+>|=>|>+|→) +(?=\w)")
_ERROR_VALUE = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|UNCALCULATED!)")
# What people write around and within a number.
_ORNAMENTS = re.compile(r"[\s,'’−()%$€£¥]")
_POINTED_THOUSANDS = re.compile(r"\.(?=\d{3}[.,])")
# Zeros in front mark a code.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,14}")
_PADDED = re.compile(r"0[0-9]+(\.[0-9]+)?")
_NAME_OF_CODES = re.compile(r"(^|[^a-z])(ids?|codes?|(zip|post)(codes?)?|icd|dx|diag|diagnos[ie]s|sku)([^a-z]*$)")
# A few different numbers above this are no ratings or grades.
_TOP_OF_SCALES = 20
_CHOOSE_SYMBOLS = (
    "Choose another column with --column (or another --format), cut numbers into bins with --edges,"
    " list the labels with --states, or forecast numbers with --numbers."
)


def check_states(states: Sequence[str]) -> tuple[str, ...]:
    cleaned = tuple(_apart([str(state) for state in states], [clean_state(str(state)) for state in states]))
    if not cleaned or "" in cleaned:
        raise ValueError("--states has an empty label. Give labels between commas, such as sun,rain.")
    if len(cleaned) > MAX_STATES:
        raise ValueError(f"--states lists {len(cleaned):,} labels, and the limit is {MAX_STATES:,}.")
    repeated = [state for position, state in enumerate(cleaned) if state in cleaned[:position]]
    if repeated:
        raise ValueError(f"--states lists {repeated[0]!r} twice. List each label once.")
    return cleaned


def read_outcomes(cells: Cells, reading: Reading, *, verbatim: bool = False) -> np.ndarray | pd.Categorical:
    """`verbatim` cells are single characters, taken as they are; an empty one is missing."""
    states = None if reading.states is None else check_states(reading.states)
    refuse_error_values(cells, states or ())
    if reading.numeric or reading.edges is not None:
        return read_numbers(cells) if reading.edges is None else cut(read_numbers(cells), reading.edges, states)
    texts = with_decimal_points(cells.texts) if cells.semicolons else cells.texts
    labels = texts if verbatim else _apart(texts, [clean_label(text) for text in texts])
    is_open = reading.may_be_numeric and not (states or verbatim) and all(map(_is_plain_number, reading.known_labels))
    if is_open and _are_measurements(labels, cells.codes, reading.column):
        return read_numbers(cells)
    states = states or _find_states(labels, cells, reading.known_labels, verbatim)
    exact = {state: position for position, state in enumerate(states)}
    twins: dict[str, list[int]] = {}
    for state, position in exact.items():
        twins.setdefault(twin_key(state), []).append(position)

    positions = np.full(len(labels), -1, dtype=np.int16)
    for code, (text, label) in enumerate(zip(cells.texts, labels, strict=True)):
        similar = [] if verbatim else twins.get(twin_key(label), [])
        if found := [exact[each] for each in (text, text.strip(), label) if each in exact]:
            positions[code] = found[0]
        elif len(similar) == 1:
            positions[code] = similar[0]
        elif not is_missing(label):
            raise ValueError(
                f"The label {label[:40]!r} at {cells.first_place(code)} is not one of the states"
                f" ({listing(states)}). Correct it, or add it to --states."
            )
    return pd.Categorical.from_codes(positions[cells.codes], categories=list(states))


def read_given(cells: Cells) -> np.ndarray:
    """The codes of a column of labels that are known before the outcomes."""
    refuse_error_values(cells)
    labels = [clean_label(text) for text in cells.texts]
    _refuse_twins(labels, {label for label in labels if not is_missing(label)}, (), cells, "Spell them alike.")
    return np.array([np.nan if is_missing(label) else label_code(label) for label in labels])[cells.codes]


def with_labels(outcomes: pd.Series, labels: Sequence[str], reading: Reading) -> pd.Series:
    """More states: sorted in among those that were found, or after those that the user set in order."""
    states = list(outcomes.cat.categories)
    more = [label for label in labels if label not in states]
    keep_order = not more or reading.states is not None or reading.edges is not None
    return outcomes.cat.set_categories(states + more if keep_order else sorted(states + more, key=_numbers_first))


def refuse_error_values(cells: Cells, allowed: Sequence[str] = ()) -> None:
    for code, text in enumerate(cells.texts):
        if "#" in text and _ERROR_VALUE.fullmatch(text.strip()) and text.strip() not in allowed:
            raise ValueError(
                f"The cell at {cells.first_place(code)} is a formula that failed or has no value ({text.strip()})."
                " Correct it or empty it in a spreadsheet, and save the file again."
            )


def _apart(texts: list[str], labels: list[str]) -> list[str]:
    """1.0 is the label 1, but 250.0 beside 250.00 may be two codes."""
    pointed = {text: label for text, label in zip(texts, labels, strict=True) if re.fullmatch(r"\s*\d+\.0+\s*", text)}
    spellings = Counter(label for _, label in {(text.strip(), label) for text, label in pointed.items()})
    return [
        clean_text(t) if t in pointed and spellings[label] > 1 else label
        for t, label in zip(texts, labels, strict=True)
    ]


def _find_states(labels: list[str], cells: Cells, known: Sequence[str], verbatim: bool) -> tuple[str, ...]:
    new = {label for label in labels if not is_missing(label)} - set(known)
    arrows = [_ARROW.findall(label) for label in new]
    if len(set(map(len, arrows))) > 1 and 2 * sum(map(bool, arrows)) >= len(new):
        path = max(sorted(new), key=lambda label: len(_ARROW.findall(label)))
        raise ValueError(
            f"{path[:40]!r} at {cells.first_place(labels.index(path))} looks like a whole sequence. Give"
            f" --separator {''.join(_ARROW.findall(path)[0])!r} to split it, or list such labels in --states."
        )
    found = new | set(known)
    if len(found) > MAX_STATES:
        raise ValueError(
            f"There are {len(found):,} different labels, and the limit is {MAX_STATES:,}. {_CHOOSE_SYMBOLS}"
        )
    if verbatim:
        return tuple(sorted(found))
    observed = _rounds_with(new, labels, cells.codes)
    if kind := _kind_of_measurement(new, observed):
        raise ValueError(
            f"The outcomes look like {kind}, not states: {len(new):,} different values in {observed:,} rounds"
            f" ({listing(sorted(new), 3)}). {_CHOOSE_SYMBOLS}"
        )
    _refuse_twins(
        labels, new, known, cells, "In --states, list one spelling to merge them, or both to keep them apart."
    )
    return tuple(sorted(found, key=_numbers_first))


def _numbers_first(label: str) -> tuple[bool, float, str]:
    return (False, float(label), label) if NUMBER.fullmatch(label) else (True, 0.0, label)


def _rounds_with(found: set[str], labels: list[str], codes: np.ndarray) -> int:
    return int(np.array([label in found for label in labels], dtype=bool)[codes].sum())


def are_mostly_numbers(texts: Iterable[str], share: float = 0.8) -> bool:
    """Cells that are not plain numbers are then taken for mistakes, and named."""
    found = {label for text in texts if not is_missing(label := clean_label(text))}
    numbers = sum(bool(NUMBER.fullmatch(_ORNAMENTS.sub("", _POINTED_THOUSANDS.sub("", label)))) for label in found)
    return numbers >= max(share * len(found), 1)


def _are_measurements(labels: list[str], codes: np.ndarray, column: str | None) -> bool:
    found = {label for label in labels if not is_missing(label)}
    if (
        not are_mostly_numbers(found)
        or any(map(_PADDED.fullmatch, found))
        or _NAME_OF_CODES.search(str(column).lower())
    ):
        return False
    observed, values = _rounds_with(found, labels, codes), np.array([*map(number_or_nan, labels)])[codes]
    fewest = 4 if (abs(values) > _TOP_OF_SCALES).any() or (values % 1 > 0).any() else 8
    if len(found) > MAX_STATES or len(found) >= max(0.75 * observed, fewest) or _kind_of_measurement(found, observed):
        return not are_codes(values[np.isfinite(values)])
    rounds_with = Counter[int]()
    for label, count in zip(labels, np.bincount(codes, minlength=len(labels)).tolist(), strict=True):
        if count and _WHOLE.fullmatch(label):
            rounds_with[int(label)] += count
    return are_quantities(rounds_with) or are_sparse_counts(rounds_with)


def _is_plain_number(label: str) -> bool:
    return bool(NUMBER.fullmatch(label)) and not _PADDED.fullmatch(label)


def as_numbers(outcomes: pd.Series) -> pd.Series:
    return outcomes if outcomes.dtype.kind == "f" else outcomes.astype(object).map(float, "ignore").astype(float)


def as_they_look(outcomes: pd.Series, column: str | None) -> pd.Series:
    """Numbers or labels, as one file of all these outcomes would give. What it would refuse stays as it is."""
    codes, found = pd.factorize(outcomes.dropna())
    labels = [clean_label(str(own)) for own in found]
    if not labels or not all(map(_is_plain_number, labels)):
        return outcomes
    if _are_measurements(labels, codes, column):
        return as_numbers(outcomes)
    if outcomes.dtype.kind != "f" or len(labels) > MAX_STATES or _kind_of_measurement({*labels}, len(codes)):
        return outcomes
    return outcomes.map(dict(zip(found, labels, strict=True))).astype(
        pd.CategoricalDtype(sorted(labels, key=_numbers_first))
    )


def _kind_of_measurement(found: set[str], observed: int) -> str | None:
    fractions = sum("." in label and bool(NUMBER.fullmatch(label.replace(",", ""))) for label in found)
    fractions += sum("," in label and bool(NUMBER.fullmatch(label.replace(",", "."))) for label in found)
    seldom_repeat = 2 * len(found) > observed
    # A short scale, such as ratings in half stars, is a fair set of states.
    if 2 * fractions >= len(found) and (len(found) > 12 or (len(found) > 4 and seldom_repeat)):
        return "real numbers"
    return "ids or measurements" if (len(found) > 20 and seldom_repeat) or len(found) == observed >= 8 else None


def _refuse_twins(labels: list[str], new: set[str], known: Sequence[str], cells: Cells, remedy: str) -> None:
    first_spelling = {twin_key(label): label for label in known}
    for code, label in enumerate(labels):
        if label in new and (twin := first_spelling.setdefault(twin_key(label), label)) != label:
            difference = "zeros at the end" if NUMBER.fullmatch(label) else "letter case"
            raise ValueError(
                f"The labels {twin!r} and {label!r} (at {cells.first_place(code)}) differ only by {difference}."
                f" {remedy}"
            )
