"""What an autoregression reads of the past, and what its prior is. All of it is in a series' own units."""

import functools
from dataclasses import dataclass

import numpy as np

# A season takes up most of the first changes. For each kind, the size that the noise is expected to have beside them.
SEASONS = {"fixed": 1 / 16, "growing": 1 / 3, "repeated": 1 / 3}
_TREND_ROUNDS = 10


@dataclass(frozen=True)
class Regressors:
    """A round's outcome is `base` plus a linear function of these, plus noise.

    A *window* holds a series' last `reach` values, newest first.
    """

    order: int
    period: int | None = None
    season: str = "fixed"

    @property
    def reach(self) -> int:
        if self.period is None or self.season == "fixed":
            return self.order + 1
        if self.season == "growing":
            return max(self.period, self.order + 1)
        return self.period + 1 + max(self.order, self.period)

    @property
    def waits(self) -> int:
        """How many rounds must come before one that can be learned from."""
        return self.period + 1 if self.period and self.season == "repeated" else 1

    @property
    def noise(self) -> float:
        """The b of the noise variance's InverseGamma(1, b) prior."""
        return 1.0 if self.period is None else SEASONS[self.season] ** 2

    @property
    def size(self) -> int:
        return len(self.variances)

    @property
    def base(self) -> np.ndarray:
        return _linear_parts(self)[0]

    @property
    def lags(self) -> np.ndarray:
        """The regressors that come after the `calendar`'s, as rows of weights for a window."""
        return _linear_parts(self)[1]

    @property
    def variances(self) -> np.ndarray:
        """Each coefficient's prior variance, over that of the noise."""
        return _linear_parts(self)[2]

    def calendar(self, places: np.ndarray) -> np.ndarray:
        """The regressors that depend only on how many rounds have gone before."""
        ones = np.ones((len(places), 1))
        if self.period is None or self.season == "repeated":
            return ones
        return np.hstack(
            [ones, places[:, None] % self.period == np.arange(self.period), places[:, None] / _TREND_ROUNDS]
        )

    def at(self, places: np.ndarray, windows: np.ndarray) -> np.ndarray:
        return np.hstack([self.calendar(places), windows[:, : self.reach] @ self.lags.T])

    def recursion(self, coefficients: np.ndarray) -> np.ndarray:
        """For rows of coefficients, the weight that each value in a window has in the next outcome's mean."""
        return self.base + coefficients[..., self.size - len(self.lags) :] @ self.lags


@functools.cache
def _linear_parts(regressors: Regressors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    period, orders, values = regressors.period, range(1, regressors.order + 1), np.eye(regressors.reach)

    def change(lag: int) -> np.ndarray:
        return values[lag - 1] - values[lag]

    if period is None:
        base, calendar, lags = values[0], [1.0], [(values[0], 0.1), *((change(lag), 0.3) for lag in orders)]
    elif regressors.season == "repeated":
        base, calendar = values[0] + change(period), [1.0]
        lags = [(values[0] - values[period], 0.3), (change(period) - change(2 * period), 0.1)]
        lags += [(change(lag) - change(lag + period), 0.3) for lag in orders]
    else:
        base, calendar = 0 * values[0], [1.0, *[2 / regressors.noise] * period, 0.1]
        lags = [(values[0], 0.1), *([(values[period - 1], 0.1)] if regressors.season == "growing" else [])]
        lags += [(change(lag), 0.3) for lag in orders]
    rows, variances = zip(*lags, strict=True)
    return base, np.array(rows), np.array([*calendar, *np.array(variances) / regressors.noise])
