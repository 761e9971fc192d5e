"""Read outcomes beside the forecasts that some tool made for them."""

import os
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .cells import Cells
from .grid import read_grid
from .labels import read_labels
from .numerals import read_numbers
from .sequence_file import SequenceFile
from .spelling import clean_state, listing
from .table import Table, find_table
from .table_sequence import arrange, by_round, find_outcome_column

_PROBABILITY_HEADER = re.compile(r"[pP]\((.+)\)", re.DOTALL)


def read_forecasts(
    path: str | os.PathLike[str],
    *,
    column: str | None,
    group: str | None = None,
    time: str | None = None,
    states: Sequence[str] | None = None,
    consecutive: bool = False,
) -> tuple[SequenceFile, np.ndarray]:
    """The sequence, and its (rounds, states) probabilities: NaN in a round with no forecast."""
    others = [other for other in (group, time) if other is not None]
    wanted = [column or "outcome", *others]
    table = find_table(read_grid(os.fspath(path), wanted), wanted)
    index = find_outcome_column(table, column or ("outcome" if table.matches("outcome") else None), others)

    candidates = [pair for pair in zip(table.header, table.columns, strict=True) if pair[1] is not table.columns[index]]
    marked = [
        (clean_state(match[1]), cells) for name, cells in candidates if (match := _PROBABILITY_HEADER.fullmatch(name))
    ]
    candidates = marked or candidates
    forecasts = Table(table.name, [name for name, _ in candidates], [cells for _, cells in candidates])
    if marked and states is None:
        states = list(dict.fromkeys(forecasts.header))
    outcomes = pd.Series(read_labels(table.columns[index], states))
    if outcomes.isna().all():
        raise ValueError(f"Every outcome in {table.name} is missing. Check the file, and --column.")

    labels = list(outcomes.cat.categories)
    probabilities = _read_probabilities(forecasts.label_columns(labels, "probabilities"), labels)
    sequence, timeline = arrange(table, index, outcomes, group=group, time=time, consecutive=consecutive)
    return sequence, by_round(probabilities, timeline)


def _read_probabilities(columns: list[Cells], labels: list[str]) -> np.ndarray:
    probabilities = np.column_stack([read_numbers(cells) for cells in columns])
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
            place = columns[0].place(int(wrong.argmax()))
            raise ValueError(f"The probabilities of {listing(labels)} at {place} {problem}.")
    return probabilities / np.where(np.abs(totals - 1) > 1e-12, totals, 1.0)[:, None]
