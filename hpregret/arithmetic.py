"""Two operations written so that XLA vectorises them on a CPU."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def over_states(array: jax.Array) -> jax.Array:
    """Sum the first axis. A short one is unrolled, which fuses with its neighbours where a reduction does not."""
    return functools.reduce(jnp.add, array) if len(array) <= 16 else array.sum(axis=0)


@jax.custom_jvp
def log_chance(x: jax.Array) -> jax.Array:
    """`vector_log` for a probability, which may be 0, NaN or out of range."""
    return jnp.where(x > 0, vector_log(x), jnp.where(x == 0, -jnp.inf, jnp.nan))


log_chance.defjvps(lambda change, _, x: change / jnp.where(x > 0, x, 1))


def vector_log(x: jax.Array) -> jax.Array:
    """log x for x > 0, in plain arithmetic. XLA's own float64 log is a scalar call on CPUs, and 5 times slower."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - np.float64(math.sqrt(0.5)).view(np.int64)) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    # The mantissa is within a factor √2 of 1, where 2·artanh(s) reaches rounding error in ten terms.
    s = (mantissa - 1) / (mantissa + 1)
    series = functools.reduce(lambda total, power: total * (s * s) + 2 / power, range(19, 0, -2), jnp.zeros(()))
    return jnp.where(x < jnp.inf, exponent.astype(jnp.int32).astype(jnp.float64) * math.log(2) + s * series, x)
