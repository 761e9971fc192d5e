"""Forecasters for laws, which have nothing to learn."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hpregret.adapter.program import Program
from hpregret.core.forecaster import Forecaster, Posterior
from hpregret.core.jobs import Call, Job
from hpregret.core.predictor import BlockPredictor, Predictor
from hpregret.core.scanning import Form, Scanning
from hpregret.engines.following import IN_TURN, Following, summarised
from hpregret.engines.rolling import Origins
from hpregret.forecasts.outcomes import MOST_COMPONENTS
from hpregret.processes.base import Carry, Process, Stretch
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays, Count, Tensor, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.keys import quick_key
from hpregret.sequences.spaces import Space


class _Fixed(Forecaster):
    parameters: Arrays

    def points(self, program: Program) -> list[np.ndarray]:
        return program.points_at({name: values[None] for name, values in self.parameters.items()})

    def posterior(self, rng: np.random.Generator) -> Posterior:
        return Posterior({name: values[None, None] for name, values in self.parameters.items()}, {})


class FixedPredictor(_Fixed, Scanning):
    def __init__(self, predictor: Predictor, form: Form, space: Space, parameters: Arrays) -> None:
        super().__init__(predictor, form, space)
        self.parameters = parameters


class _Span(NamedTuple):
    stretch: Stretch
    first: Count
    length: Count


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Law(BlockPredictor):
    """A process at fixed parameters, whose state is its carry."""

    parameters: Arrays
    seed: Tensor
    process: Process = jax.tree.static()
    width: int = jax.tree.static()

    def advance(self, state: Carry, block: _Span) -> tuple[Carry, Arrays]:
        process, stretch, rows = self.process, block.stretch, block.stretch.rows(block.first, self.width)
        state, *by_round = process.read(self.parameters, state, *block, self.width, quick_key(self.seed))
        log_likelihoods, readout = jax.tree.map(lambda array: jnp.asarray(array)[:, None], by_round)
        weights = jnp.where(stretch.made[rows, None], 1.0, jnp.nan)
        summary = summarised(process, readout, jnp.where(stretch.learned[rows, None], log_likelihoods, 0), weights, {})
        if stretch.with_next is not None:
            summary[IN_TURN] = jnp.where(stretch.learned[rows], log_likelihoods[:, 0], jnp.nan)
        return state, summary


class FixedModel(_Fixed, Following):
    def __init__(self, target: Target, parameters: Arrays, seed: int) -> None:
        super().__init__(target, particles=1, seed=seed % 2**63, paths=MOST_COMPONENTS)
        self.parameters, target.needs_prior = parameters, bool(target.program.choices)
        self.forget()

    @property
    def is_exact(self) -> bool:  # type: ignore[override]
        return not self.target.inexactness

    def forget(self) -> None:
        # The carry, and the round at which it stands.
        self._carry, self._carried = dict[str, np.ndarray](), 0

    def _carry_to(self, start: int, process: Process) -> Job[None]:
        self._carry = process.grown(self._carry)
        if self._carried != start or not process.can_use(self._carry):
            self._carry = process.blank_carries()
            if start and self._carry:
                arrays = self.parameters, self.target.everything(process), np.array(start), np.array(self.seed)
                self._carry = yield Call(self.target.program, _carry_at, (process,), arrays)
        self._carried = start

    def read(self, start: int, stop: int, keep: bool) -> Job[Arrays]:
        process, count = self.process(), stop - start
        yield from self._carry_to(start, process)
        width = 1 if count == 1 and self.target.horizon is None else max(self.block, count)
        block = _Span(self.target.recent(process, start, width), np.array(start), np.array(count))
        law = _Law(self.parameters, np.array(self.seed), process, width)
        carry, summary = yield self.advancing(law, process, self._carry, block)
        summary = self.filled(summary, start, stop)
        if keep:
            self._carry, self._carried = carry, stop
        return summary

    def watched_now(self, futures: Futures) -> Job[Arrays]:
        yield from self._carry_to(int(futures.seen[0]), self.process())
        return self.series_carries({name: x[None] for name, x in self._carry.items()}, futures)

    def origins(self, watched: Arrays, futures: Futures) -> Origins:
        laws = {name: np.broadcast_to(x, (len(futures), 1, *x.shape)) for name, x in self.parameters.items()}
        return Origins(laws, np.ones((len(futures), 1)), under("carry", watched))

    def posterior(self, rng: np.random.Generator) -> Posterior:
        return super().posterior(rng).completed(self.target)

    def saved(self) -> Arrays:
        return self.target.saved() | prefixed("carry", self._carry) | {"carried": np.array(self._carried)}

    def restore(self, state: Arrays) -> None:
        self.target.restore(state)
        self._carry, self._carried = under("carry", state), int(state.get("carried", 0))


def _carry_at(
    program: Program, process: Process, parameters: Arrays, stretch: Stretch, stop: Array, seed: Array
) -> Carry:
    past = process.past(stretch, stop, jnp.zeros((1, len(stretch.made))))
    return process.reread(parameters, past, quick_key(seed))[1]
