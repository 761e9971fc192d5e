"""Find the regular step between times, and count in it. Times are NumPy datetimes with no zone, or numbers."""

from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Any, Literal

import numpy as np
import pandas as pd

_SECOND, _HOUR, DAY = (np.timedelta64(1, unit) for unit in ("s", "h", "D"))
_NO_TIME = np.timedelta64(0, "us")
_TOLERANCE = 1e-4
_EVERY_DAY, _MONDAY_TO_FRIDAY = (True,) * 7, (True,) * 5 + (False,) * 2
# A step is sure if this share of the distances are that step.
_MOST = 0.75
_SHORTEST_NIGHT = 6 * _HOUR
_ANCHORS = pd.offsets.MonthEnd(), pd.offsets.BMonthEnd(), pd.offsets.BMonthBegin()

_NOUNS = {
    (1, "second"): "second",
    (60, "second"): "minute",
    (3600, "second"): "hour",
    (1, "day"): "day",
    (7, "day"): "week",
    (1, "month"): "month",
    (3, "month"): "quarter",
    (12, "month"): "year",
}
# The lengths of the seasons, in rounds; or None if they are not known.
Periods = tuple[float, ...] | None
_YEAR = 365.2425
_PERIODS = {(1, "month"): 12, (3, "month"): 4, (7, "day"): 52}


