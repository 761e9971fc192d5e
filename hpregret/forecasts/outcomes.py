"""Reading the observed site: each round's log-likelihood, the arrays that make its forecast, and draws from it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from hpregret import devices
from hpregret.checks import ModelError
from hpregret.forecasts import Forecast, MixtureDensity, Part, Table, components, joints, rows, scalars, supports
from hpregret.forecasts.constraints import requirements, sums_to_one
from hpregret.forecasts.mixtures import KEPT_COMPONENTS, MIDDLE, by_importance
from hpregret.forecasts.vectors import ComponentKind, JointKind, VectorMixture
from hpregret.sequences.arrays import Arrays, Tensor, prefixed, under
from hpregret.sequences.keys import key_for, quick_key
from hpregret.sequences.spaces import Alphabet, Numbers, Space, Vectors, shape_of

# As in a NumPyro trace: "fn" is a distribution with a row a round, and "value" is what it observes.
Site = dict[str, Any]

# Where each particle has components of its own, a round's forecast keeps at most this many of them all.
MOST_COMPONENTS = 4096
# JAX's samplers of counts may never return from a larger mean.
_LARGEST_COUNT = 1e15
# Particles whose density is NaN are dropped if they hold no more than this share of the weight.
NAN_SHARE = 0.02


def is_averaged(name: str) -> bool:
    """Whether this part of a readout is a mean over its components, and so has no axis for them."""
    return name.startswith("latents/") or name == "noise"


def outcomes_of(site: Site, y: Tensor) -> "Outcomes":
    if jnp.ndim(y) > 1:
        return VectorOutcomes(site, y)
    return (SymbolOutcomes if isinstance(supports.space_of(_scalar_law(site)), Alphabet) else NumberOutcomes)(site, y)


def _scalar_law(site: Site) -> dist.Distribution:
    return rows.only_component(site["fn"]) if jnp.ndim(site["value"]) > 1 else scalars.unwrapped(site["fn"])


def _one_row(law: dist.Distribution) -> Site:
    """Constants stay constants, so that a fixed bound of the support is still seen to be fixed."""
    rows = jax.tree.map(lambda leaf: (leaf if isinstance(leaf, Array) else np.asarray(leaf))[None], law)
    return {"fn": rows, "value": np.zeros((1, *law.shape()))}


class Predictive(dist.Distribution):
    """One round's forecast, as its readout. If that has "shares", it is a mixture along the first axis."""

    def __init__(self, outcomes: "Outcomes", readout: Arrays) -> None:
        self.outcomes, self.readout = outcomes, readout
        super().__init__(event_shape=shape_of(outcomes.space), validate_args=False)

    @property
    def probs(self) -> Array:
        """For symbols. They are NaN where the distribution is not a valid one."""
        return jnp.where(self.readout["broken"], jnp.nan, self.readout["chances"])

    def drawn(self, seed: Array) -> tuple[Array, Array]:
        """An outcome, and whether it is of no use."""
        readout = self.readout
        if "shares" in readout:
            totals = jnp.cumsum(readout["shares"])
            pick = jnp.sum(totals[:-1] <= jax.random.uniform(quick_key(seed + 1)) * totals[-1])
            readout = {name: x[pick] for name, x in readout.items() if name != "shares"}
        is_broken, is_count = readout["broken"], self.outcomes.space.whole and "chances" not in readout
        if is_count:
            is_broken |= ~(self.outcomes.size_of(readout) < _LARGEST_COUNT)
            readout = {name: jnp.where(is_broken, jnp.ones_like(x), x) for name, x in readout.items()}
        outcome = self.outcomes.draw(readout, key_for(seed, is_count)).astype(float)
        return outcome, is_broken | ~jnp.isfinite(outcome).all()


