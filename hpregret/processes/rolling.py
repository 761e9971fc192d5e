"""Running a model on from a cutoff, with each path drawing its own outcomes. All of it is pure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret.adapter.model import ModelProgram, one_round
from hpregret.adapter.program import Parameters
from hpregret.batching import over_points
from hpregret.filters.hidden import Filter, Sampling
from hpregret.forecasts.outcomes import is_averaged
from hpregret.processes.base import Carry, Stretch
from hpregret.processes.stepped import Stepped
from hpregret.sequences.arrays import Arrays, Tensor, under
from hpregret.sequences.keys import key_for, quick_key

# JAX's samplers of counts may never return from a larger mean.
_LARGEST_COUNT = 1e15


class Origins(NamedTuple):
    """Weighted laws at a cutoff, as points or as parameters, and their carries for the cutoff's own series."""

    laws: Tensor | Parameters
    weights: Tensor
    carries: Carry


@dataclass(frozen=True)
class Rolling:
    """How a model is run on. There is no `process` where each row holds all that its round depends on."""

    process: Stepped | None
    # From a step's row of data, and a path's outcomes at all the steps, to that path's own row.
    with_outcomes: Callable[[Arrays, Array], Arrays]
    draws: int

    @property
    def filter(self) -> Filter | None:
        """A path needs only one history of whatever is sampled."""
        own = None if self.process is None else self.process.filter
        return replace(own, paths=1) if isinstance(own, Sampling) else own


def roll(
    program: ModelProgram,
    rolling: Rolling,
    origins: Origins,
    rows: Arrays,
    cutoffs: Arrays,
    count: Array,
    past: Stretch | None,
) -> tuple[Arrays, Array]:
    """For the first `count` cutoffs: a summary of each step's forecast, and the paths, which are NaN once broken.

    `cutoffs` has each one's "seed", which picks the laws, and "own_seed", for their noise. With a `past`, the carries
    are worked out from it by "seen" and "slot".
    """

    @jax.jit
    def from_cutoff(number: Array) -> tuple[Arrays, Array]:
        origin, own, cutoff = jax.tree.map(lambda array: array[number], (origins, rows, cutoffs))
        laws = origin.laws
        parameters = laws if isinstance(laws, dict) else jax.vmap(lambda point: program.prior(point).parameters)(laws)
        carries = origin.carries if past is None else _reread(rolling, parameters, past, cutoff, len(origin.weights))
        starts = _starts(program, rolling, parameters, origin.weights, carries, quick_key(cutoff["seed"]))
        return _paths(program, rolling, *starts, own, cutoff["own_seed"] + 1)

    def step(number: Array, found: tuple[Arrays, Array]) -> tuple[Arrays, Array]:
        return jax.tree.map(lambda all_, one: all_.at[number].set(one), found, from_cutoff(number))

    size, shapes = len(cutoffs["seed"]), from_cutoff.eval_shape(0 * count)
    return lax.fori_loop(0, count, step, jax.tree.map(lambda x: jnp.zeros((size, *x.shape), x.dtype), shapes))


def _reread(rolling: Rolling, parameters: Parameters, stretch: Stretch, cutoff: Arrays, count: int) -> Carry:
    process = rolling.process
    assert process is not None
    past = process.past(stretch, cutoff["seen"], jnp.zeros((1, len(stretch.made))))

    def carry_of(law: tuple[Parameters, Array]) -> Carry:
        return process.of_series(process.reread(law[0], past)[1], cutoff["slot"])

    return over_points(carry_of, (parameters, jnp.arange(count)), process.rows_at_once(past))


