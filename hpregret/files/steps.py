"""Find the regular step between times, and count the steps that have no row."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

# A longer gap is far likelier to be a mistyped date than a pause in the data.
MAX_GAP = 100_000
_SECOND = np.timedelta64(1, "s")
_TOLERANCE = 1e-4


class Step(NamedTuple):
    """Plain values, so that `Step(*json.loads(json.dumps(step)))` is the same step."""

    size: float
    unit: Literal["month", "second", "number"]


_NOUNS = {
    Step(1, "second"): "second",
    Step(60, "second"): "minute",
    Step(3600, "second"): "hour",
    Step(86400, "second"): "day",
    Step(7 * 86400, "second"): "week",
    Step(1, "month"): "month",
    Step(3, "month"): "quarter",
    Step(12, "month"): "year",
}


def round_noun(step: Step | None, column_key: str) -> str:
    if step == Step(1, "number") and column_key in _NOUNS.values():
        return column_key
    return _NOUNS.get(step, "round") if step else "round"


def commonest_step(earlier: np.ndarray, later: np.ndarray) -> Step | None:
    """The commonest distance from `earlier` to `later`, and the shortest if several are as common."""
    unit: Literal["month", "second", "number"] = "number"
    if earlier.dtype.kind == "M":
        unit = "month" if _same_place_in_month(earlier, later).all() else "second"
    distances = steps_between(earlier, later, Step(1, unit))
    distances = distances[distances > 0]
    if not len(distances):
        return None
    # Rounded, since 0.3 − 0.2 is not 0.1.
    digits = 6 - int(np.floor(np.log10(distances.min()))) if unit == "number" else 6
    sizes, counts = np.unique(distances.round(max(digits, 0)), return_counts=True)
    return Step(float(sizes[counts.argmax()]), unit)


def steps_between(earlier: np.ndarray, later: np.ndarray, step: Step) -> np.ndarray:
    """Whole numbers where the times are a whole number of steps apart."""
    if step.unit == "month":
        distances = (later.astype("datetime64[M]") - earlier.astype("datetime64[M]")).astype(np.float64)
    else:
        distances = (later - earlier) / (_SECOND if step.unit == "second" else 1)
    return distances / step.size


def is_whole(steps: np.ndarray) -> np.ndarray:
    return np.abs(steps - steps.round()) <= _TOLERANCE


def advance(times: np.ndarray, counts: np.ndarray, step: Step, *, month_ends: bool) -> np.ndarray:
    if step.unit == "number":
        return times + (counts * step.size).astype(times.dtype)
    if step.unit == "second":
        return times + (counts * step.size * 1e6).round().astype("timedelta64[us]")
    days = times.astype("datetime64[D]")
    start = times.astype("datetime64[M]")
    month = start + (counts * step.size).astype("timedelta64[M]")
    last_day = (month + np.timedelta64(1, "M")).astype("datetime64[D]") - np.timedelta64(1, "D")
    return (last_day if month_ends else np.minimum(month + (days - start), last_day)) + (times - days)


def missing_steps(last: Any, first: Any, step: Step) -> int:
    """How many steps lie strictly between the times `last` and `first`: 0 if `first` is the next one."""
    step = Step(*step)
    earlier, later = (_as_array(time, step) for time in (last, first))
    steps = steps_between(earlier, later, step)
    span = f"The new rows start at {show_time(later[0])}, and the earlier ones end at {show_time(earlier[0])}"
    if steps[0] <= 0:
        raise ValueError(f"{span}. Give only rows that come after those.")
    if not is_whole(steps)[0]:
        raise ValueError(f"{span}: not a whole number of steps. Correct the time, or give --consecutive.")
    missing = round(steps[0]) - 1
    if missing > MAX_GAP:
        raise ValueError(f"{span}: a gap of {missing:,} steps. Correct the time, or give --consecutive.")
    return missing


def show_time(time: Any) -> str:
    return str(pd.Timestamp(time)).removesuffix(" 00:00:00") if isinstance(time, np.datetime64) else str(time)


def _as_array(time: Any, step: Step) -> np.ndarray:
    if (np.asarray(time).dtype.kind in "iuf") != (step.unit == "number"):
        raise ValueError("The times mix dates with plain numbers. Write them the same way in every file.")
    return np.array([time], dtype=None if step.unit == "number" else "datetime64[us]")


def _same_place_in_month(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Whether each pair is whole months apart. The end of a short month stands for any later day."""
    before, after = pd.DatetimeIndex(earlier), pd.DatetimeIndex(later)
    same_day = (
        (before.day == after.day)
        | (before.is_month_end & (after.day > before.day))
        | (after.is_month_end & (before.day > after.day))
    )
    return same_day & (before - before.normalize() == after - after.normalize())
