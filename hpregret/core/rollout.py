"""Looking ahead: copies of a predictor are run on from a cutoff, and each learns from outcomes that it draws itself."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from hpregret import devices
from hpregret.core.jobs import Call, Job
from hpregret.core.predictor import Predictor, State
from hpregret.forecasts import Prospect
from hpregret.forecasts.outcomes import NAN_SHARE, Outcomes
from hpregret.sequences.arrays import Arrays, Count, next_size, padded
from hpregret.sequences.futures import Futures
from hpregret.sequences.keys import quick_key
from hpregret.sequences.spaces import Space

_CELLS_AT_ONCE = 2**19


def roll(
    predictor: Predictor, outcomes: Outcomes, states: State, covariates: Arrays, steps: int, draws: int, seed: Array
) -> tuple[Arrays, Float[Array, "steps draws ..."]]:
    """From a state for each path: a summary of each step's forecast, and the paths, which are NaN once broken."""

    def step(so_far: tuple[State, Array], inputs: tuple[Arrays, Array]) -> tuple[tuple, tuple[Arrays, Array]]:
        (state, was_broken), (row, seed) = so_far, inputs
        forecast = outcomes.predictive(predictor.forecast(state, row))
        outcome, is_broken = forecast.drawn(seed)
        readout, is_broken = (
            forecast.readout | {"broken": forecast.readout["broken"] | was_broken},
            is_broken | was_broken,
        )
        usable = jnp.where(is_broken, outcomes.space.usual_values[0], outcome).astype(outcomes.dtype)
        return (predictor.update(state, row, usable), is_broken), (readout, jnp.where(is_broken, jnp.nan, outcome))

    def path(state: State, seeds: Array) -> tuple[Arrays, Array]:
        return lax.scan(step, (state, jnp.array(False)), (covariates, seeds))[1]

    seeds = jax.random.bits(quick_key(seed), (steps, draws), jnp.uint64)
    readout, paths = jax.vmap(path, (0, 1), 1)(states, seeds)
    return outcomes.summarise(readout, jnp.zeros(seeds.shape), jnp.full(seeds.shape, 1 / draws)), paths


def over_cutoffs(function: Callable[[Any], Any], cutoffs: Any, count: Count) -> Any:
    """Map over the first axis of `cutoffs`, of which only the first `count` rows matter."""
    if devices.is_wide():
        return jax.vmap(function)(cutoffs)
    one = jax.jit(lambda number: function(jax.tree.map(operator.itemgetter(number), cutoffs)))
    size = len(jax.tree.leaves(cutoffs)[0])
    blank = jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), one.eval_shape(0 * count))
    return lax.fori_loop(0, count, lambda n, found: jax.tree.map(lambda a, b: a.at[n].set(b), found, one(n)), blank)


def rolled(
    call: Call, outcomes: Outcomes, space: Space, futures: Futures, cutoffs: Callable[[slice], Any], most: int
) -> Job[Prospect]:
    """`call` takes some cutoffs and their number before its own arrays, and its `cells` are those of one cutoff.

    `cutoffs` gives the arrays of a span of them, and which of their steps can be forecast. At `most` come at a time.
    """
    fitting = max(_CELLS_AT_ONCE * (32 if devices.is_wide() else 1) // call.cells, 1)
    size, prospects = min(fitting, next_size(len(futures), 1, 4) if devices.is_wide() else most), []
    for first in range(0, len(futures), size):
        arrays, made = cutoffs(slice(first, first + size))
        arrays = jax.tree.map(lambda x: padded(x, size, x[0]), arrays), np.array(len(made)), *call.arrays
        summary, paths = yield call._replace(arrays=arrays, cells=size * call.cells)
        summary = {name: x[: len(made)].reshape(-1, *x.shape[2:]) for name, x in summary.items()}
        is_lost = (summary.pop("lost") > NAN_SHARE) & made.ravel()
        is_made = made.ravel() & ~is_lost
        forecast = outcomes.forecast(space, summary).only(is_made)
        prospects.append(Prospect(forecast, _mended(paths[: len(made)], is_made.reshape(made.shape)), is_lost))
    return Prospect.joined(prospects)


def _mended(paths: Float[np.ndarray, "cutoffs steps draws ..."], made: Bool[np.ndarray, "cutoffs steps"]) -> np.ndarray:
    """The few paths that broke before the last step with a forecast give way to copies of others."""
    last = paths[np.arange(len(paths)), made.cumsum(axis=1).argmax(axis=1)]
    broken = np.isnan(last.reshape(*last.shape[:2], -1)).any(axis=2)
    paths = paths.copy() if broken.any() else paths
    for own, is_broken in zip(paths, broken, strict=True):
        if is_broken.any() and not is_broken.all():
            own[:, is_broken] = own[:, np.resize(np.flatnonzero(~is_broken), is_broken.sum())]
    return paths
