"""A level, its trend and a season, each of which drifts, for values of about unit size. A Kalman filter is exact.

run = hp.predict(hp.Family(model, args={"period": 12}), y)
level, trend, season = run.latents["y_state"].T[:3]
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import block_diag

import hpregret as hp


def model(y, period=4):
    noise = numpyro.sample("noise", dist.LogNormal(-1, 1))
    drifts = numpyro.sample("drifts", dist.LogNormal(jnp.array([-2.0, -4.0, -3.0]), 1).to_event(1))
    # The state is the level, the trend and the latest seasonal effects. A whole period of those sums to about 0.
    seasons = jnp.eye(period - 1, k=-1).at[0].set(-1)
    hp.kalman(
        "y",
        y,
        transition=block_diag(jnp.array([[1.0, 1], [0, 1]]), seasons),
        state_cov=jnp.diag(jnp.pad(drifts**2, (0, period - 2))),
        observation=jnp.zeros(period + 1).at[:3:2].set(1),
        noise_cov=noise**2,
        initial_cov=jnp.diag(jnp.array([4, 0.01] + [1] * (period - 1))),
    )
