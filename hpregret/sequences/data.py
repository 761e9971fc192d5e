"""A call's outcomes, groups, covariates and times: taken out of any table, paired by label, and put on a timeline."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpregret import checks
from hpregret.files.sequence_file import Reading
from hpregret.sequences.alignment import aligned, is_default
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.clocks import Clock, clock_of, holds_times, shared_numbers, split_index
from hpregret.sequences.libraries import as_pandas
from hpregret.sequences.rounds import Encoder, Rounds, numbered_groups
from hpregret.sequences.spaces import Shape, as_outcomes
from hpregret.sequences.tables import Named
from hpregret.times import Timeline, lay_out_times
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
    name: Any = None
    # The columns that the groups were made from, and the frequency of times that came as periods.
    ids: list[Any] = field(default_factory=list)
    time_frequency: Any = None

    @property
    def group_names(self) -> list[Any]:
        names = [getattr(own, "name", None) for own in self.ids]
        return [f"group{number or ''}" if name is None else name for number, name in enumerate(names)]

    @property
    def time_name(self) -> Any:
        return "time" if self.clock is None or self.clock.name is None else self.clock.name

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
    named = Named(as_pandas(y), column)
    y, covariates = named.outcomes(), named.covariates(as_pandas(covariates))
    inputs = dict(covariates.items()) if isinstance(covariates, Mapping | pd.DataFrame) else {}
    parts = [] if time is False else named.parts(time, "time")

    # Each goes by the name that a message would call it.
    keys = {f"covariate {name!r}": name for name in inputs}
    times = {"time" if len(parts) == 1 else f"time[{number}]": part for number, part in enumerate(parts)}
    every = {"y": y, "groups": _as_one(ids := named.parts(groups, "groups"))} | others | times
    every |= {key: inputs[name] for key, name in keys.items()}
    every = aligned({key: as_pandas(values) for key, values in every.items()}, "y")

    outcomes, shape = as_outcomes(y)
    index = y.index if isinstance(y, pd.Series | pd.DataFrame) else pd.RangeIndex(len(outcomes))
    covariates = {name: every[key] for key, name in keys.items()} if inputs else covariates
    data = Data(outcomes, shape, index, every["groups"], covariates, {name: every[name] for name in others}, **laid_out)
    data.name = y.name if isinstance(y, pd.Series) else None
    data.ids = ids if len(ids) != 1 else [every["groups"]]
    if time is False or not len(data):
        return data
    if is_default(index):
        labelled = (x.index for x in every.values() if isinstance(x, pd.Series | pd.DataFrame) and len(x) == len(data))
        index = next(filter(holds_times, labelled), index)
    return _with_clock(data, [_as_times(every[key], len(data)) for key in times], index, named, consecutive)


def _with_clock(data: Data, given: list[pd.Index], index: pd.Index, named: Named, consecutive: bool) -> Data:
    """The times are those `given`, or else those of the index, or else those of the table."""
    if not given and named.column is None and is_default(index):
        return data
    levels, ids = split_index(index, has_groups=data.groups is not None)
    groups, codes = _as_one(ids) if levels and data.groups is None else data.groups, np.zeros(len(data), int)
    if groups is not None:
        # Numbered once, which is slow for many rows of text.
        codes, labels = numbered_groups(groups, len(data))
        groups = pd.Categorical.from_codes(codes, pd.Index(labels, object, tupleize_cols=False))
    columns = given or levels or named.unnamed_time(bool(codes.any())) or shared_numbers(index, codes)
    clock = clock_of(columns, codes, bool(given), consecutive) if columns else None
    data = replace(data, groups=groups, ids=data.ids or (ids if groups is not None else []))
    frequency = columns[0].freq if len(columns) == 1 and isinstance(columns[0], pd.PeriodIndex) else None
    return data if clock is None else replace(data, clock=clock, reading=clock.reading, time_frequency=frequency)


def _as_one(ids: list[Any]) -> Any:
    """Several columns of ids make one of tuples."""
    if len(ids) < 2:
        return next(iter(ids), None)
    return pd.Series(pd.MultiIndex.from_arrays(ids).to_flat_index(), getattr(ids[0], "index", None))


def _as_times(values: Any, length: int) -> pd.Index:
    if isinstance(values, str) or np.ndim(values) != 1 or len(values) != length:
        raise ValueError(
            f"time takes a time for each of the {length:,} rows, or with a table and column=, a column's name."
        )
    return pd.Index(values if isinstance(values, pd.Series | pd.Index | list) else np.asarray(values))
