"""A backtest's table: its forecasts with their calibrated sets, and the naive rules' errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpregret.backtests.naive import guesses, seasonal_errors
from hpregret.forecasts import Table
from hpregret.forecasts.base import Support
from hpregret.losses import Loss
from hpregret.online import conformal, counts
from hpregret.online.baselines import loss_when_sure
from hpregret.online.cutoffs import rounds_seen
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet, Space

# The most that each step's calibrated coverage can differ from the level, by component and step.
Bounds = dict[tuple[int, int], float]


@dataclass
class Tabling:
    """Columns whose names begin with an underscore serve the summary only."""

    rounds: Rounds
    space: Space
    cutoffs: np.ndarray
    targets: np.ndarray
    steps: np.ndarray
    level: float
    period: int

    def _thresholds(self, scores: np.ndarray, bounds: Bounds, component: int) -> conformal.Current:
        found, learned = np.empty(len(scores)), rounds_seen(self.rounds)[self.cutoffs] - 1
        for step, rows in pd.Series(self.steps).groupby(self.steps).indices.items():
            given = learned[rows], self.targets[rows], scores[rows], self.level, isinstance(self.space, Alphabet)
            own = conformal.thresholds_of(*given)
            found[rows], bounds[component, step] = own.at(learned[rows]), own.bound
        return conformal.Current(found, bool(self.rounds.groups.any()))

    def _guesses(self, values: np.ndarray) -> dict[str, np.ndarray]:
        periods = {"naive": 1, "seasonal_naive": self.period}
        return {rule: guesses(self.rounds, values, self.cutoffs, self.steps, own) for rule, own in periods.items()}

    def of_symbols(self, columns: Arrays, loss: Loss) -> tuple[pd.DataFrame, Bounds]:
        assert isinstance(self.space, Alphabet)
        chances, outcomes, bounds = columns.pop("probabilities"), self.rounds.outcomes[self.targets], Bounds()
        scores = conformal.label_nonconformity(chances)
        own = Table(self.space, scores).chance_of(outcomes)
        thresholds = self._thresholds(own, bounds, 0)
        sets = conformal.label_sets(self.space, chances, conformal.labels_in(scores, thresholds))
        is_covered = conformal.labels_in(own[:, None], thresholds)[:, 0]
        self._allow_for(bounds, 0, own, is_covered != (own <= thresholds.values))
        table = {"outcome": self.space.decode(outcomes), "log_score": columns["log_score"]}
        table |= {f"p({label})": column for label, column in zip(self.space.labels, chances.T, strict=True)}
        table |= {"action": columns.get("action"), "loss": columns["loss"], "set": np.fromiter(sets, object, len(sets))}
        table |= {"_coverage": own <= self.level, "_calibrated_coverage": is_covered}
        table |= {"_set_size": np.array([*map(len, sets)]), "_is_scored": outcomes >= 0}
        for rule, guess in self._guesses(np.where(self.rounds.seen, self.rounds.outcomes, np.nan)).items():
            table[f"_{rule}_loss"], known = np.full(len(own), np.nan), ~np.isnan(guess + own)
            if known.any():
                table[f"_{rule}_loss"][known] = loss_when_sure(loss, guess[known].astype(int), outcomes[known])
        return pd.DataFrame(table), bounds

    def of_numbers(self, columns: Arrays, as_counts: bool) -> tuple[pd.DataFrame, Bounds]:
        """With a row for each forecast and component."""
        tables, bounds, space = [], Bounds(), getattr(self.space, "each", self.space)
        for component, values in enumerate(self.rounds.outcomes.reshape(len(self.rounds), -1).T):
            own = {name: x[:, component] if x.ndim > 1 else x for name, x in columns.items()}
            y, ends = values[self.targets], np.column_stack([own["low"], own["high"]])
            # Where the model's outcomes are real numbers, each forecast says whether this one is a count.
            support = Support(space.whole or own["whole"], own["floor"], space.high)  # type: ignore[union-attr]
            # A value that was thought sure has no log score, and says nothing of how wide an interval should be.
            scores = np.where(
                np.isnan(own["log_score"]), np.nan, conformal.interval_nonconformity(ends, y, support.whole)
            )
            thresholds = self._thresholds(scores, bounds, component)
            wide = conformal.calibrated_interval(ends, thresholds, support)
            if as_counts:
                are_counts = counts.counts_so_far(values)[self.cutoffs]
                wide = np.where(are_counts[:, None], counts.counts_in(wide), wide)
                own |= counts.as_counts(own, are_counts)
            is_covered = (wide[:, 0] <= y) & (y <= wide[:, 1])
            self._allow_for(
                bounds, component, y, np.where(np.isnan(scores), 1.0, is_covered != (scores <= thresholds.values))
            )
            table = {"outcome": y} | {name: own[name] for name in ("log_score", "mean", "median", "low", "high")}
            table |= {"calibrated_low": wide[:, 0], "calibrated_high": wide[:, 1]}
            table |= {name: own[name] for name in ("crps", "pit", "action", "loss") if name in own}
            table |= {"_coverage": (own["low"] <= y) & (y <= own["high"]), "_calibrated_coverage": is_covered}
            table |= {"_mae": abs(own["median"] - y), "_width": own["high"] - own["low"], "_is_scored": ~np.isnan(y)}
            table |= {
                "_calibrated_width": np.maximum(wide[:, 1] - wide[:, 0], 0),
                "_component": np.full(len(y), component),
            }
            table |= {f"_{rule}_mae": abs(guess - y) for rule, guess in self._guesses(values).items()}
            scales = seasonal_errors(self.rounds, values, self.cutoffs, self.period)[self.rounds.groups[self.cutoffs]]
            table |= {"_mase": table["_mae"] / scales, "_scaled_crps": own["crps"] / scales}
            tables.append(pd.DataFrame(table))
        return pd.concat(tables).sort_index(kind="stable"), bounds

    def _allow_for(self, bounds: Bounds, component: int, y: np.ndarray, strays: np.ndarray) -> None:
        """Each outcome that the thresholds did not see, or that fell on the other side of its set, may add one miss."""
        for step, own in pd.Series(strays[~np.isnan(y)]).groupby(self.steps[~np.isnan(y)]):
            bounds[component, step] = np.nan_to_num(bounds[component, step], nan=0, posinf=np.inf) + own.mean()
