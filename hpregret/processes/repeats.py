"""Numbering the distinct rows of data that grows, in order of first appearance."""

import numpy as np

from hpregret.sequences.arrays import Arrays, Tape


class Repeats:
    def __init__(self) -> None:
        self._kinds = Tape()
        # Each distinct row's number and first position, by its bytes.
        self._seen: dict[bytes, tuple[int, int]] = {}

    def of(self, data: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Each row's number, and where each number first came. Only the rows that are new are looked at."""
        self.forget_after(len(next(iter(data.values()))))
        start = self._kinds.length
        columns = [array[start:] for _, array in sorted(data.items())]
        if count := len(columns[0]):
            table = np.concatenate([column.reshape(count, -1) for column in columns], axis=1, dtype=np.int64)
            rows = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}").ravel()
            _, firsts, which = np.unique(rows, return_index=True, return_inverse=True)
            numbers = np.empty(len(firsts), np.int32)
            for n in np.argsort(firsts):
                numbers[n] = self._seen.setdefault(rows[firsts[n]].tobytes(), (len(self._seen), start + firsts[n]))[0]
            self._kinds.append({"kinds": numbers[which]})
        return self._kinds.rows()["kinds"], np.array([first for _, first in self._seen.values()])

    def forget_after(self, length: int) -> None:
        self._kinds.length = min(self._kinds.length, length)
        while self._seen and next(reversed(self._seen.values()))[1] >= length:
            self._seen.popitem()
