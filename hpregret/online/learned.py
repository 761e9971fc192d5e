"""What a live stream has learned, with its rounds' times and the order in which they came."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from hpregret.grouping import NONE
from hpregret.online.stream import Stream
from hpregret.sequences.arrays import Tape, grown, padded
from hpregret.sequences.rounds import Rounds
from hpregret.times import Step, Timeline


class Rows(NamedTuple):
    """Rounds with their times, and with numbers that give the order in which they came."""

    rounds: Rounds
    times: np.ndarray
    numbers: np.ndarray

    @classmethod
    def joined(cls, pieces: list["Rows"]) -> "Rows":
        """They have yet to be put on a timeline."""
        rounds, times, numbers = zip(*pieces, strict=True)
        whole = replace(Rounds.joined(rounds), with_next=None, is_gap=None)
        return cls(whole, np.concatenate(times), np.concatenate(numbers))

    def at(self, index: Any) -> "Rows":
        return Rows(self.rounds[index], self.times[index], self.numbers[index])

    def along(self, line: Timeline) -> "Rows":
        return Rows(self.rounds.along(line), line.times, self.numbers[line.rows])


@dataclass
class Learned:
    """A stream, with the "number" of each of its rounds, and the "time" of those from `first` on."""

    stream: Stream
    numbers: Tape = field(default_factory=Tape)
    times: Tape = field(default_factory=Tape)
    # The step, and how many rounds had times when it was found.
    step: Step | None = None
    examined: int = 0
    _latest: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    @property
    def first(self) -> int:
        """Rounds up to the last that had no time stay as they were played."""
        return len(self.stream) - self.times.length

    @property
    def rows(self) -> Rows:
        """Those from `first` on, of which there must be some."""
        return Rows(
            self.stream.played()[self.first :], self.times.rows()["time"], self.numbers.rows(self.first)["number"]
        )

    def latest(self, groups: np.ndarray) -> np.ndarray:
        """Where each group's latest round is among the `rows`, or NONE."""
        return padded(self._latest, max(len(self._latest), int(groups.max()) + 1), NONE)[groups]

    def is_before(self, rows: Rows) -> bool:
        """Whether these rows can simply follow. One group's events may share a time."""
        if not self.times.length:
            return True
        last, start = self.times.rows()["time"][-1], rows.times.min()
        return bool(start > last or (start == last and len(self.stream.encoder.groups) == 1))

    def feed(self, rows: Rows, in_part: bool = False) -> None:
        """`in_part` is as for a stream. It takes rows that are all new, and numbers again those that it keeps."""
        before = len(self.stream)
        try:
            self.stream.feed(rows.rounds, in_part)
        except KeyboardInterrupt:
            if count := len(self.stream) - before:
                kept = rows.at(slice(count))
                ranks = np.sort(kept.numbers[kept.rounds.given])[:-1].searchsorted(kept.numbers)
                self._fed(kept._replace(numbers=rows.numbers.min() + ranks))
            raise
        self._fed(rows)

    def _fed(self, rows: Rows) -> None:
        self.numbers.append({"number": rows.numbers})
        self.note(rows.times, rows.rounds.groups)

    def note(self, times: np.ndarray, groups: np.ndarray) -> None:
        """The times of the rounds that the stream had last."""
        if self.times.length and times.dtype != (kept := self.times.rows()["time"]).dtype:
            self.times = Tape({"time": kept.astype(np.result_type(kept, times))})
        self._latest = grown(self._latest, int(groups.max()) + 1, NONE)
        np.maximum.at(self._latest, groups, self.times.length + np.arange(len(groups)))
        self.times.append({"time": times})

    def copy(self) -> "Learned":
        """It shares the encoder, which numbers the groups."""
        return copy.deepcopy(self, {id(self.stream.encoder): self.stream.encoder})

    def begun_again(self) -> "Learned":
        """With none of the rounds from `first` on."""
        return Learned(self.stream.begun_again(self.first), Tape(copy.deepcopy(self.numbers.rows(0, self.first))))
