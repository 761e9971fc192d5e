"""A call's outcomes, groups, covariates and times: taken out of any table, paired by label, and put on a timeline."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpregret import checks
from hpregret.display import brief
from hpregret.files.sequence_file import Reading
from hpregret.files.time_column import unnamed_time
from hpregret.sequences.alignment import aligned, is_default
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.clocks import Clock, clock_of, holds_times, sample_of, split_index
from hpregret.sequences.libraries import as_pandas
from hpregret.sequences.rounds import Encoder, Rounds, numbered_groups
from hpregret.sequences.spaces import Shape, as_outcomes
from hpregret.times import PYTHON, Timeline, lay_out_times
from hpregret.times.timeline import ranks_of


class LaidOut(NamedTuple):
    """What the command line gives as `time`, having laid out its file's rows already."""

    timeline: Timeline | None
    reading: Reading


@dataclass
class Data:
    """With its rows in the caller's order, whose labels are in `index`."""

    outcomes: Any
    shape: Shape
    index: pd.Index
    groups: Any
    covariates: Any
    # Arrays that go with the rows, such as another tool's forecasts.
    others: dict[str, Any] = field(default_factory=dict)
    clock: Clock | None = None
    timeline: Timeline | None = None
    # How dates that came as text were written.
    reading: Reading = field(default_factory=Reading)

    def __len__(self) -> int:
        return len(self.outcomes)

    def encoded(self, encoder: Encoder, inputs: Arrays, first: int = 0) -> Rounds:
        """In the caller's order. New groups are numbered in order of time, so that the rows' order decides nothing."""
        times = self.clock.times if self.clock else self.timeline and self.timeline.times[self.timeline.rows.argsort()]
        if times is not None and self.groups is not None:
            codes, labels = numbered_groups(self.groups, len(self))
            starts = pd.Series(times).groupby(codes).min().to_numpy()
            for number in np.lexsort((ranks_of(labels), starts)):
                encoder.group_number(labels[number])
        return encoder.encode(self.outcomes, self.groups, inputs, first)

    def laid_out(self, are_numbers: bool) -> Timeline | None:
        if self.clock is None:
            return self.timeline
        codes, labels = (
            (np.zeros(len(self), int), [None]) if self.groups is None else numbered_groups(self.groups, len(self))
        )
        return lay_out_times(self.clock.times, ranks_of(labels)[codes], self.clock.timing(are_numbers))


