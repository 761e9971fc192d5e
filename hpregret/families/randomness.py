"""Random numbers for studies. What a run gets depends on the seed and its own number alone."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hpregret.sequences.keys import GOLDEN, scramble


def run_keys(seed: int, runs: Sequence[int]) -> np.ndarray:
    stream = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return scramble(stream + np.array(runs, np.uint64) * GOLDEN)


def uniforms(keys: jax.Array, t: jax.Array) -> jax.Array:
    """Each key's t-th number in [0, 1). Integer arithmetic only, so every device gives the same bits."""
    bits = scramble(keys + (t + 1).astype(jnp.uint64) * GOLDEN)
    return lax.bitcast_convert_type((bits >> 12) | np.uint64(0x3FF0000000000000), jnp.float64) - 1


def run_generator(seed: int, run: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(run, *purpose.encode())))


def run_seed(seed: int, run: int, purpose: str) -> int:
    return int(run_generator(seed, run, purpose).integers(2**62))


def dirichlet_rows(seed: int, runs: range, site: str, concentration: float, shape: tuple[int, ...]) -> np.ndarray:
    """An array of Dirichlet rows for each run. Runs are drawn in fixed batches, which is much faster."""
    batch = min(max(2**14 // max(int(np.prod(shape)), 1), 1), 256)
    first = runs.start // batch
    batches = [
        run_generator(seed, number, site).dirichlet(np.full(shape[-1], concentration), (batch, *shape[:-1]))
        for number in range(first, -(-runs.stop // batch))
    ]
    return np.concatenate(batches)[runs.start - first * batch :][: len(runs)]
