"""The programs of hpregret's own models, which need no checks. All their parameters are Dirichlet rows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpregret.adapter.inspection import PROBE_LENGTH, example_of
from hpregret.adapter.model import Findings, ModelProgram
from hpregret.adapter.stepping import sliding_by_round
from hpregret.internals import precision


class _DirichletProgram(ModelProgram):
    concentration: float

    def fits(self, length: int) -> bool:
        return True

    def draw_each(self, count: int, rngs: Sequence[np.random.Generator], key: Callable | None = None) -> np.ndarray:
        """In NumPy, since JAX's sampler of gammas is slow to compile."""
        return np.stack([np.hstack([self._rows(rng, count, shape) for shape in self.shapes.values()]) for rng in rngs])

    def _rows(self, rng: np.random.Generator, count: int, shape: tuple[int, ...]) -> np.ndarray:
        """Each piece of the stick over the mean of those after it. Gammas are kept as logs, lest they underflow."""
        size = count, *shape
        logs = np.log(rng.gamma(self.concentration + 1, size=size)) - rng.exponential(size=size) / self.concentration
        later = np.logaddexp.accumulate(logs[..., :0:-1], axis=-1) - np.log(np.arange(1, shape[-1]))
        return (logs[..., :-1] - later[..., ::-1]).reshape(count, -1)


@functools.lru_cache(maxsize=32)
def trusted_model(family: Any, local: bool, **inputs: type) -> ModelProgram:
    """For a model that takes symbols, and inputs of the given types."""
    example = example_of(PROBE_LENGTH, np.int64, {name: np.zeros(1, dtype) for name, dtype in inputs.items()})
    with precision.tracing(isolated=False):
        program = _DirichletProgram(lambda y, given: family(y, **given), example, local=local)
    program.concentration = family.concentration
    program.adopt(Findings(sliding=None if local else sliding_by_round(program)))
    return program
