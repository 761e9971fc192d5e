"""Telling whether two functions compute the same thing, so that compiled code serves only the model it came from."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np


class Fingerprint(NamedTuple):
    digest: str
    # What a callback into Python computes cannot be seen, so equal digests prove nothing.
    has_callbacks: bool


def fingerprint(jaxpr: Any) -> Fingerprint:
    """Of every operation of a traced function, and every value that it closes over."""
    digest = hashlib.sha256(re.sub(r" at 0x[0-9a-f]+", "", str(jaxpr)).encode())
    values = [*jaxpr.consts]
    for step in steps_of(jaxpr):
        values += [variable.val for variable in step.invars if hasattr(variable, "val")]
        values += [value for inner in inner_jaxprs(step) for value in getattr(inner, "consts", ())]
    for value in values:
        is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        with jax.ensure_compile_time_eval():
            digest.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return Fingerprint(digest.hexdigest(), any("callback" in step.primitive.name for step in steps_of(jaxpr)))


def inner_jaxprs(step: Any) -> list[Any]:
    values = (item for value in step.params.values() for item in (value if type(value) is tuple else [value]))
    return [value for value in values if hasattr(value, "eqns")]


def steps_of(jaxpr: Any) -> Iterator[Any]:
    """Every equation, those inside loops, branches and calls included."""
    for step in jaxpr.eqns:
        yield step
        for inner in inner_jaxprs(step):
            yield from steps_of(inner)
