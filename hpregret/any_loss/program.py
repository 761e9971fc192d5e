"""A prior and a loss as a `Program`: minus the loss takes the place of the log-likelihood."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import PyTreeDef

from hpregret.adapter import sites
from hpregret.adapter.layouts import Layout, Rows
from hpregret.adapter.prior import Parameters, ParameterSpace
from hpregret.adapter.program import Program
from hpregret.audit.examination import problem_with_prior
from hpregret.checks import ModelError
from hpregret.internals import precision
from hpregret.sequences.alignment import aligned
from hpregret.sequences.arrays import Arrays, prefixed
from hpregret.sequences.clocks import refuse_disorder
from hpregret.sequences.rounds import Rounds

_TAKES = "data takes an array, a tuple of arrays or a DataFrame, of numbers with a row a round"


def encode_rows(data: Any) -> tuple[Arrays, PyTreeDef]:
    """Copies of the data's arrays, and the structure in which a row reaches the loss."""
    if isinstance(data, pd.DataFrame | Mapping):
        columns = dict(data.items())
        structure, parts = jax.tree.structure(dict.fromkeys(columns, 0)), [columns[name] for name in sorted(columns)]
    else:
        parts = list(data) if isinstance(data, tuple) else [data]
        structure = jax.tree.structure((0,) * len(parts) if isinstance(data, tuple) else 0)
    lead = next(iter(data), None) if isinstance(data, Mapping) else None
    names = [f"data[{key!r}]" for key in (sorted(data) if isinstance(data, Mapping) else range(len(parts)))]
    named = aligned(dict(zip(names, parts, strict=True)), names[0] if lead is None and names else f"data[{lead!r}]")
    refuse_disorder(named)
    arrays: Arrays = {}
    for number, part in enumerate(named.values()):
        try:
            array = np.asarray(part)
            kind = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64, "O": np.float64}[array.dtype.kind]
            arrays[str(number)] = array.astype(kind)
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{_TAKES}; {getattr(part, 'name', None) or 'this'} is something else.") from None
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) != 1 or lengths <= {(), (0,)}:
        raise ValueError(f"{_TAKES}, not arrays of shapes {[array.shape for array in arrays.values()]}.")
    return arrays, structure


class RowLayout(Layout):
    """The rows of a Gibbs fit travel as the covariates of rounds that have no outcome of their own."""

    def rows(self, rounds: Rounds, first: int, keep: bool) -> Rows:
        every = np.ones(len(rounds), bool)
        return Rows(rounds.covariates, every, every)


class LossProgram(Program):
    local = True

    def __init__(self, prior: Callable, loss: Callable, structure: PyTreeDef, isolated: bool) -> None:
        self._prior, self._loss, self._structure = prior, loss, structure
        with sites.explained("prior"), precision.tracing(isolated):
            precision.dry_run(
                lambda _: Program.__init__(self, ParameterSpace.of(sites.drawn(prior), None), isolated), ()
            )
        for name in self.choices:
            raise ModelError(f"Site {name!r} is a discrete latent, which has no mean to play. Make it continuous.")
        if not self.dimension:
            raise ValueError("prior takes a NumPyro function that samples at least one parameter.")
        self.readout_size = self.dimension

    @classmethod
    def build(cls, prior: Callable, loss: Callable, data: Arrays, structure: PyTreeDef) -> "LossProgram":
        def both(data: Arrays) -> object:
            latents = sites.latents(sites.drawn(prior))
            sum(map(sites.log_density, latents.values()))
            parameters = {name: site["value"] for name, site in latents.items()}
            return loss(parameters, jax.tree.unflatten(structure, [data[str(n)][0] for n in range(len(data))]))

        example = {name: np.array(array[:2]) for name, array in data.items()}
        isolated = precision.captures_arrays(both, [example])
        program = cls(prior, loss, structure, isolated).pinned(example, structure)
        if problem := problem_with_prior(program):
            raise ModelError(problem)
        return program

    def run_prior(self) -> None:
        self._prior()

    @sites.explained("loss")
    def everything(self, point: jax.Array, data: Arrays) -> object:
        space = self.parameter_space
        trace = space.trace_at(self._prior, point)
        prior = space.prior(trace, point, *space.log_densities(trace))
        return prior, self.conditionals(prior.parameters, data), sites.deterministic(trace)

    def loss(self, parameters: Parameters, row: Arrays) -> jax.Array:
        value = self._loss(parameters, jax.tree.unflatten(self._structure, [row[str(n)] for n in range(len(row))]))
        if value is None or isinstance(value, tuple | list | dict) or jnp.shape(value) != ():
            found = f"an array of shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
            raise ModelError(f"loss must return a scalar for each row, not {found}.")
        return jnp.asarray(value, jnp.float64)

    def conditionals(self, parameters: Parameters, data: Arrays) -> tuple[jax.Array, dict[str, jax.Array]]:
        losses = jax.vmap(lambda row: self.loss(parameters, row))(data)
        return -losses, {name: value[None] for name, value in parameters.items()}

    def summarise(self, readout: Arrays, log_likelihoods: jax.Array, weights: jax.Array) -> Arrays:
        heaviest = jnp.take_along_axis(log_likelihoods, weights.argmax(axis=1)[:, None], axis=1)
        losses = -jnp.where(weights > 0, log_likelihoods, heaviest)
        means = {name: jnp.einsum("tn,n...->t...", weights, values[0]) for name, values in readout.items()}
        spread = {"expected": (weights * losses).sum(axis=1), "least": losses.min(axis=1), "most": losses.max(axis=1)}
        return prefixed("means", means) | spread | {"lost": losses.sum(axis=1)}

    def refuse_breakdown(self, lost: np.ndarray, first: int) -> None:
        check_not_nan(lost, first)

    def forecast(self, space: object, summary: Arrays) -> Arrays:
        return summary

    def losses_of(self, parameters: Arrays, data: Arrays) -> np.ndarray:
        """Each round's loss at that round's own parameters."""
        return np.array(self.compiled(_losses_of)(parameters, data))


def _losses_of(program: LossProgram, parameters: Parameters, data: Arrays) -> jax.Array:
    return jax.vmap(program.loss)(parameters, data)


def check_not_nan(losses: np.ndarray, first: int = 0) -> None:
    if np.isnan(losses).any():
        raise ValueError(f"loss returned NaN in round {first + np.argmax(np.isnan(losses))}, counting from 0.")
