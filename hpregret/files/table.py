"""Find the header and the rows of data in a grid, and look columns up by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .cells import Cells
from .grid import Grid
from .spelling import NUMBER, clean_label, clean_text, is_missing, listing, name_key

_HEADER_SEARCH_ROWS = 100
_STARTS_NUMBER = re.compile(r"\s*[+-]?\.?\d")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    columns: list[Cells]

    def matches(self, name: str) -> list[int]:
        """The columns spelled as `name`, or failing that, those that differ only by case or spacing."""
        for spell in (str, clean_label, name_key):
            key = spell(name)
            if found := [index for index, head in enumerate(self.header) if spell(head) == key]:
                return found
        return []

    def find(self, name: str, purpose: str) -> int:
        found = self.matches(name)
        if len(found) > 1:
            raise ValueError(f"{self.name} has {len(found)} columns named {name!r}. Rename all but one.")
        if not found:
            raise ValueError(
                f"{self.name} has no column {name!r} for {purpose}. Its header has {listing(self.header)}."
            )
        return found[0]

    def label_columns(self, labels: Sequence[str], what: str, hint: str = "") -> list[Cells]:
        """A column of its own for each label."""
        owners: dict[int, str] = {}
        for label in sorted(labels, key=lambda label: label not in self.header):
            if not self.matches(label) or owners.setdefault(self.find(label, what), label) != label:
                raise ValueError(
                    f"{self.name} has no column of {what} for the outcome {label!r}. Add one: the header"
                    f" has {listing(self.header)}.{hint}"
                )
        column_of = {label: self.columns[index] for index, label in owners.items()}
        return [column_of[label] for label in labels]


def find_table(grid: Grid, wanted: Sequence[str], *, corner_optional: bool = False) -> Sheet:
    """The header is the row with most of the `wanted` names, or else the first below any title."""
    filled = [index for index, row in enumerate(grid.rows) if "".join(row).strip()]
    if len(filled) < 2:
        raise ValueError(
            f"{grid.name} has no rows below its header. Give a header and a row a round, or another --format."
        )
    top = filled[:_HEADER_SEARCH_ROWS]
    one_column = 2 * sum(_width(grid.rows[index]) > 1 for index in top) < len(top)
    start = _find_header(grid, top, wanted, one_column)
    header = [clean_text(cell) for cell in grid.rows[start]]
    body = [index for index in filled if index > start]
    if not body:
        raise ValueError(f"{grid.name} has no rows below its header, at {grid.place(start)}. Add the data.")

    if one_column and _width(header) == 1:
        header, body = header[:1], list(range(body[0], body[-1] + 1))
        refuse_double_spacing(~np.isin(body, filled), grid.name)
        if not wanted:
            _refuse_doubtful_header(grid, start, body)
    else:
        # Files joined end to end repeat their header.
        repeats = grid.rows[start] if not corner_optional else None
        body = [index for index in body if grid.rows[index] != repeats and not _is_comment(grid.rows[index])]
        _refuse_footer(grid, body)
        _refuse_second_header(grid, body)
    if corner_optional and all(_width(grid.rows[index]) == _width(header) + 1 for index in body):
        header = ["", *header] if name_key(header[0]) in map(name_key, wanted) else header
    return _split_columns(grid, header, body)


def refuse_double_spacing(empty: np.ndarray, name: str) -> None:
    if len(empty) >= 7 and empty[1::2].all():
        raise ValueError(
            f"Every second line of {name} is empty, and an empty line between values is a missing value."
            " Remove the empty lines, or write NA on them."
        )


def _width(row: Sequence[str]) -> int:
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def _is_comment(row: Sequence[str]) -> bool:
    return row[0].startswith("# ") and _width(row) == 1


def _find_header(grid: Grid, top: list[int], wanted: Sequence[str], one_column: bool) -> int:
    keys = {name_key(name) for name in wanted}
    usual_width = np.median([_width(grid.rows[index]) for index in top])

    def fitness(index: int) -> tuple[int, bool]:
        row = grid.rows[index]
        is_title = not one_column and (_width(row) == 1 or _width(row) < usual_width - 1)
        return len(keys & {name_key(cell) for cell in row}), not is_title

    start = max(top, key=fitness)
    if _is_among_data(grid, top, start):
        start = max(top, key=lambda index: fitness(index)[1])
    names = [clean_text(cell) for cell in grid.rows[start] if cell.strip()]
    if not fitness(start)[0] and all(NUMBER.fullmatch(name) for name in names) and start != top[0]:
        raise ValueError(_too_many_cells(grid, start))
    return start


def _is_among_data(grid: Grid, top: list[int], start: int) -> bool:
    """A label given as a column's name must not turn its row into the header."""
    header = grid.rows[start]

    def values(rows: list[int]) -> set[tuple[int, str]]:
        return {pair for index in rows for pair in enumerate(grid.rows[index]) if pair[1].strip()}

    above = [index for index in top if index < start]
    below = [index for index in top if index > start and (len(header) == 1 or grid.rows[index] != header)]
    recurs = bool(values([*above, start]) & values(below))
    follows_its_like = bool(above) and all(_STARTS_NUMBER.match(grid.rows[index][0]) for index in (above[-1], start))
    return recurs or follows_its_like


