"""A `Forecaster` holds what has been learned, and takes rounds a block at a time. An `Engine` makes one."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from hpregret.adapter.program import Program
from hpregret.core.health import Health
from hpregret.core.jobs import Job, run, run_together
from hpregret.display import Settings
from hpregret.forecasts import Prospect
from hpregret.limits import MAX_PARAMETERS, check_size
from hpregret.processes.derived import derived_draws
from hpregret.processes.target import Target
from hpregret.progress import Advance, progress
from hpregret.sequences.arrays import Arrays, joined
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds

# Chains and draws where the posterior can be drawn from directly.
DRAWS = (4, 250)
# What a caller wants of the rounds: nothing; only the log scores and what a run keeps; whole forecasts; or paths too.
Use = Literal["nothing", "scores", "forecasts", "paths"]


class Posterior(NamedTuple):
    """Draws, sampler statistics and each learned round's log-likelihood, with leading axes (chain, draw)."""

    draws: Arrays
    statistics: Arrays
    log_likelihood: Mapping[str, np.ndarray] = {}

    def completed(self, target: Target) -> "Posterior":
        sites, log_likelihood = derived_draws(target, self.draws)
        return Posterior(self.draws | sites, self.statistics, log_likelihood)


class Advanced(NamedTuple):
    """The forecasts of a block's rounds, if it has any, and those from the cutoffs, if any were asked for."""

    forecast: Any
    prospect: Any = None


class Forecaster(ABC):
    # How many rounds it likes at once.
    block: int
    # Whether this is the family's own mixture, with no approximation. Only then does its redundancy hold.
    is_exact = False
    # Whether each step's own distribution has a closed form, so that it takes no paths. The first is then as `peek`'s.
    has_marginals = False

    @abstractmethod
    def job(self, rounds: Rounds, futures: Futures | None = None) -> Job[Advanced]:
        """Forecast each round from the cross-sections before its own, and learn from them all.

        With `futures`, also forecast several steps from each cutoff, with what is known just before its row.
        """

    def advance(self, rounds: Rounds) -> Any:
        return run(self.job(rounds)).forecast

    def absorb(self, rounds: Rounds, start: Arrays | None, advance: Advance) -> Job[None]:
        """Learn its very first rounds, of which no forecast is wanted. A sampler does so in one fit.

        `start` has draws of the parameters, by name, that say where such a fit may begin.
        """
        order = self.order(rounds)
        for block in (rounds if order is None else rounds.in_turn()[order]).in_blocks(self.block):
            yield from self.job(block)
            advance(len(block))

    @abstractmethod
    def peek(self, rounds: Rounds) -> Any:
        """Forecast a single round, and learn nothing."""

    def expect(self, rounds: Rounds, use: Use = "forecasts") -> None:  # noqa: B027
        """A whole sequence is about to come, in blocks. Only its groups may be looked at."""

    def order(self, rounds: Rounds) -> np.ndarray | None:
        """A quicker order in which to be given these rounds, if its groups have nothing in common."""
        return None

    def width(self, rounds: Rounds) -> int:
        """About how many numbers it works on side by side, given these rounds. Only wide work suits a GPU."""
        return 1

    @abstractmethod
    def saved(self) -> Arrays:
        """All that `restore` needs to make a new forecaster carry on identically."""

    @abstractmethod
    def restore(self, state: Arrays) -> None: ...

    @abstractmethod
    def posterior(self, rng: np.random.Generator) -> Posterior: ...

    @property
    def is_bayesian(self) -> bool:
        """Whether `posterior` draws from the family's own posterior, but for the error of sampling."""
        return self.is_exact

    def points(self, program: Program) -> list[np.ndarray]:
        """Sets of likely parameters, as unconstrained points of this program, if the forecaster has any."""
        return []

    def member_weights(self) -> np.ndarray:
        """For a mixture, the weight of each member, with any mixtures among them opened out."""
        return np.ones(1)

    @property
    def failures(self) -> Mapping[int, str]:
        """Why each of the groups that get no more forecasts was given up."""
        return {}

    def audit(self, is_last: bool) -> Job[None]:
        """Any check that takes a second engine, for `health` to report. Before the last, only a few are made."""
        yield from ()

    def health(self) -> Health:
        return Health("Exact" if self.is_exact else type(self).__name__)

    def health_so_far(self) -> Health | None:
        """What is known while more rounds are to come, or None if nothing is new. It is cheap to ask every round."""
        return None


