"""Markov chains of a fixed order, the paper's (23)."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from hpregret import checks
from hpregret.adapter.built_in import trusted_model
from hpregret.adapter.layouts import ChainLayout
from hpregret.adapter.model import ModelProgram
from hpregret.bounds.redundancy import chain_redundancy
from hpregret.conjugate.counting import ChainForecaster
from hpregret.conjugate.predictors import ChainCounts, ChainLaw, categorical_form
from hpregret.conjugate.tree_rules import Counting, Rule
from hpregret.core.forecaster import check_dimension
from hpregret.core.predictor import Predictor
from hpregret.engines import Forecaster
from hpregret.engines.laws import FixedPredictor
from hpregret.families.base import check_names
from hpregret.families.chains import DirichletChains
from hpregret.families.tables import DirichletTables
from hpregret.limits import MAX_TABLE_CELLS, check_size
from hpregret.processes.target import Target
from hpregret.sequences.alignment import by_label
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.contexts import code_count

_LARGEST_STEPPED_TABLE = 2**20


@dataclass(frozen=True, repr=False)
class Markov(DirichletChains, DirichletTables):
    """A chain whose next symbol depends on the last few, with a Dirichlet prior on each row: the paper's (23).

    It is a NumPyro model of integer codes. Its site "rows" has shape (S**order, S), where a context's row is the
    context read as a base-S number, oldest symbol first. Contexts with an unknown part have their rows in the site
    "openings".

    Args:
        states: A count, for the symbols 0..S-1, or a list of labels.
        order: How many past symbols make a context.
        concentration: α of the Dirichlet prior on each row. Smaller values expect rows that are nearly certain.
        start: The symbols before round 1 of each group, oldest first. With None that past is unknown.
        discount: What each visit to a context leaves of its counts. Below 1, it follows a law that drifts.
        given: The name of a covariate of labels, known before each outcome, that is part of every context.

    >>> import hpregret as hp
    >>> hp.predict(hp.Markov(["a", "b"]), ["a", "b", "a", "a", None, "a", "a"]).next.probabilities
    array([0.625, 0.375])
    """

    states: Any
    order: int = 1
    concentration: float = 0.5
    start: Any = None
    discount: float = 1.0
    given: str | None = None

    def __post_init__(self) -> None:
        self._check_arguments("order")

    def __call__(self, y: Any, contexts: Any = None) -> None:
        """`contexts` are codes as in `sequences.contexts`; by default, those of `y` as one sequence."""
        prior = dist.Dirichlet(jnp.full(self.space.size, self.concentration))
        table = numpyro.sample("rows", prior.expand(self._shapes["rows"][:1]).to_event(1))
        skipped = self.chain.openings
        if skipped and (contexts is not None or self.start is None):
            openings = numpyro.sample("openings", prior.expand([skipped]).to_event(1))
            table, skipped = jnp.concatenate([openings, table]), 0
        contexts = self._codes(jnp.asarray(y)) if contexts is None else contexts
        with numpyro.plate("time", len(y)):
            numpyro.sample("y", dist.Categorical(probs=table[contexts - skipped]), obs=jnp.asarray(y))

    def _codes(self, y: Any) -> Any:
        digits = jnp.concatenate([jnp.array(self.chain.tails().start.tolist(), int), y + 1])
        codes = jnp.zeros(len(y), int)
        for oldest in range(self.order):
            codes = codes * self.space.size + digits[oldest : oldest + len(y)]
        return codes

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        size = self.space.size
        self.unchanging._refuse_unless_plain("table of rows")
        check_size(self.chain.cells, MAX_TABLE_CELLS, "This chain's full table", "Use a lower order or fewer states.")
        return {"rows": (size**self.order, size), "openings": (self.chain.openings, size)}

    def exact(self, horizon: int | None) -> Forecaster:
        if not self.is_plain:
            return super().exact(horizon)
        return ChainForecaster(self.space, self.chain, self.rule, self.concentration)

    @property
    def rule(self) -> Rule:
        return Rule(Counting(self.discount), self.space.size * self.concentration, None, "deepest")

    @property
    def unchanging(self) -> "Markov":
        return self if self.discount == 1 else replace(self, discount=1.0)

    def target(self, horizon: int | None) -> Target:
        self._refuse_unless_plain("engine but Exact")
        check_dimension(code_count(self.space.size, self.order) * (self.space.size - 1))
        return Target(self._program, ChainLayout(self.chain), self.space, horizon)

    @property
    def _program(self) -> ModelProgram:
        return trusted_model(Markov(self.space.size, self.order, self.concentration), True, contexts=int)

    def redundancy(self, horizon: int) -> float:
        self._refuse_unless_plain("worst-case redundancy")
        return chain_redundancy(self.chain, self.concentration, checks.whole_number("horizon", horizon, 1))

    def in_order(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """A row is labelled by its context: a state, or a tuple of them, oldest first."""
        rows, contexts = parameters.get("rows"), None
        if isinstance(rows, pd.DataFrame) and self.order and len(rows) == self._shapes["rows"][0]:
            contexts = list(self.states if self.order == 1 else itertools.product(self.states, repeat=self.order))
        return {
            name: by_label(values, name, contexts if name == "rows" else None, self.states)
            for name, values in parameters.items()
        }

    def valid_parameters(self, parameters: Arrays) -> Arrays:
        check_names(parameters, ("rows",), ("openings",))
        rows = checks.distributions("rows", parameters["rows"], self._shapes["rows"])
        openings = np.full(self._shapes["openings"], 1 / self.space.size)
        if "openings" in parameters and self.order:
            openings = checks.distributions("openings", parameters["openings"], openings.shape)
        return {"rows": rows, "openings": openings}

    def law_forecaster(self, parameters: Arrays, seed: int, horizon: int | None) -> Forecaster:
        return FixedPredictor(self.law_predictor(parameters), categorical_form(self.space.size), self.space, parameters)

    def law_predictor(self, parameters: Arrays) -> Predictor:
        table = np.concatenate([parameters["openings"], parameters["rows"]], axis=-2)
        return ChainLaw(table.reshape(*table.shape[:-2], -1), self.chain)

    def exact_predictor(self) -> Predictor | None:
        is_small = self.is_plain and self.chain.cells <= _LARGEST_STEPPED_TABLE
        return ChainCounts(np.array(self.concentration), self.chain) if is_small else None
