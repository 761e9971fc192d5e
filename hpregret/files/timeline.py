"""Put a table's rows in the order of play."""

from dataclasses import dataclass, replace

import numpy as np

from .cells import Cells
from .dates import read_times
from .spelling import name_key
from .steps import MAX_GAP, Step, advance, commonest_step, is_whole, round_noun, steps_between


@dataclass(frozen=True)
class Timeline:
    """Round `t` is the table's row `rows[t]`, or if `is_gap[t]`, a step with no row that follows it."""

    rows: np.ndarray
    is_gap: np.ndarray
    how: str = "in file order"
    times: np.ndarray | None = None
    step: Step | None = None
    unit: str = "round"


def in_file_order(length: int) -> Timeline:
    return Timeline(np.arange(length), np.zeros(length, dtype=bool))


def dated_file_order(name: str, cells: Cells, groups: np.ndarray) -> Timeline:
    """Rows stay as they are. The dates only label them, and show up a file that runs backwards."""
    timeline = in_file_order(len(groups))
    readings = read_times(cells)
    _refuse_two_orders(readings, cells, groups)
    times = next(iter(readings.values()))
    known = ~np.isnan(times)
    if _runs_backwards(times[known], groups[known]):
        raise ValueError(
            f"The column {name!r} runs newest first, from {cells.text_at(0).strip()!r} at {cells.place(0)},"
            f" so the past would be predicted from the future. Give --time {name!r} to sort the rows."
        )
    before, after = _neighbours(groups[known])
    earlier, later = times[known][before], times[known][after]
    if (later < earlier).any():
        return replace(timeline, how=f"in file order, which is not that of {name!r} (--time sorts them)")
    # Years that repeat are only part of a date.
    if len(readings) > 1 or not known.all() or (times.dtype.kind != "M" and (later == earlier).any()):
        return timeline
    step = commonest_step(earlier, later)
    daily_or_so = step is not None and np.mean(steps_between(earlier, later, step).round(4) == 1) >= 0.5
    return replace(timeline, times=times, unit=round_noun(step if daily_or_so else None, name_key(name)))


def time_order(name: str, cells: Cells, groups: np.ndarray, consecutive: bool) -> Timeline:
    readings = read_times(cells)
    unread = np.isnan(next(iter(readings.values())))
    if unread.any():
        row = int(unread.argmax())
        raise ValueError(
            f"{cells.text_at(row)[:40]!r} at {cells.place(row)} is not a time like the others in {name!r}."
            " Give every row a date as YYYY-MM-DD, with or without a time of day, or every row a number."
        )
    _refuse_two_orders(readings, cells, groups)
    if len(readings) == 1:
        return _sort_and_fill(name, readings[""], cells, groups, consecutive)

    # Both readings give one order, so either will do if it needs no gaps.
    for order, times in readings.items():
        timeline = _sort_and_fill(name, times, cells, groups, consecutive=True)
        before, after = _neighbours(groups[timeline.rows])
        earlier, later = times[timeline.rows][before], times[timeline.rows][after]
        step = commonest_step(earlier, later)
        if consecutive or step is None or (steps_between(earlier, later, step) == 1).all():
            timeline = _sort_and_fill(name, times, cells, groups, consecutive)
            return replace(timeline, unit="round", how=f"{timeline.how}, taking its dates as {order}")
    raise ValueError(_day_or_month(readings, cells, "gaps"))


def _sort_and_fill(name: str, times: np.ndarray, cells: Cells, groups: np.ndarray, consecutive: bool) -> Timeline:
    rows = np.arange(len(times))
    # In a file that runs backwards, so do rows that share a time.
    rows = rows[::-1] if _runs_backwards(times, groups) else rows
    rows = rows[np.argsort(times[rows], kind="stable")]
    before, after = (rows[positions] for positions in _neighbours(groups[rows]))
    timeline = Timeline(rows, np.zeros(len(rows), dtype=bool), f"sorted by {name!r}", times[rows])
    step = commonest_step(times[before], times[after])
    steps = steps_between(times[before], times[after], step) if step else np.zeros(len(before))
    regular = _is_regular(steps)
    timeline = replace(timeline, unit=round_noun(step if regular and steps.all() else None, name_key(name)))
    if consecutive:
        return replace(timeline, how=f"{timeline.how} and taken as consecutive")
    if step is None or not regular:
        return replace(timeline, how=f"{timeline.how}, which has no regular step and so no gaps")

    _refuse_broken_steps(steps, before, after, cells)
    missing = steps.round().astype(np.int64) - 1
    sources = np.repeat(before, missing)
    counts = np.arange(len(sources)) - np.repeat(np.cumsum(missing) - missing, missing) + 1
    month_ends = step.unit == "month" and bool(
        (times.astype("datetime64[M]") != (times + np.timedelta64(1, "D")).astype("datetime64[M]")).all()
    )
    all_times = np.concatenate([times[rows], advance(times[sources], counts, step, month_ends=month_ends)])
    order = np.argsort(all_times, kind="stable")
    all_rows = np.concatenate([rows, sources])[order]
    return replace(timeline, rows=all_rows, is_gap=order >= len(rows), times=all_times[order], step=step)


def _is_regular(steps: np.ndarray) -> bool:
    """Events at odd times have no step. A clock with gaps has one, and so has a clock with a few slips."""
    moves = steps[steps > 0]
    if not len(moves):
        return False
    share = np.mean(moves.round(4) == 1)
    return bool(share >= 0.75 or (share >= 1 / 3 and is_whole(moves).all()))


def _refuse_broken_steps(steps: np.ndarray, before: np.ndarray, after: np.ndarray, cells: Cells) -> None:
    total = steps.sum() - len(steps)
    if not steps.all():
        pair, problem = steps.argmin(), "are the same time. Remove one, name each sequence with --group"
    elif not is_whole(steps).all():
        pair, problem = is_whole(steps).argmin(), "are not a whole number of steps apart. Correct the time"
    elif steps.max() - 1 > MAX_GAP or total > max(1000, 10 * len(steps)):
        pair = steps.argmax()
        problem = f"leave a gap of {steps.max() - 1:,.0f} steps, of {total:,.0f} in all. Correct the time"
    else:
        return
    first, second = (f"{cells.text_at(row).strip()!r} at {cells.place(row)}" for row in (before[pair], after[pair]))
    raise ValueError(f"{first} and {second} {problem}, or give --consecutive to take the rows as they come.")


def _neighbours(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each pair of rows that follow one another within a group."""
    order = np.argsort(groups, kind="stable")
    same = groups[order[:-1]] == groups[order[1:]]
    return order[:-1][same], order[1:][same]


def _runs_backwards(times: np.ndarray, groups: np.ndarray) -> bool:
    before, after = _neighbours(groups)
    # A few rows out of place do not hide the direction.
    return bool((times[after] < times[before]).sum() > 3 * (times[after] > times[before]).sum())


def _refuse_two_orders(readings: dict[str, np.ndarray], cells: Cells, groups: np.ndarray) -> None:
    orders = [np.lexsort((times, groups)) for times in readings.values()]
    if not np.array_equal(orders[0], orders[-1]):
        raise ValueError(_day_or_month(readings, cells, "order of the rows"))


def _day_or_month(readings: dict[str, np.ndarray], cells: Cells, what: str) -> str:
    day_first, month_first = readings.values()
    row = int(np.argmax((day_first != month_first) & ~np.isnat(day_first)))
    return (
        f"Dates such as {cells.text_at(row).strip()!r} at {cells.place(row)} could be day-first or"
        f" month-first, which changes the {what}. Write them as YYYY-MM-DD."
    )
