"""Dates for weeks that are given by their year and number."""

from collections.abc import Sequence

import numpy as np

from hpregret.times.steps import DAY

# The day on which a week begins, from Monday as 0; and how many of week 1's days must lie in its year.
_CALENDARS = {"weeks": (0, 4), "epidemiological weeks": (6, 4), "Monday weeks": (0, 7), "Sunday weeks": (6, 7)}
# How strftime's codes count weeks. Agencies number them in either of the first two ways, whatever they call them.
_BY_CODE = {"V": [], "W": ["Monday weeks"], "U": ["Sunday weeks"]}
HABITS = frozenset(_CALENDARS)


def week_starts(years: np.ndarray, weeks: np.ndarray, habits: Sequence[str], code: str = "V") -> tuple[str, np.ndarray]:
    """The calendar that has all these weeks and leaves the fewest gaps, with each week's Monday or NaT.

    By their Mondays the calendars agree in most years, so a week 53 can still correct that of earlier files.
    """
    names = [*HABITS.intersection(habits), *_BY_CODE[code], "weeks", "epidemiological weeks"]
    readings = {name: _starts(years, weeks, *_CALENDARS[name]) for name in names}

    def faults(name: str) -> tuple[int, int]:
        days = np.unique(readings[name][~np.isnat(readings[name])])
        gaps = 0 if name in habits else int((np.diff(days) > 7 * DAY).sum())
        return int(np.isnat(readings[name]).sum()), gaps

    best = min(readings, key=faults)
    return best, readings[best]


def _starts(years: np.ndarray, weeks: np.ndarray, weekday: int, days_in_year: int) -> np.ndarray:
    def first_week(years: np.ndarray) -> np.ndarray:
        earliest = (years - 1970).astype("datetime64[Y]") + (days_in_year - 7) * DAY
        return np.busday_offset(earliest, 0, "forward", np.arange(7) == weekday)

    starts = first_week(years) + 7 * (weeks - 1) * DAY
    # Only strftime's calendars have a week 0, for the days before the first whole week.
    exists = (weeks >= (days_in_year < 7)) & (starts < first_week(years + 1))
    return np.where(exists, starts + -weekday % 7 * DAY, np.datetime64("NaT", "D")).astype("datetime64[us]")
