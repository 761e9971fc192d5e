"""NumPyro's No-U-Turn sampler, refitted as the data grows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc import HMCState, hmc

from hpregret import checks
from hpregret.core.health import LEAST_VARIANCE, MOST_SHORTFALL, TOO_VAGUE, Health, few_particles
from hpregret.engines.reweighting import Particles, Progress, Reweighting, Tempered, resample, spread, stretched
from hpregret.sequences.arrays import Arrays

_STATISTICS = {"diverging": bool, "energy": float, "acceptance_rate": float, "step_size": float, "n_steps": int}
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
        return {name: np.zeros(self.shape, kind) for name, kind in _STATISTICS.items()}

    def refresh(self, state: Particles, posterior: Tempered, key: Array) -> tuple[Particles, Arrays]:
        """Each fit makes a new kernel state, so no energy or gradient survives from the old data."""
        keys, factor = jax.random.split(key, self.chains + 1), spread(state.particles)
        # Start anywhere that the new posterior allows: chains that began at one point would flatter R-hat.
        allowed = jnp.where(jnp.isfinite(state.pending), state.log_weights, -jnp.inf)
        starts = state.particles[resample(keys[0], allowed, self.chains)]

        def chain(key: Array, start: Array) -> tuple[Array, Array, Arrays]:
            # NumPyro traces this several times, and jit makes that once.
            @jax.jit
            def potential(offset: Array) -> Array:
                point = start + stretched(factor, offset)
                parts, gradient = posterior.gradient(fixed := lax.stop_gradient(point), 1.0, self.chains)
                # The second term is 0, and has the density's gradient.
                energy = -parts.at(1) - gradient @ (point - fixed)
                return jnp.where(jnp.isfinite(energy), energy, jnp.inf)

            initialise, transition = hmc(potential)

            def step(sampler: HMCState, _: None) -> tuple[HMCState, tuple[tuple[Array, Array], Arrays]]:
                sampler = transition(sampler)
                values = (
                    sampler.diverging,
                    sampler.energy,
                    sampler.accept_prob,
                    sampler.adapt_state.step_size,
                    sampler.num_steps,
                )
                return sampler, (
                    (sampler.z, sampler.potential_energy),
                    {name: x.astype(kind) for (name, kind), x in zip(_STATISTICS.items(), values, strict=True)},
                )

            sampler = initialise(
                jnp.zeros_like(start),
                self.warmup,
                step_size=state.step_size,
                target_accept_prob=self.target_acceptance,
                trajectory_length=None,
                rng_key=key,
            )
            path = lax.scan(step, sampler, length=self.warmup + self.draws)[1]
            (offsets, energies), statistics = jax.tree.map(lambda values: values[self.warmup :], path)
            return start + stretched(factor, offsets), energies[:, None], statistics

        chains, energies, statistics = jax.vmap(chain)(keys[1:], starts)
        particles = chains.reshape(state.particles.shape)
        carries = posterior.parts_at(particles, key).carries if state.carries else {}
        step_size = jnp.clip(jnp.median(statistics["step_size"][:, -1]), 1e-3, 1)
        r_hats, sizes = _diagnosed(jnp.concatenate([energies, chains], axis=2))
        return state._replace(particles=particles, carries=carries, step_size=step_size, statistics=statistics), {
            "r_hat": r_hats[1:].max(),
            "ess": sizes[1:].min(),
            "density_r_hat": r_hats[0],
            "density_ess": sizes[0],
            "divergences": statistics["diverging"].sum(),
            "acceptance": statistics["acceptance_rate"].mean(),
        }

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


def _diagnosed(chains: Array) -> tuple[Array, Array]:
    """Split R-hat and the effective sample size, for (chains, draws, quantities). A chain that is stuck fails both."""
    # It is imported late, so that the other engines do not pay for it.
    from blackjax import diagnostics

    half = chains.shape[1] // 2
    r_hats = diagnostics.potential_scale_reduction(jnp.concatenate([chains[:, :half], chains[:, -half:]]))
    return jnp.where(jnp.isnan(r_hats), jnp.inf, r_hats), jnp.nan_to_num(diagnostics.effective_sample_size(chains))
