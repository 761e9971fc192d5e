"""The host's side of an engine on a model. It keeps the rounds, and asks the driver to advance a predictor."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret.adapter.program import Program
from hpregret.core import driver
from hpregret.core.forecaster import Advanced, Forecaster, Use, in_turn
from hpregret.core.jobs import Call, Job, given_training, run
from hpregret.core.predictor import BlockPredictor, State
from hpregret.engines.rolling import Origins, rolled
from hpregret.forecasts import Prospect
from hpregret.forecasts.outcomes import MOST_COMPONENTS
from hpregret.processes.base import Carry, Process
from hpregret.processes.stepped import Stepped
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays, capacity_for, joined, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds

_WATCHED_ROUNDS, _STARTS = 128, 256
# Where rounds are simultaneous, the part of a summary that holds `Forecast.scores_in_turn`.
IN_TURN = "scores in turn"


class PriorDraws(NamedTuple):
    """A request for forward draws from a program's prior, as unconstrained points."""

    program: Program
    size: int
    seed: tuple[int, ...]

    @property
    def key(self) -> Hashable:
        return self.program, self.size

    def answers(self, batch: Sequence["PriorDraws"], jobs: int) -> Iterable[np.ndarray]:
        rngs = {request.seed: np.random.default_rng(request.seed) for request in batch}
        draws = dict(zip(rngs, self.program.draw_each(self.size, [*rngs.values()]), strict=True))
        return [draws[request.seed] for request in batch]


