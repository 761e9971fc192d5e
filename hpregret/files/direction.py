"""Which way times run, whether they come from a file or from a pandas index."""

import numpy as np

# Columns with these names hold times, even if they are plain numbers.
NUMBERED_TIMES = ("year", "date", "timestamp")


def runs_backwards(before: np.ndarray, after: np.ndarray) -> bool:
    """For the times of neighbouring rows. A few rows out of place do not hide the direction."""
    return bool((after < before).sum() > 3 * (after > before).sum())
