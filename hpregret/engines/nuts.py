"""NumPyro's No-U-Turn sampler, refitted as the data grows."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer.hmc import hmc

from hpregret import checks
from hpregret.engines.contract import Engine, Forecaster, Posterior, Source
from hpregret.engines.health import Health
from hpregret.engines.reweighting import Reweighting, resample, spread, stretched
from hpregret.sequences.arrays import Arrays
from hpregret.targets.program import Program, over_points
from hpregret.targets.target import History, Target

_WORST_R_HAT = 1.05
_LEAST_ESS_PER_CHAIN = 25
_MOST_DIVERGENT = 0.01


@dataclass(frozen=True, repr=False)
class NUTS(Engine):
    """Several chains, each of `warmup` steps and `draws` draws, started from the last fit.

    The draws are reweighted as outcomes arrive, and refitted when their effective size falls to
    `threshold` of their number, or after `every_round`. `learning_rate` tempers the likelihood.
    """

    chains: int = 4
    draws: int = 384
    warmup: int = 150
    threshold: float = 0.5
    every_round: bool = False
    target_acceptance: float = 0.85
    learning_rate: float = 1.0

    def __post_init__(self) -> None:
        self._set(
            chains=checks.whole_number("chains", self.chains, 1, 4096),
            draws=checks.whole_number("draws", self.draws, 8, 2**16),
            warmup=checks.whole_number("warmup", self.warmup, 1),
            threshold=checks.fraction("threshold", self.threshold),
            every_round=bool(self.every_round),
            target_acceptance=checks.fraction("target_acceptance", self.target_acceptance),
            learning_rate=checks.positive("learning_rate", self.learning_rate),
        )

    def start(self, source: Source, seed: int, horizon: int | None) -> Forecaster:
        return _Chains(self, source.target(horizon), seed)


class _Chains(Reweighting):
    def __init__(self, engine: NUTS, target: Target, seed: int) -> None:
        threshold = np.inf if engine.every_round else engine.threshold
        super().__init__(target, engine.chains * engine.draws, seed, engine.learning_rate, threshold)
        self.engine = engine
        self.block = 16 if engine.every_round else self.block

    def refresh(self, history: History, increments: np.ndarray | None, rng: np.random.Generator) -> dict[str, float]:
        program, engine = self.target.program, self.engine
        if increments is None:
            increments = np.asarray(program.compiled(_log_posteriors)(self.particles, history.data, history.weights))
        # Start anywhere that the new posterior allows: chains that began at one point would flatter R-hat.
        allowed = np.where(np.isfinite(increments), self.log_weights, -np.inf)
        starts = self.particles[resample(allowed, engine.chains, rng)]
        sample = program.compiled(_sample, engine.warmup, engine.draws, engine.target_acceptance)
        seeds = rng.integers(2**62, size=engine.chains)
        chains, self.statistics = jax.device_get(
            sample(seeds, starts, spread(self.particles), self.step_size, history.data, history.weights)
        )
        self.particles = chains.reshape(self.count, -1)
        self.step_size = float(np.clip(np.median(self.statistics["step_size"][:, -1]), 1e-3, 1))
        with np.errstate(all="ignore"):
            r_hat = np.nan_to_num(split_gelman_rubin(chains), nan=np.inf, posinf=np.inf)
            sizes = np.nan_to_num(effective_sample_size(chains))
        return {
            "r_hat": r_hat.max(),
            # Antithetic chains can make the estimate negative, and are worth at least their length.
            "ess": np.where(sizes < 0, self.count, sizes).min(),
            "divergences": int(self.statistics["diverging"].sum()),
            "acceptance": self.statistics["acceptance_rate"].mean(),
        }

    def draws(self) -> Posterior:
        shape = self.engine.chains, self.engine.draws
        parameters = self.target.program.constrain(self.particles)
        return Posterior({name: x.reshape(*shape, *x.shape[1:]) for name, x in parameters.items()}, self.statistics)

    def health(self) -> Health:
        health = Health("NUTS", self.refreshes())
        refits = health.refreshes
        if refits.empty:
            return health
        problems = {
            f"R-hat reached {health.r_hat:.3f}": refits["r_hat"] > _WORST_R_HAT,
            f"ESS fell to {health.ess:.0f}": refits["ess"] < _LEAST_ESS_PER_CHAIN * self.engine.chains,
            f"{health.divergences} transitions diverged": refits["divergences"] > _MOST_DIVERGENT * self.count,
        }
        if len(bad := refits["position"][np.any(list(problems.values()), axis=0)]):
            found = "; ".join(problem for problem, present in problems.items() if present.any())
            health.warnings = (
                f"NUTS may not have converged in {len(bad)} of {len(refits)} refits, the last at position "
                f"{bad.max()}: {found}. Raise warmup, draws or target_acceptance, or reparametrise the model.",
            )
        return health


def _log_posteriors(program: Program, points: jax.Array, data: Arrays, weights: jax.Array) -> jax.Array:
    return over_points(lambda point: program.log_posterior(point, data, weights), points, len(weights))


def _sample(
    program: Program,
    warmup: int,
    draws: int,
    target_acceptance: float,
    seeds: jax.Array,
    starts: jax.Array,
    factor: jax.Array,
    step_size: jax.Array,
    data: Arrays,
    weights: jax.Array,
) -> Any:
    """Each fit makes a new kernel state, so no energy or gradient survives from the old data."""

    def chain(seed: jax.Array, start: jax.Array) -> Any:
        def position(offset: jax.Array) -> jax.Array:
            return start + stretched(factor, offset)

        initialise, transition = hmc(lambda offset: -program.log_posterior(position(offset), data, weights))

        def step(state: Any, _: None) -> Any:
            state = transition(state)
            statistics = {
                "diverging": state.diverging,
                "energy": state.energy,
                "acceptance_rate": state.accept_prob,
                "step_size": state.adapt_state.step_size,
                "n_steps": state.num_steps,
            }
            return state, (position(state.z), statistics)

        state = initialise(
            jnp.zeros_like(start),
            warmup,
            step_size=step_size,
            target_accept_prob=target_acceptance,
            trajectory_length=None,
            rng_key=jax.random.key(seed),
        )
        return jax.tree.map(lambda path: path[warmup:], lax.scan(step, state, length=warmup + draws)[1])

    return jax.vmap(chain)(seeds, starts)
