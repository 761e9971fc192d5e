"""The process of a model that is run a round at a time."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret import devices
from hpregret.adapter.model import ModelProgram
from hpregret.adapter.program import Parameters
from hpregret.arithmetic import over_states
from hpregret.filters.hidden import Filter, Sampling, Step, weighed
from hpregret.mapping import chosen, largest, repeat
from hpregret.processes.base import Carry, Past, Process, Reading, Stretch, WholeSeries
from hpregret.sequences.arrays import Arrays, Tensor, padded, prefixed, under
from hpregret.sequences.series import links_of, window_at

# With fewer series, putting their rounds back in order costs more than reading them in turn.
_MANY_SERIES = 8


@dataclass(frozen=True)
class Stepped(Process):
    """A model run a round at a time, on a sliding window. The carry has the state of its loops in each of some slots.

    Series that come one after another share a slot. Otherwise each has its own.
    """

    program: ModelProgram
    filter: Filter
    slots: int = 1
    is_single: bool = True
    # Gradients come from here.
    whole: WholeSeries | None = None
    # Whether the carry also has, as "held", the evidence for the static choices before the latest cross-section.
    holds_choices: bool = False
    # Whether the series are an array axis, so that a step takes a round of each. Otherwise it takes one row.
    is_side_by_side: bool = False

    @property
    def is_estimate(self) -> bool:
        return isinstance(self.filter, Sampling)

    @property
    def components(self) -> int:
        return self.filter.components * self.program.choice_count

    def blank_carries(self, *particles: int) -> Carry:
        choices = (self.program.choice_count,) * bool(self.program.choices)
        slots = {f"slots/{name}": (self.slots, *choices, *x.shape, x.dtype) for name, x in self.filter.blank().items()}
        shared = dict.fromkeys(("evidence",) * bool(choices) + ("held",) * self.holds_choices, (*choices, float))
        shared |= dict.fromkeys(("total", "noise") * self.is_estimate, (float,))
        return {name: np.zeros((*particles, *shape), dtype) for name, (*shape, dtype) in (slots | shared).items()}

    def grown(self, carries: Carry, *particles: int) -> Carry:
        def resized(table: np.ndarray) -> np.ndarray:
            by_slot = np.moveaxis(table, len(particles), 0)[: self.slots]
            return np.moveaxis(padded(by_slot, self.slots), 0, len(particles))

        # Exact series may have shared a slot, but their carries can be made again.
        return (
            carries | prefixed("slots", jax.tree.map(resized, under("slots", carries))) if self.is_estimate else carries
        )

    def of_series(self, carry: Carry, series: Tensor, axis: int = 0) -> Carry:
        """With one series' state in place of all the slots, which lie along this axis."""
        slot = 0 if self.slots == 1 else series
        return {name: x.take(slot, axis=axis) if name.startswith("slots/") else x for name, x in carry.items()}

    def gradient(self, parameters: Parameters, past: Past, powers: Array, points: int) -> tuple[Array, Parameters]:
        assert self.whole is not None
        return self.whole.gradient(parameters, past, powers, points)

    def _step(self, parameters: Parameters, stretch: Stretch, key: Array | None, state: Arrays, row: Array) -> Step:
        """One round of one series. Any static choices are a first axis."""
        data = stretch.data
        window = window_at(data, row, stretch.offset, self.filter.sliding.window, self.is_single, self.program.reach)
        key, time_index = key if key is None else jax.random.fold_in(key, row + stretch.offset), data["time_index"][row]

        def step(choice: Parameters, state: Arrays) -> Step:
            return self.filter.step(parameters | choice, state, window, time_index, key)

        if not self.program.choices:
            return step({}, state)
        moved, terms, readout = jax.vmap(step)(self.program.choices, state)
        return moved, self.filter.if_it_informs(terms, window, time_index), readout

    def _round(
        self,
        parameters: Parameters,
        carry: Carry,
        stretch: Stretch,
        row: Array,
        counts: Array | bool,
        key: Array | None,
    ) -> Reading:
        data, slot = stretch.data, 0 if self.slots == 1 else stretch.data["series"][row]
        state = {name: lax.dynamic_index_in_dim(x, slot, keepdims=False) for name, x in under("slots", carry).items()}
        moved, log_likelihood, readout = self._step(parameters, stretch, key, state, row)
        shared = {}
        if self.program.choices:
            prior, terms = self.program.log_weights_of_choices(parameters), log_likelihood
            log_likelihood = weighed(jax.nn.softmax(prior + carry["evidence"]), terms, {})[0]
            held = carry["held" if self.holds_choices else "evidence"]
            readout = weighed(jax.nn.softmax(prior + held), terms, readout)[2]
            shared["evidence"] = carry["evidence"] + jnp.maximum(jnp.nan_to_num(terms, nan=-jnp.inf), -1e100)
            if self.holds_choices:
                shared["held"] = jnp.where(data["with_next"][row], carry["held"], shared["evidence"])
        if self.is_estimate:
            shared |= {"total": carry["total"] + log_likelihood, "noise": carry["noise"] + readout.pop("noise")}
        after = chosen(counts, shared, {name: carry[name] for name in shared})
        for name, new in prefixed("slots", chosen(counts, moved, state)).items():
            after[name] = new[None] if self.slots == 1 else jnp.asarray(carry[name]).at[slot].set(new)
        return Reading(after, log_likelihood, readout)

    def _round_of_each(
        self, parameters: Parameters, carry: Carry, stretch: Stretch, rows: Array, counts: Array, key: Array | None
    ) -> Reading:
        """`_round` for every series at once, with a row for each."""
        state, step = under("slots", carry), functools.partial(self._step, parameters, stretch, key)
        moved, log_likelihoods, readout = jax.vmap(step)(state, jnp.where(counts, rows, 0))
        after = prefixed("slots", chosen(counts, moved, state))
        if self.is_estimate:
            sums = {"total": log_likelihoods, "noise": readout.pop("noise")}
            after |= {name: carry[name] + x.sum(where=counts) for name, x in sums.items()}
        return Reading(after, log_likelihoods, readout)

    def read(
        self,
        parameters: Parameters,
        carry: Carry,
        stretch: Stretch,
        first: Array,
        count: Array,
        width: int,
        key: Array | None = None,
    ) -> Reading:
        if width >= self.slots and self._reads_side_by_side:
            return self._read_side_by_side(parameters, carry, stretch, first, count, width)

        def step(carry: Carry, inputs: tuple[Array, Array]) -> tuple[Carry, tuple[Array, Arrays]]:
            after, log_likelihood, readout = self._round(parameters, carry, stretch, *inputs, key)
            if self.is_watched:
                series = stretch.data["series"][jnp.maximum(inputs[0] - 1, 0)]
                readout |= prefixed("carry", self.of_series(carry, series))
            return after, (log_likelihood, readout)

        carry, by_round = lax.scan(step, carry, (stretch.rows(first, width), jnp.arange(width) < count))
        return Reading(carry, *by_round)

    @property
    def _reads_side_by_side(self) -> bool:
        return self.is_side_by_side and self.slots >= _MANY_SERIES and not (self.is_watched or self.is_estimate)

    def _read_side_by_side(
        self, parameters: Parameters, carry: Carry, stretch: Stretch, first: Array, count: Array, width: int
    ) -> Reading:
        """Only the first `count` rounds are read."""
        own, start = stretch.rows(first, width), first - stretch.offset
        series = stretch.data["series"][own]
        heads, following = links_of(series, stretch.data["previous"][own] - first, count, self.slots)
        # Traced once, though it is needed both for its shapes and to run.
        turn = jax.jit(lambda carry, at: self._round_of_each(parameters, carry, stretch, start + at, at < count, None))

        def step(loop: tuple[Array, Reading], _: Array | bool) -> tuple[Array, Reading]:
            at, before = loop
            after, *found = turn(before.carry, at)
            by_round = jax.tree.map(lambda x: x[series], found)
            return following[at], Reading(after, *chosen(at[series] == jnp.arange(width), by_round, [*before[1:]]))

        blank = jax.tree.map(lambda x: jnp.zeros((width, *x.shape[1:]), x.dtype), turn.eval_shape(carry, heads)[1:])
        return repeat(lambda loop: loop[0].min() < count, step, (heads, Reading(carry, *blank)), 1)[1]

    def best_width(self, usual: int) -> int:
        # A particle must keep the estimate with which it was weighed, so it cannot read past a refresh.
        return 1 if self.is_estimate else self.slots if self._reads_side_by_side else usual

    def rows_read(self, width: int) -> int | None:
        return None if self.is_estimate else (width + self.filter.sliding.window) * self.components

    def rows_at_once(self, past: Past) -> int | None:
        series = self.slots if self.is_side_by_side else 1
        return None if self.is_estimate else series * self.filter.sliding.window * self.components

    def past(self, stretch: Stretch, stop: Array, weights: Array) -> Past:
        past, data = super().past(stretch, stop, weights), stretch.data
        if not self.is_side_by_side:
            return past
        return past._replace(links=links_of(data["series"], data["previous"], stop, self.slots))

    def reread(self, parameters: Parameters, past: Past, key: Array | None = None) -> tuple[Array, Carry]:
        size, is_learned = past.weights.shape[1], past.weights.any(axis=0)
        stretch = Stretch(past.data, is_learned, is_learned, jnp.array(0))

        first = jnp.zeros((), int) if past.links is None else past.links[0]
        # A turn takes a static number of steps, as a GPU needs. On a CPU, their sums are quicker in one go.
        steps = max(size // first.size // 16, 8) if devices.is_wide() else min(max(size // first.size // 32, 2), 16)

        def step(loop: tuple[Array, Carry], unused: None) -> tuple[tuple[Array, Carry], tuple[Array, Array]]:
            (rows, carry), counts = loop, loop[0] < past.in_use
            read = self._round if past.links is None else self._round_of_each
            carry, terms, _ = read(parameters, carry, stretch, rows, counts, key)
            return (rows + 1 if past.links is None else past.links[1][rows], carry), (rows, terms)

        def turn(loop: tuple[Array, Carry, list[Array]]) -> tuple[Array, Carry, list[Array]]:
            later, (rows, terms) = lax.scan(step, loop[:2], length=steps)
            sums = [over_states(jnp.where(w != 0, w * terms, 0)).sum() for w in weights[:, rows]]
            return *later, jax.tree.map(jnp.add, loop[2], sums)

        weights = jnp.pad(jnp.where(jnp.arange(size) < past.in_use, past.weights, 0), ((0, 0), (0, 1)))
        start = first, self.blank_carries(), [jnp.zeros(())] * len(weights)
        _, carry, totals = lax.while_loop(lambda loop: largest(loop[0].min() < past.in_use), turn, start)
        return jnp.stack(totals), carry
