"""Running a traced function on symbolic terms, to see what each of its results reads. Nothing is compiled."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from numpy.typing import DTypeLike

from hpregret.internals import loops, primitives, terms
from hpregret.internals.jaxprs import Equation, as_numbers, bound, label_of
from hpregret.internals.loops import Path
from hpregret.internals.terms import Terms, by_row, combined, folded

# The name of a call whose arguments have a row a round, or one row for all, and which maps over those rows.
ROW_BY_ROW = "hpregret_row_by_row"

_LONGEST_UNROLLED = 64
# Those that make an index, or read with one.
_MAPPED = {"broadcast_in_dim", "concatenate", "slice", "squeeze", *loops.READS}
_CALLS = {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "closed_call": "call_jaxpr"}
_CALLS |= dict.fromkeys(("checkpoint", "remat2"), "jaxpr")


class TooLarge(Exception):
    """An array grows with the square of the series' length."""


class Computed(NamedTuple):
    """Something that is computed once a round, from round `first` on. Steps before round 0 are taken in round 0."""

    rows: Terms
    first: int


class _Stepwise(NamedTuple):
    """A value in the body of a scan, at all its steps (axis 0).

    One that `is_whole` has a single term for each step, and may read `carries`. Any other has one for each element.
    """

    rows: Terms
    is_whole: bool = False
    carries: frozenset[int] = frozenset()


