"""The chance of an interval under the symmetric distributions that NumPyro truncates, however far out it lies.

Ends are in the base's standard units, and None is no end.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr
from jax.scipy.stats import norm


def _log_cdf(base: Any, z: Any) -> Any:
    z = jnp.asarray(z, float)
    if type(base) is dist.Normal:
        return log_ndtr(z, series_order=8)
    if type(base) is dist.Logistic:
        return jax.nn.log_sigmoid(z)
    if type(base) is dist.Laplace:
        return jnp.where(z < 0, z - jnp.log(2), jnp.log1p(-jnp.exp(-abs(z)) / 2))
    if type(base) is dist.SoftLaplace:
        return jnp.log(2 / jnp.pi) + jnp.where(z < -30, z, jnp.log(jnp.arctan(jnp.exp(jnp.clip(z, -30, 40)))))
    if type(base) is dist.Cauchy:
        return jnp.log(jnp.arctan2(1, -z) / jnp.pi)
    return jnp.log(base.cdf(base.loc + base.scale * z))


def log_chance(base: Any, low: Any, high: Any) -> Any:
    if low is None or high is None:
        return _log_cdf(base, high if low is None else -low)
    # An infinite end would make the gradient NaN.
    low, high = jnp.maximum(low, -1e100), jnp.minimum(high, 1e100)
    # Reflected into the lower tail, where a small chance keeps its digits.
    low, high = jnp.where(low > 0, -high, low), jnp.where(low > 0, -low, high)
    upper = _log_cdf(base, high)
    return upper + jnp.log(-jnp.expm1(_log_cdf(base, low) - upper))


def normal_mean(base: dist.Normal, low: Any, high: Any) -> Any:
    total = log_chance(base, low, high)
    at_low, at_high = (0 if end is None else jnp.exp(norm.logpdf(end) - total) for end in (low, high))
    return at_low - at_high
