"""NumPyro's No-U-Turn sampler, refitted as the data grows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret import checks
from hpregret.core.health import LEAST_VARIANCE, MOST_SHORTFALL, TOO_VAGUE, Health, few_particles
from hpregret.engines import chains
from hpregret.engines.reweighting import Particles, Progress, Reweighting, Tempered, resample, spread, stretched
from hpregret.sequences.arrays import Arrays

_WORST_R_HAT = 1.05
_LEAST_ESS_PER_CHAIN = 25
_MOST_DIVERGENT = 0.01
_MOST_ROUNDS_IN_DOUBT = 0.25
_LONE_DRAWS = 3


@dataclass(frozen=True, repr=False)
class NUTS(Reweighting):
    """NumPyro's No-U-Turn sampler. Its draws are reweighted as outcomes arrive, and refitted when their ESS is low.

    Args:
        chains: How many chains a fit runs. Each starts from a draw of the last fit.
        draws: The draws that each chain keeps.
        warmup: The steps that each chain spends adapting first.
        threshold: A refresh comes when the weights' effective size falls to this share of their number.
        every_round: Whether to refit after every round.
        target_acceptance: What the step size is adapted to. Raise it if transitions diverge.
        learning_rate: The power to which the likelihood is raised.

    >>> import hpregret as hp
    >>> hp.Learner(hp.HiddenMarkov(2, hidden=2), engine=hp.NUTS(chains=2)).engine.chains
    2
    """

    records: ClassVar[Mapping[str, type]] = {
        "r_hat": float,
        "ess": float,
        "divergences": int,
        "acceptance": float,
        "density_r_hat": float,
        "density_ess": float,
    }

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

    @property
    def shape(self) -> tuple[int, int]:
        return self.chains, self.draws

    @property
    def least_size(self) -> float:
        return np.inf if self.every_round else super().least_size

    def blank_statistics(self) -> Arrays:
        return {name: np.zeros(self.shape, kind) for name, kind in chains.STATISTICS.items()}

    def refresh(self, state: Particles, posterior: Tempered, key: Array) -> tuple[Particles, Arrays]:
        keys, factor = jax.random.split(key, self.chains + 1), spread(state.particles)
        # Start anywhere that the new posterior allows: chains that began at one point would flatter R-hat.
        allowed = jnp.where(jnp.isfinite(state.pending), state.log_weights, -jnp.inf)
        starts = state.particles[resample(keys[0], allowed, self.chains)]

        def chain(key: Array, start: Array) -> tuple[Array, Array, Arrays]:
            def energy(offset: Array) -> Array:
                point = start + stretched(factor, offset)
                parts, gradient = posterior.gradient(fixed := lax.stop_gradient(point), 1.0, self.chains)
                # The second term is 0, and has the density's gradient.
                return -parts.at(1) - gradient @ (point - fixed)

            settings = chains.Settings(self.warmup, self.draws, self.target_acceptance)
            offsets, energies, statistics = chains.run(energy, len(start), settings, state.step_size, key)
            return start + stretched(factor, offsets), energies, statistics

        points, energies, statistics = jax.vmap(chain)(keys[1:], starts)
        particles = points.reshape(state.particles.shape)
        carries = posterior.parts_at(particles, key).carries if state.carries else {}
        step_size = jnp.clip(jnp.median(statistics["step_size"][:, -1]), 1e-3, 1)
        state = state._replace(particles=particles, carries=carries, step_size=step_size, statistics=statistics)
        return state, chains.record_of(points, energies, statistics)

    def judge(self, health: Health, progress: Progress) -> None:
        refits = health.refreshes
        if refits.empty:
            return
        least = _LEAST_ESS_PER_CHAIN * self.chains
        # Chains may settle in modes that explain the data equally well. The forecasts then agree, as the densities do.
        is_felt = (refits["density_r_hat"] > _WORST_R_HAT) | (refits["density_ess"] < least)
        is_split = refits["r_hat"] > _WORST_R_HAT
        problems = {
            f"R-hat reached {health.r_hat:.3f}": is_split & is_felt,
            f"ESS fell to {health.ess:.0f}": (refits["ess"] < least) & is_felt,
            f"{health.divergences} transitions diverged": refits["divergences"]
            > _MOST_DIVERGENT * self.chains * self.draws,
        }
        # Early refits have less data than parameters, and often struggle, but they serve few rounds.
        served = np.diff(refits["position"], append=max(progress.rounds, refits["position"].max() + 1))
        is_bad = np.any(list(problems.values()), axis=0)
        if served[is_bad].sum() > _MOST_ROUNDS_IN_DOUBT * (served.sum() + progress.horizon - progress.rounds):
            found = "; ".join(problem for problem, present in problems.items() if present.any())
            health.add_warning(
                "unconverged",
                f"NUTS may not have converged in {is_bad.sum()} of {len(refits)} refits, the last at position "
                f"{refits['position'][is_bad].max()}: {found}. Raise warmup, draws or target_acceptance, or "
                "reparametrise the model. A step in the likelihood, such as a change point, has no gradient: "
                "use hp.SMC() for that.",
            )
        elif served[is_split].sum() > _MOST_ROUNDS_IN_DOUBT * served.sum():
            health.notes += (
                f"NUTS's chains disagree about the parameters (R-hat reached {health.r_hat:.3g}), but explain the data "
                "equally well. The model may have several modes, such as two labellings of its states.",
            )
        if refits["ess_before"].min() < _LONE_DRAWS:
            health.notes += (TOO_VAGUE.format(position=refits["position"][refits["ess_before"].idxmin()]),)
        doubt = (1 / refits["ess_before"]).sum() / LEAST_VARIANCE
        if doubt >= 1 and not health.warnings and np.isfinite(progress.scored):
            shortfall, _ = progress.audit(doubt)
            if shortfall > MOST_SHORTFALL:
                health.add_warning("few particles", few_particles(shortfall, "draws"))
