"""How one law reads its rounds: a stretch at a time, with a *carry* that sums up the past. All of it is pure.

A model with `memory` has its past in each row, and one with a loop over time carries it, so both cost O(1) a round.
Any other function has no carry, and is run again from the first round.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from hpregret import devices
from hpregret.adapter.program import Parameters, Program, weighted_sum
from hpregret.mapping import largest
from hpregret.sequences.arrays import Arrays, Count, Tensor

Carry = Arrays
Result = TypeVar("Result")

_MOST_CHUNKS, _WIDE_CHUNKS, _LEAST_CHUNK, _DISTINCT_CHUNK = 32, 4, 32, 16
# Rows × points. A turn of a loop on fewer costs more than the padding that it would skip.
_LEAST_CELLS = 512
_SOLVER_ROWS = 2**13


class Stretch(NamedTuple):
    """Consecutive rounds, padded to a length that has been compiled. Round t is row t − `offset`."""

    data: Arrays
    made: Bool[Tensor, " rows"]
    learned: Bool[Tensor, " rows"]
    offset: Count
    # Where rows repeat: the distinct ones in order of first appearance, and which of them each round is.
    distinct: Arrays | None = None
    kinds: Tensor | None = None
    # Which rounds are in one cross-section with the next, if any are.
    with_next: Tensor | None = None

    def rows(self, first: Array, width: int) -> Array:
        return jnp.minimum(first - self.offset + jnp.arange(width), len(self.made) - 1)

    def before(self, stop: Array | int) -> "Stretch":
        """Later rounds are overwritten, not just masked, so that not even a NaN can leak from them."""
        rows = jnp.minimum(jnp.arange(len(self.made)), jnp.maximum(stop - 1 - self.offset, 0))
        return self._replace(data=_take(self.data, rows))


class Past(NamedTuple):
    """The rows to reread, of which the first `in_use` matter, and several sets of weights for them."""

    data: Arrays
    weights: Float[Array, "sets past"]
    in_use: Count
    # Where series are read side by side: each one's first row, and the row that follows each row in its series.
    links: tuple[Array, Array] | None = None


class Reading(NamedTuple):
    """Some rounds' log-likelihoods, and the arrays that make their forecasts, with a row a round or one for all."""

    carry: Carry
    log_likelihoods: Float[Array, " *rounds"]
    readout: Arrays


@dataclass(frozen=True)
class Process(ABC):
    program: Program
    # Whether each round's readout should tell, under "carry/", what the round before it left for its own series.
    is_watched: bool = field(default=False, kw_only=True)

    @property
    def is_estimate(self) -> bool:
        """If so, `read` and `reread` need a key, and the carry holds the "total" of the log-likelihoods."""
        return False

    @property
    def components(self) -> int:
        """How many distributions one law's forecast of a round is a mixture of."""
        return 1

    def grown(self, carries: Carry, *particles: int) -> Carry:
        """The carries with room for more series, where that is all that they lack."""
        return carries

    def blank_carries(self, *particles: int) -> Carry:
        """Zeros of the carry's shape. At its first round a process starts from the model's own carry instead."""
        return {}

    def can_use(self, carries: Carry, *particles: int) -> bool:
        """Carries may have been left out of a saved file, or kept by another process."""
        blank = self.blank_carries(0)
        return carries.keys() == blank.keys() and all(
            carries[name].shape == (*particles, *like.shape[1:]) for name, like in blank.items()
        )

    def best_width(self, usual: int) -> int:
        """How many rounds to `read` at once."""
        return usual

    def visible(self, stretch: Stretch, stop: Array) -> Stretch:
        """The stretch with nothing from `stop` on that could reach a gradient of the rounds before."""
        return stretch

    def rows_read(self, width: int) -> int | None:
        """How many rows `read` holds at a time, or None if all the particles must be read together."""
        return width

    @abstractmethod
    def read(
        self,
        parameters: Parameters,
        carry: Carry,
        stretch: Stretch,
        first: Array,
        count: Array,
        width: int,
        key: Array | None = None,
    ) -> Reading:
        """Read `width` rounds from round `first`, and move the carry past `count` of them."""

    def past(self, stretch: Stretch, stop: Array, weights: Array) -> Past:
        """The rounds before `stop`, from a stretch that begins at round 0."""
        return Past(stretch.before(jnp.maximum(stop, self.program.reach)).data, weights, stop)

    @abstractmethod
    def reread(self, parameters: Parameters, past: Past, key: Array | None = None) -> tuple[Array, Carry]:
        """The log-likelihood under each set of weights, and the carry at the end. Padding is not read."""

    @abstractmethod
    def gradient(self, parameters: Parameters, past: Past, powers: Array, points: int) -> tuple[Array, Parameters]:
        """The log-likelihood under each set of weights, and the gradient of their sum times the `powers`.

        It is to be taken at this many points at once. `reread` cannot be differentiated, as its length is not static.
        """

    @abstractmethod
    def rows_at_once(self, past: Past) -> int | None:
        """The same for `reread`."""


