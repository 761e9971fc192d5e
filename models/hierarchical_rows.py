"""A Markov chain whose rows are pooled: a rarely seen symbol borrows from the others.

run = hp.predict(hp.Family(model, args={"states": 3}, memory=1), y)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(y, states=3):
    shared = numpyro.sample("shared", dist.Dirichlet(jnp.full(states, 2.0)))
    strength = numpyro.sample("strength", dist.LogNormal(1.5, 0.5))
    with numpyro.plate("previous", states):
        rows = numpyro.sample("rows", dist.Dirichlet(0.5 + strength * shared))
    numpyro.sample("y", dist.Categorical(rows[y[:-1]]), obs=y[1:])
