"""From rows with times to rounds in the order of play."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from hpregret.grouping import neighbours
from hpregret.times.digits import calendar_turn
from hpregret.times.steps import Step, is_whole, regular_step, show_time
from hpregret.times.words import Words

# A longer gap is far likelier to be a mistyped date than a pause in the data.
MAX_GAP = 100_000


class Timing(NamedTuple):
    """What is known of some rows' times, and how to speak of the rows."""

    words: Words
    place: Callable[[int], str]
    consecutive: bool = False
    # Whether the user named the times; and if they are numbers, said that they spell no dates.
    is_named: bool = False
    is_plain: bool = False
    # Whether the outcomes are numbers, and not labels.
    are_numbers: bool = False
    zone: tzinfo | None = None


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each array has an entry a round. Within a time the groups go by name, so the rows' own order decides nothing."""

    # The row that gave the round; for a gap, the last row of its group before it.
    rows: np.ndarray
    is_gap: np.ndarray
    times: np.ndarray
    # Whether the round and the next are at one time, at which several groups have rounds.
    with_next: np.ndarray
    step: Step | None = None
    zone: tzinfo | None = None

    @classmethod
    def of(cls, times: np.ndarray, ranks: np.ndarray, step: Step | None = None) -> "Timeline":
        """For rows that need no gaps. `ranks` are from `ranks_of`."""
        rows = np.lexsort((ranks, times))
        return cls(rows, np.zeros(len(rows), bool), times[rows], _simultaneous(times[rows], ranks[rows]), step)

    def __getitem__(self, index: slice | np.ndarray) -> "Timeline":
        return replace(self, **{name: getattr(self, name)[index] for name in ("rows", "is_gap", "times", "with_next")})

    @property
    def index(self) -> pd.Index:
        index = pd.Index(self.times)
        return index if self.zone is None else index.tz_localize("UTC").tz_convert(self.zone)

    @property
    def given(self) -> np.ndarray:
        """Where each row's round is."""
        rounds = np.flatnonzero(~self.is_gap)
        return rounds[np.argsort(self.rows[rounds], kind="stable")]


def ranks_of(labels: Sequence[Any]) -> np.ndarray:
    """Each group's turn within a time. As text, an id has the same turn in a file and in Python."""
    return np.argsort(sorted(range(len(labels)), key=[*map(str, labels)].__getitem__))


def runs_backwards(before: np.ndarray, after: np.ndarray) -> bool:
    """For the times of neighbouring rows. A few rows out of place do not hide the direction."""
    return bool((after < before).sum() > 3 * (after > before).sum())


def lay_out_times(times: np.ndarray, ranks: np.ndarray, timing: Timing) -> Timeline:
    """Sort the rows, find their step, and make a gap of each step at which a group has no row."""
    before, after = neighbours(ranks)
    refuse_several_series(times, ranks, timing)
    # In rows that run newest first, so do the events that share a time.
    given = np.arange(len(times))[:: -1 if runs_backwards(times[before], times[after]) else 1]
    line = Timeline.of(times[given], ranks[given])
    line = replace(line, rows=given[line.rows], zone=timing.zone)
    before, after = neighbours(ranks[line.rows])
    earlier, later = line.times[before], line.times[after]
    step = regular_step(earlier, later, timing.zone)
    is_digits = step is not None and step.unit == "number" and not timing.is_plain
    if step and is_digits and (turn := calendar_turn(earlier, later, step)) is not None:
        if timing.is_named and not timing.consecutive:
            words = timing.words
            problem = f"might spell dates. Say how: {words.format}, such as %Y%m or %y%j. Or {words.plain_numbers}"
            _refuse(line, before[turn], after[turn], problem, timing)
        step = None
    if (repeats := earlier == later).any():
        if not timing.consecutive and not _are_events(step, line.times, ranks[line.rows], timing):
            problem = f"are the same time. Remove one, name each sequence with {timing.words.group}"
            _refuse(line, before[repeats.argmax()], after[repeats.argmax()], problem, timing)
        return line
    return with_gaps(replace(line, step=step), ranks, timing)