@dataclass(frozen=True)
class Local(Process):
    """Each row holds all that its round depends on."""

    has_repeats: bool = False

    def read(
        self,
        parameters: Parameters,
        carry: Carry,
        stretch: Stretch,
        first: Array,
        count: Array,
        width: int,
        key: Array | None = None,
    ) -> Reading:
        return Reading({}, *self.program.conditionals(parameters, _take(stretch.data, stretch.rows(first, width))))

    def past(self, stretch: Stretch, stop: Array, weights: Array) -> Past:
        """Equal rows are read once, with their total weight."""
        if stretch.distinct is None or stretch.kinds is None:
            return super().past(stretch, stop, weights)
        size = len(jax.tree.leaves(stretch.distinct)[0])
        count = 1 + jnp.max(jnp.where(jnp.arange(len(stretch.kinds)) < stop, stretch.kinds, 0))
        totals = jax.ops.segment_sum(weights.T, stretch.kinds, size).T
        return Past(_take(stretch.distinct, jnp.minimum(jnp.arange(size), count - 1)), totals, count)

    def rows_at_once(self, past: Past) -> int:
        size = past.weights.shape[1]
        if devices.is_wide():
            return min(max(size // _WIDE_CHUNKS, _LEAST_CHUNK), size)
        is_short = self.has_repeats and size <= 1024
        return min(_DISTINCT_CHUNK if is_short else max(size // _MOST_CHUNKS, _LEAST_CHUNK), size)

    def reread(self, parameters: Parameters, past: Past, key: Array | None = None) -> tuple[Array, Carry]:
        return _sum_over_chunks(functools.partial(_total, self.program, parameters), past, self.rows_at_once(past)), {}

    def gradient(self, parameters: Parameters, past: Past, powers: Array, points: int) -> tuple[Array, Parameters]:
        width = min(max(self.rows_at_once(past), _LEAST_CELLS // points), past.weights.shape[1])
        return _sum_over_chunks(functools.partial(_total_and_gradient, powers, self.program, parameters), past, width)


@dataclass(frozen=True)
class WholeSeries(Process):
    """Any other function. It is run on the shortest of some `lengths` that holds the rounds wanted."""

    lengths: tuple[int, ...]
    # The cells in the table of series, if there are several.
    cells: int = 0

    @property
    def components(self) -> int:
        return self.program.choice_count * self.program.round_choices**2

    def _on_enough(
        self, rounds: Array, function: Callable[[int, Parameters], Result], parameters: Parameters
    ) -> Result:
        branches = [functools.partial(function, length) for length in self.lengths]
        return lax.switch(jnp.sum(largest(rounds) > jnp.array(self.lengths)), branches, parameters)

    def read(
        self,
        parameters: Parameters,
        carry: Carry,
        stretch: Stretch,
        first: Array,
        count: Array,
        width: int,
        key: Array | None = None,
    ) -> Reading:
        def at(length: int, parameters: Parameters) -> tuple[Array, Arrays]:
            data = {name: array[:length] for name, array in stretch.data.items()}
            return _rounds_of(self.program.conditionals(parameters, data), first, width)

        return Reading({}, *self._on_enough(first + count, at, parameters))

    def best_width(self, usual: int) -> int:
        # What is read beyond a refresh is wasted, which costs a CPU more than another turn does.
        least = 4 * usual if devices.is_wide() else usual // 2
        return max(self.lengths[-1] // 32, 4) if self.program.has_solver else max(self.lengths[-1] // 8, least)

    def visible(self, stretch: Stretch, stop: Array) -> Stretch:
        return stretch.before(jnp.maximum(stop, self.program.reach))

    def rows_read(self, width: int) -> int:
        # Every particle in a batch waits for the slowest solver, so those batches are kept small.
        return _SOLVER_ROWS if self.program.has_solver else max(self.lengths[-1], self.cells) * self.components

    def rows_at_once(self, past: Past) -> int:
        return self.rows_read(1)

    def reread(self, parameters: Parameters, past: Past, key: Array | None = None) -> tuple[Array, Carry]:
        return self._over_past(_total, parameters, past), {}

    def gradient(self, parameters: Parameters, past: Past, powers: Array, points: int) -> tuple[Array, Parameters]:
        return self._over_past(functools.partial(_total_and_gradient, powers), parameters, past)

    def _over_past(self, function: Callable[..., Result], parameters: Parameters, past: Past) -> Result:
        def at(length: int, parameters: Parameters) -> Result:
            data = {name: array[:length] for name, array in past.data.items()}
            return function(self.program, parameters, data, past.weights[:, :length])

        return self._on_enough(past.in_use, at, parameters)


def _total(program: Program, parameters: Parameters, data: Arrays, weights: Array) -> Array:
    return weighted_sum(weights, program.conditionals(parameters, data)[0])


def _total_and_gradient(
    powers: Array, program: Program, parameters: Parameters, data: Arrays, weights: Array
) -> tuple[Array, Parameters]:
    log_likelihoods, backward = jax.vjp(lambda own: program.conditionals(own, data)[0], parameters)
    return weighted_sum(weights, log_likelihoods), backward(jnp.sum(powers[:, None] * weights, axis=0))[0]


def _sum_over_chunks(function: Callable[[Arrays, Array], Result], past: Past, width: int) -> Result:
    if width == past.weights.shape[1]:
        return function(past.data, past.weights)
    weights = jnp.pad(past.weights, ((0, 0), (0, width)))

    @jax.jit
    def chunk(first: Array) -> Result:
        return function(_take(past.data, first + jnp.arange(width)), lax.dynamic_slice_in_dim(weights, first, width, 1))

    nothing = jax.tree.map(jnp.zeros_like, chunk.eval_shape(0 * past.in_use))
    chunks = -(-largest(past.in_use) // width)
    return lax.fori_loop(0, chunks, lambda n, totals: jax.tree.map(jnp.add, totals, chunk(n * width)), nothing)


def _take(data: Arrays, rows: Array) -> Arrays:
    return {name: jnp.take(array, rows, axis=0, mode="clip") for name, array in data.items()}


def _rounds_of(arrays: Result, first: Array, width: int) -> Result:
    rows = first + jnp.arange(width)
    return jax.tree.map(lambda array: array if len(array) == 1 else jnp.take(array, rows, axis=0, mode="clip"), arrays)
