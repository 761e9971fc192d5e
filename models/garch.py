"""GARCH(1, 1): returns of about unit size, whose variance follows the last squared return.

run = hp.predict(model, returns)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan


def model(y):
    usual = numpyro.sample("usual_variance", dist.LogNormal(0, 1))
    # The three shares sum to 1, which keeps the process stationary.
    calm, shock, carry_over = numpyro.sample("shares", dist.Dirichlet(jnp.array([1.5, 1.5, 6.0])))

    def step(variance, outcome):
        numpyro.sample("y", dist.Normal(0, jnp.sqrt(variance)), obs=outcome)
        return calm * usual + shock * outcome**2 + carry_over * variance, None

    scan(step, usual, y)
