"""What every loss supplies."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from hpregret.display import Settings
from hpregret.forecasts import Forecast
from hpregret.sequences.arrays import Arrays, Tensor
from hpregret.sequences.spaces import Alphabet, Space, Vectors


@dataclass(frozen=True, repr=False)
class Loss(Settings, ABC):
    """The base of every loss. `decide` returns a *decision*: arrays with a row a round, for the other methods to use.

    >>> import hpregret as hp
    >>> isinstance(hp.losses.Brier(), hp.losses.Loss), hp.losses.Brier().range
    (True, 2.0)
    """

    space: Any = field(default=None, init=False, repr=False)
    takes_vectors: ClassVar[bool] = False

    def bind(self, space: Space) -> Self:
        """The loss, checked against the outcomes that it will meet."""
        bound = copy.copy(self)
        bound._set(space=space)
        if isinstance(space, Vectors) and not self.takes_vectors:
            raise ValueError(f"{self!r} acts on one outcome a round. For vector outcomes the loss is Log().")
        bound._check_space()
        return bound

    def _check_space(self) -> None:
        if not isinstance(self.space, Alphabet):
            raise ValueError(
                f"{self!r} needs a finite list of states. For counts and real values, the loss is "
                "Log(), Squared(low, high) or Costs(matrix, edges=...)."
            )

    @property
    @abstractmethod
    def range(self) -> float:
        """L: the largest loss less the smallest."""

    def decide(self, forecast: Any) -> Arrays:
        return {}

    @abstractmethod
    def actions_of(self, decision: Arrays, forecast: Any) -> np.ndarray | None:
        """The decision as the user sees it."""

    def expected_losses(self, forecast: Any) -> dict[Any, np.ndarray] | None:
        """Each action's expected loss in each round, where the actions are a finite list."""
        return None

    @abstractmethod
    def incurred(self, decision: Arrays, forecast: Any, outcomes: np.ndarray, log_scores: np.ndarray) -> np.ndarray:
        """Each round's loss. It is NaN wherever the log score is."""

    def least_losses(self, outcomes: np.ndarray, incurred: np.ndarray) -> Any:
        """For each outcome, a loss that no action gets below."""
        return incurred - self.range

    def of_batch(
        self, probabilities: Float[Tensor, "states runs"], symbols: Int[Tensor, " runs"]
    ) -> Float[Tensor, " runs"]:
        """In JAX: the loss of acting on these probabilities, when these symbols come.

        It is optional. With it a study scores its runs on the device, which is many times quicker.
        """
        raise NotImplementedError

    @abstractmethod
    def least_total(self, counts: sparse.csr_array) -> float:
        """The total loss of the best action in each context (row), given its counts of outcomes."""

    @abstractmethod
    def regret_bound(self, decision: Arrays, forecast: Forecast, excess: float, delta: float) -> float:
        """A bound on cumulative regret over these rounds, from `bounds.martingale`."""
