"""Looking ahead with a model: each path is one law, drawn from an engine's belief, as a predictor."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from hpregret.adapter.model import ModelProgram, one_round
from hpregret.adapter.program import Parameters
from hpregret.batching import over_points
from hpregret.core import rollout
from hpregret.core.jobs import Call, Job, given_training
from hpregret.core.predictor import Predictor, State
from hpregret.filters.hidden import Filter, Sampling
from hpregret.forecasts import Prospect
from hpregret.forecasts.outcomes import Predictive, evenly_by_weight, is_averaged
from hpregret.processes.base import Carry, Process, Stretch
from hpregret.processes.stepped import Stepped
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays, Tensor, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.keys import quick_key


class Origins(NamedTuple):
    """Weighted laws at a cutoff, as points or as parameters, and their carries for the cutoff's own series."""

    laws: Tensor | Parameters
    weights: Float[Tensor, "... laws"]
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


@dataclass(frozen=True)
class _Path(Predictor):
    """Its state is a law's parameters, the state of its filter, its outcomes so far, and a seed for its latents."""

    program: ModelProgram
    rolling: Rolling

    def init(self) -> State:
        raise TypeError("A path begins from the state at a cutoff.")

    def _step(self, state: State, row: Arrays) -> tuple[Arrays, Arrays]:
        (parameters, hidden, outcomes, seed), own_filter = state, self.rolling.filter
        data = self.rolling.with_outcomes(under("data", row), outcomes)
        if own_filter is None:
            return {}, one_round(self.program.conditionals(parameters, jax.tree.map(lambda x: x[None], data))[1], 0)
        key = jax.random.fold_in(quick_key(seed), row["step"])
        return own_filter.step(parameters, hidden, data, row["time_index"], key)[::2]

    def forecast(self, state: State, covariates: Arrays) -> Predictive:
        readout = self._step(state, covariates)[1]
        return Predictive(self.program.outcomes, {name: x for name, x in readout.items() if not is_averaged(name)})

    def update(self, state: State, covariates: Arrays, outcome: Array) -> State:
        parameters, hidden, outcomes, seed = state
        outcomes = outcomes.at[covariates["step"]].set(outcome)
        return parameters, self._step((parameters, hidden, outcomes, seed), covariates)[0], outcomes, seed


def rolled(target: Target, process: Process, origins: Origins, futures: Futures, most: int) -> Job[Prospect]:
    """`process` made the origins' carries, if there are any. `most` is the most cutoffs that ever come at once."""
    program, stepped = cast(ModelProgram, target.program), target.stepped_like(process)
    rolling, past = Rolling(stepped, target.layout.with_outcomes, futures.draws), None
    if stepped is not None and stepped.blank_carries() and not origins.carries:
        past = target.everything(stepped)
    window = 1 if stepped is None else stepped.filter.sliding.window

    def cutoffs(span: slice) -> tuple[Any, np.ndarray]:
        own = futures[span]
        data, indexes, made = target.coming(own, window)
        rows = prefixed("data", data) | {"time_index": indexes, "step": np.indices(indexes.shape)[1]}
        cutoff = {"seed": own.seeds.astype(np.int64), "own_seed": own.own_seeds.astype(np.int64)}
        cutoff |= {"seen": own.seen, "slot": target.series_of(own)}
        return (jax.tree.map(operator.itemgetter(span), origins), rows, cutoff), made

    cells = futures.steps * max(futures.draws * program.readout_size // 4, window)
    call = Call(program, _roll, (rolling,), (past,), cells)
    return rollout.rolled(given_training(call), program.outcomes, target.space, futures, cutoffs, most)


def _roll(program: ModelProgram, rolling: Rolling, cutoffs: Any, count: Array, past: Stretch | None) -> Any:
    """A cutoff's "seed" picks the laws, and its "own_seed" their noise. With a `past`, carries are worked out anew."""

    def from_cutoff(arrays: tuple[Origins, Arrays, Arrays]) -> tuple[Arrays, Array]:
        (laws, weights, carries), rows, cutoff = arrays
        parameters = laws if isinstance(laws, dict) else jax.vmap(lambda point: program.prior(point).parameters)(laws)
        carries = carries if past is None else _reread(rolling, parameters, past, cutoff, len(weights))
        starts = _starts(program, rolling, parameters, weights, carries, quick_key(cutoff["seed"]))
        steps, like, seed = len(rows["step"]), program.example["y"], cutoff["own_seed"]
        blank = jnp.full((rolling.draws, steps, *like.shape[1:]), program.usual_values[0], like.dtype)
        states = *starts, blank, jax.random.bits(quick_key(seed + 2), (rolling.draws,), jnp.uint64)
        return rollout.roll(_Path(program, rolling), program.outcomes, states, rows, steps, rolling.draws, seed + 1)

    return rollout.over_cutoffs(from_cutoff, cutoffs, count)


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
    # Shuffled, so that any run of the paths is a fair sample, and other keys' are independent. A sort is too slow.
    shuffle, slices = jnp.asarray(np.random.default_rng(0).permutation(rolling.draws)), jnp.arange(rolling.draws)
    for shift in jax.random.bits(jax.random.fold_in(key, 1), (3,), jnp.uint32):
        slices = shuffle[(slices + shift) % rolling.draws]
    flat = evenly_by_weight(jnp.nan_to_num(joint).ravel(), jax.random.uniform(key, slices.shape))[slices]
    picks = jnp.unravel_index(flat, joint.shape)
    parameters = {name: x[picks[0]] for name, x in parameters.items()}
    parameters |= {name: jnp.asarray(values)[picks[1]] for name, values in program.choices.items()}
    state = {name: x[picks][:, None] if is_sampled else x[picks] for name, x in state.items()}
    return parameters, state | ({"shares": jnp.ones((rolling.draws, 1))} if is_sampled else {})
