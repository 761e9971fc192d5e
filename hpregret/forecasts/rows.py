"""Taking apart a distribution that has a row a round."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from hpregret.forecasts import joints
from hpregret.forecasts.scalars import unwrapped
from hpregret.internals.distributions import rebatched


def rows_of_leaves(law: dist.Distribution, rounds: int) -> list[str]:
    """Whether each leaf has a row for "each" round, "one" row for all of them, or "none"."""
    return [{rounds: "each", 1: "one"}.get((*jnp.shape(leaf), 0)[0], "none") for leaf in jax.tree.leaves(law)]


def without_time(law: dist.Distribution, rounds: int) -> dist.Distribution:
    return rebatched(law, lambda shape: shape[1:] if shape[:1] == (rounds,) else shape)


def only_component(law: dist.Distribution) -> dist.Distribution:
    """For outcomes of shape (T, 1): the same distribution, for outcomes of shape (T,)."""
    law = unwrapped(joints.read(law).component_law())
    law = jax.tree.map(lambda leaf: leaf[:, 0] if jnp.shape(leaf)[1:2] == (1,) else leaf, law)
    return rebatched(law, lambda shape: shape[:1] + shape[2:] if shape[1:2] == (1,) else shape)
