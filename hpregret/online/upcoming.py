"""The forecast for a round that has not happened yet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpregret import checks
from hpregret.display import Displayed
from hpregret.forecasts import Forecast, Table
from hpregret.losses import Loss
from hpregret.online import conformal
from hpregret.sequences.spaces import plain
from hpregret.warning import warn

DEFAULT_LEVELS = (0.05, 0.5, 0.95)
NO_MEAN = (
    "Some forecasts have no mean, because part of the belief is on distributions whose tails are too heavy for one, "
    "such as Student's t with at most 1 degree of freedom. Use the median, or a prior that rules those out."
)


def means_of(forecast: Forecast) -> np.ndarray:
    means = forecast.mean()
    if not np.isfinite(means[forecast.made]).all():
        warn(NO_MEAN, RuntimeWarning)
    return means


def levels_of(levels: ArrayLike, name: str = "levels") -> np.ndarray:
    takes = "probabilities strictly between 0 and 1"
    array = checks.finite_array(name, levels, takes)
    if ((array <= 0) | (array >= 1)).any() or not array.size:
        raise ValueError(f"{name} takes {takes}, not {levels!r}.")
    return array


def quantiles_of(forecast: Forecast, levels: ArrayLike) -> np.ndarray:
    array = levels_of(levels)
    found = forecast.quantiles(array.ravel())
    return found.reshape(*found.shape[:-1], *array.shape)


def calibrated_intervals(
    forecasts: Sequence[Forecast], draws: np.ndarray | None, thresholds: Callable, level: float
) -> np.ndarray:
    """For a first step's forecast, and perhaps the later steps' with their draws."""
    level = checks.fraction("level", level)
    if isinstance(forecasts[0], Table):
        raise ValueError("These outcomes are symbols, so they have calibrated sets of labels, and no intervals.")
    draws = None if isinstance(draws, np.ndarray) and np.ndim(forecasts[0].support.whole) else draws
    ends = np.concatenate(
        [conformal.model_interval(*own, level) for own in zip(forecasts, (None, draws), strict=False)]
    )
    return conformal.calibrated_interval(ends, thresholds(level), forecasts[0].support)


def calibrated_labels(forecasts: Sequence[Forecast], thresholds: Callable, level: float) -> list[tuple[Any, ...]]:
    level, table = checks.fraction("level", level), forecasts[0]
    if not isinstance(table, Table):
        raise ValueError("These outcomes are numbers, so they have calibrated intervals, and no sets of labels.")
    chances = table.joined(forecasts).probabilities  # type: ignore[arg-type]
    return conformal.label_sets(
        table.space, chances, conformal.labels_in(conformal.label_nonconformity(chances), thresholds(level))
    )


@dataclass(repr=False, eq=False)
class Upcoming(Displayed):
    """One round's predictive distribution, and the best action under it."""

    forecast: Forecast
    loss: Loss
    # From a level, its conformal threshold, in a row of its own.
    thresholds: Callable[[float], conformal.Current]

    @property
    def probabilities(self) -> np.ndarray | None:
        """(S,), in the order of the states. None for counts and real values."""
        return self.forecast.probabilities[0] if isinstance(self.forecast, Table) else None

    @property
    def action(self) -> Any:
        actions = self.loss.actions_of(self.loss.decide(self.forecast), self.forecast)
        return None if actions is None else plain(actions[0])

    @property
    def expected_losses(self) -> dict[Any, float] | None:
        """What each action would lose on average, under `ZeroOne` and `Costs`. None under the other losses."""
        losses = self.loss.expected_losses(self.forecast)
        return None if losses is None else {action: float(loss[0]) for action, loss in losses.items()}

    @property
    def mean(self) -> Any:
        """A number, or (K,) for a vector."""
        return plain(means_of(self.forecast)[0])

    def quantiles(self, levels: ArrayLike = DEFAULT_LEVELS) -> np.ndarray:
        return quantiles_of(self.forecast, levels)[0]

    def interval(self, level: float = 0.9) -> np.ndarray:
        """The two ends of a calibrated interval. In the long run such intervals hold this share of the outcomes."""
        return calibrated_intervals([self.forecast], None, self.thresholds, level)[0]

    def label_set(self, level: float = 0.9) -> tuple[Any, ...]:
        """The same for symbols: a calibrated set of labels, likeliest first."""
        return calibrated_labels([self.forecast], self.thresholds, level)[0]

    def _facts(self) -> Mapping[str, Any]:
        action = self.action
        facts = {} if action is None or isinstance(action, np.ndarray) else {"action": action}
        if self.probabilities is None:
            return facts | {"mean": self.mean, "median": plain(self.quantiles(0.5))}
        likeliest = np.argsort(-self.probabilities, kind="stable")
        return facts | {"probabilities": {self.forecast.space.labels[s]: self.probabilities[s] for s in likeliest}}
