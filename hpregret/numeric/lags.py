"""Seasons that are too long or too sharp for a few harmonics: a running average for each place in the season.

A second season averages what the first leaves. Each value is a fixed, fading sum of earlier outcomes, so it cannot
explode. Where an outcome is missing, its forecast stands in, and its variance is kept beside the average.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from hpregret.sequences.arrays import Tensor

_SEASONS = 2
# A peak has come again if it is within this factor of its old size.
_LIKE = 3.0
ByMember = Float[Tensor, " _members"]
# A ring of the latest rounds' places.
Ring = Float[Tensor, "rounds 3 2 lagged"]


class Places(NamedTuple):
    """This round's place in each season."""

    average: Float[Tensor, "2 lagged"]
    variance: Float[Tensor, "2 lagged"]
    visits: Float[Tensor, "2 lagged"]


class Lesson(NamedTuple):
    """A round's outcome is `left` more than the sum of the averages, and `error` more than the forecast."""

    left: ByMember
    variance: ByMember
    seen: Bool[Tensor, " lagged"]
    # Far beyond the series' usual change.
    is_wild: Bool[Tensor, " lagged"]
    error: ByMember
    is_shock: Bool[Tensor, " lagged"]


class Lags:
    def __init__(self, members: Sequence[Sequence[tuple[int, float]]], have_peaks: Sequence[bool]) -> None:
        """Each member has a period and a gain for one season, or for two."""
        self.have_peaks = np.array(have_peaks)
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

    def visits(self, places: Places) -> ByMember:
        """How many outcomes the forecast for this place rests on."""
        return jnp.where(self.have_peaks & (places.visits[1] == 1), places.visits[0].clip(max=1), places.visits[0])

    def update(self, ring: Ring, age: Array, places: Places, lesson: Lesson) -> Ring:
        """After a wild outcome, the place is learned afresh."""
        left, variance, seen, is_wild, error, is_shock = lesson
        is_first = (np.arange(_SEASONS) == 0)[:, None]
        # At first the plain mean of the visits so far is the better average.
        gains = jnp.maximum(self.gains, (is_first & (self.gains > 0)) / (places.visits + 1))
        ordinary = left + jnp.where(self.have_peaks, -error * is_shock, is_first * places.average[1])
        variance = jnp.where(seen, (1 - gains) ** 2 * places.variance, places.variance + gains**2 * variance)
        after = jnp.stack([places.average + gains * ordinary, variance, places.visits + seen])
        after = jnp.where((is_wild & ~self.have_peaks) | (~seen & (places.visits[0] == 0)), 0, after)
        after = jnp.where(self.have_peaks & ~is_first, _peaks_after(places, lesson)[:, None], after)
        return lax.dynamic_update_index_in_dim(ring, after, age.astype(int) % self.length, 0)


def _peaks_after(places: Places, lesson: Lesson) -> Float[Array, "3 lagged"]:
    """A shock is expected again at its place, for as long as something like it keeps coming."""
    peak, visits = places.average[1], places.visits[1]
    ratio = 1 + lesson.error / peak
    has_come = (ratio > 1 / _LIKE) & (ratio < _LIKE)
    is_new = (visits == 0) & lesson.is_shock
    kept = ~lesson.seen | has_come | is_new
    return kept * jnp.stack([peak + lesson.error * jnp.where(is_new, 1, 1 / 2), 0 * peak, visits + lesson.seen])
