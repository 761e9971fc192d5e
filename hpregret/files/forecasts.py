"""Read outcomes beside the forecasts that some tool made for them."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from .cells import Cells
from .grid import read_grid
from .layout import lay_out
from .numerals import read_numbers
from .reading import with_outcomes
from .sequence_file import Reading, SequenceFile
from .spelling import clean_state, listing
from .table import Sheet, find_table
from .table_sequence import claimed_columns, find_outcome_column, table_rows

_PROBABILITY_HEADER = re.compile(r"[pP]\((.+)\)", re.DOTALL)


def read_forecasts(
    path: str | os.PathLike[str], *, probability: str | None = None, **options: Any
) -> tuple[SequenceFile, np.ndarray]:
    """The sequence, and its (rounds, states) probabilities: NaN in a round with no forecast.

    `probability` names a column with the chance of the later of two states. The options are `column`, `group`,
    `states`, `missing` and those of time, as in `read_sequence`:
    `read_forecasts("rain.csv", column="rained")`.
    """
    reading = Reading(**options)
    wanted = [reading.column or "outcome", *claimed_columns(reading), *filter(None, [probability])]
    table = find_table(read_grid(os.fspath(path), wanted), wanted)
    reading = replace(reading, column=reading.column or ("outcome" if table.matches("outcome") else None))
    outcomes = table.columns[find_outcome_column(table, reading)]

    candidates = [pair for pair in zip(table.header, table.columns, strict=True) if pair[1] is not outcomes]
    marked = [
        (clean_state(match[1]), cells) for name, cells in candidates if (match := _PROBABILITY_HEADER.fullmatch(name))
    ]
    candidates = marked or candidates
    forecasts = Sheet(table.name, [name for name, _ in candidates], [x.without(reading.missing) for _, x in candidates])
    if marked and reading.states is None and probability is None:
        reading = replace(reading, states=list(dict.fromkeys(forecasts.header)))
    sequence = lay_out(with_outcomes(table_rows(table, reading)))

    labels = list(sequence.states or ())
    if probability is None:
        columns = forecasts.label_columns(labels, "probabilities", " If one column has the chance, give --probability.")
        probabilities = np.column_stack([read_numbers(cells) for cells in columns])
    else:
        columns = [table.columns[table.find(probability, "--probability")]]
        if len(labels) != 2 or columns[0] is outcomes:
            raise ValueError(
                f"--probability takes a column with the chance of one of two states, and the states are"
                f" {listing(labels)}. List both in --states, with that one last."
            )
        # A header such as p(rain) says whose chance it is.
        owner = next((name for name, cells in marked if cells is columns[0] and name in labels), labels[1])
        chance = read_numbers(columns[0].without(reading.missing))
        probabilities = np.column_stack([chance if label == owner else 1 - chance for label in labels])
        sequence = replace(sequence, how=f"{sequence.how}, with {probability!r} as the chance of {owner!r}")
    probabilities = _checked(probabilities, columns[0], labels)[sequence.frame["row"]]
    return sequence, np.where(sequence.frame[["made"]], np.nan, probabilities)


def _checked(probabilities: np.ndarray, cells: Cells, labels: list[str]) -> np.ndarray:
    absent = np.isnan(probabilities)
    totals = probabilities.sum(axis=1)
    # What rounding every probability to two decimals can lose.
    slack = min(0.005 * len(labels), 0.05) + 1e-9
    for wrong, problem in (
        (absent.any(axis=1) & ~absent.all(axis=1), "are partly missing. Give all of them or none"),
        (((probabilities < 0) | (probabilities > 1 + slack)).any(axis=1), "must lie between 0 and 1"),
        (np.abs(totals - 1) > slack, "do not add up to 1. If a label never occurs, list all in --states"),
    ):
        if wrong.any():
            raise ValueError(f"The probabilities of {listing(labels)} at {cells.place(int(wrong.argmax()))} {problem}.")
    return probabilities / np.where(np.abs(totals - 1) > 1e-12, totals, 1.0)[:, None]
