"""A model's prior, as a density on one unconstrained vector."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hpregret.adapter import sites
from hpregret.adapter.choices import all_choices
from hpregret.sequences.arrays import Arrays, Number

Parameters = dict[str, Array]


class Prior(NamedTuple):
    parameters: Parameters
    log_density: Number
    # Factors, side observations and scaling: part of the prior, but not followed by forward draws.
    log_side: Number


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """The latents that have one value for the whole series. A *point* holds the continuous ones, unconstrained."""

    shapes: dict[str, tuple[int, ...]]
    free_shapes: dict[str, tuple[int, ...]]
    # The discrete ones, with a row for each way of choosing them all.
    choices: Arrays
    observed: str | None
    has_side: bool

    @classmethod
    def of(cls, trace: sites.Trace, observed: str | None) -> "ParameterSpace":
        sites.check_parameters(trace)
        latents, choices = sites.parameters(trace), all_choices(trace)
        shapes = {name: jnp.shape(site["value"]) for name, site in latents.items()}
        free = {name: tuple(sites.transform(site).inverse_shape(shapes[name])) for name, site in latents.items()}
        is_scaled = any(site["scale"] is not None for site in sites.latents(trace).values())
        return cls(shapes, free, choices, observed, is_scaled or bool(sites.observations(trace).keys() - {observed}))

    @property
    def dimension(self) -> int:
        return sum(map(math.prod, self.free_shapes.values()))

    @property
    def first_choice(self) -> Parameters:
        return {name: jnp.asarray(values[0]) for name, values in self.choices.items()}

    @property
    def example(self) -> Arrays:
        """Arrays of the right shapes and types, to trace with."""
        choice = {name: values[0] for name, values in self.choices.items()}
        return {name: np.zeros(shape) for name, shape in self.shapes.items()} | choice

    def _free(self, point: Array) -> Parameters:
        ends = np.cumsum([math.prod(shape) for shape in self.free_shapes.values()], dtype=int)
        return {
            name: point[end - math.prod(shape) : end].reshape(shape)
            for (name, shape), end in zip(self.free_shapes.items(), ends, strict=True)
        }

    def trace_with(self, model: Callable[[], object], parameters: Parameters) -> sites.Trace:
        """Discrete latents that are not among the parameters take their first values."""
        values = self.first_choice | parameters
        return sites.substituted(model, lambda site: values[site["name"]])

    def trace_at(self, model: Callable[[], object], point: Array, choice: Parameters | None = None) -> sites.Trace:
        free, fixed = self._free(point), choice or self.first_choice

        def value_of(site: sites.Site) -> Array:
            return fixed[site["name"]] if site["name"] in fixed else sites.transform(site)(free[site["name"]])

        return sites.substituted(model, value_of)

    def log_densities(self, trace: sites.Trace) -> tuple[Array, Array]:
        """Of the latents, and of the side terms."""
        log_density = log_side = jnp.zeros(())
        for site in sites.latents(trace).values():
            log_density, log_side = log_density + sites.log_density(site), log_side + sites.log_scaling(site)
        for name, site in sites.observations(trace).items():
            log_side += 0 if name == self.observed else sites.log_density(site) + sites.log_scaling(site)
        return log_density, log_side

    def prior(self, trace: sites.Trace, point: Array, log_density: Array, log_side: Array) -> Prior:
        """The density of the point, from that of the parameters in its trace."""
        free, parameters = self._free(point), {name: trace[name]["value"] for name in self.shapes}
        for name, value in parameters.items():
            log_density += jnp.sum(sites.transform(trace[name]).log_abs_det_jacobian(free[name], value))
        return Prior(parameters, log_density, log_side)


def point_of(trace: sites.Trace) -> Array:
    free = [jnp.ravel(sites.transform(site).inv(site["value"])) for site in sites.parameters(trace).values()]
    return jnp.concatenate([jnp.zeros(0), *free])
