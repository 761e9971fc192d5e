"""A forecast of the 90% quantile from the last value, under the pinball loss, for values of about unit size.

fit = hp.gibbs(prior, loss, pd.DataFrame({"previous": y[:-1], "outcome": y[1:]}), learning_rate=2)

The loss is convex and unbounded, so the bounds that apply are those of StreamingVB's "sva" and "svb".
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

LEVEL = 0.9


def prior():
    numpyro.sample("intercept", dist.Normal(0, 1))
    numpyro.sample("slope", dist.Normal(0, 1))


def quantile(parameters, previous):
    return parameters["intercept"] + parameters["slope"] * previous


def loss(parameters, row):
    miss = row["outcome"] - quantile(parameters, row["previous"])
    return jnp.maximum(LEVEL * miss, (LEVEL - 1) * miss)
