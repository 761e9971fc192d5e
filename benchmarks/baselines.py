"""What hpregret is timed against."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from bayesml import contexttree
from numpyro.infer import MCMC, NUTS


@functools.cache
def _scalar_loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("scalar_loops.c"), Path(folder, "loops.so")
        subprocess.run(["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        return ctypes.CDLL(str(library))


def _addresses(*arrays: np.ndarray) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]


def c_study(states: int, order: int, runs: int, times: np.ndarray) -> np.ndarray:
    results = np.empty((4, runs, len(times)))
    _scalar_loops().study(states, order, runs, len(times), *_addresses(times, results))
    return results


def c_predict(states: int, order: int, y: np.ndarray) -> tuple[np.ndarray, ...]:
    results = np.empty((len(y), states)), np.empty(len(y)), np.empty(len(y), np.int64), np.empty(len(y))
    _scalar_loops().predict(states, order, ctypes.c_int64(len(y)), *_addresses(y, *results))
    return results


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


def _contexts(y: np.ndarray) -> np.ndarray:
    return np.convolve(np.append([0, 0, 0], y), [1, 2, 4], "valid")


def refit_forecast(past: np.ndarray) -> np.ndarray:
    """One round of the loop that users write by hand: fit the past with NUTS, and average the next row."""
    mcmc = MCMC(NUTS(paper_model), num_warmup=500, num_samples=1000, progress_bar=False)
    mcmc.run(jax.random.key(len(past)), jnp.asarray(past))
    return np.asarray(mcmc.get_samples()["rows"][:, _contexts(past)[-1]]).mean(axis=0)


def metropolis_forecast(past: np.ndarray, steps: int = 10_000) -> np.ndarray:
    """One round by the paper's Appendix H: random-walk Metropolis-Hastings on (47), averaged as in (48).

    The paper gives no proposal or chain length. This one is Gaussian, scaled for about a quarter of its
    steps to be accepted, and the likelihood comes from counts, which favours the baseline.
    """
    rng, contexts = np.random.default_rng(len(past)), _contexts(past)
    counts = np.bincount(2 * contexts[:-1] + past, minlength=16).reshape(8, 2)
    jumps = rng.normal(0, 0.35 / np.sqrt(counts.sum(axis=1) + 2), (steps, 8))
    chances, log_posterior, path = np.full(8, 0.5), -np.inf, np.empty(steps)
    for step, (jump, threshold) in enumerate(zip(jumps, np.log(rng.random(steps)), strict=True)):
        proposal = chances + jump
        if proposal.min() > 0 and proposal.max() < 1:
            proposed = counts[:, 0] @ np.log(proposal) + counts[:, 1] @ np.log1p(-proposal)
            if proposed - log_posterior > threshold:
                chances, log_posterior = proposal, proposed
        path[step] = chances[contexts[-1]]
    first = path[steps // 5 :].mean()
    return np.array([first, 1 - first])
