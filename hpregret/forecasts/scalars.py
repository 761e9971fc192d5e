"""A scalar NumPyro distribution, read so that its bounds, density, CDF and mean agree with each other.

NumPyro's wrappers often do not: a mixture asks a part for its CDF outside that part's support, a shift forgets
that its base is discrete, and a truncation underflows in the tail. So a wrapper is rebuilt here from its parts.
Everything is in JAX, and broadcasts over rounds. What has no closed form raises NotImplementedError.
"""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import lax
from jax.scipy.special import betainc

from hpregret.arithmetic import log_chance
from hpregret.forecasts import truncation
from hpregret.forecasts.constraints import obeys_constraints
from hpregret.internals.distributions import author_of, with_support
from hpregret.sequences.arrays import Tensor

# The places where a distribution of real values has a lump of probability, each with its chance.
Atoms = list[tuple[Tensor, Tensor]]


def unwrapped(law: dist.Distribution) -> dist.Distribution:
    while isinstance(law, dist.ExpandedDistribution | dist.Independent):
        law = law.base_dist
    return law


class Scalar:
    """A distribution taken at its word. The subclasses are those that are rebuilt."""

    def __init__(self, law: dist.Distribution, *parts: "Scalar") -> None:
        self.law, self.parts = law, parts

    def laws(self) -> Iterator[dist.Distribution]:
        yield self.law
        for part in self.parts:
            yield from part.laws()

    @property
    def whole(self) -> bool:
        return bool(self.law.support.is_discrete)

    def bounds(self) -> tuple[Tensor, Tensor]:
        support = self.law.support
        if isinstance(support, type(dist.constraints.boolean)):
            return 0, 1
        return getattr(support, "lower_bound", -jnp.inf), getattr(support, "upper_bound", jnp.inf)

    def is_valid(self) -> Tensor:
        return functools.reduce(jnp.logical_and, (part.is_valid() for part in self.parts), obeys_constraints(self.law))

    def atoms(self) -> Atoms:
        return []

    def log_density(self, x: Tensor) -> Tensor:
        """The log chance of a whole number or an atom, and the log density anywhere else."""
        spread = self.log_spread(x)
        if self.whole or not (atoms := self.atoms()):
            return spread
        chance = sum(jnp.where(x == place, chance, 0) for place, chance in atoms)
        is_atom = functools.reduce(jnp.logical_or, (x == place for place, _ in atoms))
        return jnp.where(is_atom, jnp.log(jnp.where(is_atom, chance, 1)), spread)

    def log_spread(self, x: Tensor) -> Tensor:
        """`log_density` without the atoms."""
        if self.law.support is dist.constraints.real:
            return self.law.log_prob(x)
        outside = ~self.law.support(x) & ~jnp.isnan(x)
        # A NaN that is masked afterwards would still spoil the gradient.
        x = jnp.where(outside, self._interior(), x)
        return jnp.where(outside, -jnp.inf, self.law.log_prob(x.astype(int) if self.whole else x))

    def _interior(self) -> Tensor:
        low, high = (jnp.asarray(lax.stop_gradient(end), float) for end in self.bounds())
        half_open = jnp.where(jnp.isfinite(low), low + 1, jnp.where(jnp.isfinite(high), high - 1, 0))
        middle = jnp.where(jnp.isfinite(high - low), (low + high) / 2, half_open)
        return jnp.floor(middle) if self.whole else middle

    def cdf(self, x: Tensor) -> Tensor:
        low, high = self.bounds()
        x = jnp.floor(x) if self.whole else x
        below, above = x < low if self.whole or self.atoms() else x <= low, x >= high
        return jnp.where(below, 0.0, jnp.where(above, 1.0, self._cdf(jnp.where(below | above, self._interior(), x))))

    def _cdf(self, x: Tensor) -> Tensor:
        law = self.law
        if type(law) in (dist.BinomialProbs, dist.BinomialLogits):
            return betainc(jnp.maximum(law.total_count - x, 1.0), x + 1.0, 1.0 - law.probs)
        if type(law) in (dist.GeometricProbs, dist.GeometricLogits):
            return -jnp.expm1((x + 1) * jnp.log1p(-law.probs))
        try:
            return law.cdf(x)
        except NotImplementedError:
            if not self.whole:
                raise
        return self._sum_up_to(x)

    def _sum_up_to(self, x: Tensor, most: int = 4096) -> Tensor:
        """NaN beyond `most` terms, where a table of the whole forecast is quicker."""
        low = self.bounds()[0]
        within = x - low < most

        def add(term: Tensor, total: Tensor) -> Tensor:
            return total + jnp.where(low + term <= x, jnp.exp(self.log_spread(low + term + jnp.zeros_like(x))), 0)

        terms = jnp.max(jnp.where(within, x - low + 1, 0)).astype(int)
        return jnp.where(within, lax.fori_loop(0, terms, add, add(0, 0.0) * 0), jnp.nan)

    def chances(self, rounds: int, states: int) -> Tensor:
        """A row for each round, for a distribution over 0..states-1."""
        return jnp.exp(jax.vmap(lambda x: self.log_density(jnp.full(rounds, x)), out_axes=-1)(jnp.arange(states)))

    def mean(self) -> Tensor:
        # NumPyro gives an angle for the first of these, and NaN for the second.
        if self.law.support is dist.constraints.circular:
            raise NotImplementedError
        if isinstance(self.law, dist.CategoricalProbs | dist.CategoricalLogits):
            return self.law.probs @ jnp.arange(self.law.probs.shape[-1], dtype=float)
        return self.law.mean


