"""Discrete latents that have one value for the whole series. They are summed out, over a list of all their values."""

import itertools
import math

import jax.numpy as jnp
import numpy as np

from hpregret.adapter import sites
from hpregret.checks import ModelError
from hpregret.sequences.arrays import Arrays

MOST_STATIC_CHOICES = 1024


def all_choices(trace: sites.Trace) -> Arrays:
    """Each such site's values, with a row for every way of choosing them all."""
    options = {}
    for name, site in sites.latents(trace).items():
        if site["fn"].support.is_discrete:
            options[name] = sites.values_of(site["fn"]), jnp.shape(site["value"])
    count = 1
    for name, (values, shape) in options.items():
        count *= MOST_STATIC_CHOICES + 1 if values is None else len(values) ** min(math.prod(shape), 64)
        if count > MOST_STATIC_CHOICES:
            raise ModelError(
                f"Site {name!r} is a discrete latent with too many values to sum out: such sites may have "
                f"{MOST_STATIC_CHOICES:,} between them. Give it a fixed, narrower range, or make it continuous."
            )
    elements = [values or () for values, shape in options.values() for _ in range(math.prod(shape))]
    columns = iter(np.array([*itertools.product(*elements)]).T)
    return {
        name: np.stack([next(columns) for _ in range(math.prod(shape))], axis=1).reshape(count, *shape)
        for name, (_, shape) in options.items()
    }
