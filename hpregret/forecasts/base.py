"""What every forecast can answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from hpregret.sequences.arrays import Arrays


class Support(NamedTuple):
    """Whether the outcome is a whole number, and its bounds. Each is one value, or has an entry a round."""

    whole: Any
    low: Any
    high: Any


class Forecast(ABC):
    """A predictive distribution for each of some rounds. A round with no forecast answers NaN."""

    space: Any
    # The filtered mean of each latent that has a value a round. Unlike the rest, it has seen its round's outcome.
    latents: Mapping[str, np.ndarray] = MappingProxyType({})
    # The "log_scores" of the rounds' outcomes, and the "mean", if they were worked out before it was thinned.
    worked_out: Mapping[str, np.ndarray] = MappingProxyType({})
    # Among simultaneous rounds: each outcome's log score, had those before it been learned. Bayes' rule needs these.
    # NaN is a score that is no different.
    scores_in_turn: np.ndarray | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def made(self) -> np.ndarray:
        """Which rounds have a forecast."""

    @abstractmethod
    def rows(self, index: np.ndarray) -> Self:
        """The forecasts of some of the rounds."""

    @abstractmethod
    def only(self, made: np.ndarray) -> Self:
        """The same rounds, with no forecast in any but these."""

    @abstractmethod
    def log_density(self, outcomes: np.ndarray) -> np.ndarray:
        """log q_t(y_t) for coded outcomes, and NaN where one is missing."""

    def log_scores(self, outcomes: np.ndarray) -> np.ndarray:
        """`log_density` for the outcomes that the forecaster was given."""
        return self.worked_out["log_scores"] if self.worked_out else self.log_density(outcomes)

    def condensed(self, outcomes: np.ndarray) -> Self:
        """With only what a run keeps, and the log scores of these outcomes."""
        return self

    @property
    def support(self) -> Support:
        """For numbers, or for each component of a vector."""
        space = getattr(self.space, "each", self.space)
        return Support(space.whole, space.low, space.high)

    @abstractmethod
    def mean(self) -> np.ndarray: ...

    @abstractmethod
    def cdf(self, points: np.ndarray) -> np.ndarray:
        """P(Y_t ≤ points[t, j]), for points of shape (rounds, any)."""

    @abstractmethod
    def quantiles(self, levels: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def clipped_mean(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the outcome clipped to [low, high], and how far from it the answer can be."""

    @abstractmethod
    def chances_around(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P(Y_t < y_t) and P(Y_t ≤ y_t)."""

    @abstractmethod
    def distances_to(self, other: Self) -> tuple[np.ndarray, np.ndarray]:
        """Each round's total variation (6) and KL divergence (9), with this forecast as the truth."""

    @classmethod
    @abstractmethod
    def mix(cls, forecasts: Sequence[Self], weights: np.ndarray) -> Self:
        """Average forecasts of the same rounds, with weights of shape (rounds, forecasts)."""

    @classmethod
    @abstractmethod
    def joined(cls, forecasts: Sequence[Self]) -> Self:
        """The rounds of forecasts of one kind, end to end."""

    @abstractmethod
    def arrays(self) -> Arrays:
        """What a run keeps of this forecast, with a row a round."""

    @abstractmethod
    def with_arrays(self, arrays: Arrays) -> Self:
        """A forecast of the same kind, made from kept rows."""
