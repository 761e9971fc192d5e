"""What hpregret is timed against."""

import ctypes
import functools
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from bayesml import contexttree


@functools.cache
def _scalar_loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("scalar_loops.c"), Path(folder, "loops.so")
        subprocess.run(["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        return ctypes.CDLL(str(library))


def _addresses(*arrays: np.ndarray) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]


def c_study(states: int, order: int, runs: int, times: np.ndarray) -> np.ndarray:
    """The runs are shared among threads, one for each of our devices."""
    threads, loops = int(os.environ.get("JAX_NUM_CPU_DEVICES", 1)), _scalar_loops()

    def share(seed: int) -> np.ndarray:
        count = len(range(seed, runs, threads))
        results = np.empty((4, count, len(times)))
        loops.study(states, order, count, len(times), seed, *_addresses(times, results))
        return results

    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(share, range(threads))), axis=1)


def _results(rounds: int, states: int) -> tuple[np.ndarray, ...]:
    return np.empty((rounds, states)), np.empty(rounds), np.empty(rounds, np.int64), np.empty(rounds)


def c_predict(states: int, order: int, y: np.ndarray) -> tuple[np.ndarray, ...]:
    results = _results(len(y), states)
    _scalar_loops().predict(states, order, ctypes.c_int64(len(y)), *_addresses(y, *results))
    return results


def c_tree(states: int, depth: int, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """The rounds of y[depth:], under the default prior of `ContextTree`."""
    results = _results(len(y) - depth, states)
    _scalar_loops().tree(states, depth, ctypes.c_int64(len(y)), *_addresses(y, *results))
    return results


def c_metropolis(counts: np.ndarray, context: int, steps: int, seed: int) -> float:
    walk = _scalar_loops().metropolis
    walk.restype = ctypes.c_double
    return walk(*_addresses(counts), context, steps, seed)


def bayesml_forecasts(states: int, depth: int, y: np.ndarray) -> np.ndarray:
    """The forecasts of y[depth:], under the default prior of `ContextTree`."""
    model = contexttree.LearnModel(states, depth, h0_g=2.0 ** (1 - states))
    return np.array([np.copy(model.pred_and_update(y[t - depth : t + 1], loss="KL")) for t in range(depth, len(y))])


def paper_model(y):
    """The paper's family, as a user would write it."""
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones(2)).expand([8]).to_event(1))
    past = jnp.concatenate([jnp.zeros(3, int), y])
    contexts = 4 * past[:-3] + 2 * past[1:-2] + past[2:-1]
    numpyro.sample("y", dist.Categorical(rows[contexts]), obs=y)
