"""A prior and a likelihood for each round, as pure JAX functions of one unconstrained vector."""

import contextlib
import functools
import math
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from hpregret import batching, devices
from hpregret.adapter import sites
from hpregret.adapter.choices import all_choices
from hpregret.checks import ModelError
from hpregret.internals import callbacks, indexing, precision
from hpregret.internals.jaxprs import Fingerprint, fingerprint, steps_of
from hpregret.internals.primitives import CUMULATIVE
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.keys import quick_key

Parameters = dict[str, Any]

_DRAWS_PER_CALL = 256
_KEPT_PROGRAMS = 16
_programs: OrderedDict[Hashable, Any] = OrderedDict()
_vouched_for: ContextVar[set["Program"] | None] = ContextVar("vouched_for", default=None)


@contextlib.contextmanager
def in_one_call() -> Iterator[None]:
    """The user's own code cannot run in here, so a model that was found unchanged need not be looked at again."""
    token = _vouched_for.set(_vouched_for.get() or set())
    try:
        yield
    finally:
        _vouched_for.reset(token)


class Prior(NamedTuple):
    parameters: Parameters
    log_density: jax.Array
    # Factors, side observations and scaling: part of the prior, but not followed by forward draws.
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
    # Numbers that a round's summary keeps for each particle.
    summary_size: int = 0
    # Rounds at the start that the model does not score.
    skip: int = 0
    # Rounds at the start that set the prior, and how many of those its first rounds may read ahead.
    training: int = 0
    reach: int = 0
    # Whether it has latents that can only be sampled, and whether a particle's forecast may be a mixture.
    is_sampled = has_components = False
    # How many ways a round has of choosing its discrete latents, where they can be summed over.
    round_choices = 1
    # For a user's function: whether it indexes a table or has a loop, and how to tell that it is still as given.
    reads_tables = has_loops = False
    # Whether it has a loop that runs until it is done, as an ODE solver does. Some parameters make that very slow.
    has_solver = False
    # Whether it calls back into Python, and whether some such call does not say how it is mapped.
    _has_callbacks = _maps_callbacks = False
    _specimen: Arrays | None = None
    _fingerprint: Fingerprint

    def __init__(self, trace: sites.Trace, isolated: bool) -> None:
        sites.check_parameters(trace)
        latents, self.choices = sites.parameters(trace), all_choices(trace)
        self.isolated, self.origin = isolated, self
        self.shapes = {name: jnp.shape(site["value"]) for name, site in latents.items()}
        self.free_shapes = {
            name: tuple(sites.transform(site).inverse_shape(self.shapes[name])) for name, site in latents.items()
        }
        self.dimension = sum(map(math.prod, self.free_shapes.values()))
        is_scaled = any(site["scale"] is not None for site in sites.latents(trace).values())
        self.has_side = is_scaled or bool(sites.observations(trace).keys() - {self.observed})
        self._compiled: dict[Hashable, Callable] = {}
        # The results of searches for the likeliest parameters, by their data.
        self.searches: dict[bytes, Any] = {}

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    @abstractmethod
    def run_prior(self) -> None:
        """Run the NumPyro function, for the sake of its prior."""

    @abstractmethod
    def conditionals(self, parameters: Parameters, data: Arrays) -> tuple[jax.Array, dict[str, jax.Array]]:
        """Each round's log-likelihood, and a readout whose arrays have a row a round, or one row for all."""

    @abstractmethod
    def summarise(self, readout: Arrays, log_likelihoods: jax.Array, weights: jax.Array) -> Arrays:
        """In JAX: combine the particles (axis 1) of some rounds (axis 0). "lost" tells of those that gave NaN."""

    @abstractmethod
    def refuse_breakdown(self, lost: np.ndarray, first: int) -> None:
        """For rounds from position `first` on."""

    @abstractmethod
    def forecast(self, space: Any, summary: Arrays) -> Any: ...

    def on_one_path(self, parameters: Parameters, data: Arrays) -> tuple[jax.Array, dict[str, jax.Array]]:
        """`conditionals` at some values of whatever is hidden, with nothing integrated out."""
        return self.conditionals(parameters, data)

    @property
    def reads_outcomes(self) -> bool:
        """Whether a missing outcome must be filled in, for the sake of later rounds."""
        return False

    def inexactness(self, has_gaps: bool) -> str | None:
        """Why the likelihood can only be estimated, and what would make it exact."""
        return None

    @property
    def choice_count(self) -> int:
        """How many ways there are of choosing the discrete latents that have one value for the whole series."""
        return len(next(iter(self.choices.values()), [0]))

    @property
    def first_choice(self) -> Parameters:
        return {name: jnp.asarray(values[0]) for name, values in self.choices.items()}

    def traced(self, model: Callable[[], Any], parameters: Parameters) -> sites.Trace:
        """Discrete latents that are not among the parameters take their first values."""
        values = self.first_choice | parameters
        return self._mappable(lambda: sites.substituted(model, lambda site: values[site["name"]]))

    def _mappable(self, run: Callable[[], sites.Trace]) -> sites.Trace:
        if not self._maps_callbacks:
            return run()
        trace: dict[str, Any] = {}

        def arrays() -> dict[str, Any]:
            trace.update(run())
            return {name: {x: site[x] for x in ("fn", "value", "scale") if x in site} for name, site in trace.items()}

        found = callbacks.one_at_a_time(arrays)
        return {name: site | found[name] for name, site in trace.items()}

    def fits(self, length: int) -> bool:
        """Whether the model accepts data of this length."""
        return True

    def everything(self, point: jax.Array, data: Arrays) -> Any:
        """All that the user's function computes."""
        prior = self.prior(point)
        return prior, self.conditionals(prior.parameters, data), self.derived(prior.parameters, data)

    def derived(self, parameters: Parameters, data: Arrays) -> dict[str, jax.Array]:
        """The `numpyro.deterministic` sites."""
        return sites.deterministic(self.traced(self.run_prior, parameters))

    def pinned(self, specimen: Arrays, key: Hashable | None) -> Self:
        """Remember what the user's function computes on data of this shape.

        With a `key`, an earlier program that computes the same takes this one's place, with its compiled functions.
        """
        self._specimen = specimen
        with precision.tracing(self.isolated):
            if callbacks.lacks_a_rule_for_vmap(jaxpr := self._traced()):
                self._maps_callbacks = True
                jaxpr = self._traced()
            self._fingerprint, self.reads_tables = fingerprint(jaxpr), indexing.reads_tables(jaxpr)
            kinds = {step.primitive.name for step in steps_of(jaxpr)}
            self.has_loops, self.has_solver = bool(kinds & {"scan", *CUMULATIVE}), "while" in kinds
            self._has_callbacks = self._fingerprint.has_callbacks
            self._vouch()
            if key is None or self._has_callbacks:
                return self
            key = key, self._fingerprint, *self.shapes
            earlier = _programs.pop(key, self)
            _programs[key] = earlier if earlier is self or earlier._is_unchanged() else self
            if len(_programs) > _KEPT_PROGRAMS:
                _programs.popitem(last=False)
            return _programs[key]

    def _traced(self) -> Any:
        return precision.dry_run(lambda inputs: self.everything(*inputs), (np.zeros(self.dimension), self._specimen))

    def _is_unchanged(self) -> bool:
        if self.origin is not self:
            return self.origin._is_unchanged()
        if self._specimen is None or self in (_vouched_for.get() or ()):
            return True
        try:
            return fingerprint(self._traced()) == self._fingerprint and self._vouch()
        except Exception:
            return False

    def _vouch(self) -> bool:
        if (vouched := _vouched_for.get()) is not None:
            vouched.add(self)
        return True

    def compiled(self, function: Callable, *static: Hashable, optimise: bool = True) -> Callable:
        """`function(self, *static, *arrays)` as a compiled function of the arrays.

        Without `optimise` it compiles in half the time, which suits a function that is seldom called.
        """

        def bound(*arrays: Any) -> Any:
            # This runs only while JAX traces, which is when the user's function is read again.
            if not self._is_unchanged():
                raise ModelError(
                    "The model has changed since it was given: a variable or array that it reads from outside has "
                    "another value now. Put that back, or start again and pass it in hp.Family(model, args=...)."
                )
            run = functools.partial(function, self, *static, *arrays)
            return callbacks.in_float64(run) if self._has_callbacks else run()

        bound.__name__, key = function.__name__, (function, devices.is_wide(), *static)
        if key not in self._compiled:
            self._compiled[key] = precision.compile_function(bound, self.isolated, optimise)
        return self._compiled[key]

    def _free(self, point: jax.Array) -> Parameters:
        ends = np.cumsum([math.prod(shape) for shape in self.free_shapes.values()], dtype=int)
        return {
            name: point[end - math.prod(shape) : end].reshape(shape)
            for (name, shape), end in zip(self.free_shapes.items(), ends, strict=True)
        }

    def prior_trace(self, point: jax.Array, choice: Parameters | None = None) -> sites.Trace:
        free, fixed = self._free(point), choice or self.first_choice

        def value_of(site: dict[str, Any]) -> jax.Array:
            return fixed[site["name"]] if site["name"] in fixed else sites.transform(site)(free[site["name"]])

        return self._mappable(lambda: sites.substituted(self.run_prior, value_of))

    def _log_densities(self, trace: sites.Trace) -> tuple[jax.Array, jax.Array]:
        """Of the latents, and of the side terms."""
        log_density = log_side = jnp.zeros(())
        for site in sites.latents(trace).values():
            log_density, log_side = log_density + sites.log_density(site), log_side + sites.log_scaling(site)
        for name, site in sites.observations(trace).items():
            log_side += 0 if name == self.observed else sites.log_density(site) + sites.log_scaling(site)
        return log_density, log_side

    def _over_choices(self, parameters: Parameters) -> tuple[jax.Array, jax.Array]:
        return jax.vmap(lambda own: self._log_densities(self.traced(self.run_prior, parameters | own)))(self.choices)

    def log_weights_of_choices(self, parameters: Parameters) -> jax.Array:
        """The prior probabilities of the static discrete latents' values, given the parameters."""
        return jax.nn.log_softmax(jnp.add(*self._over_choices(parameters)))

    def prior(self, point: jax.Array) -> Prior:
        free, trace = self._free(point), self.prior_trace(point)
        parameters = {name: trace[name]["value"] for name in self.shapes}
        if self.choices:
            each, sides = self._over_choices(parameters)
            log_density = jax.nn.logsumexp(each)
            log_side = jax.nn.logsumexp(each + sides) - log_density
        else:
            log_density, log_side = self._log_densities(trace)
        for name, value in parameters.items():
            log_density += jnp.sum(sites.transform(trace[name]).log_abs_det_jacobian(free[name], value))
        return Prior(parameters, log_density, log_side)

    def probes(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points at which to check a model. Wide priors can saturate it and hide a fault, so the first is mild."""
        return np.concatenate([rng.normal(0, 0.4, (1, self.dimension)), self.draw(count - 1, rng)])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Forward draws from the prior, as unconstrained points."""
        return self.draw_each(count, [rng])[0]

    def draw_each(self, count: int, rngs: Sequence[np.random.Generator], key: Callable = quick_key) -> np.ndarray:
        """The same for several generators at once. `key` makes a JAX key from a seed."""
        # One batch size serves every request, since the samplers are slow to compile.
        seeds = [(seed,) for rng in rngs for seed in rng.integers(2**62, size=-(-count // _DRAWS_PER_CALL))]
        if len(rngs) == 1:
            batches = [self.compiled(_draw, key, optimise=False)(*seed) for seed in seeds]
        else:
            batches = [*batching.each(self, _draw, (key,), seeds)]
        return _off_the_edge(np.stack([np.concatenate(own)[:count] for own in np.split(np.array(batches), len(rngs))]))

    def constrain(self, points: np.ndarray) -> Arrays:
        return {name: np.array(values) for name, values in self.compiled(_constrain, optimise=False)(points).items()}

    def points_at(self, parameters: Arrays) -> list[np.ndarray]:
        """Named parameters with a leading axis as one set of points, or no set if they are another model's."""
        if {name: values.shape[1:] for name, values in parameters.items()} != self.shapes:
            return []
        return [_off_the_edge(np.asarray(self.compiled(_unconstrain, optimise=False)(parameters)))]

    def points_like(self, other: "Program", points: np.ndarray) -> list[np.ndarray]:
        """Another program's points as this one's, by the names of the parameters."""
        if other is self:
            return [points]
        return self.points_at(other.constrain(points)) if other.shapes == self.shapes else []


def _off_the_edge(points: np.ndarray) -> np.ndarray:
    """A value on the edge of its support maps to infinity."""
    return np.nan_to_num(points, posinf=36.0, neginf=-700.0)


def weighted_sum(weights: jax.Array, terms: jax.Array) -> jax.Array:
    return jnp.sum(jnp.where(weights != 0, weights * terms, 0), axis=-1)


def differ(a: jax.Array, b: jax.Array, tolerance: float = 1e-7) -> jax.Array:
    return ~jnp.isclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)


def _point_of(trace: sites.Trace) -> jax.Array:
    free = [jnp.ravel(sites.transform(site).inv(site["value"])) for site in sites.parameters(trace).values()]
    return jnp.concatenate([jnp.zeros(0), *free])


def _draw(program: Program, key: Callable, seed: jax.Array) -> jax.Array:
    keys = jax.random.split(key(seed), _DRAWS_PER_CALL)
    return jax.vmap(lambda key: _point_of(program._mappable(lambda: sites.drawn(program.run_prior, key))))(keys)


def _unconstrain(program: Program, parameters: Parameters) -> jax.Array:
    return jax.vmap(lambda one: _point_of(program.traced(program.run_prior, one)))(parameters)


def _constrain(program: Program, points: jax.Array) -> Parameters:
    return jax.vmap(lambda point: program.prior(point).parameters)(points)
