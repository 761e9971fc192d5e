"""Reading what JAX records of a function: its operations, which of them matter, and whether two are the same."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from hpregret.internals import precision

# JAX types an equation's variables too loosely for their shapes to be read.
Equation = Any


class Pruned(NamedTuple):
    jaxpr: ClosedJaxpr
    structure: Any


def pruned(function: Callable[[], Any]) -> Pruned:
    """Without the operations that its results do not depend on."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    return Pruned(without_waste(traced), jax.tree.structure(shapes))


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def _open(traced: ClosedJaxpr | Jaxpr) -> Jaxpr:
    """Up to JAX 0.10 a jaxpr and its constants are two objects, and later they are one."""
    return traced if isinstance(traced, Jaxpr) else traced.jaxpr


def edited(traced: ClosedJaxpr | Jaxpr, change: Callable[[Jaxpr], Jaxpr], constant: Callable = lambda x: x) -> Any:
    """A changed jaxpr, with what `constant` makes of each constant that it had."""
    changed, consts = change(_open(traced)), [constant(x) for x in getattr(traced, "consts", ())]
    if isinstance(traced, Jaxpr):
        return changed.with_consts(consts) if hasattr(traced, "consts") else changed  # type: ignore[attr-defined]
    return ClosedJaxpr(changed, consts)


def without_waste(traced: ClosedJaxpr) -> ClosedJaxpr:
    return edited(traced, lambda jaxpr: dce_jaxpr(jaxpr, True, instantiate=True)[0])


class Fingerprint(NamedTuple):
    digest: str
    # What a callback into Python computes cannot be seen, so equal digests prove nothing.
    has_callbacks: bool


def fingerprint(jaxpr: ClosedJaxpr | Jaxpr) -> Fingerprint:
    """Of every operation of a traced function, and every value that it closes over."""
    numbers: dict[Any, int] = {}

    def named(variables: Sequence[Any]) -> list[Any]:
        return [
            (_type_of(x.aval), _digest(x.val) if isinstance(x, Literal) else numbers.setdefault(x, len(numbers)))
            for x in variables
        ]

    own = _open(jaxpr)
    lines = [[_digest(x) for x in getattr(jaxpr, "consts", ())], named([*own.constvars, *own.invars])]
    lines += [[label_of(step), named(step.invars), named(step.outvars)] for step in own.eqns]
    digest = hashlib.sha256(repr([lines, named(own.outvars)]).encode()).hexdigest()
    return Fingerprint(digest, any("callback" in step.primitive.name for step in steps_of(jaxpr)))


_type_of = functools.lru_cache(maxsize=1024)(repr)


def _digest(value: Any) -> bytes:
    return hashlib.sha256(as_numbers(value).tobytes()).digest()


def _text(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", str(value))


def as_numbers(value: Any) -> np.ndarray:
    """A constant of a trace. A random key gives the bytes of its data."""
    if not (isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)):
        return np.asarray(value)
    with jax.ensure_compile_time_eval():
        data = np.ascontiguousarray(jax.random.key_data(value))
    return data.view(f"V{data.shape[-1] * data.itemsize}")[..., 0]


def label_of(step: Equation, *names: str) -> str:
    """What an equation does, by its primitive and these of its parameters, or all."""

    def described(value: Any) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is tuple:
            return [described(item) for item in value]
        return fingerprint(value).digest if hasattr(value, "eqns") else _text(value)

    names = names or tuple(name for name in sorted(step.params) if "sharding" not in name and name != "weak_type")
    return repr((step.primitive.name, [described(step.params[name]) for name in names]))


def bound(step: Equation, inputs: Sequence[Any]) -> list[Any]:
    """The results of one equation."""
    outputs = step.primitive.bind(*inputs, **step.primitive.get_bind_params(step.params))
    return outputs if step.primitive.multiple_results else [outputs]


def inner_jaxprs(step: Equation) -> list[Any]:
    values = (item for value in step.params.values() for item in (value if type(value) is tuple else [value]))
    return [value for value in values if hasattr(value, "eqns")]


def steps_of(jaxpr: ClosedJaxpr | Jaxpr) -> Iterator[Equation]:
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
    steps = [x.replace(params={name: rewritten(value, change) for name, value in x.params.items()}) for x in node.eqns]
    return edited(node, lambda jaxpr: jaxpr.replace(eqns=change(steps)))


def as_step(function: Callable, step: Equation) -> Any:
    """An equation that calls the function in place of this one."""
    shapes = [jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype) for variable in step.invars]
    return jax.make_jaxpr(jax.jit(function))(*shapes).eqns[0].replace(invars=step.invars, outvars=step.outvars)


def reads(function: Callable[[Any, Any], object], others: Any, argument: Any) -> bool:
    """Whether anything of the argument can reach the results of `function(others, argument)`."""
    used = dce_jaxpr(_open(precision.dry_run(lambda both: function(*both), (others, argument))), True)[1]
    return any(used[len(used) - len(jax.tree.leaves(argument)) :])


def hoisted(function: Callable[[jax.Array], Any], like: jax.Array) -> Callable[[jax.Array], Any]:
    """In JAX: the same function, with all that does not depend on its argument worked out now.

    XLA leaves such work inside a loop, so a model's basis functions would be computed for every gradient.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(like)
    traced = without_waste(traced)
    moving, steps = {*traced.jaxpr.invars}, (list[Equation](), list[Equation]())
    for step in traced.jaxpr.eqns:
        is_moving = any(not isinstance(x, Literal) and x in moving for x in step.invars)
        moving.update(step.outvars if is_moving else ())
        steps[is_moving].append(step)
    used = [x for step in steps[1] for x in step.invars] + [*traced.jaxpr.outvars]
    made = {x for step in steps[0] for x in step.outvars}
    kept = [*dict.fromkeys(x for x in used if not isinstance(x, Literal) and x in made)]
    values = jaxpr_as_fun(edited(traced, lambda own: own.replace(eqns=steps[0], outvars=kept)))(like)
    rest = jaxpr_as_fun(edited(traced, lambda own: own.replace(eqns=steps[1], invars=[*own.invars, *kept])))
    return lambda argument: jax.tree.unflatten(jax.tree.structure(shapes), rest(argument, *values))
