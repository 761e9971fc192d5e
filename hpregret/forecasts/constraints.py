"""Whether a distribution's parameters are ones that it allows. Compiled code does not check by itself."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints

from hpregret.arithmetic import over_states

_ROUNDING = 1e-12
# Chances typed to a few digits, or held in float32, may miss a sum of 1 by this much.
_TYPED = 1e-6


def sums_to_one(chances: Any) -> Any:
    """Along the last axis, with none below 0."""
    parts = jnp.moveaxis(chances, -1, 0)
    return (over_states(abs(parts)) < 1 + _TYPED) & (over_states(parts) > 1 - _TYPED)


def obeys_constraints(law: dist.Distribution) -> Any:
    """For each distribution of a batch. A limit itself is allowed, such as a rate of 0 or a logit of −∞."""
    obeys: Any = True
    for name, constraint in law.arg_constraints.items():
        value = vars(law).get(name)
        if value is not None and not constraints.is_dependent(constraint):
            obeys &= _allows(constraint, jnp.asarray(value))
    return obeys


def _allows(constraint: Any, value: Any) -> Any:
    if isinstance(constraint, constraints.independent):
        axes = tuple(range(-constraint.reinterpreted_batch_ndims, 0))
        return _allows(constraint.base_constraint, value).all(axis=axes)
    if constraint is constraints.simplex:
        return sums_to_one(value)
    if constraint is not constraints.real and not {"lower_bound", "upper_bound"} & set(dir(constraint)):
        return constraint(value)
    low, high = getattr(constraint, "lower_bound", -jnp.inf), getattr(constraint, "upper_bound", jnp.inf)
    within = (value >= low - _ROUNDING) & (value <= high + _ROUNDING)
    return within & (value == jnp.floor(value)) if constraint.is_discrete else within


def requirements(law: dist.Distribution) -> list[str]:
    """The constraints in words, for a message."""
    found = []
    for name, constraint in law.arg_constraints.items():
        low, high = getattr(constraint, "lower_bound", None), getattr(constraint, "upper_bound", None)
        if constraint is constraints.simplex:
            found.append(f"{name} must sum to 1")
        elif low is not None:
            found.append(
                f"{name} must {f'not be below {low:g}' if high is None else f'lie between {low:g} and {high:g}'}"
            )
    return [f"{type(law).__name__}'s {requirement}" for requirement in found]
