"""Which rows of a file ask for forecasts, and when the rounds to come are."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hpregret.files.sequence_file import SequenceFile, group_codes
from hpregret.sequences.rounds import waiting_rounds
from hpregret.times import show_time


def last_rows(frame: pd.DataFrame) -> np.ndarray:
    """Each group's last position, with the groups in order of first appearance."""
    return pd.Series(np.arange(len(frame))).groupby(group_codes(frame)).max().to_numpy()


def is_waiting(sequence: SequenceFile) -> np.ndarray:
    """A group's last rows are still to come if they have no outcome. An unknown base or word is just missing."""
    frame, groups = sequence.frame, group_codes(sequence.frame)
    if sequence.reading.format not in ("table", "lines"):
        return np.zeros(len(frame), bool)
    return waiting_rounds(groups, frame["outcome"].notna().to_numpy(), ~frame["made"].to_numpy())


def is_asked_for(sequence: SequenceFile, steps: int) -> np.ndarray:
    waiting = is_waiting(sequence)
    return waiting & (pd.Series(waiting).groupby(group_codes(sequence.frame)).cumsum().to_numpy() <= steps)


def split_off_waiting(sequence: SequenceFile) -> tuple[SequenceFile, pd.DataFrame]:
    """The rounds that have been played, and the file's rows that are still to be."""
    waiting = is_waiting(sequence)
    played = replace(sequence, frame=sequence.frame[~waiting].reset_index(drop=True))
    return played, sequence.frame[waiting & ~sequence.frame["made"].to_numpy()]


def coming_times(sequence: SequenceFile, steps: int) -> list[list[str | None]]:
    """For each group and step: the time of a waiting row, or else one that is counted on from the last row."""
    frame, last = sequence.frame, last_rows(sequence.frame)
    if "time" not in frame:
        return [[None] * steps] * len(last)
    rows, every = np.flatnonzero(is_asked_for(sequence, steps)), frame["time"].dropna().unique()
    groups, given = group_codes(frame)[rows], frame["time"].to_numpy()
    times = np.repeat(given[last, None], steps, axis=1)
    times[groups, pd.Series(groups).groupby(groups).cumcount()] = given[rows]
    beyond = np.arange(1, steps + 1) - np.bincount(groups, minlength=len(last))[:, None]
    known = ~pd.isna(times) & ((beyond <= 0) | (sequence.step is not None))
    if sequence.step is not None:
        follows = known & (beyond > 0)
        times[follows] = sequence.step.after(times[follows], beyond[follows])
    if times.dtype.kind != "M":
        texts = [show_time(time) for time in times.ravel().tolist()]
    else:
        habits, moments = sequence.reading.habits, pd.DatetimeIndex([*times[known], *every[-100:]])
        is_daily = "UTC" not in habits and (moments == moments.normalize()).all()
        part = slice(10) if is_daily else slice(11 if "times of day" in habits else 0, None)
        texts = [time.isoformat()[part] + "+00:00" * ("UTC" in habits) for time in pd.DatetimeIndex(times.ravel())]
    return (
        np.array([x if own else None for x, own in zip(texts, known.flat, strict=True)]).reshape(known.shape).tolist()
    )
