"""Checks on arguments. Each error names the argument and what it takes."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np


def whole_number(name: str, value: Any, least: int = 0, most: int | None = None) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most is not None and value > most):
        span = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise ValueError(f"{name} takes a whole number {span}, not {value!r}.")
    return int(value)


def number(name: str, value: Any, takes: str = "a finite number", test: Callable = math.isfinite) -> float:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, Real) or isinstance(value, bool) or not test(value):
        raise ValueError(f"{name} takes {takes}, not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    return number(name, value, "a positive number", lambda x: 0 < x < math.inf)


def fraction(name: str, value: Any) -> float:
    return number(name, value, "a number strictly between 0 and 1", lambda x: 0 < x < 1)


def discount(value: Any) -> float:
    return number("discount", value, "a number above 0 and at most 1", lambda x: 0 < x <= 1)


def finite_array(name: str, value: Any, takes: str, ndim: int | None = None) -> np.ndarray:
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} takes {takes}.") from None
    if array.size == 0 or ndim not in (None, array.ndim):
        raise ValueError(f"{name} takes {takes}, not an array of shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} takes {takes}, with no NaN or infinity.")
    return array


def distributions(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """An array whose last axis holds probabilities, with rounding removed from their sums."""
    takes = f"probabilities of shape {shape}, with rows that sum to 1"
    array = finite_array(name, value, takes)
    if array.shape != shape:
        raise ValueError(f"{name} takes {takes}, not an array of shape {array.shape}.")
    totals = array.sum(axis=-1, keepdims=True)
    if (array < 0).any() or (abs(totals - 1) > 1e-5).any():
        raise ValueError(f"{name} takes {takes} and no negative entry.")
    return array / totals


def instance(name: str, value: Any, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{name} takes something like {example}, not {value!r}.")


class ModelError(ValueError):
    """A model that hpregret cannot read as a forecast of each round from the rounds before it."""


class StaleStateError(ValueError):
    """A saved forecaster kept its state in a way that is no longer used, so it must learn its rounds again."""
