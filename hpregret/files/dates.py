"""Read a column of times, keeping every reading that its spelling allows."""

import re
import warnings

import numpy as np
import pandas as pd

from .cells import Cells
from .numerals import number_or_nan, read_numbers, with_decimal_points
from .spelling import NUMBER, clean_label, clean_text, is_missing, name_key

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_FIRST = re.compile(r"\d{4}([-/]\d\d?(?![\d.])|\.\d\d?\.\d|-?Q[1-4]$|\d{4}T\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?:,?[ T](.+))?")
_MONTH_AND_YEAR = re.compile(r"(\d\d?)/(\d{4})")
_NAMED_MONTH = re.compile(rf"(?=.*\b{_MONTH}\b)(?=.*(\d{{4}}|\d\W+{_MONTH}\W+\d\d|\d, ?\d\d))", re.IGNORECASE)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_OFFSET = re.compile(r"(?<=:\d\d)(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$")
_COMPACT = re.compile(r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?")
_NUMBERED_TIMES = ("year", "date", "timestamp")


def looks_like_dates(name: str, cells: Cells) -> bool:
    sample = [text for text in map(clean_text, cells.texts[:20]) if not is_missing(text)]
    return 2 * sum(map(_is_date, sample)) > len(sample) or (
        name_key(name) in _NUMBERED_TIMES and bool(sample) and all(NUMBER.fullmatch(text) for text in sample)
    )


def read_times(cells: Cells) -> dict[str, np.ndarray]:
    """The best readings, by name. A cell that is no time is NaT or NaN. Only dates have more than one."""
    texts = [" ".join(clean_label(text).split()) for text in cells.texts]
    present = [text for text in texts if not is_missing(text)]
    if all(_COMPACT.fullmatch(text) for text in present):
        texts = [f"{text[:4]}-{text[4:6]}-{text[6:] or '01'}" for text in texts]
    elif all(re.fullmatch(r"-?\d{1,18}", text, re.ASCII) for text in texts):
        return {"": np.array([int(text) for text in texts])[cells.codes]}
    elif all(NUMBER.fullmatch(text) for text in with_decimal_points(present)):
        return {"": read_numbers(cells)}
    elif 2 * sum(bool(NUMBER.fullmatch(text)) for text in present) > len(present):
        return {"": np.array([number_or_nan(text) for text in texts])[cells.codes]}
    elif all(_CLOCK.fullmatch(text) for text in present):
        texts = [f"1970-01-01 {text}" if _CLOCK.fullmatch(text) else text for text in texts]

    orders = ("day first", "month first") if any(map(_YEAR_LAST.fullmatch, texts)) else ("",)
    readings = {order: _parse([_year_first(text, order) for text in texts]) for order in orders}
    fewest = min(np.isnat(times).sum() for times in readings.values())
    best = {order: times[cells.codes] for order, times in readings.items() if np.isnat(times).sum() == fewest}
    first, *others = best.values()
    _refuse_unknown_century(texts, first, cells)
    return best if any(not np.array_equal(first, other, equal_nan=True) for other in others) else {"": first}


def _is_date(text: str) -> bool:
    return any(form.match(text) for form in (_YEAR_FIRST, _YEAR_LAST, _MONTH_AND_YEAR, _NAMED_MONTH))


def _year_first(text: str, order: str) -> str:
    if parts := _YEAR_LAST.fullmatch(text):
        day, month = (parts[1], parts[3]) if order == "day first" else (parts[3], parts[1])
        year = parts[4] if len(parts[4]) == 4 else ("19" if parts[4] >= "69" else "20") + parts[4]
        # The general parser would swap an impossible month with the day.
        return f"{year}-{month:0>2}-{day:0>2} {parts[5] or ''}".strip() if int(month) <= 12 else ""
    if parts := _MONTH_AND_YEAR.fullmatch(text):
        return f"{parts[2]}-{parts[1]:0>2}"
    return text if _is_date(text) else ""


def _parse(texts: list[str]) -> np.ndarray:
    local = [_OFFSET.sub(r"\1", text) for text in texts]
    times = _parse_as_utc(local)
    known = times[~np.isnat(times)]
    # Daily rows stay a day apart when the clocks change; finer ones need their offsets.
    if local != texts and len(np.unique(known - known.astype("datetime64[D]"))) > 1:
        return _parse_as_utc(texts)
    return times


def _parse_as_utc(texts: list[str]) -> np.ndarray:
    cells = np.array(texts, dtype=object)
    times = np.full(len(texts), np.datetime64("NaT", "us"))
    for form in ("ISO8601", "mixed"):
        unread = np.isnat(times)
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(cells[unread], format=form, errors="coerce", utc=True)
        times[unread] = parsed.tz_localize(None).to_numpy().astype("datetime64[us]")
    return times


def _refuse_unknown_century(texts: list[str], times: np.ndarray, cells: Cells) -> None:
    years = times[~np.isnat(times)].astype("datetime64[Y]").astype(np.int64)
    short = [code for code, text in enumerate(texts) if not re.search(r"\d{4}", text) and _is_date(text)]
    if short and len(years) and np.ptp(years) > 60:
        raise ValueError(
            f"The century of {texts[short[0]]!r} at {cells.first_place(short[0])} is unclear."
            " Write dates as YYYY-MM-DD."
        )
