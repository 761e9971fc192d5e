"""How one law reads its rounds: a stretch at a time, with a *carry* that sums up the past. All of it is pure.

A model with `memory` has its past in each row, and one under `scan` carries it, so both cost O(1) a round. Any
other function has no carry, and is run again from the first round.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.primitives import Messenger

from hpregret.sequences.arrays import Arrays, Tensor
from hpregret.targets.program import Parameters, Program, weighted_sum

# Any pytree of arrays.
Carry = Any

_MOST_CHUNKS, _LEAST_CHUNK, _DISTINCT_CHUNK = 32, 32, 16


class Stretch(NamedTuple):
    """Consecutive rounds, padded to a length that has been compiled. Round t is row t − `offset`."""

    data: Arrays
    made: Tensor
    learned: Tensor
    offset: Tensor
    # Where rows repeat: the distinct ones in order of first appearance, and which of them each round is.
    distinct: Arrays | None = None
    kinds: Tensor | None = None

    def rows(self, first: Array, width: int) -> Array:
        return jnp.minimum(first - self.offset + jnp.arange(width), len(self.made) - 1)

    def before(self, stop: Array) -> "Stretch":
        """Later rounds are overwritten, not just masked, so that not even a NaN can leak from them."""
        rows = jnp.minimum(jnp.arange(len(self.made)), jnp.maximum(stop - 1 - self.offset, 0))
        return self._replace(data=_take(self.data, rows))


class Past(NamedTuple):
    """The rows to reread, of which the first `in_use` matter, and several sets of weights (axis 0) for them."""

    data: Arrays
    weights: Array
    in_use: Array


class Reading(NamedTuple):
    """Some rounds' log-likelihoods, and the arrays that make their forecasts, with a row a round or one for all."""

    carry: Carry
    log_likelihoods: Array
    readout: Arrays


@dataclass(frozen=True)
class Process(ABC):
    program: Program

    def blank_carries(self, *particles: int) -> Carry:
        """Zeros of the carry's shape. At its first round a process starts from the model's own carry instead."""
        return ()

    def for_few_points(self) -> "Process":
        """The same process, for a sampler that rereads at only a few points at a time."""
        return self

    def can_use(self, carries: Carry) -> bool:
        """Carries may have been left out of a saved file, or kept by a process that needs none."""
        return str(jax.tree.structure(carries)) == str(jax.tree.structure(self.blank_carries()))

    def rows_read(self, width: int) -> int:
        """How many rows `read` holds at a time."""
        return width

    @abstractmethod
    def read(
        self, parameters: Parameters, carry: Carry, stretch: Stretch, first: Array, count: Array, width: int
    ) -> Reading:
        """Read `width` rounds from round `first`, and move the carry past `count` of them."""

    def past(self, stretch: Stretch, stop: Array, weights: Array) -> Past:
        """The rounds before `stop`, from a stretch that begins at round 0."""
        return Past(stretch.before(stop).data, weights, stop)

    @abstractmethod
    def reread(self, parameters: Parameters, past: Past) -> tuple[Array, Carry]:
        """The log-likelihood under each set of weights, and the carry at the end. Padding is not read."""

    @abstractmethod
    def rows_at_once(self, past: Past) -> int:
        """How many rows `reread` holds at a time, for sizing a batch of particles."""


