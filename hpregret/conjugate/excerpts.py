"""Tables stay on the host, where they can grow. A block of rounds takes the rows that it needs to the device."""

from typing import Any

import jax
import numpy as np

from hpregret import devices
from hpregret.sequences.arrays import next_size, padded
from hpregret.sequences.contexts import Level


def block_for(states: int) -> int:
    """Rounds in a block: few enough to stay in a CPU's cache, or enough to fill a GPU."""
    cells, most = (2**24, 2**21) if devices.is_wide() else (2**19, 2**17)
    return min(next_size(cells // states, 256), most)


class Excerpt:
    """The rows of a large table that one block uses, as a table of the block's own fixed size."""

    def __init__(self, level: Level, size: int, scratch: np.ndarray) -> None:
        self.size = size
        if level.span is not None and level.span <= size:
            self.source: Any = slice(level.first, level.first + level.span)
            self.local = level.nodes
        else:
            # Rounds in the same context all find the same one of them here, and share its row.
            self.source = np.add(level.nodes, level.first, dtype=np.intp)
            scratch[self.source] = np.arange(len(self.source), dtype=np.int32)
            self.local = scratch.take(self.source)
        self.rows = padded(self.local, size)

    def load(self, table: np.ndarray) -> np.ndarray:
        rows = table[self.source] if isinstance(self.source, slice) else table.take(self.source, axis=0)
        return padded(rows, self.size)

    def store(self, table: np.ndarray, updated: jax.Array) -> None:
        if isinstance(self.source, slice):
            table[self.source] = np.asarray(updated)[: self.source.stop - self.source.start]
        else:
            _whole_rows(table)[self.source] = _whole_rows(np.asarray(updated)).take(self.local)


def _whole_rows(table: np.ndarray) -> np.ndarray:
    """A view with each row as one element, which NumPy moves several times faster."""
    return table if table.ndim == 1 else table.view(f"V{table.strides[0]}")[:, 0]
