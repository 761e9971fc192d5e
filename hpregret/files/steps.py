"""Find the regular step between times, and count in it."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

_SECOND, _DAY = np.timedelta64(1, "s"), np.timedelta64(1, "D")
_TOLERANCE = 1e-4
_MONDAY_TO_FRIDAY = (True,) * 5 + (False,) * 2


class Step(NamedTuple):
    size: float
    unit: Literal["month", "second", "number", "business day"]
    # Which days of the week are business days, from Monday.
    week: tuple[bool, ...] = ()


_NOUNS = {
    (1, "second"): "second",
    (60, "second"): "minute",
    (3600, "second"): "hour",
    (86400, "second"): "day",
    (1, "business day"): "business day",
    (7 * 86400, "second"): "week",
    (1, "month"): "month",
    (3, "month"): "quarter",
    (12, "month"): "year",
}


def round_noun(step: Step | None, column_key: str) -> str:
    if step == Step(1, "number") and column_key in _NOUNS.values():
        return column_key
    return _NOUNS.get(step[:2], "round") if step else "round"  # type: ignore[arg-type]


def regular_step(earlier: np.ndarray, later: np.ndarray) -> Step | None:
    """The commonest distance from `earlier` to `later`, if it is a clock's. Events at odd times have none."""
    moved = later > earlier
    earlier, later = earlier[moved], later[moved]
    if not len(earlier):
        return None
    step = _unit_step(earlier, later)
    distances = steps_between(earlier, later, step)
    # Rounded, since 0.3 − 0.2 is not 0.1.
    digits = 6 - int(np.floor(np.log10(distances.min()))) if step.unit == "number" else 6
    sizes, counts = np.unique(distances.round(max(digits, 0)), return_counts=True)
    size, share = float(sizes[counts.argmax()]), counts.max() / len(distances)
    has_few_gaps = share >= 0.6 or (share >= 1 / 3 and len(distances) - counts.max() <= 3)
    is_regular = share >= 0.75 or (has_few_gaps and is_whole(distances / size).all())
    return step._replace(size=size) if is_regular else None


def _unit_step(earlier: np.ndarray, later: np.ndarray) -> Step:
    if earlier.dtype.kind != "M":
        return Step(1, "number")
    before, after = pd.DatetimeIndex(earlier), pd.DatetimeIndex(later)
    if ((later - earlier) % _DAY).any():
        return Step(1, "second")
    # The end of a short month stands for any later day.
    ends = (before.is_month_end & (after.day > before.day)) | (after.is_month_end & (before.day > after.day))
    if (ends | (before.day == after.day)).all():
        return Step(1, "month")
    seen = Step(1, "business day", tuple(np.isin(range(7), [before.day_of_week, after.day_of_week]).tolist()))
    # One weekend shows the usual working week. Any other takes three weeks with few days missed.
    has_own_week = 1 < sum(seen.week) < 7 and later.max() - earlier.min() >= 21 * _DAY
    if has_own_week and np.mean(steps_between(earlier, later, seen) == 1) >= 0.75:
        return seen
    skips_weekends = not any(seen.week[5:]) and ((before.day_of_week == 4) & (later - earlier == 3 * _DAY)).any()
    return seen._replace(week=_MONDAY_TO_FRIDAY) if skips_weekends else Step(1, "second")


def steps_between(earlier: np.ndarray, later: np.ndarray, step: Step) -> np.ndarray:
    """Whole numbers where the times are a whole number of steps apart."""
    if step.unit == "month":
        distances = (later.astype("datetime64[M]") - earlier.astype("datetime64[M]")).astype(np.float64)
    elif step.unit == "business day":
        distances = np.busday_count(earlier.astype("datetime64[D]"), later.astype("datetime64[D]"), step.week)
    else:
        distances = (later - earlier) / (_SECOND if step.unit == "second" else 1)
    return distances / step.size


def is_whole(steps: np.ndarray) -> np.ndarray:
    return np.abs(steps - steps.round()) <= _TOLERANCE


def advance(times: np.ndarray, counts: Any, step: Step, among: np.ndarray) -> np.ndarray:
    """`counts` steps on from `times`. `among` are all the times, which show whether a month means its end."""
    distances = np.asarray(counts * step.size)
    if step.unit == "number":
        return times + distances.astype(times.dtype)
    if step.unit == "second":
        return times + (distances * 1e6).round().astype("timedelta64[us]")
    days, start = times.astype("datetime64[D]"), times.astype("datetime64[M]")
    if step.unit == "business day":
        return np.busday_offset(days, distances.astype(int), "backward", step.week) + (times - days)
    month = start + distances.astype("timedelta64[M]")
    last_day = (month + np.timedelta64(1, "M")).astype("datetime64[D]") - _DAY
    latest_in_month = (pd.DatetimeIndex(among).day.max() - 1) * _DAY
    at_ends = pd.DatetimeIndex(among).is_month_end.all()
    wanted = np.where(pd.DatetimeIndex(times).is_month_end, latest_in_month, days - start)
    return (last_day if at_ends else np.minimum(month + wanted, last_day)) + (times - days)


def show_time(time: Any) -> str:
    if isinstance(time, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(time)).removesuffix(" 00:00:00")
    return f"{time:.15g}" if isinstance(time, float) else str(time)
