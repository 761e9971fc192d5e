"""Which rows of a file are old, where no dates tell. Symbols repeat by chance, so in doubt the user must say."""

from bisect import bisect
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpregret.files.fingerprints import combine
from hpregret.files.sequence_file import group_codes
from hpregret.ledger.pairs import UNMATCHED, Answer, differ, match_in_turn, observed, shared_groups, turns, values_of

# A stretch whose value changes this often does not come again by chance.
_VARIED = 16
# Where the user has said that rows repeat, a match of this many is not passed over for a shorter one.
_LONG = 30


@dataclass(frozen=True)
class _Stretch:
    """Rows as numbers: `contents` stand for their cells, and `keys` for those with where they belong."""

    keys: np.ndarray
    contents: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, contents: np.ndarray, groups: np.ndarray, groups_are_lines: bool) -> "_Stretch":
        # A line's number is no name, so there a symbol is known by its place in the line.
        places = turns(groups) if groups_are_lines else groups
        return cls(combine([places.astype(np.uint64), contents]), contents, groups)

    def __getitem__(self, rows: slice | np.ndarray) -> "_Stretch":
        return _Stretch(self.keys[rows], self.contents[rows], self.groups[rows])

    def changes(self) -> np.ndarray:
        """How often each group's value changes. There are none in a cycle, such as a rota, which new rows repeat."""
        if self.keys[: len(self.keys) // 2].tobytes() in self.keys[1:].tobytes():
            return np.zeros(1, int)
        order = np.argsort(self.groups, kind="stable")
        groups, contents = self.groups[order], self.contents[order]
        return np.bincount(groups[1:][(np.diff(groups) == 0) & (contents[1:] != contents[:-1])], minlength=1)


def match_undated(
    saved: pd.DataFrame, new: pd.DataFrame, answer: Answer, doubt: str, groups_are_lines: bool = False
) -> np.ndarray:
    """Each new row's position among the saved ones, or UNMATCHED. `doubt` begins any refusal."""
    all_new = np.full(len(new), UNMATCHED)
    if answer.is_given("new"):
        return all_new
    groups = (group_codes(saved), group_codes(new)) if groups_are_lines else shared_groups(saved, new)
    from_start, history = match_in_turn(*groups), len(saved) if groups_are_lines else np.isin(*groups).sum()
    if answer.word == "replace":
        if len(new) < history:
            raise ValueError(
                f"{doubt}. --overlap replace takes the file as the whole history, and it is shorter than that."
                " Give all of the rows, or start another state file."
            )
        return from_start

    sides = list(zip((saved, new), groups, strict=True))
    old, given = (_Stretch.of(_hash_values(frame), codes, groups_are_lines) for frame, codes in sides)
    if not _has_any_old(old[observed(saved)], given[observed(new)], groups_are_lines):
        return all_new
    has_cells = all(frame["fingerprint"].to_numpy().all() for frame in (saved, new))
    shares_cells = has_cells and new["fingerprint"].isin(saved["fingerprint"]).any()
    if shares_cells:
        # The other cells of a row tell apart those whose outcomes are the same.
        old, given = (_Stretch.of(frame["fingerprint"].to_numpy(), codes, groups_are_lines) for frame, codes in sides)

    found = from_start != UNMATCHED
    before, now, copied = saved.iloc[from_start[found]], new[found], old[from_start[found]]
    is_grown = (
        found.sum() == history
        and not (differ(before, now) & observed(before) & observed(now)).any()
        and np.mean(copied.keys == given.keys[found]) >= 0.5
    )
    changes = copied.changes() if is_grown else np.zeros(1, int)
    if answer.word == "new":
        if changes.sum() >= _VARIED or _repeats_rows(old, given, saved):
            raise ValueError(
                f"{doubt}. Earlier files held only new rows, but this one repeats saved ones."
                " Give --overlap skip to skip those, or --overlap new if every row is new."
            )
        return all_new
    if answer.word is None:
        if history == len(saved) and (changes.sum() if groups_are_lines else changes.max()) >= _VARIED:
            return from_start
        raise ValueError(
            f"{doubt}. Give --overlap new if every row is new, or --overlap skip if the file begins with rows that"
            " were given before. The answer is remembered."
        )
    # If no row is as it was, equal outcomes alone are likely to be chance.
    can_compare = shares_cells or not has_cells
    if is_grown and (can_compare or changes.sum() >= _VARIED):
        return from_start
    if can_compare and (start := _start_of_repeat(old, given, answer, has_ids(saved))) is not None:
        positions = start + np.arange(len(new))
        return np.where(positions < len(saved), positions, UNMATCHED)
    raise ValueError(
        f"{doubt}. The file does not clearly begin with a copy of the last saved rows, so one may have changed. Give"
        " --overlap replace if it is the whole history, or cut it down to the new rows and give --overlap new."
    )


def has_ids(saved: pd.DataFrame) -> bool:
    """Whether every row is unlike every other, so that the same row again is an old one."""
    return len(saved) - len(np.unique(group_codes(saved))) >= _VARIED and saved["fingerprint"].is_unique


def _hash_values(frame: pd.DataFrame) -> np.ndarray:
    return combine(np.nan_to_num(column + 0.0, nan=np.inf).view(np.uint64) for column in values_of(frame).T)


def _has_any_old(old: _Stretch, given: _Stretch, groups_are_lines: bool) -> bool:
    """Whether some row is like a saved one. Of short lines, it takes a whole saved line."""
    if not groups_are_lines or min(np.bincount(each.groups, minlength=1).max() for each in (old, given)) >= _VARIED:
        return bool(np.isin(given.keys, old.keys).any())
    saved, new = (pd.Series(each.keys >> np.uint64(24)).groupby(each.groups).cumsum() for each in (old, given))
    return bool(new.isin(saved.groupby(old.groups).last()).any())


def _matched_ends(old: np.ndarray, given: np.ndarray) -> tuple[int, int]:
    """How much of the file's start occurs in the saved rows, and how much of their end occurs in the file."""

    def longest_start(keys: np.ndarray, text: bytes) -> int:
        return bisect(range(len(keys)), False, key=lambda last: keys[: last + 1].tobytes() not in text)

    return longest_start(given, old.tobytes()), longest_start(old[::-1], given[::-1].tobytes())


def _repeats_rows(old: _Stretch, given: _Stretch, saved: pd.DataFrame) -> bool:
    head, tail = _matched_ends(old.keys, given.keys)
    if has_ids(saved) and np.isin(given.contents[:1], saved["fingerprint"]).any():
        return True
    return any(part.changes().sum() >= _VARIED for part in (given[:head], old[len(old.keys) - tail :]))


def _start_of_repeat(saved: _Stretch, file: _Stretch, answer: Answer, are_distinct: bool) -> int | None:
    """Where among the saved rows the file begins, or None if that is unclear."""
    old, given = saved.keys, file.keys
    head, tail = _matched_ends(old, given)
    lengths = (head, *range(min(head, _LONG), 0, -1))
    overlap = next((n for n in lengths if n and np.array_equal(old[-n:], given[:n])), 0)
    if overlap < head == len(given) and (not answer.is_remembered or file.changes().sum() >= _VARIED):
        return old.tobytes().rindex(given.tobytes()) // old.itemsize
    # A short match is skipped only on the user's word for this very file.
    shortest = _VARIED if answer.is_remembered and not are_distinct else 1
    if overlap < shortest or (overlap >= _VARIED and _is_periodic(given[:overlap])):
        return None
    # A longer match elsewhere is the mark of a copy in which some row has changed.
    rival = max(head, tail)
    is_edited_copy = len(given) >= len(old) and np.mean(given[: len(old)] == old) >= 0.75
    is_clear = rival == overlap and (overlap >= _LONG or not is_edited_copy)
    is_tolerable = not (answer.is_remembered or rival >= _LONG or is_edited_copy)
    return len(old) - overlap if is_clear or is_tolerable else None


def _is_periodic(keys: np.ndarray) -> bool:
    """In a long run of one value, or in a cycle, any number of rows could be the old ones."""
    period = keys.tobytes().find(keys[: len(keys) // 2].tobytes(), 1) // keys.itemsize
    return period > 0 and np.array_equal(keys[period:], keys[:-period])
