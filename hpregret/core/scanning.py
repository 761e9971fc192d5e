"""The forecaster of a `Predictor`. It keeps a state for each group, and lays rounds out for the driver."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hpregret import devices
from hpregret.checks import ModelError, StaleStateError
from hpregret.core import driver, rollout
from hpregret.core.branching import Walker, walk
from hpregret.core.forecaster import Advanced, Forecaster, Posterior, Use
from hpregret.core.jobs import Call, Job, run
from hpregret.core.predictor import Predictor, State
from hpregret.forecasts import Forecast, Prospect
from hpregret.forecasts.outcomes import Outcomes
from hpregret.sequences.arrays import Arrays, grown, next_size, padded
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds, whole_rows
from hpregret.sequences.spaces import Alphabet, Space


class Form:
    """What predictors that differ only in their arrays share: the kind of their forecasts, and their compiled code."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes, self._compiled = outcomes, dict[Hashable, Callable]()

    def __deepcopy__(self, memo: dict) -> "Form":
        return self

    def compiled(self, function: Callable, *static: Hashable) -> Callable:
        if (key := (function, *static)) not in self._compiled:
            bound = functools.partial(function, self, *static)
            self._compiled[key] = devices.float64_jit(bound, compiler_options=devices.FOR_KERNELS)
        return self._compiled[key]


