"""The forecaster of one autoregression or of a mixture of them, in NumPy."""

from collections.abc import Sequence

import numpy as np

from hpregret.combine.weights import Weights
from hpregret.core.forecaster import DRAWS, HostForecaster, Posterior, Use
from hpregret.forecasts import MixtureDensity, Prospect
from hpregret.forecasts.mixtures import students
from hpregret.forecasts.prospects import evenly_chosen
from hpregret.grouping import positions_by_group
from hpregret.limits import MAX_RESULT_CELLS, check_size
from hpregret.regression.member import Member
from hpregret.regression.standing import Laws, Standing
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds

# The statistics after each of these rounds are held at once.
_WATCHED_ROUNDS = 512
_LONGEST_BLOCK = 2**17


class Autoregressing(HostForecaster):
    block = 2**14
    is_exact = True

    def __init__(self, members: Sequence[Member], weights: Weights) -> None:
        self.members, self.weights, self.size, self.last_group = members, weights, len(members), 0

    def expect(self, rounds: Rounds, use: Use = "forecasts") -> None:
        self.block = _WATCHED_ROUNDS if use == "paths" else self.block
        groups = int(rounds.groups.max()) + 1
        cells = groups * sum((member.regressors.size + 1) ** 2 for member in self.members)
        check_size(cells, MAX_RESULT_CELLS, "A regression for each group", "Use fewer groups at a time.")
        if self.block != _WATCHED_ROUNDS:
            # In order of time the groups take turns, and each has a cost for every block that it is in.
            self.block = min(max(self.block, 64 * groups), _LONGEST_BLOCK)

    def advance(self, rounds: Rounds) -> MixtureDensity:
        return self._learned(rounds, is_watched=False)[0]

    def _learned(self, rounds: Rounds, is_watched: bool) -> tuple[MixtureDensity, np.ndarray, list[list[Standing]]]:
        """With the weights before each round and, if it is watched, each member's standing after it."""
        self.expect(rounds)
        leaves, after = np.empty((3, len(rounds), self.size)), [list[Standing]() for _ in range(len(rounds))]
        for rows in positions_by_group(rounds.groups):
            for number, member in enumerate(self.members):
                group, standings = int(rounds.groups[rows[0]]), list[Standing]() if is_watched else None
                leaves[:, rows, number] = member.advance(group, rounds.outcomes[rows], standings)
                for row, standing in zip(rows, standings or (), strict=False):
                    after[row].append(standing)
        scores = _mixture(leaves.reshape(3, -1, 1), np.ones(1)).log_density(np.repeat(rounds.outcomes, self.size))
        weights, in_turn = self.weights.follow_sections(scores.reshape(len(rounds), -1).T, rounds)
        forecast, self.last_group = _mixture(leaves, weights.T), int(rounds.groups[-1])
        forecast.scores_in_turn = in_turn
        return forecast, weights.T, after

    def peek(self, rounds: Rounds) -> MixtureDensity:
        return _mixture(
            np.stack([member.peek(int(rounds.groups[0])) for member in self.members], axis=2), self.weights.now
        )

    def ahead(self, futures: Futures) -> Prospect:
        now, each = self.weights.now, enumerate(futures.groups.tolist())
        return Prospect.joined([self._from(self._standings(group), now, futures[n : n + 1]) for n, group in each])

    def advance_looking(self, rounds: Rounds, futures: Futures, rows: np.ndarray) -> tuple[MixtureDensity, Prospect]:
        cutoffs = futures.cutoffs - futures.seen[0]
        standings = [self._standings(group) for group in futures.groups[cutoffs < 0].tolist()]
        forecast, weights, after = self._learned(rounds, is_watched=True)
        standings += [after[cutoff] for cutoff in cutoffs[cutoffs >= 0]]
        each = [self._from(standings[n], weights[row], futures[n : n + 1]) for n, row in enumerate(rows)]
        return forecast, Prospect.joined(each)

    def _standings(self, group: int) -> list[Standing]:
        return [member.standing(group) for member in self.members]

    def _from(self, standings: list[Standing], weights: np.ndarray, futures: Futures) -> Prospect:
        """For one cutoff."""
        rng = np.random.default_rng([futures.own_seeds[0], 1])
        chosen = evenly_chosen(weights[None], futures.draws, futures.seeds)[0]
        counts = np.bincount(chosen, minlength=self.size)
        every = zip(self.members, standings, counts.tolist(), strict=True)
        each = [
            standing.run_on(member.regressors, count, futures.steps, rng) for member, standing, count in every if count
        ]
        laws, picks = (
            Laws(*(np.concatenate(arrays, axis=-1) for arrays in zip(*each, strict=True))),
            np.empty_like(chosen),
        )
        # Each path is of the member chosen for it, which at one moment is the same for every group.
        picks[np.lexsort((rng.random(len(chosen)), chosen))] = np.arange(len(chosen))
        # A few explosive laws would decide the mean, so others take their places.
        if (is_explosive := laws.is_explosive[picks]).mean() < 0.5:
            picks[is_explosive] = rng.choice(picks[~is_explosive], is_explosive.sum())
        loc, scale, paths = (array[:, picks] for array in laws[:3])
        return Prospect.of(students(0 * loc + 1 / futures.draws, loc=loc, scale=scale), paths[None])

    def member_weights(self) -> np.ndarray:
        return self.weights.now

    def posterior(self, rng: np.random.Generator) -> Posterior:
        """Of the last round's group, in its own units."""
        is_mixture = self.size > 1
        draws: Arrays = {"member": rng.choice(self.size, DRAWS, p=self.weights.now)} if is_mixture else {}
        for number, member in enumerate(self.members):
            prefix, order = f"member_{number}_" * is_mixture, rng.permutation(DRAWS[0] * DRAWS[1]).reshape(DRAWS)
            coefficients, sigma = member.posterior(self.last_group).draw(order.size, rng)
            draws |= {f"{prefix}coefficients": coefficients[order], f"{prefix}noise": sigma[order]}
        return Posterior(draws, {})

    def saved(self) -> Arrays:
        state = {"last_group": np.array(self.last_group)} | self.weights.saved()
        for number, member in enumerate(self.members):
            state |= prefixed(str(number), member.saved())
        return state

    def restore(self, state: Arrays) -> None:
        self.weights.restore(state)
        self.last_group = int(state["last_group"])
        for number, member in enumerate(self.members):
            member.restore(under(str(number), state))


def _mixture(leaves: np.ndarray, weights: np.ndarray) -> MixtureDensity:
    return students(np.where(np.isnan(leaves[1]), np.nan, weights), df=leaves[0], loc=leaves[1], scale=leaves[2])
