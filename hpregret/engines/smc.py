"""Sequential Monte Carlo over a growing data set (Chopin 2002), with Hamiltonian moves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from hpregret import checks
from hpregret.engines.contract import Engine, Forecaster, Posterior, Source
from hpregret.engines.health import Health
from hpregret.engines.reweighting import NoSupportError, Reweighting, effective_size, resample, spread, stretched
from hpregret.sequences.arrays import Arrays
from hpregret.targets.program import Program, over_points, weighted_sum
from hpregret.targets.target import History, Target

_MOST_STAGES = 200
_MOST_LEAPS = 8
_TRAJECTORY = 1.5
_ACCEPTANCE = 0.75
# Moves stop once no parameter is more correlated than this with where it began.
_MIXED = 0.3


@dataclass(frozen=True, repr=False)
class SMC(Engine):
    """Weighted particles, resampled and moved when their effective size falls to `threshold` of their number.

    A surprising outcome is taken in by stages. Each stage makes up to `moves` Hamiltonian moves, and
    stops early once the particles have forgotten where they were. `learning_rate` tempers the likelihood.
    """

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

    def start(self, source: Source, seed: int, horizon: int | None) -> Forecaster:
        return _Particles(self, source.target(horizon), seed)


class _Particles(Reweighting):
    def __init__(self, engine: SMC, target: Target, seed: int) -> None:
        target.staged = True
        super().__init__(target, engine.particles, seed, engine.learning_rate, engine.threshold)
        self.moves = engine.moves

    def refresh(self, history: History, increments: np.ndarray | None, rng: np.random.Generator) -> dict[str, float]:
        pending = history.weights.copy()
        if increments is not None:
            pending[np.arange(len(pending)) != history.last] = 0
        evaluate = self.target.program.compiled(_evaluate)

        def density(points: np.ndarray, power: float) -> tuple[np.ndarray, ...]:
            (values, still_due), gradients = jax.device_get(
                evaluate(points, history.data, history.weights - (1 - power) * pending, pending)
            )
            return _finite_or(values, -np.inf), _finite_or(gradients, 0), _finite_or(still_due, -np.inf)

        if increments is None:
            increments = density(self.particles, 0)[2]
        power, stages = 0.0, 0
        while power < 1:
            stages += 1
            step = 1 - power if stages == _MOST_STAGES else self._bearable_step(increments, 1 - power)
            power = 1.0 if step == 1 - power else power + step
            log_weights = self.log_weights + step * increments
            self.log_evidence[1] += logsumexp(log_weights)
            self.particles = self.particles[resample(log_weights, self.count, rng)]
            self.log_weights = np.full(self.count, -np.log(self.count))
            increments, record = self._move(lambda points, power=power: density(points, power), rng)
        copies = np.unique(self.particles.sum(axis=1), return_counts=True)[1]
        return record | {"ess": self.count**2 / float(copies @ copies), "stages": stages}

    def _bearable_step(self, increments: np.ndarray, remaining: float) -> float:
        """How much of an outcome the weights can take in and keep half of their effective size."""
        possible = np.where(np.isfinite(increments), self.log_weights, -np.inf)
        if not np.isfinite(possible.max()):
            raise NoSupportError
        wanted = effective_size(possible) / 2

        def surplus(log_step: float) -> float:
            return effective_size(self.log_weights + np.exp(log_step) * increments) - wanted

        if surplus(np.log(remaining)) >= 0:
            return remaining
        return np.exp(brentq(surplus, -700, np.log(remaining), xtol=0.01)) if surplus(-700) > 0 else np.exp(-700)

    def _move(self, density: Callable, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, float]]:
        """Hamiltonian moves, in coordinates that the particles' own covariance makes round."""
        origin, factor = self.particles, spread(self.particles)
        current, rates = (origin, *density(origin)), []
        for _ in range(self.moves):
            # Steps of many sizes let particles in a narrow part of the posterior move too.
            steps = self.step_size * np.exp(rng.uniform(-0.7, 0.3, (self.count, 1)))
            momentum = rng.standard_normal(origin.shape)
            proposal, log_ratio = current, 0.5 * np.sum(momentum**2, axis=1) - current[1]
            with np.errstate(all="ignore"):
                for _ in range(min(int(np.ceil(_TRAJECTORY / self.step_size)), _MOST_LEAPS)):
                    momentum = momentum + steps / 2 * stretched(factor.T, proposal[2])
                    points = proposal[0] + steps * stretched(factor, momentum)
                    proposal = (points, *density(points))
                    momentum = momentum + steps / 2 * stretched(factor.T, proposal[2])
                log_ratio += proposal[1] - 0.5 * np.sum(momentum**2, axis=1)
                accepted = np.log(rng.random(self.count)) < log_ratio
            current = tuple(np.where(accepted, new.T, old.T).T for new, old in zip(proposal, current, strict=True))
            rates.append(accepted.mean())
            self.step_size = float(np.clip(self.step_size * np.exp(2 * (rates[-1] - _ACCEPTANCE)), 1e-6, 1.0))
            correlation = _correlation(origin, current[0])
            if correlation < _MIXED and np.prod(1 - np.array(rates)) < 0.1:
                break
        self.particles = current[0]
        return current[3], {"acceptance": np.mean(rates), "moves": len(rates), "correlation": correlation}

    def draws(self) -> Posterior:
        # Particles are one population, not several chains, so they get no R-hat that would flatter them.
        shuffled = np.random.default_rng(self.seed).permutation(self.particles)
        return Posterior({name: values[None] for name, values in self.target.program.constrain(shuffled).items()}, {})

    def health(self) -> Health:
        refreshes, (scored, tempered) = self.refreshes(), self.log_evidence
        health = Health("SMC", refreshes, tempered_log_evidence=float(tempered) if self.learning_rate == 1 else None)
        if len(refreshes) and (refreshes["ess"].min() < self.count / 4 or refreshes["stages"].max() >= _MOST_STAGES):
            worst = refreshes.loc[refreshes["ess"].idxmin()]
            health.warnings = (
                f"SMC's particles barely moved at position {worst['position']:.0f}: they were worth "
                f"{worst['ess']:.0f} of {self.count}. Raise moves or particles, or reparametrise the model.",
            )
        if self.learning_rate == 1 and abs(scored - tempered) > 1:
            health.notes = (
                f"The log scores sum to {scored:.1f}, and SMC's tempered estimate of the evidence is {tempered:.1f}. "
                "Some outcomes fell where few particles were, as the first ones do under a vague prior.",
            )
        return health


def _finite_or(values: np.ndarray, otherwise: float) -> np.ndarray:
    return np.where(np.isfinite(values), values, otherwise)


def _correlation(before: np.ndarray, after: np.ndarray) -> float:
    a, b = before - before.mean(axis=0), after - after.mean(axis=0)
    scale = np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0))
    # A high quantile, as the largest of many noisy correlations would never be small.
    return float(np.quantile((a * b).sum(axis=0) / np.maximum(scale, 1e-300), 0.95)) if a.size else 0.0


def _evaluate(program: Program, points: jax.Array, data: Arrays, weights: jax.Array, pending: jax.Array) -> Any:
    def one(point: jax.Array) -> tuple[jax.Array, jax.Array]:
        log_prior, terms = program.terms(point, data)
        return log_prior + weighted_sum(weights, terms), weighted_sum(pending, terms)

    return over_points(jax.value_and_grad(one, has_aux=True), points, len(weights) - 1)
