"""Several series of about unit size, each of which follows the last values of all, with shocks that are correlated.

run = hp.predict(model, table)  # a row a round, and a column a series
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(y):
    size = y.shape[1]
    intercept = numpyro.sample("intercept", dist.Normal(0, 1).expand([size]).to_event(1))
    weights = numpyro.sample("weights", dist.Normal(0.3 * jnp.eye(size), 0.3).to_event(2))
    scales = numpyro.sample("scales", dist.LogNormal(0, 0.5).expand([size]).to_event(1))
    root = scales[:, None] * numpyro.sample("correlation", dist.LKJCholesky(size, 2))
    numpyro.sample("y", dist.MultivariateNormal(intercept + y[:-1] @ weights.T, scale_tril=root), obs=y[1:])
