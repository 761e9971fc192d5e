"""A prior and a likelihood for each round, as pure JAX functions of one unconstrained vector."""

import functools
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hpregret import batching
from hpregret.adapter import sites
from hpregret.adapter.compiling import Compiler, Original, in_one_call
from hpregret.adapter.prior import Parameters, ParameterSpace, Prior, point_of
from hpregret.internals import precision
from hpregret.internals.jaxprs import ClosedJaxpr, fingerprint
from hpregret.internals.operations import Operations, operations_in
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.keys import quick_key

__all__ = ["Parameters", "Program", "in_one_call", "weighted_sum"]

_DRAWS_PER_CALL = 256
_KEPT_PROGRAMS = 16
_programs: OrderedDict[Hashable, Any] = OrderedDict()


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
    operations = Operations()

    def __init__(self, parameter_space: ParameterSpace, isolated: bool) -> None:
        self.parameter_space, self.compiler, self.origin = parameter_space, Compiler(self, isolated), self
        self.shapes, self.dimension = parameter_space.shapes, parameter_space.dimension
        self.choices, self.has_side = parameter_space.choices, parameter_space.has_side
        # The results of searches for the likeliest parameters, by their data.
        self.searches: dict[bytes, Any] = {}

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    @abstractmethod
    def run_prior(self) -> None:
        """Run the NumPyro function, for the sake of its prior."""

    @abstractmethod
    def everything(self, point: Array, data: Arrays) -> object:
        """All that the user's function computes, from a fresh run of it."""

    @abstractmethod
    def conditionals(self, parameters: Parameters, data: Arrays) -> tuple[Array, dict[str, Array]]:
        """Each round's log-likelihood, and a readout whose arrays have a row a round, or one row for all."""

    @abstractmethod
    def summarise(self, readout: Arrays, log_likelihoods: Array, weights: Array) -> Arrays:
        """In JAX: combine the particles (axis 1) of some rounds (axis 0). "lost" tells of those that gave NaN."""

    @abstractmethod
    def refuse_breakdown(self, lost: np.ndarray, first: int) -> None:
        """For rounds from position `first` on."""

    @abstractmethod
    def forecast(self, space: Any, summary: Arrays) -> Any: ...

    def on_one_path(self, parameters: Parameters, data: Arrays) -> tuple[Array, dict[str, Array]]:
        """`conditionals` at some values of whatever is hidden, with nothing integrated out."""
        return self.conditionals(parameters, data)

    @property
    def reads_outcomes(self) -> bool:
        """Whether a missing outcome must be filled in, for the sake of later rounds."""
        return False

    @property
    def reads_tables(self) -> bool:
        return self.operations.reads_tables

    @property
    def has_solver(self) -> bool:
        return self.operations.has_solver

    def inexactness(self, has_gaps: bool) -> str | None:
        """Why the likelihood can only be estimated, and what would make it exact."""
        return None

    @property
    def choice_count(self) -> int:
        """How many ways there are of choosing the discrete latents that have one value for the whole series."""
        return len(next(iter(self.choices.values()), [0]))

    def fits(self, length: int) -> bool:
        """Whether the model accepts data of this length."""
        return True

    def derived(self, parameters: Parameters, data: Arrays) -> dict[str, Array]:
        """The `numpyro.deterministic` sites."""
        return self.staged(_deterministic)(parameters)

    def pinned(self, specimen: Arrays, key: Hashable | None) -> Self:
        """Remember what the user's function computes on data of this shape.

        With a `key`, an earlier program that computes the same takes this one's place, with its compiled functions.
        """
        trace, isolated = functools.partial(self._jaxpr, specimen), self.compiler.isolated
        with precision.tracing(isolated):
            original = Original(trace, fingerprint(jaxpr := trace()))
            self.operations, self.compiler = operations_in(jaxpr), Compiler(self, isolated, original)
            self._specimen = specimen
            if key is None or original.fingerprint.has_callbacks:
                return self
            key = key, original.fingerprint, *self.shapes
            earlier = _programs.pop(key, self)
            _programs[key] = earlier if earlier is self or earlier.compiler.original.is_unchanged() else self
            if len(_programs) > _KEPT_PROGRAMS:
                _programs.popitem(last=False)
            return _programs[key]

    def _jaxpr(self, specimen: Arrays) -> ClosedJaxpr:
        return precision.dry_run(lambda inputs: self.everything(*inputs), (np.zeros(self.dimension), specimen))

    def compiled(self, function: Callable, *static: Hashable, optimise: bool = True) -> Callable:
        """`function(self, *static, *arrays)` as a compiled function of the arrays.

        Without `optimise` it compiles in half the time, which suits a function that is seldom called.
        """
        return self.compiler.compiled(function, *static, optimise=optimise)

    def staged(self, function: Callable, *static: Hashable) -> Callable:
        """The same, for use in JAX. A function that runs the user's goes through this, and is traced once a shape."""
        return self.compiler.staged(function, *static)

    def log_weights_of_choices(self, parameters: Parameters) -> Array:
        """The prior probabilities of the static discrete latents' values, given the parameters."""
        return jax.nn.log_softmax(jnp.add(*_over_choices(self, parameters)))

    def prior(self, point: Array) -> Prior:
        return self.staged(_prior)(point)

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


def weighted_sum(weights: Array, terms: Array) -> Array:
    return jnp.sum(jnp.where(weights != 0, weights * terms, 0), axis=-1)


def prior_trace(program: Program, parameters: Parameters) -> sites.Trace:
    return program.parameter_space.trace_with(program.run_prior, parameters)


def _deterministic(program: Program, parameters: Parameters) -> dict[str, Array]:
    return sites.deterministic(prior_trace(program, parameters))


def _log_densities(program: Program, parameters: Parameters) -> tuple[Array, Array]:
    return program.parameter_space.log_densities(prior_trace(program, parameters))


def _over_choices(program: Program, parameters: Parameters) -> tuple[Array, Array]:
    return jax.vmap(lambda choice: program.staged(_log_densities)(parameters | choice))(program.choices)


def _prior(program: Program, point: Array) -> Prior:
    space = program.parameter_space
    trace = space.trace_at(program.run_prior, point)
    if not space.choices:
        return space.prior(trace, point, *space.log_densities(trace))
    each, sides = _over_choices(program, {name: trace[name]["value"] for name in space.shapes})
    total = jax.nn.logsumexp(each)
    return space.prior(trace, point, total, jax.nn.logsumexp(each + sides) - total)


def _drawn_point(program: Program, key: Array) -> Array:
    return point_of(sites.drawn(program.run_prior, key))


def _draw(program: Program, key: Callable, seed: Array) -> Array:
    return jax.vmap(program.staged(_drawn_point))(jax.random.split(key(seed), _DRAWS_PER_CALL))


def _point_at(program: Program, parameters: Parameters) -> Array:
    return point_of(prior_trace(program, parameters))


def _unconstrain(program: Program, parameters: Parameters) -> Array:
    return jax.vmap(program.staged(_point_at))(parameters)


def _constrain(program: Program, points: Array) -> Parameters:
    return jax.vmap(lambda point: program.prior(point).parameters)(points)