class _Chances(Scalar):
    """Symbols whose probabilities are given. They need no round trip through logs, which are slow."""

    def chances(self, rounds: int, states: int) -> Tensor:
        return jnp.broadcast_to(jnp.asarray(self.law.probs, float), (rounds, states))

    def log_spread(self, x: Tensor) -> Tensor:
        probs = jnp.asarray(self.law.probs, float)
        if probs.shape[-1] > 16:
            return super().log_spread(x)
        return log_chance(sum(jnp.where(x == symbol, probs[..., symbol], 0) for symbol in range(probs.shape[-1])))


class _Point(Scalar):
    """All the probability at one place. Beside whole numbers it is one of them; beside real values, an atom."""

    def __init__(self, place: Tensor, whole: bool) -> None:
        super().__init__(None)
        self.place, self._whole = place, whole

    @property
    def whole(self) -> bool:
        return self._whole

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.place, self.place

    def is_valid(self) -> Tensor:
        return True

    def atoms(self) -> Atoms:
        return [] if self.whole else [(self.place, 1.0)]

    def log_spread(self, x: Tensor) -> Tensor:
        return jnp.where(self.whole & (x == self.place), 0.0, -jnp.inf)

    def cdf(self, x: Tensor) -> Tensor:
        return jnp.where(x >= self.place, 1.0, 0.0)

    def mean(self) -> Tensor:
        return self.place


class _WithoutZero(Scalar):
    """Counts, given that they are not zero."""

    def __init__(self, base: Scalar) -> None:
        super().__init__(base.law, base)
        self.base, self.log_zero = base, base.log_spread(jnp.zeros(()))

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.base.bounds()

    def log_spread(self, x: Tensor) -> Tensor:
        return jnp.where(x == 0, -jnp.inf, self.base.log_spread(x) - jnp.log(-jnp.expm1(self.log_zero)))

    def cdf(self, x: Tensor) -> Tensor:
        return (self.base.cdf(x) - jnp.where(x >= 0, jnp.exp(self.log_zero), 0)) / -jnp.expm1(self.log_zero)

    def mean(self) -> Tensor:
        return self.base.mean() / -jnp.expm1(self.log_zero)