class Analysis:
    """Of a trace on this many `rounds`, whose loops, ranges and reads along time are flagged in `over_time`.

    Where loops are `resumed`, what they give is a series like any other, and their steps are added to `computed`. With
    `counts_rounds` a range is a series too, and otherwise a constant. With `masks`, a product with 0 reads nothing.
    """

    def __init__(
        self,
        rounds: int,
        over_time: Mapping[Path, tuple[bool, ...]],
        resumed: bool,
        counts_rounds: bool,
        masks: bool = True,
    ) -> None:
        self.masks = masks
        self.rounds, self.over_time, self.resumed, self.counts_rounds = rounds, over_time, resumed, counts_rounds
        self.computed: list[Computed] = []
        self.visited: set[Path] = set()
        self.has_ranges = False

    def evaluate(
        self, jaxpr: ClosedJaxpr, inputs: Sequence[Any], path: Path | None = (), wanted: Any = None
    ) -> list[Any]:
        """The results with the `wanted` numbers, or all. There is no `path` where nothing can be resumed."""
        fixed = [terms.constants(as_numbers(x)) for x in getattr(jaxpr, "consts", ())]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*fixed, *inputs], strict=True))
        results = jaxpr.outvars if wanted is None else [jaxpr.outvars[n] for n in wanted]

        def read(variables: Sequence[Any]) -> list[Any]:
            return [terms.constants(x.val, x.aval.dtype) if hasattr(x, "val") else values[x] for x in variables]

        for number, step, spent in _needed(jaxpr, results):
            own, given = None if path is None else (*path, number), read(step.invars)
            apply = self._in_body if any(isinstance(x, _Stepwise) for x in given) else self._apply
            values.update(zip(step.outvars, apply(step, given, own), strict=True))
            for variable in spent:
                del values[variable]
        return read(results)

    def _flags(self, path: Path | None) -> tuple[bool, ...]:
        if path is None:
            return ()
        self.visited.add(path)
        return self.over_time.get(path, ())

    def _apply(self, step: Equation, inputs: list[Terms], path: Path | None, flags: Any = None) -> list[Terms]:
        kind, params, flags = step.primitive.name, step.params, self._flags(path) if flags is None else flags
        if any(self._is_square(variable.aval.shape) for variable in step.outvars):
            raise TooLarge
        if kind == "jit" and params["name"] == ROW_BY_ROW:
            return primitives.opaque(step, inputs, batch=1, label=ROW_BY_ROW)
        if kind == "jit":
            return self.evaluate(params["jaxpr"], inputs, path)
        if kind in _CALLS:
            return self.evaluate(params[_CALLS[kind]], inputs, None)
        if kind == "cond":
            branches = [self.evaluate(branch, inputs[1:], None) for branch in params["branches"]]
            return [terms.selected(inputs[0], cases) for cases in zip(*branches, strict=True)]
        if kind == "scan" and any(flags):
            return self._scan(step, inputs, path)
        if kind == "scan" and 0 < params["length"] <= _LONGEST_UNROLLED and _spans_rounds(inputs):
            return self._unrolled(step, inputs)
        if kind in primitives.CUMULATIVE and any(flags) and self.resumed:
            steps = combined(label_of(step), by_row(np.moveaxis(inputs[0], params["axis"], 0)))
            return [self._outputs(self._resume(steps), inputs[0].shape, params["axis"])]
        if kind in primitives.CUMULATIVE and any(flags):
            return [combined(kind, terms.accumulated(inputs[0], params["axis"]))]
        found = self._primitive(step, inputs, flags if kind in loops.READS else ())
        if kind == "iota" and any(flags):
            return [self._range(found[0], params["dimension"], params["dtype"])]
        return found

    def _primitive(self, step: Equation, inputs: list[Terms], local: tuple[bool, ...] = ()) -> list[Terms]:
        found = primitives.applied(step, inputs, local)
        is_masked = self.masks and step.primitive.name == "mul"
        return [primitives.masked(inputs, found[0], step.outvars[0].aval.dtype)] if is_masked else found

    def _is_square(self, shape: tuple[int, ...]) -> bool:
        return math.prod(shape) > 2**20 and sum(2 * size > self.rounds for size in shape) > 1 and self.rounds > 512

    def _range(self, values: Terms, axis: int, dtype: DTypeLike) -> Terms:
        self.has_ranges, first = True, self.rounds - values.shape[axis]
        if not self.counts_rounds:
            return values
        found = terms.series(("range", first, np.dtype(dtype).name), (values.shape[axis],), first)
        found["value"] = np.arange(len(found)) if np.dtype(dtype).kind in "iu" else np.nan
        return np.broadcast_to(found[terms.positions(values.shape, [axis])], values.shape)

    def _unrolled(self, step: Equation, inputs: list[Terms]) -> list[Terms]:
        (fixed, carried), order = loops.parts_of_scan(step), slice(None, None, -1 if step.params["reverse"] else 1)
        carry, outputs = inputs[fixed : fixed + carried], list[list[Terms]]()
        for n in range(step.params["length"])[order]:
            row = [x[n, ...] for x in inputs[fixed + carried :]]
            found = self.evaluate(step.params["jaxpr"], [*inputs[:fixed], *carry, *row], None)
            carry, outputs = found[:carried], [*outputs, found[carried:]]
        return [*carry, *map(np.stack, zip(*outputs[order], strict=True))]

    def _scan(self, step: Equation, inputs: list[Terms], path: Path | None) -> list[Terms]:
        """All the steps at once, each from a carry that is unknown."""
        (fixed, carried), length = loops.parts_of_scan(step), step.params["length"]
        firsts = inputs[fixed : fixed + carried]
        carry = [_carried(n) for n in range(carried)]
        for n, increment in (counters := loops.counters_of(step)).items():
            carry[n] = self._counter(firsts[n], increment, length, step.invars[fixed + n].aval.dtype)
        rows = map(_Stepwise, inputs[fixed + carried :])
        found = self.evaluate(step.params["jaxpr"], [*inputs[:fixed], *carry, *rows], path)
        found = [x._replace(rows=np.broadcast_to(x.rows, (length,))) for x in map(_whole, found)]
        shapes, starts = [variable.aval.shape for variable in step.outvars], [folded(x)[None] for x in firsts]
        if self.resumed:
            self.computed.append(Computed(combined("first", *starts).reshape(1), max(self.rounds - length, 0)))
            steps = combined("step", *(x.rows for n, x in enumerate(found) if n not in counters))
            loop = self._resume(np.broadcast_to(steps, (length,)))
            given = [self._outputs((loop, n), (length,), 0) for n in range(len(found))]
        else:
            before = _carries(starts, found[:carried])
            given = [_with_carries(x, before) for x in found]
        last = [_spread(x[-1:], (1, *shape))[0, ...] for x, shape in zip(given[:carried], shapes, strict=False)]
        return [*last, *map(_spread, given[carried:], shapes[carried:])]

    def _counter(self, first: Terms, increment: int, length: int, dtype: DTypeLike) -> _Stepwise:
        steps = self._range(terms.constants(np.arange(length), dtype), 0, dtype)
        found = combined(("counter", increment), first, steps)
        if not terms.is_constant(first):
            return _Stepwise(found)
        found["value"] = first["value"] + increment * np.arange(length)
        return _Stepwise(found if self.counts_rounds else terms.constants(found["value"], dtype))

    def _resume(self, steps: Terms) -> int:
        self.computed.append(Computed(steps, self.rounds - len(steps)))
        return len(self.computed)

    def _outputs(self, label: object, shape: tuple[int, ...], axis: int) -> Terms:
        found = terms.series(("output", label), shape, self.rounds - shape[axis], axis)
        found["first_output"] = found["first"]
        return found

    def _in_body(self, step: Equation, inputs: list[Any], path: Path | None) -> list[Any]:
        if step.primitive.name == "jit":
            return self.evaluate(step.params["jaxpr"], inputs, path)
        if step.primitive.name == "cond" and (which := _same_throughout(inputs[0])) is not None:
            branches = [map(_whole, self.evaluate(branch, inputs[1:], None)) for branch in step.params["branches"]]
            return [_one_of(which, cases) for cases in zip(*branches, strict=True)]
        flags, varying = self._flags(path), [x for x in inputs if isinstance(x, _Stepwise)]
        shapes = [(len(varying[0].rows), *variable.aval.shape) for variable in step.outvars]
        if not any(x.is_whole for x in varying) and not any(map(self._is_square, shapes)):
            if step.primitive.name in primitives.ELEMENTWISE | {"select_n"}:
                rank = len(shapes[0])
                aligned = [
                    np.expand_dims(x.rows, (*range(x.rows.ndim, rank),)) if isinstance(x, _Stepwise) else x
                    for x in inputs
                ]
                return [_Stepwise(np.broadcast_to(self._primitive(step, aligned)[0], shapes[0]))]
            if step.primitive.name in _MAPPED:
                return self._mapped(step, inputs, flags)
        parts = [_whole(x) for x in inputs]
        if step.primitive.name == "select_n" and (which := _same_throughout(inputs[0])) is not None:
            return [_one_of(which, parts[1:])]
        found = combined(label_of(step), *(x.rows for x in parts))
        return [_Stepwise(combined(n, found) if n else found, True, _read_by(parts)) for n in range(len(step.outvars))]

    def _mapped(self, step: Equation, inputs: list[Any], flags: tuple[bool, ...]) -> list[_Stepwise]:
        """Element by element, at every step."""
        arrays = [x.rows if isinstance(x, _Stepwise) else x for x in inputs]
        shapes = [jax.ShapeDtypeStruct(x.shape, v.aval.dtype) for x, v in zip(arrays, step.invars, strict=True)]
        axes = [0 if isinstance(x, _Stepwise) else None for x in inputs]
        jaxpr = jax.make_jaxpr(jax.vmap(lambda *given: bound(step, given), axes))(*shapes)
        # The read that this becomes has the same indexes, if the table is the same at every step.
        reads = [mark for mark in loops.marks_in(jaxpr) if mark.kind in loops.READS and len(mark.sizes) == len(flags)]
        own = {mark.path: flags for mark in reads if axes[0] is None}
        return [_Stepwise(x) for x in Analysis(self.rounds, own, False, False).evaluate(jaxpr, arrays)]


