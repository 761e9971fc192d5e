"""Counts whose rate drifts (Harvey and Fernandes 1989). The rate is Gamma(a, b), and the forecast is negative binomial.

After a count y, a ← δ·a + y and b ← δ·b + 1. A dispersion widens the forecast beyond Poisson's.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from hpregret.numeric.smoothing import ByMember
from hpregret.sequences.arrays import Tensor

DISCOUNTS, DISPERSIONS = np.array([*itertools.product((0.7, 0.85, 0.93, 0.97, 1.0), (0.0, 0.3, 1.0, 3.0, 8.0))]).T
# Counts that are never forgotten, so that a long run of zeros leaves a sale possible.
_PRIOR = 0.3


class Rates(NamedTuple):
    a: ByMember
    b: ByMember


def first() -> Rates:
    return Rates(0 * DISCOUNTS, 0 * DISCOUNTS + 0.01)


def predict(rates: Rates, dispersions: Tensor = DISPERSIONS) -> tuple[ByMember, ByMember]:
    """The mean, and the variance over the mean."""
    return (rates.a + _PRIOR) / rates.b, (1 + dispersions) * (1 + 1 / rates.b)


def update(rates: Rates, count: Tensor, discounts: Tensor = DISCOUNTS) -> Rates:
    return Rates(discounts * rates.a + count, discounts * rates.b + 1)


def skip(rates: Rates) -> Rates:
    """The mean stays, and its variance grows by as much as an unseen count would have moved it."""
    kept = 1 / (1 + rates.b / (DISCOUNTS * rates.b + 1) ** 2 * (DISCOUNTS < 1))
    return Rates(kept * (rates.a + _PRIOR) - _PRIOR, kept * rates.b)


def log_chance(count: Tensor, mean: ByMember, ratio: ByMember) -> ByMember:
    shape = mean / (ratio - 1)
    logs = lax.lgamma(jnp.stack([shape + count, shape, count + jnp.ones_like(shape)]))
    return logs[0] - logs[1] - logs[2] - shape * jnp.log(ratio) + count * jnp.log1p(-1 / ratio)
