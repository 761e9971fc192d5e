"""The recent past of each group, carried from one block of rounds to the next."""

import numpy as np

from hpregret.sequences.arrays import grown


class Tails:
    """The last few values of every group, oldest first. A new group begins with `start`."""

    def __init__(self, start: np.ndarray) -> None:
        self.start = start
        self.values = start[None].copy()

    def of(self, group: int) -> np.ndarray:
        """One group's tail, as a view that can be written to."""
        if group >= len(self.values):
            self.values = grown(self.values, group + 1, self.start)
        return self.values[group]

    def lags(self, values: np.ndarray, groups: np.ndarray, keep: bool = True) -> list[np.ndarray]:
        """For each round, its group's values 1, 2, ... rounds earlier. With `keep` the tails move on."""
        depth, last_group = len(self.start), int(groups.max())
        if depth == 0:
            return []
        tail = self.of(last_group)
        if groups.min() == last_group:
            joined = np.concatenate([tail, values])
            if keep:
                tail[:] = joined[-depth:]
            return [joined[depth - lag : -lag] for lag in range(1, depth + 1)]

        # Lay the groups end to end, each behind its own tail.
        present, rank, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        place = np.empty(len(values), np.intp)
        place[np.argsort(groups, kind="stable")] = np.arange(len(values))
        place += depth * (rank + 1)
        ends = np.cumsum(sizes + depth)[:, None]
        joined = np.empty((ends[-1, 0], *values.shape[1:]), self.start.dtype)
        joined[ends - sizes[:, None] - depth + np.arange(depth)] = self.values[present]
        joined[place] = values
        if keep:
            self.values[present] = joined[ends - depth + np.arange(depth)]
        return [joined[place - lag] for lag in range(1, depth + 1)]
