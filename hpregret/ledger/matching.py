"""Find each row of a file among the saved ones, and the saved rows that it does away with."""

import numpy as np
import pandas as pd

from hpregret.files.sequence_file import SequenceFile
from hpregret.ledger.dated import match_dated, withdrawn
from hpregret.ledger.pairs import UNMATCHED, Answer, first_of, name_of, observed, undated_part
from hpregret.ledger.stored import Ledger
from hpregret.ledger.undated import match_undated


def pair_by_content(
    saved: pd.DataFrame, new: pd.DataFrame, rows: SequenceFile, answer: Answer
) -> tuple[np.ndarray, np.ndarray]:
    """Each new row's position among the saved ones, or UNMATCHED; and which saved rows are to go."""
    doubt = f"No dates tell whether the rows of {rows.name} are among the saved ones"
    match = match_undated(saved, new, answer, doubt, rows.groups_are_lines)
    gone = np.full(len(saved), answer.word == "replace")
    if "group" in saved and not rows.groups_are_lines:
        gone &= saved["group"].isin(new["group"].unique()).to_numpy()
    gone[match[match != UNMATCHED]] = False
    return match, gone


def pair_by_time(
    saved: pd.DataFrame, new: pd.DataFrame, rows: SequenceFile, answer: Answer
) -> tuple[np.ndarray, np.ndarray]:
    """The same, where saved rows have times."""
    if "time" not in new:
        if not answer.is_given("new"):
            raise ValueError(
                f"The saved rows are known by their dates, and some of {rows.name} have none that is clear. Give"
                " every row a date as YYYY-MM-DD, or give --overlap new if they all come after the saved ones."
            )
        return np.full(len(new), UNMATCHED), np.zeros(len(saved), bool)
    if (saved["time"].dtype.kind == "M") != (new["time"].dtype.kind == "M"):
        raise ValueError("The times mix dates with plain numbers. Write them the same way in every file.")
    match = match_dated(saved, new, answer, rows.name)
    gone = np.zeros(len(saved), bool) if answer.is_given("skip") else withdrawn(saved, new, match)
    if gone.any() and answer.word != "replace":
        old, fresh = saved[gone].iloc[0], new[match == UNMATCHED]
        fresh = fresh[fresh["group"] == old["group"]] if "group" in new else fresh
        instead = "".join(
            f", and has a new one{name_of(row)} at {rows.place(row['row'])}" for _, row in fresh[:1].iterrows()
        )
        raise ValueError(
            f"{rows.name} no longer has the saved row{name_of(old)}{first_of(gone, 'row')}{instead}. Give --overlap"
            " replace to mend the past, or --overlap skip to keep what is saved."
        )
    fresh = new["time"][(match == UNMATCHED) & observed(new)]
    return match, gone | _now_dated(saved, fresh, rows.name, answer)


def _now_dated(saved: pd.DataFrame, fresh: pd.Series, name: str, answer: Answer) -> np.ndarray:
    """The saved rows with no date, if the user says that the rows at the `fresh` times are those again."""
    undated = saved["time"].isna().to_numpy()
    if undated.any() and len(fresh) and not answer.is_given("new"):
        if answer.word == "replace" and len(fresh) >= (undated & observed(saved)).sum():
            return undated
        if undated[-1] or fresh.min() < saved["time"][: undated_part(saved)].max():
            raise ValueError(
                f"Of the saved rows, {undated.sum():,} have no date, so {name} may hold them again. Give --overlap"
                " replace if it holds them all, with their dates, or give only later rows and --overlap new."
            )
    return np.zeros(len(saved), bool)


def refuse_respelled_groups(ledger: Ledger, rows: SequenceFile) -> None:
    """Under another spelling, a group's whole history would be learned a second time."""
    names = set(rows.frame["group"].unique())
    absent = {name.casefold(): name for name in ledger.group_ids.keys() - names}
    for name in sorted(names - ledger.group_ids.keys()):
        if name.casefold() in absent:
            raise ValueError(
                f"{rows.name} has the group {name!r}, and the saved rows have {absent[name.casefold()]!r}. Spell it"
                " as it was saved, or if it is another group, give its rows with --overlap new."
            )


def with_own_groups(saved: pd.DataFrame, new: pd.DataFrame, match: np.ndarray, are_lines: bool) -> pd.DataFrame:
    """A line or a cell is a whole sequence. One that is not saved gets a name that no saved one has."""
    found, taken = match != UNMATCHED, set(saved["group"].unique())
    names = dict(zip(new["group"][found], saved["group"].iloc[match[found]], strict=True))
    fresh = [name for name in new["group"].unique() if name not in names]
    last = max(len(taken), *(int(name) if name.isdecimal() else 0 for name in taken))
    clashes = not taken.isdisjoint(fresh)
    for position, name in enumerate(fresh, start=1):
        names[name], repeat = str(last + position) if are_lines and clashes else name, 1
        while names[name] in taken:
            repeat += 1
            names[name] = f"{name} ({repeat})"
        taken.add(names[name])
    return new.assign(group=new["group"].astype(object).map(names))
