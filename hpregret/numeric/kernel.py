"""The one compiled program of the default for numbers: it reads some rounds of a series.

Learning, a forecast of the next round and forecasts of later ones all use it, since a step ahead is a round whose
outcome is missing. The state goes in and out as one vector, which keeps a call cheap.
"""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from hpregret import devices
from hpregret.core import driver
from hpregret.core.jobs import Call, Job
from hpregret.numeric.covariates import LABELS
from hpregret.numeric.ensemble import Ensemble, State
from hpregret.numeric.members import banks_for
from hpregret.sequences.arrays import Count, Tensor, padded

_ROUNDS_A_CALL = 128
_KEPT = 16
# A round's outcome, and then its covariates.
Rows = Float[Tensor, "rounds columns"]
Packed = Float[Tensor, " cells"]


class Packing:
    """Between pytrees of some shapes and one vector. In NumPy, unpacking copies nothing."""

    def __init__(self, like: Any) -> None:
        leaves, self._structure = jax.tree.flatten(like)
        self._shapes = [leaf.shape for leaf in leaves]
        self._edges = np.cumsum([0, *map(math.prod, self._shapes)]).tolist()
        self.size = self._edges[-1]

    def pack(self, tree: Any, xp: Any = jnp) -> Tensor:
        return xp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)], dtype=float)

    def unpack(self, array: Tensor) -> Any:
        each = zip(self._edges, self._edges[1:], self._shapes, strict=False)
        return jax.tree.unflatten(
            self._structure, [array[..., a:b].reshape((*array.shape[:-1], *shape)) for a, b, shape in each]
        )


class Kernel:
    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble, self._compiled = ensemble, dict[Hashable, Callable]()
        self.states, self.readouts = Packing(first := ensemble.first()), Packing(ensemble.blank())
        self.first = self.states.pack(first, np)

    def __deepcopy__(self, memo: dict) -> "Kernel":
        return self

    def compiled(self, function: Callable, *static: Hashable) -> Callable:
        if (key := (function, *static)) not in self._compiled:
            bound = functools.partial(function, self, *static)
            self._compiled[key] = devices.float64_jit(bound, compiler_options=devices.FOR_KERNELS)
        return self._compiled[key]

    def read(self, state: Packed, rows: Rows, columns: int | None) -> Job[tuple[Packed, np.ndarray]]:
        """The state after the rows, and the first few numbers of each one's packed `Readout`."""
        found = [np.zeros((0, self.readouts.size))[:, :columns]]
        for start in range(0, len(rows), _ROUNDS_A_CALL):
            own = rows[start : start + _ROUNDS_A_CALL]
            cells = self.states.size + _ROUNDS_A_CALL * self.readouts.size
            state, readouts = yield Call(
                self, _read, (), (state, padded(own, _ROUNDS_A_CALL), np.int64(len(own))), cells
            )
            found.append(readouts[: len(own), :columns].copy())
        return state, np.concatenate(found)


def _read(kernel: Kernel, packed: Packed, rows: Rows, count: Count) -> tuple[Packed, Array]:
    def step(state: State, row: Array) -> tuple[State, Array]:
        state, readout = kernel.ensemble.step(state, row[0], row[1:])
        return state, kernel.readouts.pack(readout)

    def in_place(number: Array, so_far: tuple[State, Array]) -> tuple[State, Array]:
        state, readout = step(so_far[0], lax.dynamic_index_in_dim(rows, number, keepdims=False))
        return state, lax.dynamic_update_index_in_dim(so_far[1], readout, number, 0)

    state = kernel.states.unpack(packed)
    if devices.is_wide():
        state, readouts = driver.scan(step, state, rows, jnp.arange(len(rows)) < count)
    else:
        # The driver skips padding by a `cond`, at which a CPU would copy the whole state in every round.
        state, readouts = lax.fori_loop(0, count, in_place, (state, jnp.zeros((len(rows), kernel.readouts.size))))
    return kernel.states.pack(state), readouts


@functools.lru_cache(_KEPT)
def kernel_for(periods: tuple[float, ...] | None, numbers: int, labelled: int) -> Kernel:
    """For covariates that hold so many columns of numbers, and of labels."""
    return Kernel(Ensemble(banks_for(periods, numbers + LABELS * labelled), numbers, labelled))
