"""Moving particles whose likelihoods are only estimated, as SMC² does (Chopin, Jacob and Papaspiliopoulos 2013).

A move filters the whole past again for each proposal, and keeps the posterior exact. But the estimates grow noisier
with the series, so such moves grow both dearer and less likely to be accepted. They therefore have a budget that is
linear in the rounds. Where they leave most particles unmoved, those are shaken a little instead, in a way that keeps
the particles' mean and covariance (Liu and West 2001).
"""

import jax
import jax.numpy as jnp
from jax import Array

from hpregret.engines.moves import Walk, metropolis_moves
from hpregret.engines.reweighting import Particles, Tempered, spread, stretched

# The moves may reread this many rounds, and this many more for each round of the series.
_FIRST_ROUNDS, _REREADINGS = 1000, 12
_SHAKE = 0.35


def move_with_estimates(state: Particles, posterior: Tempered, power: Array, most: int, key: Array) -> Walk:
    """For particles that have just been resampled. Each particle keeps the estimate with which it survived."""
    points, (move_key, shake_key) = state.particles, jax.random.split(key)
    priors = jax.vmap(posterior.process.program.prior)(points)
    earlier = priors.log_density + priors.log_side + state.learning_rate * state.carries["total"] - state.pending
    affordable = (_FIRST_ROUNDS + _REREADINGS * state.round - state.reread) // jnp.maximum(state.round, 1)
    walk = metropolis_moves(Walk.starting(state, earlier), posterior, power, jnp.minimum(affordable, most), move_key)

    noise = stretched(spread(walk.points), jax.random.normal(shake_key, points.shape))
    centre = walk.points.mean(axis=0)
    shaken = centre + (1 - _SHAKE**2) ** 0.5 * (walk.points - centre) + _SHAKE * noise
    is_shaken = ~walk.has_moved & (walk.has_moved.mean() < 0.5)
    return walk._replace(points=jnp.where(is_shaken[:, None], shaken, walk.points))
