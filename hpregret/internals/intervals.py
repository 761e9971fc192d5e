"""Showing by interval arithmetic that no index of a traced function can be outside its table."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from hpregret.internals import indexing, loops
from hpregret.internals.jaxprs import Equation, as_numbers, inner_jaxprs

# The least and the greatest element of an array of whole numbers. Any other array has the widest.
Interval = tuple[float, float]
WIDEST = -math.inf, math.inf

_REARRANGING = {"broadcast_in_dim", "concatenate", "convert_element_type", "copy", "pad", "reshape", "rev", "slice"}
_REARRANGING |= {"split", "squeeze", "stack", "stage", "transpose", "unstack"}
# These are at their extremes where their arguments are.
_AT_CORNERS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge")}
_AT_CORNERS |= {"max": max, "min": min}


class _MayStray(Exception):
    pass


def stays_within_tables(jaxpr: ClosedJaxpr, inputs: Sequence[Interval]) -> bool:
    try:
        _evaluate(jaxpr, inputs)
    except _MayStray:
        return False
    return True


def _evaluate(jaxpr: ClosedJaxpr, inputs: Sequence[Interval]) -> list[Interval]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(_of, jaxpr.consts), *inputs], strict=True))

    def read(variables: Sequence) -> list[Interval]:
        return [_of(x.val) if isinstance(x, Literal) else values[x] for x in variables]

    for step in jaxpr.eqns:
        given = read(step.invars)
        if step.primitive.name == "jit":
            values.update(zip(step.outvars, _evaluate(step.params["jaxpr"], given), strict=True))
        else:
            _check(step, given)
            values.update((x, _unless_it_overflows(_result(step, given), x.aval)) for x in step.outvars)
    return read(jaxpr.outvars)


def _of(constant: Any) -> Interval:
    array = as_numbers(constant)
    return (int(array.min()), int(array.max())) if array.size and array.dtype.kind in "biu" else WIDEST


def _unless_it_overflows(found: Interval, like: Any) -> Interval:
    kind = getattr(getattr(like, "dtype", None), "kind", "")
    if kind == "b":
        return found if found[0] >= 0 and found[1] <= 1 else (0, 1)
    fits = kind in ("i", "u") and np.iinfo(like.dtype).min <= found[0] and found[1] <= np.iinfo(like.dtype).max
    return found if fits else WIDEST


def _check(step: Equation, given: list[Interval]) -> None:
    if step.primitive.name == "scan":
        fixed, carried = loops.parts_of_scan(step)
        _evaluate(step.params["jaxpr"], [*given[:fixed], *[WIDEST] * carried, *given[fixed + carried :]])
    elif any(map(indexing.reads_tables, inner_jaxprs(step))):
        raise _MayStray
    elif indexing.is_unguarded_read(step):
        room, starts = np.subtract(step.invars[0].aval.shape, step.params["slice_sizes"]), given[1:]
        if step.primitive.name == "gather":
            room = room[list(step.params["dimension_numbers"].start_index_map)]
            starts *= len(room)
        if not all(low >= 0 and high <= most for (low, high), most in zip(starts, room, strict=True)):
            raise _MayStray


def _result(step: Equation, given: list[Interval]) -> Interval:
    name = step.primitive.name
    if name == "iota":
        return 0, step.params["shape"][step.params["dimension"]] - 1
    if name == "select_n":
        given = [case for number, case in enumerate(given[1:]) if given[0][0] <= number <= given[0][1]]
    if name == "rem" and given[0][0] >= 0 and given[1][0] > 0:
        return 0, given[1][1] - 1
    if name == "and" and (0, 0) in given:
        return 0, 0
    if not given or WIDEST in given:
        return WIDEST
    if name in _REARRANGING or name == "select_n":
        ends = [end for interval in given for end in interval]
    elif name in _AT_CORNERS:
        ends = [_AT_CORNERS[name](*corner) for corner in itertools.product(*given)]
    elif name in ("eq", "ne") and all(low == high for low, high in given):
        ends = [getattr(operator, name)(*given)]
    else:
        return WIDEST
    return int(min(ends)), int(max(ends))
