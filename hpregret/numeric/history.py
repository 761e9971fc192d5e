"""What a series' outcomes have been like so far, which all the members share."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from hpregret.sequences.arrays import Number, Tensor

# So many outcomes come before the first that is scored.
FIRST_OUTCOMES = 4
# In units of the first outcome that is not 0. Squares of sums of these are still finite.
_LARGEST = 1e70
# How the usual change is averaged: over all the past, and over the latest rounds.
_DISCOUNTS = np.array([[1.0], [0.9]])
_ZERO_DISCOUNT, _ZERO_PRIOR = 0.97, np.array([[0.02, 1], [0.5, 0.5]])


class History(NamedTuple):
    """Each axis of two that is last is for the outcome and its log."""

    outcomes: Number
    zeros: Number
    negatives: Number
    fractions: Number
    # The size of the first outcome that is not 0, and in that unit the largest size.
    unit: Number
    largest: Number
    last: Float[Tensor, " 2"]
    # Of the changes that were not 0: the sum of the logs of their sizes, and their number.
    log_changes: Float[Tensor, "2 2"]
    changes: Float[Tensor, "2 2"]
    # After an outcome that was not 0, and after one that was: the zeros and the others.
    transitions: Float[Tensor, "2 2"]
    # After a gap, this is a chance.
    was_zero: Number

    @classmethod
    def first(cls) -> "History":
        zero, table = np.zeros(()), np.zeros((2, 2))
        return cls(zero, zero, zero, zero, zero, zero, np.full(2, np.nan), table, table, table, zero)

    @property
    def is_scored(self) -> Array:
        """Until a series has had a few outcomes, and a change, nothing says how wide its forecast should be."""
        return (self.outcomes >= FIRST_OUTCOMES) & (self.changes[0, 0] > 0)

    @property
    def usual_changes(self) -> Float[Array, "2 2"]:
        """Geometric means, which one wild outcome barely moves. Infinite before any change."""
        return jnp.where(self.changes > 0, jnp.exp(self.log_changes / self.changes), jnp.inf)

    @property
    def zero_chances(self) -> Float[Tensor, " 2"]:
        """After an outcome that was not 0, and after one that was."""
        counts = self.transitions + _ZERO_PRIOR
        return counts[:, 0] / (counts[:, 0] + counts[:, 1])

    @property
    def zero_chance(self) -> Number:
        chances = self.zero_chances
        return chances[0] + self.was_zero * (chances[1] - chances[0])

    def update(self, outcome: Array) -> tuple["History", Float[Array, " 2"]]:
        """With the outcome in the series' unit, and its log. NaN is an outcome that is missing, or has no log."""
        seen = ~jnp.isnan(outcome)
        unit = jnp.where(seen & (self.unit == 0), abs(outcome), self.unit)
        own = (outcome / jnp.where(unit > 0, unit, 1)).clip(-_LARGEST, _LARGEST)
        values = jnp.stack([own, jnp.where(own > 0, jnp.log(own), jnp.nan)])
        has_changed = (sizes := abs(values - self.last)) > 0
        transition = jnp.stack([1 - self.was_zero, self.was_zero])[:, None] * jnp.stack([own == 0, own != 0])
        after = History(
            self.outcomes + seen,
            self.zeros + (outcome == 0),
            self.negatives + (outcome < 0),
            self.fractions + (outcome > jnp.floor(outcome)),
            unit,
            jnp.fmax(self.largest, abs(own)),
            jnp.where(jnp.isnan(values), self.last, values),
            jnp.where(has_changed, _DISCOUNTS * self.log_changes + jnp.log(sizes), self.log_changes),
            jnp.where(has_changed, _DISCOUNTS * self.changes + 1, self.changes),
            jnp.where(seen, _ZERO_DISCOUNT * self.transitions + transition, self.transitions),
            jnp.where(seen, own == 0, self.zero_chance),
        )
        return after, values
