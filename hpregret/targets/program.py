"""A prior and a likelihood for each round, as pure JAX functions of one unconstrained vector."""

import functools
import math
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hpregret import devices
from hpregret.sequences.arrays import Arrays
from hpregret.targets import precision, sites

Parameters = dict[str, Any]

_DRAWS_PER_CALL = 256
_KEPT_PROGRAMS = 16
_programs: OrderedDict[Hashable, Any] = OrderedDict()


class Prior(NamedTuple):
    parameters: Parameters
    log_density: jax.Array
    # Factors and side observations: part of the prior, but not followed by forward draws.
    log_side: jax.Array


class Program(ABC):
    """All that an engine knows of a model. It holds no data, so its compiled functions can be reused.

    `data` is a dict of arrays with a row a round. A `local` program can take any rows; the others
    need every row from the first.
    """

    local: bool
    observed: str | None = None
    # Numbers in one particle's readout of one round, roughly.
    readout_size: int = 1

    def __init__(self, trace: sites.Trace, isolated: bool) -> None:
        sites.check_parameters(trace)
        latents = sites.latents(trace)
        self.isolated = isolated
        self.shapes = {name: jnp.shape(site["value"]) for name, site in latents.items()}
        self.free_shapes = {
            name: tuple(sites.transform(site).inverse_shape(self.shapes[name])) for name, site in latents.items()
        }
        self.dimension = sum(map(math.prod, self.free_shapes.values()))
        self.has_side = bool(sites.observations(trace).keys() - {self.observed})
        self._compiled: dict[Hashable, Callable] = {}

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    @abstractmethod
    def run_prior(self) -> None:
        """Run the NumPyro function, for the sake of its prior."""

    @abstractmethod
    def conditionals(self, parameters: Parameters, data: Arrays) -> tuple[jax.Array, dict[str, jax.Array]]:
        """Each round's log-likelihood, and a readout whose arrays have a row a round, or one row for all."""

    @abstractmethod
    def summarise(self, readout: Arrays, log_likelihoods: np.ndarray, weights: np.ndarray, first: int) -> Arrays:
        """Combine the particles (axis 1) of some rounds (axis 0), the first of which is round `first`."""

    @abstractmethod
    def forecast(self, space: Any, summary: Arrays) -> Any: ...

    def fits(self, length: int) -> bool:
        """Whether the model accepts data of this length."""
        return True

    def shared(self, key: Hashable) -> Self:
        """An earlier program that computes the same thing, if there is one, with its compiled functions."""
        _programs[key] = _programs.pop(key, self)
        if len(_programs) > _KEPT_PROGRAMS:
            _programs.popitem(last=False)
        return _programs[key]

    def compiled(self, function: Callable, *static: Hashable, optimise: bool = True) -> Callable:
        """`function(self, *static, *arrays)` as a compiled function of the arrays.

        Without `optimise` it compiles in half the time, which suits a function that is seldom called.
        """
        key = (function, *static)
        if key not in self._compiled:
            bound = functools.partial(function, self, *static)
            self._compiled[key] = precision.compile_function(bound, self.isolated, optimise)
        return self._compiled[key]

    def prior(self, point: jax.Array) -> Prior:
        ends = np.cumsum([math.prod(shape) for shape in self.free_shapes.values()], dtype=int)
        free = {
            name: point[end - math.prod(shape) : end].reshape(shape)
            for (name, shape), end in zip(self.free_shapes.items(), ends, strict=True)
        }
        trace = sites.substituted(self.run_prior, lambda site: sites.transform(site)(free[site["name"]]))
        log_density = log_side = jnp.zeros(())
        for name, site in sites.latents(trace).items():
            stretch = sites.transform(site).log_abs_det_jacobian(free[name], site["value"])
            log_density += sites.log_density(site) + jnp.sum(stretch)
        for name, site in sites.observations(trace).items():
            log_side += 0 if name == self.observed else sites.log_density(site)
        return Prior({name: trace[name]["value"] for name in self.shapes}, log_density, log_side)

    def terms(self, point: jax.Array, data: Arrays) -> tuple[jax.Array, jax.Array]:
        """The log prior, and the terms that can be weighted: each round's log-likelihood, then the side's."""
        prior = self.prior(point)
        return prior.log_density, jnp.append(self.conditionals(prior.parameters, data)[0], prior.log_side)

    def log_posterior(self, point: jax.Array, data: Arrays, weights: jax.Array) -> jax.Array:
        log_prior, terms = self.terms(point, data)
        return log_prior + weighted_sum(weights, terms)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Forward draws from the prior, as unconstrained points."""
        # One batch size serves every request, since the samplers are slow to compile.
        draw = self.compiled(_draw, optimise=False)
        batches = [draw(seed) for seed in rng.integers(2**62, size=-(-count // _DRAWS_PER_CALL))]
        # A draw that rounds onto the edge of its support maps to infinity.
        return np.nan_to_num(np.concatenate(batches)[:count], posinf=36.0, neginf=-700.0)

    def constrain(self, points: np.ndarray) -> Arrays:
        return {name: np.array(values) for name, values in self.compiled(_constrain, optimise=False)(points).items()}


def weighted_sum(weights: jax.Array, terms: jax.Array) -> jax.Array:
    return jnp.sum(jnp.where(weights != 0, weights * terms, 0))


def over_points(function: Callable, points: Any, rounds: int) -> Any:
    """Map over particles, in batches that keep the intermediate arrays small."""
    cells = 2**17 if devices.platform() == "cpu" else 2**25
    count = len(jax.tree.leaves(points)[0])
    batch = 1 << max(cells // rounds, 16).bit_length() - 1
    return jax.vmap(function)(points) if batch >= count else lax.map(function, points, batch_size=batch)


def _draw(program: Program, seed: jax.Array) -> jax.Array:
    def one(key: jax.Array) -> jax.Array:
        trace = sites.drawn(program.run_prior, key)
        free = [jnp.ravel(sites.transform(trace[name]).inv(trace[name]["value"])) for name in program.shapes]
        return jnp.concatenate([jnp.zeros(0), *free])

    return jax.vmap(one)(jax.random.split(jax.random.key(seed), _DRAWS_PER_CALL))


def _constrain(program: Program, points: jax.Array) -> Parameters:
    return jax.vmap(lambda point: program.prior(point).parameters)(points)