def data_of(y: Any, groups: Any, covariates: Any, column: Any, time: Any, consecutive: bool, **others: Any) -> Data:
    """From the arguments of `predict`."""
    checks.instance("consecutive", consecutive, bool | np.bool_, "True")  # type: ignore[arg-type]
    laid_out, time = (time._asdict(), False) if isinstance(time, LaidOut) else ({}, time)
    y, groups, time, covariates = map(as_pandas, (y, groups, time, covariates))
    table = y if isinstance(y, pd.DataFrame) and column is not None else None
    if table is None and column is not None:
        raise ValueError("column names a table's outcomes, so y takes a DataFrame of pandas, polars or Arrow.")
    is_named, claimed = time is not None, [x for x in (column, groups) if isinstance(x, Hashable)]
    if isinstance(y, pd.Series | pd.DataFrame):
        if table is None and isinstance(y, pd.DataFrame) and any(_is_name(x) and x in y for x in (groups, time)):
            raise ValueError(f"y is a table, so name its outcomes with column=, one of {brief(list(y.columns))}.")
        y, groups, covariates, time = _by_name(y, column, groups, covariates, time)
    parts = time if isinstance(time, _Columns) else [] if time is None or time is False else [time]

    inputs = dict(covariates.items()) if isinstance(covariates, Mapping | pd.DataFrame) else {}
    names = {f"covariate {name!r}": name for name in inputs}
    every = {"y": y, "groups": groups} | others | {key: inputs[name] for key, name in names.items()}
    every |= {"time" + "*" * number: part for number, part in enumerate(parts)}
    every = aligned({name: as_pandas(values) for name, values in every.items()}, "y")
    outcomes, shape = as_outcomes(y)
    data = Data(
        outcomes,
        shape,
        y.index if isinstance(y, pd.Series | pd.DataFrame) else pd.RangeIndex(len(outcomes)),
        every["groups"],
        {name: every[key] for key, name in names.items()} if inputs else covariates,
        {name: every[name] for name in others},
        **laid_out,
    )
    if time is False or not len(data):
        return data

    columns = [_as_times(every["time" + "*" * number], len(data)) for number in range(len(parts))]
    index = data.index
    if is_default(index):
        labelled = (x.index for x in every.values() if isinstance(x, pd.Series | pd.DataFrame) and len(x) == len(data))
        index = next(filter(holds_times, labelled), index)
    if not columns and table is None and is_default(index):
        return data
    codes = None if data.groups is None else numbered_groups(data.groups, len(data))[0]
    levels, ids = split_index(index, codes)
    if levels and ids and not columns and data.groups is None:
        data.groups = ids[0] if len(ids) == 1 else pd.MultiIndex.from_arrays(ids).to_flat_index()
        codes = numbered_groups(data.groups, len(data))[0]
    if not columns and not levels and table is not None:
        rest = {n: (str(name), sample_of(own)) for n, (name, own) in enumerate(table.items()) if name not in claimed}
        found = unnamed_time(rest, codes is not None and bool(codes.any()), PYTHON)
        levels = [] if found is None else [pd.Index(table.iloc[:, found])]
    if not (columns := columns or levels):
        return data
    codes = np.zeros(len(data), int) if codes is None else codes
    clock = clock_of(columns, codes, is_named, consecutive)
    return data if clock is None else replace(data, clock=clock, reading=clock.reading)


class _Columns(list):
    """The several columns of a date."""


def _is_name(value: Any) -> bool:
    return isinstance(value, str | int) and not isinstance(value, bool)


def _by_name(y: pd.Series | pd.DataFrame, column: Any, groups: Any, covariates: Any, time: Any) -> tuple[Any, ...]:
    """The arguments, with a table's columns, or an index's levels, in place of their names."""
    names = [*(y.columns if column is not None else ()), *(name for name in y.index.names if name is not None)]

    def taken(name: Any, purpose: str) -> pd.Series:
        if names.count(name) != 1 and not (name in y.index.names and name in names):
            problem = "several columns" if name in names else "no column"
            raise ValueError(f"The table has {problem} {name!r} for {purpose}. Its columns are {brief(names)}.")
        is_column = column is not None and name in y.columns
        return y[name] if is_column else y.index.get_level_values(name).to_series(y.index)

    def listed(value: Any) -> list[Any]:
        """The names that an argument gives, if it gives names and not values."""
        own = [value] if _is_name(value) else value if isinstance(value, list) and all(map(_is_name, value[:9])) else []
        is_short = column is not None and (len(own) != len(y) or own is not value)
        return own if is_short or (len(own) < 9 and all(name in names for name in own)) else []

    if ids := [taken(name, "groups") for name in listed(groups)]:
        groups = ids[0] if len(ids) == 1 else pd.Series(pd.MultiIndex.from_arrays(ids).to_flat_index(), y.index)
    if parts := [taken(name, "time") for name in listed(time)]:
        time = _Columns(parts)
    if column is None:
        return y, groups, covariates, time
    if _is_name(covariates) or isinstance(covariates, list | tuple):
        covariates = {
            name: taken(name, "covariates") for name in ([covariates] if _is_name(covariates) else covariates)
        }
    if isinstance(column, list):
        return pd.concat([taken(name, "column") for name in column], axis=1), groups, covariates, time
    return taken(column, "column"), groups, covariates, time


def _as_times(values: Any, length: int) -> pd.Index:
    if isinstance(values, str) or np.ndim(values) != 1 or len(values) != length:
        raise ValueError(
            f"time takes a time for each of the {length:,} rows, or with a table and column=, a column's name."
        )
    return pd.Index(values if isinstance(values, pd.Series | pd.Index | list) else np.asarray(values))
