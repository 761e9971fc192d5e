"""A user's model as a `Program`: its groups, its discrete latents and its training rounds."""

import copy
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret.adapter.model import ModelProgram, deterministic_sites
from hpregret.adapter.program import Parameters
from hpregret.filters.hidden import Summing, weighed
from hpregret.internals import jaxprs
from hpregret.internals.resuming import Sliding
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.keys import threefry_key
from hpregret.sequences.series import by_series, window_at


class SeriesProgram(ModelProgram):
    def conditionals(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
        if self.local or not self.choices:
            return self._given_choices(parameters, data)
        log_likelihoods, readout, beliefs = self._by_choice(parameters, data)
        rounds = len(log_likelihoods)
        readout = {name: jnp.broadcast_to(x, (rounds, *x.shape[1:])) for name, x in readout.items()}
        # The groups share the choices, so a forecast has the belief from before its cross-section.
        held, weigh = beliefs[:-1], jax.vmap(weighed)
        if "with_next" in data:
            held = beliefs[lax.cummax(jnp.arange(rounds) * jnp.append(True, ~data["with_next"][:-1]))]
        return weigh(beliefs[:-1], log_likelihoods, {})[0], weigh(held, log_likelihoods, readout)[2]

    def _by_choice(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays, Array]:
        """With the static discrete latents' values along axis 1; and their probabilities between the rounds."""
        given = jax.vmap(lambda choice: self._given_choices(parameters | choice, data), out_axes=1)
        log_likelihoods, readout = given(self.choices)
        seen = data["seen"].reshape(len(log_likelihoods), -1).any(axis=1) & (data["time_index"] >= self.skip)
        terms = jnp.where(seen[:, None], jnp.where(jnp.isnan(log_likelihoods), -jnp.inf, log_likelihoods), 0)
        totals = jnp.cumsum(jnp.concatenate([self.log_weights_of_choices(parameters)[None], terms]), axis=0)
        return log_likelihoods, readout, jax.nn.softmax(jnp.maximum(totals, -1e300), axis=1)

    def _given_choices(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
        if self.local:
            return super().conditionals(parameters, data)
        return by_series(lambda own: (self._summed if self.latents else self.in_series)(parameters, own), data)

    def _summed(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
        rounds = len(data["y"])
        summing = Summing(self, self.findings.sliding or Sliding(rounds, is_whole=True))
        data = data | {"time_index": jnp.arange(rounds)}

        def step(state: Arrays, row: Array) -> tuple[Arrays, Any]:
            window = window_at(data, row, jnp.array(0), summing.sliding.window, True, self.reach)
            moved, *found = summing.step(parameters, state, window, row, None)
            return moved, tuple(found)

        return lax.scan(step, summing.blank(), jnp.arange(rounds))[1]

    def on_one_path(self, parameters: Parameters, data: Arrays) -> tuple[Array, Arrays]:
        if self.local:
            return self.conditionals(parameters, data)
        return by_series(lambda own: self.in_series(parameters, own), data)

    def derived(self, parameters: Parameters, data: Arrays) -> dict[str, Array]:
        """Where rounds are missing, grouped or hidden, only the sites that the parameters alone decide are given."""
        if self.local or not (self.latents or self.choices or "extent" in data or "has_gaps" in data):
            return super().derived(parameters, data)
        found = {}
        if self.choices and "is_estimated" not in data:
            # Each draw of the parameters seeds a draw of the discrete ones that go with it.
            seed = lax.bitcast_convert_type(sum((x.sum() for x in parameters.values()), jnp.zeros(())), jnp.int64)
            pick = jax.random.categorical(threefry_key(seed), jnp.log(self._by_choice(parameters, data)[2][-1]))
            found = {name: jnp.asarray(values)[pick] for name, values in self.choices.items()}
        first = {name: x for name, x in self.parameter_space.first_choice.items() if name not in found}
        known, rest = parameters | found, (self.with_noise(self.example), first)

        def site(name: str, known: Parameters, rest: tuple[Arrays, Parameters]) -> Array:
            return self.staged(deterministic_sites)(known | rest[1], rest[0])[name]

        values = self.staged(deterministic_sites)(known | first, rest[0])
        return found | {name: x for name, x in values.items() if not jaxprs.reads(partial(site, name), known, rest)}

    def trained(self, rows: Arrays) -> Self:
        """The same model, with the priors that it gives on these rows."""
        twin = copy.copy(self)
        twin.compiler, twin.searches = self.compiler.trained({name: np.array(x) for name, x in rows.items()}), {}
        return twin
