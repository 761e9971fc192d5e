"""From arguments that name a table's columns, or an index's levels, to those columns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from hpregret.display import brief
from hpregret.files.time_column import unnamed_time
from hpregret.sequences.clocks import sample_of
from hpregret.times import PYTHON

_MOST_NAMES = 8


@dataclass
class Named:
    """`y` as the user gave it. It is a long table if `column` names its outcomes."""

    y: Any
    column: Any

    def __post_init__(self) -> None:
        if self.column is not None and not isinstance(self.y, pd.DataFrame):
            raise ValueError("column names a table's outcomes, so y takes a DataFrame of pandas, polars or Arrow.")
        self._columns = [] if self.column is None else list(self.y.columns)
        levels = self.y.index.names if isinstance(self.y, pd.Series | pd.DataFrame) else ()
        self._names = self._columns + [name for name in levels if name is not None and name not in self._columns]
        self._claimed: list[Any] = []

    def outcomes(self) -> Any:
        if isinstance(self.column, list):
            return pd.concat([self._taken(name, "column") for name in self.column], axis=1)
        return self.y if self.column is None else self._taken(self.column, "column")

    def parts(self, argument: Any, purpose: str) -> list[Any]:
        """The columns that an argument names; or the argument itself, if it holds values."""
        names = [argument] if _is_name(argument) else argument
        if isinstance(names, list) and 0 < len(names) <= _MOST_NAMES and all(map(_is_name, names)):
            is_too_short = self.column is not None and (names is not argument or len(names) != len(self.y))
            if is_too_short or all(name in self._names for name in names):
                self._claimed += names
                return [self._taken(name, purpose) for name in names]
            if isinstance(self.y, pd.DataFrame) and _is_name(argument) and argument in self.y:
                raise ValueError(f"y is a table, so name its outcomes with column=, one of {brief(list(self.y))}.")
        return [] if argument is None else [argument]

    def covariates(self, argument: Any) -> Any:
        if self.column is None or not (_is_name(argument) or isinstance(argument, list | tuple)):
            return argument
        return {name: self._taken(name, "covariates") for name in ([argument] if _is_name(argument) else argument)}

    def unnamed_time(self, has_groups: bool) -> list[pd.Index]:
        """The table's one column of times, if it has one."""
        claimed = self._claimed + (self.column if isinstance(self.column, list) else [self.column])
        rest = {n: (str(x), sample_of(self.y.iloc[:, n])) for n, x in enumerate(self._columns) if x not in claimed}
        found = unnamed_time(rest, has_groups, PYTHON)
        return [] if found is None else [pd.Index(self.y.iloc[:, found])]

    def _taken(self, name: Any, purpose: str) -> pd.Series:
        if self._names.count(name) != 1:
            problem = "several columns" if name in self._names else "no column"
            raise ValueError(f"The table has {problem} {name!r} for {purpose}. Its columns are {brief(self._names)}.")
        return self.y[name] if name in self._columns else self.y.index.get_level_values(name).to_series(self.y.index)


def _is_name(value: Any) -> bool:
    return isinstance(value, str | int) and not isinstance(value, bool)
