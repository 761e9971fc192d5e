"""How a file is to be read, and what reading it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpregret.times import COMMAND_LINE, Step, Timeline, Timing, Words
from hpregret.times.timeline import ranks_of


@dataclass(frozen=True)
class Reading:
    """The options of `hpregret predict` that say how to read a file, and what earlier files have shown."""

    format: str | None = None
    column: str | None = None
    group: str | None = None
    time: str | None = None
    time_format: str | None = None
    no_time: bool = False
    consecutive: bool = False
    missing: Sequence[str] = ()
    separator: str | None = None
    wide: str | None = None
    end: str | None = None
    states: Sequence[str] | None = None
    edges: Sequence[float] | None = None
    numeric: bool = False
    # Whether outcomes that look like measurements are read as numbers, and not refused.
    may_be_numeric: bool = False
    covariates: Sequence[str] = ()
    # Those of the covariates that hold labels.
    labelled: Sequence[str] = ()
    # Whether a covariate may hold labels if it is not of numbers. A blank is then a label too.
    may_be_labelled: bool = False
    # Conventions that a short file cannot show by itself, such as "day first" or "protein".
    habits: Sequence[str] = ()
    known_labels: Sequence[str] = ()
    # The latest time so far, and the one that should follow it.
    expected_times: Sequence[np.datetime64] = ()
    # The format in which the times were read, which the headers of several columns may have given.
    read_as: str | None = None
    words: Words = COMMAND_LINE

    def timing(self, place: Callable[[int], str], are_numbers: bool = False) -> Timing:
        is_named, is_plain = self.time is not None, self.time_format is not None
        return Timing(self.words, place, self.consecutive, is_named, is_plain, are_numbers)


@dataclass(frozen=True, eq=False)
class SequenceFile:
    """A file's outcomes. `frame` has a row for each, with the columns that apply out of these:

    `outcome`, `group`, `time` and `covariate/NAME`; `fingerprint`, a hash of the row's cells; `row`, which `place`
    turns into words; and `made`, true of a round that no row gave, such as a gap.
    """

    frame: pd.DataFrame
    reading: Reading
    place: Callable[[int], str]
    name: str
    how: str
    unit: str = "round"
    header: Sequence[str] = ()
    time_name: str = "time"
    step: Step | None = None
    # Line numbers tell groups apart within this file, but do not name them.
    groups_are_lines: bool = False

    def _column(self, name: str) -> np.ndarray | None:
        return self.frame[name].to_numpy() if name in self.frame else None

    @property
    def outcomes(self) -> pd.Series:
        outcomes = self.frame["outcome"].rename(self.reading.column)
        return outcomes if self.times is None else outcomes.set_axis(pd.Index(self.times, name=self.time_name))

    @property
    def states(self) -> tuple[str, ...] | None:
        return None if self.reading.numeric else tuple(self.frame["outcome"].cat.categories)

    @property
    def groups(self) -> np.ndarray | None:
        return self._column("group")

    @property
    def times(self) -> np.ndarray | None:
        times = self._column("time")
        return None if times is None or pd.isna(times).any() else times

    @property
    def timeline(self) -> Timeline | None:
        """Of the rounds, each of which counts as a row."""
        return None if (times := self.times) is None else Timeline.of(times, group_ranks(self.frame), self.step)

    @property
    def covariates(self) -> dict[str, np.ndarray]:
        return {name: self.frame[f"covariate/{name}"].to_numpy() for name in self.reading.covariates}

    @property
    def is_gap(self) -> np.ndarray:
        return (self.frame["made"] & self.frame["outcome"].isna()).to_numpy()

    @property
    def gaps(self) -> int:
        return int(self.is_gap.sum())

    @property
    def description(self) -> str:
        return f"Read {self.name} as {self.how}."


def frame_of(**columns: object) -> pd.DataFrame:
    frame = pd.DataFrame({name: values for name, values in columns.items() if values is not None})
    return frame.assign(made=False)


def group_ranks(frame: pd.DataFrame) -> np.ndarray:
    if "group" not in frame:
        return np.zeros(len(frame), np.int64)
    codes, labels = pd.factorize(frame["group"])
    return ranks_of(labels)[codes]


def group_codes(frame: pd.DataFrame) -> np.ndarray:
    """Each row's group, numbered in order of first appearance."""
    return pd.factorize(frame["group"])[0] if "group" in frame else np.zeros(len(frame), np.int64)
