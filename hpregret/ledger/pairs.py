"""Setting a file's rows beside saved ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hpregret.files.sequence_file import group_codes
from hpregret.times import show_time

UNMATCHED = -1


class Answer(NamedTuple):
    """What the user says of rows that may be old: new, skip or replace, now or on an earlier day."""

    word: str | None
    is_remembered: bool = False

    def is_given(self, word: str) -> bool:
        return self.word == word and not self.is_remembered


def shared_groups(saved: pd.DataFrame, new: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The group of each row, numbered alike on both sides."""
    codes = group_codes(pd.concat([saved.filter(["group", "row"]), new.filter(["group", "row"])]))
    return codes[: len(saved)], codes[len(saved) :]


def turns(keys: np.ndarray) -> np.ndarray:
    """How many earlier rows have the same key."""
    return pd.Series(keys).groupby(keys).cumcount().to_numpy()


def match_in_turn(saved_keys: np.ndarray, new_keys: np.ndarray, skipped: np.ndarray | int = 0) -> np.ndarray:
    """For the nth new row with a key, the position of the nth saved row with it, after passing `skipped` of those."""
    width = len(saved_keys) + len(new_keys) + 1
    saved = pd.Index(saved_keys * width + turns(saved_keys))
    return saved.get_indexer(new_keys * width + turns(new_keys) + skipped)


def values_of(frame: pd.DataFrame) -> np.ndarray:
    """Each row's outcome and covariates as numbers, with NaN where they are missing."""
    outcomes = frame["outcome"]
    if isinstance(outcomes.dtype, pd.CategoricalDtype):
        outcomes = outcomes.cat.codes.where(outcomes.notna())
    names = sorted(name for name in frame if name.startswith("covariate/"))
    return np.column_stack([outcomes, *(frame[name] for name in names)]).astype(float)


def differ(one: pd.DataFrame, other: pd.DataFrame) -> np.ndarray:
    """Row by row, for frames with the same states."""
    ours, theirs = values_of(one), values_of(other)
    return ((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))).any(axis=1)


def observed(frame: pd.DataFrame) -> np.ndarray:
    return frame["outcome"].notna().to_numpy()


def undated_part(frame: pd.DataFrame) -> int:
    """How many rows there are up to the last that has no time. Those can only stay as they were played."""
    undated = np.flatnonzero(frame["time"].isna() & ~frame["made"] if "time" in frame else [])
    return int(undated[-1]) + 1 if len(undated) else 0


def name_of(row: pd.Series) -> str:
    """Words that follow a noun in a message, such as " of 'north' for 2024-01-03"."""
    group = f" of {row['group']!r}" if "group" in row else ""
    return group + (f" for {show_time(row['time'])}" if "time" in row else "")


def first_of(marked: np.ndarray, noun: str) -> str:
    return f" (the first {noun} of {marked.sum():,})" if marked.sum() > 1 else ""