class Scanning(Forecaster):
    is_exact = True

    def __init__(self, predictor: Predictor, form: Form, space: Space) -> None:
        """The predictor is a pytree, and its first state is of NumPy arrays."""
        self.predictor, self.form, self.space, self._is_watched = predictor, form, space, False
        self._first = jax.tree.map(np.asarray, predictor.init())
        self.states = jax.tree.map(lambda array: array[None].copy(), self._first)
        self._cells, self._groups = sum(array.size for array in jax.tree.leaves(self._first)), 1
        self.length = 0

    @property
    def block(self) -> int:  # type: ignore[override]
        cells = self.form.outcomes.readout_size + self._cells * self._is_watched
        return min(next_size(2**22 // cells + 1, 2) // 2, 2**16)

    def width(self, rounds: Rounds) -> int:
        return (int(rounds.groups.max()) + 1) * self._cells

    def expect(self, rounds: Rounds, use: Use = "forecasts") -> None:
        self._is_watched = use == "paths"

    def job(self, rounds: Rounds, futures: Futures | None = None) -> Job[Advanced]:
        forecast = prospect = before = None
        if len(rounds):
            forecast, before = yield from self._read(rounds, keep=True, is_watched=futures is not None)
        if futures is not None:
            prospect = yield from self._ahead(futures, self._states_at(futures, rounds, before))
        return Advanced(forecast, prospect)

    def peek(self, rounds: Rounds) -> Forecast:
        return run(self._read(rounds, keep=False, is_watched=False))[0]

    def _states_of(self, groups: np.ndarray) -> State:
        self.states = jax.tree.map(lambda x, first: grown(x, int(groups.max()) + 1, first), self.states, self._first)
        return jax.tree.map(operator.itemgetter(groups), self.states)

    def _read(self, rounds: Rounds, keep: bool, is_watched: bool) -> Job[tuple[Forecast, State]]:
        """With the state that each round found, if it is watched."""
        outcomes, seen = self.form.outcomes, whole_rows(rounds.seen)
        if (is_part := rounds.observed & ~seen).any():
            raise ValueError(
                f"The outcome at position {self.length + np.argmax(is_part)} is partly missing, and a predictor "
                "learns from whole rows. Mark the whole row as missing."
            )
        values = np.where(rounds.seen, rounds.outcomes, self.space.usual_values[0]).astype(outcomes.dtype)
        predictor, found, rows = driver.Scanned(self.predictor, outcomes, is_watched), [], []
        for groups, positions, is_real in _panels(rounds.groups):
            covariates, known, is_seen = jax.tree.map(operator.itemgetter(positions), (rounds.covariates, values, seen))
            cells = positions.size * (outcomes.readout_size + self._cells * is_watched) + len(groups) * self._cells
            block = driver.Panel(covariates, known, is_seen, is_real)
            states, by_round = yield driver.advancing(self.form, predictor, self._states_of(groups), block, cells)
            found.append(jax.tree.map(operator.itemgetter(is_real), by_round))
            rows.append(positions[is_real])
            for table, after in zip(jax.tree.leaves(self.states), jax.tree.leaves(states), strict=True) if keep else ():
                table[groups[is_real[:, 0]]] = after[is_real[:, 0]]
        order = np.argsort(np.concatenate(rows), kind="stable")
        summary, before = jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *found)
        made = rounds.has_covariates
        if (is_lost := (summary.pop("lost") > 0) & made).any():
            rules = "".join(f" {rule}." for rule in dict.fromkeys(outcomes.requirements))
            raise ModelError(
                f"The predictor's forecast at position {self.length + np.argmax(is_lost)} is NaN, or its distribution "
                f"is given values outside its constraints.{rules}"
            )
        if keep:
            self.length, self._groups = self.length + len(rounds), max(self._groups, int(rounds.groups.max()) + 1)
        return outcomes.forecast(self.space, summary).only(made), before

    def _states_at(self, futures: Futures, rounds: Rounds, before: State) -> State:
        """A group's state at a cutoff is the one that its next round found, or else the one that it still has."""
        states, count = self._states_of(futures.groups), len(rounds)
        if count:
            visits = np.sort(rounds.groups.astype(np.int64) * count + np.arange(count))
            wanted = futures.groups.astype(np.int64) * count + futures.rows
            later = np.append(visits, -1)[visits.searchsorted(wanted)]
            has_moved = (later // count == futures.groups) & (futures.rows < count)
            for own, earlier in zip(jax.tree.leaves(states), jax.tree.leaves(before), strict=True):
                own[has_moved] = earlier[later[has_moved] % count]
        return states

    def _ahead(self, futures: Futures, states: State) -> Job[Prospect]:
        outcomes = self.form.outcomes
        # A step with no forecast draws no outcome, so there is none for those after it either.
        made = np.logical_and.accumulate(futures.has_covariates, axis=1)
        if isinstance(self.space, Alphabet):
            start = functools.partial(_Branches, self, futures, states)
            forecast, paths, _ = walk(self.space, futures, start, self.space.size + self._cells)
            return Prospect(forecast.only(made.ravel()), paths, made.ravel() & ~forecast.made)

        def cutoffs(span: slice) -> tuple[Any, np.ndarray]:
            arrays = states, futures.covariates, futures.own_seeds.astype(np.int64)
            return jax.tree.map(operator.itemgetter(span), arrays), made[span]

        cells = futures.draws * (futures.steps * outcomes.readout_size // 4 + self._cells + 1)
        call = Call(self.form, _roll, (futures.steps, futures.draws), (self.predictor,), cells)
        most = 1 if len(futures) == 1 else self.block
        return (yield from rollout.rolled(call, outcomes, self.space, futures, cutoffs, most))

    def posterior(self, rng: np.random.Generator) -> Posterior:
        raise ValueError("A predictor gives forecasts, and has no posterior to draw from.")

    def saved(self) -> Arrays:
        by_path = jax.tree.leaves_with_path(jax.tree.map(lambda table: table[: self._groups], self.states))
        return {f"state{jax.tree_util.keystr(path)}": x for path, x in by_path} | {"length": np.array(self.length)}

    def restore(self, state: Arrays) -> None:
        blank = self.saved()
        if state.keys() != blank.keys() or any(state[name].shape[1:] != x.shape[1:] for name, x in blank.items()):
            raise StaleStateError("The predictor keeps another kind of state now.")
        *tables, length = (state[name].astype(like.dtype) for name, like in blank.items())
        self.states, self.length = jax.tree.unflatten(jax.tree.structure(self.states), tables), int(length)
        self._groups = max(map(len, tables), default=1)


def _panels(groups: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Groups, and the positions of their next rounds as (series, time), with those that are no padding.

    Few shapes are compiled. Where some series are far longer than the rest, they go on in later panels.
    """
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    stops = np.append(starts[1:], len(groups))
    while len(starts):
        left, size = stops - starts, next_size(len(starts), 1, 4)
        length = 1 if left.max() == 1 else next_size(min(left.max(), int(2 * left.mean())), max(256 // size, 4), 4)
        rows = padded(starts, size)[:, None] + np.arange(length)
        is_real = rows < padded(stops, size)[:, None]
        positions = order[rows * is_real]
        yield groups[positions[:, 0]], positions, is_real
        starts, stops = starts[left > length] + length, stops[left > length]


def _roll(form: Form, steps: int, draws: int, cutoffs: Any, count: Array, predictor: Predictor) -> tuple[Arrays, Array]:
    def from_cutoff(cutoff: tuple[State, Arrays, Array]) -> tuple[Arrays, Array]:
        states = jax.tree.map(lambda array: jnp.broadcast_to(array, (draws, *array.shape)), cutoff[0])
        return rollout.roll(predictor, form.outcomes, states, cutoff[1], steps, draws, cutoff[2])

    return rollout.over_cutoffs(from_cutoff, cutoffs, count)


class _Branches(Walker):
    """A predictor's state on each of some sequences of symbols."""

    def __init__(self, owner: Scanning, futures: Futures, states: State, cutoffs: np.ndarray, room: int) -> None:
        self.owner, self.futures, self.cutoffs, self.step = owner, futures, cutoffs, 0
        self.states = jax.tree.map(operator.itemgetter(cutoffs), states)

    def _each(self, function: Callable, *more: np.ndarray) -> Any:
        count, covariates = (
            len(self.cutoffs),
            {n: x[self.cutoffs, self.step] for n, x in self.futures.covariates.items()},
        )
        arrays = jax.tree.map(lambda x: padded(x, next_size(count, 64, 8), x[0]), (self.states, covariates, *more))
        found = self.owner.form.compiled(function)(self.owner.predictor, *arrays)
        return jax.tree.map(lambda array: np.asarray(array)[:count], found)

    def chances(self) -> np.ndarray:
        return self._each(_chances, self.cutoffs)

    def go(self, parents: np.ndarray, symbols: np.ndarray) -> None:
        self.states, self.cutoffs = jax.tree.map(operator.itemgetter(parents), (self.states, self.cutoffs))
        self.states, self.step = self._each(_updated, symbols.astype(np.int64)), self.step + 1


def _chances(form: Form, predictor: Predictor, *paths: Any) -> Array:
    return jax.vmap(lambda state, row, _: form.outcomes.predictive(predictor.forecast(state, row)).probs)(*paths)


def _updated(form: Form, predictor: Predictor, *paths: Any) -> State:
    return jax.vmap(predictor.update)(*paths)
