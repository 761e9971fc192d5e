"""What an outcome can be: one of a list of labels, a count, a real number, or a vector of numbers."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hpregret import checks
from hpregret.display import brief
from hpregret.limits import MAX_STATES
from hpregret.sequences.libraries import as_pandas

Shape = tuple[int, ...]

MISSING = -1
_UNKNOWN_LABEL = -2
_VECTORS = "For vector outcomes, write a NumPyro model of them."


def plain(label: Any) -> Any:
    """A NumPy or JAX scalar as the Python value that it stands for."""
    return label.item() if getattr(label, "shape", None) == () else label


def is_missing(value: Any) -> bool:
    return value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value)


def as_column(name: str, values: Any) -> Any:
    """A list, string, array or Series as one dimension that pandas can factorise."""
    if isinstance(values := as_pandas(values), pd.Series | pd.Index):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    if hasattr(values, "shape"):
        if len(values.shape) != 1:
            raise ValueError(f"{name} takes one value a round, not an array of shape {tuple(values.shape)}. {_VECTORS}")
        return np.asarray(values)
    if not isinstance(values, Iterable) or isinstance(values, set | frozenset | dict):
        raise ValueError(f"{name} takes a list, an array or a pandas Series, not {values!r}.")
    return np.fromiter(map(plain, values), dtype=object)


def as_outcomes(y: Any) -> tuple[Any, Shape]:
    """A column, or a table of vectors; and the shape of one round as it was given. A vector of one is a scalar."""
    if getattr(y, "ndim", 1) < 2:
        column = as_column("y", y)
        rows = (row for row in (column if column.dtype == object else ()) if not is_missing(row))
        first = next(rows, None)
        shape = (len(first),) if isinstance(first, list | tuple | np.ndarray | pd.Series) else ()
        if shape == (1,) and not isinstance(first, tuple):
            column = as_column("y", [row if is_missing(row) else plain(np.ravel(row)[0]) for row in column])
        return column, shape
    shape = tuple(size for size in y.shape[1:] if size != 1) or (1,)
    if len(shape) > 1:
        raise ValueError(f"y takes a number or a vector for each round, not an array of shape {tuple(y.shape)}.")
    if shape == (1,):
        return as_column("y", y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y.reshape(-1)), shape
    return y if isinstance(y, pd.DataFrame) else y.reshape(-1, *shape), shape


def factorize(name: str, column: Any) -> tuple[np.ndarray, list[Any]]:
    try:
        codes, found = pd.factorize(column)
    except TypeError:
        raise ValueError(f"{name} takes one label a round. {_VECTORS}") from None
    return codes, [plain(label) for label in found]


@dataclass(frozen=True)
class Alphabet:
    """A finite list of labels. A label's code is its position, and a missing outcome's is -1."""

    labels: tuple[Any, ...]
    measure = "probability"
    whole = True

    @classmethod
    def of(cls, states: Any, name: str = "states") -> "Alphabet":
        """From a count, for the symbols 0..S-1, or from a list of labels."""
        if not isinstance(plain(states), Iterable):
            return cls(tuple(range(checks.whole_number(name, plain(states), 1, MAX_STATES))))
        labels = tuple(as_column(name, states).tolist())
        if not 1 <= len(labels) <= MAX_STATES:
            raise ValueError(f"{name} takes from 1 to {MAX_STATES:,} labels, not {len(labels):,}.")
        if any(is_missing(label) or not isinstance(label, Hashable) for label in labels):
            raise ValueError(f"{name} takes labels such as strings or numbers; None and NaN mean missing.")
        if len(set(labels)) < len(labels):
            raise ValueError(f"{name} lists {max(labels, key=labels.count)!r} more than once.")
        return cls(labels)

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def usual_values(self) -> tuple[float, float]:
        return 0, self.size - 1

    @cached_property
    def codes(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.labels)}

    @cached_property
    def is_range(self) -> bool:
        return self.labels == tuple(range(self.size))

    def agrees_with(self, other: "Alphabet") -> bool:
        """Whether a code means the same in both. Bare codes 0..S-1 go with any labels but their own, reordered."""
        if set(self.labels) == set(other.labels):
            return self == other
        return self.size == other.size and (self.is_range or other.is_range)

    @property
    def is_numeric(self) -> bool:
        return all(isinstance(label, Real) for label in self.labels)

    @cached_property
    def values(self) -> np.ndarray:
        """The labels as numbers, for means, quantiles and losses on a scale."""
        if not self.is_numeric:
            raise ValueError(f"This needs outcomes that are numbers, and the states are {brief(self.labels)}.")
        return np.array(self.labels, dtype=np.float64)

    def encode(self, y: Any, name: str = "y") -> np.ndarray:
        column = as_column(name, y)
        are_codes = self.is_range and isinstance(column, np.ndarray) and column.dtype.kind in "iub"
        if are_codes and len(column) and column.min() >= 0 and column.max() < self.size:
            return column.astype(np.int32)
        positions, found = factorize(name, column)
        known = [self.codes.get(label, _UNKNOWN_LABEL) for label in found]
        if _UNKNOWN_LABEL in known:
            first = known.index(_UNKNOWN_LABEL)
            raise self._refusal(found[first], name, int(np.argmax(positions == first)))
        return np.array([*known, MISSING], dtype=np.int32)[positions]

    def encode_one(self, outcome: Any, position: int) -> np.ndarray:
        outcome = plain(outcome) if isinstance(outcome, Hashable) else as_outcomes([outcome])[0][0]
        code = self.codes.get(outcome) if isinstance(outcome, Hashable) else None
        if code is None and not is_missing(outcome):
            raise self._refusal(outcome, "the outcome", position)
        return np.array([MISSING if code is None else code], dtype=np.int32)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Labels for codes. Where one is missing: NaN among numbers, otherwise None."""
        has_gaps = len(codes) > 0 and codes.min() < 0
        if not self.is_numeric:
            return np.fromiter((*self.labels, None), dtype=object)[codes]
        if has_gaps:
            return np.array([*self.labels, np.nan])[codes]
        return codes.astype(np.int64, copy=False) if self.is_range else np.array(self.labels)[codes]

    def __str__(self) -> str:
        return f"the states {brief(self.labels)}"

    def _refusal(self, label: Any, name: str, position: int) -> ValueError:
        states = ", ".join(map(repr, self.labels[:12])) + (", …" if self.size > 12 else "")
        return ValueError(f"{name} has {label!r} at position {position}, which is not among the states: {states}.")


