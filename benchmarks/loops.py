"""The loops that users write by hand, which fit the past afresh at every round. Each compiles once.

A loop is a function of the round t, and gives the log score of its forecast of y[t] from y[:t].
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from benchmarks.baselines import c_metropolis

Loop = Callable[[int], float]


class _Past(numpyro.primitives.Messenger):
    """Masks the outcomes alone. `handlers.mask` would count each scalar prior once a round."""

    def __init__(self, model: Callable, seen: jax.Array) -> None:
        self.seen = seen
        super().__init__(model)

    def process_message(self, message: dict) -> None:
        if message["type"] == "sample" and message["name"] == "y":
            message["fn"] = message["fn"].mask(self.seen)


def nuts(model: Callable, data: tuple, warmup: int, draws: int, dense: bool = False, seed: int = 0) -> Loop:
    """NumPyro's NUTS on the whole series with the future masked, in its default float32.

    `MCMC.run` would compile at every call, so warm-up, sampling and the forecast are under one `jit`.
    """

    @jax.jit
    def refit(t: int, data: tuple) -> jax.Array:
        first, second = jax.random.split(jax.random.fold_in(jax.random.key(seed), t))
        past = _Past(model, jnp.arange(len(data[0])) < t)
        # A draw from the prior is a valid start, which saves compiling NumPyro's search for one.
        sites = handlers.trace(handlers.seed(model, first)).get_trace(*data)
        start = {name: site["value"] for name, site in sites.items() if site["type"] == "sample" and name != "y"}
        begin, step = hmc(lambda point: potential_energy(past, data, {}, point))
        state = begin(unconstrain_fn(model, data, {}, start), warmup, dense_mass=dense, rng_key=second)

        def advance(state, _):
            state = step(state)
            return state, state.z

        def score(point):
            drawn = handlers.substitute(model, constrain_fn(model, data, {}, point))
            site = handlers.trace(drawn).get_trace(*data)["y"]
            return site["fn"].log_prob(site["value"])[t]

        points = jax.tree.map(lambda chain: chain[warmup:], jax.lax.scan(advance, state, length=warmup + draws)[1])
        return jax.nn.logsumexp(jax.vmap(score)(points), b=1 / draws)

    return lambda t: float(refit(t, data))


def metropolis(y: np.ndarray, steps: int = 25_000) -> Loop:
    """The paper's Appendix H, for its own model: random-walk Metropolis-Hastings on (47), averaged as in (48).

    The paper gives no proposal or chain length. This one is uniform, scaled for about a quarter of its steps to be
    accepted, and the likelihood comes from counts. It is in C, since a loop in Python would time the interpreter.
    """
    contexts = np.convolve(np.append([0, 0, 0], y), [1, 2, 4], "valid")

    def refit(t: int) -> float:
        zero = c_metropolis(np.bincount(2 * contexts[:t] + y[:t], minlength=16), int(contexts[t]), steps, t)
        return np.log(1 - zero if y[t] else zero)

    return refit


# Where NUTS does better on another form of a model than the one that we are given, it gets that form.


def hidden_markov(y):
    """`HiddenMarkov(2, 2)`, without its gaps and groups."""
    initial = numpyro.sample("initial", dist.Beta(1, 1))
    moves, emits = (numpyro.sample(name, dist.Beta(1, 1).expand([2]).to_event(1)) for name in ("moves", "emits"))

    def step(second, likelihoods):
        posterior = second * likelihoods[1] / ((1 - second) * likelihoods[0] + second * likelihoods[1])
        return moves[0] + posterior * (moves[1] - moves[0]), second

    second = jax.lax.scan(step, initial, jnp.where(y[:, None] == 1, emits, 1 - emits))[1]
    numpyro.sample("y", dist.Bernoulli(emits[0] + second * (emits[1] - emits[0])), obs=y)


def uncentred_volatility(y):
    """The gallery's stochastic volatility, in terms of its shocks. The path itself is a funnel."""
    usual = numpyro.sample("usual", dist.Normal(0, 1))
    persistence = numpyro.sample("persistence", dist.Beta(9, 1))
    shock = numpyro.sample("shock", dist.LogNormal(-1.5, 0.5))
    shocks = shock * numpyro.sample("shocks", dist.Normal(0, 1).expand([len(y)]).to_event(1))
    shocks = shocks.at[0].divide(jnp.sqrt(1 - persistence**2))
    path = jax.lax.scan(lambda last, new: (persistence * last + new,) * 2, 0.0, shocks)[1]
    numpyro.sample("y", dist.Normal(0, jnp.exp((usual + path) / 2)), obs=y)


def centred_panel(y, series):
    """The pooled panel in terms of each series' mean, which the data soon fix."""
    centre, spread = numpyro.sample("centre", dist.Normal(0, 1)), numpyro.sample("spread", dist.HalfNormal(1))
    means = numpyro.sample("means", dist.Normal(centre, spread).expand([50]).to_event(1))
    numpyro.sample("y", dist.Normal(means[series], numpyro.sample("noise", dist.HalfNormal(1))), obs=y)