class HostForecaster(Forecaster):
    """One whose tables grow with the data, and so stay on the host. It makes its own calls to the device."""

    @abstractmethod
    def advance(self, rounds: Rounds) -> Any: ...

    @abstractmethod
    def ahead(self, futures: Futures) -> Prospect:
        """From cutoffs that have seen all that has been learned."""

    @abstractmethod
    def advance_looking(self, rounds: Rounds, futures: Futures, rows: np.ndarray) -> tuple[Any, Prospect]:
        """For cutoffs that come just before these rows of the rounds, of which the first is 0."""

    def job(self, rounds: Rounds, futures: Futures | None = None) -> Job[Advanced]:
        yield from ()
        if futures is None:
            return Advanced(self.advance(rounds))
        rows, parts = futures.rows, []
        if first := int(rows[0]):
            parts.append(Advanced(self.advance(rounds[:first])))
        if (within := rows < len(rounds)).any():
            parts.append(Advanced(*self.advance_looking(rounds[first:], futures[within], rows[within] - first)))
        if not within.all():
            parts.append(Advanced(None, self.ahead(futures[~within])))
        return in_turn(parts)


def in_turn(parts: Sequence[Advanced]) -> Advanced:
    forecasts, prospects = ([x for x in column if x is not None] for column in zip(*parts, strict=True))
    return Advanced(in_sequence(forecasts) if forecasts else None, Prospect.joined(prospects) if prospects else None)


def in_sequence(forecasts: Sequence[Any]) -> Any:
    """Forecasts end to end, with their scores in turn."""
    if len(forecasts) == 1:
        return forecasts[0]
    whole = forecasts[0].joined(forecasts)
    whole.latents = joined([dict(own.latents) for own in forecasts])
    for name, like in next((own.worked_out for own in forecasts if own.worked_out), {}).items():
        each = [own.worked_out.get(name, np.full(len(own), np.nan, like.dtype)) for own in forecasts]
        whole.worked_out = {**whole.worked_out, name: np.concatenate(each)}
    if any(own.scores_in_turn is not None for own in forecasts):
        each = [np.full(len(own), np.nan) if own.scores_in_turn is None else own.scores_in_turn for own in forecasts]
        whole.scores_in_turn = np.concatenate(each)
    return whole


def through(
    forecasters: Sequence[Forecaster], sequences: Sequence[Rounds]
) -> Iterator[tuple[tuple[Rounds, ...], list]]:
    """Take each forecaster through its own sequence, all in one batch. Yields each block's rounds and forecasts."""
    size = forecasters[0].block
    for blocks in zip(*(rounds.in_blocks(size) for rounds in sequences), strict=True):
        jobs = [forecaster.job(block) for forecaster, block in zip(forecasters, blocks, strict=True)]
        yield blocks, [found.forecast for found in run_together(jobs)]


def blocks_of(forecaster: Forecaster, rounds: Rounds) -> Iterator[tuple[Rounds, Any]]:
    """`through` for one forecaster."""
    return ((blocks[0], forecasts[0]) for blocks, forecasts in through([forecaster], [rounds]))


def learn(forecaster: Forecaster, rounds: Rounds) -> None:
    """Keep no forecasts."""
    deque(blocks_of(forecaster, rounds), maxlen=0)


def absorb(forecaster: Forecaster, rounds: Rounds, start: Arrays | None = None) -> None:
    with progress("Learning", len(rounds)) as advance:
        run(forecaster.absorb(rounds, start, advance))


def forecasts_of(forecasters: Sequence[Forecaster], rounds: Rounds) -> list[Any]:
    """Several new forecasters' forecasts of one whole sequence."""
    for forecaster in forecasters:
        forecaster.expect(rounds)
    by_block = [forecasts for _, forecasts in through(forecasters, [rounds] * len(forecasters))]
    return [own[0].joined(own) for own in zip(*by_block, strict=True)]


def log_scores_of(forecaster: Forecaster, rounds: Rounds) -> np.ndarray:
    """For a new forecaster: learn a whole sequence, one round after another, and keep only its scores."""
    forecaster.expect(rounds := rounds.in_turn())
    return np.concatenate([forecast.log_density(own.outcomes) for own, forecast in blocks_of(forecaster, rounds)])


def final_health(forecaster: Forecaster) -> Health:
    run(forecaster.audit(is_last=True))
    return forecaster.health()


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
