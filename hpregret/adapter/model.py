"""A NumPyro model of a series as a `Program`."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hpregret.adapter import latents, sites
from hpregret.adapter.program import Parameters, Program
from hpregret.filters.kalman import FILTERED_STATE
from hpregret.forecasts import Forecast
from hpregret.forecasts.outcomes import outcomes_of
from hpregret.internals import jaxprs, precision
from hpregret.internals.resuming import Sliding, resumed
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.spaces import Space, Vectors

# model(y, inputs), where the inputs have a row a round.
Model = Callable[[Any, Arrays], Any]


@dataclass
class Findings:
    """What the checks have found out about a model. Its trained copies share it."""

    is_examined: bool = False
    # Why it must learn no more, if it must not.
    problem: str | None = None
    # How it can be run a round at a time, for an exact likelihood and for an estimate.
    sliding: Sliding | None = None
    sampling: Sliding | None = None
    # The longest series that has been checked, and what has been shown of it. That is sought only when it is wanted.
    length: int = 0
    shown: dict[tuple, Any] = field(default_factory=dict)
    # Whether paths that made the same latest choice have the same future.
    paths_merge: bool = True
    # Whether it steps over a NaN by itself; and if not, whether any round reads an earlier outcome.
    takes_gaps: bool = False
    reads_outcomes: bool | None = None
    # Whether its first rounds read later ones among the training rounds.
    reads_ahead: bool = False
    trained: dict[bytes, Any] = field(default_factory=dict)


class ModelProgram(Program):
    """Data holds the series "y" and the "inputs/...", and may say what was "seen".

    With a `memory`, each row is instead a window of the last `memory + 1` rounds, and "position" says
    which of them is the row's own.
    """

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
        self.findings, self._fits = Findings(), dict[int, bool]()
        self.latents: dict[str, latents.RoundSite] = {}
        self.prior_rows: Arrays | None = None

        def inspect(data: Arrays) -> None:
            def trace_of(length: int) -> sites.Trace:
                return sites.drawn(
                    self._applied({name: jnp.resize(x, (length, *x.shape[1:])) for name, x in data.items()})
                )

            trace = sites.drawn(self._applied(data))
            self.latents = latents.round_sites(trace, len(data["y"]), trace_of)
            trace = sites.drawn(self._applied(data)) if self.latents else trace
            self.observed = sites.observed_name(trace, observed)
            Program.__init__(self, trace, isolated)
            sites.check_observed(trace[self.observed], jnp.shape(data["y"]))
            self.outcomes = outcomes_of(trace[self.observed], data["y"])
            self.plates = sites.plates_of(trace[self.observed])
            self.filtered_state = trace[self.observed]["infer"].get(FILTERED_STATE)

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
    def usual_values(self) -> tuple[float, float]:
        return self.space.usual_values

    @property
    def reach(self) -> int:  # type: ignore[override]
        return self.training * self.findings.reads_ahead

    @property
    def reads_outcomes(self) -> bool:
        def inspect(inputs: tuple[Array, Arrays]) -> None:
            parameters, data = self.prior(inputs[0]).parameters, inputs[1]
            self.findings.reads_outcomes = jaxprs.reads(
                lambda y: self.in_series(parameters, data | {"y": y})[1], data["y"]
            )

        if self.findings.reads_outcomes is None:
            with precision.tracing(self.isolated):
                precision.dry_run(inspect, (np.zeros(self.dimension), self.example))
        return bool(self.findings.reads_outcomes) and not self.findings.takes_gaps

    def ranges_that_read(self, column: str) -> list[str]:
        """The parameters whose supports depend on this column of the data."""
        found: list[str] = []

        def inspect(inputs: tuple[Array, Arrays]) -> None:
            parameters, data = self.prior(inputs[0]).parameters, inputs[1]

            def bounds(name: str, values: Array) -> list[Array]:
                return jax.tree.leaves(self.trace_at(parameters, data | {column: values})[name]["fn"].support)

            found.extend(name for name in self.shapes if jaxprs.reads(functools.partial(bounds, name), data[column]))

        with precision.tracing(self.isolated):
            precision.dry_run(inspect, (np.zeros(self.dimension), self.example))
        return found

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
        other = copy.copy(self)
        other.model, other.origin = model, other
        with precision.tracing(self.isolated):
            if self._has_callbacks or not other._is_unchanged():
                return False
            return self._vouch() if model == self.model else self._is_unchanged()

    def with_noise(self, data: Arrays) -> Arrays:
        """With seeds for the latents, if they have no values yet."""
        is_wanted = self.latents and not data.keys() & {"seed", "choice"}
        return data | {"seed": np.arange(len(data["y"]), dtype=np.uint64)} if is_wanted else data

    def _applied(self, data: Arrays) -> Callable[[], Any]:
        noise = {name: jnp.asarray(x) for name, x in self.with_noise(data).items() if name in ("seed", "choice")}
        y = jnp.where(data["seen"], data["y"], jnp.nan) if self.findings.takes_gaps and "seen" in data else data["y"]
        # Float32 noise is several times faster, but its last digit varies between compilations, so no check uses it.
        supplied = latents.Supplied(self.latents, noise, jnp.float32 if "is_path" in data else float)
        return supplied(functools.partial(self.model, y, under("inputs", data)))

    def example_of(self, length: int) -> Arrays:
        return {name: np.resize(array, (length, *array.shape[1:])) for name, array in self.example.items()}

    def shapes_at(self, length: int) -> dict[str, Any]:
        shapes = {}

        def inspect(data: Arrays) -> None:
            trace = sites.drawn(self._applied(data))
            # A plate of fixed size fails only here, when the density is taken.
            sites.log_density(trace[str(self.observed)])
            shapes.update({name: jnp.shape(site["value"]) for name, site in trace.items() if site["type"] == "sample"})

        with precision.tracing(self.isolated):
            precision.dry_run(inspect, self.example_of(length))
        return shapes

    def fits(self, length: int) -> bool:
        """A model that closes over arrays as long as the series accepts no other length."""
        if length not in self._fits:
            try:
                self._fits[length] = self.shapes_at(length)[str(self.observed)][:1] == (length - self.skip,)
            except (ValueError, TypeError, IndexError, AssertionError, RuntimeError):
                self._fits[length] = False
        return self._fits[length]

    def run_prior(self) -> None:
        if self.training:
            rows = self.prior_rows or self.patterned(self.usual_values)
            self._applied({name: jnp.asarray(array) for name, array in rows.items()})()
        else:
            self._applied({name: jnp.ones(array.shape, array.dtype) for name, array in self.example.items()})()

    def trace_at(self, parameters: Parameters, data: Arrays) -> sites.Trace:
        return self.traced(self._applied(data), parameters)

    def site_at(self, parameters: Parameters, data: Arrays) -> dict[str, Any]:
        return self.trace_at(parameters, data)[str(self.observed)]

    def in_series(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
        """`conditionals` for one unbroken series, given whatever is hidden in it."""
        trace, rounds = self.trace_at(parameters, data), len(data["y"])
        site = trace[str(self.observed)]
        hidden = {name: jnp.moveaxis(trace[name]["value"], own.axis, 0) for name, own in self.latents.items()}
        if self.filtered_state:
            hidden[self.filtered_state] = trace[self.filtered_state]["value"]
        readout = self.outcomes.readout(site)
        readout |= prefixed("latents", {name: latents.by_round(1.0 * x, rounds, jnp.nan) for name, x in hidden.items()})
        if "choice" in data:
            readout["log_chance"] = latents.log_chances(self.latents, trace, rounds)
        return self.outcomes.log_likelihoods(site, data), readout

    def conditionals(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
        return (self.in_series if self.window is None else self.in_windows)(parameters, data)

    def in_windows(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
        return jax.vmap(lambda window: one_round(self.in_series(parameters, window), window["position"]))(data)

    def step(self, sliding: Sliding, parameters: Parameters, state: Arrays, window: Arrays, time_index: Array) -> Any:
        """One round's log-likelihood and readout, and the next state of the model's loops."""
        run = functools.partial(self.in_series, parameters, window)
        by_round, state = (run(), {}) if sliding.is_whole else resumed(run, sliding, state, time_index)
        return one_round(by_round, sliding.position(time_index)), state

    def everything(self, point: Array, data: Arrays) -> Any:
        prior = self.prior(point)
        trace = self.trace_at(prior.parameters, data)
        site = trace[str(self.observed)]
        hidden = [trace[name]["value"] for name in self.latents]
        return (
            prior,
            self.outcomes.log_likelihoods(site, data),
            self.outcomes.leaves(site),
            sites.deterministic(trace),
            hidden,
        )

    def derived(self, parameters: Parameters, data: Arrays) -> dict[str, Array]:
        """From windows, a site with a value a round gets a row a round, and any other is as the last round left it."""

        def sites_in(data: Arrays) -> dict[str, Array]:
            return sites.deterministic(self.trace_at(parameters, data))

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
        return jax.tree.map(jnp.asarray, self.example | {"y": y})

    def signature(self) -> Array:
        """Numbers that change when the model does: its densities at one fixed point, on fixed data.

        Saved learners and sweeps hold them, so they are NumPyro's own, however hpregret reads the distribution.
        """
        data = self.patterned(self.outcomes.declared_space.usual_values)
        prior = self.prior(jnp.linspace(-0.5, 0.6, self.dimension))
        site, y = self.site_at(prior.parameters, data), data["y"][self.skip :]
        if isinstance(self.space, Vectors):
            return jnp.append(self.outcomes.log_likelihoods(site, data), prior.log_density + prior.log_side)
        law = self.outcomes.law(site)
        scores = jnp.broadcast_to(law.log_prob(y.astype(int if law.support.is_discrete else float)), y.shape)
        scores = jnp.where(law.support(y) | jnp.isnan(scores), scores, -jnp.inf)
        return jnp.append(self.outcomes.whole_length(scores), prior.log_density + prior.log_side)


def one_round(arrays: Any, position: Array | int) -> Any:
    return jax.tree.map(lambda array: array[0] if len(array) == 1 else array[position], arrays)
