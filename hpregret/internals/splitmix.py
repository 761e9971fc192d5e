"""SplitMix64 (Steele, Lea and Flood 2014) as a kind of JAX key.

On a CPU, each use of JAX's default generator compiles to a loop of its own. This one is a few operations that fuse
with their neighbours, so a sampler compiles and runs sooner. It needs 64-bit integers to be enabled.
"""

import math
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

Words = TypeVar("Words", np.ndarray, Array)

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def scramble(x: Words) -> Words:
    """SplitMix64's output function, in NumPy or JAX."""
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def _stream(key: Array, counts: Array, use: int) -> Array:
    """Splitting, folding and drawing each have their own stream, so that no key is also another's output."""
    start = scramble(lax.bitcast_convert_type(key, jnp.uint64) + np.uint64(use))
    return scramble(start + counts.astype(jnp.uint64) * GOLDEN)


def _counts(shape: tuple[int, ...]) -> Array:
    return lax.iota(jnp.uint64, math.prod(shape)).reshape(shape)


def _as_key(state: Array) -> Array:
    return lax.bitcast_convert_type(state, jnp.uint32)


SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_key(jnp.asarray(seed).astype(jnp.uint64)),
    split=lambda key, shape: _as_key(_stream(key, _counts(shape), 1)),
    fold_in=lambda key, data: _as_key(_stream(key, jnp.asarray(data), 2)),
    random_bits=lambda key, width, shape: (_stream(key, _counts(shape), 3) >> (64 - width)).astype(f"uint{width}"),
    name="splitmix64",
    tag="mix",
)
