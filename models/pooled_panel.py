"""Many series of about unit size. Each has its own slowly moving level, and all learn from each other where levels lie.

run = hp.predict(model, y, groups=site)
run.forecast(group="a new site")
"""

import numpyro
import numpyro.distributions as dist

import hpregret as hp


def model(y):
    centre, spread = numpyro.sample("centre", dist.Normal(0, 2)), numpyro.sample("spread", dist.LogNormal(0, 0.7))
    drift, noise = numpyro.sample("drift", dist.LogNormal(-2.5, 1)), numpyro.sample("noise", dist.LogNormal(-0.5, 0.7))
    # A group's level is its state, so more groups add no parameters.
    hp.kalman("y", y, state_cov=drift**2, noise_cov=noise**2, initial_mean=centre, initial_cov=spread**2)
