"""A NumPyro model of a series as a `Program`."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hpregret.forecasts import Blend, Forecast, Part, Table, components, scalars
from hpregret.forecasts.constraints import requirements, sums_to_one
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.spaces import Alphabet, Space
from hpregret.targets import precision, sites
from hpregret.targets.program import Parameters, Program
from hpregret.targets.resuming import Sliding, resumed
from hpregret.targets.sites import ModelError

# model(y, inputs), where the inputs have a row a round.
Model = Callable[[Any, Arrays], Any]

# Particles whose density is NaN are dropped if they hold no more than this share of the weight.
NAN_SHARE = 0.02


class ModelProgram(Program):
    """Data holds the series "y" and the "inputs/...".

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
        local: bool = False,
        isolated: bool = False,
    ) -> None:
        """`example` is data of a length that the model accepts. Call this inside `precision.tracing`."""
        self.model, self.example, self.dtype = model, example, example["y"].dtype
        self.local = local or memory is not None
        self._fits: dict[int, bool] = {}
        # How the model can be run a round at a time, if it has been seen to; and the ways that have been considered.
        self.sliding: Sliding | None = None
        self.slidings: dict[tuple, Sliding | None] = {}
        self.is_examined = False
        self.problem: str | None = None

        def inspect(data: Arrays) -> None:
            trace = sites.drawn(self._applied(data))
            self.observed = sites.observed_name(trace, observed)
            Program.__init__(self, trace, isolated)
            self._inspect_outcomes(trace[self.observed], len(data["y"]))

        precision.dry_run(inspect, example)
        self.window = None if memory is None else max(memory, self.skip) + 1

    def _inspect_outcomes(self, site: dict[str, Any], rounds: int) -> None:
        sites.check_observed(site, rounds)
        scored, law = len(site["value"]), scalars.unwrapped(site["fn"])
        self.skip, leaves = rounds - scored, jax.tree.leaves(law)
        self.kind = components.Kind(sites.without_time(law, scored), len(scalars.read(law).atoms()))
        self.space, self._declared_space = sites.space_of(law), sites.declared_space(law)
        parts = [part for part in scalars.read(law).laws() if part is not None]
        self.distributions, self._requirements = [*map(type, parts)], [x for part in parts for x in requirements(part)]
        self.readout_size = self.space.size if isinstance(self.space, Alphabet) else 1 + len(leaves)
        self.summary_size = (
            0 if isinstance(self.space, Alphabet) else 1 + sum(_per_round(leaf, scored) for leaf in leaves)
        )
        # A leaf has a row for each round, one row for all of them, or no such axis.
        self._rows = [{scored: "each", 1: "one"}.get((*jnp.shape(leaf), 0)[0], "none") for leaf in leaves]

    @property
    def usual_values(self) -> tuple[float, float]:
        return self.space.usual_values

    def is_also(self, model: Model) -> bool:
        """Whether another function computes the same as this program's, which must itself be as it was."""
        other = copy.copy(self)
        other.model = model
        with precision.tracing(self.isolated):
            if self._fingerprint.has_callbacks or not other._is_unchanged():
                return False
            return self._vouch() if model == self.model else self._is_unchanged()

    def _applied(self, data: Arrays) -> Callable[[], Any]:
        return functools.partial(self.model, data["y"], under("inputs", data))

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
                self._fits[length] = self.shapes_at(length)[str(self.observed)] == (length - self.skip,)
            except (ValueError, TypeError, IndexError, AssertionError, RuntimeError):
                self._fits[length] = False
        return self._fits[length]

    def run_prior(self) -> None:
        blank = {name: jnp.ones(array.shape, array.dtype) for name, array in self.example.items()}
        self._applied(blank)()

    def trace_at(self, parameters: Parameters, data: Arrays) -> sites.Trace:
        return sites.substituted(self._applied(data), lambda site: parameters[site["name"]])

    def _log_density(self, trace: sites.Trace) -> Callable[[jax.Array], jax.Array]:
        scalar = scalars.read(trace[str(self.observed)]["fn"])
        # Some densities are slow to trace, and jit does that once for all its uses.
        return jax.jit(
            lambda x: jnp.broadcast_to(jnp.where(scalar.is_valid(), scalar.log_density(x), jnp.nan), x.shape)
        )

    def log_likelihoods(self, trace: sites.Trace, outcomes: jax.Array) -> jax.Array:
        """The first part of `series`, alone."""
        return self._whole_length(self._log_density(trace)(outcomes[self.skip :]))

    def series(self, trace: sites.Trace, outcomes: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        """`conditionals` for one unbroken series. The rounds that the site skips repeat its first."""
        law, scored = scalars.unwrapped(trace[str(self.observed)]["fn"]), outcomes[self.skip :]
        scalar, log_density = scalars.read(law), self._log_density(trace)
        if isinstance(self.space, Alphabet):
            chances = scalar.chances(len(scored), self.space.size)
            is_whole = (scalar.is_valid() & sums_to_one(chances))[:, None]
            readout = {"chances": self._whole_length(jnp.where(is_whole, chances, jnp.nan))}
        else:
            at_usual_value = log_density(jnp.full_like(scored, self.usual_values[0]))
            readout = {"broken": self._whole_length(jnp.isnan(at_usual_value))}
            readout |= prefixed("leaf", self.leaves_in(trace))
        return self._whole_length(log_density(scored)), readout

    def leaves_in(self, trace: sites.Trace) -> Arrays:
        """The arrays of the outcomes' distribution, each with a row a round or one row for all."""
        leaves = {}
        for name, leaf, rows in zip(
            self.kind.names,
            jax.tree.leaves(scalars.unwrapped(trace[str(self.observed)]["fn"])),
            self._rows,
            strict=True,
        ):
            leaf = jnp.asarray(leaf)[None] if rows == "none" else jnp.asarray(leaf)
            leaves[name] = self._whole_length(leaf) if rows == "each" else leaf
        return leaves

    def _whole_length(self, array: jax.Array) -> jax.Array:
        return jnp.concatenate([jnp.repeat(array[:1], self.skip, axis=0), array]) if self.skip else array

    def in_series(self, parameters: Parameters, data: Arrays) -> tuple[jax.Array, Arrays]:
        return self.series(self.trace_at(parameters, data), jnp.asarray(data["y"]))

    def conditionals(self, parameters: Parameters, data: Arrays) -> tuple[jax.Array, Arrays]:
        if self.window is None:
            return self.in_series(parameters, data)
        return jax.vmap(lambda window: one_round(self.in_series(parameters, window), window["position"]))(data)

    def step(self, sliding: Sliding, parameters: Parameters, state: Arrays, window: Arrays, place: jax.Array) -> Any:
        """One round's log-likelihood and readout, and the next state of the model's loops."""
        by_round, state = resumed(lambda: self.in_series(parameters, window), sliding, state, place)
        return one_round(by_round, sliding.position(place)), state

    def everything(self, point: jax.Array, data: Arrays) -> Any:
        prior = self.prior(point)
        trace = self.trace_at(prior.parameters, data)
        return prior, self.log_likelihoods(trace, data["y"]), self.leaves_in(trace), sites.deterministic(trace)

    def derived(self, parameters: Parameters, data: Arrays) -> dict[str, jax.Array]:
        """From windows, a site with a value a round gets a row a round, and any other is as the last round left it."""

        def sites_in(data: Arrays) -> dict[str, jax.Array]:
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

    def summarise(self, readout: Arrays, log_likelihoods: jax.Array, weights: jax.Array) -> Arrays:
        is_symbol = isinstance(self.space, Alphabet)
        broken = jnp.isnan(readout["chances"][..., 0]) if is_symbol else readout["broken"]
        # The outcome's own density may raise the alarm, but must not change the forecast.
        lost = {"lost": jnp.sum(weights * (broken | jnp.isnan(log_likelihoods)), axis=1)}
        weights = weights * ~broken
        weights /= weights.sum(axis=1, keepdims=True)
        if is_symbol:
            table = jnp.einsum("tn,tns->ts", weights, jnp.where(broken[..., None], 0, readout["chances"]))
            return lost | {"probabilities": table / table.sum(axis=1, keepdims=True)}
        leaves = {name: jnp.broadcast_to(x, weights.shape + x.shape[2:]) for name, x in under("leaf", readout).items()}
        return lost | prefixed("leaf", leaves) | {"weights": weights}

    def refuse_breakdown(self, lost: np.ndarray, first: int) -> None:
        if (lost > NAN_SHARE).any():
            row, rules = int(np.argmax(lost > NAN_SHARE)), "".join(f"{x}. " for x in dict.fromkeys(self._requirements))
            raise ModelError(
                f"The model's density is NaN at position {first + row}, or its distribution is given values outside "
                f"its constraints, for {lost[row]:.0%} of the parameters that it believes in. {rules}Look for a "
                "negative scale or rate, chances that do not sum to 1, the log of zero, or an overflow under a wide "
                "prior."
            )

    def forecast(self, space: Space, summary: Arrays) -> Forecast:
        if isinstance(space, Alphabet):
            return Table(space, summary["probabilities"])
        return Blend(space, (Part(self.kind, under("leaf", summary), summary["weights"]),))

    def patterned(self, values: tuple[float, float]) -> Arrays:
        """The example data, with a series that takes turns between two values."""
        y = np.resize(np.array(values)[[0, 1, 1, 0, 0, 0, 1]], len(self.example["y"])).astype(self.dtype)
        return jax.tree.map(jnp.asarray, self.example | {"y": y})

    def signature(self) -> jax.Array:
        """Numbers that change when the model does: its densities at one fixed point, on fixed data.

        Saved learners and sweeps hold them, so they are NumPyro's own, however hpregret reads the distribution.
        """
        data = self.patterned(self._declared_space.usual_values)
        prior = self.prior(jnp.linspace(-0.5, 0.6, self.dimension))
        law, y = (
            scalars.unwrapped(self.trace_at(prior.parameters, data)[str(self.observed)]["fn"]),
            data["y"][self.skip :],
        )
        scores = jnp.broadcast_to(law.log_prob(y.astype(int if law.support.is_discrete else float)), y.shape)
        scores = jnp.where(law.support(y) | jnp.isnan(scores), scores, -jnp.inf)
        return jnp.append(self._whole_length(scores), prior.log_density + prior.log_side)


def _per_round(leaf: Any, rounds: int) -> int:
    return jnp.size(leaf) // (rounds if jnp.shape(leaf)[:1] == (rounds,) else 1)


def one_round(arrays: Any, position: jax.Array) -> Any:
    return jax.tree.map(lambda array: array[0] if len(array) == 1 else array[position], arrays)
