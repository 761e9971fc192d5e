"""The outcomes that a distribution can give."""

from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from hpregret.forecasts import scalars
from hpregret.forecasts.scalars import unwrapped
from hpregret.internals.jaxprs import is_traced
from hpregret.limits import MAX_STATES
from hpregret.sequences.spaces import Alphabet, Numbers


def space_of(law: dist.Distribution) -> Alphabet | Numbers:
    """The outcomes that can really occur. NumPyro declares every shifted distribution to be over all real numbers."""
    with jax.ensure_compile_time_eval():
        numbers = numbers_of(scalars.read(law))
    declared = declared_space(law)
    return declared if isinstance(declared, Alphabet) and not declared.size <= numbers.high < np.inf else numbers


def numbers_of(scalar: scalars.Scalar) -> Numbers:
    with jax.ensure_compile_time_eval():
        low, high = map(_fixed, scalar.bounds(), (-np.inf, np.inf))
    return Numbers(scalar.whole, low, high, has_atoms=bool(scalar.atoms()))


def declared_space(law: dist.Distribution) -> Alphabet | Numbers:
    support = unwrapped(law).support
    if isinstance(support, type(dist.constraints.boolean)):
        return Alphabet((0, 1))
    low = _fixed(getattr(support, "lower_bound", None), -np.inf)
    high = _fixed(getattr(support, "upper_bound", None), np.inf)
    if support.is_discrete and low == 0 and high < MAX_STATES:
        return Alphabet(tuple(range(int(high) + 1)))
    return Numbers(bool(support.is_discrete), low, high)


def _fixed(bound: Any, otherwise: float) -> float:
    varies = bound is None or is_traced(bound) or np.size(bound) != 1
    return otherwise if varies else np.asarray(bound).item()