@dataclass(frozen=True)
class Local(Process):
    """Each row holds all that its round depends on."""

    has_repeats: bool = False
    is_chunked: bool = True

    def for_few_points(self) -> "Local":
        # A loop that skips the padding would then cost more than the padding does.
        return replace(self, is_chunked=False)

    def read(
        self, parameters: Parameters, carry: Carry, stretch: Stretch, first: Array, count: Array, width: int
    ) -> Reading:
        return Reading((), *self.program.conditionals(parameters, _take(stretch.data, stretch.rows(first, width))))

    def past(self, stretch: Stretch, stop: Array, weights: Array) -> Past:
        """Equal rows are read once, with their total weight."""
        if stretch.distinct is None or stretch.kinds is None:
            return super().past(stretch, stop, weights)
        size = len(jax.tree.leaves(stretch.distinct)[0])
        count = 1 + jnp.max(jnp.where(jnp.arange(len(stretch.kinds)) < stop, stretch.kinds, 0))
        totals = jax.ops.segment_sum(weights.T, stretch.kinds, size).T
        return Past(_take(stretch.distinct, jnp.minimum(jnp.arange(size), count - 1)), totals, count)

    def rows_at_once(self, past: Past) -> int:
        if not self.is_chunked:
            return past.weights.shape[1]
        return _DISTINCT_CHUNK if self.has_repeats and past.weights.shape[1] <= 1024 else _chunk_for(past)

    def reread(self, parameters: Parameters, past: Past) -> tuple[Array, Carry]:
        width = self.rows_at_once(past)

        def chunk(parameters: Parameters, carry: Carry, first: Array) -> tuple[Carry, Array]:
            return (), self.program.conditionals(parameters, _take(past.data, first + jnp.arange(width)))[0]

        return _in_chunks(chunk, parameters, (), past, width)


@dataclass(frozen=True)
class Stepped(Process):
    """A model under NumPyro's `scan`, run on a window of the series with the scan's carry handed on."""

    skip: int

    def blank_carries(self, *particles: int) -> Carry:
        return jax.tree.map(lambda leaf: np.zeros((*particles, *leaf.shape), leaf.dtype), self.program.carry_shapes)

    def _window(self, parameters: Parameters, carry: Carry, data: Arrays, is_first: Array, steps: Array) -> Reading:
        with _Resumed(carry, is_first, steps) as resumed:
            log_likelihoods, readout = self.program.conditionals(parameters, data)
        return Reading(resumed.carry, log_likelihoods, readout)

    def read(
        self, parameters: Parameters, carry: Carry, stretch: Stretch, first: Array, count: Array, width: int
    ) -> Reading:
        start = jnp.maximum(first - self.skip, 0)
        data, steps = _take(stretch.data, stretch.rows(start, width + self.skip)), first + count - self.skip - start
        carry, *by_round = self._window(parameters, carry, data, start == 0, steps)
        return Reading(carry, *(_rounds_of(by_round, first - start, width) if self.skip else by_round))

    def rows_at_once(self, past: Past) -> int:
        return _chunk_for(past)

    def reread(self, parameters: Parameters, past: Past) -> tuple[Array, Carry]:
        width = self.rows_at_once(past)

        def chunk(parameters: Parameters, carry: Carry, first: Array) -> tuple[Carry, Array]:
            data = _take(past.data, first + jnp.arange(-self.skip, width))
            reading = self._window(parameters, carry, data, first == self.skip, past.in_use - first)
            return reading.carry, reading.log_likelihoods[self.skip :]

        return _in_chunks(chunk, parameters, self.blank_carries(), past, width, self.skip)


@dataclass(frozen=True)
class WholeSeries(Process):
    """Any other function. It is run on the shortest of some `lengths` that holds the rounds wanted."""

    lengths: tuple[int, ...]

    def _on_enough(self, rounds: Array, function: Callable[[int, Parameters], Any], parameters: Parameters) -> Any:
        if len(self.lengths) == 1:
            return function(self.lengths[0], parameters)
        # Otherwise a gradient would set aside room for the longest, whichever ran.
        branches = [jax.checkpoint(functools.partial(function, length)) for length in self.lengths]
        return lax.switch(jnp.sum(rounds > jnp.array(self.lengths)), branches, parameters)

    def read(
        self, parameters: Parameters, carry: Carry, stretch: Stretch, first: Array, count: Array, width: int
    ) -> Reading:
        def at(length: int, parameters: Parameters) -> Any:
            data = {name: array[:length] for name, array in stretch.data.items()}
            return _rounds_of(self.program.conditionals(parameters, data), first, width)

        return Reading((), *self._on_enough(first + count, at, parameters))

    def rows_read(self, width: int) -> int:
        return self.lengths[-1]

    def rows_at_once(self, past: Past) -> int:
        return self.lengths[-1]

    def reread(self, parameters: Parameters, past: Past) -> tuple[Array, Carry]:
        def at(length: int, parameters: Parameters) -> Array:
            data = {name: array[:length] for name, array in past.data.items()}
            return weighted_sum(past.weights[:, :length], self.program.conditionals(parameters, data)[0])

        return self._on_enough(past.in_use, at, parameters), ()


