"""Parse the options that hold comma-separated lists."""

import csv

from .bins import check_edges
from .labels import check_states
from .spelling import NUMBER, clean_text


def parse_states(text: str) -> tuple[str, ...]:
    """Split `a,b,"c, d"` into labels, cleaned as a file's are."""
    return check_states(_split(text, "--states"))


def parse_marks(text: str) -> tuple[str, ...]:
    return tuple(_split(text, "--missing"))


def parse_edges(text: str) -> tuple[float, ...]:
    parts = [clean_text(part).replace("−", "-") for part in _split(text, "--edges")]
    for part in parts:
        if not NUMBER.fullmatch(part):
            raise ValueError(f"{part!r} in --edges is not a number. Give numbers between commas: 0,2.5,10.")
    return check_edges([float(part) for part in parts])


def _split(text: str, option: str) -> list[str]:
    try:
        return next(csv.reader([text.strip()], skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(f'{option} has a misplaced quote or line end. Write it like a,b,"c, d".') from error
