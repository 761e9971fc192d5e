"""A linear classifier under the hinge loss, for features in [-1, 1] and labels of -1 or 1.

fit = hp.gibbs(prior(d), loss, (features, labels), loss_range=loss_range(d))

The bounded prior keeps the loss bounded, so the Donsker-Varadhan bound applies.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

LARGEST_WEIGHT = 2.0


def prior(dimension):
    def sample():
        numpyro.sample("weights", dist.Uniform(-LARGEST_WEIGHT, LARGEST_WEIGHT).expand([dimension]).to_event(1))

    return sample


def loss(parameters, row):
    features, label = row
    return jnp.maximum(0, 1 - label * (features @ parameters["weights"]))


def loss_range(dimension):
    return 1 + LARGEST_WEIGHT * dimension
