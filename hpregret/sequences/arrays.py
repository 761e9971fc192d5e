"""Arrays that grow, and padding to the few sizes that get compiled."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

# A NumPy array on the host, and a tracer in compiled code.
Tensor = Any
Arrays = dict[str, Tensor]
# Shapes are written as in jaxtyping, and `tests/test_shapes.py` checks each one against real runs.
Number = Float[Tensor, ""]
Count = Int[Tensor, ""]
Flag = Bool[Tensor, ""]
# Unconstrained parameters, laid end to end.
Point = Float[Tensor, " dimension"]
Points = Float[Tensor, "points dimension"]
ByPoint = Float[Tensor, " points"]


def padded(array: np.ndarray, length: int, fill: Any = 0) -> np.ndarray:
    if len(array) == length:
        return array
    result = np.zeros((length, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    if np.any(fill):
        result[len(array) :] = fill
    return result


def repeat_last(arrays: Mapping[str, np.ndarray], length: int) -> Arrays:
    """Pad with copies of the last row: a valid value, where zero might not be."""
    return {name: padded(array, length, array[-1]) for name, array in arrays.items()}


def grown(array: np.ndarray, length: int, fill: Any = 0) -> np.ndarray:
    """The array with room for `length` rows. It grows by half, so appending costs O(1) on average."""
    return array if length <= len(array) else padded(array, max(length, len(array) * 3 // 2), fill)


def next_size(length: int, smallest: int, factor: int = 2) -> int:
    size = smallest
    while size < length:
        size *= factor
    return size


def prefixed(prefix: str, arrays: Mapping[str, Tensor]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def _as_wide(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A forecast can gain components on the way, as at a model's first gap. Zeros, of no weight, fill the others."""
    width = max(array.shape[1:2] for array in arrays)
    return [x if x.shape[1:2] == width else padded(x.swapaxes(0, 1), *width).swapaxes(0, 1) for x in arrays]


def joined(pieces: Sequence[Arrays]) -> Arrays:
    if len(pieces) == 1:
        return pieces[0]
    return {name: np.concatenate(_as_wide([piece[name] for piece in pieces])) for name in pieces[0]}


def in_batches(
    items: Sequence[Any], key: Callable[[Any], Hashable], work: Callable[[list], Iterable[Any]]
) -> list[Any]:
    """Each item's result, where `work` takes all the items with one key at a time."""
    alike, results = defaultdict(list), dict[int, Any]()
    for number, item in enumerate(items):
        alike[key(item)].append(number)
    for numbers in alike.values():
        results.update(zip(numbers, work([items[number] for number in numbers]), strict=True))
    return [results[number] for number in range(len(items))]


class Tape:
    """Named arrays with a row a round, appended to together. A column that some rows lack is 0 in those."""

    def __init__(self, arrays: Mapping[str, np.ndarray] | None = None, room: int = 0) -> None:
        self._arrays = dict(arrays or {})
        self._room = room
        self.length = len(next(iter(self._arrays.values()), ()))

    def append(self, rows: Mapping[str, np.ndarray]) -> None:
        start = stop = self.length
        for name, values in rows.items():
            stop = start + len(values)
            array = self._arrays.get(name)
            if array is None:
                array = self._arrays[name] = np.zeros((max(stop, self._room), *values.shape[1:]), values.dtype)
            elif stop > len(array):
                array = self._arrays[name] = grown(array, stop)
            if array.shape[1:] != values.shape[1:]:
                array, values = _as_wide([array, values])
                self._arrays[name] = array
            array[start:stop] = values
        if len(rows) < len(self._arrays):
            for name in self._arrays.keys() - rows.keys():
                array = self._arrays[name] = grown(self._arrays[name], stop)
                array[start:stop] = 0
        self.length = stop

    def reorder(self, start: int, order: np.ndarray) -> None:
        """The rows from `start` on, in place."""
        for rows in self.rows(start).values():
            rows[:] = rows[order]

    def rows(self, start: int = 0, stop: int | None = None) -> Arrays:
        return {name: array[start : self.length if stop is None else stop] for name, array in self._arrays.items()}


def capacity_for(rounds: int) -> int:
    """A length that holds the rounds and the next one. Nearby lengths share it, and so its compilations."""
    step = max(next_size(rounds + 1, 1) // 8, 64)
    return (rounds // step + 1) * step


def live_capacity(rounds: int) -> int:
    """The same where the horizon is unknown."""
    return next_size(rounds, 128, 4)
