"""Values of about unit size from a few regimes, each with its own mean and spread. The regime is summed out exactly.

run = hp.predict(model, y)
run.latents["regime"]  # with two regimes, the probability of the more volatile
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan


def model(y, regimes=2):
    means = numpyro.sample("means", dist.Normal(0, 1).expand([regimes]).to_event(1))
    # Scales that add up are in order, so the regimes cannot swap names.
    scales = jnp.cumsum(numpyro.sample("scale_steps", dist.LogNormal(-0.5, 0.7).expand([regimes]).to_event(1)))
    transitions = numpyro.sample("transitions", dist.Dirichlet(1 + 8 * jnp.eye(regimes)).to_event(1))

    def step(chances, outcome):
        regime = numpyro.sample("regime", dist.Categorical(chances), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Normal(means[regime], scales[regime]), obs=outcome)
        return transitions[regime], None

    scan(step, jnp.full(regimes, 1 / regimes), y)
