"""Read a cost file: a column for each outcome and a row for each action."""

import os
from collections.abc import Sequence

import numpy as np

from .grid import read_grid
from .numerals import read_numbers
from .spelling import clean_label, listing
from .table import Table, find_table


def read_costs(path: str | os.PathLike[str], states: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """The costs, a row an action and columns in the order of `states`, and the actions' names."""
    labels = [str(state) for state in states]
    table = find_table(read_grid(os.fspath(path), labels), labels, corner_optional=True)
    names = table.columns[0]
    outcomes = Table(table.name, table.header[1:], table.columns[1:])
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
