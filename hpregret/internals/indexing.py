"""Catching a read outside a table, which JAX answers with the nearest entry.

The model is run twice: as it is, and with an odd value in place of every such read. A round that changes has
used one. A read that the model masks, or that only padding makes, changes nothing.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from numpy.typing import DTypeLike

from hpregret.internals.jaxprs import Equation, as_step, rewritten, steps_of


def reads_tables(jaxpr: ClosedJaxpr) -> bool:
    return any(map(is_unguarded_read, steps_of(jaxpr)))


def rounds_that_stray(function: Callable[[Any], Any], data: Any, wraps: bool) -> jax.Array:
    """`function(data)` gives arrays with a row a round, or one row. Without `wraps`, an index below 0 strays too."""
    jaxpr, arguments = jax.make_jaxpr(function)(data), jax.tree.leaves(data)
    usual, strict = (jaxpr_as_fun(each)(*arguments) for each in (jaxpr, _strict(jaxpr, wraps)))
    moved = (~jnp.isclose(a, b, 1e-9, 1e-12, equal_nan=True) for a, b in zip(usual, strict, strict=True))
    return sum(each.reshape(len(each), -1).any(axis=1) for each in moved) > 0  # type: ignore[return-value]


def is_unguarded_read(step: Equation) -> bool:
    """A read whose author chose `mode="clip"` or a fill value, or that slides a window, means what it does."""
    if step.primitive is lax.dynamic_slice_p:
        sizes = zip(step.params["slice_sizes"], step.invars[0].aval.shape, strict=True)
        return all(size in (1, length) for size, length in sizes)
    if step.primitive is not lax.gather_p:
        return False
    mode, fill, axes = (step.params[name] for name in ("mode", "fill_value", "dimension_numbers"))
    if mode is lax.GatherScatterMode.CLIP:
        # This is what vmap makes of a read at a single index.
        return not axes.collapsed_slice_dims and all(step.params["slice_sizes"][n] == 1 for n in axes.start_index_map)
    return fill is None or not abs(float(fill)) < 2**31 - 1


def _odd(dtype: DTypeLike) -> Any:
    """Finite, so that a mask can multiply it away. As an index, a whole one is outside the next table too."""
    return {"b": True, "i": 101, "u": 101}.get(np.dtype(dtype).kind, 0.3719)


def _strict(jaxpr: ClosedJaxpr, wraps: bool) -> Any:
    def change(steps: list[Any]) -> list[Any]:
        makers = {variable: step for step in steps for variable in step.outvars}
        return [_strict_step(step, makers, wraps) for step in steps]

    return rewritten(jaxpr, change)


def _strict_step(step: Equation, makers: dict[Any, Any], wraps: bool) -> Any:
    if not wraps and (index := _wrapped_index(step, makers)) is not None:
        return step.replace(invars=[step.invars[0], index, index])
    if not is_unguarded_read(step):
        return step
    odd = _odd(step.outvars[0].aval.dtype)
    if step.primitive is lax.gather_p:
        return step.replace(params=step.params | {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": odd})

    def read(table: jax.Array, *starts: jax.Array) -> jax.Array:
        sizes = step.params["slice_sizes"]
        inside = [(n >= 0) & (n + size <= end) for n, size, end in zip(starts, sizes, table.shape, strict=True)]
        return jnp.where(jnp.array(inside).all(), step.primitive.bind(table, *starts, **step.params), odd)

    return as_step(read, step)


def _wrapped_index(step: Equation, makers: dict[Any, Any]) -> Any:
    """If this is `where(i < 0, i + n, i)`, which is how indexing counts from the end, then i."""
    is_choice = step.primitive is lax.select_n_p or step.params.get("name") == "_where"
    if not is_choice or len(step.invars) != 3 or step.outvars[0].aval.dtype.kind != "i":
        return None
    _, moved, index = step.invars if "name" in step.params else (step.invars[n] for n in (0, 2, 1))
    test, move = (None if hasattr(variable, "val") else makers.get(variable) for variable in (step.invars[0], moved))
    is_wrap = getattr(test, "primitive", None) is lax.lt_p and getattr(move, "primitive", None) is lax.add_p
    return index if is_wrap else None
