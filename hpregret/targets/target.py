"""A program with the data seen so far: what the engines follow."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hpregret.display import brief
from hpregret.sequences.arrays import Arrays, Tape, next_size, padded, prefixed, repeat_last, under
from hpregret.sequences.rounds import Rounds
from hpregret.targets.indexing import rounds_that_stray
from hpregret.targets.layouts import Layout, SeriesLayout
from hpregret.targets.processes import Local, Process, Stepped, Stretch, WholeSeries
from hpregret.targets.program import Program
from hpregret.targets.repeats import Repeats
from hpregret.targets.sites import ModelError


def capacity_for(rounds: int) -> int:
    """A length that holds the rounds and the next one. Nearby lengths share it, and so its compilations."""
    step = max(next_size(rounds + 1, 1) // 8, 64)
    return (rounds // step + 1) * step


def live_capacity(rounds: int) -> int:
    """The same where the horizon is unknown."""
    return next_size(rounds, 128, 4)


class Target:
    def __init__(self, program: Program, layout: Layout, space: Any, horizon: int | None) -> None:
        self.program, self.layout, self.space, self.horizon = program, layout, space, horizon
        self.tape, self._repeats = Tape(), Repeats()

    @property
    def length(self) -> int:
        return self.tape.length

    def append(self, rounds: Rounds, keep: bool = True) -> None:
        rows, start = self.layout.rows(rounds, self.length, keep), self.length
        self.tape.append(prefixed("data", rows.data) | {"made": rows.made, "learned": rows.learned & keep})
        try:
            self._check_indexes(rounds.covariates, start)
        except ModelError:
            self.tape.length = start
            raise

    @contextlib.contextmanager
    def looking_at(self, rounds: Rounds) -> Iterator[None]:
        """With these rounds on the tape, to be forecast and not learned from."""
        length = self.length
        self.append(rounds, keep=False)
        try:
            yield
        finally:
            self.tape.length = length
            self._repeats.forget_after(length)

    def capacity(self, needed: int) -> int:
        sizes = [] if self.horizon is None else [capacity_for(self.horizon), self.horizon]
        for size in [*sizes, live_capacity(needed), needed]:
            if size >= needed and (self.program.local or self.program.fits(size)):
                return size
        raise ValueError(
            f"The model cannot be run on {needed:,} rounds. If it closes over an array with a row a round, "
            "make that an argument, and pass it in covariates."
        )

    def process(self, follows_one_law: bool = True) -> Process:
        """The cheapest way to read the rounds so far. A carry is no use to parameters that change at every round."""
        if not isinstance(self.layout, SeriesLayout):
            return Local(self.program, follows_one_law and self._has_repeats)
        program, extent, full = self.layout.program, self.layout.threads.extent, self.capacity(self.length)
        shorter = [size for size in (full // 16, full // 4) if follows_one_law and size >= 32 + program.skip]
        whole = WholeSeries(program, (*filter(program.fits, shorter), full))
        if not follows_one_law or program.sliding is None:
            return whole
        slots = 1 if extent.is_in_order else next_size(extent.threads, 4, 4)
        return Stepped(program, program.sliding, slots, extent.threads <= 1 or program.sliding.window == 1, whole)

    @property
    def _has_repeats(self) -> bool:
        return all(array.dtype.kind != "f" for array in self.tape.rows().values())

    def recent(self, process: Process, start: int, size: int) -> Stretch:
        """The least that `process` needs to read the rounds from `start` on, of which there are at most `size`."""
        if isinstance(process, Local):
            return self._stretch(start, size)
        if isinstance(process, Stepped) and process.is_single:
            earlier = process.sliding.window - 1
            return self._stretch(max(start - earlier, 0), size + earlier)
        return self.everything(process)

    def everything(self, process: Process) -> Stretch:
        stretch = self._stretch(0, self.capacity(self.length))
        if not (isinstance(process, Local) and process.has_repeats):
            return stretch
        data = under("data", self.tape.rows())
        kinds, firsts = self._repeats.of(data)
        distinct = repeat_last({name: array[firsts] for name, array in data.items()}, next_size(len(firsts), 16, 8))
        return stretch._replace(distinct=distinct, kinds=padded(kinds, len(stretch.made)))

    def weighted_rows(self, among: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Padded data, and how many times each row counts towards the likelihood of the rounds `among`."""
        stretch = self.everything(self.process())
        weights = (stretch.learned & padded(among, len(stretch.made))).astype(float)
        if stretch.distinct is None or stretch.kinds is None:
            return stretch.data, weights
        return stretch.distinct, np.bincount(stretch.kinds, weights, len(jax.tree.leaves(stretch.distinct)[0]))

    def _stretch(self, start: int, size: int) -> Stretch:
        rows = self.tape.rows(start)
        made, learned = (padded(rows[name], size) for name in ("made", "learned"))
        return Stretch(repeat_last(under("data", rows), size), made, learned, np.array(start))

    def _check_indexes(self, covariates: Arrays, start: int) -> None:
        """Refuse the rounds from `start` on if the model reads outside a table in one of them."""
        if not self.program.reads_tables:
            return
        count = self.length - start
        if self.program.local:
            stretch = self._stretch(start, 1 if count == 1 else next_size(count, 128, 8))
        else:
            stretch = self._stretch(0, self.capacity(self.length))

        def strays(wraps: bool) -> np.ndarray:
            flags = np.asarray(self.program.compiled(_strays, wraps, optimise=False)(stretch.data))
            return (flags & stretch.made)[start - stretch.offset :][:count]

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

    def state(self) -> Arrays:
        tails = {name: tails.values for name, tails in self.layout.tails.items()}
        return prefixed("tape", self.tape.rows()) | prefixed("tails", tails)

    def restore(self, state: Arrays) -> None:
        columns = self.layout.restore(under("tails", state), under("tape/data", state))
        self.tape, self._repeats = Tape(under("tape", state) | prefixed("data", columns)), Repeats()


def _strays(program: Program, wraps: bool, data: Arrays) -> jax.Array:
    def run(data: Arrays) -> Any:
        prior = program.prior(jnp.sin(jnp.arange(1.0, program.dimension + 1)) / 2)
        return prior.log_density[None], program.conditionals(prior.parameters, data)

    return rounds_that_stray(run, data, wraps)
