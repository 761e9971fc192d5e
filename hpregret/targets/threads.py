"""Which rounds follow on from which. A *thread* is one group's rounds, in order, as the model's own series.

Each round's row of data gets its "thread", its "place" in it, and the row of the "previous" round in it.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret.sequences.arrays import Arrays


class Extent(NamedTuple):
    threads: int = 0
    longest: int = 0
    # Whether no thread goes on after another has begun, so that one carry serves them all.
    is_in_order: bool = True


class Threads:
    def __init__(self) -> None:
        # Of the rounds that were kept, and of those with any that were only looked at.
        self._kept = self.extent = Extent()
        # Each group's latest round.
        self._latest: dict[int, tuple[int, int, int]] = {}

    def follow(self, groups: np.ndarray, first: int, keep: bool) -> Arrays:
        """The columns for rounds that begin at row `first`."""
        (threads, longest, is_in_order), latest, rows = self._kept, dict[int, tuple[int, int, int]](), []
        for row, group in enumerate(groups.tolist(), start=first):
            thread, place, previous = latest.get(group) or self._latest.get(group) or (threads, -1, row)
            threads, longest = max(threads, thread + 1), max(longest, place + 2)
            is_in_order &= thread == threads - 1
            latest[group] = thread, place + 1, row
            rows.append((thread, place + 1, previous))
        self.extent = Extent(threads, longest, is_in_order)
        if keep:
            self._kept = self.extent
            self._latest |= latest
        return dict(zip(("thread", "place", "previous"), np.array(rows).T, strict=True)) | {"group": groups}


def window_at(data: Arrays, row: Array, offset: Array, size: int, is_single: bool) -> Arrays:
    """The last `size` rounds of a row's thread. Where it has fewer, the row itself fills the rest."""
    position = jnp.minimum(data["place"][row], size - 1)
    back: Any = jnp.maximum(position - jnp.arange(size), 0)
    if size == 1:
        return {name: lax.dynamic_slice_in_dim(array, row, 1) for name, array in data.items()}
    if is_single:
        rows = row - back
    else:
        rows = lax.scan(lambda row, _: (data["previous"][row] - offset, row), row, length=size)[1][back]
    return {name: jnp.take(array, rows, axis=0, mode="clip") for name, array in data.items()}
