"""The loops, ranges and reads of a traced function, and which of them run along time."""

from collections.abc import Iterator
from typing import NamedTuple

from jax.extend.core import ClosedJaxpr

from hpregret.internals.jaxprs import Equation
from hpregret.internals.primitives import CUMULATIVE

# The number of an equation, after those of the equations that it is inside.
Path = tuple[int, ...]

READS = ("gather", "dynamic_slice")


class Mark(NamedTuple):
    path: Path
    kind: str
    # The length of a loop or range, or that of each axis along which a table is indexed.
    sizes: tuple[int, ...]


def marks_in(jaxpr: ClosedJaxpr) -> list[Mark]:
    """In order. Inside a scan only the reads count, and a counter in its carry is a range."""

    def walk(jaxpr: ClosedJaxpr, outer: Path, is_inside: bool) -> Iterator[Mark]:
        for number, step in enumerate(jaxpr.eqns):
            path, kind = (*outer, number), step.primitive.name
            if (sizes := _sizes(step)) is not None and (kind in READS or not is_inside):
                yield Mark(path, kind, sizes)
            if kind == "jit" or (kind == "scan" and sizes is not None and not is_inside):
                yield from walk(step.params["jaxpr"], path, is_inside or kind == "scan")

    return list(walk(jaxpr, (), False))


def _sizes(step: Equation) -> tuple[int, ...] | None:
    params = step.params
    match step.primitive.name:
        case "scan" if not params["reverse"]:
            return (params["length"],)
        case kind if kind in CUMULATIVE and not params["reverse"]:
            return (step.invars[0].aval.shape[params["axis"]],)
        case "iota":
            return (params["shape"][params["dimension"]],)
        case "dynamic_slice":
            return step.invars[0].aval.shape
        case "gather":
            return tuple(step.invars[0].aval.shape[axis] for axis in params["dimension_numbers"].start_index_map)
    return None


def over_time(marks: list[Mark], others: list[Mark]) -> list[tuple[bool, ...]] | None:
    """Which sizes differ between the traces of two lengths. None if they differ in more than their sizes."""
    if [(mark.kind, len(mark.sizes)) for mark in marks] != [(mark.kind, len(mark.sizes)) for mark in others]:
        return None
    return [tuple(a != b for a, b in zip(x.sizes, y.sizes, strict=True)) for x, y in zip(marks, others, strict=True)]


def parts_of_scan(step: Equation) -> tuple[int, int]:
    """How many of a scan's inputs are fixed, and how many are carried."""
    # Versions of JAX describe a scan's arguments differently, but a row always lacks the axis of time.
    body = step.params["jaxpr"]
    carried = sum(one.ndim == whole.aval.ndim for one, whole in zip(body.out_avals, step.outvars, strict=True))
    return sum(
        one.ndim == whole.aval.ndim for one, whole in zip(body.in_avals, step.invars, strict=True)
    ) - carried, carried


def counters_of(step: Equation) -> dict[int, int]:
    """The parts of a scan's carry to which each step adds one fixed whole number, and that number."""
    body, (fixed, carried) = step.params["jaxpr"], parts_of_scan(step)
    sums = {each.outvars[0]: each.invars for each in body.eqns if each.primitive.name == "add"}
    found: dict[int, int] = {}
    for n, (before, after) in enumerate(zip(body.invars[fixed:], body.outvars[:carried], strict=False)):
        parts = [] if hasattr(after, "val") else sums.get(after, [])
        if any(x is before for x in parts) and not before.aval.shape and before.aval.dtype.kind == "i":
            found.update((n, int(x.val)) for x in parts if hasattr(x, "val"))
    return found
