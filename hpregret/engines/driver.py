"""The host's side of a forecaster whose work is a pure function on the device.

A *kernel* takes a state and a stretch of rounds, and returns the new state and a summary of each round's forecast.
The host only keeps the data, and calls the kernel once a block: alone, or for many runs together.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret.engines.contract import Forecaster
from hpregret.sequences.arrays import Arrays, in_batches, joined
from hpregret.sequences.rounds import Rounds
from hpregret.targets.target import Target, capacity_for


class Call(NamedTuple):
    """`kernel(program, *static, *arrays)`, which is compiled once for each `static`."""

    kernel: Callable
    static: tuple[Hashable, ...]
    arrays: tuple[Any, ...]


class DeviceForecaster(Forecaster):
    # How many draws from the prior it still needs before its first round.
    draws_wanted = 0

    def __init__(self, target: Target, particles: int, seed: int) -> None:
        self.target, self.seed, self.seed_of_draws = target, seed, seed
        most = 2**21 // (particles * target.program.summary_size + target.program.readout_size)
        self.block = min(1 << max(most, 16).bit_length() - 1, 4096, capacity_for(target.horizon or 255))

    def begin(self, draws: np.ndarray) -> None:
        """Take the draws that were wanted."""

    @abstractmethod
    def call_for(self, start: int, stop: int) -> Call:
        """The call that forecasts these rounds of the tape."""

    @abstractmethod
    def take(self, result: Any, start: int, stop: int, keep: bool) -> Arrays:
        """Those rounds' summaries, from the call's result. With `keep`, the new state is kept too."""

    def catch_up(self, stop: int) -> None:
        """For a new forecaster: learn from rounds that are on the tape already, and keep no forecasts."""
        begin_all([self])
        for start in range(0, stop, self.block):
            span = start, min(start + self.block, stop)
            self.take(self.run(self.call_for(*span)), *span, keep=True)

    def run(self, call: Call) -> Any:
        return jax.device_get(self.target.program.compiled(call.kernel, *call.static)(*call.arrays))

    def advance(self, rounds: Rounds) -> Any:
        return self.advance_all([self], [rounds])[0]

    @property
    def batch_key(self) -> Hashable:
        return type(self), self.target.program

    @classmethod
    def advance_all(cls, batch: Sequence[Self], rounds: Sequence[Rounds]) -> list[Any]:
        begin_all(batch)
        block, summaries = batch[0].block, [list[Arrays]() for _ in batch]
        for first in range(0, len(rounds[0]), block):
            start = batch[0].target.length
            for each, own in zip(batch, rounds, strict=True):
                each.target.append(own[first : first + block])
            for each, result, kept in zip(batch, _run_all(batch, start), summaries, strict=True):
                kept.append(each.take(result, start, each.target.length, keep=True))
        forecast = batch[0].target.program.forecast
        return [forecast(each.target.space, joined(kept)) for each, kept in zip(batch, summaries, strict=True)]

    def peek(self, rounds: Rounds) -> Any:
        begin_all([self])
        start = self.target.length
        with self.target.looking_at(rounds):
            summary = self.take(self.run(self.call_for(start, start + 1)), start, start + 1, keep=False)
        return self.target.program.forecast(self.target.space, summary)

    def filled(self, summary: Arrays, start: int, stop: int) -> Arrays:
        """The rows of a kernel's buffers that were filled, unless the model broke down in one."""
        summary = {name: rows[: stop - start] for name, rows in summary.items()}
        self.target.program.refuse_breakdown(summary.pop("lost"), start)
        return summary


def begin_all(batch: Sequence[DeviceForecaster]) -> None:
    if count := batch[0].draws_wanted:
        rngs = {each.seed_of_draws: np.random.default_rng([each.seed_of_draws, 0]) for each in batch}
        draws = dict(zip(rngs, batch[0].target.program.draw_each(count, [*rngs.values()]), strict=True))
        for each in batch:
            each.begin(draws[each.seed_of_draws])
            each.draws_wanted = 0


def _run_all(batch: Sequence[DeviceForecaster], start: int) -> list[Any]:
    calls = [each.call_for(start, each.target.length) for each in batch]
    program = batch[0].target.program
    return in_batches(
        calls,
        lambda call: (call.kernel, call.static, *map(np.shape, jax.tree.leaves(call.arrays))),
        lambda alike: program.each(alike[0].kernel, alike[0].static, [call.arrays for call in alike]),
    )


def buffers_for(summarise: Callable[[], Arrays], rows: int) -> Arrays:
    """In a kernel: room for this many rows of what `summarise` gives."""
    return jax.tree.map(lambda like: jnp.zeros((rows, *like.shape[1:]), like.dtype), jax.eval_shape(summarise))


def written(buffers: Arrays, rows: Arrays, at: Array) -> Arrays:
    return jax.tree.map(lambda buffer, new: lax.dynamic_update_slice_in_dim(buffer, new, at, 0), buffers, rows)
