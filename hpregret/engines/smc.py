"""Sequential Monte Carlo over a growing data set (Chopin 2002)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret import checks
from hpregret.core.forecaster import Forecaster, Source
from hpregret.core.health import (
    COLLAPSED,
    FEW_PATHS,
    LEAST_VARIANCE,
    MODES,
    MOST_SHORTFALL,
    OUT_OF_REACH,
    TOO_VAGUE,
    UNMIXED,
    Health,
    few_particles,
    in_nats,
)
from hpregret.engines.moves import MIXED, move
from hpregret.engines.noisy_moves import move_with_estimates
from hpregret.engines.particles import Sampler
from hpregret.engines.reweighting import Particles, Progress, Reweighting, Tempered
from hpregret.filters.resampling import systematic
from hpregret.sequences.arrays import Arrays

_MOST_STAGES, _MOST_TRIES = 200, 19
_DISAGREEMENT = 4.0
# A resampling errs in the covariance by about parameters²/particles nats, and moves that do not mix leave that
# error in. At these sums of it, a run is audited; warns unless the audit clears it; and warns at once.
_DOUBTFUL, _LIKELY, _COLLAPSED = 3.0, 10.0, 30.0
# From this many parameters on, the tempered estimate of the evidence may itself be nats too low.
MANY_PARAMETERS = 8
# The variance that a round adds, on average, to a particle filter's estimate of the log-likelihood. Over the first it
# explains a shortfall, and over the second it is a warning by itself.
_MUCH_NOISE, _MOST_NOISE = 0.05, 0.25
# The noise of fewer rounds is averaged over this many, since a vague first state spoils only the first few.
_SHORT_RUN = 50


@dataclass(frozen=True, repr=False)
class SMC(Reweighting):
    """Weighted particles, resampled and moved when their ESS is low. The default where there is no closed form.

    A surprising outcome is taken in by stages. The moves of a stage stop once the particles have forgotten where they
    were. With latents for each round, there are a quarter as many particles, each with a filter of 4√`particles` paths.

    Args:
        particles: How many there are.
        threshold: They are resampled and moved when the weights' effective size falls to this share of their number.
        moves: The most moves in a stage, each worth about eight gradients of the model.
        learning_rate: The power to which the likelihood is raised.

    >>> import hpregret as hp
    >>> hp.Learner(hp.HiddenMarkov(2, hidden=2), engine=hp.SMC(particles=256)).engine
    SMC(particles=256, threshold=0.5, moves=6, learning_rate=1)
    """

    records: ClassVar[Mapping[str, type]] = {
        "acceptance": float,
        "moves": int,
        "correlation": float,
        "ess": float,
        "stages": int,
        "disagreement": float,
        "unmixed": float,
    }

    particles: int = 1024
    threshold: float = 0.5
    moves: int = 6
    learning_rate: float = 1.0

    def __post_init__(self) -> None:
        self._set(
            particles=checks.whole_number("particles", self.particles, 16, 2**20),
            threshold=checks.fraction("threshold", self.threshold),
            moves=checks.whole_number("moves", self.moves, 1),
            learning_rate=checks.positive("learning_rate", self.learning_rate),
        )

    @property
    def shape(self) -> tuple[int, int]:
        # Particles are one population, not several chains, so they get no R-hat that would flatter them.
        return 1, self.particles

    def start(self, source: Source, seed: int, horizon: int | None) -> Forecaster:
        """Where latents are sampled, the work goes into their paths rather than into the parameters."""
        target, paths = source.target(horizon), 4 * math.isqrt(self.particles)
        if target.program.is_sampled:
            return Sampler(replace(self, particles=max(self.particles // 4, 16)), target, seed, paths)
        return Sampler(self, target, seed, max(paths // 8, 8))

    def refresh(self, state: Particles, posterior: Tempered, key: Array) -> tuple[Particles, Arrays]:
        def stage(loop: tuple[Particles, Array, Arrays]) -> tuple[Particles, Array, Arrays]:
            state, power, record = loop
            stages = record["stages"] + 1
            tempering = _tempering(state, 1 - power, takes_all=stages == _MOST_STAGES)
            power = jnp.where(tempering.step == 1 - power, 1, power + tempering.step)
            resample_key, move_key = jax.random.split(jax.random.fold_in(key, stages))
            survivors, lead = _resampled_in_halves(resample_key, tempering.weights, state.lead)
            state = state._replace(particles=state.particles[survivors])
            if posterior.process.is_estimate:
                carries, pending = jax.tree.map(lambda x: x[survivors], (state.carries, state.pending))
                state = state._replace(carries=carries, pending=pending)
                walk = move_with_estimates(state, posterior, power, 2 * self.moves, move_key)
                state = state._replace(reread=state.reread + walk.moves * state.round)
            else:
                walk = move(state, posterior, power, self.moves, move_key)
            state = state._replace(
                particles=walk.points,
                carries=walk.parts.carries,
                pending=walk.parts.pending,
                log_weights=jnp.full_like(state.log_weights, -math.log(self.particles)),
                step_size=walk.step_size,
                lead=jnp.where(abs(lead) < _DISAGREEMENT, lead, 0),
                log_evidence=state.log_evidence + jnp.where(np.array([False, True]), tempering.log_total, 0),
            )
            record = {
                "acceptance": walk.acceptances / jnp.maximum(walk.moves, 1),
                "moves": walk.moves,
                "correlation": walk.correlation,
                "unmixed": record["unmixed"] + jnp.where(walk.correlation < MIXED, 0, walk.correlation**2),
                "stages": stages,
                "disagreement": jnp.maximum(record["disagreement"], abs(lead)),
            }
            return state, power, record

        blank: Arrays = {name: np.zeros((), kind) for name, kind in self.records.items() if name != "ess"}
        state, _, record = lax.while_loop(lambda loop: loop[1] < 1, stage, (state, jnp.zeros(()), blank))
        return state, record | {"ess": _worth_of_copies(state.particles)}

    def judge(self, health: Health, progress: Progress) -> None:
        refreshes, scored, tempered = health.records, progress.scored, progress.tempered
        health.tempered_log_evidence = tempered if self.learning_rate == 1 else None
        if not refreshes:
            return
        self._diagnose(health, progress)
        if self.learning_rate == 1 and abs(scored - tempered) > 1:
            note = f"The log scores sum to {scored:.1f}, and SMC's tempered estimate of the evidence is {tempered:.1f}."
            if scored < tempered and not {"collapse", "unmixed", "few paths"} & set(health.causes):
                note += " " + TOO_VAGUE.format(position=refreshes["position"][refreshes["stages"].argmax()])
            health.notes = (note,)

    def _diagnose(self, health: Health, progress: Progress) -> None:
        """One fault sets off the signs of others, so only the one at the root is named."""
        refreshes, parameters, is_estimate = health.records, progress.parameters, progress.noise is not None
        errors = refreshes["unmixed"].cumsum() * parameters**2 / self.particles
        error, noise = errors[-1], (progress.noise or 0) / max(progress.rounds, _SHORT_RUN)
        unreached = refreshes["position"][
            (refreshes["stages"] >= _MOST_STAGES) & (np.append(0, errors[:-1]) < _COLLAPSED)
        ]
        split = refreshes["position"][refreshes["disagreement"] >= _DISAGREEMENT]
        is_collapsed = is_estimate and error >= _COLLAPSED
        if len(unreached):
            return health.add_warning("out of reach", OUT_OF_REACH.format(position=unreached.min()))
        if noise > _MOST_NOISE and not (is_collapsed and parameters >= MANY_PARAMETERS):
            return health.add_warning("few paths", FEW_PATHS)

        # What the forecasts lost for want of particles near the outcomes, and the variance that this has by chance.
        missed = progress.tempered - progress.scored if progress.has_scores else math.nan
        variance = (1 / refreshes["ess_before"]).sum() if parameters >= MANY_PARAMETERS and math.isfinite(missed) else 0
        shortfall, doubt = missed if missed > 0 else 0, max(error / _DOUBTFUL, variance / LEAST_VARIANCE)
        if noise > _MUCH_NOISE:
            doubt = max(doubt, noise / _MUCH_NOISE * max(progress.rounds / _SHORT_RUN, 1))
        if doubt >= 1 and not is_collapsed:
            audited, is_close = progress.audit(doubt)
            shortfall, is_collapsed = max(shortfall, audited), is_estimate and error >= _LIKELY and not is_close
            # Unmixed halves creep over the line by chance, and a close audit knows better. A lost mode is a leap.
            if is_estimate and is_close and error >= _DOUBTFUL and refreshes["disagreement"].max() < _DISAGREEMENT + 1:
                split = split[:0]
        if not (is_collapsed or len(split) or shortfall > MOST_SHORTFALL):
            return None

        cost = "The forecasts may be far from the exact mixture's."
        if shortfall > MOST_SHORTFALL and not is_collapsed:
            cost = f"The forecasts have scored {in_nats(shortfall)} below the exact mixture's."
        is_missed = missed > max(shortfall, MOST_SHORTFALL) / 2
        is_to_blame = is_estimate and error >= (_LIKELY if is_missed else _DOUBTFUL)
        if noise > _MUCH_NOISE and not is_to_blame:
            return health.add_warning("few paths", FEW_PATHS)
        # Halves that are resampled often and seldom mixed drift apart, whatever the posterior's shape.
        drift = (
            refreshes["unmixed"][refreshes["position"] <= split.min()].sum() * 8 / self.particles if len(split) else 0
        )
        if is_to_blame or (is_estimate and drift >= 1):
            return health.add_warning("collapse", COLLAPSED.format(parameters=parameters, cost=cost))
        if error >= _LIKELY or (error >= _DOUBTFUL and not is_missed):
            return health.add_warning("unmixed", UNMIXED.format(parameters=parameters, cost=cost))
        # Halves also part by chance, where outcomes leave the weights on a few particles.
        if len(split) and not (variance >= _DISAGREEMENT / 4 and shortfall > MOST_SHORTFALL):
            return health.add_warning("modes", MODES.format(nats=_DISAGREEMENT, position=split.min()))
        message = few_particles(shortfall, "particles")
        return health.add_warning("few particles", message)


def _resampled_in_halves(key: Array, weights: Array, lead: Array) -> tuple[Array, Array]:
    """Each half keeps to itself, so that it checks the other. Once they disagree, the better takes over."""
    count, half = len(weights), len(weights) // 2
    first, second = (jnp.maximum(own.mean(), 1e-300) for own in (weights[:half], weights[half:]))
    lead += jnp.log(first / second)
    scales = jnp.where(abs(lead) < _DISAGREEMENT, jnp.where(jnp.arange(count) < half, first, second), 1)
    return systematic(weights / scales, jax.random.uniform(key), count), lead


class _Tempering(NamedTuple):
    """A search for the next step in the power. The weights, whose largest is 1, are those of the step last tried."""

    step: Array
    weights: Array
    log_total: Array
    log_low: Array
    log_high: Array
    wanted: Array
    tries: Array


def _tempering(state: Particles, remaining: Array, takes_all: Array) -> _Tempering:
    """As much of what is pending as the weights can take in, and keep half of their effective size.

    BlackJAX's search takes 0.1 s to import, and would have the weights compiled in four places.
    """

    def tried(search: _Tempering) -> _Tempering:
        # The first try is so small that it only rules out the impossible. The second is all, and the last the answer.
        tries, low, high = search.tries, search.log_low, search.log_high
        log_step = jnp.where((tries == 0) | (tries == _MOST_TRIES - 1), low, (low + high) / 2)
        step = jnp.where(tries == 1, remaining, jnp.exp(log_step))
        log_weights = state.log_weights + step * state.pending
        weights = jnp.exp(log_weights - (peak := log_weights.max()))
        size = weights.sum() ** 2 / (weights * weights).sum()
        is_bearable, halves = takes_all | (size >= search.wanted), tries > 1
        return _Tempering(
            step,
            weights,
            peak + jnp.log(weights.sum()),
            jnp.where(halves & is_bearable, log_step, low),
            jnp.where(halves & ~is_bearable, log_step, high),
            jnp.where(tries == 0, size / 2, search.wanted),
            jnp.where((tries == 1) & is_bearable, _MOST_TRIES, tries + 1),
        )

    zero = jnp.zeros(())
    start = _Tempering(zero, state.pending, zero, zero - 700, jnp.log(remaining), zero, jnp.zeros((), int))
    return lax.while_loop(lambda search: search.tries < _MOST_TRIES, tried, start)


def _worth_of_copies(points: Array) -> Array:
    """The effective size of equally weighted points, of which some are the same. It is counted for 128 or so."""
    own = points[:, 0]
    some = own[:: max(len(own) // 128, 1)]
    return len(own) * len(some) / jnp.sum(some[:, None] == own, dtype=float)