def _refuse_doubtful_header(grid: Grid, start: int, body: list[int]) -> None:
    """With one column and no name to look for, only the values can tell a header from a title or data."""
    name = clean_label(grid.rows[start][0])
    first = clean_label(grid.rows[body[0]][0])
    others = {clean_label(cell) for cell in {grid.rows[index][0] for index in body[1:] if grid.rows[index]}}
    if name == first or name in others or NUMBER.fullmatch(name):
        raise ValueError(
            f"{name!r} at {grid.place(start)} looks like a value, not a header. Give --format lines if the"
            " file has no header, or name the column with --column."
        )
    like_title = body[0] > start + 1 or name.startswith("#") or len(name.split()) > 2
    heads_numbers = (
        not is_missing(first)
        and not _STARTS_NUMBER.match(first)
        and all(NUMBER.fullmatch(text) for text in others if text)
    )
    if others and first not in others and (like_title or heads_numbers):
        raise ValueError(
            f"{name[:40]!r} at {grid.place(start)} could be the header, or a title above the header"
            f" {first[:40]!r}. Name the column with --column."
        )


def _refuse_footer(grid: Grid, body: list[int]) -> None:
    """A note or a total below the data would pass for the latest round."""
    if len(body) < 3:
        return
    last = grid.rows[body[-1]]
    text = last[0].strip()
    above = {grid.rows[index][0].strip() for index in body[:-1] if _width(grid.rows[index]) > 1}
    if not above or text in above:
        return
    unlike_above = not text[:1].isdigit() and all(cell[:1].isdigit() for cell in above)
    wordier = len(text.split()) > max(len(cell.split()) for cell in above) + 1
    if _SUMMARY.fullmatch(text) or (_width(last) == 1 and (unlike_above or wordier)):
        raise ValueError(f"{text[:40]!r} at {grid.place(body[-1])} looks like a note or a total, not data. Remove it.")


def _refuse_second_header(grid: Grid, body: list[int]) -> None:
    """A row of units would pass for the first round. It has text wherever the rows below have numbers."""
    if len(body) < 4:
        return
    columns = zip(*(grid.rows[index] for index in body[:_HEADER_SEARCH_ROWS]), strict=False)
    over_numbers = [first.strip() for first, *below in columns if all(map(_STARTS_NUMBER.match, below))]
    if len(over_numbers) < 2 or any(map(_STARTS_NUMBER.match, over_numbers)):
        return
    if not all(map(is_missing, over_numbers)):
        raise ValueError(f"The cells at {grid.place(body[0])} look like units, not data. Remove that row.")


def _too_many_cells(grid: Grid, index: int) -> str:
    return (
        f"There are more cells at {grid.place(index)} than in the header. Write a decimal comma as a point,"
        " put quotes around a value that holds the separator, and give every column a name."
    )


def _split_columns(grid: Grid, header: list[str], body: list[int]) -> Sheet:
    rows = [grid.rows[index] for index in body]
    for index, row in zip(body, rows, strict=True):
        if len(row) > len(header) and _width(row) > len(header):
            raise ValueError(_too_many_cells(grid, index))

    # Only the line numbers are kept, so that the rows of text can be freed.
    place = Grid(grid.name, [], np.asarray(grid.lines)[body], line_word=grid.line_word).place

    names, columns = [], []
    for position, name in enumerate(header):
        texts = [row[position] if position < len(row) else "" for row in rows]
        if name or any(text.strip() for text in texts):
            names.append(name)
            columns.append(Cells.of(texts, place, grid.semicolons or position in grid.typed_numbers))
    return Sheet(grid.name, names, columns)
