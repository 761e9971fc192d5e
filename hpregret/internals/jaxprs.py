"""Reading what JAX records of a function: its operations, which of them matter, and whether two are the same."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.interpreters.partial_eval import dce_jaxpr


class Pruned(NamedTuple):
    jaxpr: Any
    structure: Any


def pruned(function: Callable[[], Any]) -> Pruned:
    """Without the operations that its results do not depend on."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    return Pruned(without_waste(traced), jax.tree.structure(shapes))


def without_waste(traced: Any) -> Any:
    return ClosedJaxpr(dce_jaxpr(traced.jaxpr, True, instantiate=True)[0], traced.consts)


class Fingerprint(NamedTuple):
    digest: str
    # What a callback into Python computes cannot be seen, so equal digests prove nothing.
    has_callbacks: bool


def fingerprint(jaxpr: Any) -> Fingerprint:
    """Of every operation of a traced function, and every value that it closes over."""
    digest = hashlib.sha256(_text(jaxpr).encode())
    values = [*getattr(jaxpr, "consts", ())]
    for step in steps_of(jaxpr):
        values += [variable.val for variable in step.invars if hasattr(variable, "val")]
        values += [value for inner in inner_jaxprs(step) for value in getattr(inner, "consts", ())]
    for value in values:
        digest.update(as_numbers(value).tobytes())
    return Fingerprint(digest.hexdigest(), any("callback" in step.primitive.name for step in steps_of(jaxpr)))


def _text(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", str(value))


def as_numbers(value: Any) -> np.ndarray:
    """A constant of a trace. A random key gives the bytes of its data."""
    if not (isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)):
        return np.asarray(value)
    with jax.ensure_compile_time_eval():
        data = np.ascontiguousarray(jax.random.key_data(value))
    return data.view(f"V{data.shape[-1] * data.itemsize}")[..., 0]


def label_of(step: Any, *names: str) -> str:
    """What an equation does, by its primitive and these of its parameters, or all."""

    def described(value: Any) -> Any:
        if type(value) is tuple:
            return [described(item) for item in value]
        return fingerprint(value).digest if hasattr(value, "eqns") else _text(value)

    names = names or tuple(name for name in sorted(step.params) if "sharding" not in name and name != "weak_type")
    return repr((step.primitive.name, [described(step.params[name]) for name in names]))


def bound(step: Any, inputs: Sequence[Any]) -> list[Any]:
    """The results of one equation."""
    outputs = step.primitive.bind(*inputs, **step.primitive.get_bind_params(step.params))
    return outputs if step.primitive.multiple_results else [outputs]


def inner_jaxprs(step: Any) -> list[Any]:
    values = (item for value in step.params.values() for item in (value if type(value) is tuple else [value]))
    return [value for value in values if hasattr(value, "eqns")]


def steps_of(jaxpr: Any) -> Iterator[Any]:
    """Every equation, those inside loops, branches and calls included."""
    for step in jaxpr.eqns:
        yield step
        for inner in inner_jaxprs(step):
            yield from steps_of(inner)


def rewritten(node: Any, change: Callable[[list[Any]], list[Any]]) -> Any:
    """A jaxpr with a change to its list of equations, and to that of each jaxpr inside it."""
    if type(node) is tuple:
        return tuple(rewritten(item, change) for item in node)
    if not hasattr(node, "eqns"):
        return node
    if getattr(node, "jaxpr", node) is not node:
        return node.replace(jaxpr=rewritten(node.jaxpr, change))
    steps = [x.replace(params={name: rewritten(value, change) for name, value in x.params.items()}) for x in node.eqns]
    return node.replace(eqns=change(steps))


def as_step(function: Callable, step: Any) -> Any:
    """An equation that calls the function in place of this one."""
    shapes = [jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype) for variable in step.invars]
    return jax.make_jaxpr(jax.jit(function))(*shapes).eqns[0].replace(invars=step.invars, outvars=step.outvars)


def reads(function: Callable[[Any], Any], argument: Any) -> bool:
    """Whether anything of the argument can reach the function's results."""
    return any(dce_jaxpr(jax.make_jaxpr(function)(argument).jaxpr, True)[1])
