"""Several series of about unit size, with time on the last axis. Each has its own week, near one that all share.

run = hp.predict(hp.Family(model, time_axis=-1), y, since=-28)  # y has shape (series, days)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(y, period=7):
    series, days = y.shape
    shared = numpyro.sample("shared", dist.Normal(0, 1).expand([period]).to_event(1))
    spread, noise = (
        numpyro.sample("spread", dist.LogNormal(-1, 0.7)),
        numpyro.sample("noise", dist.LogNormal(-0.5, 0.7)),
    )
    with numpyro.plate("series", series, dim=-2):
        level = numpyro.sample("level", dist.Normal(0, 2))
        with numpyro.plate("day_of_week", period):
            pattern = shared + spread * numpyro.sample("own", dist.Normal())
        with numpyro.plate("time", days):
            numpyro.sample("y", dist.Normal(level + pattern[:, jnp.arange(days) % period], noise), obs=y)
