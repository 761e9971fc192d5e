"""The result of a backtest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hpregret.backtests.tables import Bounds
from hpregret.display import Displayed
from hpregret.engines import Health
from hpregret.families import BaseFamily
from hpregret.files.sequence_file import Reading
from hpregret.losses import Loss
from hpregret.sequences.inputs import Label
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Space
from hpregret.times import Timeline, show_time

_ERRORS = (
    "mae",
    "naive_mae",
    "seasonal_naive_mae",
    "crps",
    "mase",
    "scaled_crps",
    "loss",
    "naive_loss",
    "seasonal_naive_loss",
)


@dataclass(repr=False, eq=False)
class Backtest(Displayed):
    """What `backtest` returns. `period` is the season of the seasonal naive rule, and 1 if none was found.
    `since` is where scoring began.

    >>> import hpregret as hp
    >>> test = hp.backtest(hp.Markov(2), [0, 1, 1] * 10, steps=2, since=20)
    >>> len(test.to_frame()), test.period
    (19, 3)
    """

    family: BaseFamily
    loss: Loss
    level: float
    period: int
    health: Health
    space: Space
    # In the order in which they were taken.
    rounds: Rounds
    index: pd.Index
    # Indexed by the positions of each forecast's cutoff and target.
    table: pd.DataFrame
    bounds: Bounds
    timeline: Timeline | None
    reading: Reading

    @property
    def since(self) -> Label:
        """The time, or else the label, of the first round that was forecast."""
        return self.index[self.table.index.get_level_values(1).min()]

    def to_frame(self) -> pd.DataFrame:
        """A row for each forecast, by cutoff and then by step. For vectors there is one for each component too."""
        return self.table[[name for name in self.table if not name.startswith("_")]].reset_index(drop=True)

    def summary(self, by: str | None = None) -> pd.DataFrame:
        """Means over the forecasts whose outcome is known, with a row a step.

        `mase` and `scaled_crps` are `mae` and `crps` over each group's own seasonal naive error before `since`, so that
        groups of any size count alike. They leave out a group that had no such error.

        With `by="group"` there is a row for each group and step. Groups share their thresholds, so for one of several
        the `coverage_bound` is only the one that is always true.
        """
        if by not in (None, "step", "group") or (by == "group" and "group" not in self.table):
            raise ValueError(f"by takes 'step', or 'group' for a backtest with groups, not {by!r}.")
        keys = ["group"] * (by == "group") + ["step"] + ["component"] * ("component" in self.table)
        table = self.table[self.table["_is_scored"]].rename(
            columns=lambda name: name.removeprefix("_") if name != "_component" else name
        )
        ranks = {"group": "group_number", "component": "_component"}
        groups = table.sort_values([ranks.get(key, key) for key in keys], kind="stable").groupby(
            keys, sort=False, dropna=False
        )
        means = ["log_score", *_ERRORS, "coverage", "calibrated_coverage", "width", "calibrated_width", "set_size"]
        summary = groups[[name for name in means if name in table]].mean()
        summary.insert(0, "count", groups.size())
        if by == "group" and self.rounds.groups.any():
            bounds = np.full(len(summary), max(self.level, 1 - self.level))
        else:
            components = groups["_component"].first() if "_component" in table else [0] * len(summary)
            bounds = np.array([self.bounds[key] for key in zip(components, groups["step"].first(), strict=True)])
        summary.insert(summary.columns.get_loc("calibrated_coverage") + 1, "coverage_bound", bounds)
        return summary

    def _facts(self) -> Mapping[str, Any]:
        summary = self.summary()
        facts = {"family": self.family, "engine": self.health.engine, "forecasts": f"{len(self.table):,}"}
        facts["scored since"] = show_time(self.since)
        shown = [name for name in (*_ERRORS, "coverage", "calibrated_coverage") if name in summary]
        return facts | {f"{name}, by step": summary[name].tolist() for name in shown}
