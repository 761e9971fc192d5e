"""Which rows of a file are old, where no dates tell. Symbols repeat by chance, so in doubt the user must say."""

from bisect import bisect

import numpy as np
import pandas as pd

from hpregret.files.fingerprints import combine
from hpregret.files.sequence_file import group_codes
from hpregret.ledger.pairs import UNMATCHED, Answer, differ, match_in_turn, observed, shared_groups, turns, values_of

# A stretch whose value changes this often is not taken for a coincidence.
ENOUGH = 16
# Nor, where the user has said that rows repeat, is a stretch of this many.
_LONG = 30


def match_undated(
    saved: pd.DataFrame, new: pd.DataFrame, answer: Answer, doubt: str, groups_are_lines: bool = False
) -> np.ndarray:
    """Each new row's position among the saved ones, or UNMATCHED. `doubt` begins any refusal."""
    all_new = np.full(len(new), UNMATCHED)
    if answer.is_given("new"):
        return all_new
    groups = (group_codes(saved), group_codes(new)) if groups_are_lines else shared_groups(saved, new)
    from_start = match_in_turn(*groups)
    if answer.word == "replace":
        if len(new) < (len(saved) if groups_are_lines else np.isin(*groups).sum()):
            raise ValueError(
                f"{doubt}. --overlap replace takes the file as the whole history, and it is shorter than that."
                " Give all of the rows, or start another state file."
            )
        return from_start

    # A line's number is no name, so a symbol is known by its place in the line.
    places = [turns(each) if groups_are_lines else each for each in groups]
    values = [_keys(each, *values_of(frame).T) for each, frame in zip(places, (saved, new), strict=True)]
    if not _has_any_old(saved, new, groups, values, groups_are_lines):
        return all_new
    prints = [frame["fingerprint"].to_numpy() for frame in (saved, new)]
    is_comparable = all(each.all() for each in prints)
    shares_rows = is_comparable and bool(np.isin(prints[1], prints[0]).any())
    # Where other cells can be compared, they tell apart rows whose outcomes are the same.
    old, given = map(_keys, places, prints) if shares_rows else values

    found = from_start != UNMATCHED
    pairs = saved.iloc[from_start[found]], new[found]
    agrees = not (differ(*pairs) & observed(pairs[0]) & observed(pairs[1])).any()
    agrees = agrees and found.any() and np.mean(old[from_start[found]] == given[found]) >= 0.5
    is_grown = agrees and found.sum() == np.isin(*groups).sum()
    if answer.word == "new":
        if (is_grown and _is_distinctive(old[from_start[found]])) or _repeats_rows(old, given):
            raise ValueError(
                f"{doubt}. Earlier files held only new rows, but this one repeats saved ones."
                " Give --overlap skip to skip those, or --overlap new if every row is new."
            )
        return all_new
    if is_grown and _is_distinctive(old[from_start[found]]) and (answer.word or found.sum() == len(saved)):
        return from_start
    if answer.word is None:
        raise ValueError(
            f"{doubt}. Give --overlap new if every row is new, or --overlap skip if the file begins with rows that"
            " were given before. The answer is remembered."
        )
    if shares_rows or not is_comparable:
        start = 0 if is_grown else _start_of_repeat(old, given, answer)
        if start is not None:
            positions = start + np.arange(len(new))
            return from_start if is_grown else np.where(positions < len(saved), positions, UNMATCHED)
    raise ValueError(
        f"{doubt}. The file does not clearly begin with a copy of the last saved rows, so one may have changed. Give"
        " --overlap replace if it is the whole history, or cut it down to the new rows and give --overlap new."
    )


def _keys(*columns: np.ndarray) -> np.ndarray:
    plain = (np.nan_to_num(each + 0.0, nan=np.inf) if each.dtype.kind == "f" else each for each in columns)
    return combine(each.astype(f"{each.dtype.kind}8").view(np.uint64) for each in plain)


def _has_any_old(saved: pd.DataFrame, new: pd.DataFrame, groups: tuple, values: list, groups_are_lines: bool) -> bool:
    """Whether some row is like a saved one. Of short lines, it takes a whole saved line."""
    if not groups_are_lines or min(np.bincount(each).max() for each in groups) >= ENOUGH:
        return bool(np.isin(values[1][observed(new)], values[0][observed(saved)]).any())
    old, given = (
        pd.Series(keys >> np.uint64(24)).groupby(each).cumsum() for keys, each in zip(values, groups, strict=True)
    )
    return bool(given.isin(old.groupby(groups[0]).last()).any())


def _is_varied(keys: np.ndarray) -> bool:
    return int(np.count_nonzero(keys[1:] != keys[:-1])) >= ENOUGH


def _is_distinctive(keys: np.ndarray) -> bool:
    """Varied, and not a cycle such as a weekly rota, which new rows would go on repeating."""
    return _is_varied(keys) and keys[: len(keys) // 2].tobytes() not in keys[1:].tobytes()


def _longest_start(keys: np.ndarray, within: np.ndarray) -> int:
    """How much of the start of `keys` occurs anywhere in `within`."""
    text = within.tobytes()
    return bisect(range(len(keys)), False, key=lambda last: keys[: last + 1].tobytes() not in text)


def _repeats_rows(old: np.ndarray, given: np.ndarray) -> bool:
    if len(pd.unique(old)) == len(old) >= ENOUGH and np.isin(given[:1], old).any():
        return True
    ends = given[: _longest_start(given, old)], old[len(old) - _longest_start(old[::-1], given[::-1]) :]
    return any(map(_is_distinctive, ends))


def _start_of_repeat(old: np.ndarray, given: np.ndarray, answer: Answer) -> int | None:
    """Where among the saved rows the file begins, or None if that is unclear."""
    head, tail = _longest_start(given, old), _longest_start(old[::-1], given[::-1])
    lengths = (head, *range(min(head, _LONG), 0, -1))
    overlap = next((n for n in lengths if n and np.array_equal(old[-n:], given[:n])), 0)
    if overlap < head == len(given) and (_is_varied(given) or not answer.is_remembered):
        return old.tobytes().rindex(given.tobytes()) // old.itemsize
    # In a long run of one value, any number of rows could be the old ones.
    if not overlap or (overlap >= ENOUGH and (given[:overlap] == given[0]).all()):
        return None
    # A longer match elsewhere is the mark of a copy in which some row has changed.
    rival = max(head, tail)
    is_edited_copy = len(given) >= len(old) and np.mean(given[: len(old)] == old) >= 0.75
    is_clear = rival == overlap and (overlap >= _LONG or not is_edited_copy)
    is_tolerable = not (answer.is_remembered or rival >= _LONG or is_edited_copy)
    return len(old) - overlap if is_clear or is_tolerable else None