class Outcomes(ABC):
    space: Space
    # As NumPyro declares it, which signatures depend on.
    declared_space: Space
    kind: components.Kind
    # Numbers in one particle's readout of one round, roughly; and those that a round's summary keeps of them.
    readout_size: int
    summary_size: int

    def __init__(self, site: Site, y: Tensor) -> None:
        self.dtype = y.dtype
        scored, law = len(site["value"]), self.law(site)
        self.skip, self._rows = len(y) - scored, rows.rows_of_leaves(law, scored)
        sizes = zip(map(jnp.size, jax.tree.leaves(law)), self._rows, strict=True)
        self.readout_size = self.summary_size = 1 + sum(n // (scored if has == "each" else 1) for n, has in sizes)
        parts = self._describe(law, rows.without_time(law, scored), y)
        self.distributions, self.requirements = [*map(type, parts)], [x for part in parts for x in requirements(part)]

    @staticmethod
    def of_round(law: dist.Distribution) -> "Outcomes":
        """For forecasts that come one round at a time, and are distributions like this one."""
        outcomes = outcomes_of(_one_row(law), np.zeros((1, *(() if law.shape() == (1,) else law.shape()))))
        outcomes.dtype = np.dtype(int if outcomes.space.whole else float)
        return outcomes

    def predictive(self, law: dist.Distribution) -> "Predictive":
        if isinstance(law, Predictive):
            return law
        return Predictive(self, {name: x[0] for name, x in self.readout(_one_row(law)).items()})

    def law(self, site: Site) -> dist.Distribution:
        return _scalar_law(site)

    def _describe(self, law: dist.Distribution, one_round: dist.Distribution, y: Tensor) -> list[dist.Distribution]:
        """Set `space` and `kind`, and return the distributions that this one is made of."""
        self.kind = components.Kind(one_round, len(scalars.read(law).atoms()))
        self.space, self.declared_space = supports.space_of(law), supports.declared_space(law)
        return [part for part in scalars.read(law).laws() if part is not None]

    def whole_length(self, array: Array) -> Array:
        """The rounds that the site skips repeat its first."""
        return jnp.concatenate([jnp.repeat(array[:1], self.skip, axis=0), array]) if self.skip else array

    def log_density(self, law: dist.Distribution, y: Array, seen: Array) -> Array:
        scalar = scalars.read(law)
        return jnp.broadcast_to(jnp.where(scalar.is_valid(), scalar.log_density(y), jnp.nan), y.shape)

    def log_likelihoods(self, site: Site, data: Arrays) -> Array:
        y = jnp.asarray(data["y"])
        seen = data.get("seen", np.ones(y.shape, bool))
        return self.whole_length(self.log_density(self.law(site), y[self.skip :], seen[self.skip :]))

    def leaves(self, site: Site) -> Arrays:
        """The distribution's arrays, each with a row a round or one row for all."""
        leaves = {}
        # By name, since NumPyro's own order follows the hash seed.
        for name, leaf, has in sorted(zip(self.kind.names, jax.tree.leaves(self.law(site)), self._rows, strict=True)):
            leaf = jnp.asarray(leaf)[None] if has == "none" else jnp.asarray(leaf)
            leaves[name] = self.whole_length(leaf) if has == "each" else leaf
        return leaves

    def summarise(self, readout: Arrays, log_likelihoods: Array, weights: Array) -> Arrays:
        is_nan, means = jnp.isnan(log_likelihoods), {}
        after = jax.nn.softmax(jnp.log(weights) + jnp.where(is_nan, -jnp.inf, log_likelihoods), axis=1)
        for name, values in under("latents", readout).items():
            own = after.reshape(*after.shape, *[1] * (values.ndim - 2))
            means[f"latents/{name}"] = jnp.where(own == 0, 0, own * values).sum(axis=1)
        if "shares" in readout:
            is_nan = jnp.repeat(is_nan, readout["shares"].shape[2], axis=1)
            weights = (
                weights[..., None] * jnp.nan_to_num(readout["shares"], nan=1 / readout["shares"].shape[2])
            ).reshape(len(weights), -1)
            readout = {
                name: x.reshape(len(x), -1, *x.shape[3:]) for name, x in readout.items() if not is_averaged(name)
            }
        # The outcome's own density may raise the alarm, but must not change the forecast.
        lost = jnp.sum(weights * (readout["broken"] | is_nan), axis=1)
        weights = weights * ~readout["broken"]
        return {"lost": lost} | means | self.combined(readout, weights / weights.sum(axis=1, keepdims=True))

    def condensed(self, summary: Arrays, y: Array) -> Arrays:
        """In JAX: only what a run keeps of a summary, with the log scores of these outcomes."""
        return summary

    def refuse_breakdown(self, lost: np.ndarray, first: int) -> None:
        if (lost > NAN_SHARE).any():
            row = int(np.argmax(lost > NAN_SHARE))
            rules = "".join(f"{x}. " for x in dict.fromkeys(self.requirements))
            raise ModelError(
                f"The model's density is NaN at position {first + row}, or its distribution is given values outside "
                f"its constraints, for {lost[row]:.0%} of the parameters that it believes in. {rules}Look for a "
                "negative scale or rate, chances that do not sum to 1, the log of zero, or an overflow under a wide "
                "prior."
            )

    def forecast(self, space: Space, summary: Arrays) -> Forecast:
        forecast = self._forecast(space, summary)
        forecast.latents, forecast.worked_out = under("latents", summary), under("worked out", summary)
        return forecast

    @abstractmethod
    def readout(self, site: Site) -> Arrays:
        """All that a forecast is made from. "broken" marks the rounds whose distribution is not a valid one."""

    @abstractmethod
    def combined(self, readout: Arrays, weights: Array) -> Arrays:
        """The summary of some rounds (axis 0), from weighted components (axis 1)."""

    @abstractmethod
    def _forecast(self, space: Any, summary: Arrays) -> Forecast: ...

    @abstractmethod
    def draw(self, readout: Arrays, key: Array) -> Array:
        """An outcome, from one round's readout."""

    def size_of(self, readout: Arrays) -> Array:
        """For numbers: one round's mean where that is known, and otherwise its largest parameter."""
        leaves = under("leaf", readout)
        if self.kind.has_mean:
            return jnp.abs(self.kind.read(leaves).mean()).reshape(())
        return jnp.max(jnp.array([0.0, *(jnp.abs(1.0 * leaf).max() for leaf in leaves.values())]))

    def completed(self, readout: Arrays, y: Array, seen: Array, key: Array) -> Array:
        """One round's outcome, with a draw in place of whatever was not seen."""
        return jnp.where(seen, y, self.draw(readout, key).astype(y.dtype))


class SymbolOutcomes(Outcomes):
    space: Alphabet

    def __init__(self, site: Site, y: Tensor) -> None:
        super().__init__(site, y)
        self.readout_size, self.summary_size = self.space.size, 0

    def readout(self, site: Site) -> Arrays:
        scalar = scalars.read(self.law(site))
        chances = scalar.chances(len(site["value"]), self.space.size)
        broken = ~(scalar.is_valid() & sums_to_one(chances))
        return {"chances": self.whole_length(chances), "broken": self.whole_length(broken)}

    def combined(self, readout: Arrays, weights: Array) -> Arrays:
        table = jnp.einsum("tn,tns->ts", weights, jnp.where(readout["broken"][..., None], 0, readout["chances"]))
        return {"probabilities": table / table.sum(axis=1, keepdims=True)}

    def _forecast(self, space: Alphabet, summary: Arrays) -> Forecast:
        return Table(space, summary["probabilities"])

    def draw(self, readout: Arrays, key: Array) -> Array:
        return jax.random.categorical(key, jnp.log(readout["chances"]))


class NumberOutcomes(Outcomes):
    _mixture: Callable[..., MixtureDensity] = MixtureDensity

    def _broken(self, site: Site) -> Array:
        usual = jnp.full(len(site["value"]), self.space.usual_values[0])
        return jnp.isnan(self.log_density(self.law(site), usual, jnp.array(True)))

    def readout(self, site: Site) -> Arrays:
        return {"broken": self.whole_length(self._broken(site))} | prefixed("leaf", self.leaves(site))

    def combined(self, readout: Arrays, weights: Array) -> Arrays:
        leaves = {name: jnp.broadcast_to(x, weights.shape + x.shape[2:]) for name, x in under("leaf", readout).items()}
        if "shares" in readout and weights.shape[1] > MOST_COMPONENTS:
            # The places within the slices vary, so as not to keep time with a pattern.
            offsets = (0.5 + np.arange(MOST_COMPONENTS) * (math.sqrt(5) - 1) / 2) % 1
            return _picked(leaves, weights, jax.vmap(evenly_by_weight, (0, None))(weights, offsets))
        return prefixed("leaf", leaves) | {"weights": weights}

    def condensed(self, summary: Arrays, y: Array) -> Arrays:
        leaves, weights = under("leaf", summary), summary["weights"]
        if y.ndim > 1 or weights.shape[1] <= KEPT_COMPONENTS:
            return summary

        def average(quantity: Callable) -> Array:
            found = components.averaged(self.kind, quantity, leaves, weights, y[:, None])[:, 0]
            return jnp.where(jnp.isnan(weights[:, 0]), jnp.nan, found)

        scores = jnp.where(jnp.isnan(y), jnp.nan, average(components.log_density))
        worked_out = {"log_scores": scores, "mean": average(components.mean) if self.kind.has_mean else y * jnp.nan}
        # The same picks as `Part.stratified` makes on the host.
        keys = [*(leaf.reshape(*weights.shape, -1)[..., 0] for leaf in by_importance(leaves)), weights]
        order = jnp.select([(key[:, 0] != key[:, -1]).any() for key in keys], keys).argsort(axis=1)
        picks = jax.vmap(lambda own, row: own[evenly_by_weight(row[own], np.full(KEPT_COMPONENTS, MIDDLE))])(
            order, weights
        )
        return summary | _picked(leaves, weights, picks) | prefixed("worked out", worked_out)

    def _forecast(self, space: Any, summary: Arrays) -> Forecast:
        return self._mixture(space, (Part(self.kind, under("leaf", summary), summary["weights"]),))

    def draw(self, readout: Arrays, key: Array) -> Array:
        return self.kind.draw(under("leaf", readout), key)


def evenly_by_weight(weights: Array, offsets: Tensor) -> Array:
    """Stratified sampling: a pick from each equal slice of the weight, at this offset into it."""
    totals, count = jnp.cumsum(weights), len(offsets)
    # A GPU's host would wait at each turn of the usual search.
    method = "scan_unrolled" if devices.is_wide() else "scan"
    return jnp.searchsorted(totals[:-1], (jnp.arange(count) + offsets) / count * totals[-1], "right", method=method)


def _picked(leaves: Arrays, weights: Array, picks: Array) -> Arrays:
    kept = {name: jax.vmap(lambda row, own: row[own])(leaf, picks) for name, leaf in leaves.items()}
    even = jnp.broadcast_to(weights.sum(axis=1, keepdims=True) / picks.shape[1], picks.shape)
    return prefixed("leaf", kept) | {"weights": even}


class VectorOutcomes(NumberOutcomes):
    space: Vectors
    _mixture = VectorMixture

    def law(self, site: Site) -> dist.Distribution:
        return scalars.unwrapped(site["fn"])

    def _describe(self, law: dist.Distribution, one_round: dist.Distribution, y: Tensor) -> list[dist.Distribution]:
        joint = joints.read(law)
        self.takes_part, self.can_complete, component = joint.takes_part, joint.can_complete, None
        try:
            with jax.ensure_compile_time_eval():
                scalar = joint.components()
            each, component = supports.numbers_of(scalar), ComponentKind(one_round, len(scalar.atoms()))
        except NotImplementedError:
            each = Numbers(bool(law.support.is_discrete))
        self.space = self.declared_space = Vectors(y.shape[1], each)
        self.kind = JointKind(one_round, y.shape[1], each.usual_values[0], component)
        return [law] if law.event_shape else [part for part in scalar.laws() if part is not None]

    def log_density(self, law: dist.Distribution, y: Array, seen: Array) -> Array:
        joint = joints.read(law)
        return jnp.broadcast_to(jnp.where(joint.is_valid(), joint.log_density(y, seen), jnp.nan), len(y))

    def _broken(self, site: Site) -> Array:
        broken = ~jnp.broadcast_to(joints.read(self.law(site)).is_valid(), len(site["value"]))
        for leaf in self.leaves(site).values():
            broken |= jnp.isnan(leaf.reshape(len(leaf), -1)).any(axis=1)[-len(broken) :]
        return broken

    def completed(self, readout: Arrays, y: Array, seen: Array, key: Array) -> Array:
        joint = joints.read(self.kind.build(under("leaf", readout)))
        return joint.completed(y, seen, self.draw(readout, key)).reshape(y.shape).astype(y.dtype)
