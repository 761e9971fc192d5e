"""Updates of a Gaussian belief q = N(mean, factor·factorᵀ) over the unconstrained parameters.

Expectations under q are averages over fixed nodes with exactly zero mean and unit covariance, so they
are exact for quadratic losses.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Float
from scipy.special import ndtri

from hpregret.engines.reweighting import stretched
from hpregret.sequences.arrays import Number, Point, Points, Tensor

_MOST_ITERATIONS = 200
_GRADIENT_TOLERANCE = 1e-6


class Gaussian(NamedTuple):
    mean: Point
    # A lower triangle, or for a mean-field belief a vector of standard deviations.
    factor: Float[Tensor, "dimension ..."]

    def at(self, nodes: Float[Tensor, "*nodes dimension"]) -> Float[Tensor, "*nodes dimension"]:
        return self.mean + stretched(self.factor, nodes)


@functools.lru_cache(maxsize=4)
def standard_nodes(count: int, dimension: int) -> Points:
    from scipy.stats import qmc

    exponent = int(np.ceil(np.log2(count / 2)))
    half = ndtri(qmc.Sobol(dimension, rng=0).random_base2(exponent).clip(1e-9, 1 - 1e-9))
    nodes = np.concatenate([half, -half])
    if 4 * dimension > len(nodes):
        return nodes / nodes.std(axis=0)
    variances, axes = np.linalg.eigh(nodes.T @ nodes / len(nodes))
    return nodes @ (axes / np.sqrt(variances)) @ axes.T


def nearest(energy: Callable, belief: Gaussian, nodes: Points) -> tuple[Gaussian, Number]:
    """The Gaussian that minimises E energy(point, offset) minus its entropy, by L-BFGS from `belief`, and that minimum.

    `offset` is the point in the coordinates where `belief` is standard. The search has a line search
    and keeps its start unless it does better, so it cannot diverge.
    """
    dimension, full = len(belief.mean), belief.factor.ndim == 2

    def relative(free: dict[str, jax.Array]) -> Gaussian:
        scales = jnp.exp(free["log_scale"])
        return Gaussian(free["shift"], jnp.tril(free["shear"], -1) + jnp.diag(scales) if full else scales)

    def objective(free: dict[str, jax.Array]) -> jax.Array:
        offsets = relative(free).at(nodes)
        value = jnp.mean(jax.vmap(energy)(belief.at(offsets), offsets)) - free["log_scale"].sum()
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def start_at(log_scale: Number) -> dict[str, jax.Array]:
        shear = {"shear": jnp.zeros((dimension, dimension))} if full else {}
        return {"shift": jnp.zeros(dimension), "log_scale": jnp.full(dimension, log_scale)} | shear

    def shrink(search: tuple) -> tuple:
        log_scale, _, value = search
        return log_scale - 1, value, objective(start_at(log_scale - 1))

    # Under a very informative outcome the outer nodes cost astronomically, so narrow q while that helps.
    log_scale, first, _ = lax.while_loop(
        lambda search: ((search[2] < search[1]) | jnp.isinf(search[2])) & (search[0] > -40),
        shrink,
        (jnp.array(1.0), jnp.array(jnp.inf), jnp.array(jnp.inf)),
    )
    start = start_at(log_scale + 1)
    optimiser = optax.lbfgs(linesearch=optax.scale_by_zoom_linesearch(30, initial_guess_strategy="one"))
    value_and_gradient = optax.value_and_grad_from_state(objective)

    def iterate(search: tuple) -> tuple:
        free, state, _ = search
        value, gradient = value_and_gradient(free, state=state)
        update, state = optimiser.update(gradient, state, free, value=value, grad=gradient, value_fn=objective)
        return optax.apply_updates(free, update), state, value

    def unfinished(search: tuple) -> jax.Array:
        _, state, previous = search
        count, value, gradient = (optax.tree.get(state, name) for name in ("count", "value", "grad"))
        steep = optax.tree.norm(gradient) > _GRADIENT_TOLERANCE
        return (count == 0) | ((count < _MOST_ITERATIONS) & steep & (value < previous))

    free, state, _ = lax.while_loop(unfinished, iterate, (start, optimiser.init(start), jnp.array(jnp.inf)))
    least = optax.tree.get(state, "value")
    improved = least <= first
    step = relative(optax.tree.where(improved, free, start))
    found = Gaussian(belief.at(step.mean), belief.factor @ step.factor if full else belief.factor * step.factor)
    return optax.tree.where(jnp.isfinite(first), found, belief), jnp.where(improved, least, first)


def shrinkage(x: jax.Array) -> jax.Array:
    """h(x) = √(1 + x²) − x, without the cancellation."""
    return jnp.exp(-jnp.arcsinh(x))


def svb_step(belief: Gaussian, gradient: Gaussian, rate: ArrayLike) -> Gaussian:
    """The minimiser of the linearised loss plus KL(q‖belief)/rate."""
    mean, scale = belief
    return Gaussian(mean - rate * scale**2 * gradient.mean, scale * shrinkage(rate * scale * gradient.factor / 2))


def scaled_svb_step(belief: Gaussian, gradient: Gaussian, rate: ArrayLike) -> Gaussian:
    """`svb_step` at η = rate/σ², in a form that survives σ shrinking to zero."""
    half_step = rate * gradient.factor / 2
    return Gaussian(belief.mean - rate * gradient.mean, jnp.hypot(belief.factor, half_step) - half_step)


def sva_step(prior: Gaussian, gradient_sum: Gaussian, rate: ArrayLike) -> Gaussian:
    """The minimiser of all the linearised losses so far plus KL(q‖prior)/rate."""
    return svb_step(prior, gradient_sum, rate)
