"""Running a function of a whole series on a short window of it, one round at a time.

The function is traced on the window. Each of its loops over time, which is a `scan` or a cumulative sum, is then made
to take only this round's step, from the state in which the last round left it. Whether that gives the same answers as
the whole series is for `stepping.find_sliding` to test.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import jaxpr_as_fun

from hpregret.sequences.arrays import Arrays
from hpregret.targets.jaxprs import pruned

# From a loop's carry and one row of its inputs, to the next carry and one row of its outputs.
Body = Callable[[Sequence[Array], Sequence[Array]], tuple[Sequence[Array], Sequence[Array]]]


@dataclass(frozen=True)
class Sliding:
    """How a function is run on a window."""

    window: int
    # For each of its loops and ranges, in order, whether it runs over time.
    over_time: tuple[bool, ...] = ()
    # Whether a round reads what a loop gave in earlier rounds, and whether a range over time counts from round 0.
    keeps_outputs: bool = False
    counts_rounds: bool = False
    # Whether the window holds the whole series, so that nothing slides and no loop is resumed.
    is_whole: bool = False
    # The name, shape and type of each array of the state.
    state: tuple[tuple[str, tuple[int, ...], Any], ...] = ()

    def position(self, place: Array) -> Any:
        """Where in its window a round lies that has `place` rounds before it. The window slides once it is full."""
        return 0 if self.window == 1 else jnp.minimum(place, self.window - 1)

    def with_row(self, earlier: Array, row: Array, position: Array) -> Array:
        """The rows kept from earlier rounds, with this one in its position and in all those after it."""
        is_new = (jnp.arange(len(earlier) + 1) >= position).reshape(-1, *[1] * row.ndim)
        return jnp.where(is_new, row, jnp.concatenate([earlier, row[None]]))

    def to_keep(self, rows: Array, place: Array) -> Array:
        return jnp.where(place >= self.window - 1, rows[1:], rows[:-1])


def loops_in(function: Callable[[], Any]) -> list[tuple[str, int]]:
    """The kind and length of each loop and range that the function's results depend on."""

    def walk(jaxpr: Any) -> Iterator[tuple[str, int]]:
        for step in jaxpr.eqns:
            if step.primitive.name == "jit":
                yield from walk(step.params["jaxpr"].jaxpr)
            elif (length := _length(step)) is not None:
                yield step.primitive.name, length

    return list(walk(pruned(function).jaxpr))


def resumed(function: Callable[[], Any], sliding: Sliding, state: Arrays, place: Array) -> tuple[Any, Arrays]:
    """The function's results, of which this round's row is right, and the next state. An empty state counts as 0."""
    traced, run = pruned(function), _Round(sliding, state, place)
    return jax.tree.unflatten(traced.structure, run.evaluate(traced.jaxpr, traced.consts)), run.next_state


def _length(step: Any) -> int | None:
    match step.primitive.name:
        case "scan" if not step.params["reverse"]:
            return step.params["length"]
        case "cumsum" if not step.params["reverse"]:
            return step.invars[0].aval.shape[step.params["axis"]]
        case "iota":
            return step.params["shape"][step.params["dimension"]]
    return None


class _Round:
    def __init__(self, sliding: Sliding, state: Arrays, place: Array) -> None:
        self.sliding, self.state, self.place, self.position = sliding, state, place, sliding.position(place)
        self.next_state: Arrays = {}
        self._loops = enumerate(sliding.over_time)

    def evaluate(self, jaxpr: Any, inputs: Sequence[Any]) -> list[Array]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

        def read(variables: Sequence[Any]) -> list[Array]:
            return [variable.val if hasattr(variable, "val") else values[variable] for variable in variables]

        for step in jaxpr.eqns:
            values.update(zip(step.outvars, self._apply(step, read(step.invars)), strict=True))
        return read(jaxpr.outvars)

    def _apply(self, step: Any, inputs: list[Array]) -> Sequence[Array]:
        kind, length = step.primitive.name, _length(step)
        if kind == "jit":
            return self.evaluate(step.params["jaxpr"].jaxpr, [*step.params["jaxpr"].consts, *inputs])
        number, is_over_time = (0, False) if length is None else next(self._loops)
        if length is not None and is_over_time and kind == "scan":
            return self._scan(number, step, inputs, length)
        if length is not None and is_over_time and kind == "cumsum":
            terms = jnp.moveaxis(inputs[0], step.params["axis"], 0)
            _, totals = self._step(number, lambda a, b: ([a[0] + b[0]],) * 2, [0 * terms[0]], [terms], length)
            return [jnp.moveaxis(totals, 0, step.params["axis"])]
        outputs = step.primitive.bind(*inputs, **step.primitive.get_bind_params(step.params))
        if is_over_time and self.sliding.counts_rounds:
            outputs += (self.place - self.position).astype(outputs.dtype)
        return outputs if step.primitive.multiple_results else [outputs]

    def _scan(self, number: int, step: Any, inputs: list[Array], length: int) -> Sequence[Array]:
        # Versions of JAX describe a scan's arguments differently, but a row always lacks the axis of time.
        inner = step.params["jaxpr"]
        carried = sum(one.ndim == whole.aval.ndim for one, whole in zip(inner.out_avals, step.outvars, strict=True))
        end = sum(one.ndim == whole.aval.ndim for one, whole in zip(inner.in_avals, step.invars, strict=True))
        fixed, first, series = inputs[: end - carried], inputs[end - carried : end], inputs[end:]

        def body(carry: Sequence[Array], row: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
            outputs = jaxpr_as_fun(inner)(*fixed, *carry, *row)
            return outputs[:carried], outputs[carried:]

        return self._step(number, body, first, series, length)

    def _step(self, number: int, body: Body, first: Sequence[Array], series: Sequence[Array], length: int) -> list:
        """A loop's last step belongs to the window's last round. Any steps before the first round come with it."""
        lead = length - self.sliding.window
        index, before = self.position + lead, []
        for early in range(lead):
            first, outputs = body(first, [array[early] for array in series])
            before.append(outputs)
        starts = (self.place == self.position) & (index <= max(lead, 0))
        current = [jnp.where(starts, own, self._kept(f"{number}/{n}", own)) for n, own in enumerate(first)]
        carry, outputs = body(current, [array[0 if length == 1 else jnp.maximum(index, 0)] for array in series])
        self.next_state |= {f"{number}/{n}": jnp.asarray(value) for n, value in enumerate(carry)}

        rows = [jnp.broadcast_to(output, (length, *jnp.shape(output))) for output in outputs]
        for n, output in enumerate(outputs if self.sliding.keeps_outputs and length > 1 else ()):
            earlier = self._kept(name := f"{number}/outputs/{n}", rows[n][1:])
            for early, own in enumerate(before):
                earlier = earlier.at[early].set(jnp.where(starts, own[n], earlier[early]))
            rows[n] = self.sliding.with_row(earlier, jnp.asarray(output), index)
            self.next_state[name] = self.sliding.to_keep(rows[n], self.place)
        return [*carry, *rows]

    def _kept(self, name: str, like: Array) -> Array:
        return self.state[name] if self.state else jnp.zeros_like(like)
