"""Counts whose log rate follows the log of the last count. The prior suits counts of about 20.

run = hp.predict(model, counts)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(y, first=20):
    level = numpyro.sample("level", dist.Normal(3, 1))
    memory = numpyro.sample("memory", dist.Normal(0, 1))
    previous = jnp.concatenate([jnp.array([first]), y[:-1]])
    with numpyro.plate("time", len(y)):
        numpyro.sample("y", dist.Poisson(jnp.exp(level + memory * (jnp.log1p(previous) - 3))), obs=y)
