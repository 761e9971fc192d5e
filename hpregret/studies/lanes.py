"""The fast path of a study: runs side by side in vector lanes, and a block of lanes on each device."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from hpregret import devices
from hpregret.arithmetic import over_states, vector_log
from hpregret.families.steppers import Stepper, draw_symbols
from hpregret.losses import Loss
from hpregret.sequences.arrays import next_size


def lane_count(cells: int, runs: int) -> int:
    """Runs in a block. On a CPU it depends on the tables alone, so every run meets the same compiled code."""
    share = -(-runs // jax.device_count(devices.platform()))
    most, room = (256, 2**22) if devices.platform() == "cpu" else (min(next_size(share, 256), 2**16), 2**28)
    return max(min(most, next_size(room // cells + 1, 1) // 2), 1)


def step_blocks(
    truths: Sequence[Stepper], keys: Sequence[np.ndarray], learner: Stepper, loss: Loss, times: np.ndarray
) -> jax.Array:
    """One block for each local device. Returns totals of shape (devices, times, 4, lanes), without waiting."""
    stacked = jax.tree.map(lambda *blocks: np.stack(blocks), *truths)
    return _sharded(tuple(devices.local_devices()), loss, loss.space)(stacked, np.stack(keys), learner, times)


@functools.lru_cache(maxsize=16)
def _sharded(local: tuple[Any, ...], loss: Loss, space: Any) -> Any:
    def on_device(truth: Stepper, keys: jax.Array, learner: Stepper, times: jax.Array) -> jax.Array:
        return _totals(jax.tree.map(lambda block: block[0], truth), keys[0], learner, loss, times)[None]

    split, whole = PartitionSpec("blocks"), PartitionSpec()
    mesh = Mesh(np.array(local), ("blocks",))
    mapped = jax.shard_map(
        on_device, mesh=mesh, in_specs=(split, split, whole, whole), out_specs=split, check_vma=False
    )
    return devices.float64_jit(mapped)


def _totals(truth: Stepper, keys: jax.Array, learner: Stepper, loss: Loss, times: jax.Array) -> jax.Array:
    """Regret, TV, KL and the log ratio, summed up to each of the times."""

    # Each step prepares the next round and carries it. Used in the same step, XLA would redo it for every total.
    def prepared(truth_state: Any, learner_state: Any, t: jax.Array) -> Any:
        p, q = truth.forecast(truth_state), learner.forecast(learner_state)
        return truth_state, learner_state, p, q, jnp.where(p > 0, vector_log(p / q), 0), draw_symbols(p, keys, t)

    def step(t: jax.Array, carry: Any) -> Any:
        (truth_state, learner_state, p, q, logs, symbols), (regret, tv, kl, log_ratio) = carry
        totals = (
            regret + (loss.of_lanes(q, symbols) - loss.of_lanes(p, symbols)),
            tv + over_states(abs(p - q)) / 2,
            kl + over_states(p * logs),
            log_ratio + over_states(jnp.where(jnp.arange(len(p), dtype=jnp.int32)[:, None] == symbols, logs, 0)),
        )
        return prepared(truth.observe(truth_state, symbols), learner.observe(learner_state, symbols), t + 1), totals

    def stretch(carry: Any, span: Any) -> Any:
        carry = lax.fori_loop(span[0], span[1], step, carry)
        return carry, jnp.stack(carry[-1])

    lanes = len(keys)
    start = prepared(truth.start(lanes), learner.start(lanes), jnp.array(0)), (jnp.zeros(lanes),) * 4
    return lax.scan(stretch, start, (jnp.append(0, times[:-1]), times))[1]
