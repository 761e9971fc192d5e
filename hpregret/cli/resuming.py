"""`predict --state`: giving a saved learner only the rows that it has not had."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from hpregret.files import SequenceFile, Step, missing_steps
from hpregret.files.steps import show_time
from hpregret.online import Learner, Run

# A match that the learner would have found this surprising is a repeat, and no coincidence.
_CONVINCING_NATS = 20.0


def agreed_edges(edges: tuple[float, ...] | None, saved: Learner | None) -> tuple[float, ...] | None:
    """Other edges would give the saved labels another meaning."""
    if saved is None or "edges" not in saved.attachments:
        return edges
    before = tuple(saved.attachments["edges"].tolist())
    if edges not in (None, before):
        raise ValueError(f"The learner was saved with the edges {list(before)}. Leave --edges out.")
    return before or None


def continue_with(learner: Learner, sequence: SequenceFile, overlap: str | None, has_gaps: Any) -> tuple[Run, str]:
    """Feed the learner, and return its whole run with a sentence on what was done."""
    before, kept, total = len(learner), learner.attachments, len(sequence.outcomes)
    if len(kept.get("fingerprints", ())) != before:
        # The learner was fed from Python, so nothing is known of its rows but their outcomes.
        kept = {}
    fresh, dated = sequence, False
    if before:
        past = learner.run()
        dated = "times" in kept and sequence.times is not None and kept["times"].dtype == _times(sequence).dtype
        if overlap != "new":
            rows = _later_rows(past, kept["times"], sequence) if dated else _unseen_rows(past, kept, sequence, overlap)
            fresh = rows_of(sequence, rows)
    added = len(fresh.outcomes)
    if before and added == total and fresh.groups_are_lines and fresh.groups is not None:
        fresh = dataclasses.replace(fresh, groups=fresh.groups + f" after round {before}")
    step = Step(float(kept["step"][0]), str(kept["step"][1])) if "step" in kept else sequence.step  # type: ignore[arg-type]
    if dated and has_gaps and step is not None and overlap != "new":
        fresh = _with_gaps(past, kept["times"], fresh, step)

    learner.extend(fresh.outcomes, fresh.groups, fresh.covariates)
    if added:
        _remember(learner, kept, fresh, step, keeps_times=dated or not before)
    run = learner.run()
    if "times" in learner.attachments and len(learner.attachments["times"]) == len(run):
        run.index = pd.Index(learner.attachments["times"], name=sequence.outcomes.index.name)
    if not before:
        return run, "Started a new saved learner."
    skipped = f" Skipped {total - added:,} that it had already seen." if added < total else ""
    return run, f"Added {added:,} rows to the saved learner's {before:,}.{skipped}"


def _remember(learner: Learner, kept: dict, fresh: SequenceFile, step: Step | None, keeps_times: bool) -> None:
    earlier = kept.get("fingerprints", np.zeros(len(learner) - len(fresh.outcomes), np.uint64))
    news = {"fingerprints": np.append(earlier, fresh.fingerprints), "last_added": np.array(len(fresh.outcomes))}
    if keeps_times and fresh.times is not None:
        news["times"] = np.append(kept.get("times", _times(fresh)[:0]), _times(fresh))
    if step is not None:
        news["step"] = np.array([str(part) for part in step])
    learner.attachments = {name: array for name, array in learner.attachments.items() if name != "times"} | news


def rows_of(sequence: SequenceFile, rows: np.ndarray) -> SequenceFile:
    return dataclasses.replace(
        sequence,
        outcomes=sequence.outcomes.iloc[rows],
        fingerprints=sequence.fingerprints[rows],
        groups=None if sequence.groups is None else sequence.groups[rows],
        times=None if sequence.times is None else sequence.times[rows],
        covariates={name: values[rows] for name, values in sequence.covariates.items()},
    )


def _times(sequence: SequenceFile) -> np.ndarray:
    assert sequence.times is not None
    return sequence.times.astype("datetime64[us]" if sequence.times.dtype.kind == "M" else np.float64)


def _timeline(groups: np.ndarray | None, times: np.ndarray, outcomes: Any) -> pd.DataFrame:
    table = pd.DataFrame({"group": "" if groups is None else groups, "time": times})
    table["outcome"] = np.asarray(outcomes, dtype=object)
    return table.assign(repeat=table.groupby(["group", "time"]).cumcount())


def _latest(past: Run, times: np.ndarray) -> pd.Series:
    return _timeline(past.groups, times, past.outcomes).groupby("group")["time"].max()


def _later_rows(past: Run, times: np.ndarray, sequence: SequenceFile) -> np.ndarray:
    """A dated row is known by its group and time. One that is not later must agree with what was learned."""
    old, new = (
        _timeline(past.groups, times, past.outcomes),
        _timeline(sequence.groups, _times(sequence), sequence.outcomes),
    )
    both = new.merge(
        old.dropna(subset="time"), "left", ["group", "time", "repeat"], suffixes=("", "_old"), indicator=True
    )
    matched = (both["_merge"] == "both").to_numpy()
    earlier = new["time"].to_numpy() < _latest(past, times).reindex(new["group"]).to_numpy()
    clash = (
        (matched | earlier) & new["outcome"].notna().to_numpy() & (both["outcome"] != both["outcome_old"]).to_numpy()
    )
    if clash.any():
        row = int(np.argmax(clash))
        had = "no outcome" if pd.isna(both["outcome_old"][row]) else repr(both["outcome_old"][row])
        raise ValueError(
            f"The file has {new['outcome'][row]!r} at {show_time(_times(sequence)[row])}, which the saved learner has "
            f"passed, with {had}. To change the past, start a new state file; if the rows are new, give --overlap new."
        )
    return np.flatnonzero(~matched & ~earlier)


def _with_gaps(past: Run, times: np.ndarray, fresh: SequenceFile, step: Step) -> SequenceFile:
    """Put a missing round at each of the learner's steps that has no row."""
    new = _timeline(fresh.groups, _times(fresh), fresh.outcomes)
    previous = new.groupby("group")["time"].shift()
    # Within the file, its reader has filled the gaps already if it found the same step.
    unchecked = previous.isna() | (fresh.step != step)
    previous = previous.fillna(pd.Series(_latest(past, times).reindex(new["group"]).to_numpy()))
    copies = np.ones(len(new), int)
    for row in np.flatnonzero(unchecked & previous.notna()):
        copies[row] += missing_steps(previous.to_numpy()[row], new["time"].to_numpy()[row], step)
    rows = np.repeat(np.arange(len(new)), copies)
    spread, is_real = rows_of(fresh, rows), np.diff(rows, append=len(new)) > 0
    return dataclasses.replace(
        spread,
        outcomes=spread.outcomes.where(is_real),
        times=pd.Series(_times(spread)).where(is_real).to_numpy(),
        covariates={name: np.where(is_real, values, np.nan) for name, values in spread.covariates.items()},
    )


