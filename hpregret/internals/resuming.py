"""Running a function of a whole series on a short window of it, one round at a time.

The function is traced on the window. Each of its loops over time, which is a `scan` or a running total, is then made
to take only this round's step, from the state in which the last round left it. That this gives the same answers as the
whole series is for `stepping` to show.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr

from hpregret.internals import loops
from hpregret.internals.jaxprs import Equation, bound, pruned
from hpregret.internals.loops import Mark, Path
from hpregret.internals.primitives import CUMULATIVE

State = dict[str, Array]

# From a loop's carry and the number of a step, to the next carry and one row of its outputs.
Body = Callable[[Sequence[Array], Any], tuple[Sequence[Array], Sequence[Array]]]

_JOINS: dict[str, Callable] = {
    "cumsum": jnp.add,
    "cumprod": jnp.multiply,
    "cummax": jnp.maximum,
    "cummin": jnp.minimum,
    "cumlogsumexp": jnp.logaddexp,
}


@dataclass(frozen=True)
class Sliding:
    """How a function is run on a window."""

    window: int
    # For each of its loops, ranges and reads, in order, which of its sizes are those of time.
    over_time: tuple[tuple[bool, ...], ...] = ()
    # Whether a round reads what a loop gave in earlier rounds, and whether a range over time counts from round 0.
    keeps_outputs: bool = False
    counts_rounds: bool = False
    # Whether the window holds the whole series, so that nothing slides and no loop is resumed.
    is_whole: bool = False
    # The name, shape and type of each array of the state.
    state: tuple[tuple[str, tuple[int, ...], Any], ...] = ()

    def position(self, time_index: Array) -> Any:
        """Where in its window a round lies with this time index. The window slides once it is full."""
        return 0 if self.window == 1 else jnp.minimum(time_index, self.window - 1)

    def with_row(self, earlier: Array, row: Array, position: Array) -> Array:
        """The rows kept from earlier rounds, with this one in its position and in all those after it."""
        is_new = (jnp.arange(len(earlier) + 1) >= position).reshape(-1, *[1] * row.ndim)
        return jnp.where(is_new, row, jnp.concatenate([earlier, row[None]]))

    def to_keep(self, rows: Array, time_index: Array) -> Array:
        return jnp.where(time_index >= self.window - 1, rows[1:], rows[:-1])


def resumed(function: Callable[[], Any], sliding: Sliding, state: State, time_index: Array) -> tuple[Any, State]:
    """The function's results, of which this round's row is right, and the next state. An empty state counts as 0."""
    traced = pruned(function)
    run = _Round(sliding, loops.marks_in(traced.jaxpr), state, time_index)
    found = run.evaluate(traced.jaxpr, [], ())
    return jax.tree.unflatten(traced.structure, [x.array for x in found]), run.next_state


class _Value(NamedTuple):
    array: Array
    # If it is made from the round's index: the same, with the rounds counted from the start of the window.
    local: Array | None = None

    @property
    def in_window(self) -> Array:
        return self.array if self.local is None else self.local


class _Round:
    def __init__(self, sliding: Sliding, marks: list[Mark], state: State, time_index: Array) -> None:
        self.sliding, self.state, self.time_index, self.position = (
            sliding,
            state,
            time_index,
            sliding.position(time_index),
        )
        self.next_state: State = {}
        self._over_time = {mark.path: flags for mark, flags in zip(marks, sliding.over_time, strict=True)}
        # The calls that hold something over time. The rest are made as they are.
        self._holders = {at[:n] for at, flags in self._over_time.items() if any(flags) for n in range(len(at))}
        self._numbers = {path: n for n, path in enumerate(mark.path for mark in marks if mark.kind not in loops.READS)}

    def evaluate(self, jaxpr: ClosedJaxpr, inputs: Sequence[_Value], path: Path) -> list[_Value]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(_Value, jaxpr.consts), *inputs], strict=True))

        def read(variables: Sequence[Any]) -> list[_Value]:
            return [_Value(variable.val) if hasattr(variable, "val") else values[variable] for variable in variables]

        for number, step in enumerate(jaxpr.eqns):
            values.update(zip(step.outvars, self._apply(step, read(step.invars), (*path, number)), strict=True))
        return read(jaxpr.outvars)

    def _apply(self, step: Equation, inputs: list[_Value], path: Path) -> Sequence[_Value]:
        kind, flags = step.primitive.name, self._over_time.get(path, ())
        is_plain = all(x.local is None for x in inputs)
        if kind == "jit" and (not is_plain or path in self._holders):
            return self.evaluate(step.params["jaxpr"], inputs, path)
        if kind == "scan" and any(flags):
            return self._scan(step, inputs, path)
        if kind in CUMULATIVE and any(flags):
            return [_Value(self._cumulative(step, inputs[0].array, path))]
        if kind == "iota" and any(flags) and self.sliding.counts_rounds:
            (local,) = bound(step, [])
            return [_Value(local + (self.time_index - self.position).astype(local.dtype), local)]
        arrays = [x.array for x in inputs]
        if is_plain:
            return [_Value(x) for x in bound(step, arrays)]
        # The window's own rows are read by counting from its start.
        if kind == "dynamic_slice" and any(flags):
            arrays[1:] = [x.in_window if is_time else x.array for x, is_time in zip(inputs[1:], flags, strict=True)]
        if kind == "gather" and any(flags):
            arrays[1] = jnp.where(np.array(flags), inputs[1].in_window, arrays[1])
        are_whole = [jnp.issubdtype(x.aval.dtype, jnp.integer) or x.aval.dtype == bool for x in step.outvars]
        local = bound(step, [x.in_window for x in inputs]) if any(are_whole) else [None] * len(are_whole)
        return [_Value(a, b if ok else None) for a, b, ok in zip(bound(step, arrays), local, are_whole, strict=True)]

    def _cumulative(self, step: Equation, array: Array, path: Path) -> Array:
        rows, join = jnp.moveaxis(array, step.params["axis"], 0), _JOINS[step.primitive.name]
        # A maximum or minimum may as well begin from its first term.
        blank = {"cumsum": 0, "cumprod": 1, "cumlogsumexp": -jnp.inf}.get(step.primitive.name)
        first = rows[0] if blank is None else jnp.full_like(rows[0], blank)
        totals = self._step(path, lambda carry, index: ([join(carry[0], rows[index])],) * 2, [first], len(rows))[1]
        return jnp.moveaxis(totals, 0, step.params["axis"])

    def _scan(self, step: Equation, inputs: list[_Value], path: Path) -> Sequence[_Value]:
        (fixed, carried), counters = loops.parts_of_scan(step), loops.counters_of(step)
        first, series = inputs[fixed : fixed + carried], inputs[fixed + carried :]

        def body(carry: Sequence[Array], index: Any) -> tuple[Sequence[Array], Sequence[Array]]:
            own = [_Value(x) for x in carry]
            for n, increment in counters.items():
                local = jnp.asarray(first[n].array + increment * index, carry[n].dtype)
                own[n] = _Value(carry[n], local) if self.sliding.counts_rounds else _Value(local)
            row = jax.tree.map(lambda array: jnp.asarray(array)[index], series)
            outputs = [x.array for x in self.evaluate(step.params["jaxpr"], [*inputs[:fixed], *own, *row], path)]
            return outputs[:carried], outputs[carried:]

        return [_Value(x) for x in self._step(path, body, [x.array for x in first], step.params["length"])]

    def _step(self, path: Path, body: Body, first: Sequence[Array], length: int) -> list[Array]:
        """A loop's last step belongs to the window's last round. Any steps before the first round come with it."""
        number, lead = self._numbers[path], length - self.sliding.window
        index, before = self.position + lead, []
        for early in range(lead):
            first, outputs = body([jnp.asarray(x) for x in first], early)
            before.append(outputs)
        starts = (self.time_index == self.position) & (index <= max(lead, 0))
        current = [jnp.where(starts, own, self._kept(f"{number}/{n}", own)) for n, own in enumerate(first)]
        carry, outputs = body(current, 0 if length == 1 else jnp.maximum(index, 0))
        self.next_state |= {f"{number}/{n}": jnp.asarray(value) for n, value in enumerate(carry)}

        rows = [jnp.broadcast_to(output, (length, *jnp.shape(output))) for output in outputs]
        for n, output in enumerate(outputs if self.sliding.keeps_outputs and length > 1 else ()):
            earlier = self._kept(name := f"{number}/rows/{n}", rows[n][1:])
            for early, own in enumerate(before):
                earlier = earlier.at[early].set(jnp.where(starts, own[n], earlier[early]))
            rows[n] = self.sliding.with_row(earlier, jnp.asarray(output), index)
            self.next_state[name] = self.sliding.to_keep(rows[n], self.time_index)
        return [*carry, *rows]

    def _kept(self, name: str, like: Array) -> Array:
        return self.state[name] if self.state else jnp.zeros_like(like)
