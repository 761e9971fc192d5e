"""The quick way through a study of symbols: a batch of runs on each device, drawn and scored as they go."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from hpregret import batching, devices
from hpregret.arithmetic import over_states, vector_log
from hpregret.core.predictor import Predictor
from hpregret.families.drawing import Batch, draw_symbols
from hpregret.losses import Loss
from hpregret.sequences.arrays import next_size

# The rounds go by in loops of a static length, so that a GPU never waits for the host. This many are compiled for.
_LENGTHS_AN_OCTAVE = 16


def runs_a_batch(cells: int, runs: int) -> int:
    """For one device. On a CPU it depends on the tables alone, so every run meets the same compiled code."""
    share = -(-runs // jax.device_count(devices.platform()))
    most, room = (min(next_size(share, 256), 2**17), devices.memory() // 64) if devices.is_wide() else (256, 2**22)
    return max(min(most, next_size(room // cells + 1, 1) // 2), 1)


def totals_of(
    truths: Sequence[Predictor], keys: Sequence[np.ndarray], learner: Predictor, loss: Loss, times: np.ndarray
) -> Array:
    """One batch for each local device. Returns totals of shape (devices, times, 4, runs), without waiting."""
    step = max(next_size(times[-1], 1) // (2 * _LENGTHS_AN_OCTAVE), 64)
    arrays = [(truth, own, learner, times) for truth, own in zip(truths, keys, strict=True)]
    compiled = _compiled(tuple(devices.local_devices()), loss, loss.space, int(-(-times[-1] // step) * step))
    return compiled(*jax.tree.map(lambda *each: np.stack(each), *arrays))


@functools.lru_cache(maxsize=16)
def _compiled(local: tuple[Any, ...], loss: Loss, space: Any, rounds: int) -> Any:
    def on_device(*arrays: Any) -> Array:
        return _totals(loss, rounds, *jax.tree.map(lambda array: array[0], arrays))[None]

    return devices.float64_jit(batching.across(local, on_device), compiler_options=devices.FOR_LONG_LOOPS)


def _totals(
    loss: Loss, rounds: int, truths: Predictor, keys: Array, learners: Predictor, times: Int[Array, " times"]
) -> Float[Array, "times 4 runs"]:
    """Regret, TV, KL and the log ratio, summed up to each of the times."""
    truth, learner = Batch(truths, len(keys)), Batch(jax.tree.map(lambda x: x[None], learners), len(keys))

    # Each step prepares the next round and carries it. Used in the same step, XLA would redo it for every total.
    def prepared(truth_state: Any, learner_state: Any, t: Array) -> Any:
        p, q = truth.chances(truth_state), learner.chances(learner_state)
        return truth_state, learner_state, p, q, jnp.where(p > 0, vector_log(p / q), 0), draw_symbols(p, keys, t)

    def step(t: Array, carry: Any) -> Any:
        (truth_state, learner_state, p, q, logs, symbols), (regret, tv, kl, log_ratio), row, kept = carry
        totals = (
            regret + (loss.of_batch(q, symbols) - loss.of_batch(p, symbols)),
            tv + over_states(abs(p - q)) / 2,
            kl + over_states(p * logs),
            log_ratio + over_states(jnp.where(jnp.arange(len(p), dtype=jnp.int32)[:, None] == symbols, logs, 0)),
        )
        kept = lax.dynamic_update_index_in_dim(kept, jnp.stack(totals), row, 0, allow_negative_indices=False)
        coming = prepared(truth.updated(truth_state, symbols), learner.updated(learner_state, symbols), t + 1)
        return coming, totals, row + (ends[row] == t + 1), kept

    # A last row takes the rounds that are padding.
    ends, kept = jnp.append(times, -1), jnp.zeros((len(times) + 1, 4, len(keys)))
    start = prepared(truth.first(), learner.first(), jnp.array(0)), (jnp.zeros(len(keys)),) * 4, jnp.array(0), kept
    return lax.fori_loop(0, rounds, step, start)[-1][:-1]