def _unseen_rows(past: Run, kept: dict, sequence: SequenceFile, overlap: str | None) -> np.ndarray:
    """Without dates, only a long match shows that rows are old: symbols repeat by chance."""
    old, new = kept.get("fingerprints"), sequence.fingerprints
    if old is None or not old.all():
        old, new = (np.nan_to_num(x, nan=-1) for x in (past.rounds.outcomes, past.space.encode(sequence.outcomes)))
    count, end = _overlap(old.tolist(), new.tolist())
    surprise = -np.nansum(past.log_scores[end - count : end])
    if overlap == "skip" or surprise > _CONVINCING_NATS + np.log(len(old)):
        return np.arange(count, len(new))
    if end == len(old) and count >= kept.get("last_added", len(old)):
        raise ValueError(
            f"The file begins with the same {count:,} rows that the saved learner had last, and no dates tell "
            "whether they are those again. Give --overlap skip if they are, or --overlap new if they are new."
        )
    return np.arange(len(new))


def _overlap(old: list, new: list) -> tuple[int, int]:
    """How much of the start of `new` ends `old`, or else lies whole within it, and where in `old` that ends.

    This is the Knuth-Morris-Pratt search, which takes linear time on repetitive data too.
    """
    text = [*new[: len(old)], None, *old]
    borders, whole_at = [0] * len(text), None
    for position in range(1, len(text)):
        length = borders[position - 1]
        while length and text[position] != text[length]:
            length = borders[length - 1]
        borders[position] = length + (text[position] == text[length])
        if borders[position] == len(new):
            whole_at = position - len(new)
    return (borders[-1], len(old)) if whole_at is None else (len(new), whole_at)
