"""Forecasters for laws, which have nothing to learn."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hpregret.adapter.program import Program
from hpregret.conjugate.excerpts import block_for
from hpregret.conjugate.walking import Walker, pushed, walk
from hpregret.core.forecaster import Forecaster, Posterior
from hpregret.engines.driver import IN_TURN, Call, DeviceForecaster, summarised
from hpregret.forecasts import Prospect, Table
from hpregret.forecasts.outcomes import MOST_COMPONENTS
from hpregret.processes.base import Carry, Process, Stretch
from hpregret.processes.rolling import Origins
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays, under
from hpregret.sequences.contexts import Chain
from hpregret.sequences.futures import Futures
from hpregret.sequences.keys import quick_key
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet


class _Fixed(Forecaster):
    parameters: Arrays
    is_exact = True

    def points(self, program: Program) -> list[np.ndarray]:
        return program.points_at({name: values[None] for name, values in self.parameters.items()})

    def posterior(self, rng: np.random.Generator) -> Posterior:
        return Posterior({name: values[None, None] for name, values in self.parameters.items()}, {})


@dataclass
class _ChainWalker(Walker):
    table: np.ndarray
    digits: np.ndarray

    def chances(self) -> np.ndarray:
        return self.table[self.digits @ self.table.shape[1] ** np.arange(self.digits.shape[1])]

    def go(self, parents: np.ndarray, symbols: np.ndarray) -> None:
        self.digits = pushed(self.digits[parents], symbols)


class FixedChain(_Fixed):
    takes_sections = True

    def __init__(self, space: Alphabet, chain: Chain, parameters: Arrays) -> None:
        self.space, self.chain, self.parameters, self.tails = space, chain, parameters, chain.tails()
        self.table = np.concatenate([parameters["openings"], parameters["rows"]])
        self.block = block_for(space.size)

    def advance(self, rounds: Rounds, keep: bool = True) -> Table:
        return Table(self.space, self.table[self.chain.codes(self.tails, rounds, keep)])

    def peek(self, rounds: Rounds) -> Table:
        return self.advance(rounds, keep=False)

    def ahead(self, futures: Futures) -> Prospect:
        digits = self.chain.digits_before(futures)
        return walk(self.space, futures, lambda cutoffs, _: _ChainWalker(self.table, digits[cutoffs]), self.space.size)

    def advance_looking(self, rounds: Rounds, futures: Futures, rows: np.ndarray) -> tuple[Table, Prospect]:
        return self.advance(rounds), self.ahead(futures)

    def saved(self) -> Arrays:
        return {"tails": self.tails.values}

    def restore(self, state: Arrays) -> None:
        self.tails.values = state["tails"]


class FixedModel(_Fixed, DeviceForecaster):
    def __init__(self, target: Target, parameters: Arrays, seed: int) -> None:
        DeviceForecaster.__init__(self, target, particles=1, seed=seed, paths=MOST_COMPONENTS)
        self.parameters, target.needs_prior = parameters, bool(target.program.choices)
        self.forget()

    @property
    def is_exact(self) -> bool:  # type: ignore[override]
        return not self.target.inexactness

    def forget(self) -> None:
        # The carry, and the round at which it stands.
        self._carry, self._carried = dict[str, np.ndarray](), 0

    def _carry_to(self, start: int, process: Process, seed: np.ndarray) -> None:
        self._carry = process.grown(self._carry)
        if self._carried != start or not process.can_use(self._carry):
            self._carry = process.blank_carries()
            if start and self._carry:
                arrays = self.parameters, self.target.everything(process), start, seed
                self._carry = self.run(Call(_carry_at, (process,), arrays))
        self._carried = start

    def origins_now(self, futures: Futures) -> Arrays:
        self._carry_to(int(futures.seen[0]), self.process(), np.array(self.seed % 2**63))
        carries = self.series_carries({name: x[None] for name, x in self._carry.items()}, futures)
        return {name: x[None] for name, x in carries.items()}

    def origins(self, watched: Arrays, futures: Futures) -> Origins:
        laws = {name: np.broadcast_to(x, (len(futures), 1, *x.shape)) for name, x in self.parameters.items()}
        return Origins(laws, np.ones((len(futures), 1)), under("carry", watched))

    def call_for(self, start: int, stop: int) -> Call:
        process, seed, count = self.process(), np.array(self.seed % 2**63), stop - start
        self._carry_to(start, process, seed)
        width = 1 if count == 1 and self.target.horizon is None else max(self.block, count)
        stretch = self.target.recent(process, start, width)
        return Call(_read, (process, width), (self.parameters, self._carry, stretch, np.array([start, count]), seed))

    def take(self, result: Any, start: int, stop: int, keep: bool) -> Arrays:
        summary = self.filled(result[1], start, stop)
        if keep:
            self._carry, self._carried = result[0], stop
        return summary

    def posterior(self, rng: np.random.Generator) -> Posterior:
        return super().posterior(rng).completed(self.target)

    def saved(self) -> Arrays:
        return self.target.saved()

    def restore(self, state: Arrays) -> None:
        self.target.restore(state)


def _read(
    program: Program,
    process: Process,
    width: int,
    parameters: Arrays,
    carry: Carry,
    stretch: Stretch,
    span: Array,
    seed: Array,
) -> Any:
    carry, *by_round = process.read(parameters, carry, stretch, span[0], span[1], width, quick_key(seed))
    log_likelihoods, readout = jax.tree.map(lambda array: jnp.asarray(array)[:, None], by_round)
    rows = stretch.rows(span[0], width)
    weights = jnp.where(stretch.made[rows, None], 1.0, jnp.nan)
    summary = summarised(process, readout, jnp.where(stretch.learned[rows, None], log_likelihoods, 0), weights, {})
    if stretch.with_next is not None:
        summary[IN_TURN] = jnp.where(stretch.learned[rows], log_likelihoods[:, 0], jnp.nan)
    return carry, summary


def _carry_at(
    program: Program, process: Process, parameters: Arrays, stretch: Stretch, stop: Array, seed: Array
) -> Carry:
    return process.reread(parameters, process.past(stretch, stop, jnp.zeros((1, len(stretch.made)))), quick_key(seed))[
        1
    ]
