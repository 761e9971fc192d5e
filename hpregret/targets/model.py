"""A NumPyro model of a series as a `Program`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hpregret.forecasts import Blend, Forecast, Part, Table, components
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.spaces import Alphabet, Space
from hpregret.targets import precision, sites
from hpregret.targets.program import Parameters, Program
from hpregret.targets.sites import ModelError

# model(y, inputs), where the inputs have a row a round.
Model = Callable[[Any, Arrays], Any]

# Particles whose density is NaN are dropped if they hold no more than this share of the weight.
_NAN_SHARE = 0.02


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

        def inspect(data: Arrays) -> None:
            trace = sites.drawn(self._applied(data))
            self.observed = sites.observed_name(trace, observed)
            Program.__init__(self, trace, isolated)
            self._inspect_outcomes(trace[self.observed], len(data["y"]))

        precision.dry_run(inspect, example)
        self.window = None if memory is None else max(memory, self.skip) + 1

    def _inspect_outcomes(self, site: dict[str, Any], rounds: int) -> None:
        sites.check_observed(site, rounds)
        scored, law = len(site["value"]), sites.unwrapped(site["fn"])
        self.skip = rounds - scored
        self.space = sites.space_of(law)
        if isinstance(self.space, Alphabet):
            self.readout_size = self.space.size
        else:
            leaves, structure = jax.tree.flatten(sites.without_time(law, scored))
            self.kind = components.Kind(structure, type(law))
            # A leaf has a row for each round, one row for all of them, or no such axis.
            self._rows = [{scored: "each", 1: "one"}.get((*jnp.shape(leaf), 0)[0], "none") for leaf in leaves]
            self.readout_size = 1 + len(leaves)

    @property
    def usual_values(self) -> tuple[float, float]:
        """Two outcomes that the model can give. The first stands in where there is no outcome."""
        if isinstance(self.space, Alphabet):
            return 0, self.space.size - 1
        low, high = self.space.low, self.space.high
        if self.space.whole:
            return np.clip(0, low, high), np.clip(np.clip(0, low, high) + 3, low, high)
        if np.isfinite(high):
            width = high - low if np.isfinite(low) else 3
            return high - width * 2 / 3, high - width / 3
        return (low + 1, low + 2) if np.isfinite(low) else (0.0, 1.0)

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

    def series(self, trace: sites.Trace, outcomes: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        """`conditionals` for one unbroken series. The rounds that the site skips repeat its first."""
        law, scored = sites.unwrapped(trace[str(self.observed)]["fn"]), outcomes[self.skip :]
        discrete = isinstance(self.space, Alphabet) or self.space.whole

        def log_prob(values: jax.Array) -> jax.Array:
            return jnp.broadcast_to(law.log_prob(values.astype(int) if discrete else values), scored.shape)

        def whole_length(array: jax.Array) -> jax.Array:
            return jnp.concatenate([jnp.repeat(array[:1], self.skip, axis=0), array]) if self.skip else array

        log_likelihoods = log_prob(scored)
        if isinstance(self.space, Alphabet):
            each = jax.vmap(lambda symbol: log_prob(jnp.full(scored.shape, symbol)), out_axes=1)
            readout = {"chances": whole_length(jnp.exp(each(jnp.arange(self.space.size))))}
        else:
            # NumPyro masks values outside the support only while validation is on.
            log_likelihoods = jnp.where(law.support(scored) | jnp.isnan(log_likelihoods), log_likelihoods, -jnp.inf)
            readout = {"broken": whole_length(jnp.isnan(log_prob(jnp.full(scored.shape, self.usual_values[0]))))}
            for number, (leaf, rows) in enumerate(zip(jax.tree.leaves(law), self._rows, strict=True)):
                leaf = jnp.asarray(leaf)[None] if rows == "none" else jnp.asarray(leaf)
                readout[f"leaf/{number}"] = whole_length(leaf) if rows == "each" else leaf
        return whole_length(log_likelihoods), readout

    def conditionals(self, parameters: Parameters, data: Arrays) -> tuple[jax.Array, dict[str, jax.Array]]:
        def series(data: Arrays) -> Any:
            return self.series(self.trace_at(parameters, data), jnp.asarray(data["y"]))

        if self.window is None:
            return series(data)
        return jax.vmap(lambda window: one_round(series(window), window["position"]))(data)

    def leaves(self, readout: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(readout[f"leaf/{number}"] for number in range(len(self._rows)))

    def summarise(self, readout: Arrays, log_likelihoods: np.ndarray, weights: np.ndarray, first: int) -> Arrays:
        if isinstance(self.space, Alphabet):
            table = np.matmul(weights[:, None, :], readout["chances"])[:, 0]
            if (np.isnan(table).any(axis=1) & ~np.isnan(weights[:, 0])).any():
                weights = _without(np.isnan(readout["chances"]).any(axis=2), weights, first)
                table = np.matmul(weights[:, None, :], np.nan_to_num(readout["chances"]))[:, 0]
            return {"probabilities": table / table.sum(axis=1, keepdims=True)}
        # The outcome's own density may raise the alarm, but must not change the forecast.
        _without(np.isnan(log_likelihoods), weights, first)
        return prefixed("leaf", under("leaf", readout)) | {"weights": _without(readout["broken"], weights, first)}

    def forecast(self, space: Space, summary: Arrays) -> Forecast:
        if isinstance(space, Alphabet):
            return Table(space, summary["probabilities"])
        return Blend(space, (Part(self.kind, self.leaves(summary), summary["weights"]),))

    def signature(self) -> jax.Array:
        """Numbers that change when the model does: its densities at one fixed point, on fixed data."""
        data, length = dict(self.example), len(self.example["y"])
        data["y"] = np.resize(np.array(self.usual_values)[[0, 1, 1, 0, 0, 0, 1]], length).astype(self.dtype)
        prior = self.prior(jnp.linspace(-0.5, 0.6, self.dimension))
        data = jax.tree.map(jnp.asarray, data)
        log_likelihoods, _ = self.series(self.trace_at(prior.parameters, data), data["y"])
        return jnp.append(log_likelihoods, prior.log_density + prior.log_side)


def one_round(arrays: Any, position: jax.Array) -> Any:
    return jax.tree.map(lambda array: array[0] if len(array) == 1 else array[position], arrays)


def _without(broken: Any, weights: np.ndarray, first: int) -> np.ndarray:
    if not broken.any():
        return weights
    lost = (weights * broken).sum(axis=1)
    if (lost > _NAN_SHARE).any():
        row = int(np.argmax(lost > _NAN_SHARE))
        raise ModelError(
            f"The model's density is NaN at position {first + row}, for {lost[row]:.0%} of the parameters that "
            "it believes in. Look for a negative scale or rate, the log of zero, or an overflow under a wide prior."
        )
    return np.where(broken, 0, weights) / (1 - lost[:, None])