class Following(Forecaster):
    longest_block = 4096
    # Whether its laws stay the same from round to round, so that a carry is of use.
    follows_one_law = True
    use: Use = "forecasts"

    def __init__(self, target: Target, particles: int, seed: int, paths: int = 0) -> None:
        """`paths` are those of each particle's own filter, for an engine that can use an estimated likelihood."""
        self.target, self.seed, self.particles, self.paths = target, seed, particles, paths

    @abstractmethod
    def forget(self) -> None:
        """Go back to knowing nothing, with the tape as it is."""

    @abstractmethod
    def read(self, start: int, stop: int, keep: bool) -> Job[Arrays]:
        """The summaries of these rounds of the tape. With `keep` they are learned."""

    def learn(self, rounds: Rounds) -> Job[Arrays]:
        """`read` for the latest rounds on the tape."""
        return self.read(self.target.length - len(rounds), self.target.length, keep=True)

    @abstractmethod
    def watched_now(self, futures: Futures) -> Job[Arrays]:
        """What a watched process would tell of the next round, with a row for the group of each of these futures."""

    def origins(self, watched: Arrays, futures: Futures) -> Origins:
        return Origins(watched["laws"], watched["weights"], under("carry", watched))

    @property
    def _cells_a_round(self) -> int:
        program = self.target.program
        is_mixed = program.has_components or self.target.inexactness
        components = max(self.particles, MOST_COMPONENTS) if is_mixed else self.particles
        return components * program.summary_size + program.readout_size

    @property
    def block(self) -> int:  # type: ignore[override]
        program, most = self.target.program, 2**21 // self._cells_a_round
        if self.use == "paths":
            states = sum(math.prod(shape) for _, shape, _ in self.target.state_shapes) * program.choice_count
            paths = self.paths if self.target.inexactness else program.round_choices
            most = min(most, _WATCHED_ROUNDS, 2**23 // (self.particles * (program.dimension + paths * (states + 1))))
        return min(1 << max(most, 16).bit_length() - 1, self.longest_block, capacity_for(self.target.horizon or 255))

    def width(self, rounds: Rounds) -> int:
        program = self.target.program
        return self.particles * max(program.dimension, 1) * (self.paths if program.is_sampled else 1)

    def process(self) -> Process:
        return replace(self.target.process(self.paths, self.follows_one_law), is_watched=self.use == "paths")

    def expect(self, rounds: Rounds, use: Use = "forecasts") -> None:
        self.target.expect(rounds.groups)
        self.use = use

    def advancing(self, predictor: BlockPredictor, process: Process, state: State, block: Any) -> Call:
        cells = max(self.block * self._cells_a_round, self.particles * (process.rows_read(32) or self.paths))
        return given_training(driver.advancing(self.target.program, predictor, state, block, cells))

    def job(self, rounds: Rounds, futures: Futures | None = None) -> Job[Advanced]:
        if futures is not None and len(rounds) and self._lacks_carries(rounds, futures):
            return (yield from self._cutoff_by_cutoff(rounds, futures))
        summaries, prospects, done = [], [], 0
        while done < len(rounds):
            # The way in which rounds are read changes after training, and may after a gap.
            piece = rounds[done : done + self.block]
            piece, start = piece[: self.target.steady_for(piece)], self.target.length
            self.target.append(piece)
            if start < self.target.program.training <= self.target.length:
                self.forget()
                yield from self.catch_up(start)
            summaries.append((yield from self.learn(piece)))
            if futures is not None and (here := (done <= futures.rows) & (futures.rows < done + len(piece))).any():
                watched = {name: x[futures.rows[here] - done] for name, x in under("watched", summaries[-1]).items()}
                prospects.append((yield from self._rolled(watched, futures[here], self.block)))
            done += len(piece)
        if futures is not None and len(last := futures[futures.rows == done]):
            with self.target.looking_at(last[:1].rounds_around(0, self.target.space.usual_values[0])):
                watched = yield from self.watched_now(last)
                prospects.append((yield from self._rolled(watched, last, 1 if len(last) == 1 else self.block)))
        return Advanced(
            self.forecast_from(summaries) if done else None, Prospect.joined(prospects) if prospects else None
        )

    def _lacks_carries(self, rounds: Rounds, futures: Futures) -> bool:
        """A watched process tells only of the carry of the group that it read last."""
        return bool((futures.cutoffs < futures.seen - 1).any()) and (
            isinstance(self.process(), Stepped) or bool(self.target.program.inexactness(not rounds.seen.all()))
        )

    def _cutoff_by_cutoff(self, rounds: Rounds, futures: Futures) -> Job[Advanced]:
        parts, done = [], 0
        for row in np.unique(futures.rows).tolist():
            parts.append((yield from self.job(rounds[done:row])))
            parts.append((yield from self.job(rounds[:0], futures[futures.rows == row].from_row(row))))
            done = row
        return in_turn([*parts, (yield from self.job(rounds[done:]))])

    def _rolled(self, watched: Arrays, futures: Futures, most: int) -> Job[Prospect]:
        return rolled(self.target, self.process(), self.origins(watched, futures), futures, most)

    def catch_up(self, stop: int) -> Job[None]:
        """For a new forecaster: learn from rounds that are on the tape already, and keep no forecasts."""
        edges = sorted({*range(0, stop, self.block), min(self.target.program.training, stop), stop})
        for span in itertools.pairwise(edges):
            yield from self.read(*span, keep=True)

    def start_points(self, start: Arrays) -> np.ndarray:
        """Each site's draws may have any leading axes, such as chains. Other sites are left out."""
        program, draws = self.target.program, {}
        for name, shape in program.shapes.items():
            if (
                name not in start
                or (values := start[name]).shape[values.ndim - len(shape) :] != shape
                or not values.size
            ):
                has = f"an array of shape {start[name].shape}" if name in start else "none"
                raise ValueError(f"start needs draws of {name!r}, each of shape {shape}, and has {has}.")
            draws[name] = values.reshape(-1, *shape)
        picks = np.linspace(0, min(map(len, draws.values())) - 1, _STARTS).astype(int)
        draws = {name: values[picks] for name, values in draws.items()}
        (points,) = program.points_at(draws)
        for name, values in program.constrain(points).items():
            if not np.allclose(values, draws[name], rtol=1e-3, atol=1e-5):
                raise ValueError(f"start has values of {name!r} that its prior does not allow.")
        return points

    def peek(self, rounds: Rounds) -> Any:
        start = self.target.length
        with self.target.looking_at(rounds):
            return self.forecast_from([run(self.read(start, start + 1, keep=False))])

    def forecast_from(self, summaries: Sequence[Arrays]) -> Any:
        own = [{name: x for name, x in each.items() if not name.startswith("watched/")} for each in summaries]
        scores = [each.pop(IN_TURN, None) for each in own]
        forecast = self.target.program.forecast(self.target.space, joined(own))
        if scores[0] is not None:
            forecast.scores_in_turn = np.concatenate(scores)
        return forecast

    def series_carries(self, carries: Carry, futures: Futures) -> Arrays:
        """From carries with a first axis of laws, those of each cutoff's own series."""
        process = self.process()
        if not isinstance(process, Stepped):
            return {}
        each = [process.of_series(carries, series, axis=1) for series in self.target.series_of(futures)]
        return prefixed("carry", jax.tree.map(lambda *arrays: np.stack(arrays), *each))

    def filled(self, summary: Arrays, start: int, stop: int) -> Arrays:
        """The rows of a summary that were filled, unless the model broke down in one."""
        summary = {name: rows[: stop - start] for name, rows in summary.items()}
        self.target.program.refuse_breakdown(summary.pop("lost"), start)
        return summary


def summarised(process: Process, readout: Arrays, log_likelihoods: Array, weights: Array, watched: Arrays) -> Arrays:
    """In JAX: some rounds' summary. A watched process adds what it takes to look ahead from before each."""
    carries = {name: readout.pop(name) for name in [*readout] if name.startswith("carry/")}
    summary = process.program.summarise(readout, log_likelihoods, weights)
    return summary | prefixed("watched", watched | carries) if process.is_watched else summary


def buffers_for(summarise: Callable[[], Arrays], rows: int) -> Arrays:
    """In JAX: room for this many rows of what `summarise` gives."""
    return jax.tree.map(lambda like: jnp.zeros((rows, *like.shape[1:]), like.dtype), jax.eval_shape(summarise))


def written(buffers: Arrays, rows: Arrays, at: Array) -> Arrays:
    return jax.tree.map(lambda buffer, new: lax.dynamic_update_slice_in_dim(buffer, new, at, 0), buffers, rows)