def with_gaps(line: Timeline, ranks: np.ndarray, timing: Timing) -> Timeline:
    """`ranks` go by row."""
    if line.step is None or timing.consecutive:
        return line
    before, after = neighbours(ranks[line.rows])
    steps = line.step.count(line.times[before], line.times[after])
    if not (is_sound := is_whole(steps) & (steps > 0.5)).all():
        pair = is_sound.argmin()
        _refuse(line, before[pair], after[pair], "are not a whole number of steps apart. Correct the time", timing)
    missing = steps.round().astype(np.int64) - 1
    if not (total := int(missing.sum())):
        return line
    if missing.max() > MAX_GAP or total > max(1000, 10 * len(steps)):
        problem = f"leave a gap of {missing.max():,} steps, of {total:,} in all. Correct the time"
        _refuse(line, before[missing.argmax()], after[missing.argmax()], problem, timing)
    sources = np.repeat(before, missing)
    counts = np.arange(total) - np.repeat(np.cumsum(missing) - missing, missing) + 1
    gaps = _as_given(line.step.after(line.times[sources], counts), line.times, line.step)
    rows = np.append(line.rows, line.rows[sources])
    whole = Timeline.of(np.append(line.times, gaps), ranks[rows], line.step)
    return replace(whole, rows=rows[whole.rows], is_gap=whole.rows >= len(line.rows), zone=line.zone)


def _as_given(gaps: np.ndarray, times: np.ndarray, step: Step) -> np.ndarray:
    """A gap is at the very time of other groups' rows for that step, whatever rounding or a holiday has done to it."""
    later = times.searchsorted(gaps)
    for near in (times[later.clip(max=len(times) - 1)], times[later - 1]):
        gaps = np.where(abs(step.count(gaps, near)) < 1e-4, near, gaps)
    return gaps


def _simultaneous(times: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    same = times[1:] == times[:-1]
    moments = np.append(0, np.cumsum(~same))
    is_shared = np.bincount(moments[1:], same & (ranks[1:] != ranks[:-1]), moments[-1] + 1) > 0
    return np.append(same & is_shared[moments[1:]], False)[: len(times)]


def _are_events(step: Step | None, times: np.ndarray, ranks: np.ndarray, timing: Timing) -> bool:
    """Whether a group's rows that share a time are a log of events, and not a mistake or several series."""
    if not timing.are_numbers:
        return step is None or not timing.is_named
    sizes = pd.DataFrame({"time": times, "rank": ranks}).value_counts().value_counts(normalize=True)
    return step is None and (sizes.index[0] == 1 or sizes.iloc[0] < 0.6)


def refuse_several_series(times: np.ndarray, groups: np.ndarray, timing: Timing) -> None:
    """Times that run through the same values again and again. Sorting would shuffle their rows into one another."""
    before, after = neighbours(groups)
    rises, falls = times[after] > times[before], times[after] < times[before]
    if not (rises.any() and falls.any()) or max(rises.mean(), falls.mean()) < 0.75:
        return
    if pd.DataFrame({"time": times, "group": groups}).duplicated().mean() >= 1 / 3:
        row, words = after[(falls if rises.sum() > falls.sum() else rises).argmax()], timing.words
        raise ValueError(
            f"The times start again with '{show_time(times[row])}' at {timing.place(row)}. If the rows hold several"
            f" sequences, name each with {words.group}. If this is only part of a date, name all of its columns, as in"
            f" {words.several_columns}."
        )


def _refuse(line: Timeline, before: int, after: int, problem: str, timing: Timing) -> NoReturn:
    first, second = (f"'{show_time(line.index[at])}' at {timing.place(line.rows[at])}" for at in (before, after))
    raise ValueError(
        f"{first} and {second} {problem}, or give {timing.words.consecutive} to take the rows as they come."
    )
