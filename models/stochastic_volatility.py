"""Stochastic volatility: returns of about unit size, whose log variance wanders about its usual level.

run = hp.predict(model, returns)
run.latents["log_variance"]
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan


def model(y):
    usual = numpyro.sample("usual", dist.Normal(0, 1))
    persistence = numpyro.sample("persistence", dist.Beta(9, 1))
    shock = numpyro.sample("shock", dist.LogNormal(-1.5, 0.5))

    def step(expected, outcome):
        log_variance = numpyro.sample("log_variance", dist.Normal(*expected))
        numpyro.sample("y", dist.Normal(0, jnp.exp(log_variance / 2)), obs=outcome)
        return (usual + persistence * (log_variance - usual), shock), None

    # The first round draws from the stationary distribution.
    scan(step, (usual, shock / jnp.sqrt(1 - persistence**2)), y)
