"""The next rounds of every group: when they are, their chances, and what to do."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from hpregret.cli.calendar import coming_times, is_asked_for, last_rows
from hpregret.families import Autoregression, BaseFamily, Mixture
from hpregret.files.sequence_file import SequenceFile, group_codes
from hpregret.files.spelling import clean_state
from hpregret.forecasts import Table
from hpregret.forecasts.base import Support
from hpregret.limits import MAX_PATH_CELLS
from hpregret.online import Run, conformal, counts
from hpregret.online.outlook import columns_ahead
from hpregret.sequences.arrays import in_batches, under
from hpregret.sequences.leaks import LagError
from hpregret.sequences.spaces import Alphabet, plain

_MOST_CALIBRATED_STATES = 16
_ENDING_DRAWS = 20_000


def is_autoregressive(family: BaseFamily | None) -> bool:
    """Whether it is a built-in model of real numbers, which knows nothing of counts."""
    return all(isinstance(own, Autoregression) for own in (family.leaves if isinstance(family, Mixture) else [family]))


@dataclass(frozen=True)
class NextRound:
    """`next` maps labels to chances, or for numbers holds `mean` and `quantiles`. It is None with no forecast."""

    group: str | None = None
    time: str | None = None
    next: dict[Any, Any] | None = None
    # None where the action is the forecast itself.
    action: Any = None
    expected_losses: dict[Any, float] | None = None
    # The `level`, with a `set` of labels or with `low` and `high`.
    calibrated: dict[str, Any] | None = None
    step: int = 1


class Outlook:
    """Forecasts are made as they are asked for, since a report shows few of many groups."""

    def __init__(
        self, run: Run, sequence: SequenceFile, given: SimpleNamespace, group_ids: Mapping[Any, Any] | None = None
    ) -> None:
        self.run, self.sequence, self.steps, self.level, self.seed = run, sequence, given.steps, given.level, given.seed
        self.levels, steps = given.quantiles, self.steps
        self._ids, self._covariates = group_ids or {}, sequence.covariates
        last, waiting = last_rows(sequence.frame), np.flatnonzero(is_asked_for(sequence, steps))
        self._latest = int(last.argmax())
        # After its end, the next round of a group can only be the start of another sequence.
        self.has_ended = sequence.reading.end is not None and sequence.groups is not None
        by_group = pd.Series(waiting).groupby(group_codes(sequence.frame)[waiting]).indices
        self._waiting = {number: waiting[own] for number, own in by_group.items()}
        self.groups = [None] if sequence.groups is None else sequence.frame["group"].iloc[last].tolist()
        self.times = [[None] * steps] * len(last) if self.has_ended else coming_times(sequence, steps)
        self.has_counts = is_autoregressive(run.family) and counts.counts_so_far(run.rounds.outcomes)[-1]
        self._made: dict[int, list[NextRound]] = {}

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[NextRound]:
        return (own[0] for own in self._every(range(len(self))))

    def of(self, number: int) -> NextRound:
        return self.steps_of(number)[0]

    def steps_of(self, number: int) -> list[NextRound]:
        return self._every([number])[0]

    def _every(self, numbers: Sequence[int]) -> list[list[NextRound]]:
        new = [number for number in numbers if number not in self._made]
        if self.run.states is None:
            found = self._of_numbers(new) if new else []
        else:
            found = [self._opening if self.has_ended else self._following(number) for number in new]
        for number, facts in zip(new, found, strict=True):
            self._made[number] = [
                NextRound(self.groups[number], time, **own, step=step)
                for step, (time, own) in enumerate(zip(self.times[number], facts, strict=True), start=1)
            ]
        return [self._made[number] for number in numbers]

    def after_last_row(self) -> NextRound:
        if not self.has_ended:
            return self.of(self._latest)
        return NextRound(**self._facts(self._staying_ended(np.full((1, 1), self._end)))[0])

    def arguments_of(self, number: int) -> dict[str, Any]:
        """What `Run.ahead` takes for a group. A model with covariates goes only as far as the rows that give them."""
        rows, group = self._waiting.get(number, np.zeros(0, int)), self.groups[number]
        covariates = {name: values[rows] for name, values in self._covariates.items()} or None
        return {
            "steps": len(rows) if covariates else self.steps,
            "group": self._ids.get(group, group),
            "covariates": covariates,
        }

    def _following(self, number: int) -> list[dict[str, Any]]:
        return (
            [{}] * self.steps if self.has_failed(self.groups[number]) else self._forecasts(**self.arguments_of(number))
        )

    def has_failed(self, group: Any) -> bool:
        return self._ids.get(group, group) in self.run.health.failures

    @cached_property
    def _opening(self) -> list[dict[str, Any]]:
        return self._forecasts(0 if self._covariates else self.steps, ("a new group",), None)

    def _forecasts(self, steps: int, group: Any, covariates: dict[str, np.ndarray] | None) -> list[dict[str, Any]]:
        """Of symbols."""
        run, found = self.run, []
        first = run.forecast(group, covariates and {name: x[0] for name, x in covariates.items()}) if steps else None
        if first is not None and first.forecast.made[0]:
            found = self._facts(first.forecast)
            found[0]["calibrated"] = {"level": self.level, "set": list(first.label_set(self.level))}
        if found and steps > 1 and self.sequence.reading.end is not None:
            draws = min(_ENDING_DRAWS, MAX_PATH_CELLS // steps)
            found += self._facts(self._staying_ended(run.ahead(steps, group, covariates, draws, self.seed).draws))[1:]
        elif found and steps > 1:
            ahead = run.ahead(steps, group, covariates, seed=self.seed)
            found += self._facts(ahead.forecasts[1])
            if len(run.states or ()) <= _MOST_CALIBRATED_STATES:
                # Later steps have no honest past to be calibrated on if a covariate is a recent outcome.
                with contextlib.suppress(LagError):
                    for facts, own in zip(found, ahead.label_sets(self.level), strict=True):
                        facts["calibrated"] = {"level": self.level, "set": list(own)}
        return found + [{}] * (self.steps - len(found))

    def _of_numbers(self, numbers: Sequence[int]) -> list[list[dict[str, Any]]]:
        """The groups that have covariates for equally many steps are forecast together."""
        each = in_batches([*map(self.arguments_of, numbers)], lambda own: own["steps"], self._together)
        return [found + [{}] * (self.steps - len(found)) for found in each]

    def _together(self, every: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
        stream, steps = self.run.stream, every[0]["steps"]
        if not steps or stream is None:
            return [[]] * len(every)
        coming = [stream.encoder.coming([own["group"]], own["covariates"], steps, len(stream))[0] for own in every]
        columns = columns_ahead(stream, coming, np.array(self.levels), self.seed, self.level)
        if "mean" not in columns:
            return [[]] * len(every)
        groups = np.array([own.groups[0] for own in coming])
        try:
            thresholds = stream.thresholds(len(stream), groups, steps, self.level)
        except LagError:
            # Later steps have no honest past to be calibrated on if a covariate is a recent outcome.
            thresholds = stream.thresholds(len(stream), groups, 1, self.level)
        known = thresholds.values.shape[1]
        support = Support(columns["whole"][:, :known], columns["low"][:, :known], self.run.space.high)  # type: ignore[union-attr]
        support = support._replace(whole=self.run.space.whole or support.whole)
        ends = conformal.calibrated_interval(columns["ends"][:, :known], thresholds, support)
        if self.has_counts:
            columns, ends = columns | counts.as_counts(columns, True), counts.counts_in(ends)

        def facts(group: int, step: int) -> dict[str, Any]:
            def numbers(values: np.ndarray) -> list[float]:
                is_whole = self.has_counts or columns["whole"][group, step]
                return [int(x) if is_whole and abs(x) < 2**53 else x for x in values.tolist()]

            if not columns["made"][group, step]:
                return {}
            quantiles = dict(zip(self.levels, numbers(columns["quantiles"][group, step]), strict=True))
            losses = {name: x[group, step].item() for name, x in zip(actions, expected.values(), strict=False)}
            found = {"next": {"mean": columns["mean"][group, step].item(), "quantiles": quantiles}}
            found |= {"action": plain(columns["action"][group, step])} if "action" in columns else {}
            interval = dict(zip(("low", "high"), numbers(ends[group, step]), strict=True)) if step < known else {}
            return found | {
                "expected_losses": losses or None,
                "calibrated": {"level": self.level} | interval if interval else None,
            }

        expected = under("expected_loss", columns)
        actions = list(self.run.loss.expected_losses(stream.like) or ())
        return [[facts(group, step) for step in range(steps)] for group in range(len(every))]

    def _staying_ended(self, paths: np.ndarray) -> Table:
        """Each step's chances among some paths, which have a row a step."""
        space, paths = self.run.space, np.where(np.logical_or.accumulate(paths == self._end), self._end, paths)
        assert isinstance(space, Alphabet)
        return Table(space, np.stack([np.bincount(own.astype(int), minlength=space.size) / len(own) for own in paths]))

    @property
    def _end(self) -> int:
        return [*map(str, self.run.states or ())].index(clean_state(str(self.sequence.reading.end)))

    def _facts(self, forecast: Any) -> list[dict[str, Any]]:
        loss = self.run.loss
        each = [dict(zip(self.run.states or (), row, strict=True)) for row in forecast.probabilities.tolist()]
        actions, losses = loss.actions_of(loss.decide(forecast), forecast), loss.expected_losses(forecast) or {}
        return [
            {
                "next": own,
                "action": None if actions is None or actions.ndim > 1 else plain(actions[step]),
                "expected_losses": {action: float(x[step]) for action, x in losses.items()} or None,
            }
            for step, own in enumerate(each)
        ]

    def as_json(self) -> list[dict[str, Any]]:
        """An entry a group, for its next round. With several steps, each has them all in a list."""

        def entry(own: NextRound, *left_out: str) -> dict[str, Any]:
            return {name: value for name, value in vars(own).items() if name not in left_out}

        every = self._every(range(len(self)))
        return [
            entry(own[0], "step") | ({"steps": [entry(x, "group") for x in own]} if own[1:] else {}) for own in every
        ]

    def to_frame(self) -> pd.DataFrame:
        """A row for each group and step, for --next."""
        return pd.DataFrame([self._cells(each) for own in self._every(range(len(self))) for each in own])

    def _cells(self, each: NextRound) -> dict[str, Any]:
        cells: dict[str, Any] = {"group": each.group, "time": each.time} | (
            {"step": each.step} if self.steps > 1 else {}
        )
        cells, forecast, calibrated = cells | {"action": each.action}, each.next or {}, each.calibrated or {}
        if self.run.states is not None:
            cells |= {f"p({label})": chance for label, chance in forecast.items()}
        elif forecast:
            cells |= {"mean": forecast["mean"]} | {f"quantile({q})": x for q, x in forecast["quantiles"].items()}
        cells |= {f"expected_loss({action})": loss for action, loss in (each.expected_losses or {}).items()}
        cells |= {f"calibrated_{end}": calibrated[end] for end in ("low", "high") if end in calibrated}
        return cells | ({"set": as_cell(calibrated["set"])} if "set" in calibrated else {})


def as_cell(labels: Any) -> str:
    """A set of labels as a JSON list, which no label can break."""
    return json.dumps([str(label) for label in labels], ensure_ascii=False)
