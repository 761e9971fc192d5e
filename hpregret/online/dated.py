"""A live stream whose rounds come with times, and so may come late, together, or after a gap."""

from dataclasses import replace
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hpregret.grouping import NONE
from hpregret.online.learned import Learned, Rows
from hpregret.online.stream import Stream
from hpregret.sequences.arrays import Arrays, Tape
from hpregret.sequences.clocks import Clock
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet, plain
from hpregret.times import PYTHON, Step, Timeline, Timing, lay_out_times
from hpregret.times.timeline import ranks_of, with_gaps

# Up to this many rounds the step is found afresh at each time, and after that whenever they have doubled.
_ALWAYS_EXAMINED = 1000


class _Plan(NamedTuple):
    """What to carry on from, or None to begin again; the rounds to feed it; and its `step` and `examined`."""

    base: Learned | None
    rows: Rows
    step: Step | None
    examined: int


class Dated:
    """Rounds at the latest time wait, since more may come for that time. Late ones make it learn the past again."""

    def __init__(self, stream: Stream, consecutive: bool) -> None:
        self.learned, self.encoder, self.consecutive = Learned(stream), stream.encoder, consecutive
        self._zone: tzinfo | None = None
        self._is_named, self._waiting, self._waiting_groups = False, list[Rows](), set[int]()
        # As it stood before the latest time. That costs a copy, so it is kept only once it has been missed.
        self._earlier: Learned | None = None
        self._keeps_earlier, self._numbered = False, 0

    def __len__(self) -> int:
        """How many rows it has been given."""
        return self._numbered + len(self.learned.stream) - self.learned.numbers.length

    def stream_for(self, group: Any) -> Stream:
        """To forecast a group's next round. If that is at the time that is still open, it sees nothing of that time."""
        labels = group if isinstance(group, list) or getattr(group, "ndim", 0) > 0 else [group]
        if self._waiting and not all(self._is_open_to(self.encoder.groups.get(plain(x), NONE)) for x in labels):
            return self.settled()
        return self.learned.stream

    def _is_open_to(self, group: int) -> bool:
        """Whether the rounds that wait are at one time, at which this group has yet to have a round."""
        if not self._waiting or group in self._waiting_groups:
            return False
        first, last = self._waiting[0], self._waiting[-1]
        return first.times.min() == last.times.max() and self.learned.is_before(first)

    def add_undated(self, rounds: Rounds, line: Timeline | None = None) -> None:
        """`line` lays out rows whose times are someone else's to keep."""
        stream = self.settled()
        if line is None:
            stream.feed(rounds, in_part=True)
        else:
            self._number_the_rest()
            stream.keep_time(line.step.periods if line.step else None)
            stream.feed(rounds.along(line))
            self.learned.numbers.append({"number": self._numbered + line.rows})
            self._numbered += len(rounds)
        if self.learned.times.length:
            self.learned, self._earlier = Learned(stream, self.learned.numbers), None

    def add(self, rounds: Rounds, clock: Clock, may_wait: bool) -> None:
        """If the rounds are refused, nothing has changed."""
        self._number_the_rest()
        self._take_kind_of(clock)
        rows = Rows(rounds, clock.times, self._numbered + np.arange(len(rounds)))
        if not (may_wait and self._is_open_to(int(rounds.groups[0])) and rows.times[0] == self._waiting[0].times[0]):
            if self._waiting and self.learned.is_before(self._waiting[0]):
                self.settled()
            plan = self._plan(Rows.joined([*self._waiting, rows]))
            if plan.base is self.learned and not (self._waiting or may_wait):
                before = len(self.learned.stream)
                try:
                    self._carry_out(plan, in_part=not self._keeps_earlier)
                except KeyboardInterrupt:
                    if count := len(self.learned.stream) - before:
                        self._numbered += len(plan.rows.rounds[:count].given)
                        self.learned.step = plan.step
                    raise
                self._numbered += len(rounds)
                return
        self._waiting.append(rows)
        self._waiting_groups.update(rounds.groups.tolist())
        self._numbered += len(rounds)

    def _take_kind_of(self, clock: Clock) -> None:
        known = self._waiting[-1].times if self._waiting else self.learned.times.rows().get("time")
        if known is None:
            self._zone = clock.zone
        elif (known.dtype.kind == "M") != (clock.times.dtype.kind == "M") or (self._zone is None) != (
            clock.zone is None
        ):
            raise ValueError("The times mix dates with numbers, or only some of them have a zone. Give them all alike.")
        self._is_named = clock.reading.time is not None

    def settled(self) -> Stream:
        """The stream, once it has learned the rounds that wait."""
        if self._waiting:
            rows = Rows.joined(self._waiting)
            try:
                self._carry_out(self._plan(rows))
            except ValueError as error:
                # They would fail again at every later call.
                self._waiting, self._waiting_groups, self._numbered = [], set(), self._numbered - len(rows.times)
                raise ValueError(f"{error} The last {len(rows.times):,} rows have been left out.") from error
            self._waiting, self._waiting_groups = [], set()
        return self.learned.stream

    def _number_the_rest(self) -> None:
        """Rounds with no time are numbered only when they must be, which keeps a plain live round quick."""
        if count := len(self.learned.stream) - self.learned.numbers.length:
            self.learned.numbers.append({"number": self._numbered + np.arange(count)})
            self._numbered += count

    def _plan(self, rows: Rows) -> _Plan:
        base = next((own for own in (self.learned, self._earlier) if own is not None and own.is_before(rows)), None)
        total = self.learned.times.length + len(rows.times)
        if base is not None and _ALWAYS_EXAMINED < total < 2 * base.examined:
            try:
                return _Plan(base, self._following(base, rows, base.step), base.step, base.examined)
            except ValueError:
                # A time off the step may show that the step is another.
                pass
        every = self._given_after(0, rows)
        line = lay_out_times(every.times, self._ranks(every), self._timing(every))
        if base is not None and base.times.length:
            past, ends = base.rows, base.latest(every.rounds.groups[line.rows])
            gaps = np.count_nonzero(line.is_gap & (ends != NONE) & (line.times < past.times[ends]))
            if gaps == len(past.times) - len(past.rounds.given):
                return _Plan(base, self._following(base, rows, line.step), line.step, total)
            base = None
        return _Plan(base, every.along(line), line.step, total)

    def _given_after(self, count: int, rows: Rows) -> Rows:
        """The rows that were learned after the first few with times, and then these."""
        if count == self.learned.times.length:
            return rows
        later = self.learned.rows.at(slice(count, None))
        return Rows.joined([later.at(later.rounds.given), rows])

    def _following(self, base: Learned, rows: Rows, step: Step | None) -> Rows:
        """With the gaps since each group's latest round. Those teach nothing, so they may come after later rounds."""
        rows = self._given_after(base.times.length, rows)
        last = base.latest(np.unique(rows.rounds.groups))
        last = last[last != NONE]
        both = Rows.joined([base.rows.at(last), rows]) if len(last) else rows
        ranks = self._ranks(both)
        line = with_gaps(replace(Timeline.of(both.times, ranks, step), zone=self._zone), ranks, self._timing(both))
        line = line[line.is_gap | (line.rows >= len(last))]
        return both.along(replace(line, with_next=Timeline.of(line.times, ranks[line.rows]).with_next))

    def _ranks(self, rows: Rows) -> np.ndarray:
        return ranks_of([*self.encoder.groups])[rows.rounds.groups]

    def _timing(self, rows: Rows) -> Timing:
        def place(row: int) -> str:
            return f"position {rows.numbers[row]}"

        are_numbers = not isinstance(self.encoder.space, Alphabet)
        return Timing(PYTHON, place, self.consecutive, self._is_named, are_numbers=are_numbers, zone=self._zone)

    def _carry_out(self, plan: _Plan, in_part: bool = False) -> None:
        (base, rows, step, examined), earlier = plan, None
        self._keeps_earlier |= base is not self.learned
        # A failure must leave all as it was, and one feed by itself does.
        base = self.learned.begun_again() if base is None else base.copy() if self._keeps_earlier else base
        base.stream.keep_time(step.periods if step else None)
        if self._keeps_earlier:
            if opening := int(rows.times.searchsorted(rows.times[-1])):
                base.feed(rows.at(slice(opening)))
            base.step, base.examined = step, examined
            earlier, rows = base.copy(), rows.at(slice(opening, None))
        base.feed(rows, in_part)
        base.step, base.examined = step, examined
        self.learned, self._earlier = base, earlier

    def timeline(self) -> tuple[np.ndarray | None, Timeline | None]:
        """Where each row's round is, unless they came in order; and the timeline, if every round has a time."""
        rounds, now = self.settled().played(), self.learned
        if not now.numbers.length:
            return None, None
        self._number_the_rest()
        numbers, given = now.numbers.rows()["number"].copy(), rounds.given
        if now.first:
            return given[np.argsort(numbers[given])], None
        is_gap, with_next = (
            np.zeros(len(rounds), bool) if x is None else x.copy() for x in (rounds.is_gap, rounds.with_next)
        )
        line = Timeline(numbers, is_gap, now.rows.times.copy(), with_next, now.step, self._zone)
        return line.given, line

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """Settings and arrays to save."""
        zone, now = self._zone and str(self._zone), self.learned
        try:
            pd.Timestamp(0, tz=zone)
        except (KeyError, ValueError):
            raise ValueError(f"The zone {zone} cannot be saved. Use one with a name, such as 'Europe/Paris'.") from None
        return {"zone": zone, "named_times": self._is_named}, now.numbers.rows() | now.times.rows()

    def restore(self, settings: dict[str, Any], arrays: Arrays) -> None:
        now, self._is_named = self.learned, settings.get("named_times", False)
        self._zone = pd.Timestamp(0, tz=settings.get("zone")).tz
        if "number" in arrays:
            now.numbers, self._numbered = Tape({"number": arrays["number"]}), int(arrays["number"].max()) + 1
        if "time" in arrays:
            now.note(arrays["time"], now.stream.played().groups[-len(arrays["time"]) :])
            rows = now.rows.at(now.rows.rounds.given)
            now.step = lay_out_times(rows.times, self._ranks(rows), self._timing(rows)._replace(consecutive=True)).step
