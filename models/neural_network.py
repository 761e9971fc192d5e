"""A regression on covariates of about unit size, through one hidden layer.

run = hp.predict(model, y, covariates={"x": x}, since=-200)  # x has a row a round
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(y, x, hidden=10):
    inputs = x.shape[1]
    first = numpyro.sample("first", dist.Normal(0, inputs**-0.5).expand([inputs, hidden]).to_event(2))
    biases = numpyro.sample("biases", dist.Normal().expand([hidden]).to_event(1))
    second = numpyro.sample("second", dist.Normal(0, 2 * hidden**-0.5).expand([hidden]).to_event(1))
    mean = numpyro.sample("intercept", dist.Normal()) + jnp.tanh(x @ first + biases) @ second
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("noise", dist.LogNormal(-1, 0.7))), obs=y)
