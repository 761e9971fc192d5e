"""The process of a model that is run a round at a time."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret.adapter.model import ModelProgram
from hpregret.adapter.program import Parameters
from hpregret.filters.hidden import Filter, Sampling, Step, weighed
from hpregret.processes.base import Carry, Past, Process, Reading, Stretch, WholeSeries
from hpregret.sequences.arrays import Arrays, Tensor, padded, prefixed, under
from hpregret.sequences.series import window_at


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

    def gradient(self, parameters: Parameters, past: Past, points: int) -> tuple[Array, Parameters]:
        assert self.whole is not None
        return self.whole.gradient(parameters, past, points)

    def _round(
        self, parameters: Parameters, carry: Carry, stretch: Stretch, row: Array, moves_on: Any, key: Any
    ) -> Reading:
        data, slot = stretch.data, 0 if self.slots == 1 else stretch.data["series"][row]
        window = window_at(data, row, stretch.offset, self.filter.sliding.window, self.is_single, self.program.reach)
        key = None if key is None else jax.random.fold_in(key, row + stretch.offset)
        state = {name: lax.dynamic_index_in_dim(x, slot, keepdims=False) for name, x in under("slots", carry).items()}

        def step(choice: Parameters, state: Arrays) -> Step:
            return self.filter.step(parameters | choice, state, window, data["time_index"][row], key)

        shared = {}
        if self.program.choices:
            moved, terms, readout = jax.vmap(step)(self.program.choices, state)
            terms = self.filter.if_it_informs(terms, window, data["time_index"][row])
            prior = self.program.log_weights_of_choices(parameters)
            log_likelihood = weighed(jax.nn.softmax(prior + carry["evidence"]), terms, {})[0]
            readout = weighed(
                jax.nn.softmax(prior + carry["held" if self.holds_choices else "evidence"]), terms, readout
            )[2]
            shared["evidence"] = carry["evidence"] + jnp.maximum(jnp.nan_to_num(terms, nan=-jnp.inf), -1e100)
            if self.holds_choices:
                shared["held"] = jnp.where(data["with_next"][row], carry["held"], shared["evidence"])
        else:
            moved, log_likelihood, readout = step({}, state)
        if self.is_estimate:
            shared |= {"total": carry["total"] + log_likelihood, "noise": carry["noise"] + readout.pop("noise")}
        after = {name: jnp.where(moves_on, new, carry[name]) for name, new in shared.items()}
        for name, old in state.items():
            new, table = jnp.where(moves_on, moved[name], old), f"slots/{name}"
            after[table] = new[None] if self.slots == 1 else jnp.asarray(carry[table]).at[slot].set(new)
        return Reading(after, log_likelihood, readout)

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
        def step(carry: Carry, inputs: tuple[Array, Array]) -> tuple[Carry, Any]:
            after, log_likelihood, readout = self._round(parameters, carry, stretch, *inputs, key)
            if self.is_watched:
                readout |= prefixed(
                    "carry", self.of_series(carry, stretch.data["series"][jnp.maximum(inputs[0] - 1, 0)])
                )
            return after, (log_likelihood, readout)

        carry, by_round = lax.scan(step, carry, (stretch.rows(first, width), jnp.arange(width) < count))
        return Reading(carry, *by_round)

    def best_width(self, usual: int) -> int:
        # A particle must keep the estimate with which it was weighed, so it cannot read past a refresh.
        return 1 if self.is_estimate else usual

    def rows_read(self, width: int) -> int:
        return (width + self.filter.sliding.window) * self.components

    def rows_at_once(self, past: Past) -> int:
        return self.filter.sliding.window * self.components

    def reread(self, parameters: Parameters, past: Past, key: Array | None = None) -> tuple[Array, Carry]:
        stretch = Stretch(past.data, None, None, jnp.array(0))

        def step(row: Array, so_far: tuple[list[Array], Carry]) -> tuple[list[Array], Carry]:
            carry, term, _ = self._round(parameters, so_far[1], stretch, row, True, key)
            weights = past.weights[:, row]
            return [x + jnp.where(w != 0, w * term, 0) for x, w in zip(so_far[0], weights, strict=True)], carry

        nothing = [jnp.zeros(())] * len(past.weights), self.blank_carries()
        totals, carry = lax.fori_loop(0, past.in_use, step, nothing)
        return jnp.stack(totals), carry