@dataclass(frozen=True)
class Step:
    size: float
    unit: Literal["number", "second", "day", "month"]
    # The days of the week that count, from Monday; and the times of day that do, if not all.
    week: tuple[bool, ...] = _EVERY_DAY
    hours: tuple[np.timedelta64, ...] = ()
    # Which day a month means: one that a pandas offset finds, or else each time's own, up to this one.
    anchor: pd.DateOffset | int = 31
    # What to add to a time to have its date, where local midnights are kept in UTC.
    lead: np.timedelta64 = _NO_TIME
    # For times that are in UTC, the zone on whose clocks they are regular.
    zone: tzinfo | None = None

    def noun(self, column: str = "") -> str:
        """What one round is called. Plain numbers go by the name of their `column`."""
        if self.unit == "number":
            return column if self.size == 1 and column in _NOUNS.values() else "round"
        noun = _NOUNS.get((self.size, self.unit), "round")  # type: ignore[arg-type]
        return "business day" if noun == "day" and self.week != _EVERY_DAY else noun

    @property
    def period(self) -> int | None:
        """How many steps make the shortest season: a day, a week or a year."""
        if self.unit == "second":
            return len(self.hours) or (int(86400 // self.size) if 86400 % self.size == 0 else None)
        return sum(self.week) if (self.size, self.unit) == (1, "day") else _PERIODS.get((self.size, self.unit))  # type: ignore[arg-type]

    @property
    def periods(self) -> Periods:
        """The lengths of a day and a week of shorter steps, a week and a year of days, or a year of longer steps."""
        days = sum(self.week)
        if self.unit == "number":
            return None
        if self.unit == "second":
            day = len(self.hours) or 86400 / self.size
            lengths = [day, day * days]
        elif self.unit == "day":
            lengths = [days] * (self.size == 1) + [_YEAR * days / 7 / self.size]
        else:
            lengths = [12 / self.size]
        return tuple(float(length) for length in lengths if length >= 2)

    def count(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Whole numbers where the times are a whole number of steps apart."""
        if self.unit == "number":
            return (later - earlier) / self.size
        earlier, later = self._local(earlier), self._local(later)
        if self.unit == "second" and not self.hours:
            return (later - earlier) / _SECOND / self.size
        (first, start), (last, end) = _split(earlier), _split(later)
        if self.unit == "month":
            return (last.astype("datetime64[M]") - first.astype("datetime64[M]")).astype(np.float64) / self.size
        days = np.busday_count(first, last, self.week) if self.week != _EVERY_DAY else (last - first) / DAY
        # A time that does not count lies between two steps.
        is_off = ~(np.is_busday(first, self.week) & np.is_busday(last, self.week))
        if self.unit == "day":
            return days / self.size + (is_off | (abs(end - start) > _HOUR)) / 2
        hours = np.array(self.hours)
        is_off |= ~(np.isin(start, hours) & np.isin(end, hours))
        return days * len(hours) + hours.searchsorted(end) - hours.searchsorted(start) + is_off / 2

    def after(self, times: np.ndarray, counts: Any) -> np.ndarray:
        """`counts` steps on from `times`."""
        distances = np.asarray(counts * self.size)
        if self.unit == "number":
            return times + distances.astype(times.dtype)
        dates, clock = _split(local := self._local(times))
        if self.hours:
            days, places = np.divmod(np.searchsorted(self.hours, clock) + counts, len(self.hours))
            local = np.busday_offset(dates, days, "backward", self.week) + np.array(self.hours)[places]
        elif self.unit == "second":
            local = local + (distances * 1e6).round().astype("timedelta64[us]")
        elif self.unit == "day":
            local = np.busday_offset(dates, distances.astype(int), "backward", self.week) + clock
        else:
            local = self._in_month(dates, dates.astype("datetime64[M]") + distances.astype("timedelta64[M]")) + clock
        if self.zone is None:
            return local - self.lead
        zoned = pd.DatetimeIndex(local - self.lead).tz_localize(self.zone, np.ones(len(local), bool), "shift_forward")
        return zoned.tz_convert(None).to_numpy()

    def _in_month(self, dates: np.ndarray, months: np.ndarray) -> np.ndarray:
        starts, ends = months.astype("datetime64[D]"), (months + np.timedelta64(1, "M")).astype("datetime64[D]") - DAY
        if not isinstance(self.anchor, int):
            return (pd.DatetimeIndex(starts - DAY) + self.anchor).to_numpy().astype("datetime64[D]")
        given = pd.DatetimeIndex(dates)
        return np.minimum(starts + (np.where(given.is_month_end, self.anchor, given.day) - 1) * DAY, ends)

    def _local(self, times: np.ndarray) -> np.ndarray:
        return (times if self.zone is None else _on_clocks_of(self.zone, times)) + self.lead


def _split(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dates = times.astype("datetime64[D]")
    return dates, times - dates


def _on_clocks_of(zone: tzinfo, times: np.ndarray) -> np.ndarray:
    return pd.DatetimeIndex(times, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy()


def keeps_local_time(local: np.ndarray, utc: np.ndarray) -> bool:
    """Days and opening hours follow local clocks when those change. Rows that go round the clock do not."""
    here, there = (np.unique(_split(times[~np.isnat(times)])[1]) for times in (local, utc))
    has_nights = len(here) > 0 and np.diff(here, append=here[0] + DAY).max() >= _SHORTEST_NIGHT
    return has_nights and len(here) <= len(there) and len(np.unique(local)) == len(np.unique(utc))


def regular_step(earlier: np.ndarray, later: np.ndarray, zone: tzinfo | None = None) -> Step | None:
    """The commonest distance from `earlier` to `later`, if it is a clock's. Events at odd times have none."""
    moved = later > earlier
    earlier, later = earlier[moved], later[moved]
    if not len(earlier):
        return None
    if zone is not None:
        local = _on_clocks_of(zone, earlier), _on_clocks_of(zone, later)
        if keeps_local_time(np.concatenate(local), np.concatenate([earlier, later])):
            step = regular_step(*local)
            return step and replace(step, zone=zone)
    step = _unit_step(earlier, later)
    distances = step.count(earlier, later)
    # Rounded, since 0.3 − 0.2 is not 0.1.
    digits = 6 - int(np.floor(np.log10(distances.min()))) if step.unit == "number" else 6
    size, count = _commonest(distances.round(max(digits, 0)))
    share = count / len(distances)
    has_few_gaps = share >= 0.6 or (share >= 1 / 3 and len(distances) - count <= 3)
    is_regular = share >= _MOST or (has_few_gaps and is_whole(distances / size).all())
    return replace(step, size=step.size * float(size)) if is_regular else None


def _commonest(values: np.ndarray) -> tuple[Any, int]:
    """Of those that tie, the least."""
    counts = pd.Series(values).value_counts(sort=False).sort_index()
    return counts.index.to_numpy()[counts.argmax()], int(counts.max())


def _unit_step(earlier: np.ndarray, later: np.ndarray) -> Step:
    if earlier.dtype.kind != "M":
        return Step(1, "number")
    dates, clocks = (np.sort(pd.unique(own)) for own in _split(np.concatenate([earlier, later])))
    lead, odd = _NO_TIME, (later - earlier) % DAY
    if odd.any():
        # When the clocks change, a day is an hour longer or shorter.
        is_shifted = len(clocks) == 2 and clocks[1] - clocks[0] in (_HOUR, 23 * _HOUR)
        if not is_shifted or (later - earlier).min() < 23 * _HOUR:
            return _within_days(earlier, later, clocks) if len(dates) >= 3 else Step(1, "second")
        first = clocks[0] if clocks[1] - clocks[0] == _HOUR else clocks[1]
        lead = DAY - first if first >= 10 * _HOUR else _NO_TIME
    before, after = (_split(own + lead)[0] for own in (earlier, later))
    if (anchor := _day_of_month(before, after)) is not None:
        return Step(1, "month", anchor=anchor, lead=lead)
    return Step(1, "day", _working_week(before, after), lead=lead)


def _day_of_month(earlier: np.ndarray, later: np.ndarray) -> pd.DateOffset | int | None:
    """None unless the dates are months apart."""
    distances = (later - earlier).astype(np.int64)
    if distances.min() < 22:
        return None
    before, after, every = map(pd.DatetimeIndex, (earlier, later, np.union1d(earlier, later)))
    # The end of a short month stands for any later day.
    ends = (before.is_month_end & (after.day > before.day)) | (after.is_month_end & (before.day > after.day))
    if (ends | (before.day == after.day)).all():
        return _ANCHORS[0] if every.is_month_end.all() else int(every.day.max())
    # A last business day, or a first Friday, wanders within a week.
    if min(np.ptp(every.day), np.ptp(every.days_in_month - every.day)) > 6 or not (distances % distances.min()).any():
        return None
    shares = [np.mean([*map(own.is_on_offset, every)]) for own in _ANCHORS]
    return _ANCHORS[np.argmax(shares)] if max(shares) >= _MOST else int(every.day.max())


def _working_week(earlier: np.ndarray, later: np.ndarray) -> tuple[bool, ...]:
    """One weekend shows the usual working week. Any other takes three weeks with few days missed."""
    # Day 0 was a Thursday.
    before, after = ((dates.astype(np.int64) + 3) % 7 for dates in (earlier, later))
    seen = tuple((np.bincount(np.append(before, after), minlength=7) > 0).tolist())
    has_own_week = 1 < sum(seen) < 7 and later.max() - earlier.min() >= 21 * DAY
    if has_own_week and np.mean(np.busday_count(earlier, later, seen) == 1) >= _MOST:
        return seen
    skips_weekends = not any(seen[5:]) and ((before == 4) & (later - earlier == 3 * DAY)).any()
    return _MONDAY_TO_FRIDAY if skips_weekends else _EVERY_DAY


def _within_days(earlier: np.ndarray, later: np.ndarray, clocks: np.ndarray) -> Step:
    """Opening hours show in three days of rows that skip the same hours each night, or that skip the weekends."""
    plain, size = Step(1, "second"), _commonest(later - earlier)[0]
    (before, _), (after, _) = _split(earlier), _split(later)
    if size >= DAY or not (after > before).any():
        return plain
    week, waits = _working_week(before[after > before], after[after > before]), np.diff(clocks, append=clocks[0] + DAY)
    has_nights = waits.max() >= _SHORTEST_NIGHT and waits.max() > size
    if not has_nights and week == _EVERY_DAY:
        return plain
    # A time of day that no row happens to have is a gap, unless it is in a break of an hour or more.
    holes = np.where((waits - size < _HOUR) | (not has_nights), -(-waits // size), 1)
    hours = (
        np.repeat(clocks, holes) + size * (np.arange(holes.sum()) - np.repeat(holes.cumsum() - holes, holes))
    ) % DAY
    step = Step(size / _SECOND, "second", week, tuple(np.sort(hours)))
    distances = step.count(earlier, later)
    is_kept = np.mean(distances == 1) >= _MOST and np.mean(distances[later - earlier >= waits.max()] <= 1) >= 0.5
    return step if is_kept else plain


def is_whole(steps: np.ndarray) -> np.ndarray:
    return np.abs(steps - steps.round()) <= _TOLERANCE


def show_time(time: Any) -> str:
    if isinstance(time, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(time)).removesuffix(" 00:00:00")
    return f"{time:.15g}" if isinstance(time, float) else str(time)
