"""Read a cost file: a column for each outcome and a row for each action."""

import os
import re
from collections.abc import Sequence

import numpy as np

from .grid import read_grid
from .numerals import read_numbers
from .spelling import clean_label, listing
from .table import Sheet, find_table


def cost_labels(path: str | os.PathLike[str], states: Sequence[str]) -> list[str]:
    """The outcomes that have costs but are not among `states`. A column with no numbers is a note."""
    table = _cost_table(path, states)
    taken = {index for state in states for index in table.matches(state)}
    return [
        clean_label(name)
        for index, (name, cells) in enumerate(zip(table.header, table.columns, strict=True))
        if index
        and name
        and index not in taken
        and any(re.match(r"\s*[+−-]?\.?\d\S*\s*$", text) for text in cells.texts)
    ]


def _cost_table(path: str | os.PathLike[str], labels: Sequence[str]) -> Sheet:
    return find_table(read_grid(os.fspath(path), labels), labels, corner_optional=True)


def read_costs(path: str | os.PathLike[str], states: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """The costs in the file `path`, a row an action and a column for each of `states`, and the actions' names.

    They are the arguments of a loss: `hp.losses.Costs(*read_costs("costs.csv", ["dry", "wet"]))`.
    """
    labels = [str(state) for state in states]
    table = _cost_table(path, labels)
    names = table.columns[0]
    outcomes = Sheet(table.name, table.header[1:], table.columns[1:])
    if not outcomes.matches(table.header[0]) and any(table.matches(label) == [0] for label in labels):
        raise ValueError(
            f"The first column of {table.name} is the outcome {table.header[0]!r}."
            " Put a column of action names before it."
        )
    columns = outcomes.label_columns(labels, "costs")
    costs = np.column_stack([read_numbers(cells) for cells in columns])
    if np.isnan(costs).any():
        row, column = map(int, np.argwhere(np.isnan(costs))[0])
        raise ValueError(f"The cost of {labels[column]!r} is missing at {names.place(row)}. Give a number.")

    actions = tuple(clean_label(names.texts[code]) for code in names.codes)
    for row, action in enumerate(actions):
        if not action or action in actions[:row]:
            raise ValueError(
                f"The action at {names.place(row)} needs a name of its own, in the first cell."
                f" The names are {listing(actions)}."
            )
    return costs, actions
