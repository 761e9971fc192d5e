"""Split R-hat and the effective sample size, in JAX, for draws of shape (chains, draws, parameters).

They follow Gelman et al., Bayesian Data Analysis, third edition, chapter 11, with Geyer's monotone sequence.
"""

import jax.numpy as jnp
from jax import Array, lax


def _variances(chains: Array) -> tuple[Array, Array]:
    """The variance within a chain, and the pooled estimate of the posterior's."""
    count, draws = chains.shape[:2]
    within = chains.var(axis=1, ddof=1).mean(axis=0)
    pooled = within * (draws - 1) / draws
    return (within, pooled + chains.mean(axis=1).var(axis=0, ddof=1)) if count > 1 else (pooled, pooled)


def split_r_hat(chains: Array) -> Array:
    half = chains.shape[1] // 2
    within, pooled = _variances(jnp.concatenate([chains[:, :half], chains[:, -half:]]))
    return jnp.nan_to_num(jnp.sqrt(pooled / within), nan=jnp.inf, posinf=jnp.inf)


def effective_sample_size(chains: Array) -> Array:
    count, draws = chains.shape[:2]
    spectrum = jnp.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * draws, axis=1)
    covariances = jnp.fft.irfft(abs(spectrum) ** 2, axis=1)[:, :draws].mean(axis=0) / draws
    within, pooled = _variances(chains)
    correlations = (1 - (within - covariances) / pooled).at[0].set(1)
    pairs = correlations[: draws - 1 : 2] + correlations[1::2]
    sizes = count * draws / (2 * (pairs[0] + lax.cummin(pairs[1:].clip(min=0)).sum(axis=0)) - 1)
    # Antithetic chains can make the estimate negative, and are worth at least their length.
    return jnp.where(sizes < 0, count * draws, jnp.nan_to_num(sizes))
