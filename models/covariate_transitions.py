"""Two states, whose transition chances move with a covariate: a logistic autoregression.

run = hp.predict(hp.Family(model, memory=1), y, covariates={"x": x})
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(y, x):
    intercept = numpyro.sample("intercept", dist.Normal(0, 1.5))
    persistence = numpyro.sample("persistence", dist.Normal(0, 1.5))
    slope = numpyro.sample("slope", dist.Normal(0, 1.5))
    previous = jnp.concatenate([jnp.zeros(1), y[:-1]])
    numpyro.sample("y", dist.Bernoulli(logits=intercept + persistence * previous + slope * x), obs=y)
