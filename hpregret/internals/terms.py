"""Arrays of symbolic terms, for value numbering along time.

A term stands for the expression that computes one element. Its hash counts rounds back from the last one that the
expression reads. So two terms with one hash are the same function of the rounds before their own "last", whatever the
data and the parameters.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hpregret.internals.splitmix import GOLDEN, scramble

Terms = np.ndarray

# "value" is NaN unless it is known while tracing. The rest are rounds: the last and the first that the term reads, and
# the first in which it reads what a loop gave.
TERM = np.dtype([("hash", "u8"), ("value", "f8"), ("last", "i4"), ("first", "i4"), ("first_output", "i4")], align=True)
# The first round of a term that reads none. Its last is the negative of this.
NEVER = 2**30


def _digest(label: object) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(repr(label).encode(), digest_size=8).digest()))


def _mixed(a: Any, b: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return scramble(a * GOLDEN + np.asarray(b).astype(np.uint64))


def _made(shape: tuple[int, ...], *fields: Any) -> Terms:
    terms = np.empty(shape, TERM)
    for name, values in zip(TERM.names or (), fields or (0, np.nan, -NEVER, NEVER, NEVER), strict=True):
        terms[name] = values
    return terms


def positions(shape: Sequence[int], axes: Iterable[int]) -> np.ndarray:
    """The elements numbered along these axes, and broadcast along the rest."""
    axes = set(axes)
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return np.arange(math.prod(sizes)).reshape(sizes)


def unknowns(label: object, shape: tuple[int, ...]) -> Terms:
    """Values that are the same in every round, as parameters are."""
    terms = _made(shape)
    terms["hash"] = _mixed(_digest(label), positions(shape, range(len(shape))))
    return terms


def series(label: object, shape: tuple[int, ...], first: int = 0, axis: int = 0) -> Terms:
    """Values with a row a round, from round `first` on."""
    terms = np.broadcast_to(unknowns(label, (*shape[:axis], 1, *shape[axis + 1 :])), shape).copy()
    terms["first"] = terms["last"] = first + positions(shape, [axis])
    return terms


def constants(values: Any, dtype: DTypeLike | None = None) -> Terms:
    values = np.asarray(values, dtype)
    if values.dtype.kind not in "biuf":
        return unknowns(values.tobytes(), values.shape)
    bits = values.astype(np.float64).view(np.uint64) if values.dtype.kind == "f" else values
    known = np.where(abs(values.astype(float)) < 2**53, values, np.nan)
    return _made(values.shape, _mixed(_digest(values.dtype.name), bits), known, -NEVER, NEVER, NEVER)


def is_timed(terms: Terms) -> np.ndarray:
    return terms["last"] > -NEVER


def is_known(terms: Terms) -> np.ndarray:
    return ~np.isnan(terms["value"])


def is_constant(terms: Terms) -> np.ndarray:
    """Known, and not from the round's index."""
    return is_known(terms) & ~is_timed(terms)


def seen_from(terms: Terms, rounds: Any) -> np.ndarray:
    """Hashes that count back from these rounds."""
    return _mixed(terms["hash"], np.where(is_timed(terms), rounds - terms["last"], NEVER))


def combined(label: object, *parts: Terms, position: Any = 0) -> Terms:
    """The result of one operation on each element of the parts. `position` tells apart the elements of its result."""
    terms = _made(np.broadcast_shapes(np.shape(position), *(part.shape for part in parts)))
    for part in parts:
        for name, pick in (("last", np.maximum), ("first", np.minimum), ("first_output", np.minimum)):
            pick(terms[name], part[name], out=terms[name])
    hashes = _mixed(_digest(label), position)
    for part in parts:
        hashes = _mixed(hashes, seen_from(part, terms["last"]))
    terms["hash"] = hashes
    return terms


def folded(terms: Terms, axes: Iterable[int] | None = None, keepdims: bool = False) -> Terms:
    """One term for all the elements along these axes, in their order."""
    axes = tuple(range(terms.ndim) if axes is None else axes)
    last = terms["last"].max(axes, keepdims=True, initial=-NEVER)
    hashes = np.sum(_mixed(seen_from(terms, last), positions(terms.shape, axes)), axes, keepdims=True)
    firsts = (terms[name].min(axes, keepdims=True, initial=NEVER) for name in ("first", "first_output"))
    found = _made(last.shape, _mixed(hashes, _digest([terms.shape[axis] for axis in axes])), np.nan, last, *firsts)
    return found if keepdims else found.squeeze(axes)


def by_row(terms: Terms) -> Terms:
    return folded(terms, range(1, terms.ndim))


def accumulated(terms: Terms, axis: int = 0) -> Terms:
    """One term for each element with all those before it."""
    hashes = np.cumsum(_mixed(seen_from(terms, 0), positions(terms.shape, [axis])), axis)
    firsts = (np.minimum.accumulate(terms[name], axis) for name in ("first", "first_output"))
    return _made(terms.shape, hashes, np.nan, np.maximum.accumulate(terms["last"], axis), *firsts)


def selected(which: Terms, cases: Sequence[Terms]) -> Terms:
    """Each element from the case that `which` names.

    A choice by the round's index stays open, so that all rounds have one expression. It only drops a case that reads a
    later round, as `where(t > 0, y[t - 1], 0)` does in the first.
    """
    which, *cases = np.broadcast_arrays(which, *cases)
    known, number = is_known(which), np.nan_to_num(which["value"]).clip(0, len(cases) - 1).astype(int)
    picked = np.take_along_axis(np.stack(cases), number[None], 0)[0, ...]
    if is_constant(which).all():
        return picked
    is_dropped = [known & (number != n) & (case["last"] > which["last"]) for n, case in enumerate(cases)]
    terms = combined("select", which, *(np.where(x, _made(()), y) for x, y in zip(is_dropped, cases, strict=True)))
    terms["value"] = np.where(known, picked["value"], np.nan)
    return np.where(is_constant(which), picked, terms)
