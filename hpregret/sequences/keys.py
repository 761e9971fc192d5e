"""JAX keys for the samplers."""

import jax
from jax import Array

from hpregret.internals.splitmix import GOLDEN, SPLITMIX, scramble

__all__ = ["GOLDEN", "key_for", "quick_key", "scramble", "threefry_key"]


def quick_key(seed: Array) -> Array:
    return jax.random.key(seed, impl=SPLITMIX)


def threefry_key(seed: Array | int) -> Array:
    """JAX's usual kind of key, whichever the user has made the default."""
    return jax.random.key(seed, impl="threefry2x32")


def key_for(seed: Array, is_discrete: bool) -> Array:
    """JAX draws from a Poisson with Threefry keys only."""
    return threefry_key(seed) if is_discrete else quick_key(seed)
