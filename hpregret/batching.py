"""Mapping a pure function over runs, series or particles: side by side on a GPU, and in turn on a CPU."""

import operator
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from hpregret import devices
from hpregret.sequences.arrays import next_size, padded

# A batch that goes one run after another gains nothing from being longer.
_LONGEST_NARROW = 16
# A compiled program holds a few arrays of its largest size at a time, at eight bytes a number.
_BYTES_A_CELL = 64
_POINTS = "points"

Item = TypeVar("Item")
Result = TypeVar("Result")


class Compiler(Protocol):
    def compiled(self, function: Callable, *static: Hashable) -> Callable:
        """`function(self, *static, *arrays)` as a compiled function of the arrays."""


def batch_size(cells: int) -> int:
    """How many runs the devices, or a CPU's cores, take at a time, if a run's largest array has so many numbers."""
    fitting = next_size(devices.memory() // (_BYTES_A_CELL * cells) + 1, 2) // 2
    return (
        len(devices.local_devices()) * fitting
        if devices.is_wide()
        else devices.core_count() * min(fitting, _LONGEST_NARROW)
    )


def each(
    compiler: Compiler,
    function: Callable,
    static: tuple[Hashable, ...],
    calls: Sequence[tuple],
    cells: int = 2**16,
    usual: int = 0,
) -> Iterator[Any]:
    """`compiler.compiled(function, *static)` for each of several tuples of arrays, in as few batches as will fit.

    Batches are padded to hold the `usual` number of calls, since each size is compiled apart.
    """
    if len(calls) == 1 or not devices.is_wide():
        # Side by side, every run waits for the slowest one's loops, which a CPU cannot afford.
        yield from _on_cores(compiler.compiled(function, *static), calls)
        return
    local = tuple(devices.local_devices())
    share = -(-max(len(calls), usual) // len(local))
    size = min(batch_size(cells), len(local) * next_size(share, 1))
    run = compiler.compiled(_sharded, local, function, static)

    def started(first: int) -> Any:
        return run(jax.tree.map(lambda *x: padded(np.stack(x), size, x[-1]), *calls[first : first + size]))

    coming = started(0)
    for first in range(0, len(calls), size):
        # The devices work on the next batch while the caller takes in this one.
        found, coming = jax.device_get(coming), started(first + size) if first + size < len(calls) else None
        for position in range(min(size, len(calls) - first)):
            yield jax.tree.map(operator.itemgetter(position), found)


def _on_cores(run: Callable, calls: Sequence[tuple]) -> Iterator[Any]:
    """A CPU's cores take a call each. The first goes alone, so that only it traces and compiles."""
    yield jax.device_get(run(*calls[0]))
    if len(calls) > 1:
        cores = devices.core_count()
        yield from overlapped(lambda call: jax.device_get(run(*call)), calls[1:], cores, 4 * cores)


def overlapped(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 1, most: int = 1
) -> Iterator[Result]:
    """`map`, in other threads, while this one makes the next items. At `most` a few wait, which bounds the memory."""
    function, waiting = devices.on_this_device(function), deque[Future[Result]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            if len(waiting) == most:
                yield waiting.popleft().result()
            waiting.append(pool.submit(function, item))
        yield from (future.result() for future in waiting)


def _sharded(compiler: Compiler, local: tuple, function: Callable, static: tuple, calls: Any) -> Any:
    return across(local, jax.vmap(lambda arrays: function(compiler, *static, *arrays)))(calls)


def across(local: Sequence[Any], function: Callable) -> Callable:
    """In JAX: the function, with the first axis of all its arguments and results split evenly among some devices."""
    split, mesh = PartitionSpec("runs"), Mesh(np.array(local), ("runs",))
    return jax.shard_map(function, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)


def over_points(function: Callable[[Item], Result], points: Item, rows: int | None) -> Result:
    """Map over particles, in batches that keep arrays of this many rows small. With None, they go all at once."""
    cells, count = 2**22 if devices.is_wide() else 2**17, len(jax.tree.leaves(points)[0])
    if rows is None:
        return jax.vmap(function, axis_name=_POINTS)(points)
    batch = 1 << max(cells // rows, 16).bit_length() - 1
    return jax.vmap(function)(points) if batch >= count else lax.map(function, points, batch_size=batch)


def mean_over_points(value: Array) -> Array:
    """The mean of a scalar, NaNs aside, over the particles that `over_points` maps all at once."""
    try:
        total, count = lax.psum((jnp.nan_to_num(value), 1.0 * ~jnp.isnan(value)), _POINTS)
    except NameError:
        # JAX knows no such axis, so this is a single law.
        return value
    return total / count