class Mixed(Scalar):
    """Parts with weights along a last axis. One part with that axis of its own may stand for them all."""

    def __init__(self, law: dist.Distribution, log_weights: Tensor, *parts: Scalar, stacked: bool = False) -> None:
        super().__init__(law, *parts)
        self.log_weights, self.stacked = log_weights, stacked

    def _each(self, question: Callable, *points: Tensor) -> Tensor:
        if self.stacked:
            return jnp.atleast_1d(question(self.parts[0], *(jnp.asarray(x)[..., None] for x in points)))
        return jnp.stack(jnp.broadcast_arrays(*(question(part, *points) for part in self.parts)), axis=-1)

    def _average(self, values: Tensor) -> Tensor:
        return jnp.sum(jnp.where(jnp.isneginf(self.log_weights), 0, jnp.exp(self.log_weights) * values), axis=-1)

    @property
    def whole(self) -> bool:
        return all(part.whole for part in self.parts)

    def bounds(self) -> tuple[Tensor, Tensor]:
        lows, highs = (self._each(lambda part, end=end: part.bounds()[end]) for end in (0, 1))
        return lows.min(axis=-1), highs.max(axis=-1)

    def is_valid(self) -> Tensor:
        own = obeys_constraints(getattr(self.law, "mixing_distribution", self.law))
        return own & self._each(lambda part: part.is_valid()).all(axis=-1)

    def atoms(self) -> Atoms:
        weights, found = jnp.exp(self.log_weights), []
        for number in range(weights.shape[-1]):
            for atom in self.parts[0 if self.stacked else number].atoms():
                place, chance = ((x + jnp.zeros_like(weights))[..., number] if self.stacked else x for x in atom)
                found.append((place, weights[..., number] * chance))
        return found

    def log_spread(self, x: Tensor) -> Tensor:
        terms = self.log_weights + self._each(lambda part, x: part.log_spread(x), x)
        impossible = jnp.isneginf(terms).all(axis=-1)
        return jnp.where(impossible, -jnp.inf, jax.nn.logsumexp(jnp.where(impossible[..., None], 0, terms), axis=-1))

    def cdf(self, x: Tensor) -> Tensor:
        return self._average(self._each(lambda part, x: part.cdf(x), x))

    def mean(self) -> Tensor:
        return self._average(self._each(lambda part: part.mean()))


class _Transformed(Scalar):
    """A monotone function of another distribution. Counts stay counts, so they have no Jacobian."""

    def __init__(self, law: dist.Distribution, base: Scalar) -> None:
        super().__init__(law, base)
        self.base, self.transform = base, dist.transforms.ComposeTransform(law.transforms)

    @property
    def whole(self) -> bool:
        return self.base.whole

    def bounds(self) -> tuple[Tensor, Tensor]:
        if type(self.law).support is not dist.TransformedDistribution.support:
            return super().bounds()
        ends = [self.transform(jnp.asarray(end, float)) for end in self.base.bounds()]
        low, high = jnp.minimum(*ends), jnp.maximum(*ends)
        return jnp.where(jnp.isnan(low), -jnp.inf, low), jnp.where(jnp.isnan(high), jnp.inf, high)

    def atoms(self) -> Atoms:
        return [(self.transform(place), chance) for place, chance in self.base.atoms()]

    def log_spread(self, x: Tensor) -> Tensor:
        x = jnp.asarray(x, float)
        if self.whole:
            return self.base.log_spread(self.transform.inv(x))
        low, high = map(lax.stop_gradient, self.bounds())
        at_an_end = ((x == low) | (x == high)) & ~jnp.isfinite(lax.stop_gradient(self.transform.inv(x)))
        outside = (x < low) | (x > high) | at_an_end
        x, stretch = jnp.where(outside, self._interior(), x), 0.0
        for step in reversed(self.law.transforms):
            origin = step.inv(x)
            x, stretch = origin, stretch + step.log_abs_det_jacobian(origin, x)
        return jnp.where(outside, -jnp.inf, self.base.log_spread(x) - stretch)

    def _cdf(self, x: Tensor) -> Tensor:
        x = jnp.asarray(x, float)
        origin, slope = jax.jvp(self.transform.inv, (x,), (jnp.ones_like(x),))
        if self.whole:
            return jnp.where(slope < 0, 1 - self.base.cdf(jnp.ceil(origin) - 1), self.base.cdf(origin))
        below, at = self.base.cdf(origin), sum(jnp.where(x == place, chance, 0) for place, chance in self.atoms())
        return jnp.where(slope < 0, 1 - below + at, below)

    def mean(self) -> Tensor:
        is_bare = type(self.law).mean is dist.TransformedDistribution.mean
        if is_bare and all(isinstance(step, dist.transforms.AffineTransform) for step in self.law.transforms):
            return self.transform(self.base.mean())
        return self.law.mean


