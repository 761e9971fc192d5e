"""Cut numbers into labelled bins."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from ..limits import MAX_STATES


def check_edges(edges: Sequence[float]) -> tuple[float, ...]:
    if not len(edges) or not np.isfinite(edges).all() or (np.diff(edges) <= 0).any():
        raise ValueError("--edges takes finite numbers in increasing order, such as 0,5.")
    if len(edges) >= MAX_STATES:
        raise ValueError(f"--edges makes {len(edges) + 1:,} bins, and the limit is {MAX_STATES:,}.")
    return tuple(float(edge) + 0.0 for edge in edges)


def bin_labels(edges: Sequence[float]) -> list[str]:
    shown = [repr(edge).removesuffix(".0") for edge in edges]
    return [f"<={shown[0]}", *(f"({low}, {high}]" for low, high in pairwise(shown)), f">{shown[-1]}"]


def cut(values: np.ndarray, edges: Sequence[float], names: Sequence[str] | None) -> pd.Categorical:
    """Bins are closed on the right. `names` replace their labels."""
    edges = check_edges(edges)
    labels = bin_labels(edges)
    if names is not None:
        if len(names) != len(labels):
            raise ValueError(
                f"--edges makes {len(labels)} bins, but --states names {len(names)}."
                " Name every bin, lowest first, or leave --states out."
            )
        labels = list(names)
    codes = np.where(np.isnan(values), -1, np.searchsorted(edges, values, side="left"))
    return pd.Categorical.from_codes(codes, categories=labels)
