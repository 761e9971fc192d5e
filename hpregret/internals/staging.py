"""Tracing a function once for each shape, into operations whose order is the same in every process.

NumPyro lists a distribution's arrays through a set. So the results of its `scan`, and the operations that reshape them,
come in an order that follows the hash seed, and a kept compilation would serve only processes with the same seed.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun

from hpregret.internals import callbacks, loops, precision
from hpregret.internals.jaxprs import edited, without_waste

_RESHAPING = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "slice", "squeeze", "stage", "transpose"}


def staged(function: Callable) -> Callable:
    """For use inside other traces. The trace is kept in JAX's own cache, which `precision.tracing` knows to clear."""

    @functools.partial(jax.jit, inline=True)
    def replay(*arrays: Any) -> Any:
        structures = []

        def flat(arrays: tuple) -> list[jax.Array]:
            leaves, structure = jax.tree.flatten(function(*arrays))
            structures.append(structure)
            return leaves

        jaxpr = callbacks.with_rules_for_vmap(without_waste(precision.dry_run(flat, arrays)))
        return jax.tree.unflatten(structures[0], jaxpr_as_fun(in_fixed_order(jaxpr))(*jax.tree.leaves(arrays)))

    def call(*arrays: Any) -> Any:
        # Taken first, or a thread could hold this lock while it waits for another's trace of the same function.
        with precision.ONE_READER:
            return replay(*arrays)

    return call


def in_fixed_order(traced: ClosedJaxpr) -> ClosedJaxpr:
    """Arrays are reshaped just before their first use, and a scan gives its rows in the order of their first use."""

    def change(jaxpr: Jaxpr) -> Jaxpr:
        steps = _reshaping_late(jaxpr.eqns, jaxpr.outvars)
        ranks = _first_uses(steps, jaxpr.outvars)
        steps = [_fixed_scan(step, ranks) if step.primitive.name == "scan" else step for step in steps]
        return jaxpr.replace(eqns=_reshaping_late(steps, jaxpr.outvars))

    return edited(traced, change)


def _reshaping_late(steps: list[JaxprEqn], results: list[Var | Literal]) -> list[JaxprEqn]:
    waiting, ordered = {step.outvars[0]: step for step in steps if step.primitive.name in _RESHAPING}, []

    def make(variables: Iterable[Var | Literal]) -> None:
        for variable in variables:
            if not isinstance(variable, Literal) and (step := waiting.pop(variable, None)):
                make(step.invars)
                ordered.append(step)

    for step in steps:
        if step.primitive.name not in _RESHAPING:
            make(step.invars)
            ordered.append(step)
    make(results)
    return ordered


def _first_uses(steps: list[JaxprEqn], results: list[Var | Literal]) -> dict[Var, int]:
    used = [*(variable for step in steps for variable in step.invars), *results]
    return {variable: rank for rank, variable in enumerate(dict.fromkeys(x for x in used if isinstance(x, Var)))}


def _fixed_scan(step: JaxprEqn, ranks: dict[Var, int]) -> JaxprEqn:
    """What the body closes over is put in order too, since it may be used as a result and nowhere else."""

    def by_rank(variables: list[Var], start: int, stop: int, ranks: dict[Var, int]) -> Callable[[list], list]:
        order = sorted(range(start, stop), key=lambda n: ranks.get(variables[n], len(ranks)))
        return lambda items: [*items[:start], *(items[n] for n in order), *items[stop:]]

    fixed, carried = loops.parts_of_scan(step)
    outputs = by_rank(step.outvars, carried, len(step.outvars), ranks)
    body = in_fixed_order(edited(step.params["jaxpr"], lambda own: own.replace(outvars=outputs(own.outvars))))
    inputs = by_rank(body.invars, 0, fixed, _first_uses(body.eqns, body.outvars))
    body = edited(body, lambda own: own.replace(invars=inputs(own.invars)))
    return step.replace(invars=inputs(step.invars), outvars=outputs(step.outvars), params=step.params | {"jaxpr": body})
