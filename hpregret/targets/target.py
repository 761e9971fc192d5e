"""A program with the data seen so far: what the engines follow."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hpregret.display import brief
from hpregret.sequences.arrays import Arrays, Tape, next_size, padded, prefixed, repeat_last, under
from hpregret.targets.indexing import rounds_that_stray
from hpregret.targets.layouts import Layout
from hpregret.targets.program import Parameters, Program, over_points
from hpregret.targets.sites import ModelError


def capacity_for(rounds: int) -> int:
    """A length that holds the rounds and the next one. Nearby lengths share it, and so its compilations."""
    step = max(next_size(rounds + 1, 1) // 8, 64)
    return (rounds // step + 1) * step


def live_capacity(rounds: int) -> int:
    """The same where the horizon is unknown."""
    return next_size(rounds, 128, 4)


class Reading(NamedTuple):
    """Some rounds (axis 0) under some particles (axis 1). A round not learned from has log-likelihood 0."""

    first: int
    log_likelihoods: np.ndarray
    readout: Arrays
    made: np.ndarray
    learned: np.ndarray


class History(NamedTuple):
    """Padded data, and a weight for each of `Program.terms`. `last` is the row of the latest round."""

    data: Arrays
    weights: np.ndarray
    last: int


class Target:
    def __init__(self, program: Program, layout: Layout, space: Any, horizon: int | None) -> None:
        self.program, self.layout, self.space, self.horizon = program, layout, space, horizon
        self.tape = Tape()
        # Use a shorter padding for the first rounds: one more compilation, for less work.
        self.staged = False

    @property
    def length(self) -> int:
        return self.tape.length

    def append(self, rounds: Any, keep: bool = True) -> None:
        rows = self.layout.rows(rounds, self.length, keep)
        self.tape.append(prefixed("data", rows.data) | {"made": rows.made, "learned": rows.learned})
        if self.program.reads_tables:
            try:
                self._check_indexes(getattr(rounds, "covariates", {}), len(rows.made))
            except ModelError:
                self.tape.length -= len(rows.made)
                raise

    def _check_indexes(self, covariates: Arrays, count: int) -> None:
        """Refuse the latest rounds if the model reads outside a table in one of them."""
        start, stop = self.length - count, self.length
        if self.program.local:
            data, skipped = self._data(start, stop, 1 if count == 1 else next_size(count, 128, 8)), 0
        else:
            data, skipped = self._data(0, stop, self.capacity(stop)), start

        def strays(wraps: bool) -> np.ndarray:
            flags = np.asarray(self.program.compiled(_strays, wraps, optimise=False)(data))
            return flags[skipped : skipped + count] & self.tape.rows(start, stop)["made"]

        indexes = {name: x for name, x in covariates.items() if x.dtype != bool and not (np.nan_to_num(x) % 1).any()}
        # Counting from the end is fair for a lag, but a covariate of -1 is a code for "unknown".
        negative = np.any([(x < 0).reshape(count, -1).any(axis=1) for x in indexes.values()], axis=0)
        wrong = strays(True) | (negative.any() and negative & strays(False))
        if wrong.any():
            row = int(np.argmax(wrong))
            values = "".join(f", and {name} is {brief(x[row].astype(int).tolist())}" for name, x in indexes.items())
            raise ModelError(
                f"At position {start + row} the model reads outside one of its tables{values}. JAX would use another "
                "entry in silence. An index runs from 0 to the table's length less 1: correct it, or make the table "
                "larger."
            )

    @contextlib.contextmanager
    def looking_at(self, rounds: Any) -> Iterator[None]:
        length = self.length
        self.append(rounds, keep=False)
        try:
            yield
        finally:
            self.tape.length = length

    def capacity(self, needed: int) -> int:
        sizes = []
        if self.horizon is not None:
            full = capacity_for(self.horizon)
            sizes = [full // 8] * (self.staged and full >= 512) + [full, self.horizon]
        for size in [*sizes, live_capacity(needed), needed]:
            if size >= needed and (self.program.local or self.program.fits(size)):
                return size
        raise ValueError(
            f"The model cannot be run on {needed:,} rounds. If it closes over an array with a row a round, "
            "make that an argument, and pass it in covariates."
        )

    def width(self, particles: int, needed: int) -> int:
        """How many rounds one evaluation reads."""
        capacity = self.capacity(needed)
        wanted = 2**17 // particles if self.program.local else max(2**17 // particles, capacity // 8)
        return max(min(capacity, wanted, 2**23 // (particles * self.program.readout_size)), 1)

    def read(self, points: np.ndarray | Parameters, start: int, stop: int, alone: bool = False) -> Reading:
        """Read from round `start` on, as far towards `stop` as one evaluation goes.

        `points` are unconstrained rows, or one set of parameters. `alone` compiles for a single round.
        """
        count = 1 if isinstance(points, dict) else len(points)
        width = 1 if alone else self.width(count, stop)
        stop = min(stop, start + width)
        if self.program.local:
            data, shift, skipped = self._data(start, stop, width), 0, 0
        else:
            capacity = self.capacity(stop)
            width = min(width, capacity)
            data, shift = self._data(0, stop, capacity), min(start, capacity - width)
            skipped = start - shift
        log_likelihoods, readout = self.program.compiled(_read, width)(points, data, shift)

        def by_round(array: jax.Array) -> np.ndarray:
            rounds = np.moveaxis(np.asarray(array), 1, 0)
            return np.broadcast_to(rounds, (width, *rounds.shape[1:]))[skipped : skipped + stop - start]

        rows = self.tape.rows(start, stop)
        learned = np.where(rows["learned"][:, None], by_round(log_likelihoods), 0)
        return Reading(start, learned, jax.tree.map(by_round, readout), rows["made"], rows["learned"])

    def summarise(self, reading: Reading, weights: np.ndarray) -> Arrays:
        """Forecast the first `len(weights)` rounds of a reading."""
        count = len(weights)
        weights = np.where(reading.made[:count, None], weights, np.nan)
        readout = {name: array[:count] for name, array in reading.readout.items()}
        return self.program.summarise(readout, reading.log_likelihoods[:count], weights, reading.first)

    def forecast(self, summaries: Sequence[Arrays]) -> Any:
        joined = {name: np.concatenate([summary[name] for summary in summaries]) for name in summaries[0]}
        return self.program.forecast(self.space, joined)

    def history(self, stop: int, among: np.ndarray | None = None) -> History:
        """The rounds before `stop`. Later ones are left out, not just masked, so nothing of them can leak."""
        rows = self.tape.rows(0, stop)
        data, weights = under("data", rows), (rows["learned"] & (True if among is None else among)).astype(float)
        if self.program.local and all(array.dtype.kind != "f" for array in data.values()):
            data, weights = _merge_repeats(data, weights)
            capacity = next_size(len(weights), 32, 8)
        else:
            capacity = self.capacity(stop)
        return History(repeat_last(data, capacity), np.append(padded(weights, capacity), 1.0), len(weights) - 1)

    def round(self, index: int) -> tuple[Arrays, int]:
        """The least data that gives one round's likelihood, and that round's row in it."""
        if self.program.local:
            return self._data(index, index + 1, 1), 0
        return self._data(0, index + 1, self.capacity(index + 1)), index

    def _data(self, start: int, stop: int, length: int) -> Arrays:
        return repeat_last(under("data", self.tape.rows(start, stop)), length)

    def state(self) -> Arrays:
        tails = {name: tails.values for name, tails in self.layout.tails.items()}
        return prefixed("tape", self.tape.rows()) | prefixed("tails", tails)

    def restore(self, state: Arrays) -> None:
        self.tape = Tape(under("tape", state))
        for name, tails in self.layout.tails.items():
            tails.values = state[f"tails/{name}"]


def _merge_repeats(data: Arrays, weights: np.ndarray) -> tuple[Arrays, np.ndarray]:
    """Equal rows become one row with their total weight. The latest round keeps a row of its own."""
    table = np.concatenate([array.reshape(len(weights), -1) for _, array in sorted(data.items())], axis=1)[:-1]
    rows = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}").ravel()
    _, kept, merged = np.unique(rows, return_index=True, return_inverse=True)
    totals = np.append(np.bincount(merged, weights[:-1], len(kept)), weights[-1])
    return {name: array[np.append(kept, -1)] for name, array in data.items()}, totals


def _strays(program: Program, wraps: bool, data: Arrays) -> jax.Array:
    def run(data: Arrays) -> Any:
        prior = program.prior(jnp.sin(jnp.arange(1.0, program.dimension + 1)) / 2)
        return prior.log_density[None], program.conditionals(prior.parameters, data)

    return rounds_that_stray(run, data, wraps)


def _read(program: Program, width: int, points: Any, data: Arrays, start: jax.Array) -> Any:
    def window(array: jax.Array) -> jax.Array:
        return array if len(array) in (1, width) else lax.dynamic_slice_in_dim(array, start, width)

    def at(parameters: Parameters) -> Any:
        return jax.tree.map(window, program.conditionals(parameters, data))

    if isinstance(points, dict):
        return jax.tree.map(lambda array: jnp.asarray(array)[None], at(points))
    rounds = len(jax.tree.leaves(data)[0])
    return over_points(lambda point: at(program.prior(point).parameters), points, rounds)
