"""Covariates as regressors that have no units. Only a series' rounds so far are read."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from hpregret.sequences.arrays import Tensor

# A series' first label is its baseline. This many others get an effect each, and later ones share the last.
LABELS = 12


class Scales(NamedTuple):
    """Each number's first value and its largest distance from that, and each labelled covariate's codes so far."""

    origins: Float[Tensor, " numbers"]
    ranges: Float[Tensor, " numbers"]
    codes: Float[Tensor, "labelled labels"]


def first(numbers: int, labelled: int) -> Scales:
    return Scales(np.full(numbers, np.nan), np.zeros(numbers), np.full((labelled, LABELS + 1), np.nan))


def regressors(scales: Scales, values: Float[Array, " covariates"]) -> tuple[Scales, Array, Array]:
    """The new scales, the regressors, and the factor by which each one's unit has grown. Numbers come before labels."""
    numbers, codes = values[: len(scales.origins)], values[len(scales.origins) :, None]
    origins = jnp.where(jnp.isnan(scales.origins), numbers, scales.origins)
    distances = jnp.where(jnp.isnan(numbers), 0, numbers - origins)
    ranges = jnp.maximum(scales.ranges, abs(distances))
    growth = jnp.where(scales.ranges > 0, jnp.minimum(ranges / scales.ranges, 1e50), 1)

    slots, used = np.arange(LABELS + 1), (~jnp.isnan(scales.codes)).sum(axis=1, keepdims=True)
    is_new = ~(scales.codes == codes).any(axis=1, keepdims=True) & ~jnp.isnan(codes)
    is_own = (scales.codes == codes) | (is_new & (slots == jnp.minimum(used, LABELS)))
    flags = is_own[:, 1:].ravel()
    return (
        Scales(origins, ranges, jnp.where(is_new & (slots == used), codes, scales.codes)),
        jnp.concatenate([jnp.where(ranges > 0, distances / ranges, 0), flags]),
        jnp.concatenate([growth, jnp.ones(len(flags))]),
    )
