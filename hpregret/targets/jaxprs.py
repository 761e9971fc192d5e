"""Reading what JAX records of a function: its operations, which of them matter, and whether two are the same."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr


class Pruned(NamedTuple):
    jaxpr: Any
    consts: list[Any]
    structure: Any


def pruned(function: Callable[[], Any]) -> Pruned:
    """Without the operations that its results do not depend on."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    return Pruned(dce_jaxpr(traced.jaxpr, True, instantiate=True)[0], traced.consts, jax.tree.structure(shapes))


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


def reads(function: Callable[[Any], Any], argument: Any) -> bool:
    """Whether anything of the argument can reach the function's results."""
    return any(dce_jaxpr(jax.make_jaxpr(function)(argument).jaxpr, True)[1])
