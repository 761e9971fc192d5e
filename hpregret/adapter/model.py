"""A NumPyro model of a series as a `Program`."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hpregret.adapter import latents, sites
from hpregret.adapter.prior import Parameters, ParameterSpace
from hpregret.adapter.program import Program
from hpregret.checks import ModelError
from hpregret.filters.kalman import FILTERED_STATE
from hpregret.forecasts import Forecast
from hpregret.forecasts.outcomes import outcomes_of
from hpregret.internals import jaxprs, precision
from hpregret.internals.resuming import Sliding, resumed
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.spaces import Space, Vectors

# model(y, inputs), where the inputs have a row a round.
Model = Callable[[Array, Arrays], object]
T = TypeVar("T")

_MARKS = "seen", "seed", "choice", "is_path"


@dataclass(frozen=True)
class Findings:
    """How a model can be run, as the checks have found it to be on series of up to `length` rounds."""

    length: int = 0
    # Whether its first rounds read later ones among the training rounds.
    reads_ahead: bool = False
    # How it can be run a round at a time, for an exact likelihood and for an estimate.
    sliding: Sliding | None = None
    sampling: Sliding | None = None
    # Whether paths that made the same latest choice have the same future.
    paths_merge: bool = True


class ModelProgram(Program):
    """Data holds the series "y" and the "inputs/...", and may say what was "seen".

    With a `memory`, each row is instead a window of the last `memory + 1` rounds, and "position" says
    which of them is the row's own.
    """

    origin: "ModelProgram"
    # Whether it steps over a NaN by itself.
    takes_gaps = False

    def __init__(
        self,
        model: Model,
        example: Arrays,
        *,
        observed: str | None = None,
        memory: int | None = None,
        training: int = 0,
        local: bool = False,
        isolated: bool = False,
    ) -> None:
        """`example` is data of a length that the model accepts. Call this inside `precision.tracing`."""
        self.model, self.example, self.dtype, self.training = model, example, example["y"].dtype, training
        self._findings, self._remembered = Findings(), dict[Hashable, Any]()
        self.latents: dict[str, latents.RoundSite] = {}

        def inspect(data: Arrays) -> None:
            def trace_of(length: int) -> sites.Trace:
                return sites.drawn(
                    self._applied({name: jnp.resize(x, (length, *x.shape[1:])) for name, x in data.items()})
                )

            trace = sites.drawn(self._applied(data))
            self.latents = latents.round_sites(trace, len(data["y"]), trace_of)
            trace = sites.drawn(self._applied(data)) if self.latents else trace
            self.observed = sites.observed_name(trace, observed)
            Program.__init__(self, ParameterSpace.of(trace, self.observed), isolated)
            sites.check_observed(trace[self.observed], jnp.shape(data["y"]))
            self.outcomes = outcomes_of(trace[self.observed], data["y"])
            self.plates = sites.plates_of(trace[self.observed])
            self.has_mask = sites.MASK in trace
            self.filtered_state = trace[self.observed]["infer"].get(FILTERED_STATE)
            self._remembered[_shapes_at, len(data["y"])] = _shapes_in(self, trace)

        precision.dry_run(inspect, example)
        self.skip, self.space, self.kind = self.outcomes.skip, self.outcomes.space, self.outcomes.kind
        self.readout_size, self.summary_size = self.outcomes.readout_size, self.outcomes.summary_size
        choices = np.prod([site.count for site in self.latents.values()])
        self.is_sampled, self.has_components = bool(choices > latents.MOST_CHOICES), bool(self.latents or self.choices)
        self.round_choices = 0 if self.is_sampled else int(choices)
        # What is hidden carries the past, whatever the memory.
        self.window = None if memory is None or self.has_components else max(memory, self.skip) + 1
        self.local, self.declared_window = local or self.window is not None, self.window

    @property
    def findings(self) -> Findings:
        return self.origin._findings

    def adopt(self, findings: Findings) -> None:
        """From now on the model is run as these say, and so are its trained copies."""
        self.origin._findings = findings

    def remembered(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(self, *arguments)`, which depends on the model's code alone. It may trace the model."""
        if (key := (function, *arguments)) not in self._remembered:
            with precision.tracing(self.compiler.isolated), self.compiler.reading():
                self._remembered[key] = function(self, *arguments)
        return self._remembered[key]

    def pinned(self, specimen: Arrays, key: Hashable | None) -> Self:
        program = super().pinned(specimen, key)
        if program is self and self.filtered_state:
            self.takes_gaps = bool(self.compiled(_survives_gaps, optimise=False)())
        return program

    @property
    def usual_values(self) -> tuple[float, float]:
        return self.space.usual_values

    @property
    def reach(self) -> int:  # type: ignore[override]
        return self.training * self.findings.reads_ahead

    @property
    def reads_outcomes(self) -> bool:
        return not self.takes_gaps and self.remembered(_reads_outcomes)

    @property
    def noise_size(self) -> int:
        """How many standard Normal numbers make one round's latents. It is 0 if they cannot be made so."""
        return self.remembered(_noise_size) if self.latents else 0

    def inexactness(self, has_gaps: bool) -> str | None:
        if self.is_sampled or not self.findings.paths_merge:
            return (
                f"the model's likelihood is only estimated, since {next(iter(self.latents))!r} is a latent for each "
                "round that cannot be summed out. It is exact with hp.kalman, for a linear Gaussian state, and for a "
                "chain of few discrete states"
            )
        if has_gaps and not self.local and self.reads_outcomes and self.declared_window:
            return (
                "the model's likelihood is only estimated, since outcomes are missing and its code does not show that "
                "its memory is enough. It is exact with lags that are slices of y, or with a new group after each gap"
            )
        if has_gaps and not self.local and self.reads_outcomes:
            return (
                "the model's likelihood is only estimated, since later rounds read outcomes that are missing. It is "
                "exact with hp.Family(model, memory=k), with hp.kalman, or with a new group after each gap"
            )
        return None

    def is_also(self, model: Model) -> bool:
        """Whether another function computes the same as this program's, which must itself be as it was."""
        # A fingerprint has no plates, and those tell how a table of outcomes is meant.
        if self.example["y"].ndim > 1 and model != self.model:
            return False
        other, original = copy.copy(self), self.compiler.original
        other.model = model
        if original is None or original.fingerprint.has_callbacks:
            return False
        with precision.tracing(self.compiler.isolated):
            if not original.matches(functools.partial(other._jaxpr, self._specimen)):
                return False
            return original.note_unchanged() if model == self.model else original.is_unchanged()

    def with_noise(self, data: Arrays) -> Arrays:
        """With seeds for the latents, if they have no values yet."""
        is_wanted = self.latents and not data.keys() & {"seed", "choice"}
        return data | {"seed": np.arange(len(data["y"]), dtype=np.uint64)} if is_wanted else data

    def _applied(self, data: Arrays) -> Callable[[], object]:
        noise = {name: jnp.asarray(x) for name, x in self.with_noise(data).items() if name in ("seed", "choice")}
        y = jnp.where(data["seen"], data["y"], jnp.nan) if self.takes_gaps and "seen" in data else data["y"]
        # Float32 noise is several times faster, but its last digit varies between compilations, so no check uses it.
        supplied = latents.Supplied(self.latents, noise, jnp.float32 if "is_path" in data else float)
        return sites.explained("The model")(supplied(functools.partial(self.model, y, under("inputs", data))))

    def example_of(self, length: int) -> Arrays:
        return {name: np.resize(array, (length, *array.shape[1:])) for name, array in self.example.items()}

    def shapes_at(self, length: int) -> dict[str, tuple[int, ...]]:
        """Of the sampled sites. There are none at a length that the model does not accept."""
        return self.remembered(_shapes_at, length)

    def fits(self, length: int) -> bool:
        """A model that closes over arrays as long as the series accepts no other length."""
        return self.shapes_at(length).get(str(self.observed), ())[:1] == (length - self.skip,)

    def run_prior(self) -> None:
        if self.training:
            rows = self.compiler.training_rows or self.patterned(self.usual_values)
            self._applied({name: jnp.asarray(array) for name, array in rows.items()})()
        else:
            self._applied({name: jnp.ones(array.shape, array.dtype) for name, array in self.example.items()})()

    def trace_at(self, parameters: Parameters, data: Arrays) -> sites.Trace:
        """A fresh run of the user's function, for a function that is `staged`."""
        return self.parameter_space.trace_with(self._applied({x: jnp.asarray(data[x]) for x in data}), parameters)

    def site_at(self, parameters: Parameters, data: Arrays) -> sites.Site:
        return self.trace_at(parameters, data)[str(self.observed)]

    def in_series(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
        """`conditionals` for one unbroken series, given whatever is hidden in it."""
        # Columns that the model never sees would only make the same trace again.
        own = {name: x for name, x in data.items() if name in self.example or name in _MARKS}
        return self.staged(_in_series)(parameters, own)

    def conditionals(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
        return (self.in_series if self.window is None else self.in_windows)(parameters, data)

    def in_windows(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
        return jax.vmap(lambda window: one_round(self.in_series(parameters, window), window["position"]))(data)

    def step(
        self, sliding: Sliding, parameters: Parameters, state: Arrays, window: Arrays, time_index: Array
    ) -> tuple[tuple[Array, Arrays], Arrays]:
        """One round's log-likelihood and readout, and the next state of the model's loops."""
        run = functools.partial(self.in_series, parameters, window)
        by_round, state = (run(), {}) if sliding.is_whole else resumed(run, sliding, state, time_index)
        return one_round(by_round, sliding.position(time_index)), state

    @sites.explained("The model")
    def everything(self, point: Array, data: Arrays) -> object:
        space = self.parameter_space
        trace = space.trace_at(self._applied(data), point)
        site, hidden = trace[str(self.observed)], [trace[name]["value"] for name in self.latents]
        prior = space.prior(trace, point, *space.log_densities(trace))
        likelihood = self.outcomes.log_likelihoods(site, data), self.outcomes.leaves(site), site["value"]
        return prior, likelihood, sites.deterministic(trace), hidden

    def derived(self, parameters: Parameters, data: Arrays) -> dict[str, Array]:
        """From windows, a site with a value a round gets a row a round, and any other is as the last round left it."""
        sites_in = functools.partial(self.staged(deterministic_sites), parameters)
        if "position" not in data:
            return sites_in(data)
        windows, shapes = jax.vmap(sites_in)(data), jax.eval_shape(sites_in, self.example)
        for name, values in windows.items():
            if shapes[name].shape == values.shape[1:]:
                windows[name] = values[-1]
            else:
                rows = data["position"] - (data["y"].shape[1] - values.shape[1])
                windows[name] = jax.vmap(lambda own, row: jnp.where(row < 0, jnp.nan, own[row]))(values, rows)
        return windows

    def summarise(self, readout: Arrays, log_likelihoods: Array, weights: Array) -> Arrays:
        return self.outcomes.summarise(readout, log_likelihoods, weights)

    def refuse_breakdown(self, lost: np.ndarray, first: int) -> None:
        self.outcomes.refuse_breakdown(lost, first)

    def forecast(self, space: Space, summary: Arrays) -> Forecast:
        return self.outcomes.forecast(space, summary)

    def patterned(self, values: tuple[float, float]) -> Arrays:
        """The example data, with a series that takes turns between two values."""
        y = np.resize(np.array(values)[[0, 1, 1, 0, 0, 0, 1]], self.example["y"].shape).astype(self.dtype)
        return self.example | {"y": y}

    def signature(self) -> np.ndarray:
        """Numbers that change when the model does: its densities at one fixed point, on fixed data.

        Saved learners and sweeps hold them, so they are NumPyro's own, however hpregret reads the distribution.
        """
        return np.asarray(self.compiled(_signature, optimise=False)())


def _signature(program: ModelProgram) -> Array:
    prior = program.prior(jnp.linspace(-0.5, 0.6, program.dimension))
    data = program.patterned(program.outcomes.declared_space.usual_values)
    return jnp.append(program.staged(_own_scores)(prior.parameters, data), prior.log_density + prior.log_side)


def _own_scores(program: ModelProgram, parameters: Parameters, data: Arrays) -> Array:
    site, y = program.site_at(parameters, data), data["y"][program.skip :]
    if isinstance(program.space, Vectors):
        return program.outcomes.log_likelihoods(site, data)
    law = program.outcomes.law(site)
    scores = jnp.broadcast_to(law.log_prob(y.astype(int if law.support.is_discrete else float)), y.shape)
    return program.outcomes.whole_length(jnp.where(law.support(y) | jnp.isnan(scores), scores, -jnp.inf))


# A series that is too short for the model may lack a site, or give a distribution that cannot be read.
@sites.explained("The model")
def _in_series(program: ModelProgram, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
    trace, rounds = program.trace_at(parameters, data), len(data["y"])
    site = trace[str(program.observed)]
    hidden = {name: jnp.moveaxis(trace[name]["value"], own.axis, 0) for name, own in program.latents.items()}
    if program.filtered_state:
        hidden[program.filtered_state] = trace[program.filtered_state]["value"]
    readout = program.outcomes.readout(site)
    readout |= prefixed("latents", {name: latents.by_round(1.0 * x, rounds, jnp.nan) for name, x in hidden.items()})
    if "choice" in data:
        readout["log_chance"] = latents.log_chances(program.latents, trace, rounds)
    return program.outcomes.log_likelihoods(site, data), readout


def observed_leaves(program: ModelProgram, parameters: Parameters, data: Arrays) -> Arrays:
    return program.outcomes.leaves(program.site_at(parameters, data))


def mask_of(program: ModelProgram, parameters: Parameters, data: Arrays) -> Array:
    own = {name: x for name, x in data.items() if name in program.example}
    return program.trace_at(parameters, own)[sites.MASK]["value"]


def deterministic_sites(program: ModelProgram, parameters: Parameters, data: Arrays) -> dict[str, Array]:
    return sites.deterministic(program.trace_at(parameters, data))


def _shapes_in(program: ModelProgram, trace: sites.Trace) -> dict[str, tuple[int, ...]]:
    with sites.explained("The model"):
        # A plate of fixed size fails only here, when the density is taken.
        sites.log_density(trace[str(program.observed)])
    return {name: jnp.shape(site["value"]) for name, site in trace.items() if site["type"] == "sample"}


def _shapes_at(program: ModelProgram, length: int) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    with contextlib.suppress(ModelError):
        precision.dry_run(
            lambda data: shapes.update(_shapes_in(program, sites.drawn(program._applied(data)))),
            program.example_of(length),
        )
    return shapes


def _noise_size(program: ModelProgram) -> int:
    size = sum(math.prod(site.shape) for site in program.latents.values())
    if any(site.is_discrete or site.lead > 0 for site in program.latents.values()):
        return 0
    data = program.example | {"seed": np.zeros((len(program.example["y"]), size))}
    try:
        precision.dry_run(lambda own: program.in_series(*own), (program.parameter_space.example, data))
    except ModelError:
        return 0
    return size


def _reads_outcomes(program: ModelProgram) -> bool:
    def readout(inputs: tuple[Array, Arrays], y: Array) -> Arrays:
        return program.in_series(program.prior(inputs[0]).parameters, inputs[1] | {"y": y})[1]

    return jaxprs.reads(readout, (np.zeros(program.dimension), program.example), program.example["y"])


def _survives_gaps(program: ModelProgram) -> Array:
    """A model may read its series in other places too, where a NaN would spread."""
    data, parameters = program.patterned(program.usual_values), program.prior(jnp.zeros(program.dimension)).parameters
    leaves = program.staged(observed_leaves)(parameters, data | {"y": jnp.asarray(data["y"]).at[1::3].set(jnp.nan)})
    return jnp.array([jnp.isfinite(leaf).all() for leaf in leaves.values()]).all()


def one_round(arrays: T, position: Array | int) -> T:
    return jax.tree.map(lambda array: array[0] if len(array) == 1 else array[position], arrays)
