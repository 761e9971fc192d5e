"""Put a file's rows in the order of play, with a round for each gap and for each sequence's end."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hpregret.times import lay_out_times

from .labels import with_labels
from .sequence_file import SequenceFile, group_codes, group_ranks
from .spelling import clean_state, name_key


def lay_out(rows: SequenceFile) -> SequenceFile:
    """The rounds that these rows make."""
    if "time" in rows.frame and len(rows.frame):
        rows = _along_time(rows)
    return rows if rows.reading.end is None else _closed(rows, clean_state(rows.reading.end))


def _along_time(rows: SequenceFile) -> SequenceFile:
    frame, name, lines = rows.frame, rows.time_name, rows.frame["row"].to_numpy()
    timing = rows.reading.timing(lambda row: rows.place(lines[row]), frame["outcome"].dtype.kind == "f")
    line = lay_out_times(frame["time"].to_numpy(), group_ranks(frame), timing)
    # Within a time the rows are listed as the file has them, and then the gaps.
    line = line[np.lexsort((line.rows, line.is_gap, line.times))]
    frame = frame.iloc[line.rows].assign(time=line.times).reset_index(drop=True)
    if line.is_gap.any():
        gaps = _made_after(frame, np.flatnonzero(line.is_gap))
        gaps[[name for name in frame if name.startswith("covariate/")]] = np.nan
        frame = pd.concat([frame[~line.is_gap], gaps]).sort_index()
    taken = " and taken as consecutive" * timing.consecutive if line.step else ", which has no regular step or gaps"
    unit = line.step.noun(name_key(name)) if line.step else "round"
    return replace(rows, frame=frame, how=f"{rows.how}, rows sorted by {name!r}{taken}", step=line.step, unit=unit)


def _made_after(frame: pd.DataFrame, sources: np.ndarray) -> pd.DataFrame:
    made = frame.iloc[sources].assign(made=True, row=-1, fingerprint=np.uint64(0))
    return made.assign(outcome=made["outcome"].where(made["row"] >= 0))


def _closed(rows: SequenceFile, label: str) -> SequenceFile:
    frame = rows.frame.assign(outcome=with_labels(rows.frame["outcome"], [label], rows.reading))
    is_last = ~pd.Series(group_codes(frame)).duplicated(keep="last").to_numpy()
    ends = _made_after(frame, np.flatnonzero(is_last & (frame["outcome"] != label)))
    frame = pd.concat([frame, ends.fillna({"outcome": label})]).sort_index(kind="stable", ignore_index=True)
    return replace(rows, frame=frame, how=f"{rows.how}, each sequence closed with {label!r}")
