"""The models and data of the format 2 learners, which commit 4e280ca wrote.

Each holds what its writer gave, as attachments: "log_scores"; "past", each round's probabilities or quantiles; and
"next", the same for the next round of its last group. `PANEL` also went through
`hpregret predict --column sales --group site --time date --state`.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import hpregret as hp

_RNG = np.random.default_rng(2)
SYMBOLS = np.array(["dry", "wet", None], object)[_RNG.choice(3, 60, p=[0.6, 0.35, 0.05])]
NUMBERS = (10 + _RNG.normal(0, 1, 60).cumsum() / 3 + _RNG.normal(0, 0.5, 60)).round(2)
NUMBERS[41] = np.nan
SITES = np.array(["north", "east", "south"] * 20)
DAYS = pd.date_range("2024-01-01", periods=20).repeat(3)
PANEL = pd.DataFrame({"date": DAYS, "site": SITES, "sales": NUMBERS}).dropna()


def normal(y):
    mean, noise = numpyro.sample("mean", dist.Normal(8, 3)), numpyro.sample("noise", dist.LogNormal(0, 0.5))
    numpyro.sample("y", dist.Normal(mean, noise), obs=y)


def level(y):
    drift, noise = numpyro.sample("drift", dist.HalfNormal(1)), numpyro.sample("noise", dist.LogNormal(0, 0.5))
    hp.kalman("y", y, state_cov=drift**2, noise_cov=noise**2, initial_mean=10, initial_cov=9)


def walk(y):
    noise = numpyro.sample("noise", dist.LogNormal(0, 0.5))
    with numpyro.plate("time", len(y)):
        steps = numpyro.sample("steps", dist.Normal(0, 0.4))
    numpyro.sample("y", dist.Normal(10 + jnp.cumsum(steps), noise), obs=y)


def moving_mean(y):
    """Its memory is true, but only by a cancellation."""
    sums = jnp.cumsum(jnp.concatenate([jnp.zeros(1), y]))
    numpyro.sample(
        "y", dist.Normal((sums[2:-1] - sums[:-3]) / 2, numpyro.sample("noise", dist.LogNormal(0, 0.5))), obs=y[2:]
    )


# The family, engine, outcomes and groups of each file.
LEARNERS = {
    "exact": (hp.Markov(["dry", "wet"], 2), hp.Exact(), SYMBOLS, SITES),
    "smc": (normal, hp.SMC(64), NUMBERS, None),
    "smc-latent": (walk, hp.SMC(64), NUMBERS, None),
    "smc-memory": (hp.Family(moving_mean, memory=2), hp.SMC(64), NUMBERS, None),
    "nuts": (normal, hp.NUTS(chains=2, draws=32, warmup=32), NUMBERS, None),
    "broderick": (normal, hp.StreamingVB(nodes=32), NUMBERS, None),
    "svb": (hp.Markov(["dry", "wet"]), hp.StreamingVB("svb", nodes=32), SYMBOLS, None),
    "sva": (hp.Markov(["dry", "wet"]), hp.StreamingVB("sva", nodes=32), SYMBOLS, None),
    "kalman": (level, hp.SMC(64), NUMBERS, SITES),
    "adaptive-symbols": (hp.adaptive(["dry", "wet"]), None, SYMBOLS, SITES),
    "adaptive-numbers": (hp.adaptive(), None, NUMBERS, None),
}
