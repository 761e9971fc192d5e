"""The forecaster of a mixture: its members' forecasts, weighed by their past log scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hpregret.adapter.program import Program
from hpregret.combine.weights import Weights
from hpregret.core.forecaster import DRAWS, Advanced, Forecaster, Posterior, Use
from hpregret.core.health import Health
from hpregret.core.jobs import Job
from hpregret.forecasts import Forecast, Prospect
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.keys import scramble
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Space


class MixtureForecaster(Forecaster):
    def __init__(self, space: Space, members: list[Forecaster], weights: Weights) -> None:
        self.space, self.members, self.weights = space, members, weights
        self.block = min(member.block for member in members)
        self.is_exact = all(member.is_exact for member in members)

    def expect(self, rounds: Rounds, use: Use = "forecasts") -> None:
        for member in self.members:
            member.expect(rounds, "paths" if use == "paths" else "forecasts")
        self.block = min(member.block for member in self.members)

    def width(self, rounds: Rounds) -> int:
        return max(member.width(rounds) for member in self.members)

    def job(self, rounds: Rounds, futures: Futures | None = None) -> Job[Advanced]:
        found = []
        if futures is not None and any(member.has_marginals for member in self.members):
            # The other members' later steps are known by their paths.
            futures = replace(futures, is_marginal=False)
        for member in self.members:
            found.append((yield from member.job(rounds, futures)))
        (forecasts, prospects), forecast, weights = zip(*found, strict=True), None, np.zeros((0, len(found)))
        if len(rounds):
            forecast, weights = self._weighed(forecasts, rounds)
        if futures is None:
            return Advanced(forecast)
        # A mixture inside a mixture must make a choice of its own.
        seeds = scramble(futures.seeds + np.uint64(len(self.member_weights()))) >> 1
        mixed = Prospect.mix(prospects, np.vstack([weights, self.weights.now])[futures.rows], seeds)
        return Advanced(forecast, mixed._replace(forecast=self._own(mixed.forecast)))

    def _weighed(self, forecasts: Sequence[Forecast], rounds: Rounds) -> tuple[Forecast, np.ndarray]:
        scores = np.stack([forecast.log_density(rounds.outcomes) for forecast in forecasts])
        for own, forecast in zip(scores, forecasts, strict=True):
            if forecast.scores_in_turn is not None:
                np.copyto(own, forecast.scores_in_turn, where=~np.isnan(own) & ~np.isnan(forecast.scores_in_turn))
        weights, in_turn = self.weights.follow_sections(scores, rounds)
        mixed = self._own(forecasts[0].mix(forecasts, weights.T))
        mixed.scores_in_turn = in_turn
        return mixed, weights.T

    def _own(self, forecast: Forecast) -> Forecast:
        forecast.space = self.space
        return forecast

    def peek(self, rounds: Rounds) -> Forecast:
        forecasts = [member.peek(rounds) for member in self.members]
        return self._own(forecasts[0].mix(forecasts, self.weights.now[None]))

    def member_weights(self) -> np.ndarray:
        return np.concatenate([w * x.member_weights() for w, x in zip(self.weights.now, self.members, strict=True)])

    @property
    def failures(self) -> Mapping[int, str]:
        return {group: why for member in self.members for group, why in member.failures.items()}

    def audit(self, is_last: bool) -> Job[None]:
        for member in self.members:
            yield from member.audit(is_last)

    def health(self) -> Health:
        return Health.of_members([member.health() for member in self.members])

    def health_so_far(self) -> Health | None:
        news = [health for member in self.members if (health := member.health_so_far())]
        return Health.of_members(news) if news else None

    def points(self, program: Program) -> list[np.ndarray]:
        return [points for member in self.members for points in member.points(program)]

    def posterior(self, rng: np.random.Generator) -> Posterior:
        """Which member is true, and each member's own posterior given that it is."""
        draws, count = {"member": rng.choice(len(self.members), DRAWS, p=self.weights.now)}, math.prod(DRAWS)
        for number, member in enumerate(self.members):
            for name, values in member.posterior(rng).draws.items():
                pooled = values.reshape(-1, *values.shape[2:])
                picks = np.arange(count) * len(pooled) // count
                draws[f"member_{number}_{name}"] = pooled[picks].reshape(*DRAWS, *pooled.shape[1:])
        return Posterior(draws, {})

    def saved(self) -> Arrays:
        state = self.weights.saved()
        for number, member in enumerate(self.members):
            state |= prefixed(str(number), member.saved())
        return state

    def restore(self, state: Arrays) -> None:
        self.weights.restore(state)
        for number, member in enumerate(self.members):
            member.restore(under(str(number), state))
