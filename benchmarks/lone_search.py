"""The search of release 0.1.0, which believed the best of 16 gradient climbs. It is a control that must be caught."""

import contextlib
from collections.abc import Iterator
from unittest import mock

import jax
import numpy as np
from scipy.optimize import minimize

from hpregret.adapter.program import weighted_sum
from hpregret.fit.maximum import Maximum

_CANDIDATES, _STARTS_OF_EACH_KIND, _RESTARTS = 64, 4, 6


@contextlib.contextmanager
def lone_search() -> Iterator[None]:
    with mock.patch("hpregret.families.modelled.maximise", _maximise):
        yield


def _maximise(target, covered, known):
    program, rng = target.program, np.random.default_rng(0)
    data, weights = target.weighted_rows(covered)

    def cost(point):
        value, gradient = jax.device_get(program.compiled(_cost)(point, data, weights))
        return (float(value) if np.isfinite(value) else np.inf), np.where(np.isfinite(gradient), gradient, 0)

    # It knew a sampler's particles, but not a law's parameters.
    starts, pools = [], [program.draw(_CANDIDATES, rng), *(points for points in known[:1] if len(points) > 1)]
    for pool in pools:
        pool = rng.permutation(pool)[:_CANDIDATES]
        ranked = pool[np.argsort([cost(point)[0] for point in pool])]
        starts += [*ranked[:_STARTS_OF_EACH_KIND], *pool[: _STARTS_OF_EACH_KIND * (3 - len(pools))]]
    scale = np.clip(np.subtract(*np.quantile(pools[-1], [0.84, 0.16], axis=0)) / 2, 1e-8, None)

    point, value = min((_descend(cost, start, scale) for start in starts), key=lambda found: found[1])
    for _ in range(_RESTARTS):
        nearby = [point, *(point + np.diag(scale)), *(point - np.diag(scale))]
        point, better = _descend(cost, min(nearby, key=lambda near: cost(near)[0]), scale)
        settled, value = not value - better > 1e-2, better
        if settled:
            break
    return Maximum(point, -value, None if settled and np.isfinite(value) else "the search did not converge")


def _descend(cost, start, scale):
    first = cost(start)[0]
    best = start, first

    def scaled(step):
        nonlocal best
        value, gradient = cost(start + scale * step)
        if value < best[1]:
            best = start + scale * step, value
        return min(value, first + 1e6), gradient * scale

    if np.isfinite(first):
        minimize(scaled, np.zeros_like(start), jac=True, method="L-BFGS-B", options={"maxiter": 500, "ftol": 1e-10})
    return best


def _cost(program, point, data, weights):
    def cost(point):
        return -weighted_sum(weights, program.conditionals(program.prior(point).parameters, data)[0])

    return jax.value_and_grad(cost)(point)
