"""A Gaussian autoregression for values of about unit size. Its first `order` rounds are unscored.

run = hp.predict(hp.Family(model, args={"order": 2}, memory=2), y)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(y, order=1):
    # With this prior the evidence has a closed form, which the tests compare with.
    variance = numpyro.sample("variance", dist.InverseGamma(3, 2))
    scale = jnp.sqrt(variance)
    intercept = numpyro.sample("intercept", dist.Normal(0, scale))
    weights = numpyro.sample("weights", dist.Normal(0, scale / 2).expand([order]).to_event(1))
    mean = intercept + sum(weights[lag - 1] * y[order - lag : len(y) - lag] for lag in range(1, order + 1))
    numpyro.sample("y", dist.Normal(mean, scale), obs=y[order:])
