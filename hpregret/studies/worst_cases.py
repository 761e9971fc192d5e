"""The envelopes that are known before any data, and where each of them holds."""

from typing import Any, NamedTuple

import numpy as np

from hpregret import bounds
from hpregret.families import BaseFamily, Markov
from hpregret.losses import Loss, ZeroOne

# Beyond this many real and imagined outcomes, a lead of one is lost in the rounding that decides a tie.
_LARGEST_TOTAL = 1e11


class Leader(NamedTuple):
    """A learner that plays the commonest symbol so far in each context."""

    contexts: float
    states: int
    # The rounds at the start whose context is unknown.
    openings: int

    @classmethod
    def of(cls, family: BaseFamily, loss: Loss, horizon: int) -> "Leader | None":
        """The family's exact mixture under this loss, if it is such a learner."""
        if type(family) is not Markov or not family.is_plain or type(loss) is not ZeroOne:
            return None
        states = family.space.size
        if states * family.concentration + horizon > _LARGEST_TOTAL:
            return None
        return cls(float(states) ** family.order, states, family.order if family.start is None else 0)

    def envelope(self, horizon: Any, delta: float) -> np.ndarray:
        own = bounds.tail_leader(contexts=self.contexts, states=self.states, horizon=horizon, delta=delta)
        return own + self.openings / horizon