def _starts(
    program: ModelProgram, rolling: Rolling, parameters: Parameters, weights: Array, carries: Carry, key: Array
) -> tuple[Parameters, Arrays]:
    """For each path: a law with its static choices, and the state of one history, drawn jointly and evenly."""
    joint, state = weights, under("slots", carries)
    if program.choices:
        prior = jax.vmap(program.log_weights_of_choices, axis_size=len(weights))(parameters)
        joint = joint[:, None] * jax.nn.softmax(prior + carries["evidence"])
    if is_sampled := isinstance(rolling.filter, Sampling):
        # A series that has yet to begin has no shares.
        shares = state["shares"]
        joint = joint[..., None] * jnp.where(shares.sum(axis=-1, keepdims=True) > 0, shares, 1 / shares.shape[-1])
    totals = jnp.cumsum(jnp.nan_to_num(joint).ravel())
    # A fixed shuffle, so that any run of the paths is a fair sample of them.
    slices = np.random.default_rng(0).permutation(rolling.draws)
    places = (slices + jax.random.uniform(key, slices.shape)) / rolling.draws * totals[-1]
    picks = jnp.unravel_index(jnp.searchsorted(totals[:-1], places, side="right"), joint.shape)
    parameters = {name: x[picks[0]] for name, x in parameters.items()}
    parameters |= {name: jnp.asarray(values)[picks[1]] for name, values in program.choices.items()}
    state = {name: x[picks][:, None] if is_sampled else x[picks] for name, x in state.items()}
    return parameters, state | ({"shares": jnp.ones((rolling.draws, 1))} if is_sampled else {})


def _paths(
    program: ModelProgram, rolling: Rolling, parameters: Parameters, state: Arrays, rows: Arrays, seed: Array
) -> tuple[Arrays, Array]:
    steps, own_filter = len(rows["step"]), rolling.filter
    like = program.example["y"]

    def path(parameters: Parameters, state: Arrays, seeds: Array) -> tuple[Arrays, Array]:
        def step(
            so_far: tuple[Arrays, Array, Array], inputs: tuple[Arrays, Array]
        ) -> tuple[tuple, tuple[Arrays, Array]]:
            (state, outcomes, is_broken), (row, seed) = so_far, inputs

            def run(outcomes: Array) -> tuple[Arrays, Arrays]:
                data = rolling.with_outcomes(under("data", row), outcomes)
                if own_filter is None:
                    return {}, one_round(program.conditionals(parameters, jax.tree.map(lambda x: x[None], data))[1], 0)
                return own_filter.step(parameters, state, data, row["time_index"], quick_key(~seed))[::2]

            readout = {name: x for name, x in run(outcomes)[1].items() if not is_averaged(name)}
            readout["broken"] |= is_broken
            outcome, is_broken = _drawn(program, readout, seed)
            outcomes = outcomes.at[row["step"]].set(
                jnp.where(is_broken, program.usual_values[0], outcome).astype(like.dtype)
            )
            return (run(outcomes)[0], outcomes, is_broken), (readout, jnp.where(is_broken, jnp.nan, outcome))

        blank = jnp.full((steps, *like.shape[1:]), program.usual_values[0], like.dtype)
        return lax.scan(step, (state, blank, jnp.array(False)), (rows, seeds))[1]

    seeds = jax.random.bits(quick_key(seed), (steps, rolling.draws), jnp.uint64)
    readout, paths = jax.vmap(path, (0, 0, 1), 1)(parameters, state, seeds)
    return program.summarise(readout, jnp.zeros(seeds.shape), jnp.full(seeds.shape, 1 / rolling.draws)), paths


def _drawn(program: ModelProgram, readout: Arrays, seed: Array) -> tuple[Array, Array]:
    """An outcome, and whether the path is broken from here on."""
    if "shares" in readout:
        totals = jnp.cumsum(readout["shares"])
        pick = jnp.sum(totals[:-1] <= jax.random.uniform(quick_key(seed + 1)) * totals[-1])
        readout = {name: x[pick] for name, x in readout.items() if name != "shares"}
    is_broken, is_count = readout["broken"], program.space.whole and "chances" not in readout
    if is_count:
        is_broken |= ~(program.outcomes.size_of(readout) < _LARGEST_COUNT)
        readout = {name: jnp.where(is_broken, jnp.ones_like(x), x) for name, x in readout.items()}
    outcome = program.outcomes.draw(readout, key_for(seed, is_count)).astype(float)
    return outcome, is_broken | ~jnp.isfinite(outcome).all()
