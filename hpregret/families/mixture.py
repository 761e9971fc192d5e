"""Mixtures of families or laws."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpregret import checks
from hpregret.combine.mixing import MixtureForecaster
from hpregret.combine.weights import Weights
from hpregret.core.forecaster import log_scores_of
from hpregret.engines import Engine, Exact, Forecaster, NaturalGradient
from hpregret.families.base import BaseFamily, Fit, Law
from hpregret.families.chains import ChainFamily
from hpregret.families.randomness import run_generator, run_seed
from hpregret.families.user import as_family
from hpregret.forecasts import Forecast
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.contexts import Chain
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet, Numbers, Shape, Space, Vectors

_MOST_SHOWN = 4


@dataclass(frozen=True, repr=False)
class Mixture(BaseFamily):
    """Weighs its members' forecasts by their prior weights and their past log scores.

    Args:
        members: Families or laws with the same outcomes.
        weights: A positive number for each member. By default they are equal.
        switching: Whether the best member may change. After its t-th scored round, counting from 0, the mixture then
            gives a share 1/(t + 2) of its weight back to the prior weights.

    >>> import hpregret as hp
    >>> hp.predict(hp.Mixture([hp.Markov(2, order=0), hp.Markov(2, order=1)]), [0, 1] * 10).next.action
    0
    """

    members: Any
    weights: Any = None
    switching: bool = False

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
        self._set(members=members, weights=tuple(weights.tolist()), switching=bool(self.switching))
        _common_space([member.space for member in members if member.chain is not None] or [Numbers(True)])

    def __repr__(self) -> str:
        if len(leaves := self.leaves) <= _MOST_SHOWN or not self.switching:
            return super().__repr__()
        kinds = " and ".join(dict.fromkeys(type(leaf).__name__ for leaf in leaves))
        return f"Mixture({len(leaves)} members of {kinds}, switching=True)"

    @property
    def space(self) -> Space:
        return _common_space([member.space for member in self.members])

    def bind(self, covariates: Arrays, length: int | None, shape: Shape | None = ()) -> "Mixture":
        return dataclasses.replace(self, members=[member.bind(covariates, length, shape) for member in self.members])

    @property
    def covariates(self) -> frozenset[str]:
        return frozenset().union(*(member.covariates for member in self.members))

    @property
    def labelled(self) -> dict[str, float]:
        quantities = {name for member in self.members for name in member.covariates - member.labelled.keys()}
        return {
            name: code for member in self.members for name, code in member.labelled.items() if name not in quantities
        }

    @property
    def leaves(self) -> list[BaseFamily]:
        """The members, with any mixtures among them opened out."""
        return [leaf for x in self.members for leaf in (x.leaves if isinstance(x, Mixture) else [x])]

    @property
    def steps_through_gaps(self) -> bool:
        return any(member.steps_through_gaps for member in self.members)

    @property
    def default_engine(self) -> Engine:  # type: ignore[override]
        """Each member runs on its own. This is the one for the largest."""
        each = [member.default_engine for member in self.members]
        return max(each, key=lambda own: (isinstance(own, NaturalGradient), not isinstance(own, Exact)))

    def masked(self, past: Callable[[], Rounds | None], rounds: Rounds) -> Rounds:
        for member in self.members:
            rounds = member.masked(past, rounds)
        return rounds

    def check(self, rounds: Rounds, room: int = 0, has_gaps: bool = False) -> None:
        for member in self._distinct_members():
            member.check(rounds, room, has_gaps)

    def _distinct_members(self) -> Iterable[BaseFamily]:
        """Chain families on the same contexts differ in their priors only."""
        return {m.chain if isinstance(m, ChainFamily) else id(m): m for m in self.leaves}.values()

    def forecaster(self, engine: Engine | None, seed: int, horizon: int | None) -> Forecaster:
        weights = Weights(np.array(self.weights), self.switching)
        if isinstance(engine, Exact | None) and (shared := self.members[0].together(self.members, weights)):
            return shared
        members = [m.forecaster(engine, run_seed(seed, n, "member"), horizon) for n, m in enumerate(self.members)]
        return MixtureForecaster(self.space, members, weights)

    def signature(self) -> np.ndarray:
        return np.concatenate([member.signature() for member in self.members])

    @property
    def chain(self) -> Chain | None:
        chains = [member.chain for member in self.members]
        if None in chains or len(given := {chain.given for chain in chains} - {None}) > 1:
            return None
        longest = dataclasses.replace(max(chains, key=lambda chain: chain.order), given=next(iter(given), None))
        return longest if all(map(longest.contains, chains)) else dataclasses.replace(longest, start=None)

    @property
    def reach(self) -> int:
        return max(member.reach for member in self.members)

    def covered(self, rounds: Rounds) -> np.ndarray:
        members = np.all([member.covered(rounds) for member in self._distinct_members()], axis=0)
        return members & super().covered(rounds)

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        fits = [member.best_fit(rounds, covered, hints) for member in self._distinct_members()]
        paths = [fit.running for fit in fits if fit.running is not None]
        return Fit(
            max(fit.total for fit in fits),
            np.max(paths, axis=0) if len(paths) == len(fits) else None,
            next((fit.problem for fit in fits if fit.problem), None),
            any(fit.is_searched for fit in fits),
        )

    @property
    def unchanging(self) -> "Mixture":
        return Mixture([member.unchanging for member in self.members], self.weights)

    def truths(
        self, rounds: Rounds, count: int, rng: np.random.Generator, hint: Forecaster | None
    ) -> Iterator[Forecast]:
        distinct = [x for number, x in enumerate(self.members) if x not in self.members[:number]]
        fitted = [member.forecaster(None, int(rng.integers(2**62)), len(rounds)) for member in distinct]
        weights = Weights(np.array([np.dot(self.weights, [x == own for x in self.members]) for own in distinct]), False)
        weights.follow(np.stack([log_scores_of(forecaster, rounds) for forecaster in fitted]))
        chosen = rng.choice(len(distinct), count, p=weights.now)
        streams = [x.truths(rounds, int((chosen == n).sum()), rng, fitted[n]) for n, x in enumerate(distinct)]
        for truth in (next(streams[number]) for number in chosen):
            truth.space = self.space
            yield truth

    def redundancy(self, horizon: int) -> float:
        staying = math.log(horizon + 1) if self.switching else 0
        return staying + max(
            m.redundancy(horizon) - math.log(w) for m, w in zip(self.members, self.weights, strict=True)
        )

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
    vectors = [space for space in spaces if isinstance(space, Vectors)]
    if len(vectors) == len(spaces) and len({space.size for space in vectors}) == 1:
        return dataclasses.replace(vectors[0], each=_common_space([space.each for space in vectors]))  # type: ignore[arg-type]
    alphabets = [space for space in spaces if isinstance(space, Alphabet)]
    numbers = [space for space in spaces if isinstance(space, Numbers)]
    if not (alphabets or vectors) and len({space.measure for space in numbers}) == 1:
        low, high = min(space.low for space in numbers), max(space.high for space in numbers)
        return dataclasses.replace(numbers[0], low=low, high=high)
    labelled = min(alphabets, key=lambda space: space.is_range, default=None)
    if numbers or vectors or labelled is None or not all(map(labelled.agrees_with, alphabets)):
        raise ValueError(
            "members takes families of the same outcomes: the same states in the same order, or numbers of one kind. "
            f"These have {' and '.join(dict.fromkeys(map(str, spaces)))}."
        )
    return labelled
