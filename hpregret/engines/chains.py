"""Chains of NumPyro's No-U-Turn sampler, inside a compiled function, and what their diagnostics say."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc import HMCState, hmc

from hpregret.core.health import Health
from hpregret.sequences.arrays import Arrays

STATISTICS = {"diverging": bool, "energy": float, "acceptance_rate": float, "step_size": float, "n_steps": int}
_MOST_ROUNDS_IN_DOUBT = 0.25


class Settings(NamedTuple):
    warmup: int
    draws: int
    target_acceptance: float


class Limits(NamedTuple):
    """A fit is in doubt beyond this R-hat, below this ESS, or with over this share of divergent transitions."""

    r_hat: float
    ess: float
    divergent: float


def run(
    energy: Callable[[Array], Array],
    size: int,
    settings: Settings,
    step_size: Array | float,
    key: Array,
    depth: int = 10,
) -> tuple[Array, Array, Arrays]:
    """One chain from the origin: its draws, their energies and its statistics.

    Each makes a new kernel state, so no energy or gradient survives from older data.
    """

    # NumPyro traces this several times, and jit makes that once.
    @jax.jit
    def potential(offset: Array) -> Array:
        found = energy(offset)
        return jnp.where(jnp.isfinite(found), found, jnp.inf)

    initialise, transition = hmc(potential)

    def step(sampler: HMCState, _: None) -> tuple[HMCState, tuple[Array, Array, Arrays]]:
        sampler = transition(sampler)
        values = (
            sampler.diverging,
            sampler.energy,
            sampler.accept_prob,
            sampler.adapt_state.step_size,
            sampler.num_steps,
        )
        statistics = {name: x.astype(kind) for (name, kind), x in zip(STATISTICS.items(), values, strict=True)}
        return sampler, (sampler.z, sampler.potential_energy, statistics)

    sampler = initialise(
        jnp.zeros(size),
        settings.warmup,
        step_size=step_size,
        target_accept_prob=settings.target_acceptance,
        trajectory_length=None,
        max_tree_depth=depth,
        rng_key=key,
    )
    path = lax.scan(step, sampler, length=settings.warmup + settings.draws)[1]
    return jax.tree.map(lambda values: values[settings.warmup :], path)


def record_of(points: Array, energies: Array, statistics: Arrays) -> Arrays:
    """From arrays with leading axes (chain, draw). A chain that is stuck fails both split R-hat and the ESS."""
    # It is imported late, so that the other engines do not pay for it.
    from blackjax import diagnostics

    chains, half = jnp.concatenate([energies[..., None], points], axis=2), points.shape[1] // 2
    r_hats = diagnostics.potential_scale_reduction(jnp.concatenate([chains[:, :half], chains[:, -half:]]))
    r_hats, sizes = (
        jnp.where(jnp.isnan(r_hats), jnp.inf, r_hats),
        jnp.nan_to_num(diagnostics.effective_sample_size(chains)),
    )
    return {
        "r_hat": r_hats[1:].max(),
        "ess": sizes[1:].min(),
        "density_r_hat": r_hats[0],
        "density_ess": sizes[0],
        "divergences": statistics["diverging"].sum(),
        "acceptance": statistics["acceptance_rate"].mean(),
    }


def judge(health: Health, draws: int, rounds: int, horizon: int, limits: Limits) -> None:
    """Each fit made so many draws. The run has had so many rounds, and is taken to have `horizon` in the end."""
    refits = health.refreshes
    # Chains may settle in modes that explain the data equally well. The forecasts then agree, as the densities do.
    is_felt = (refits["density_r_hat"] > limits.r_hat) | (refits["density_ess"] < limits.ess)
    is_split = refits["r_hat"] > limits.r_hat
    problems = {
        f"R-hat reached {health.r_hat:.3f}": is_split & is_felt,
        f"ESS fell to {health.ess:.0f}": (refits["ess"] < limits.ess) & is_felt,
        f"{health.divergences} transitions diverged": refits["divergences"] > limits.divergent * draws,
    }
    # Early refits have less data than parameters, and often struggle, but they serve few rounds.
    served = np.diff(refits["position"], append=max(rounds, refits["position"].max() + 1))
    is_bad = np.any(list(problems.values()), axis=0)
    if served[is_bad].sum() > _MOST_ROUNDS_IN_DOUBT * (served.sum() + horizon - rounds):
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
