"""The host's side of a forecaster whose work is a pure function on the device.

A *kernel* takes a state and a stretch of rounds, and returns the new state and a summary of each round's forecast.
The host only keeps the data, and calls the kernel once a block: alone, or for many runs together.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret import batching
from hpregret.adapter.program import Program
from hpregret.core.forecaster import Forecaster
from hpregret.engines.looking_ahead import rolled
from hpregret.forecasts import Prospect
from hpregret.forecasts.outcomes import MOST_COMPONENTS
from hpregret.processes.base import Carry, Process
from hpregret.processes.rolling import Origins
from hpregret.processes.stepped import Stepped
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays, capacity_for, in_batches, joined, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds

_WATCHED_ROUNDS = 128
# Where rounds are simultaneous, the part of a summary that holds `Forecast.scores_in_turn`.
IN_TURN = "scores in turn"


class Call(NamedTuple):
    """`kernel(program, *static, *arrays)`, which is compiled once for each `static`."""

    kernel: Callable
    static: tuple[Hashable, ...]
    arrays: tuple[Any, ...]


class DeviceForecaster(Forecaster):
    # How many draws from the prior it still needs before its first round.
    draws_wanted = 0
    longest_block, takes_sections = 4096, True
    # Whether its laws stay the same from round to round, so that a carry is of use; and whether it will look ahead.
    follows_one_law, is_watched = True, False

    def __init__(self, target: Target, particles: int, seed: int, paths: int = 0) -> None:
        """`paths` are those of each particle's own filter, for an engine that can use an estimated likelihood."""
        self.target, self.seed, self.seed_of_draws, self.particles, self.paths = target, seed, seed, particles, paths

    @property
    def block(self) -> int:  # type: ignore[override]
        program = self.target.program
        is_mixed = program.has_components or self.target.inexactness
        components = max(self.particles, MOST_COMPONENTS) if is_mixed else self.particles
        most = 2**21 // (components * program.summary_size + program.readout_size)
        if self.is_watched:
            states = sum(math.prod(shape) for _, shape, _ in self.target.state_shapes) * program.choice_count
            paths = self.paths if self.target.inexactness else program.round_choices
            most = min(most, _WATCHED_ROUNDS, 2**23 // (self.particles * (program.dimension + paths * (states + 1))))
        return min(1 << max(most, 16).bit_length() - 1, self.longest_block, capacity_for(self.target.horizon or 255))

    def process(self) -> Process:
        return replace(self.target.process(self.paths, self.follows_one_law), is_watched=self.is_watched)

    def expect(self, rounds: Rounds) -> None:
        self.target.expect(rounds.groups)

    @abstractmethod
    def forget(self) -> None:
        """Go back to knowing nothing, with the tape as it is."""

    def begin(self, draws: np.ndarray) -> None:
        """Take the draws that were wanted."""

    @abstractmethod
    def call_for(self, start: int, stop: int) -> Call:
        """The call that forecasts these rounds of the tape."""

    @abstractmethod
    def take(self, result: Any, start: int, stop: int, keep: bool) -> Arrays:
        """Those rounds' summaries, from the call's result. With `keep`, the new state is kept too."""

    def learn(self, result: Any, rounds: Rounds) -> Arrays:
        """`take` for the latest rounds on the tape."""
        return self.take(result, self.target.length - len(rounds), self.target.length, keep=True)

    def catch_up(self, stop: int) -> None:
        """For a new forecaster: learn from rounds that are on the tape already, and keep no forecasts."""
        begin_all([self])
        edges = sorted({*range(0, stop, self.block), min(self.target.program.training, stop), stop})
        for span in itertools.pairwise(edges):
            self.take(self.run(self.call_for(*span)), *span, keep=True)

    def _append(self, rounds: Rounds) -> None:
        program, start = self.target.program, self.target.length
        self.target.append(rounds)
        if start < program.training <= self.target.length:
            self.forget()
            self.catch_up(start)

    def run(self, call: Call) -> Any:
        return jax.device_get(self.target.program.compiled(call.kernel, *call.static)(*call.arrays))

    def advance(self, rounds: Rounds) -> Any:
        return self.advance_all([self], [rounds])[0]

    @property
    def batch_key(self) -> Hashable:
        return type(self), self.target.program.origin

    @classmethod
    def advance_all(cls, batch: Sequence[Self], rounds: Sequence[Rounds]) -> list[Any]:
        pieces = [summaries for _, summaries in cls._pieces(batch, rounds)]
        return [each._forecast(own) for each, own in zip(batch, zip(*pieces, strict=True), strict=True)]

    @classmethod
    def _pieces(cls, batch: Sequence[Self], rounds: Sequence[Rounds]) -> Iterator[tuple[range, list[Arrays]]]:
        """Advance by stretches that can be read in one way, and give each one's rows and summaries."""
        done = 0
        while done < len(rounds[0]):
            start, coming = batch[0].target.length, [own[done : done + batch[0].block] for own in rounds]
            count = min(each.target.steady_for(own) for each, own in zip(batch, coming, strict=True))
            for each, own in zip(batch, coming, strict=True):
                each._append(own[:count])
            begin_all(batch)
            results = zip(batch, _run_all(batch, start), coming, strict=True)
            yield range(done, done + count), [each.learn(result, own[:count]) for each, result, own in results]
            done += count

    def _forecast(self, summaries: Sequence[Arrays]) -> Any:
        own = [{name: x for name, x in each.items() if not name.startswith("watched/")} for each in summaries]
        scores = [each.pop(IN_TURN, None) for each in own]
        forecast = self.target.program.forecast(self.target.space, joined(own))
        if scores[0] is not None:
            forecast.scores_in_turn = np.concatenate(scores)
        return forecast

    def will_look_ahead(self) -> None:
        self.is_watched = True

    def advance_looking(self, rounds: Rounds, futures: Futures, rows: np.ndarray) -> tuple[Any, Prospect]:
        # A kernel tells only of the carry of the group that it read last.
        lacks_carries = (futures.cutoffs < futures.seen - 1).any() and (
            isinstance(self.process(), Stepped) or self.target.program.inexactness(not rounds.seen.all())
        )
        if lacks_carries:
            return super().advance_looking(rounds, futures, rows)
        summaries, prospects = [], []
        for span, (summary,) in self._pieces([self], [rounds]):
            summaries.append(summary)
            if (here := (span.start <= rows) & (rows < span.stop)).any():
                watched = {name: x[rows[here] - span.start] for name, x in under("watched", summary).items()}
                origins = self.origins(watched, futures[here])
                prospects.append(rolled(self.target, self.process(), origins, futures[here], self.block))
        return self._forecast(summaries), Prospect.joined(prospects)

    def ahead(self, futures: Futures) -> Prospect:
        with self.target.looking_at(futures[:1].rounds_around(0, self.target.space.usual_values[0])):
            now = joined([self.origins_now(futures[number : number + 1]) for number in range(len(futures))])
            most = 1 if len(futures) == 1 else self.block
            return rolled(self.target, self.process(), self.origins(now, futures), futures, most)

    @abstractmethod
    def origins_now(self, futures: Futures) -> Arrays:
        """What a watched kernel would tell of the next round, for the group of these futures."""

    def origins(self, watched: Arrays, futures: Futures) -> Origins:
        return Origins(watched["laws"], watched["weights"], under("carry", watched))

    def series_carries(self, carries: Carry, futures: Futures) -> Arrays:
        process = self.process()
        if not isinstance(process, Stepped):
            return {}
        return prefixed("carry", process.of_series(carries, self.target.series_of(futures)[0], axis=1))

    def peek(self, rounds: Rounds) -> Any:
        begin_all([self])
        start = self.target.length
        with self.target.looking_at(rounds):
            summary = self.take(self.run(self.call_for(start, start + 1)), start, start + 1, keep=False)
        return self._forecast([summary])

    def filled(self, summary: Arrays, start: int, stop: int) -> Arrays:
        """The rows of a kernel's buffers that were filled, unless the model broke down in one."""
        summary = {name: rows[: stop - start] for name, rows in summary.items()}
        self.target.program.refuse_breakdown(summary.pop("lost"), start)
        return summary


def begin_all(batch: Sequence[DeviceForecaster]) -> None:
    def draw(alike: list[DeviceForecaster]) -> list[np.ndarray]:
        rngs = {each.seed_of_draws: np.random.default_rng([each.seed_of_draws, 0]) for each in alike}
        draws = dict(zip(rngs, alike[0].target.program.draw_each(alike[0].draws_wanted, [*rngs.values()]), strict=True))
        return [draws[each.seed_of_draws] for each in alike]

    waiting = [each for each in batch if each.draws_wanted]
    for each, draws in zip(waiting, in_batches(waiting, lambda each: each.target.program, draw), strict=True):
        each.begin(draws)
        each.draws_wanted = 0


def _run_all(batch: Sequence[DeviceForecaster], start: int) -> list[Any]:
    def run(alike: list[tuple[Program, Call]]) -> list[Any]:
        return [*batching.each(alike[0][0], *alike[0][1][:2], [call.arrays for _, call in alike])]

    calls = [(each.target.program, each.call_for(start, each.target.length)) for each in batch]
    return in_batches(calls, lambda own: (own[0], *own[1][:2], *map(np.shape, jax.tree.leaves(own[1].arrays))), run)


def summarised(process: Process, readout: Arrays, log_likelihoods: Array, weights: Array, watched: Arrays) -> Arrays:
    """In a kernel: some rounds' summary. A watched process adds what it takes to look ahead from before each."""
    carries = {name: readout.pop(name) for name in [*readout] if name.startswith("carry/")}
    summary = process.program.summarise(readout, log_likelihoods, weights)
    return summary | prefixed("watched", watched | carries) if process.is_watched else summary


def buffers_for(summarise: Callable[[], Arrays], rows: int) -> Arrays:
    """In a kernel: room for this many rows of what `summarise` gives."""
    return jax.tree.map(lambda like: jnp.zeros((rows, *like.shape[1:]), like.dtype), jax.eval_shape(summarise))


def written(buffers: Arrays, rows: Arrays, at: Array) -> Arrays:
    return jax.tree.map(lambda buffer, new: lax.dynamic_update_slice_in_dim(buffer, new, at, 0), buffers, rows)
