"""What the driver runs: a `Predictor`, which takes a round at a time, or a `BlockPredictor`."""

from abc import ABC, abstractmethod
from typing import Any

from jax import Array
from numpyro.distributions import Distribution

from hpregret.display import Settings
from hpregret.sequences.arrays import Arrays

# Any pytree of arrays, whose shapes stay the same from round to round.
State = Any


class Predictor(Settings, ABC):
    """A forecasting rule as three pure JAX functions. It can be used wherever a family can.

    Subclass it as a frozen dataclass. Each group has a state of its own, which is any pytree of arrays. `covariates` is
    a dict of one round's values. For symbols, an attribute `states` may give the labels of the codes 0..S-1.

    >>> import hpregret as hp
    >>> import numpyro.distributions as dist
    >>> class Laplace(hp.Predictor):
    ...     def init(self):
    ...         return 1, 2
    ...     def forecast(self, state, covariates):
    ...         return dist.Bernoulli(state[0] / state[1])
    ...     def update(self, state, covariates, outcome):
    ...         return state[0] + outcome, state[1] + 1
    >>> hp.predict(Laplace(), [1, 1]).next.probabilities
    array([0.25, 0.75])
    """

    @abstractmethod
    def init(self) -> State:
        """The state before a group's first round."""

    @abstractmethod
    def forecast(self, state: State, covariates: Arrays) -> Distribution:
        """The distribution of the next outcome."""

    @abstractmethod
    def update(self, state: State, covariates: Arrays, outcome: Array) -> State:
        """The state after that outcome. Symbols and counts come as integers."""

    def skip(self, state: State, covariates: Arrays) -> State:
        """The state after a round whose outcome is missing. By default it is as it was."""
        return state


class BlockPredictor(ABC):
    """A predictor that takes many rounds at once, as a sampler must to be quick.

    It is a pytree. Its arrays may differ among the runs of a batch, and its other fields decide what is compiled.
    """

    @abstractmethod
    def advance(self, state: State, block: Any) -> tuple[State, Any]:
        """The state after the block, and a summary of each round's forecast, made before its outcome."""
