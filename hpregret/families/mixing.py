"""The forecaster of a mixture: its members' forecasts, weighed by their past log scores."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from hpregret.engines import Forecaster, Health
from hpregret.engines.contract import DRAWS, Posterior, advance_together
from hpregret.forecasts import Forecast
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Space
from hpregret.targets.program import Program


class MixtureForecaster(Forecaster):
    is_audited = True

    def __init__(self, space: Space, members: list[Forecaster], log_weights: np.ndarray) -> None:
        self.space, self.members = space, members
        self.log_prior = self.log_weights = log_weights
        self.block = min(member.block for member in members)
        self.is_exact = all(member.is_exact for member in members)

    def expect(self, rounds: Rounds) -> None:
        for member in self.members:
            member.expect(rounds)

    def advance(self, rounds: Rounds) -> Forecast:
        return self._weighed([member.advance(rounds) for member in self.members], rounds)

    @classmethod
    def advance_all(cls, batch: Sequence[Self], rounds: Sequence[Rounds]) -> list[Forecast]:
        by_member = [
            advance_together(members, rounds) for members in zip(*(each.members for each in batch), strict=True)
        ]
        return [each._weighed(list(own), seen) for each, seen, *own in zip(batch, rounds, *by_member, strict=True)]

    def _weighed(self, forecasts: list[Forecast], rounds: Rounds) -> Forecast:
        scores = np.stack([forecast.log_density(rounds.outcomes) for forecast in forecasts])
        # A round that some member leaves unscored counts for none of them.
        scores[:, np.isnan(scores).any(axis=0)] = 0
        log_weights = np.cumsum(np.concatenate([self.log_weights[:, None], scores], axis=1), axis=1)
        peak = log_weights[:, -1].max()
        self.log_weights = log_weights[:, -1] - (peak if np.isfinite(peak) else 0)
        return self._mix(forecasts, log_weights[:, :-1])

    def peek(self, rounds: Rounds) -> Forecast:
        return self._mix([member.peek(rounds) for member in self.members], self.log_weights[:, None])

    def _mix(self, forecasts: list[Forecast], log_weights: np.ndarray) -> Forecast:
        mixed = type(forecasts[0]).mix(forecasts, self._normalised(log_weights).T)
        mixed.space = self.space
        return mixed

    def _normalised(self, log_weights: np.ndarray) -> np.ndarray:
        """Once the data has ruled out every member, the prior weights stand in."""
        log_weights = np.where(np.isfinite(log_weights.max(axis=0)), log_weights, self.log_prior[:, None])
        weights = np.exp(log_weights - log_weights.max(axis=0))
        return weights / weights.sum(axis=0)

    @property
    def weights(self) -> np.ndarray:
        return self._normalised(self.log_weights[:, None])[:, 0]

    def health(self) -> Health:
        for member in self.members:
            member.is_audited &= self.is_audited
        return Health.of_members([member.health() for member in self.members])

    def points(self, program: Program) -> list[np.ndarray]:
        return [points for member in self.members for points in member.points(program)]

    def posterior(self, rng: np.random.Generator) -> Posterior:
        """Which member is true, and each member's own posterior given that it is."""
        draws, count = {"member": rng.choice(len(self.members), DRAWS, p=self.weights)}, math.prod(DRAWS)
        for number, member in enumerate(self.members):
            for name, values in member.posterior(rng).draws.items():
                pooled = values.reshape(-1, *values.shape[2:])
                picks = np.arange(count) * len(pooled) // count
                draws[f"member_{number}_{name}"] = pooled[picks].reshape(*DRAWS, *pooled.shape[1:])
        return Posterior(draws, {})

    def state(self) -> Arrays:
        state = {"log_weights": self.log_weights}
        for number, member in enumerate(self.members):
            state |= prefixed(str(number), member.state())
        return state

    def restore(self, state: Arrays) -> None:
        self.log_weights = state["log_weights"]
        for number, member in enumerate(self.members):
            member.restore(under(str(number), state))
