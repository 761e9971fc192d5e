"""One round of one law, with whatever is hidden in it integrated out.

A filter's readout may have *components*, along a first axis: the forecast is then their mixture, weighted by "shares".
Its "latents/..." are means, given the round's own outcome too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret.filters.resampling import resampled_if_uneven
from hpregret.forecasts.outcomes import Outcomes, is_averaged
from hpregret.internals.resuming import Sliding
from hpregret.mapping import largest
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.keys import key_for, scramble
from hpregret.sequences.spaces import Space

# The next state, the round's log-likelihood and its readout.
Step = tuple[Arrays, Array, Arrays]


class Latent(Protocol):
    @property
    def is_scanned(self) -> bool: ...


class Model(Protocol):
    """What a filter asks of a model."""

    example: Arrays
    outcomes: Outcomes
    round_choices: int
    skip: int
    space: Space

    @property
    def latents(self) -> Mapping[str, Latent]: ...

    def step(
        self, sliding: Sliding, parameters: Arrays, state: Arrays, window: Arrays, time_index: Array
    ) -> tuple[tuple[Array, Arrays], Arrays]: ...


@dataclass(frozen=True)
class Filter:
    """For a model with nothing hidden."""

    program: Model
    sliding: Sliding

    @property
    def components(self) -> int:
        return 1

    def blank(self) -> Arrays:
        return {name: np.zeros(shape, dtype) for name, shape, dtype in self.sliding.state}

    def step(self, parameters: Arrays, state: Arrays, window: Arrays, time_index: Array, key: Array | None) -> Step:
        found, moved = self.program.step(self.sliding, parameters, state, window, time_index)
        return moved, *found

    def _split(self, state: Arrays) -> Arrays:
        """The state of the model's own loops."""
        return {name: state[name] for name, *_ in self.sliding.state}

    def if_it_informs(self, log_likelihoods: Array, window: Arrays, time_index: Array) -> Array:
        informs = window["seen"][self.sliding.position(time_index)].any() & (time_index >= self.program.skip)
        return jnp.where(informs, log_likelihoods, 0)

    def _kept_rows(self, name: str) -> bool:
        """Whether a round may read this column's earlier rows, as drawn on its own path."""
        is_read = name == "y" or self.sliding.is_whole or not all(x.is_scanned for x in self.program.latents.values())
        return self.sliding.window > 1 and is_read

    def _column(self, name: str, state: Arrays, row: Array, time_index: Array) -> tuple[Array, Arrays]:
        """A window of something that each path draws for itself, and what to keep of it."""
        if name not in state:
            return jnp.broadcast_to(row, (self.sliding.window, *row.shape)), {}
        rows = self.sliding.with_row(state[name], row, self.sliding.position(time_index))
        return rows, {name: self.sliding.to_keep(rows, time_index)}

    def _with_axis(self, size: int, columns: Arrays) -> Arrays:
        kept = {
            name: np.stack([row] * self.sliding.window)[1:] for name, row in columns.items() if self._kept_rows(name)
        }
        return {name: np.zeros((size, *x.shape), x.dtype) for name, x in (Filter.blank(self) | kept).items()}


@dataclass(frozen=True)
class Summing(Filter):
    """The forward filter, for discrete latents. Paths that made the same latest choice have the same future."""

    @property
    def components(self) -> int:
        return self.program.round_choices**2

    def blank(self) -> Arrays:
        count = self.program.round_choices
        return self._with_axis(count, {"choice": np.array(0)}) | {"belief": np.zeros(count)}

    def step(self, parameters: Arrays, state: Arrays, window: Arrays, time_index: Array, key: Array | None) -> Step:
        def branch(own: Arrays, choice: Array) -> Step:
            choices, kept = self._column("choice", own, choice, time_index)
            moved, *found = Filter.step(
                self, parameters, self._split(own), window | {"choice": choices}, time_index, None
            )
            return moved | kept, *found  # type: ignore[return-value]

        count = self.program.round_choices
        moved, log_likelihoods, readout = jax.vmap(jax.vmap(branch, (None, 0)), (0, None))(state, jnp.arange(count))
        belief = jnp.where(time_index == 0, 1 / count, state["belief"])
        shares = (belief[:, None] * jnp.exp(readout.pop("log_chance"))).ravel()
        flat = {name: x.reshape(count**2, *x.shape[2:]) for name, x in readout.items()}
        total, after, readout = weighed(shares, self.if_it_informs(log_likelihoods.ravel(), window, time_index), flat)
        return (
            {name: x[0] for name, x in moved.items()} | {"belief": after.reshape(count, count).sum(0)},
            total,
            readout,
        )


