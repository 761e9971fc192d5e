"""Drawing a series from a model with known parameters."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hpregret import batching
from hpregret.adapter.model import ModelProgram, one_round
from hpregret.adapter.program import Parameters
from hpregret.sequences.arrays import Arrays, prefixed
from hpregret.sequences.keys import threefry_key
from hpregret.sequences.spaces import Alphabet, shape_of


def sample_series(
    program: ModelProgram, laws: Sequence[Parameters], seeds: Sequence[int], horizon: int, covariates: Arrays
) -> np.ndarray:
    """A row for each law. Rounds that the site skips hold the model's first usual value: 0 where that is possible."""
    length = max(horizon, program.window or 0, program.skip + 1)
    data = {name: np.resize(array, (length, *array.shape[1:])) for name, array in covariates.items()}
    data = prefixed("inputs", data) | {
        "y": np.full((length, *shape_of(program.space)), program.usual_values[0], program.dtype)
    }
    calls = [(law, data, seed) for law, seed in zip(laws, seeds, strict=True)]
    series = np.stack([*batching.each(program, _sample, (), calls)])[:, :horizon]
    if not np.isfinite(series).all():
        position = np.argmin(np.isfinite(series).reshape(len(series), horizon, -1).all(axis=(0, 2)))
        raise ValueError(f"A series drawn from the truth overflows at position {position}. Narrow its prior.")
    return series.astype(np.int32 if isinstance(program.space, Alphabet) else np.float64)


def _sample(program: ModelProgram, parameters: Parameters, data: Arrays, seed: jax.Array) -> jax.Array:
    span, key = program.window or len(data["y"]), threefry_key(seed)
    noise_key, choice_key = jax.random.split(jax.random.fold_in(key, 2**31 - 1))
    if program.latents:
        data = data | {"seed": jax.random.bits(noise_key, (len(data["y"]),), jnp.uint64)}
    if program.choices:
        pick = jax.random.categorical(choice_key, program.log_weights_of_choices(parameters))
        parameters = parameters | {name: jnp.asarray(values)[pick] for name, values in program.choices.items()}

    def step(t: jax.Array, y: jax.Array) -> jax.Array:
        start = jnp.maximum(t + 1 - span, 0)
        recent = {name: lax.dynamic_slice_in_dim(array, start, span) for name, array in (data | {"y": y}).items()}
        readout = one_round(program.in_series(parameters, recent)[1], t - start)
        return y.at[t].set(program.outcomes.draw(readout, jax.random.fold_in(key, t)).astype(y.dtype))

    return lax.fori_loop(program.skip, len(data["y"]), step, data["y"])
