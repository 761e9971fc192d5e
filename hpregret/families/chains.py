"""What chains and trees share: their contexts, and the best chain in hindsight."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from hpregret import checks
from hpregret.combine.weights import Weights
from hpregret.conjugate.chain_posteriors import drawn_chances
from hpregret.conjugate.forest import Forest
from hpregret.conjugate.tree_rules import Rule
from hpregret.engines import Forecaster
from hpregret.families.base import BaseFamily, Fit, NoClosedFormError
from hpregret.forecasts import Table
from hpregret.limits import MAX_ORDER
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.contexts import Chain, pair_numbers
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.running_sum import earlier_visits
from hpregret.sequences.spaces import Alphabet, Shape


class ChainFamily(BaseFamily):
    """Laws whose next chances depend on the last few symbols only."""

    states: Any
    discount: float
    given: str | None
    _order: int

    def _check_arguments(self, order_name: str) -> None:
        space = Alphabet.of(self.states)
        order = checks.whole_number(order_name, getattr(self, order_name), 0, MAX_ORDER)
        self._set(states=space.labels, discount=checks.discount(self.discount), _order=order, **{order_name: order})
        if self.given is not None:
            checks.instance("given", self.given, str, "'month', the name of a covariate")

    @property
    @abstractmethod
    def rule(self) -> Rule: ...

    @property
    def covariates(self) -> frozenset[str]:
        return frozenset(() if self.given is None else [self.given])

    @property
    def labelled(self) -> dict[str, float]:
        return dict.fromkeys(self.covariates, np.nan)

    def bind(self, covariates: Arrays, length: int | None, shape: Shape | None = ()) -> "ChainFamily":
        if self.given is not None and self.given not in covariates:
            raise ValueError(f"given names {self.given!r}, so pass its labels as covariates={{{self.given!r}: ...}}.")
        return self

    def exact(self, horizon: int | None) -> Forecaster:
        return Forest(self.space, self.chain, [self.rule])

    def together(self, members: Sequence[BaseFamily], weights: Weights) -> Forecaster | None:
        """A mixture that does not switch is stored member by member."""
        own = [x.rule for x in members if isinstance(x, ChainFamily) and (x.chain, x.space) == (self.chain, self.space)]
        return Forest(self.space, self.chain, own, weights) if weights.switching and len(own) == len(members) else None

    @cached_property
    def space(self) -> Alphabet:
        return Alphabet(self.states)

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.space.size, self._order, None, self.given)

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


class DirichletChains(ChainFamily):
    """Those with a Dirichlet prior on each row."""

    concentration: float
    start: Any

    def _check_arguments(self, order_name: str) -> None:
        super()._check_arguments(order_name)
        self._set(concentration=checks.positive("concentration", self.concentration))
        if self.start is not None:
            codes, order = self.space.encode(self.start, "start"), self._order
            if len(codes) != order or (codes < 0).any():
                raise ValueError(f"start takes the {order} labels before round 1, oldest first, not {self.start!r}.")
            self._set(start=tuple(self.space.labels[code] for code in codes))

    @cached_property
    def chain(self) -> Chain:
        start = None if self.start is None else tuple(self.space.codes[label] for label in self.start)
        return Chain(self.space.size, self._order, start, self.given)

    @property
    def log_stop_and_split(self) -> tuple[float, float] | None:
        """The prior's chances that a node is a leaf and that it is not, or None if only the deepest are."""
        return None

    @property
    def is_plain(self) -> bool:
        """Whether it is the Bayesian mixture of laws that a table of fixed size describes."""
        return self.given is None and self == self.unchanging

    def _refuse_unless_plain(self, wanted: str) -> None:
        if not self.is_plain:
            raise NoClosedFormError(f"{self!r} has no {wanted}, since it forgets, switches or is given a label.")

    def truths(self, rounds: Rounds, count: int, rng: np.random.Generator, hint: Forecaster | None) -> Iterator[Table]:
        drawn = drawn_chances(self.chain, self.concentration, self.log_stop_and_split, rounds, rng)
        return (Table(self.space, chances) for chances in islice(drawn, count))


def context_numbers(chain: Chain, rounds: Rounds) -> np.ndarray:
    return deque(chain.numbers(rounds), maxlen=1)[0]


def _growth(n: np.ndarray) -> np.ndarray:
    """(n + 1) log(n + 1) − n log n, without the cancellation."""
    return np.log1p(n) + n * np.log1p(1 / np.maximum(n, 1))
