"""The forecaster of a mixture: its members' forecasts, weighed by their past log scores."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from hpregret.adapter.program import Program
from hpregret.combine.weights import Weights
from hpregret.core.forecaster import DRAWS, Forecaster, Posterior, advance_together
from hpregret.core.health import Health
from hpregret.forecasts import Forecast, Prospect
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.keys import scramble
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Space


class MixtureForecaster(Forecaster):
    is_audited = takes_sections = True

    def __init__(self, space: Space, members: list[Forecaster], weights: Weights) -> None:
        self.space, self.members, self.weights = space, members, weights
        self.block = min(member.block for member in members)
        self.is_exact = all(member.is_exact for member in members)

    def expect(self, rounds: Rounds) -> None:
        for member in self.members:
            member.expect(rounds)

    def advance(self, rounds: Rounds) -> Forecast:
        return self._weighed([member.play(rounds) for member in self.members], rounds)[0]

    @classmethod
    def advance_all(cls, batch: Sequence[Self], rounds: Sequence[Rounds]) -> list[Forecast]:
        by_member = [
            advance_together(members, rounds) for members in zip(*(each.members for each in batch), strict=True)
        ]
        return [each._weighed(own, seen)[0] for each, seen, *own in zip(batch, rounds, *by_member, strict=True)]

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

    def ahead(self, futures: Futures) -> Prospect:
        weights = np.tile(self.weights.now, (len(futures), 1))
        return self._mixed([member.ahead(futures) for member in self.members], weights, futures)

    def will_look_ahead(self) -> None:
        for member in self.members:
            member.will_look_ahead()
        self.block = min(member.block for member in self.members)

    def advance_looking(self, rounds: Rounds, futures: Futures, rows: np.ndarray) -> tuple[Forecast, Prospect]:
        forecasts, prospects = zip(*(x.advance_looking(rounds, futures, rows) for x in self.members), strict=True)
        forecast, weights = self._weighed(forecasts, rounds)
        return forecast, self._mixed(prospects, weights[rows], futures)

    def _mixed(self, prospects: Sequence[Prospect], weights: np.ndarray, futures: Futures) -> Prospect:
        # A mixture inside a mixture must make a choice of its own.
        seeds = scramble(futures.seeds + np.uint64(len(self.member_weights()))) >> 1
        mixed = Prospect.mix(prospects, weights, seeds)
        return mixed._replace(forecast=self._own(mixed.forecast))

    def member_weights(self) -> np.ndarray:
        return np.concatenate([w * x.member_weights() for w, x in zip(self.weights.now, self.members, strict=True)])

    def health(self) -> Health:
        for member in self.members:
            member.is_audited &= self.is_audited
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
