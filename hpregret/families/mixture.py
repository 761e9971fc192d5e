"""Mixtures of families or laws."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpregret import checks
from hpregret.engines import Engine, Forecaster, Health
from hpregret.engines.contract import DRAWS, Posterior
from hpregret.families.base import BaseFamily, Fit, Law
from hpregret.families.chains import ChainFamily
from hpregret.families.context_tree import ContextTree
from hpregret.families.randomness import run_generator, run_seed
from hpregret.families.user import as_family
from hpregret.forecasts import Forecast
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.contexts import Chain
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet, Numbers, Space
from hpregret.targets.program import Program

UNIVERSAL_STOP = 0.5
UNIVERSAL_CONCENTRATIONS = (1 / 2, 1 / 8, 1 / 32, 1 / 128)


def universal(states: Any, depth: int = 8) -> "Mixture":
    """Context trees with four concentrations: a default for symbols when nothing else is known."""
    return Mixture([ContextTree(states, depth, alpha, UNIVERSAL_STOP) for alpha in UNIVERSAL_CONCENTRATIONS])


@dataclass(frozen=True, repr=False)
class Mixture(BaseFamily):
    """Weighs its members' forecasts by `weights` (equal by default) and by their past log scores."""

    members: Any
    weights: Any = None

    def __post_init__(self) -> None:
        checks.instance("members", self.members, Iterable, "[hp.Markov(2, order=1), hp.Markov(2, order=2)]")
        members = tuple(as_family(member, "members") for member in self.members)
        if not members:
            raise ValueError("members takes at least one family or law.")
        takes = f"one positive number for each of the {len(members)} members"
        weights = checks.finite_array("weights", [1] * len(members) if self.weights is None else self.weights, takes, 1)
        if len(weights) != len(members) or (weights <= 0).any():
            raise ValueError(f"weights takes {takes}, not {self.weights!r}.")
        # Weights that already sum to 1 are left alone, so that a saved mixture comes back bit for bit.
        weights = weights if math.isclose(weights.sum(), 1, rel_tol=1e-12) else weights / weights.sum()
        self._set(members=members, weights=tuple(weights.tolist()))
        _common_space([member.space for member in members if member.chain is not None] or [Numbers(True)])

    @property
    def space(self) -> Space:
        return _common_space([member.space for member in self.members])

    def bind(self, covariates: Arrays, length: int | None) -> "Mixture":
        return Mixture([member.bind(covariates, length) for member in self.members], self.weights)

    @property
    def covariates(self) -> frozenset[str]:
        return frozenset().union(*(member.covariates for member in self.members))

    def admit(self, groups: np.ndarray, observed: np.ndarray, first: int) -> None:
        for member in self.members:
            member.admit(groups, observed, first)

    def check(self, rounds: Rounds, room: int = 0) -> None:
        for member in self._distinct_members():
            member.check(rounds, room)

    def _distinct_members(self) -> Iterable[BaseFamily]:
        """Chain families on the same contexts differ in their priors only."""
        return {m.chain if isinstance(m, ChainFamily) else id(m): m for m in self.members}.values()

    def forecaster(self, engine: Engine | None, seed: int, horizon: int | None) -> Forecaster:
        members = [m.forecaster(engine, run_seed(seed, n, "member"), horizon) for n, m in enumerate(self.members)]
        return MixtureForecaster(self.space, members, np.log(self.weights))

    def signature(self) -> np.ndarray:
        return np.concatenate([member.signature() for member in self.members])

    @property
    def chain(self) -> Chain | None:
        chains = [member.chain for member in self.members]
        if None in chains:
            return None
        longest = max(chains, key=lambda chain: chain.order)
        return longest if all(map(longest.contains, chains)) else dataclasses.replace(longest, start=None)

    @property
    def reach(self) -> int:
        return max(member.reach for member in self.members)

    def covered(self, rounds: Rounds) -> np.ndarray:
        members = np.all([member.covered(rounds) for member in self._distinct_members()], axis=0)
        return members & super().covered(rounds)

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Forecaster | None) -> Fit:
        fits = [member.best_fit(rounds, covered, hints) for member in self._distinct_members()]
        paths = [fit.running for fit in fits if fit.running is not None]
        return Fit(
            max(fit.total for fit in fits),
            np.max(paths, axis=0) if len(paths) == len(fits) else None,
            next((fit.problem for fit in fits if fit.problem), None),
        )

    def redundancy(self, horizon: int) -> float:
        return max(m.redundancy(horizon) - math.log(w) for m, w in zip(self.members, self.weights, strict=True))

    def contains(self, truth: BaseFamily) -> bool:
        if any(member.contains(truth) for member in self.members):
            return True
        return isinstance(truth, Mixture) and all(map(self.contains, truth.members))

    def draw(self, seed: int, run: int) -> Law:
        # Seeded apart, so that a mixture inside a mixture makes a choice of its own.
        rng = run_generator(seed, run, "member drawn")
        return self.members[rng.choice(len(self.members), p=self.weights)].draw(int(rng.integers(2**62)), run)


def _common_space(spaces: list[Space]) -> Space:
    """Bare codes 0..S-1, as a user's model has, take the labels of the other members."""
    alphabets = [space for space in spaces if isinstance(space, Alphabet)]
    numbers = [space for space in spaces if isinstance(space, Numbers)]
    if not alphabets and len({space.whole for space in numbers}) == 1:
        return Numbers(numbers[0].whole, min(space.low for space in numbers), max(space.high for space in numbers))
    labelled = {space for space in alphabets if not space.is_range}
    if numbers or len(labelled) > 1 or len({space.size for space in alphabets}) > 1:
        raise ValueError("members takes families of the same outcomes: the same states in the same order.")
    return labelled.pop() if labelled else alphabets[0]


class MixtureForecaster(Forecaster):
    def __init__(self, space: Space, members: list[Forecaster], log_weights: np.ndarray) -> None:
        self.space, self.members = space, members
        self.log_prior = self.log_weights = log_weights
        self.block = min(member.block for member in members)

    def advance(self, rounds: Rounds) -> Forecast:
        forecasts = [member.advance(rounds) for member in self.members]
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
        return Health.of_members([member.health() for member in self.members])

    def points(self, program: Program) -> np.ndarray | None:
        return next((points for m in self.members if (points := m.points(program)) is not None), None)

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