class _Folded(Scalar):
    def _cdf(self, x: Tensor) -> Tensor:
        return self.parts[0].cdf(x) - self.parts[0].cdf(-x)


class _Truncated(Scalar):
    def _standard(self, *points: Tensor) -> tuple[Tensor, ...]:
        """The base, then the bounds and the points in its own units. A bound that is not there is None."""
        base = unwrapped(self.law.base_dist)
        values = getattr(self.law, "low", None), getattr(self.law, "high", None), *points
        return base, *(None if x is None else (x - base.loc) / base.scale for x in values)

    def log_spread(self, x: Tensor) -> Tensor:
        (low, high), (base, *ends) = self.bounds(), self._standard()
        return jnp.where((x < low) | (x > high), -jnp.inf, base.log_prob(x) - truncation.log_chance(base, *ends))

    def _cdf(self, x: Tensor) -> Tensor:
        base, low, high, x = self._standard(x)
        return jnp.exp(truncation.log_chance(base, low, x) - truncation.log_chance(base, low, high))

    def mean(self) -> Tensor:
        base, *ends = self._standard()
        if type(base) is not dist.Normal:
            raise NotImplementedError
        return jnp.clip(base.loc + base.scale * truncation.normal_mean(base, *ends), *self.bounds())


def read(law: dist.Distribution) -> Scalar:
    law = unwrapped(law)
    match author := author_of(law):
        case "TransformedDistribution" if not law.base_dist.event_shape:
            return _Transformed(law, read(law.base_dist))
        case "FoldedDistribution":
            return _Folded(law, read(law.base_dist))
        case "LeftTruncatedDistribution" | "RightTruncatedDistribution" | "TwoSidedTruncatedDistribution":
            return _Truncated(law, read(law.base_dist))
        case "ZeroInflatedProbs" | "HurdleProbs":
            return _gated(law, is_hurdle=author == "HurdleProbs")
        case "Mixture":
            return _mixture(law)
        case "CategoricalProbs":
            return _Chances(law)
        case "Levy":
            # It loses its support whenever it passes through JAX.
            return Scalar(with_support(law, dist.constraints.greater_than(law.loc)))
    return Scalar(law)


def _gated(law: dist.Distribution, is_hurdle: bool) -> Scalar:
    base = read(law.base_dist)
    if hasattr(law, "gate_logits"):
        log_weights = jax.nn.log_sigmoid(law.gate_logits), jax.nn.log_sigmoid(-law.gate_logits)
    else:
        log_weights = jnp.log(law.gate), jnp.log1p(-law.gate)
    rest = _WithoutZero(base) if is_hurdle and base.whole else base
    return Mixed(law, jnp.stack(log_weights, axis=-1), _Point(0.0, base.whole), rest)


def _mixture(law: dist.Distribution) -> Scalar:
    log_weights = jax.nn.log_softmax(law.mixing_distribution.logits)
    if isinstance(law, dist.MixtureSameFamily):
        return Mixed(law, log_weights, read(law.component_distribution), stacked=True)
    laws = [unwrapped(part) for part in law.component_distributions]
    whole = all(read(part).whole for part in laws if not isinstance(part, dist.Delta))
    parts = (_Point(part.v, whole) if isinstance(part, dist.Delta) else read(part) for part in laws)
    return Mixed(law, log_weights, *parts)
