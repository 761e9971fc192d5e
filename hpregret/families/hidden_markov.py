"""Hidden Markov models over a finite alphabet."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array, lax
from jaxtyping import Float
from numpyro.contrib.control_flow import scan

from hpregret import checks
from hpregret.adapter.built_in import trusted_model
from hpregret.adapter.layouts import FilterLayout, Layout
from hpregret.adapter.model import ModelProgram
from hpregret.arithmetic import over_states
from hpregret.core.predictor import Predictor
from hpregret.families.base import check_names
from hpregret.families.modelled import ModelFamily
from hpregret.families.tables import DirichletTables
from hpregret.limits import MAX_STATES
from hpregret.sequences.alignment import by_label, is_default
from hpregret.sequences.arrays import Arrays, Tensor
from hpregret.sequences.spaces import Alphabet


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ForwardFilter(Predictor):
    """One law. Its state is the chance of each hidden state in the next round."""

    initial: Float[Tensor, " hidden"]
    transitions: Float[Tensor, "hidden hidden"]
    emissions: Float[Tensor, "hidden states"]

    def init(self) -> Tensor:
        return self.initial

    def forecast(self, state: Array, covariates: Arrays) -> dist.Distribution:
        return dist.CategoricalProbs(over_states(state[:, None] * self.emissions))

    def update(self, state: Array, covariates: Arrays, outcome: Array) -> Array:
        is_outcome = jnp.arange(self.emissions.shape[1])[:, None] == outcome
        return self.after(state, over_states(self.emissions.T * is_outcome))

    def skip(self, state: Array, covariates: Arrays) -> Array:
        return self.after(state, 1)

    def after(self, state: Array, likelihoods: Array | int) -> Array:
        """An outcome that the law gives no chance at all is stepped over, like a gap."""
        joint = state * likelihoods
        total = over_states(joint)
        filtered = jnp.where(total > 0, joint / jnp.where(total > 0, total, 1), state)
        return over_states(filtered[:, None] * self.transitions)


@dataclass(frozen=True, repr=False)
class HiddenMarkov(DirichletTables, ModelFamily):
    """A chain on hidden states, each of which emits a symbol. The hidden path is summed out.

    It is a NumPyro model of integer codes, with the sites "initial" (hidden,), "transitions" (hidden, hidden) and
    "emissions" (hidden, S). Its filter steps over a gap, and starts again for each group.

    Args:
        states: A count, for the symbols 0..S-1, or a list of labels.
        hidden: How many hidden states there are.
        concentration: α of the Dirichlet prior on each row. Smaller values expect rows that are nearly certain.

    >>> import hpregret as hp
    >>> flip = hp.HiddenMarkov("ab", 2).at(initial=[1, 0], transitions=[[0, 1], [1, 0]], emissions=[[1, 0], [0, 1]])
    >>> hp.predict(flip, "aba").next.action
    'b'
    """

    states: Any
    hidden: int
    concentration: float = 1.0

    def __post_init__(self) -> None:
        self._set(
            states=Alphabet.of(self.states).labels,
            hidden=checks.whole_number("hidden", self.hidden, 1, MAX_STATES),
            concentration=checks.positive("concentration", self.concentration),
        )

    def __call__(self, y: Any, groups: Any = None, seen: Any = None) -> None:
        initial, transitions, emissions = (
            numpyro.sample(site, dist.Dirichlet(jnp.full(shape, self.concentration)).to_event(len(shape) - 1))
            for site, shape in self._shapes.items()
        )
        y = jnp.asarray(y)
        groups = jnp.zeros(len(y), int) if groups is None else groups
        seen = jnp.ones(len(y), bool) if seen is None else seen

        forward = ForwardFilter(initial, transitions, emissions)

        def step(state: tuple[Array, Array], inputs: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array], Array]:
            (belief, previous_group), (symbol, is_seen, group) = state, inputs
            belief = jnp.where(group == previous_group, belief, initial)
            likelihoods = jnp.where(is_seen, lax.dynamic_index_in_dim(emissions.T, symbol, keepdims=False), 1)
            return (forward.after(belief, likelihoods), group), forward.forecast(belief, {}).probs

        order = jnp.argsort(groups, stable=True)
        chances = scan(step, (initial, groups[order[0]]), (y[order], seen[order], groups[order]))[1][jnp.argsort(order)]
        with numpyro.plate("time", len(y)):
            numpyro.sample("y", dist.Categorical(probs=chances), obs=y)

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        hidden = self.hidden
        return {"initial": (hidden,), "transitions": (hidden, hidden), "emissions": (hidden, len(self.states))}

    @cached_property
    def space(self) -> Alphabet:
        return Alphabet(self.states)

    @property
    def program(self) -> ModelProgram:
        coded = HiddenMarkov(self.space.size, self.hidden, self.concentration)
        return trusted_model(coded, False, groups=int, seen=bool)

    def layout(self) -> Layout:
        return FilterLayout(self.program)

    def in_order(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """The hidden states take their labels from the first of the parameters that has any."""
        indexes = (x.index for x in parameters.values() if isinstance(x, pd.Series | pd.DataFrame))
        hidden = next((index.tolist() for index in indexes if not is_default(index)), None)
        axes = {"initial": [hidden], "transitions": [hidden, hidden], "emissions": [hidden, self.states]}
        return {name: by_label(values, name, *axes.get(name, ())) for name, values in parameters.items()}

    def valid_parameters(self, parameters: Arrays) -> Arrays:
        check_names(parameters, tuple(self._shapes))
        return {site: checks.distributions(site, parameters[site], shape) for site, shape in self._shapes.items()}

    def law_predictor(self, parameters: Arrays) -> Predictor:
        return ForwardFilter(**parameters)
