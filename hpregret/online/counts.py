"""Giving a forecast of a real number as one of a count, for a series that has only held counts."""

from typing import Any

import numpy as np

from hpregret.online.conformal import whole_numbers_in


def counts_so_far(values: np.ndarray) -> np.ndarray:
    """After each round, whether every outcome has been a count."""
    return np.logical_and.accumulate(np.isnan(values) | ((values >= 0) & (values == np.round(values))))


def as_counts(columns: Any, where: Any) -> dict[str, np.ndarray]:
    """Of those columns that hold a mean or quantiles, the values for a number that is rounded to the nearest count."""
    names = [name for name in ("mean", "median", "low", "high", "quantiles") if name in columns]
    rounded = {name: columns[name] if name == "mean" else np.round(columns[name]) for name in names}
    return {name: np.where(where, np.maximum(x, 0) + 0.0, columns[name]) for name, x in rounded.items()}


def counts_in(ends: np.ndarray) -> np.ndarray:
    return np.maximum(whole_numbers_in(ends), [0, -1])
