"""Families that are known only through their NumPyro model."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from hpregret.adapter.layouts import Layout
from hpregret.adapter.model import ModelProgram
from hpregret.core.forecaster import forecasts_of, log_scores_of
from hpregret.engines import SMC, Engine, Exact, Forecaster
from hpregret.engines.laws import FixedModel
from hpregret.families.base import Fit, Law, ParametricFamily
from hpregret.fit.maximum import maximise
from hpregret.forecasts import Forecast
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.rounds import Rounds

_LAWS_AT_ONCE = 64
# Each turn of the search for the maximum tries many values along every coordinate.
_MOST_SEARCHED = 256


class ModelFamily(ParametricFamily):
    default_engine: Engine = SMC()

    @property
    @abstractmethod
    def program(self) -> ModelProgram: ...

    @abstractmethod
    def layout(self) -> Layout: ...

    def target(self, horizon: int | None) -> Target:
        return Target(self.program, self.layout(), self.space, horizon)

    def forecaster(self, engine: Engine | None, seed: int, horizon: int | None) -> Forecaster:
        if not self.program.shapes:
            return self.law_forecaster({}, seed, horizon)
        return super().forecaster(engine, seed, horizon)

    def law_forecaster(self, parameters: Arrays, seed: int, horizon: int | None) -> Forecaster:
        return FixedModel(self.target(horizon), parameters, seed)

    def covered(self, rounds: Rounds) -> np.ndarray:
        return self.layout().rows(rounds, 0, keep=True).learned & (np.arange(len(rounds)) >= self.program.training)

    def inexactness(self, rounds: Rounds, covered: np.ndarray) -> str | None:
        wanted, layout = _as_far_as(rounds, covered), self.layout()
        layout.rows(wanted, 0, keep=True)
        return self.program.inexactness(layout.has_gaps_before(len(wanted) - 1))

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        if not self.program.dimension:
            return Law(self, {}).best_fit(rounds, covered, hints)
        if problem := self.inexactness(rounds, covered):
            return Fit(np.inf, problem=problem)
        if (count := self.program.dimension) > _MOST_SEARCHED:
            return Fit(np.inf, problem=f"the model has {count:,} parameters, and at most {_MOST_SEARCHED} are searched")
        target, wanted = self.target(len(rounds)), _as_far_as(rounds, covered)
        target.expect(rounds.groups)
        target.append(wanted)
        known = [points for hint in hints for points in hint.points(target.program)]
        best = maximise(target, covered[: len(wanted)], known)
        return Fit(best.log_likelihood, problem=best.doubt, is_searched=True)

    def truths(
        self, rounds: Rounds, count: int, rng: np.random.Generator, hint: Forecaster | None
    ) -> Iterator[Forecast]:
        if hint is None or not hint.is_bayesian:
            is_small = isinstance(engine := self.default_engine, SMC | Exact)
            engine = SMC(particles=max(count, SMC().particles)) if is_small else engine
            hint = self.forecaster(engine, int(rng.integers(2**62)), len(rounds))
            log_scores_of(hint, rounds)
        draws = hint.posterior(rng).draws
        flat = {name: draws[name].reshape(-1, *shape) for name, shape in self.program.shapes.items()}
        picks = np.resize(rng.permutation(len(next(iter(flat.values()), [0]))), count)
        for first in range(0, count, _LAWS_AT_ONCE):
            laws = [{name: x[pick] for name, x in flat.items()} for pick in picks[first : first + _LAWS_AT_ONCE]]
            yield from forecasts_of(
                [self.law_forecaster(law, int(rng.integers(2**62)), len(rounds)) for law in laws], rounds
            )


def _as_far_as(rounds: Rounds, covered: np.ndarray) -> Rounds:
    """Later rounds, and any gaps among them, have no part in the likelihood of those that are covered."""
    return rounds[: len(covered) - int(np.argmax(covered[::-1]))]