def _take(data: Arrays, rows: Array) -> Arrays:
    return {name: jnp.take(array, rows, axis=0, mode="clip") for name, array in data.items()}


def _rounds_of(arrays: Any, first: Array, width: int) -> Any:
    rows = first + jnp.arange(width)
    return jax.tree.map(lambda array: array if len(array) == 1 else jnp.take(array, rows, axis=0, mode="clip"), arrays)


def _chunk_for(past: Past) -> int:
    return min(max(-(-past.weights.shape[1] // _MOST_CHUNKS), _LEAST_CHUNK), past.weights.shape[1])


def _in_chunks(chunk: Callable, parameters: Parameters, carry: Carry, past: Past, width: int, start: int = 0) -> Any:
    """A loop of fixed length that skips the padding, since one that stopped early could not be differentiated."""
    size = past.weights.shape[1]
    weights = jnp.pad(past.weights, ((0, 0), (0, width)))

    def add(parameters: Parameters, totals: Array, carry: Carry, first: Array) -> tuple[Array, Carry]:
        carry, log_likelihoods = chunk(parameters, carry, first)
        return totals + weighted_sum(lax.dynamic_slice_in_dim(weights, first, width, axis=1), log_likelihoods), carry

    def step(so_far: tuple[Array, Carry], first: Array) -> Any:
        return lax.cond(
            first < past.in_use, lambda: jax.checkpoint(add)(parameters, *so_far, first), lambda: so_far
        ), None

    nothing = jnp.zeros(len(weights)), carry
    if size <= width:
        return add(parameters, *nothing, jnp.array(start))
    return lax.scan(step, nothing, jnp.arange(start, size, width))[0]


class _Resumed(Messenger):
    """Starts the model's scan from a given carry, and keeps the carry as it stands after some steps."""

    def __init__(self, carry: Carry, is_first: Array, steps: Array) -> None:
        super().__init__()
        self.carry, self.is_first, self.steps = carry, is_first, steps

    def __enter__(self) -> "_Resumed":
        super().__enter__()
        return self

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] != "control_flow":
            return
        step, own, *rest = message["args"]

        def until_done(counted: tuple[Array, Carry], inputs: Any) -> Any:
            taken, carry = counted
            moved, outputs = step(carry, inputs)
            return (taken + 1, _either(taken < self.steps, moved, carry)), outputs

        message["args"] = until_done, (jnp.array(0), _either(self.is_first, own, self.carry)), *rest

    def postprocess_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "control_flow":
            (*bookkeeping, (_, self.carry)), outputs = message["value"]
            message["value"] = (*bookkeeping, self.carry), outputs


def _either(is_new: Array, new: Carry, old: Carry) -> Carry:
    return jax.tree.map(lambda a, b: jnp.where(is_new, a, b).astype(b.dtype), new, old)


class ScanFinder(Messenger):
    """Collects the shapes of the carries of a model's scans. A scan that runs backwards counts as two."""

    def __init__(self) -> None:
        super().__init__()
        self.carries: list[Carry] = []

    def postprocess_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "control_flow":
            shapes = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)), message["value"][0][-1]
            )
            self.carries += [shapes] * (1 + bool(message["args"][4]))
