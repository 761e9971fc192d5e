"""The forecast of several rounds that have not happened yet."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hpregret.display import Displayed
from hpregret.forecasts import Forecast, Table
from hpregret.online.conformal import Current
from hpregret.online.upcoming import DEFAULT_LEVELS, calibrated_intervals, calibrated_labels, means_of, quantiles_of


@dataclass(repr=False, eq=False)
class Ahead(Displayed):
    """Row h of each array is for the round that lies h + 1 steps ahead."""

    # The first step's forecast, which is the ordinary one; and those of the later steps, if there are any.
    forecasts: list[Forecast]
    # Coded outcomes, with a row a step.
    draws: np.ndarray
    # From a level, each step's conformal threshold.
    thresholds: Callable[[float], Current]

    @property
    def paths(self) -> np.ndarray:
        """(draws, steps), or (draws, steps, K) for vectors: joint draws, for totals and first passages."""
        space, paths = self.forecasts[0].space, self.draws.swapaxes(0, 1)
        if not isinstance(self.forecasts[0], Table):
            return paths.copy()
        return space.decode(paths.astype(np.int32).ravel()).reshape(paths.shape)

    @property
    def probabilities(self) -> np.ndarray | None:
        """(steps, S), in the order of the states. None for counts and real values."""
        tables = [own.probabilities for own in self.forecasts if isinstance(own, Table)]
        return np.concatenate(tables) if tables else None

    @property
    def mean(self) -> np.ndarray:
        """(steps,), or (steps, K) for vectors."""
        return np.concatenate([means_of(own) for own in self.forecasts])

    def quantiles(self, levels: ArrayLike = DEFAULT_LEVELS) -> np.ndarray:
        """(steps, levels), or (steps, K, levels) for vectors."""
        return np.concatenate([quantiles_of(own, levels) for own in self.forecasts])

    def intervals(self, level: float = 0.9) -> np.ndarray:
        """(steps, 2): calibrated intervals, which in the long run hold this share of the outcomes at each step."""
        return calibrated_intervals(self.forecasts, self.draws[1:], self.thresholds, level)

    def label_sets(self, level: float = 0.9) -> list[tuple[Any, ...]]:
        """The same for symbols: each step's calibrated set of labels, likeliest first."""
        return calibrated_labels(self.forecasts, self.thresholds, level)

    def to_frame(self) -> pd.DataFrame:
        """A row a step, and for vectors a row for each step and component."""
        steps = pd.RangeIndex(1, len(self.draws) + 1, name="step")
        if self.probabilities is not None:
            return pd.DataFrame(self.probabilities, steps, [f"p({label})" for label in self.forecasts[0].space.labels])
        mean, columns = self.mean, ["mean", *(f"quantile({level})" for level in DEFAULT_LEVELS)]
        index = (
            steps
            if mean.ndim == 1
            else pd.MultiIndex.from_product([steps, range(mean.shape[1])], names=["step", "component"])
        )
        return pd.DataFrame(np.column_stack([mean.ravel(), self.quantiles().reshape(mean.size, -1)]), index, columns)

    def _facts(self) -> Mapping[str, Any]:
        facts = {"steps": len(self.draws), "paths": self.draws.shape[1]}
        if self.probabilities is None:
            return facts | {"median": self.quantiles(0.5).tolist()}
        return facts | {"likeliest": self.forecasts[0].space.decode(self.probabilities.argmax(axis=1)).tolist()}


@dataclass(repr=False, eq=False)
class JointAhead(Displayed):
    """The next rounds of several groups. It answers as an `Ahead` does, with an axis of groups after that of steps."""

    groups: dict[Any, Ahead]

    def _stacked(self, question: Callable[[Ahead], Any], axis: int = 1) -> Any:
        answers = [question(own) for own in self.groups.values()]
        return None if answers[0] is None else np.stack(answers, axis)

    @property
    def paths(self) -> np.ndarray:
        """(draws, steps, groups): joint draws, for totals."""
        return self._stacked(lambda own: own.paths, axis=2)

    @property
    def probabilities(self) -> np.ndarray | None:
        return self._stacked(lambda own: own.probabilities)

    @property
    def mean(self) -> np.ndarray:
        return self._stacked(lambda own: own.mean)

    def quantiles(self, levels: ArrayLike = DEFAULT_LEVELS) -> np.ndarray:
        return self._stacked(lambda own: own.quantiles(levels))

    def intervals(self, level: float = 0.9) -> np.ndarray:
        return self._stacked(lambda own: own.intervals(level))

    def label_sets(self, level: float = 0.9) -> list[list[tuple[Any, ...]]]:
        return [list(step) for step in zip(*(own.label_sets(level) for own in self.groups.values()), strict=True)]

    def to_frame(self) -> pd.DataFrame:
        """A row for each group and step."""
        labels = pd.Index(list(self.groups), tupleize_cols=False)
        return pd.concat([own.to_frame() for own in self.groups.values()], keys=labels, names=["group"])

    def _facts(self) -> Mapping[str, Any]:
        steps, draws = next(iter(self.groups.values())).draws.shape[:2]
        return {"groups": list(self.groups), "steps": steps, "paths": draws}
