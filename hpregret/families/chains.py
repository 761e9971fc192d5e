"""What `Markov` and `ContextTree` share: contexts, a concentration, and the best chain in hindsight."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hpregret import checks
from hpregret.engines import Forecaster
from hpregret.families.base import BaseFamily, Fit
from hpregret.limits import MAX_ORDER
from hpregret.sequences.contexts import Chain, pair_numbers
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.running_sum import earlier_visits
from hpregret.sequences.spaces import Alphabet


class ChainFamily(BaseFamily):
    """Laws whose next chances depend on the last few symbols only."""

    states: Any
    concentration: float
    start: Any
    _order: int

    def _check_arguments(self, order_name: str) -> None:
        space = Alphabet.of(self.states)
        order = checks.whole_number(order_name, getattr(self, order_name), 0, MAX_ORDER)
        concentration = checks.positive("concentration", self.concentration)
        self._set(states=space.labels, concentration=concentration, _order=order, **{order_name: order})
        if self.start is not None:
            codes = space.encode(self.start, "start")
            if len(codes) != order or (codes < 0).any():
                raise ValueError(f"start takes the {order} labels before round 1, oldest first, not {self.start!r}.")
            self._set(start=tuple(space.labels[code] for code in codes))

    @cached_property
    def space(self) -> Alphabet:
        return Alphabet(self.states)

    @cached_property
    def chain(self) -> Chain:
        start = None if self.start is None else tuple(self.space.codes[label] for label in self.start)
        return Chain(self.space.size, self._order, start)

    def check(self, rounds: Rounds, room: int = 0, has_gaps: bool = False) -> None:
        self.chain.check_table(rounds)

    def contains(self, truth: BaseFamily) -> bool:
        return truth.chain is not None and self.chain.contains(truth.chain)

    def best_fit(self, rounds: Rounds, covered: np.ndarray, hints: Sequence[Forecaster]) -> Fit:
        """Σ n_cz log(n_cz / n_c), which changes in one cell and one total at each round."""
        contexts = context_numbers(self.chain, rounds)[covered]
        cells = pair_numbers(contexts, rounds.outcomes[covered], self.chain.states)
        in_cell, in_context = earlier_visits(cells), earlier_visits(contexts)
        return Fit.from_increments(_growth(in_cell) - _growth(in_context))


def context_numbers(chain: Chain, rounds: Rounds) -> np.ndarray:
    return deque(chain.numbers(rounds), maxlen=1)[0]


def _growth(n: np.ndarray) -> np.ndarray:
    """(n + 1) log(n + 1) − n log n, without the cancellation."""
    return np.log1p(n) + n * np.log1p(1 / np.maximum(n, 1))
