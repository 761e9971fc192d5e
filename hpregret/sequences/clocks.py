"""The times that a pandas index or a column holds. Text and digits are read as those of a file are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import tzinfo
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpregret.files.cells import Cells
from hpregret.files.dates import looks_like_dates
from hpregret.files.sequence_file import Reading
from hpregret.files.time_column import are_whole_times, names_a_time, times_in
from hpregret.files.time_formats import joined_columns
from hpregret.times import PYTHON, Timing

_TIMES = ("datetime64", "datetime", "date", "period", "timedelta64", "timedelta")
_SAMPLE = 20


class Clock(NamedTuple):
    """A time for each row: a number, or a datetime that is in UTC if there is a `zone`."""

    times: np.ndarray
    name: str
    zone: tzinfo | None
    # How times that came as text were written, and whether the user named them.
    reading: Reading

    def timing(self, are_numbers: bool = False) -> Timing:
        return self.reading.timing(_place, are_numbers)._replace(zone=self.zone)


def _place(row: int) -> str:
    return f"position {row}"


def sample_of(values: pd.Index | pd.Series) -> list[str]:
    """The first few, as a file would have them."""
    return [str(value) for value in pd.Index(values[:_SAMPLE]).dropna()]


def holds_times(index: pd.Index) -> bool:
    """Whether it, or one of its levels, is of dates, or of numbers whose name says that they are times."""
    if isinstance(index, pd.MultiIndex):
        return any(holds_times(index.get_level_values(level)) for level in range(index.nlevels))
    if index.dtype.kind in "iuf" and index.name is None:
        return False
    return index.inferred_type in _TIMES or looks_like_dates(str(index.name), sample_of(index))


def split_index(index: pd.Index, has_groups: bool = False) -> tuple[list[pd.Index], list[pd.Index]]:
    """The levels that hold times, and those that hold ids."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    are_times = [holds_times(x) or ((has_groups or len(levels) > 1) and names_a_time(x.name)) for x in levels]
    return [*compress(levels, are_times)], [*compress(levels, np.logical_not(are_times))]


def shared_numbers(index: pd.Index, groups: np.ndarray) -> list[pd.Index]:
    """An index of numbers that groups share, as the row numbers are of several Series that were joined end to end."""
    numbers = index.get_level_values(-1)
    if numbers.dtype.kind not in "iuf" or numbers.is_unique:
        return []
    return [] if pd.DataFrame({"group": groups, "time": numbers}).duplicated().any() else [numbers]


def clock_of(columns: Sequence[pd.Index], groups: np.ndarray, is_named: bool, consecutive: bool) -> Clock | None:
    """From one column, or a date's several. None if they were not named, and are no whole times."""
    name = ",".join("time" if column.name is None else str(column.name) for column in columns)
    reading = Reading(time=name if is_named else None, consecutive=consecutive, words=PYTHON)
    for column in columns:
        if column.hasnans:
            raise ValueError(
                f"{name!r} has no time at position {column.isna().argmax()}. Give every row its time, or give"
                " time=False to take the rows in their own order."
            )
    if len(columns) == 1 and columns[0].inferred_type in _TIMES:
        dates = _as_dates(columns[0])
        times = (dates if dates.tz is None else dates.tz_convert(None)).as_unit("us").to_numpy()
        return Clock(times, name, dates.tz, reading)
    if len(columns) == 1 and columns[0].dtype.kind in "iuf" and not _might_spell_dates(columns[0].to_numpy()):
        times, habits = _as_numbers(columns[0].to_numpy()), tuple[str, ...]()
    else:
        each = [_as_cells(column) for column in columns]
        cells, form = joined_columns([str(x.name) for x in columns], each, PYTHON) if each[1:] else (each[0], None)
        times, shown = times_in(name, cells, groups, replace(reading, time_format=form))
        if shown is None:
            raise ValueError(
                f"Dates such as {cells.texts[0]!r} in {name!r} could be day-first or month-first. To say which,"
                f" {PYTHON.format}, such as %d/%m/%Y."
            )
        reading, habits = replace(reading, read_as=form), shown
    clock = Clock(times, name, None, replace(reading, habits=habits))
    return clock if is_named or are_whole_times(name, times, groups, clock.timing()) else None


def clock_at(time: Any) -> Clock:
    """For a single row."""
    clock = clock_of([pd.Index([time])], np.zeros(1, int), is_named=True, consecutive=True)
    assert clock is not None
    return clock


def refuse_disorder(objects: Mapping[str, Any]) -> None:
    """For rows that are no rounds of a timeline, and are taken as they come."""
    for name, values in objects.items():
        if isinstance(values, pd.Series | pd.DataFrame) and holds_times(values.index):
            clock = clock_of(split_index(values.index)[0], np.zeros(len(values), int), False, True)
            if clock is not None and (falls := clock.times[1:] < clock.times[:-1]).any():
                raise ValueError(
                    f"The index of {name} goes back in time at position {falls.argmax() + 1}, so the past would be"
                    " predicted from the future. Put the rows in order of time, as .sort_index() does."
                )


def _as_dates(index: pd.Index) -> pd.DatetimeIndex:
    if isinstance(index, pd.PeriodIndex) or index.inferred_type == "period":
        return pd.PeriodIndex(index).to_timestamp()
    if index.inferred_type in ("timedelta64", "timedelta"):
        return pd.Timestamp(0) + pd.TimedeltaIndex(index)
    # Python's datetimes may each have an offset of their own.
    return pd.to_datetime(index, utc=index.dtype == object and getattr(index[0], "tzinfo", None) is not None)


def _might_spell_dates(numbers: np.ndarray) -> bool:
    """As 202312 and 20231231 do."""
    return any(1800 * scale <= numbers.min() <= numbers.max() < 2200 * scale for scale in (100, 10_000))


def _as_numbers(numbers: np.ndarray) -> np.ndarray:
    if not np.isfinite(numbers).all():
        raise ValueError(f"The time at position {np.isfinite(numbers).argmin()} is not finite.")
    return numbers.astype(np.int64 if (numbers % 1 == 0).all() else np.float64)


def _as_cells(column: pd.Index) -> Cells:
    codes, found = pd.factorize(column)
    return Cells(found.astype(str).tolist(), codes, _place)