def _needed(jaxpr: ClosedJaxpr, results: Sequence[Any]) -> list[tuple[int, Any, list[Any]]]:
    """The equations that the results depend on, each with its number and the variables that it is the last to read."""
    alive, needed = {x for x in results if not hasattr(x, "val")}, []
    for number, step in reversed(list(enumerate(jaxpr.eqns))):
        if not alive.isdisjoint(step.outvars):
            spent = {x for x in step.invars if not hasattr(x, "val")} - alive
            alive |= spent
            needed.append((number, step, list(spent)))
    return needed[::-1]


def _spans_rounds(inputs: Sequence[Terms]) -> bool:
    return any(terms.is_timed(x).any() for x in inputs)


def _whole(value: Terms | _Stepwise) -> _Stepwise:
    if not isinstance(value, _Stepwise):
        return _Stepwise(folded(value)[None], True)
    return value if value.is_whole else _Stepwise(by_row(value.rows), True)


def _read_by(values: Sequence[_Stepwise]) -> frozenset[int]:
    return frozenset[int]().union(*(x.carries for x in values))


def _one_of(which: Terms, cases: Sequence[_Stepwise]) -> _Stepwise:
    return _Stepwise(terms.selected(which, [x.rows for x in cases]), True, _read_by(cases))


def _same_throughout(which: Terms | _Stepwise) -> Terms | None:
    """One term for each step, if all the elements of a step are known and alike."""
    if not isinstance(which, _Stepwise) or which.is_whole or not which.rows.size:
        return None
    rows = which.rows.reshape(len(which.rows), -1)
    return rows[:, 0] if terms.is_known(rows).all() and (rows == rows[:, :1]).all() else None


def _spread(rows: Terms, shape: tuple[int, ...]) -> Terms:
    """From a term for each row to one for each element."""
    position = terms.positions(shape, range(1, len(shape)))
    return combined("element", rows.reshape(-1, *[1] * (len(shape) - 1)), position=position)


def _carried(number: int) -> _Stepwise:
    return _Stepwise(terms.unknowns(("carry", number), (1,)), True, frozenset([number]))


def _with_carries(value: _Stepwise, before: Mapping[int, Terms]) -> Terms:
    """What is only handed on keeps its term, so that a lag is the same in a loop's first step as in its later ones."""
    for n in value.carries:
        if (value.rows["hash"] == _carried(n).rows["hash"]).all():
            return before[n]
    return combined("step", value.rows, *(before[n] for n in sorted(value.carries))) if value.carries else value.rows


def _carries(starts: list[Terms], after: list[_Stepwise]) -> dict[int, Terms]:
    """Each part of a scan's carry, before each step. One that feeds on itself reads every step before."""
    before: dict[int, Terms] = {}
    while ready := [n for n, x in enumerate(after) if n not in before and x.carries <= before.keys()]:
        for n in ready:
            before[n] = np.concatenate([starts[n], _with_carries(after[n], before)[:-1]])
    for n in set(range(len(after))) - before.keys():
        sources = {n}
        while not (more := _read_by([after[m] for m in sources])) <= sources:
            sources |= more
        rows = (np.concatenate([starts[m], after[m].rows[:-1]]) for m in sorted(sources))
        before[n] = terms.accumulated(combined(("carry", n), *rows))
    return before
