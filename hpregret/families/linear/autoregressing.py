"""The forecaster of one autoregression or of a mixture of them, in NumPy."""

from collections.abc import Callable, Sequence

import numpy as np

from hpregret.engines.contract import DRAWS, Forecaster, Posterior
from hpregret.families.linear.cohort import Cohort, Laws, Member
from hpregret.families.weights import Weights
from hpregret.forecasts import Blend, Prospect
from hpregret.forecasts.blend import students
from hpregret.forecasts.prospects import evenly_chosen
from hpregret.grouping import positions_by_group
from hpregret.limits import MAX_RESULT_CELLS, check_size
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds


class Autoregressing(Forecaster):
    block = 2**14
    is_exact = True

    def __init__(self, members: Sequence[Member], weights: Weights) -> None:
        self.weights, self.size, self.last_group = weights, len(members), 0
        # The robust members are one cohort, and the rest another. Each comes with its members' numbers.
        robust = np.array([member.is_robust for member in members])
        numbers = (np.flatnonzero(robust == kind) for kind in np.unique(robust))
        self.cohorts = [(Cohort([members[n] for n in own.tolist()]), own) for own in numbers]

    def expect(self, rounds: Rounds) -> None:
        cells = (int(rounds.groups.max()) + 1) * sum(cohort.cells_a_group for cohort, _ in self.cohorts)
        check_size(cells, MAX_RESULT_CELLS, "A regression for each group", "Use fewer groups at a time.")

    def _leaves(self, rounds: Rounds, of_group: Callable[[Cohort, int, np.ndarray], np.ndarray]) -> np.ndarray:
        leaves = np.empty((3, len(rounds), self.size))
        for rows in positions_by_group(rounds.groups):
            for cohort, members in self.cohorts:
                leaves[:, rows[:, None], members] = of_group(cohort, int(rounds.groups[rows[0]]), rounds.outcomes[rows])
        return leaves

    def advance(self, rounds: Rounds) -> Blend:
        self.expect(rounds)
        leaves, self.last_group = self._leaves(rounds, Cohort.advance), int(rounds.groups[-1])
        scores = _blend(leaves.reshape(3, -1, 1), np.ones(1)).log_density(np.repeat(rounds.outcomes, self.size))
        return _blend(leaves, self.weights.follow(scores.reshape(len(rounds), -1).T).T)

    def peek(self, rounds: Rounds) -> Blend:
        return _blend(self._leaves(rounds, lambda cohort, group, _: cohort.peek(group)), self.weights.now)

    def ahead(self, futures: Futures) -> Prospect:
        group, rng = int(futures.groups[0]), np.random.default_rng([futures.seeds[0], 1])
        chosen = evenly_chosen(self.weights.now[None], futures.draws, futures.seeds)[0]
        counts = np.bincount(chosen, minlength=self.size)
        each = [x.run_on(group, counts[own], futures.steps, rng) for x, own in self.cohorts if counts[own].any()]
        laws = Laws(*(np.concatenate(arrays, axis=-1) for arrays in zip(*each, strict=True)))
        # Shuffled, so that any few of the paths are a fair sample of them.
        picks = rng.permutation(futures.draws)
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
        for cohort, members in self.cohorts:
            for place, member in enumerate(members):
                prefix, order = f"member_{member}_" * is_mixture, rng.permutation(DRAWS[0] * DRAWS[1]).reshape(DRAWS)
                coefficients, sigma = cohort.posterior(self.last_group, place).draw(order.size, rng)
                draws |= {f"{prefix}coefficients": coefficients[order], f"{prefix}noise": sigma[order]}
        return Posterior(draws, {})

    def state(self) -> Arrays:
        state = {"last_group": np.array(self.last_group)} | self.weights.state()
        for number, (cohort, _) in enumerate(self.cohorts):
            state |= prefixed(str(number), cohort.state())
        return state

    def restore(self, state: Arrays) -> None:
        self.weights.restore(state)
        self.last_group = int(state["last_group"])
        for number, (cohort, _) in enumerate(self.cohorts):
            cohort.restore(under(str(number), state))


def _blend(leaves: np.ndarray, weights: np.ndarray) -> Blend:
    return students(np.where(np.isnan(leaves[1]), np.nan, weights), df=leaves[0], loc=leaves[1], scale=leaves[2])
