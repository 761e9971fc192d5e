"""What reading a file gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from .bins import cut
from .cells import Cells
from .labels import read_labels
from .numerals import read_numbers
from .steps import Step


@dataclass(frozen=True, eq=False)
class SequenceFile:
    """One entry a round in every array, in the order of play, with a missing round for each gap."""

    outcomes: pd.Series
    fingerprints: np.ndarray
    unit: str
    description: str
    states: tuple[str, ...] | None = None
    groups: np.ndarray | None = None
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    times: np.ndarray | None = None
    step: Step | None = None
    gaps: int = 0
    # Line numbers tell groups apart within this file, but do not name them.
    groups_are_lines: bool = False


def read_outcomes(
    cells: Cells,
    states: Sequence[str] | None,
    edges: Sequence[float] | None,
    numeric: bool,
    *,
    verbatim: bool = False,
) -> pd.Series:
    if numeric:
        return pd.Series(read_numbers(cells))
    if edges is not None:
        return pd.Series(cut(read_numbers(cells), edges, states))
    return pd.Series(read_labels(cells, states, verbatim=verbatim))


def states_of(outcomes: pd.Series) -> tuple[str, ...] | None:
    return tuple(outcomes.cat.categories) if isinstance(outcomes.dtype, pd.CategoricalDtype) else None
