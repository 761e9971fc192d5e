"""The NumPyro distribution of a vector outcome: its joint density, its components, and rows that are partly missing.

Everything is in JAX, and broadcasts over rounds. The components lie along the last axis.
"""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import gammaln

from hpregret.forecasts import gaussians, scalars
from hpregret.forecasts.constraints import obeys_constraints
from hpregret.forecasts.scalars import Scalar, unwrapped
from hpregret.internals.distributions import author_of
from hpregret.sequences.arrays import Tensor


class Joint:
    """A distribution taken at its word, which needs whole rows."""

    # Whether it has a density for some components alone, and whether it can draw the others given those.
    takes_part = can_complete = False

    def __init__(self, law: dist.Distribution) -> None:
        self.law = law

    def is_valid(self) -> Tensor:
        return obeys_constraints(self.law)

    def log_density(self, x: Array, seen: Array) -> Array:
        """Of the components that are `seen`. The others must hold possible values."""
        x = x.astype(int if self.law.support.is_discrete else float)
        return jnp.where(self.law.support(x), self.law.log_prob(x), -jnp.inf)

    def completed(self, x: Array, seen: Array, draw: Array) -> Array:
        """A draw given the components that are `seen`, made from a `draw` of the whole row."""
        return jnp.where(seen, x, draw)

    def component_law(self) -> dist.Distribution:
        """The components, as a batch of scalar distributions."""
        law = self.law
        if isinstance(law, dist.MultinomialProbs | dist.MultinomialLogits):
            return dist.BinomialProbs(law.probs, jnp.asarray(law.total_count)[..., None])
        if isinstance(law, dist.Dirichlet | dist.DirichletMultinomial):
            own, rest = law.concentration, law.concentration.sum(axis=-1, keepdims=True) - law.concentration
            if isinstance(law, dist.Dirichlet):
                return dist.Beta(own, rest)
            return dist.BetaBinomial(own, rest, jnp.asarray(law.total_count)[..., None])
        raise NotImplementedError

    def components(self) -> Scalar:
        return scalars.read(self.component_law())


class _Independent(Joint):
    takes_part = can_complete = True

    def is_valid(self) -> Tensor:
        return jnp.atleast_1d(self.components().is_valid()).all(axis=-1)

    def log_density(self, x: Array, seen: Array) -> Array:
        return jnp.where(seen, self.components().log_density(x), 0).sum(axis=-1)

    def component_law(self) -> dist.Distribution:
        return self.law


class _Gaussian(Joint):
    takes_part = can_complete = True

    def is_valid(self) -> Tensor:
        return (jnp.diagonal(self.law.scale_tril, axis1=-2, axis2=-1) > 0).all(axis=-1)

    def _covariance(self) -> Array:
        return gaussians.product(self.law.scale_tril, self.law.scale_tril.mT)

    def log_density(self, x: Array, seen: Array) -> Array:
        offsets, seen = jnp.broadcast_arrays(jnp.where(seen, x - self.law.loc, 0), seen)

        def measures(root: Array) -> list[Array]:
            return jnp.broadcast_arrays(*gaussians.distance_and_volume(root, offsets))

        distance, volume = lax.cond(
            seen.all(),
            lambda: measures(self.law.scale_tril),
            lambda: measures(gaussians.root_of_seen(self._covariance(), seen)),
        )
        return self._from_distance(distance, volume, seen.sum(axis=-1))

    def _from_distance(self, distance: Array, volume: Array, count: Array) -> Array:
        return gaussians.log_density(distance, volume, count)

    def completed(self, x: Array, seen: Array, draw: Array) -> Array:
        # Matheron's rule: move the draw by the regression on what its seen components got wrong.
        covariance = self._covariance()
        root, misses = gaussians.root_of_seen(covariance, seen), jnp.where(seen, x - draw, 0)
        gains = gaussians.whitened(root, jnp.where(seen[:, None], covariance, 0))
        return jnp.where(seen, x, draw + gaussians.product(gains.mT, gaussians.whitened(root, misses[:, None]))[..., 0])

    def component_law(self) -> dist.Distribution:
        return dist.Normal(self.law.loc, jnp.linalg.norm(self.law.scale_tril, axis=-1))


