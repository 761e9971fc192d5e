"""What ArviZ expects beside the parameters: the deterministic sites, and each round's log-likelihood."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hpregret.adapter.program import Program
from hpregret.batching import over_points
from hpregret.processes.target import Target
from hpregret.sequences.arrays import Arrays

_MOST_CELLS = 2**27


def derived_draws(target: Target, draws: Arrays) -> tuple[Arrays, Arrays]:
    """For parameters with leading axes (chain, draw). Both are empty if they would hold over 2²⁷ numbers."""
    program, rows = target.program, target.tape.rows()
    shape = next((values.shape[:2] for values in draws.values()), ())
    if not shape or not target.length or np.prod(shape) * target.length > _MOST_CELLS:
        return {}, {}
    pooled = {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.items()}
    found = program.compiled(_derived, optimise=False)(pooled, target.data())
    sites, scores = jax.tree.map(lambda values: np.asarray(values).reshape(*shape, *values.shape[1:]), found)
    return sites, {
        program.observed: scores[..., rows["learned"] & rows["made"]]
    } if program.observed and not target.inexactness else {}


def _derived(program: Program, parameters: Arrays, data: Arrays) -> Any:
    def at(one: Arrays) -> Any:
        return program.derived(one, data), jnp.zeros(1) if "is_estimated" in data else program.conditionals(one, data)[
            0
        ]

    return over_points(at, parameters, len(jax.tree.leaves(data)[0]))
