"""Running a user's function in float64 without disturbing their own float32 code.

JAX remembers the precision in which it first captured a NumPy array, for as long as any cached trace
holds it. A function that closes over such an array is therefore compiled ahead of time between two
clearings of the caches, and only the executable is kept.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from hpregret import devices


def captures_arrays(function: Callable, *arguments: Any) -> bool:
    """Whether the function holds NumPy arrays. Traced in the caller's own precision, so it harms nothing."""
    return _holds_arrays(jax.make_jaxpr(function)(*arguments))


def _holds_arrays(node: Any) -> bool:
    if isinstance(node, tuple | list):
        return any(map(_holds_arrays, node))
    if isinstance(node, np.ndarray):
        return node.ndim > 0
    if not hasattr(node, "eqns"):
        return False
    return _holds_arrays(list(getattr(node, "consts", ()))) or any(
        _holds_arrays([*step.params.values(), *(getattr(variable, "val", None) for variable in step.invars)])
        for step in node.eqns
    )


@contextlib.contextmanager
def tracing(isolated: bool) -> Iterator[None]:
    if isolated:
        jax.clear_caches()
    try:
        with jax.enable_x64(True):
            yield
    finally:
        if isolated:
            jax.clear_caches()


def compile_function(function: Callable, isolated: bool, optimise: bool) -> Callable:
    options = None if optimise else {"xla_backend_optimization_level": 0}
    if not isolated:
        return devices.float64_jit(function, compiler_options=options)
    executables: dict[Any, Callable] = {}

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        key = devices.platform(), structure, *((np.shape(leaf), np.result_type(leaf)) for leaf in leaves)
        if key not in executables:
            with tracing(isolated):
                executables[key] = jax.jit(function).lower(*arguments).compile(options)
        with jax.enable_x64(True):
            return executables[key](*arguments)

    return call


def fingerprint(function: Callable, *arguments: Any, isolated: bool) -> str:
    """A hash of what the function computes, the values that it closes over included."""
    with tracing(isolated):
        return hashlib.sha256(jax.jit(function).lower(*arguments).as_text().encode()).hexdigest()
