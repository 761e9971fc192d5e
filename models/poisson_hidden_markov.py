"""Counts from a few hidden regimes, each with its own rate. A forward filter sums the regimes out.

run = hp.predict(hp.Family(model, args={"regimes": 3}), counts)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan


def model(y, regimes=2):
    # Rates that add up are in order, so the regimes cannot swap names.
    rates = jnp.cumsum(numpyro.sample("rate_steps", dist.Gamma(2, 0.15).expand([regimes]).to_event(1)))
    transitions = numpyro.sample("transitions", dist.Dirichlet(1 + 4 * jnp.eye(regimes)).to_event(1))
    log_chances = dist.Poisson(rates).log_prob(y[:, None])
    chances = jnp.exp(log_chances - log_chances.max(axis=1, keepdims=True))

    def step(belief, chance):
        filtered = belief * chance / jnp.sum(belief * chance)
        return jnp.sum(filtered[:, None] * transitions, axis=0), belief

    _, beliefs = scan(step, jnp.full(regimes, 1 / regimes), chances)
    numpyro.sample("y", dist.MixtureSameFamily(dist.Categorical(beliefs), dist.Poisson(rates)), obs=y)
