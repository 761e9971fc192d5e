"""The largest likelihood that a model can give the data, found numerically and without the prior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

from hpregret.sequences.arrays import Arrays
from hpregret.targets.program import Program, weighted_sum
from hpregret.targets.target import Target

_CANDIDATES = 64
_STARTS_OF_EACH_KIND = 4
_RESTARTS = 6
_SETTLED_NATS = 1e-2
_SPIKE_NATS = 12.0


class Maximum(NamedTuple):
    point: np.ndarray
    log_likelihood: float
    settled: bool
    # A scale that shrinks onto a data point stops only at rounding error, far above any honest density.
    spiked: bool


def maximise(target: Target, covered: np.ndarray, hints: np.ndarray | None) -> Maximum:
    program, rng = target.program, np.random.default_rng(0)
    data, weights, _ = target.history(target.length, covered)
    weights[-1] = 0
    data, weights = jax.tree.map(np.array, (data, weights))

    def cost(point: np.ndarray) -> tuple[float, np.ndarray, float]:
        (value, peak), gradient = jax.device_get(program.compiled(_cost)(point, data, weights))
        return (float(value) if np.isfinite(value) else np.inf), np.where(np.isfinite(gradient), gradient, 0), peak

    # The likeliest draws are near the top, and the others reach other modes.
    starts, pools = [], [program.draw(_CANDIDATES, rng), *([] if hints is None else [hints])]
    for pool in pools:
        pool = rng.permutation(pool)[:_CANDIDATES]
        ranked = pool[np.argsort([cost(point)[0] for point in pool])]
        starts += [*ranked[:_STARTS_OF_EACH_KIND], *pool[: _STARTS_OF_EACH_KIND * (3 - len(pools))]]
    scale = np.clip(np.subtract(*np.quantile(pools[-1], [0.84, 0.16], axis=0)) / 2, 1e-8, None)

    point, value = min((_descend(cost, start, scale) for start in starts), key=lambda found: found[1])
    for _ in range(_RESTARTS):
        # A line search can stall on a ridge that rises for ever, so step along each axis before believing it.
        nearby = [point, *(point + np.diag(scale)), *(point - np.diag(scale))] if len(point) <= 256 else [point]
        point, better = _descend(cost, min(nearby, key=lambda near: cost(near)[0]), scale)
        settled, value = not value - better > _SETTLED_NATS, better
        if settled:
            break
    spiked = cost(point)[2] > max(cost(ranked[0])[2], 0) + _SPIKE_NATS
    return Maximum(point, -value, bool(settled and np.isfinite(value)), bool(spiked))


def _descend(cost: Callable, start: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, float]:
    first = cost(start)[0]
    if not len(start) or not np.isfinite(first):
        return start, first
    best = start, first

    def scaled(step: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        value, gradient, _ = cost(start + scale * step)
        if value < best[1]:
            best = start + scale * step, value
        # L-BFGS-B gives up on an infinite value, but backs away from a large one.
        return min(value, first + 1e6), gradient * scale

    minimize(scaled, np.zeros_like(start), jac=True, method="L-BFGS-B", options={"maxiter": 500, "ftol": 1e-10})
    return best


def _cost(program: Program, point: jax.Array, data: Arrays, weights: jax.Array) -> Any:
    """The negative log-likelihood with the highest log-density of any round, and its gradient."""

    def total(point: jax.Array) -> tuple[jax.Array, jax.Array]:
        terms = program.terms(point, data)[1]
        return -weighted_sum(weights, terms), jnp.max(jnp.where(weights > 0, terms, -jnp.inf))

    return jax.value_and_grad(total, has_aux=True)(point)