class _Student(_Gaussian):
    can_complete = False

    def is_valid(self) -> Tensor:
        return super().is_valid() & (self.law.df > 0)

    def _from_distance(self, distance: Array, volume: Array, count: Array) -> Array:
        df = self.law.df
        height = gammaln((df + count) / 2) - gammaln(df / 2) - count / 2 * jnp.log(df * jnp.pi) - volume
        return height - (df + count) / 2 * jnp.log1p(distance / df)

    def completed(self, x: Array, seen: Array, draw: Array) -> Array:
        return Joint.completed(self, x, seen, draw)

    def component_law(self) -> dist.Distribution:
        normal = super().component_law()
        return dist.StudentT(jnp.asarray(self.law.df)[..., None], normal.loc, normal.scale)


class _Transformed(Joint):
    """A function of each component apart, such as the exponential of a multivariate Normal."""

    def __init__(self, law: dist.Distribution, base: Joint) -> None:
        super().__init__(law)
        self.base, self.transform = base, dist.transforms.ComposeTransform(law.transforms)
        self.takes_part, self.can_complete = base.takes_part, base.can_complete

    def is_valid(self) -> Tensor:
        return self.base.is_valid()

    def log_density(self, x: Array, seen: Array) -> Array:
        origin = self.transform.inv(x)
        stretch = jnp.where(seen, self.transform.log_abs_det_jacobian(origin, x), 0).sum(axis=-1)
        return self.base.log_density(origin, seen) - stretch

    def completed(self, x: Array, seen: Array, draw: Array) -> Array:
        return self.transform(self.base.completed(self.transform.inv(x), seen, self.transform.inv(draw)))

    def component_law(self) -> dist.Distribution:
        base = self.base.component_law()
        if type(base) is dist.Normal and [*map(type, self.law.transforms)] == [dist.transforms.ExpTransform]:
            return dist.LogNormal(base.loc, base.scale)
        return dist.TransformedDistribution(base, self.law.transforms)


class _Mixed(Joint):
    """Parts of one family, along the axis before the components'."""

    def __init__(self, law: dist.Distribution, part: Joint) -> None:
        super().__init__(law)
        self.part, self.takes_part = part, part.takes_part
        self.log_weights = jax.nn.log_softmax(law.mixing_distribution.logits)

    def is_valid(self) -> Tensor:
        return obeys_constraints(self.law.mixing_distribution) & jnp.atleast_1d(self.part.is_valid()).all(axis=-1)

    def log_density(self, x: Array, seen: Array) -> Array:
        return jax.nn.logsumexp(self.log_weights + self.part.log_density(x[..., None, :], seen[..., None, :]), axis=-1)

    def components(self) -> Scalar:
        swapped = jax.tree.map(lambda leaf: jnp.atleast_2d(leaf).mT, self.part.component_law())
        return scalars.Mixed(self.law, self.log_weights[..., None, :], scalars.read(swapped), stacked=True)


class Component(Scalar):
    """One of a batch of scalar distributions."""

    def __init__(self, batch: Scalar, number: Array) -> None:
        super().__init__(batch.law, batch)
        self.batch, self.number = batch, number

    def _picked(self, values: Tensor) -> Array:
        # A value that all the components share has no axis of its own.
        return jnp.take(jnp.ravel(values), self.number, mode="clip")

    def is_valid(self) -> Array:
        return self._picked(self.batch.is_valid())

    def atoms(self) -> scalars.Atoms:
        return [(self._picked(place), self._picked(chance)) for place, chance in self.batch.atoms()]

    def log_density(self, x: Tensor) -> Array:
        return self._picked(self.batch.log_density(x))

    def log_spread(self, x: Tensor) -> Array:
        return self._picked(self.batch.log_spread(x))

    def cdf(self, x: Tensor) -> Array:
        return self._picked(self.batch.cdf(x))

    def mean(self) -> Array:
        return self._picked(self.batch.mean())


def read(law: dist.Distribution) -> Joint:
    law = unwrapped(law)
    if not law.event_shape:
        return _Independent(law)
    match "MultivariateNormal" if type(law) is gaussians.MultivariateNormalWithGaps else author_of(law):
        case "MultivariateNormal" | "LowRankMultivariateNormal":
            return _Gaussian(law)
        case "MultivariateStudentT":
            return _Student(law)
        case "TransformedDistribution" if not any(step.domain.event_dim for step in law.transforms):
            return _Transformed(law, read(law.base_dist))
        case "Mixture" if isinstance(law, dist.MixtureSameFamily):
            return _Mixed(law, read(law.component_distribution))
    return Joint(law)
