"""Sequential Monte Carlo over a growing data set (Chopin 2002)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret import checks
from hpregret.engines.contract import Forecaster, Source
from hpregret.engines.health import OUT_OF_REACH, TOO_VAGUE, Health
from hpregret.engines.moves import move
from hpregret.engines.noisy_moves import move_with_estimates
from hpregret.engines.particles import Particles
from hpregret.engines.reweighting import Cloud, Reweighting, Tempered, effective_size, resample
from hpregret.sequences.arrays import Arrays

_MOST_STAGES = 200
_DISAGREEMENT = 4.0


@dataclass(frozen=True, repr=False)
class SMC(Reweighting):
    """Weighted particles, resampled and moved when the weights wear out. The default where there is no closed form.

    A surprising outcome is taken in by stages. The moves of a stage stop once the particles have forgotten where they
    were. With latents for each round, there are a quarter as many particles, each with a filter of 4√`particles` paths.

    Args:
        particles: How many there are.
        threshold: A refresh comes when the weights' effective size falls to this share of their number.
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
            return Particles(replace(self, particles=max(self.particles // 4, 16)), target, seed, paths)
        return Particles(self, target, seed, max(paths // 8, 8))

    def refresh(self, cloud: Cloud, posterior: Tempered, key: Array) -> tuple[Cloud, Arrays]:
        def stage(loop: tuple[Cloud, Array, Arrays]) -> tuple[Cloud, Array, Arrays]:
            cloud, power, record = loop
            stages = record["stages"] + 1
            step = jnp.where(stages == _MOST_STAGES, 1 - power, _bearable_step(cloud, 1 - power))
            power, log_weights = jnp.where(step == 1 - power, 1, power + step), cloud.log_weights + step * cloud.pending
            resample_key, move_key = jax.random.split(jax.random.fold_in(key, stages))
            survivors, lead = _resampled_in_halves(resample_key, log_weights, cloud.lead)
            points, disagreement = cloud.particles[survivors], jnp.maximum(record["disagreement"], abs(lead))
            if posterior.process.is_estimate:
                carries, pending = jax.tree.map(lambda x: x[survivors], (cloud.carries, cloud.pending))
                cloud = cloud._replace(particles=points, carries=carries, pending=pending)
                walk = move_with_estimates(cloud, posterior, power, 2 * self.moves, move_key)
                cloud = cloud._replace(reread=cloud.reread + walk.steps.astype(int) * cloud.round)
            else:
                walk = move(points, cloud.carries, posterior, power, cloud.step_size, self.moves, move_key)
            cloud = cloud._replace(
                particles=walk.points,
                carries=walk.parts[2],
                pending=walk.parts[1],
                log_weights=jnp.full_like(log_weights, -jnp.log(self.particles)),
                step_size=walk.step_size,
                lead=jnp.where(abs(lead) < _DISAGREEMENT, lead, 0),
                log_evidence=cloud.log_evidence.at[1].add(jax.nn.logsumexp(log_weights)),
            )
            record = {
                "acceptance": walk.acceptances / jnp.maximum(walk.steps, 1),
                "moves": walk.steps,
                "correlation": walk.correlation,
            }
            return cloud, power, record | {"stages": stages, "disagreement": disagreement}

        blank = dict.fromkeys(("acceptance", "moves", "correlation", "disagreement"), jnp.zeros(())) | {
            "stages": jnp.array(0)
        }
        cloud, _, record = lax.while_loop(lambda loop: loop[1] < 1, stage, (cloud, jnp.zeros(()), blank))
        return cloud, record | {"ess": _worth_of_copies(cloud.particles)}

    def judge(self, health: Health, log_evidence: np.ndarray, rounds: int) -> None:
        refreshes, (scored, tempered) = health.refreshes, log_evidence
        health.tempered_log_evidence = float(tempered) if self.learning_rate == 1 else None
        if refreshes.empty:
            return
        if len(unreached := refreshes["position"][refreshes["stages"] >= _MOST_STAGES]):
            health.warnings = (OUT_OF_REACH.format(position=unreached.min()),)
        elif len(split := refreshes["position"][refreshes["disagreement"] >= _DISAGREEMENT]):
            health.warnings = (
                f"Two halves of SMC's particles explained the data differently, by over {_DISAGREEMENT:g} nats, at "
                f"position {split.min()}. The posterior has modes or corners that few particles find, so the forecasts "
                "may be poor. Raise particles, or narrow the prior.",
            )
        if self.learning_rate == 1 and abs(scored - tempered) > 1:
            health.notes = (
                f"The log scores sum to {scored:.1f}, and SMC's tempered estimate of the evidence is {tempered:.1f}. "
                + TOO_VAGUE.format(position=refreshes["position"][refreshes["stages"].idxmax()]),
            )


def _resampled_in_halves(key: Array, log_weights: Array, lead: Array) -> tuple[Array, Array]:
    """Each half keeps to itself, so that it checks the other. Once they disagree, the better takes over."""
    half = len(log_weights) // 2
    totals = jnp.stack([jax.nn.logsumexp(own) - jnp.log(len(own)) for own in (log_weights[:half], log_weights[half:])])
    lead += totals[0] - totals[1]
    evened = log_weights - jnp.where(jnp.arange(len(log_weights)) < half, totals[0], totals[1])
    return resample(key, jnp.where(abs(lead) < _DISAGREEMENT, evened, log_weights), len(log_weights)), lead


def _bearable_step(cloud: Cloud, remaining: Array) -> Array:
    """How much of what is pending the weights can take in, and keep half of their effective size."""
    wanted = effective_size(jnp.where(jnp.isfinite(cloud.pending), cloud.log_weights, -jnp.inf)) / 2

    def is_bearable(log_step: Array) -> Array:
        return effective_size(cloud.log_weights + jnp.exp(log_step) * cloud.pending) >= wanted

    def halve(_: Array, ends: Array) -> Array:
        return ends.at[1 - is_bearable(ends.mean())].set(ends.mean())

    def search() -> Array:
        return jnp.exp(lax.fori_loop(0, 16, halve, jnp.array([-700, jnp.log(remaining)]))[0])

    return lax.cond(is_bearable(jnp.log(remaining)), lambda: remaining, search)


def _worth_of_copies(points: Array) -> Array:
    """The effective size of equally weighted points, of which some are the same."""
    ordered = jnp.sort(points.sum(axis=1))
    copies = jnp.zeros(len(points)).at[jnp.cumsum(jnp.diff(ordered, prepend=ordered[0]) != 0)].add(1)
    return len(points) ** 2 / (copies @ copies)
