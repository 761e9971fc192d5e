"""Chains of NumPyro's No-U-Turn sampler, inside a compiled function, and what their diagnostics say."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.hmc import HMCState, hmc

from hpregret.sequences.arrays import Arrays

STATISTICS = {"diverging": bool, "energy": float, "acceptance_rate": float, "step_size": float, "n_steps": int}


class Settings(NamedTuple):
    warmup: int
    draws: int
    target_acceptance: float


def run(
    energy: Callable[[Array], Array],
    size: int,
    settings: Settings,
    step_size: Array | float,
    key: Array,
    depth: int = 10,
    adapts_scales: bool = True,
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
        adapt_mass_matrix=adapts_scales,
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
