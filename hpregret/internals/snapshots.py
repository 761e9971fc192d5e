"""A function as it was when it was traced, for arguments of one shape."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from hpregret.internals import callbacks
from hpregret.internals.jaxprs import fingerprint
from hpregret.internals.staging import staged


class Snapshot:
    def __init__(self, function: Callable, *examples: Any) -> None:
        traced, shapes = jax.make_jaxpr(staged(function), return_shape=True)(*examples)
        # With copies of its constants, the user's own arrays are free to be used in float32 again.
        self._jaxpr = ClosedJaxpr(
            traced.jaxpr, [np.array(x) if isinstance(x, np.ndarray) else x for x in traced.consts]
        )
        self._structure, self._fingerprint = jax.tree.structure(shapes), fingerprint(self._jaxpr)

    @property
    def key(self) -> Hashable:
        """Equal for functions that are known to compute the same."""
        return self if self._fingerprint.has_callbacks else self._fingerprint

    def __call__(self, *arguments: Any) -> Any:
        def run() -> Any:
            return jax.tree.unflatten(self._structure, jaxpr_as_fun(self._jaxpr)(*jax.tree.leaves(arguments)))

        return callbacks.in_float64(run) if self._fingerprint.has_callbacks else run()
