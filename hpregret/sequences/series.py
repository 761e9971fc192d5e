"""Which rounds follow on from which. A *series* is one group's rounds, in order, as the model's own series.

Each round's row of data gets its "series", its "time_index" in it, and the row of the "previous" round in it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret.sequences.arrays import Arrays
from hpregret.sequences.rounds import whole_rows

# The series, time index and row of a group's latest round; or None if its next round begins a new series.
Latest = tuple[int, int, int] | None
Result = TypeVar("Result")


class Extent(NamedTuple):
    series_count: int = 0
    longest: int = 0
    # Whether some series goes on after another has begun, so that one carry cannot serve them all.
    is_tangled: bool = False
    first_gap: float = math.inf


class SeriesIndex:
    """The first `skip` rounds of a series have no distribution. If one of them is missing, a new series begins."""

    def __init__(self, skip: int) -> None:
        self.skip = skip
        # Of the rounds that were kept, and of those with any that were only looked at.
        self._kept = self.extent = Extent()
        self._latest: dict[int, Latest] = {}

    def follow(self, groups: np.ndarray, seen: np.ndarray, first: int, keep: bool) -> Arrays:
        """The columns for rounds that begin at row `first`."""
        (series_count, longest, is_tangled, first_gap), latest = (
            self._kept,
            self._latest if keep else dict[int, Latest](),
        )
        are_missing = ~whole_rows(seen) & keep
        # Within a stretch of one group with nothing missing, each round simply follows the last.
        starts = np.flatnonzero(np.append(True, (np.diff(groups) != 0) | are_missing[1:] | are_missing[:-1]))
        lengths, heads = np.diff(starts, append=len(groups)), []
        for start, length, group in zip(starts.tolist(), lengths.tolist(), groups[starts].tolist(), strict=True):
            series, time_index, previous = latest.get(group, self._latest.get(group)) or (
                series_count,
                -1,
                first + start,
            )
            heads.append((series, time_index + 1, previous))
            series_count, time_index = max(series_count, series + 1), time_index + length
            longest, is_tangled = max(longest, time_index + 1), is_tangled or series < series_count - 1
            latest[group] = series, time_index, first + start + length - 1
            if are_missing[start] and time_index < self.skip:
                latest[group] = None
            elif are_missing[start]:
                first_gap = min(first_gap, first + start)
        self.extent = Extent(series_count, longest, is_tangled, first_gap)
        self._kept = self.extent if keep else self._kept
        own, time_indexes, before = np.repeat(heads, lengths, axis=0).T
        rows = np.arange(len(groups))
        steps = rows - np.repeat(starts, lengths)
        columns = {
            "series": own,
            "time_index": time_indexes + steps,
            "previous": np.where(steps > 0, first + rows - 1, before),
        }
        return columns | {"group": groups, "seen": seen}


def window_at(data: Arrays, row: Array, offset: Array, size: int, is_single: bool, reach: int = 0) -> Arrays:
    """The last `size` rounds of a row's series. If it has fewer, it goes on as far as `reach`, and then repeats."""
    if size == 1:
        return {name: lax.dynamic_slice_in_dim(array, row, 1) for name, array in data.items()}
    back = jnp.minimum(data["time_index"][row], size - 1) - jnp.arange(size)
    if is_single:
        rows = jnp.minimum(row - back, jnp.maximum(row, reach - 1 - offset))
    else:
        earlier = lax.scan(lambda row, _: (data["previous"][row] - offset, row), row, length=size)[1]
        rows = earlier[jnp.maximum(back, 0)]
    return {name: jnp.take(array, rows, axis=0, mode="clip") for name, array in data.items()}


def links_of(series: Array, previous: Array, count: Array, slots: int) -> tuple[Array, Array]:
    """Among the first `count` rows: the first of each series, and the next in its series after each row.

    Where there is none, they give the number of rows, which is followed by itself.
    """
    rows, none = jnp.arange(len(series)), len(series)
    own, is_first = jnp.where(rows < count, rows, none), (previous < 0) | (previous >= rows)
    # A series' first row is filed after the links, so that one scatter finds both.
    found = jnp.full(none + 1 + slots, none).at[jnp.where(is_first, none + 1 + series, previous)].min(own)
    return found[none + 1 :], found[: none + 1]


def by_series(function: Callable[[Arrays], Result], data: Arrays) -> Result:
    """Apply a function of one series to each series. The empty array "extent" has the shape of their table."""
    if "extent" not in data:
        return function(data)
    cells = data["series"], data["time_index"]
    rows = jnp.zeros(data["extent"].shape[1:3], int).at[cells].set(jnp.arange(len(data["y"])))
    found = jax.vmap(function)({name: jnp.asarray(x)[rows] for name, x in data.items() if name != "extent"})
    return jax.tree.map(lambda x: x[cells[0], cells[1] * (x.shape[1] > 1)], found)
