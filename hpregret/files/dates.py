"""Read a column of times, keeping every reading that its spelling allows."""

import re
import warnings
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from hpregret.times.steps import DAY, keeps_local_time

from . import weeks
from .cells import Cells
from .numerals import number_or_nan, read_numbers, with_decimal_points
from .sequence_file import Reading
from .spelling import NUMBER, clean_label, clean_text, is_missing, name_key
from .time_formats import MONTH_NAME, read_by_format

# Columns with these names hold times, even if they are plain numbers.
NUMBERED_TIMES = ("year", "date", "timestamp", "yyyymm", "yyyymmdd")

_YEAR_FIRST = re.compile(r"\d{4}([-/]\d\d?(?![\d.])|\.\d\d?\.\d|[- ]?W\d|\d{4}[T ]\d)")
# 2023M01, 2021 Q1 and Q1 2021.
_PART_OF_YEAR = re.compile(r"(?:(\d{4})[-/ ]?)?(Q[1-4]|M(?:0?[1-9]|1[0-2]))(?(1)|[-/ ](\d{4}))", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?:,?[ T](.+))?")
_MONTH_AND_YEAR = re.compile(r"(\d\d?)/(\d{4})")
_NAMED_MONTH = re.compile(rf"(?=.*\b{MONTH_NAME}\b)(?=.*(\d{{4}}|\d\W+{MONTH_NAME}\W+\d\d|\d, ?\d\d))", re.IGNORECASE)
_SHORT_MONTH = re.compile(rf"{MONTH_NAME}[-. ]'?(\d\d)", re.IGNORECASE)
_WEEK = re.compile(r"((?:1[89]|2[01])\d\d)(?:[-/ ]?(W)|[-/]|(?=\d\d$))([0-4]?\d|5[0-3])(?:-([1-7]))?")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)
# A time of day; its zone's name and offset; the name again, as some programs add it; and a year that comes last.
_ZONE = re.compile(
    r"(:\d\d(?:\.\d+)?|\d ?[AaPp][Mm]) ?(Z|[A-Z]{1,4}[TC])? ?([+-]\d\d?(?::?\d\d)?)?"
    r"(?: \(.+\)|(?<=\d{4}) [A-Z]{3,5})?( \d{4})?$"
)
_COMPACT = re.compile(r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


def looks_like_dates(name: str, texts: Sequence[str]) -> bool:
    sample, key = [text for text in map(clean_text, texts[:20]) if not is_missing(text)], name_key(name)
    forms = [_SHORT_MONTH, *[NUMBER] * (key in NUMBERED_TIMES), *[_WEEK] * ("week" in key or "month" in key)]
    has_one_form = bool(sample) and any(all(map(form.fullmatch, sample)) for form in forms)
    return has_one_form or 2 * sum(map(_is_date, sample)) > len(sample)


def read_times(name: str, cells: Cells, reading: Reading) -> dict[tuple[str, ...], np.ndarray]:
    """The best readings, by the habits that each assumes. A cell that is no time is NaT or NaN."""
    if reading.time_format is not None:
        texts = [" ".join(clean_text(text).split()) for text in cells.texts]
        return dict([read_by_format(texts, cells, reading.time_format, reading.habits)])
    texts = [" ".join(clean_label(text).split()) for text in cells.texts]
    habits, texts = ((), texts) if "numbers" in reading.habits else _spell_out(texts, name_key(name), reading.habits)
    present = [text for text in texts if not is_missing(text)]
    if all(re.fullmatch(r"-?\d{1,18}", text, re.ASCII) for text in texts):
        return {("numbers",): np.array([int(text) for text in texts])[cells.codes]}
    if present and all(NUMBER.fullmatch(text) for text in with_decimal_points(present)):
        return {("numbers",): read_numbers(cells)}
    if 2 * sum(bool(NUMBER.fullmatch(text)) for text in present) > len(present):
        return {("numbers",): np.array([number_or_nan(text) for text in texts])[cells.codes]}
    if all(_CLOCK.fullmatch(_without_zone(text)) for text in present):
        habits, texts = ("times of day",), [f"1970-01-01 {text}" if _CLOCK.match(text) else text for text in texts]

    readings = {}
    for order in [("day first",), ("month first",)] if any(map(_YEAR_LAST.fullmatch, texts)) else [()]:
        zone, times = _parse([_year_first(text, order) for text in texts], cells, reading)
        readings[*habits, *order, *zone] = times
    fewest = min(np.isnat(times).sum() for times in readings.values())
    best = {key: times[cells.codes] for key, times in readings.items() if np.isnat(times).sum() == fewest}
    (key, first), *others = best.items()
    _refuse_unknown_century(texts, first, cells)
    if others and np.array_equal(first, others[0][1], equal_nan=True):
        return {tuple(habit for habit in key if habit in others[0][0]): first}
    return {key: times for key, times in best.items() if set(key) <= set(reading.habits)} or best


def _spell_out(texts: list[str], key: str, habits: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """Rewrite a column of 202352, 2023-W52, 202312 or Dec-23 as dates."""
    present = [text for text in texts if not is_missing(text)]
    numbered, is_dates = [*map(_WEEK.fullmatch, present)], any(x.count("-") == 2 and "W" not in x for x in present)
    if present and all(numbered) and not is_dates:
        years, numbers = np.array([(int(parts[1]), int(parts[3])) for parts in numbered if parts]).T
        says_months = "months" in habits or "month" in key or "yymm" in key
        says_weeks = "months" not in habits and (weeks.HABITS & {*habits} or "week" in key or "W" in "".join(present))
        if says_weeks or (not says_months and numbers.max() > 13 and _fill_their_years(years, numbers, 52)):
            return _days_of_weeks(texts, habits)
        if all(map(str.isdecimal, present)):
            if not says_months and not (
                1 <= numbers.min() <= numbers.max() <= 12 and _fill_their_years(years, numbers, 12)
            ):
                return (), texts
            return ("months",), [f"{text[:4]}-{text[4:]}-01" for text in texts]
    if all(map(_COMPACT.fullmatch, present)):
        return (), [f"{text[:4]}-{text[4:6]}-{text[6:]}" for text in texts]
    if all(map(_SHORT_MONTH.fullmatch, present)):
        # Jan-22 might be a day. It is a month if the months change faster than the numbers.
        months, numbers = (
            sum(a[part] != b[part] for a, b in pairwise(present)) for part in (slice(3), slice(-2, None))
        )
        if "months" in habits or "month" in key or (months and (numbers == 1 == months or 2 * numbers <= months)):
            return ("months",), [_SHORT_MONTH.sub(r"1 \1 \2", text) for text in texts]
    return (), texts


def _fill_their_years(years: np.ndarray, numbers: np.ndarray, length: int) -> bool:
    """Whether a year of this many would leave no longer wait at most turns of the year than within it."""
    years, numbers = np.unique([years, numbers], axis=1)
    waits, turns = np.diff(years * length + numbers), np.diff(years) > 0
    if not turns.any():
        return True
    return bool(np.mean(waits[turns] <= np.median(waits[~turns] if (~turns).any() else length)) >= 0.5)


def _days_of_weeks(texts: list[str], habits: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    parts = [_WEEK.fullmatch(text) for text in texts]
    years, numbers, days = np.array([[*map(int, (x[1], x[3], x[4] or 1))] if x else [1970, -1, 1] for x in parts]).T
    calendar, starts = weeks.week_starts(years, numbers, habits)
    return (calendar,), [str(day) for day in starts.astype("datetime64[D]") + (days - 1) * DAY]


def _is_date(text: str) -> bool:
    return any(form.match(text) for form in (_YEAR_FIRST, _YEAR_LAST, _MONTH_AND_YEAR, _NAMED_MONTH)) or bool(
        _PART_OF_YEAR.fullmatch(text)
    )


def _year_first(text: str, order: tuple[str, ...]) -> str:
    if parts := _YEAR_LAST.fullmatch(text):
        day, month = (parts[1], parts[3]) if order == ("day first",) else (parts[3], parts[1])
        year = parts[4] if len(parts[4]) == 4 else ("19" if parts[4] >= "69" else "20") + parts[4]
        # The general parser would swap an impossible month with the day.
        return f"{year}-{month:0>2}-{day:0>2} {parts[5] or ''}".strip() if int(month) <= 12 else ""
    if parts := _MONTH_AND_YEAR.fullmatch(text):
        return f"{parts[2]}-{parts[1]:0>2}"
    if parts := _PART_OF_YEAR.fullmatch(text):
        number = int(parts[2][1:])
        return f"{parts[1] or parts[3]}-{3 * number - 2 if parts[2][0] in 'Qq' else number:02}"
    return text if _is_date(text) else ""


def _without_zone(text: str) -> str:
    return _ZONE.sub(r"\1\4", text)


def _parse(texts: list[str], cells: Cells, reading: Reading) -> tuple[tuple[str, ...], np.ndarray]:
    """Zones are applied here, since pandas reverses the sign of GMT-0400, and may ignore a name such as EDT."""
    local = [_without_zone(text) for text in texts]
    times = np.full(len(texts), np.datetime64("NaT", "us"))
    for form in ("ISO8601", "mixed"):
        unread = np.isnat(times)
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(np.array(local, dtype=object)[unread], format=form, errors="coerce", utc=True)
        times[unread] = parsed.tz_localize(None).to_numpy().astype("datetime64[us]")
    if local == texts:
        return (), times
    zones = [parts.group(2, 3) if (parts := _ZONE.search(text)) else (None, None) for text in texts]
    utc = times - np.array([_minutes_ahead(offset or "+0") for _, offset in zones], "timedelta64[m]")
    # Only several days show that nights are skipped. One row is taken for a day's.
    days = pd.Series(times.astype("datetime64[D]")).nunique()
    is_local = keeps_local_time(times, utc) and (days > 2 or pd.Series(times).nunique() == days >= len(set(zones)))
    if "local" in reading.habits or (is_local and "UTC" not in reading.habits):
        return ("local",), times
    named = [code for code, (name, offset) in enumerate(zones) if name not in (None, "Z", "UTC", "GMT") and not offset]
    if named and (len(set(zones)) > 1 or "UTC" in reading.habits):
        raise ValueError(
            f"The time zone {zones[named[0]][0]} at {cells.first_place(named[0])} is a name, and names mean"
            " different hours in different countries. Write the times with offsets, such as 01:30-04:00."
        )
    return (() if named else ("UTC",)), utc


def _minutes_ahead(offset: str) -> int:
    hours, minutes = divmod(int(offset[1:].replace(":", "")) * (100 if len(offset) <= 3 else 1), 100)
    return (60 * hours + minutes) * (-1 if offset[0] == "-" else 1)


def _refuse_unknown_century(texts: list[str], times: np.ndarray, cells: Cells) -> None:
    years = times[~np.isnat(times)].astype("datetime64[Y]").astype(np.int64)
    short = [code for code, text in enumerate(texts) if not re.search(r"\d{4}", text) and _is_date(text)]
    if short and len(years) and np.ptp(years) > 60:
        raise ValueError(
            f"The century of {cells.texts[short[0]]!r} at {cells.first_place(short[0])} is unclear."
            " Write dates as YYYY-MM-DD."
        )
