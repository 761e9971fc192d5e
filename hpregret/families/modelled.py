"""Families that are known only through their NumPyro model."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from hpregret.engines import SMC, Engine, Forecaster
from hpregret.families.base import Fit, Law, ParametricFamily
from hpregret.families.fixed import FixedModel
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.rounds import Rounds
from hpregret.targets.layouts import Layout
from hpregret.targets.maximum import maximise
from hpregret.targets.model import ModelProgram
from hpregret.targets.target import Target


class ModelFamily(ParametricFamily):
    default_engine = SMC()

    @property
    @abstractmethod
    def program(self) -> ModelProgram: ...

    @abstractmethod
    def layout(self) -> Layout: ...

    def target(self, horizon: int | None) -> Target:
        return Target(self.program, self.layout(), self.space, horizon)

    def forecaster(self, engine: Engine | None, seed: int, horizon: int | None) -> Forecaster:
        if not self.program.shapes:
            return self.law_forecaster({}, horizon)
        return super().forecaster(engine, seed, horizon)

    def law_forecaster(self, parameters: Arrays, horizon: int | None) -> Forecaster:
        return FixedModel(self.target(horizon), parameters)

    def covered(self, rounds: Rounds) -> np.ndarray:
        return self.layout().rows(rounds, 0, keep=True).learned

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        if not self.program.dimension:
            return Law(self, {}).best_fit(rounds, covered, hints)
        target = self.target(len(rounds))
        target.append(rounds)
        best = maximise(target, covered, [points for hint in hints for points in hint.points(self.program)])
        return Fit(best.log_likelihood, problem=best.doubt, is_searched=True)
