"""A function as it was when it was traced, for arguments of one shape."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from hpregret.internals import callbacks
from hpregret.internals.jaxprs import edited, fingerprint
from hpregret.internals.staging import staged


def _with_own_constants(node: Any) -> Any:
    """With copies, at every depth, the user's own arrays are free to change, and to be used in float32 again."""
    if type(node) is tuple:
        return tuple(map(_with_own_constants, node))
    if not isinstance(node, ClosedJaxpr | Jaxpr):
        return node

    def change(jaxpr: Jaxpr) -> Jaxpr:
        params = ({name: _with_own_constants(x) for name, x in step.params.items()} for step in jaxpr.eqns)
        return jaxpr.replace(eqns=[step.replace(params=own) for step, own in zip(jaxpr.eqns, params, strict=True)])

    return edited(node, change, lambda x: np.array(x) if isinstance(x, np.ndarray) else x)


class Snapshot:
    def __init__(self, function: Callable, *examples: Any) -> None:
        traced, shapes = jax.make_jaxpr(staged(function), return_shape=True)(*examples)
        self._jaxpr = _with_own_constants(traced)
        self._structure, self._fingerprint = jax.tree.structure(shapes), fingerprint(self._jaxpr)

    @property
    def key(self) -> Hashable:
        """Equal for functions that are known to compute the same."""
        return self if self._fingerprint.has_callbacks else self._fingerprint

    def __call__(self, *arguments: Any) -> Any:
        def run() -> Any:
            return jax.tree.unflatten(self._structure, jaxpr_as_fun(self._jaxpr)(*jax.tree.leaves(arguments)))

        return callbacks.in_float64(run) if self._fingerprint.has_callbacks else run()
