"""What a saved learner's attachments say of its rounds, and of how its files are read."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from hpregret.files.formats import format_from_extension
from hpregret.files.sequence_file import Reading, SequenceFile, frame_of
from hpregret.files.spelling import name_key
from hpregret.online import Learner
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.times import regular_step

VERSION = 1
_COLUMNS = ("column", "group", "time")
_OF_TIME = ("time_format", "no_time", "consecutive")
_OPTIONS = ("format", *_COLUMNS, *_OF_TIME, "missing", "separator", "wide", "end", "states", "habits")
_FIRST_RELEASE = ("fingerprints", "times", "step", "last_added")


@dataclass(frozen=True, eq=False)
class Ledger:
    """`rounds` are those that the learner was fed, and `waiting` the last rows that have no outcome yet.

    Both are frames like a `SequenceFile`'s. `memory` holds the options of reading, and the answer to --overlap.
    """

    rounds: pd.DataFrame = field(default_factory=pd.DataFrame)
    waiting: pd.DataFrame = field(default_factory=pd.DataFrame)
    memory: dict[str, Any] = field(default_factory=dict)
    # The learner's own id for each group, which from Python need not be text.
    group_ids: dict[str, Any] = field(default_factory=dict)
    # Whether the learner has forecast any groups' rounds together. Those saved in format 2 never did.
    has_simultaneous: bool = False

    @classmethod
    def of(cls, learner: Learner | None) -> "Ledger":
        if learner is None or not len(learner):
            return cls()
        run, kept = learner.run(), under("ledger", learner.attachments) or _migrated(learner.attachments)
        memory = json.loads(kept["memory"].tobytes()) if "memory" in kept else {}
        if memory.get("version", VERSION) > VERSION:
            raise ValueError("The state file is from a newer hpregret. Upgrade hpregret. It has been left as it is.")
        ids = {"" if label is None else str(label): label for label in run.group_labels}
        given = run.rounds if run.order is None else run.rounds[run.order]
        outcomes: Any = given.outcomes
        if not kept and run.timeline is not None and run.timeline.zone is None:
            kept = {"time": run.index.to_numpy()}
        rounds = frame_of(
            outcome=outcomes if run.states is None else pd.Categorical.from_codes(outcomes, list(map(str, run.states))),
            group=None if run.groups is None else pd.Categorical.from_codes(given.groups, list(ids)),
            **{f"covariate/{name}": values.astype(float) for name, values in given.covariates.items()},
        )
        # Rounds that were added from Python have no time, and no fingerprint.
        for name, blank in (("fingerprint", np.uint64(0)), ("made", False), ("time", None)):
            if name in kept or blank is not None:
                known = pd.Series(kept.get(name, np.full(0, blank)))
                rounds[name] = known.reindex(rounds.index, **{} if blank is None else {"fill_value": blank})
        if memory.get("had_gaps") and "time" in rounds:
            rounds["made"] = _inner_blanks(rounds, given.groups)
        waiting = pd.DataFrame(under("waiting", kept)).assign(made=False, row=-1)
        waiting["outcome"] = rounds["outcome"].iloc[:0].reindex(waiting.index)
        return cls(rounds.assign(row=-1), waiting, memory, ids, run.rounds.has_simultaneous)

    def reading(self, given: Reading, path: str) -> Reading:
        """The options given, with those that were left out as they were last time."""
        kept = {name: self.memory[name] for name in _OPTIONS if name in self.memory}
        if given.format not in (None, "table"):
            kept = {name: value for name, value in kept.items() if name not in (*_COLUMNS, "wide")}
        elif given.column or format_from_extension(path) not in (None, self.memory.get("extension")):
            kept.pop("format", None)
        for name in ("time", "time_format") if given.no_time else ("no_time",) if given.time else ():
            kept.pop(name, None)
        if self.memory.get("had_gaps") and given.time is None:
            raise ValueError("The state file was saved with --time. Give its options once more, and it will keep them.")
        for name in ("separator", "wide"):
            if self.memory.get(name, "") is None and getattr(given, name) is not None:
                raise ValueError(f"The state file was saved without --{name}. Leave it out, or use another state file.")
        left_out = {name: value for name, value in kept.items() if getattr(given, name) in (None, False, ())}
        return replace(given, **left_out, expected_times=self._expected_times())

    def _expected_times(self) -> list[np.datetime64]:
        if "time" not in self.rounds or self.rounds["time"].isna().all():
            return []
        times = np.unique(self.rounds["time"].dropna())
        step = regular_step(times[:-1], times[1:])
        return [times[-1], *([] if step is None else step.after(times[-1:], 1))]

    def check_columns(self, rows: SequenceFile) -> None:
        """A column may be renamed, but another one must not take its place."""
        header = set(map(name_key, rows.header))
        for option in _COLUMNS:
            before, now = self.memory.get(option), getattr(rows.reading, option)
            if before and now and name_key(before) != name_key(now) and name_key(before) in header:
                raise ValueError(
                    f"The state file was saved with --{option} {before!r}, not {now!r}."
                    f" Leave --{option} out, or use another state file."
                )
        if "group" in self.rounds and "group" not in rows.frame:
            raise ValueError(f"The saved rows are in groups, and those of {rows.name} are not. Give --group.")
        if "group" in rows.frame and "group" not in self.rounds:
            raise ValueError(
                f"The rows of {rows.name} are in groups, and the saved ones are not. Use another state file."
            )

    def write(self, learner: Learner, reading: Reading, path: str, overlap: str | None) -> None:
        """Attach this ledger to a learner that has been fed its rounds."""
        memory = {name: getattr(reading, name) for name in _OPTIONS} | {
            "version": VERSION,
            "is_guess": reading.may_be_numeric,
            "extension": format_from_extension(path),
            # To replace the past is never a standing order.
            "overlap": overlap if overlap in ("new", "skip") else self.memory.get("overlap"),
        }
        arrays = {name: self.rounds[name].to_numpy() for name in ("fingerprint", "made", "time") if name in self.rounds}
        for name, values in self.waiting.drop(columns=["outcome", "made", "row"]).items():
            arrays[f"waiting/{name}"] = values.to_numpy(str if name == "group" else None)
        arrays["memory"] = np.frombuffer(json.dumps(memory).encode(), np.uint8)
        ours = ("ledger", *(_FIRST_RELEASE if "last_added" in learner.attachments else ()))
        others = {name: array for name, array in learner.attachments.items() if name.split("/")[0] not in ours}
        learner.attachments = others | prefixed("ledger", arrays)


def _migrated(attachments: Arrays) -> Arrays:
    """The first release kept times and fingerprints, but neither its options nor which rounds were gaps."""
    if "last_added" not in attachments:
        return {}
    if "times" not in attachments:
        return {"fingerprint": attachments["fingerprints"]}
    times = attachments["times"]
    is_whole = times.dtype.kind == "f" and (times == times.round()).all()
    memory = json.dumps({"had_gaps": "step" in attachments}).encode()
    return {"time": times.astype(np.int64) if is_whole else times, "memory": np.frombuffer(memory, np.uint8)}


def _inner_blanks(rounds: pd.DataFrame, groups: np.ndarray) -> pd.Series:
    """Missing rounds between a group's first and last, which laying out the rows will make again."""
    order = pd.Series(groups)
    return rounds["outcome"].isna() & order.duplicated() & order.duplicated(keep="last")