@dataclass(frozen=True)
class Numbers:
    """Counts or real values. They are their own codes, and a missing one is NaN."""

    whole: bool
    low: float = -np.inf
    high: float = np.inf
    # Whether some real values have a probability of their own, as 0 has in a hurdle model.
    has_atoms: bool = False

    @property
    def usual_values(self) -> tuple[float, float]:
        """Two possible outcomes. The first stands in where there is no outcome."""
        low, high = self.low, self.high
        if self.whole:
            return np.clip(0, low, high), np.clip(np.clip(0, low, high) + 3, low, high)
        if np.isfinite(high):
            width = high - low if np.isfinite(low) else 3
            return high - width * 2 / 3, high - width / 3
        return (low + 1, low + 2) if np.isfinite(low) else (0.0, 1.0)

    @property
    def measure(self) -> str:
        """What a log score is the log of. Scores can be compared or mixed only if this is the same."""
        return "probability" if self.whole else "density with atoms" if self.has_atoms else "density"

    def encode(self, y: Any, name: str = "y", first: int = 0) -> np.ndarray:
        column = pd.Series(as_column(name, y))
        values = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, copy=True, na_value=np.nan)
        fits = np.isfinite(values) & (self.low <= values) & (values <= self.high)
        if self.whole:
            fits &= values == np.floor(values)
        wrong = np.flatnonzero(~fits & column.notna().to_numpy())
        if len(wrong):
            raise ValueError(
                f"{name} has {plain(column.iloc[wrong[0]])!r} at position {first + wrong[0]}, "
                f"but the model's outcomes are {self}."
            )
        return values

    def encode_one(self, outcome: Any, position: int) -> np.ndarray:
        return (
            np.full(1, np.nan) if outcome is None else self.encode(as_outcomes([outcome])[0], "the outcome", position)
        )

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return codes

    def __str__(self) -> str:
        low = f" from {self.low:g}" if self.low > -np.inf else ""
        high = f" up to {self.high:g}" if self.high < np.inf else ""
        atoms = ", some with a probability of their own" if self.has_atoms else ""
        return ("whole numbers" if self.whole else "finite numbers") + low + high + atoms


@dataclass(frozen=True)
class Vectors:
    """Rows of numbers. Any of a row's components may be missing, and is then NaN."""

    size: int
    each: Numbers

    @property
    def usual_values(self) -> tuple[float, float]:
        return self.each.usual_values

    @property
    def whole(self) -> bool:
        return self.each.whole

    @property
    def measure(self) -> str:
        return f"{self.each.measure} of {self.size} components"

    def encode(self, y: Any, name: str = "y", first: int = 0) -> np.ndarray:
        if getattr(y, "ndim", 1) < 2 or np.ma.isMaskedArray(y):
            y = [[None] * self.size if is_missing(plain(row)) else row for row in getattr(y, "tolist", lambda: y)()]
        shapes = [np.shape(row) for row in y] if isinstance(y, list) else [y.shape[1:]]
        for position, shape in enumerate(shapes, start=first):
            if shape != (self.size,):
                raise ValueError(f"{name} has shape {shape} at position {position}, but the outcomes are {self}.")
        table = y if isinstance(y, pd.DataFrame) else pd.DataFrame(np.array(y, object if isinstance(y, list) else None))
        columns = (self.each.encode(values, f"{name}, in column {label!r},", first) for label, values in table.items())
        return np.stack([*columns], axis=1)

    def encode_one(self, outcome: Any, position: int) -> np.ndarray:
        return self.encode([outcome], "the outcome", position)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return codes

    def __str__(self) -> str:
        return f"vectors of {self.size} {self.each}"


Space = Alphabet | Numbers | Vectors


def shape_of(space: Space) -> Shape:
    return (space.size,) if isinstance(space, Vectors) else ()
