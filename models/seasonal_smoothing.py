"""Exponential smoothing of a level and an additive season, for values of about unit size.

run = hp.predict(hp.Family(model, args={"period": 12}), y)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan


def model(y, period=4):
    level_gain = numpyro.sample("level_gain", dist.Beta(2, 4))
    season_gain = numpyro.sample("season_gain", dist.Beta(2, 6))
    first_level = numpyro.sample("first_level", dist.Normal(0, 2))
    first_season = numpyro.sample("first_season", dist.Normal(0, 1).expand([period]).to_event(1))
    noise = numpyro.sample("noise", dist.LogNormal(-0.5, 0.7))

    def step(state, outcome):
        level, season = state
        forecast = level + season[0]
        numpyro.sample("y", dist.Normal(forecast, noise), obs=outcome)
        error = outcome - forecast
        season = jnp.append(season[1:], season[0] + season_gain * (1 - level_gain) * error)
        return (level + level_gain * error, season), None

    scan(step, (first_level, first_season), y)
