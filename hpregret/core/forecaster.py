"""The contract between families, engines and the drivers that run them."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from hpregret.adapter.program import Program
from hpregret.core.health import Health
from hpregret.display import Settings
from hpregret.forecasts import Prospect
from hpregret.limits import MAX_PARAMETERS, check_size
from hpregret.processes.derived import derived_draws
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays, in_batches, joined
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds

# Chains and draws where the posterior can be drawn from directly.
DRAWS = (4, 250)


class Posterior(NamedTuple):
    """Draws, sampler statistics and each learned round's log-likelihood, with leading axes (chain, draw)."""

    draws: Arrays
    statistics: Arrays
    log_likelihood: Mapping[str, np.ndarray] = {}

    def completed(self, target: Target) -> "Posterior":
        sites, log_likelihood = derived_draws(target, self.draws)
        return Posterior(self.draws | sites, self.statistics, log_likelihood)


class Forecaster(ABC):
    """An engine bound to a family. It holds what has been learned; the kernels that it calls are pure."""

    # How many rounds `advance` likes at once.
    block: int
    # Whether this is the family's own mixture, with no approximation. Only then does its redundancy hold.
    is_exact = False
    # Whether `health` may run a second engine as a check. A study lets only its first run do so.
    is_audited = False
    # Whether `advance` forecasts all the rounds of a cross-section before it learns from any.
    takes_sections = False

    @abstractmethod
    def advance(self, rounds: Rounds) -> Any:
        """Forecast each round from the rounds before it, and learn from them all."""

    def play(self, rounds: Rounds) -> Any:
        """`advance` for whole cross-sections, in which no forecast sees another group's outcome."""
        if self.takes_sections or not rounds.has_simultaneous:
            return self.advance(rounds)
        forecasts, in_turn = list[Any](), list[Any]()
        for section in map(Rounds.in_turn, rounds.in_blocks(1)):
            for row, group in enumerate(section.groups):
                own = self
                if len(earlier := section[np.flatnonzero(section.groups[:row] == group)]):
                    own = copy.deepcopy(self)
                    own.advance(earlier)
                forecasts.append(own.peek(section[row : row + 1]))
            in_turn += map(self.advance, section.in_blocks(self.block))
        forecast = in_sequence(forecasts)
        forecast.scores_in_turn = in_sequence(in_turn).log_density(rounds.outcomes)
        forecast.latents = joined([dict(own.latents) for own in in_turn])
        return forecast

    def expect(self, rounds: Rounds) -> None:  # noqa: B027
        """A whole sequence is about to come, in blocks. Only its groups may be looked at."""

    def log_scores(self, rounds: Rounds) -> np.ndarray:
        """For a new forecaster: learn a whole sequence, one round after another, and keep only its scores."""
        self.expect(rounds := rounds.in_turn())
        return np.concatenate([self.advance(own).log_density(own.outcomes) for own in rounds.in_blocks(self.block)])

    @property
    def batch_key(self) -> Hashable:
        """Forecasters with the same key, that have seen as many rounds, can advance together."""
        return type(self)

    @classmethod
    def advance_all(cls, batch: Sequence[Self], rounds: Sequence[Rounds]) -> list[Any]:
        return [each.advance(own) for each, own in zip(batch, rounds, strict=True)]

    @abstractmethod
    def peek(self, rounds: Rounds) -> Any:
        """Forecast a single round, and learn nothing."""

    def ahead(self, futures: Futures) -> Prospect:
        """Forecast several steps of each of some groups, with all that has been learned, or after a `peek`."""
        raise ValueError(f"{type(self).__name__} has no `ahead`, so it forecasts one step only.")

    def will_look_ahead(self) -> None:  # noqa: B027
        """Rounds are about to come through `advance_looking`."""

    def advance_looking(self, rounds: Rounds, futures: Futures, rows: np.ndarray) -> tuple[Any, Prospect]:
        """`play`, and `ahead` for each cutoff just before its row of the rounds. The first of those rows is 0."""
        forecasts, prospects = [], []
        for start, stop in itertools.pairwise([*np.unique(rows), len(rounds)]):
            prospects.append(self.ahead(futures[rows == start]))
            forecasts.append(self.play(rounds[start:stop]))
        return in_sequence(forecasts), Prospect.joined(prospects)

    def member_weights(self) -> np.ndarray:
        """For a mixture, the weight of each member, with any mixtures among them opened out."""
        return np.ones(1)

    @abstractmethod
    def posterior(self, rng: np.random.Generator) -> Posterior: ...

    @abstractmethod
    def saved(self) -> Arrays:
        """All that `restore` needs to make a new forecaster carry on identically."""

    @abstractmethod
    def restore(self, state: Arrays) -> None: ...

    def health(self) -> Health:
        return Health("Exact" if self.is_exact else type(self).__name__)

    def health_so_far(self) -> Health | None:
        """What is known while more rounds are to come, or None if nothing is new. It is cheap to ask every round."""
        return None

    @property
    def is_bayesian(self) -> bool:
        """Whether `posterior` draws from the family's own posterior, but for the error of sampling."""
        return self.is_exact

    def points(self, program: Program) -> list[np.ndarray]:
        """Sets of likely parameters, as unconstrained points of this program, if the forecaster has any."""
        return []


def in_sequence(forecasts: Sequence[Any]) -> Any:
    """Forecasts end to end, with their scores in turn."""
    whole = forecasts[0].joined(forecasts)
    if any(own.scores_in_turn is not None for own in forecasts):
        each = [np.full(len(own), np.nan) if own.scores_in_turn is None else own.scores_in_turn for own in forecasts]
        whole.scores_in_turn = np.concatenate(each)
    return whole


def advance_together(forecasters: Sequence[Forecaster], rounds: Sequence[Rounds]) -> list[Any]:
    """`advance` for several runs, each with as many rounds, in as few calls to the device as their kinds allow."""
    return in_batches(
        list(zip(forecasters, rounds, strict=True)),
        lambda pair: pair[0].batch_key,
        lambda pairs: pairs[0][0].advance_all(*zip(*pairs, strict=True)),
    )


def forecasts_of(forecasters: Sequence[Forecaster], rounds: Rounds) -> list[Any]:
    """Several new forecasters' forecasts of one whole sequence."""
    for forecaster in forecasters:
        forecaster.expect(rounds)
    blocks = [advance_together(forecasters, [own] * len(forecasters)) for own in rounds.in_blocks(forecasters[0].block)]
    return [own[0].joined(own) for own in zip(*blocks, strict=True)]


class Source(Protocol):
    """What an engine can ask of a family."""

    def exact(self, horizon: int | None) -> Forecaster: ...

    def target(self, horizon: int | None) -> Target: ...


class Engine(Settings, ABC):
    @abstractmethod
    def start(self, source: Source, seed: int, horizon: int | None) -> Forecaster:
        """A forecaster that has seen nothing. `horizon` sizes its padding, and is None for a live stream."""


def check_dimension(parameters: int) -> None:
    remedy = "Use a smaller model, or hp.Exact() where there is a closed form."
    check_size(parameters, MAX_PARAMETERS, "For an engine other than Exact, this model's parameter vector", remedy)
