"""Read times by a format that the user gives, or that the headers of a date's several columns spell."""

import re
import statistics
from collections.abc import Sequence

import numpy as np
import pandas as pd

from hpregret.times import Words
from hpregret.times.digits import as_serial_days
from hpregret.times.steps import keeps_local_time

from .cells import Cells
from .numerals import read_numbers
from .spelling import clean_label, name_key
from .weeks import week_starts

NUMBER_FORMAT, SPREADSHEET_FORMAT = "number", "spreadsheet"
MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CODES = {
    "%Y": ("year", "yr", "yyyy", "mmwryear", "epiyear", "isoyear"),
    "%q": ("quarter", "qtr"),
    "%m": ("month", "mon", "mo", "mm"),
    "%V": ("week", "wk", "mmwrweek", "epiweek", "isoweek"),
    "%d": ("day", "dy", "dd"),
    "%j": ("doy", "dayofyear"),
    "%H": ("hour", "hr", "hh"),
    "%M": ("minute", "min"),
    "%S": ("second", "sec"),
}
CODE_OF = {name: code for code, names in _CODES.items() for name in names}


def joined_columns(names: Sequence[str], columns: Sequence[Cells], words: Words | None) -> tuple[Cells, str | None]:
    """A date's columns as one, with spaces between; and its format, unless there are no `words` to ask for one with."""
    parts = pd.MultiIndex.from_arrays([cells.codes for cells in columns])
    positions, distinct = parts.factorize()
    texts = [[clean_label(text) for text in cells.texts] for cells in columns]
    joined = [" ".join(own[code] for own, code in zip(texts, codes, strict=True)) for codes in distinct]
    cells, codes = Cells(joined, positions, columns[0].place), [CODE_OF.get(name_key(name)) for name in names]
    if words is None or (len(names) == 2 and any(":" in text for text in texts[1])):
        return cells, None
    if codes[1:] == ["%H"] and codes[0] is None:
        return Cells([f"{text}:00" for text in joined], positions, cells.place), None
    if "%Y" not in codes or None in codes or len(set(codes)) < len(codes):
        raise ValueError(
            f"The headers {list(names)} do not say which part of a date each column holds. With a space between each"
            f" two, as in {joined[0][:40]!r}, {words.format}, such as '%Y %m'."
        )
    codes = ["%j" if code == "%d" and "%m" not in codes else code for code in codes]
    return cells, " ".join(_as_written(str(code), own) for code, own in zip(codes, texts, strict=True))


def _as_written(code: str, texts: list[str]) -> str:
    """Such as Q%q for Q3, and %b for a month by name. A few cells may be mistakes, so the commonest form decides."""

    def form_of(text: str) -> str:
        if not re.search(r"\d", text):
            return "%b" if code == "%m" and text.isalpha() else code
        return "%y" if code == "%Y" and len(text) <= 2 else re.sub(r"\d+", code, text.replace("%", "%%"), count=1)

    return statistics.mode(map(form_of, texts))


def read_by_format(
    texts: list[str], cells: Cells, form: str, habits: Sequence[str]
) -> tuple[tuple[str, ...], np.ndarray]:
    """The habits shown, and a time for each cell: NaT or NaN where it does not fit. `texts` are the cleaned cells."""
    if form in (NUMBER_FORMAT, SPREADSHEET_FORMAT):
        numbers = read_numbers(cells)
        if form == SPREADSHEET_FORMAT:
            return (), as_serial_days(numbers)
        return ("numbers",), numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers
    codes = set(re.findall("%(.)", form))
    if not codes:
        raise ValueError(
            f"--time-format takes strftime's codes, such as %d/%m/%Y, or number or spreadsheet: not {form!r}."
        )
    if "b" in codes or "B" in codes:
        # Either code takes a month's name, in full or not.
        texts = [re.sub(rf"(?i)\b{MONTH_NAME}", r"\1", x) for x in texts]
        form = form.replace("%B", "%b")
    shown: tuple[str, ...] = () if codes & set("YyGdmbj") else ("times of day",)
    if (week := "".join(codes & set("VWU"))) and not codes & set("aAuw"):
        # Any number up to 53 is also a number of seconds.
        parsed = _parsed(texts, form.replace(f"%{week}", "%S").replace("%G", "%Y"))
        years, numbers = (own.fillna(-1).to_numpy(int) for own in (parsed.year, parsed.second))
        calendar, times = week_starts(years, numbers, habits, week)
        shown = (calendar,)
    elif "q" in codes:
        parsed = _parsed(texts, form.replace("%q", "%m"))
        months = parsed.where(parsed.month <= 4).to_numpy().astype("datetime64[M]")
        times = (months + months.astype(np.int64) % 12 * np.timedelta64(2, "M")).astype("datetime64[us]")
    else:
        times = _parsed(texts, form).to_numpy()
        if "z" in codes:
            local = _parsed([re.sub(r"(Z|[+-]\d\d:?\d\d)$", "", x) for x in texts], form.replace("%z", "")).to_numpy()
            is_local = "local" in habits or ("UTC" not in habits and keeps_local_time(local, times))
            shown, times = (("local",), local) if is_local else (("UTC",), times)
    return shown, times[cells.codes]


def _parsed(texts: list[str], form: str) -> pd.DatetimeIndex:
    try:
        return pd.to_datetime(texts, format=form, errors="coerce", utc=True).tz_localize(None).as_unit("us")
    except (ValueError, re.error) as error:
        raise ValueError(f"--time-format has codes that cannot be used together, or are unknown: {error}") from error
