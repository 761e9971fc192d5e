"""Put rows in the order of play, with a round for each gap and for each sequence's end."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hpregret.grouping import neighbours

from .cells import Cells
from .dates import read_times
from .direction import runs_backwards
from .labels import with_labels
from .sequence_file import Reading, SequenceFile, group_codes
from .spelling import clean_state, name_key
from .steps import Step, advance, is_whole, regular_step, round_noun, show_time, steps_between

# A longer gap is far likelier to be a mistyped date than a pause in the data.
MAX_GAP = 100_000


def time_order(
    name: str, cells: Cells, groups: np.ndarray, reading: Reading
) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]:
    """The rows' order; their times, unless these are in doubt; and the habits with which they are written."""
    readings = read_times(name, cells, reading)
    unread = np.isnan(next(iter(readings.values())))
    if reading.time and unread.any():
        row = int(unread.argmax())
        raise ValueError(
            f"{cells.text_at(row)[:40]!r} at {cells.place(row)} is not a time like the others in {name!r}."
            " Give every row a date as YYYY-MM-DD, with or without a time of day, or every row a number."
        )
    readings = _likely_readings(readings, cells, groups, reading)
    habits, times = next(iter(readings.items()))
    rows, (before, after) = np.arange(len(times)), neighbours(groups)
    backwards = runs_backwards(times[before], times[after])
    if backwards and not (reading.time or reading.expected_times):
        remedy = "Name the earliest column first in --wide" if reading.wide else f"Give --time {name!r} to sort them"
        raise ValueError(
            f"The times in {name!r} run newest first, from {cells.text_at(0).strip()!r} at {cells.place(0)},"
            f" so the past would be predicted from the future. {remedy}."
        )
    if backwards or reading.time:
        # In a file that runs backwards, so do rows that share a time.
        rows = rows[::-1] if backwards else rows
        rows = rows[np.argsort(times[rows], kind="stable")]
    # Years that repeat are only part of a date.
    is_partial = not reading.time and times.dtype.kind != "M" and (times[after] == times[before]).any()
    return (rows, None, ()) if len(readings) > 1 or unread.any() or is_partial else (rows, times[rows], habits)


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
        if not len(before) or (step and (steps_between(times[before], times[after], step) <= 1).all()):
            even[key] = times
    reordered = not np.array_equal(order, np.lexsort((other, groups)))
    if reordered or (reading.time and not reading.consecutive and not even):
        row = int(np.argmax((one != other) & ~np.isnat(one)))
        raise ValueError(
            f"Dates such as {cells.text_at(row).strip()!r} at {cells.place(row)} could be day-first or month-first,"
            f" which changes the {'order of the rows' if reordered else 'gaps'}. Write them as YYYY-MM-DD."
        )
    return even or readings


def lay_out(rows: SequenceFile) -> SequenceFile:
    """The rounds that these rows make."""
    if "time" in rows.frame and len(rows.frame):
        rows = _along_time(rows)
    return rows if rows.reading.end is None else _closed(rows, clean_state(rows.reading.end))


def _along_time(rows: SequenceFile) -> SequenceFile:
    reading, name = rows.reading, rows.time_name
    frame = rows.frame.sort_values("time", kind="stable", ignore_index=True) if reading.time else rows.frame
    times, (before, after) = frame["time"].to_numpy(), neighbours(group_codes(frame))
    if (times[after] < times[before]).any():
        return replace(
            rows,
            in_order=False,
            how=f"{rows.how}, rows in file order, which is not that of {name!r} (--time sorts them)",
        )
    step = regular_step(times[before], times[after])
    steps = steps_between(times[before], times[after], step) if step else np.zeros(len(before))
    skipped = int(np.maximum(steps.round() - 1, 0).sum())
    if not reading.time:
        order = "in file order"
        if skipped or (step is None and (times[after] > times[before]).any()):
            uneven = f"skips {skipped:,} of its steps" if skipped else "skips unevenly"
            order += f" and joined, though {name!r} {uneven}{' (--time makes those gaps)' if skipped else ''}"
    elif reading.consecutive or step is None:
        order = f"sorted by {name!r}{' and taken as consecutive' if step else ', which has no regular step or gaps'}"
    else:
        order = f"sorted by {name!r}"
        _refuse_broken_steps(rows, frame, steps, before, after)
        frame = _with_gaps(frame, before, steps.round().astype(np.int64) - 1, step)
    step = step if steps.all() else None
    return replace(rows, frame=frame, how=f"{rows.how}, rows {order}", step=step, unit=round_noun(step, name_key(name)))


def _made_after(frame: pd.DataFrame, sources: np.ndarray) -> pd.DataFrame:
    made = frame.iloc[sources].assign(made=True, row=-1, fingerprint=np.uint64(0))
    return made.assign(outcome=made["outcome"].where(made["row"] >= 0))


def _with_gaps(frame: pd.DataFrame, before: np.ndarray, missing: np.ndarray, step: Step) -> pd.DataFrame:
    sources, times = np.repeat(before, missing), frame["time"].to_numpy()
    if not len(sources):
        return frame
    counts = np.arange(len(sources)) - np.repeat(np.cumsum(missing) - missing, missing) + 1
    gaps = _made_after(frame, sources).assign(time=advance(times[sources], counts, step, times))
    gaps[[name for name in frame if name.startswith("covariate/")]] = np.nan
    return pd.concat([frame, gaps]).sort_values("time", kind="stable", ignore_index=True)


def _closed(rows: SequenceFile, label: str) -> SequenceFile:
    frame = rows.frame.assign(outcome=with_labels(rows.frame["outcome"], [label], rows.reading))
    is_last = ~pd.Series(group_codes(frame)).duplicated(keep="last").to_numpy()
    ends = _made_after(frame, np.flatnonzero(is_last & (frame["outcome"] != label)))
    frame = pd.concat([frame, ends.fillna({"outcome": label})]).sort_index(kind="stable", ignore_index=True)
    return replace(rows, frame=frame, how=f"{rows.how}, each sequence closed with {label!r}")


def _refuse_broken_steps(
    rows: SequenceFile, frame: pd.DataFrame, steps: np.ndarray, before: np.ndarray, after: np.ndarray
) -> None:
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
    first, second = (
        f"'{show_time(frame['time'][at])}' at {rows.place(frame['row'][at])}" for at in (before[pair], after[pair])
    )
    raise ValueError(f"{first} and {second} {problem}, or give --consecutive to take the rows as they come.")
