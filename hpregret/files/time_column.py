"""Find a table's times, and settle how they are written. Python's tables and indexes come through here too."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from hpregret.grouping import neighbours
from hpregret.times import Timing, Words, regular_step
from hpregret.times.timeline import refuse_several_series

from .cells import Cells
from .dates import looks_like_dates, read_times
from .sequence_file import Reading
from .spelling import listing, name_key
from .time_formats import CODE_OF

Key = TypeVar("Key")

_WHOLE_TIMES = frozenset({"date", "timestamp", "time", "datetime", "period", "ds", "t"})


def names_a_time(name: object) -> bool:
    key = name_key(str(name))
    return key in _WHOLE_TIMES or CODE_OF.get(key) in ("%Y", "%q", "%m", "%V", "%d", "%j", "%H")


def unnamed_time(columns: Mapping[Key, tuple[str, Sequence[str]]], has_groups: bool, words: Words) -> Key | None:
    """Of some columns, each with its header and first few texts, the one that holds the times.

    Groups that are taken in the wrong order see one another's future, so with groups any doubt is put to the user.
    """
    found = [key for key, column in columns.items() if looks_like_dates(*column)]
    if len(found) > 1:
        found = [key for key in found if not re.search("year|month|week", name_key(columns[key][0]))] or found
    if has_groups:
        found = found or [key for key, (name, _) in columns.items() if names_a_time(name)]
        if len(found) > 1:
            raise ValueError(
                f"Any of the columns {listing(columns[key][0] for key in found)} may say which rows of the groups are"
                f" at one time. Name it with {words.time}, or several as in {words.several_columns}, or give"
                f" {words.no_time} if the rows happened in their own order."
            )
    return found[0] if len(found) == 1 else None


def are_whole_times(name: str, times: np.ndarray, groups: np.ndarray, timing: Timing) -> bool:
    """For times that were not named. Numbers that repeat, as years do in a table of months, are part of a date."""
    if times.dtype.kind == "M":
        return True
    order = np.lexsort((times, groups))
    if not ((np.diff(times[order]) == 0) & (np.diff(groups[order]) == 0)).any():
        return True
    if not groups.any():
        refuse_several_series(times, groups, timing)
        return False
    if name_key(name) not in _WHOLE_TIMES:
        raise ValueError(
            f"{name!r} repeats within a group, so it does not say which rows of the groups are at one time. Name all of"
            f" the date's columns, as in {timing.words.several_columns}, or give {timing.words.no_time} if the rows"
            " happened in their own order."
        )
    return True


def times_in(
    name: str, cells: Cells, groups: np.ndarray, reading: Reading
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Each cell's time, and the habits with which they are written. With None, the times only give the rows' order."""
    readings, words = read_times(name, cells, reading), reading.words
    if (unread := np.isnan(next(iter(readings.values())))).any():
        row = int(unread.argmax())
        form = "like the others" if reading.time_format is None else f"of the form {reading.time_format!r}"
        raise ValueError(
            f"{cells.text_at(row)[:40]!r} at {cells.place(row)} is not a time {form} in {name!r}. Correct or remove"
            f" that row, write every date as YYYY-MM-DD, or {words.format}."
            + f" If those are not the rows' times, give {words.no_time}."
            * (reading.time is None)
        )
    (habits, times), *others = _likely_readings(readings, cells, groups, reading).items()
    return times, None if others else habits


def _likely_readings(readings: dict, cells: Cells, groups: np.ndarray, reading: Reading) -> dict:
    """Of day first and month first, the one that carries on from earlier files, or else that leaves no gaps."""
    dates = [time for time in reading.expected_times if len(readings) > 1 and isinstance(time, np.datetime64)]
    expected = {key: times for key, times in readings.items() if any(t in times for t in dates)}
    if len(readings) == 1 or len(expected) == 1:
        return expected or readings
    one, other = readings.values()
    order, even = np.lexsort((one, groups)), {}
    before, after = (order[positions] for positions in neighbours(groups[order]))
    for key, times in readings.items():
        step = regular_step(times[before], times[after])
        if not len(before) or (step and (step.count(times[before], times[after]) <= 1).all()):
            even[key] = times
    reordered = not np.array_equal(order, np.lexsort((other, groups)))
    has_gaps = not even and not reading.consecutive
    if reordered or has_gaps or (groups.any() and len(even) != 1):
        row = int(np.argmax(one != other))
        changed = "order of the rows" if reordered else "gaps" if has_gaps else "groups' dates"
        raise ValueError(
            f"Dates such as {cells.text_at(row).strip()!r} at {cells.place(row)} could be day-first or month-first,"
            f" which changes the {changed}. Write them as YYYY-MM-DD, or {reading.words.format}, such as %d/%m/%Y."
        )
    return even or readings


def read_moment(text: str, reading: Reading) -> np.datetime64 | None:
    """One date, written as the rows' own are or in a way that leaves no doubt."""
    cells = Cells([text], np.zeros(1, int), lambda _: "since")
    for form in dict.fromkeys([reading.read_as, None]):
        if form is not None and "%" not in form:
            continue
        habits = [habit for habit in reading.habits if habit != "numbers"]
        readings = read_times("", cells, Reading(time_format=form, habits=habits))
        (times, *others) = readings.values()
        if others:
            raise ValueError(f"since is {text!r}, which could be day-first or month-first. Write it as YYYY-MM-DD.")
        if times.dtype.kind == "M" and not np.isnat(times[0]):
            return times[0]
    return None
