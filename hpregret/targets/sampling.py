"""Drawing a series from a model with known parameters."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.spaces import Alphabet
from hpregret.targets.model import ModelProgram, one_round
from hpregret.targets.program import Parameters


def sample_series(
    program: ModelProgram, laws: Sequence[Parameters], seeds: Sequence[int], horizon: int, covariates: Arrays
) -> np.ndarray:
    """A row for each law. Rounds that the site skips hold the model's first usual value: 0 where that is possible."""
    length = max(horizon, program.window or 0, program.skip + 1)
    data = {name: np.resize(array, (length, *array.shape[1:])) for name, array in covariates.items()}
    data = prefixed("inputs", data) | {"y": np.full(length, program.usual_values[0], program.dtype)}
    series = np.stack(program.each(_sample, (), [(law, data, seed) for law, seed in zip(laws, seeds, strict=True)]))[
        :, :horizon
    ]
    if not np.isfinite(series).all():
        position = np.argmin(np.isfinite(series).all(axis=0))
        raise ValueError(f"A series drawn from the truth overflows at position {position}. Narrow its prior.")
    return series.astype(np.int32 if isinstance(program.space, Alphabet) else np.float64)


def _sample(program: ModelProgram, parameters: Parameters, data: Arrays, seed: jax.Array) -> jax.Array:
    span = program.window or len(data["y"])

    def step(t: jax.Array, y: jax.Array) -> jax.Array:
        start = jnp.maximum(t + 1 - span, 0)
        recent = {name: lax.dynamic_slice_in_dim(array, start, span) for name, array in (data | {"y": y}).items()}
        readout = one_round(program.series(program.trace_at(parameters, recent), recent["y"])[1], t - start)
        key = jax.random.fold_in(jax.random.key(seed), t)
        if isinstance(program.space, Alphabet):
            outcome = jax.random.categorical(key, jnp.log(readout["chances"]))
        else:
            outcome = program.kind.build(under("leaf", readout)).sample(key)
        return y.at[t].set(jnp.reshape(outcome, ()).astype(y.dtype))

    return lax.fori_loop(program.skip, len(data["y"]), step, data["y"])
