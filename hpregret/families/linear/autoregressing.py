"""The forecaster of one autoregression or of a mixture of them, in NumPy. Each group has its own coefficients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpregret.engines.contract import DRAWS, Forecaster, Posterior
from hpregret.families.linear import recursions
from hpregret.families.linear.numeric_series import Reading, Series
from hpregret.families.linear.regressions import Regression, Statistics, predictive
from hpregret.families.linear.regressors import Regressors
from hpregret.families.weights import Weights
from hpregret.forecasts import Blend, Prospect
from hpregret.forecasts.blend import students
from hpregret.forecasts.prospects import evenly_chosen
from hpregret.limits import MAX_RESULT_CELLS, check_size
from hpregret.sequences.arrays import Arrays, padded
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds

_ROUNDS_AT_ONCE = 32


class Member(NamedTuple):
    regressors: Regressors
    discount: float


class _Group(NamedTuple):
    series: Series
    statistics: list[Statistics]


class Autoregressing(Forecaster):
    block = 2**14
    is_exact = True

    def __init__(self, members: Sequence[Member], weights: Weights) -> None:
        self.members, self.weights, self.last_group = members, weights, 0
        # Members that differ in their order alone share the statistics of the highest, which is their *head*.
        kinds = [(replace(regressors, order=0), discount) for regressors, discount in members]
        self.followers = [[n for n, own in enumerate(kinds) if own == kind] for kind in dict.fromkeys(kinds)]
        self.heads = [max((members[n] for n in own), key=lambda x: x.regressors.order) for own in self.followers]
        self._head_of = {n: head for head, own in enumerate(self.followers) for n in own}
        self.groups: dict[int, _Group] = {}

    def _blank(self) -> _Group:
        reach = max(head.regressors.reach for head in self.heads)
        return _Group(Series(np.zeros(reach)), [Statistics.none(head.regressors) for head in self.heads])

    def expect(self, rounds: Rounds) -> None:
        cells = (int(rounds.groups.max()) + 1) * sum((head.regressors.size + 1) ** 2 for head in self.heads)
        check_size(cells, MAX_RESULT_CELLS, "A regression for each group", "Use fewer groups at a time.")

    def advance(self, rounds: Rounds) -> Blend:
        self.expect(rounds)
        leaves, order = np.empty((3, len(rounds), len(self.members))), np.argsort(rounds.groups, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(rounds.groups[order])) + 1):
            number = int(rounds.groups[rows[0]])
            group = self.groups[number] = self.groups.get(number) or self._blank()
            leaves[:, rows] = self._advance_group(group, rounds.outcomes[rows])
        each, self.last_group = _blend(leaves.reshape(3, -1, 1), np.ones(1)), int(rounds.groups[-1])
        scores = each.log_density(np.repeat(rounds.outcomes, len(self.members))).reshape(len(rounds), -1)
        return _blend(leaves, self.weights.follow(scores.T).T)

    def _advance_group(self, group: _Group, outcomes: np.ndarray) -> np.ndarray:
        series, pieces, done = group.series, [], 0
        while done < len(outcomes) and not series.has_units:
            pieces.append(self._while_waiting(series))
            series.wait(float(outcomes[done]))
            done += 1
            if series.has_units:
                self._learn(group, series.start_again())
        return np.concatenate(pieces + self._learn(group, outcomes[done:]), axis=1)

    def _while_waiting(self, series: Series) -> np.ndarray:
        """A series that has never changed is sure to stay as it is."""
        leaves = [2, series.first, 0] if series.is_constant else [np.nan] * 3
        return np.tile(np.reshape(leaves, (3, 1, 1)), len(self.members))

    def _learn(self, group: _Group, outcomes: np.ndarray) -> list[np.ndarray]:
        starts = range(0, len(outcomes), _ROUNDS_AT_ONCE)
        return [self._forecast(group, group.series.read(outcomes[t : t + _ROUNDS_AT_ONCE]), True) for t in starts]

    def _forecast(self, group: _Group, reading: Reading, keep: bool) -> np.ndarray:
        """The degrees of freedom, location and scale (axis 0) for each round and member."""
        series, (places, missed, _, _) = group.series, reading
        windows, values = series.in_units(reading.windows), series.in_units(reading.values)
        leaves = np.empty((3, len(places), len(self.members)))
        # The last round of each run of rounds whose window is out of date.
        ends = np.flatnonzero(missed >= np.append(missed[1:], 0).clip(min=1)).tolist()
        for number, ((regressors, discount), followers) in enumerate(zip(self.heads, self.followers, strict=True)):
            x, base = regressors.at(places, windows), windows[:, : regressors.reach] @ regressors.base
            learned = ~np.isnan(values) & (missed == 0) & (places >= regressors.waits)
            statistics = group.statistics[number].through(np.column_stack([x, values - base]), learned, discount)
            sizes = [self.members[n].regressors.size for n in followers]
            leaves[..., followers] = predictive(regressors, Statistics(*(a[:-1] for a in statistics)), x, sizes)
            leaves[1][:, followers] += base[:, None]
            for end, member in ((end, member) for end in ends for member in followers):
                own, count = self.members[member].regressors, min(missed[end], end + 1)
                posterior, start = Regression.of(own, statistics.row(end)), places[end] - missed[end]
                found = recursions.through_gap(own, posterior, windows[end], start, missed[end] + 1)
                leaves[1:, end + 1 - count : end + 1, member] = np.array(found)[:, -count:]
            if keep:
                group.statistics[number] = statistics.row(-1)
        return np.stack([leaves[0], series.origin + series.unit * leaves[1], series.unit * leaves[2]])

    def peek(self, rounds: Rounds) -> Blend:
        group = self.groups.get(int(rounds.groups[0])) or self._blank()
        if not group.series.has_units:
            return _blend(self._while_waiting(group.series), self.weights.now)
        return _blend(self._forecast(group, group.series.read(np.full(1, np.nan), keep=False), False), self.weights.now)

    def _posterior_of(self, group: _Group, member: int) -> Regression:
        return Regression.of(self.members[member].regressors, group.statistics[self._head_of[member]])

    def ahead(self, futures: Futures) -> Prospect:
        group, shape = self.groups.get(int(futures.groups[0])) or self._blank(), (futures.steps, futures.draws)
        series = group.series
        if not series.has_units:
            loc = paths = np.full(shape, series.first if series.is_constant else np.nan)
            scale = 0 * loc
        else:
            means, deviations, draws = (x[series.missed :] for x in self._run_on(group, futures))
            loc, scale, paths = (
                series.origin + series.unit * means,
                series.unit * deviations,
                series.origin + series.unit * draws,
            )
        return Prospect.of(students(0 * loc + 1 / futures.draws, loc=loc, scale=scale), paths[None])

    def _run_on(self, group: _Group, futures: Futures) -> tuple[np.ndarray, ...]:
        """From the last outcome, for laws drawn from the posterior: each step's mean, its deviation and a path."""
        series, rng = group.series, np.random.default_rng([futures.seeds[0], 1])
        start = series.in_units(series.window), series.length - series.missed, series.missed + futures.steps
        counts, laws = np.bincount(evenly_chosen(self.weights.now[None], futures.draws, futures.seeds)[0]), []
        for member in np.flatnonzero(counts).tolist():
            coefficients, sigma = self._posterior_of(group, member).draw(counts[member], rng)
            drive, feedback = recursions.drives(self.members[member].regressors, coefficients, *start)
            half = rng.standard_normal((start[2], -(-len(sigma) // 2)))
            noise = sigma * np.hstack([half, -half])[:, : len(sigma)]
            laws.append((drive, padded(feedback, min(start[2] - 1, len(series.window))), noise, sigma))
        drive, feedback, noise, sigma = (np.concatenate(arrays, axis=-1) for arrays in zip(*laws, strict=True))
        means, variances, paths, is_explosive = recursions.run_on(drive, feedback, noise)
        # A few explosive laws would decide the mean, so others take their places.
        picks = np.arange(futures.draws)
        if is_explosive.mean() < 0.5:
            picks[is_explosive] = rng.choice(picks[~is_explosive], is_explosive.sum())
        return means[:, picks], (sigma * np.sqrt(variances))[:, picks], paths[:, picks]

    def member_weights(self) -> np.ndarray:
        return self.weights.now

    def posterior(self, rng: np.random.Generator) -> Posterior:
        """Of the last round's group, in its own units."""
        group, is_mixture = self.groups.get(self.last_group) or self._blank(), len(self.members) > 1
        draws: Arrays = {"member": rng.choice(len(self.members), DRAWS, p=self.weights.now)} if is_mixture else {}
        for member in range(len(self.members)):
            prefix, order = f"member_{member}_" * is_mixture, rng.permutation(DRAWS[0] * DRAWS[1]).reshape(DRAWS)
            coefficients, sigma = self._posterior_of(group, member).draw(order.size, rng)
            draws |= {f"{prefix}coefficients": coefficients[order], f"{prefix}noise": sigma[order]}
        return Posterior(draws, {})

    def state(self) -> Arrays:
        groups = [self.groups.get(number) or self._blank() for number in range(max(self.groups, default=0) + 1)]
        waiting = [(number, *pair) for number, group in enumerate(groups) for pair in group.series.waiting]
        state = {
            "series": np.stack([group.series.as_array() for group in groups]),
            "waiting": np.reshape(waiting, (-1, 3)),
        }
        for number, own in enumerate(zip(*(group.statistics for group in groups), strict=True)):
            state[f"{number}/products"], state[f"{number}/counts"] = map(np.stack, zip(*own, strict=True))
        return state | {"last_group": np.array(self.last_group)} | self.weights.state()

    def restore(self, state: Arrays) -> None:
        self.weights.restore(state)
        self.last_group, waiting = int(state["last_group"]), state["waiting"]
        for number, row in enumerate(state["series"]):
            own = [
                Statistics(state[f"{n}/products"][number], state[f"{n}/counts"][number]) for n in range(len(self.heads))
            ]
            self.groups[number] = _Group(Series.from_array(row, waiting[waiting[:, 0] == number, 1:]), own)


def _blend(leaves: np.ndarray, weights: np.ndarray) -> Blend:
    return students(np.where(np.isnan(leaves[1]), np.nan, weights), df=leaves[0], loc=leaves[1], scale=leaves[2])
