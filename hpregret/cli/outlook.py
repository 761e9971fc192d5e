"""The next round of every group: when it is, its chances, and what to do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hpregret.files.sequence_file import SequenceFile, group_codes
from hpregret.files.steps import advance, show_time
from hpregret.online import Run
from hpregret.online.upcoming import DEFAULT_LEVELS, Upcoming


def _last_rows(frame: pd.DataFrame) -> np.ndarray:
    """Each group's last position, with the groups in order of first appearance."""
    return pd.Series(np.arange(len(frame))).groupby(group_codes(frame)).max().to_numpy()


def _is_waiting(sequence: SequenceFile) -> np.ndarray:
    """A group's last row asks for a forecast if it has no outcome. An unknown base or word is just missing."""
    waiting = np.zeros(len(sequence.frame), bool)
    waiting[_last_rows(sequence.frame)] = sequence.reading.format in ("table", "lines")
    return waiting & sequence.frame["outcome"].isna().to_numpy()


def split_off_waiting(sequence: SequenceFile) -> tuple[SequenceFile, pd.DataFrame]:
    """The rounds that have been played, and the rows that are still to be."""
    waiting = _is_waiting(sequence)
    return replace(sequence, frame=sequence.frame[~waiting].reset_index(drop=True)), sequence.frame[waiting]


@dataclass(frozen=True)
class NextRound:
    """`next` maps labels to chances, or for numbers holds `mean` and `quantiles`. It is None without covariates."""

    group: str | None = None
    time: str | None = None
    next: dict[Any, Any] | None = None
    # None where the action is the forecast itself.
    action: Any = None
    expected_losses: dict[Any, float] | None = None


class Outlook:
    """Forecasts are made as they are asked for, since a report shows few of many groups."""

    def __init__(self, run: Run, sequence: SequenceFile, group_ids: Mapping[Any, Any] | None = None) -> None:
        self.run, self.sequence, self._ids = run, sequence, group_ids or {}
        last = _last_rows(sequence.frame)
        self._latest = int(last.argmax())
        # After its end, the next round of a group can only be the start of another sequence.
        self.has_ended = sequence.reading.end is not None and sequence.groups is not None
        self._last = replace(sequence, frame=sequence.frame.iloc[last])
        self._waiting, self._covariates = _is_waiting(sequence)[last], self._last.covariates
        self.groups = [None] if sequence.groups is None else self._last.frame["group"].tolist()
        self.times = self._next_times()
        self._made: dict[int, NextRound] = {}

    def _next_times(self) -> list[str | None]:
        sequence = self.sequence
        if "time" not in sequence.frame or self.has_ended:
            return [None] * len(self)
        times, every = self._last.frame["time"].to_numpy(), sequence.frame["time"].dropna().unique()
        known = ~pd.isna(times) & (self._waiting | (sequence.step is not None))
        if sequence.step is not None:
            times, follows = times.copy(), known & ~self._waiting
            times[follows] = advance(times[follows], 1, sequence.step, np.asarray(every))
        if times.dtype.kind != "M":
            texts = [show_time(time) for time in times.tolist()]
        else:
            moments = pd.DatetimeIndex([*times[known], *every[-100:]])
            is_daily = "UTC" not in sequence.reading.habits and (moments == moments.normalize()).all()
            part = slice(10) if is_daily else slice(11 if "times of day" in sequence.reading.habits else 0, None)
            zone = "+00:00" if "UTC" in sequence.reading.habits else ""
            texts = [time.isoformat()[part] + zone for time in pd.DatetimeIndex(times)]
        return [text if is_known else None for text, is_known in zip(texts, known, strict=True)]

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[NextRound]:
        return map(self.of, range(len(self)))

    def of(self, number: int) -> NextRound:
        if number not in self._made:
            facts = self._opening if self.has_ended else self._following(number)
            self._made[number] = NextRound(self.groups[number], self.times[number], **facts)
        return self._made[number]

    def after_last_row(self) -> NextRound:
        return NextRound(**self._following(self._latest))

    def _following(self, number: int) -> dict[str, Any]:
        if self._covariates and not self._waiting[number]:
            return {}
        group, covariates = self.groups[number], {name: values[number] for name, values in self._covariates.items()}
        return self._facts(self.run.forecast(self._ids.get(group, group), covariates or None))

    @cached_property
    def _opening(self) -> dict[str, Any]:
        return {} if self._covariates else self._facts(self.run.forecast(group=("a new group",)))

    def _facts(self, upcoming: Upcoming) -> dict[str, Any]:
        if upcoming.probabilities is not None:
            forecast = dict(zip(self.run.states or (), upcoming.probabilities.tolist(), strict=True))
        else:
            try:
                quantiles = dict(zip(DEFAULT_LEVELS, upcoming.quantiles().tolist(), strict=True))
            except ValueError:
                quantiles = {}
            forecast = {"mean": upcoming.mean, "quantiles": quantiles}
        action = upcoming.action
        action = None if isinstance(action, np.ndarray) else action
        return {"next": forecast, "action": action, "expected_losses": upcoming.expected_losses}

    def to_frame(self) -> pd.DataFrame:
        """A row a group, for --next."""
        return pd.DataFrame([self._cells(each) for each in self])

    def _cells(self, each: NextRound) -> dict[str, Any]:
        cells, forecast = {"group": each.group, "time": each.time, "action": each.action}, each.next or {}
        if self.run.states is not None:
            cells |= {f"p({label})": chance for label, chance in forecast.items()}
        elif forecast:
            cells |= {"mean": forecast["mean"]} | {f"quantile({q})": x for q, x in forecast["quantiles"].items()}
        return cells | {f"expected_loss({action})": loss for action, loss in (each.expected_losses or {}).items()}
