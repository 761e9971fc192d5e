"""Seasons that are too long or too sharp for a few harmonics: a running average for each place in the season.

A second season averages what the first leaves. Each value is a fixed, fading sum of earlier outcomes, so it cannot
explode. Where an outcome is missing, its forecast stands in, and its variance is kept beside the average.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from hpregret.sequences.arrays import Tensor

_SEASONS = 2
ByMember = Float[Tensor, " members"]
# A ring of the latest rounds' places.
Ring = Float[Tensor, "rounds 3 2 members"]


class Places(NamedTuple):
    """This round's place in each season."""

    average: Float[Tensor, "2 members"]
    variance: Float[Tensor, "2 members"]
    visits: Float[Tensor, "2 members"]


class Lags:
    def __init__(self, members: Sequence[Sequence[tuple[int, float]]]) -> None:
        """Each member has a period and a gain for one season, or for two."""
        each = [(*lags, (1, 0.0))[:_SEASONS] for lags in members]
        periods, self.gains = np.reshape(each, (-1, _SEASONS, 2)).T
        self.periods = periods.astype(int)
        self.length = int(self.periods.max())

    def first(self) -> Ring:
        return np.zeros((self.length, len(Places._fields), *self.periods.shape))

    def places(self, ring: Ring, age: Tensor) -> Places:
        seasons, members = np.indices(self.periods.shape)
        found = ring[(age.astype(int) - self.periods) % self.length, :, seasons, members]
        return Places(found[..., 0], found[..., 1], found[..., 2])

    def update(
        self, ring: Ring, age: Array, places: Places, left: ByMember, variance: ByMember, seen: Array, is_shock: Array
    ) -> Ring:
        """The outcome is `left` more than the sum of the averages. After a shock, the place is learned afresh."""
        is_first = (np.arange(_SEASONS) == 0)[:, None]
        # At first the plain mean of the visits so far is the better average.
        gains = jnp.maximum(self.gains, is_first / (places.visits + 1))
        average = places.average + gains * (left + is_first * places.average[1])
        variance = jnp.where(seen, (1 - gains) ** 2 * places.variance, places.variance + gains**2 * variance)
        after = jnp.stack([average, variance, places.visits + seen])
        after = jnp.where(is_shock | (~seen & (places.visits[0] == 0)), 0, after)
        return lax.dynamic_update_index_in_dim(ring, after, age.astype(int) % self.length, 0)
