"""Running a model that calls back into Python with `jax.pure_callback`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

from hpregret.internals.jaxprs import Equation, as_step, is_traced, rewritten, steps_of


def in_float64(function: Callable[[], Any]) -> Any:
    """The function's results. A callback runs in one of XLA's threads, where JAX cuts every array to 32 bits.

    So wider numbers cross in 32-bit words. Those have no gradient, so the function must have taken any that it needs.
    """
    found: list[Any] = []

    def traced_results() -> list[Array]:
        found.extend(jax.tree.flatten(function()))
        return [leaf for leaf in found[0] if is_traced(leaf)]

    jaxpr = _with_callbacks(jax.make_jaxpr(traced_results)(), _in_words)
    results, (leaves, structure) = iter(jaxpr_as_fun(jaxpr)()), found
    return jax.tree.unflatten(structure, [next(results) if is_traced(x) else x for x in leaves])


def with_rules_for_vmap(jaxpr: ClosedJaxpr) -> ClosedJaxpr:
    """Under `vmap`, a callback that names no other way is called for each member in turn."""

    def change(step: JaxprEqn) -> JaxprEqn:
        return step.replace(params=step.params | {"vmap_method": step.params["vmap_method"] or "sequential"})

    return _with_callbacks(jaxpr, change) if any(map(_is_callback, steps_of(jaxpr))) else jaxpr


def _is_callback(step: JaxprEqn) -> bool:
    return step.primitive.name == "pure_callback"


def _with_callbacks(jaxpr: ClosedJaxpr, change: Callable[[JaxprEqn], JaxprEqn]) -> ClosedJaxpr:
    return rewritten(jaxpr, lambda steps: [change(x) if _is_callback(x) else x for x in steps])


def _is_wide(like: Any) -> bool:
    return like.dtype.itemsize == 8 and like.dtype.kind != "c"


def _in_words(step: Equation) -> Any:
    given, wanted = ([variable.aval for variable in variables] for variables in (step.invars, step.outvars))

    def on_host(*words: Any) -> list[np.ndarray]:
        arrays = [np.array(x).view(like.dtype).reshape(like.shape) for x, like in zip(words, given, strict=True)]
        with jax.enable_x64(True):
            results = step.params["callback"](*map(jax.device_put, arrays))
            results = [np.array(x, like.dtype) for x, like in zip(results, wanted, strict=True)]
        return [x[..., None].copy().view(np.uint32) if _is_wide(x) else x for x in results]

    def call(*arrays: Array) -> Sequence[Array]:
        words = [lax.bitcast_convert_type(x, jnp.uint32) if _is_wide(x) else x for x in arrays]
        shapes = [
            jax.ShapeDtypeStruct(*(((*x.shape, 2), np.uint32) if _is_wide(x) else (x.shape, x.dtype))) for x in wanted
        ]
        results = zip(jax.pure_callback(on_host, shapes, *words), wanted, strict=True)
        return [lax.bitcast_convert_type(x, like.dtype) if _is_wide(like) else x for x, like in results]

    return as_step(call, step)
