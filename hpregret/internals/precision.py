"""Running a user's function in float64 without disturbing their own float32 code.

JAX remembers the precision in which it first captured a NumPy array, for as long as any cached trace
holds it. A function that closes over such an array is therefore compiled ahead of time between two
clearings of the caches, and only the executable is kept.
"""

import contextlib
import gc
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from hpregret import devices

_is_isolated = ContextVar("is_isolated", default=False)
# NumPyro has one stack of handlers for all threads, and JAX one set of caches. So one thread at a time reads a model.
ONE_READER = threading.RLock()


def dry_run(function: Callable[[Any], object], data: Any) -> ClosedJaxpr:
    """Trace a function that may fail, and return its jaxpr.

    The error is raised after the trace has ended, since JAX never lets go of the arrays in a failed one.
    """
    outcome = _attempt(function, data)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _attempt(function: Callable[[Any], object], data: Any) -> ClosedJaxpr | Exception:
    errors: list[Exception] = []

    def guarded(data: Any) -> object:
        try:
            return function(data)
        except Exception as error:
            errors.append(_without_frames(error))
            return None

    jaxpr = jax.make_jaxpr(guarded)(jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, _typed(array)), data))
    return errors.pop() if errors else jaxpr


def _without_frames(error: Any) -> Exception:
    """A notebook keeps its last exception, whose frames would hold the arrays too. They stay as text."""
    error.add_note("".join(traceback.format_tb(error.__traceback__)))
    cause, error.__context__ = error.__cause__, None
    error.__cause__ = cause and _without_frames(cause)
    return error.with_traceback(None)


def _typed(array: np.ndarray) -> Any:
    return jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)


def captures_arrays(function: Callable[[Any], object], examples: Iterable[Any]) -> bool:
    """Whether the function holds NumPy arrays, by the first example that it accepts.

    It is traced twice, in the caller's own precision. An array that it makes afresh is not in both traces. If it
    accepts no example the answer is True, and its error is left for the caller's own trace to raise.
    """
    for example in examples:
        if not isinstance(jaxpr := _attempt(function, example), Exception):
            first = list(_constants(jaxpr))
            return bool(first) and not {*map(id, first)}.isdisjoint(map(id, _constants(dry_run(function, example))))
    return True


def _constants(node: Any, is_cached: bool = False) -> Iterator[np.ndarray]:
    # JAX's own scalar literals recur too, and are harmless: those inside a jit, and inlined ones such as 0.
    if isinstance(node, np.ndarray) and (node.ndim or not (is_cached or node == np.trunc(node))):
        yield node
    for item in node if isinstance(node, tuple | list) else ():
        yield from _constants(item, is_cached)
    if hasattr(node, "eqns"):
        yield from _constants(list(getattr(node, "consts", ())), is_cached)
        for step in node.eqns:
            yield from _constants([getattr(variable, "val", None) for variable in step.invars], is_cached)
            yield from _constants(list(step.params.values()), is_cached or step.primitive.name == "jit")


@contextlib.contextmanager
def tracing(isolated: bool) -> Iterator[None]:
    """Inside another isolated block there is nothing more to forget, and forgetting is slow."""
    with ONE_READER:
        is_outermost = isolated and not _is_isolated.get()
        if is_outermost:
            _forget_traces()
        token = _is_isolated.set(isolated or _is_isolated.get())
        try:
            with jax.enable_x64(True):
                yield
        finally:
            _is_isolated.reset(token)
            if is_outermost:
                _forget_traces()


def _forget_traces() -> None:
    jax.clear_caches()
    gc.collect()


def compile_function(function: Callable, isolated: bool, optimise: bool) -> Callable:
    options: Any = devices.FOR_KERNELS if optimise else devices.FOR_KERNELS | {"xla_backend_optimization_level": 0}
    if not isolated:
        return devices.float64_jit(function, compiler_options=options)
    executables: dict[Any, Callable] = {}

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        types = ((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
        key = devices.platform(), devices.is_wide(), structure, *types
        if key not in executables:
            with tracing(isolated):
                executables[key] = jax.jit(function).lower(*arguments).compile(options)
        with jax.enable_x64(True):
            return executables[key](*arguments)

    return call