@dataclass(frozen=True)
class Sampling(Filter):
    """A bootstrap particle filter (Gordon, Salmond and Smith 1993), whose likelihood is an unbiased estimate.

    Each of its `paths` draws the latents, and with `fills_gaps` the missing outcomes, for itself.
    """

    paths: int
    fills_gaps: bool
    # If this is not 0, a seed is so many standard Normal numbers, and a window that has seeds gives them to all paths.
    noise_size: int = 0

    @property
    def components(self) -> int:
        return self.paths

    def blank(self) -> Arrays:
        seed = np.zeros(self.noise_size) if self.noise_size else np.array(0, np.uint64)
        columns = {"seed": seed} if self.program.latents else {}
        columns |= {"y": self.program.example["y"][0]} if self.fills_gaps else {}
        return self._with_axis(self.paths, columns) | {"shares": np.zeros(self.paths)}

    def step(self, parameters: Arrays, state: Arrays, window: Arrays, time_index: Array, key: Array | None) -> Step:
        assert key is not None
        position, seeds = self.sliding.position(time_index), jax.random.bits(key, (self.paths + 1,), jnp.uint64)
        outcome, seen = window["y"][position], window["seen"][position]

        def path(own: Arrays, seed: Array, outcome: Array) -> Step:
            if size := self.noise_size:
                seed = (
                    window["seed"][position] if "seed" in window else jax.random.normal(key_for(seed, False), (size,))
                )
            (noise, kept), (drawn, kept_too) = (
                self._column("seed", own, seed, time_index),
                self._column("y", own, outcome, time_index),
            )
            columns = {"seed": noise, "is_path": np.zeros(0)} if self.program.latents else {}
            if self.fills_gaps:
                columns["y"] = jnp.where(window["seen"], window["y"], drawn)
            moved, *found = Filter.step(self, parameters, self._split(own), window | columns, time_index, None)
            return moved | kept | kept_too, *found  # type: ignore[return-value]

        def with_a_draw(own: Arrays, seed: Array, readout: Arrays) -> Arrays:
            key = key_for(scramble(~seed), self.program.space.whole)
            return path(own, seed, self.program.outcomes.completed(readout, outcome, seen, key))[0]

        moved, log_likelihoods, readout = jax.vmap(path, (0, 0, None))(state, seeds[1:], outcome)
        if self.fills_gaps:
            moved = lax.cond(
                largest(~seen.all()), lambda: jax.vmap(with_a_draw)(state, seeds[1:], readout), lambda: moved
            )
        shares = jnp.where(time_index == 0, 1 / self.paths, state["shares"])
        total, after, readout = weighed(shares, self.if_it_informs(log_likelihoods, window, time_index), readout)
        # About the variance that this round adds to the estimate of the log-likelihood.
        readout["noise"] = (after**2).sum() - (shares**2).sum()
        return resampled_if_uneven(moved | {"shares": after}, seeds[0] / 2.0**64), total, readout


def weighed(shares: Array, log_likelihoods: Array, readout: Arrays) -> tuple[Array, Array, Arrays]:
    """For alternatives along axis 0: their total log-likelihood, their shares after the outcome, and one readout."""
    usable = jnp.where((shares > 0) & ~jnp.isnan(log_likelihoods), log_likelihoods, -jnp.inf)
    peak = lax.stop_gradient(usable.max())
    joint = shares * jnp.exp(usable - jnp.where(jnp.isfinite(peak), peak, 0))
    total = joint.sum()
    # An outcome that nothing allows is stepped over.
    after = jnp.where(total > 0, joint / jnp.where(total > 0, total, 1), shares)
    merged = {"shares": (shares[:, None] * readout.get("shares", 1)).ravel()}
    for name, values in readout.items():
        if is_averaged(name):
            weights = after.reshape(-1, *[1] * (values.ndim - 1))
            merged[name] = jnp.where(weights > 0, weights * values, 0).sum(axis=0)
        elif name != "shares":
            merged[name] = values.reshape(-1, *values.shape[2:]) if "shares" in readout else values
    return jnp.where(jnp.isnan(log_likelihoods).all(), jnp.nan, peak + jnp.log(total)), after, merged
