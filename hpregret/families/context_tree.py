"""The exact mixture over every context tree up to a depth."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hpregret import checks
from hpregret.bounds.redundancy import tree_redundancy
from hpregret.conjugate.best_tree import Tree, most_probable_tree
from hpregret.conjugate.tree_rules import Counting, Rule
from hpregret.conjugate.tree_weighting import TreeForecaster
from hpregret.engines import Forecaster
from hpregret.families.base import Law
from hpregret.families.chains import DirichletChains
from hpregret.families.markov import Markov
from hpregret.families.randomness import run_generator
from hpregret.sequences.rounds import Rounds


@dataclass(frozen=True, repr=False)
class ContextTree(DirichletChains):
    """Chains whose memory varies with the context, mixed over every tree of contexts (Kontoyiannis et al. 2022).

    Args:
        states: A count, for the symbols 0..S-1, or a list of labels.
        depth: The longest context.
        concentration: α of the Dirichlet prior on each row. Smaller values expect rows that are nearly certain.
        stop: The prior's chance that a node is a leaf. The default is 1 − 2^(1−S).
        start: The symbols before round 1 of each group, oldest first. With None that past is unknown.
        discount: What each visit to a context leaves of its counts. Below 1, it follows a law that drifts.
        given: The name of a covariate of labels, known before each outcome, that is part of every context.
        switching: Whether a node may come to be a leaf, or cease to be one, as the rounds go by (Veness et al. 2012).

    >>> import hpregret as hp
    >>> hp.predict(hp.ContextTree("ab", depth=3), "aab" * 20).most_probable_tree().leaves
    [('a', 'a'), ('b', 'a'), ('b',)]
    """

    states: Any
    depth: int
    concentration: float = 0.5
    stop: float | None = None
    start: Any = None
    discount: float = 1.0
    given: str | None = None
    switching: bool = False

    def __post_init__(self) -> None:
        self._check_arguments("depth")
        self._set(switching=bool(self.switching))
        if self.stop is not None:
            self._set(stop=checks.fraction("stop", self.stop))

    @property
    def log_stop_and_split(self) -> tuple[float, float]:
        """Kept as logs, since the default `stop` rounds to 1 for a large alphabet."""
        if self.stop is not None:
            return math.log(self.stop), math.log1p(-self.stop)
        log_split = -max(self.space.size - 1, 1) * math.log(2)
        return math.log1p(-math.exp(log_split)), log_split

    def exact(self, horizon: int | None) -> Forecaster:
        if not self.is_plain:
            return super().exact(horizon)
        return TreeForecaster(self.space, self.chain, self.rule, self.concentration)

    @property
    def rule(self) -> Rule:
        (log_stop, log_split), mass = self.log_stop_and_split, self.space.size * self.concentration
        return Rule(
            Counting(self.discount), mass, None, "switching" if self.switching else "weighted", log_stop - log_split
        )

    @property
    def unchanging(self) -> "ContextTree":
        return replace(self, discount=1.0, switching=False) if self.discount < 1 or self.switching else self

    def redundancy(self, horizon: int) -> float:
        self._refuse_unless_plain("worst-case redundancy")
        horizon = checks.whole_number("horizon", horizon, 1)
        return tree_redundancy(self.chain, self.concentration, self.log_stop_and_split[1], horizon)

    def tree_of(self, rounds: Rounds) -> Tree:
        """The tree with the highest posterior probability."""
        return most_probable_tree(self.space, self.chain, self.concentration, *self.log_stop_and_split, rounds)

    def at(self, **parameters: Any) -> Law:
        """The chain of order `depth` with these `rows`."""
        return self._full_chain.at(**parameters)

    @property
    def _full_chain(self) -> Markov:
        return Markov(self.states, self.depth, self.concentration, self.start, given=self.given)

    def draw(self, seed: int, run: int) -> Law:
        law, rng = self._full_chain.draw(seed, run), run_generator(seed, run, "tree")
        contexts = np.arange(self.space.size**self.depth)
        # Contexts under one leaf share their newest symbols, which are their lowest digits, and take one row.
        leaf, growing = np.zeros_like(contexts), np.ones(len(contexts), bool)
        for depth in range(self.depth):
            splits = np.log(rng.random(self.space.size**depth)) < self.log_stop_and_split[1]
            growing &= splits[leaf]
            leaf = np.where(growing, contexts % self.space.size ** (depth + 1), leaf)
        return Law(law.family, law.parameters | {"rows": law.parameters["rows"][leaf]})
