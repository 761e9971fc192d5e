"""Goals that one team scores against another. Each has an attack and a defence, so there are many parameters.

run = hp.predict(hp.Family(model, args={"teams": 250}), goals, covariates={"team": team, "rival": rival}, since=-500)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(y, team, rival, teams):
    usual = numpyro.sample("usual", dist.Normal(0, 1))
    spreads = numpyro.sample("spreads", dist.LogNormal(-1.2, 0.5).expand([2]).to_event(1))
    # Standard Normals times a spread, since NUTS struggles where a spread is the effects' own prior scale.
    attack, defence = spreads[:, None] * numpyro.sample("effects", dist.Normal().expand([2, teams]).to_event(2))
    numpyro.sample("y", dist.Poisson(jnp.exp(usual + attack[team] - defence[rival])), obs=y)
