"""Forecasters for laws, which have nothing to learn."""

from typing import Any

import numpy as np

from hpregret.engines.contract import Forecaster, Posterior
from hpregret.families.counting import block_for
from hpregret.forecasts import Table
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.contexts import Chain
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet
from hpregret.targets.program import Program
from hpregret.targets.target import Target


class _Fixed(Forecaster):
    parameters: Arrays
    is_exact = True

    def points(self, program: Program) -> list[np.ndarray]:
        return program.points_at({name: values[None] for name, values in self.parameters.items()})

    def posterior(self, rng: np.random.Generator) -> Posterior:
        return Posterior({name: values[None, None] for name, values in self.parameters.items()}, {})


class FixedChain(_Fixed):
    def __init__(self, space: Alphabet, chain: Chain, parameters: Arrays) -> None:
        self.space, self.chain, self.parameters, self.tails = space, chain, parameters, chain.tails()
        self.table = np.concatenate([parameters["openings"], parameters["rows"]])
        self.block = block_for(space.size)

    def advance(self, rounds: Rounds, keep: bool = True) -> Table:
        return Table(self.space, self.table[self.chain.codes(self.tails, rounds, keep)])

    def peek(self, rounds: Rounds) -> Table:
        return self.advance(rounds, keep=False)

    def state(self) -> Arrays:
        return {"tails": self.tails.values}

    def restore(self, state: Arrays) -> None:
        self.tails.values = state["tails"]


class FixedModel(_Fixed):
    def __init__(self, target: Target, parameters: Arrays) -> None:
        self.target, self.parameters = target, parameters
        self.block = target.width(1, target.horizon or 1)

    def advance(self, rounds: Rounds) -> Any:
        self.target.append(rounds)
        return self._forecast_from(self.target.length - len(rounds))

    def peek(self, rounds: Rounds) -> Any:
        with self.target.looking_at(rounds):
            return self._forecast_from(self.target.length - 1)

    def posterior(self, rng: np.random.Generator) -> Posterior:
        return super().posterior(rng).completed(self.target)

    def _forecast_from(self, start: int) -> Any:
        summaries = []
        while start < self.target.length:
            reading = self.target.read(self.parameters, start, self.target.length)
            summaries.append(self.target.summarise(reading, np.ones_like(reading.log_likelihoods)))
            start += len(reading.made)
        return self.target.forecast(summaries)

    def state(self) -> Arrays:
        return self.target.state()

    def restore(self, state: Arrays) -> None:
        self.target.restore(state)
