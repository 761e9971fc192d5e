"""Forecasts of vector outcomes. Scores are joint, and every other answer is by component, along the second axis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from hpregret.devices import float64_jit_method
from hpregret.forecasts import components, joints
from hpregret.forecasts.mixtures import MixtureDensity, Part
from hpregret.forecasts.scalars import Scalar
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.keys import threefry_key

# Distances between forecasts of vectors are averages over this many draws from the truth.
_DRAWS = 256


class ComponentKind(components.Kind):
    """One component of a vector's distribution. The leaf "component" says which."""

    def read(self, leaves: Mapping[str, Any]) -> Scalar:
        return joints.Component(joints.read(self.build(leaves)).components(), leaves["component"])


class JointKind(components.Kind):
    """`component` is None if the distribution has no known components."""

    def __init__(self, law: dist.Distribution, size: int, usual: float, component: ComponentKind | None) -> None:
        super().__init__(law, 0)
        self.size, self.usual, self.component = size, usual, component

    def read(self, leaves: Mapping[str, Any]) -> Any:
        return _WithGaps(joints.read(self.build(leaves)), self.usual)

    def draw(self, leaves: Mapping[str, Any], key: Array) -> Array:
        law = self.build(leaves)
        return (law if law.event_shape else law.expand((1, self.size))).sample(key).reshape(self.size)


@dataclass
class _WithGaps:
    joint: joints.Joint
    usual: float

    def log_density(self, x: Array) -> Array:
        return self.joint.log_density(jnp.where(jnp.isnan(x), self.usual, x), ~jnp.isnan(x))


@dataclass
class VectorMixture(MixtureDensity):
    space: Any

    def component(self, number: int) -> MixtureDensity:
        parts = []
        for kind, leaves, weights in self.parts:
            assert isinstance(kind, JointKind)
            if kind.component is None:
                raise ValueError(
                    f"The components of a {kind.family.__name__} distribution are not known one by one, so its "
                    "forecasts have log scores, and no mean, quantiles or PIT."
                )
            parts.append(Part(kind.component, leaves | {"component": np.full(weights.shape, number)}, weights))
        return MixtureDensity(
            self.space.each, tuple(parts), None if self.means is None else self.means[:, number].copy()
        )

    def components(self) -> list[MixtureDensity]:
        return [self.component(number) for number in range(self.space.size)]

    def _joint_log_densities(self, points: np.ndarray) -> np.ndarray:
        logs = np.logaddexp.reduce([part.average(components.log_density, points) for part in self.parts])
        return np.where(self.made[:, None] & ~np.isnan(points).all(axis=2), logs, np.nan)

    def log_density(self, outcomes: np.ndarray) -> np.ndarray:
        return self._joint_log_densities(outcomes[:, None])[:, 0]

    def stated_means(self) -> np.ndarray:
        if any(getattr(part.kind, "component", None) is None for part in self.parts):
            return np.full((len(self), self.space.size), np.nan)
        return np.stack([each.stated_means() for each in self.components()], axis=1)

    def mean(self) -> np.ndarray:
        return np.stack([each.mean() for each in self.components()], axis=1)

    def cdf(self, points: np.ndarray) -> np.ndarray:
        return np.stack([each.cdf(points[:, number]) for number, each in enumerate(self.components())], axis=1)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.stack([each.quantiles(levels) for each in self.components()], axis=1)

    def chances_around(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below, up_to = np.stack(
            [x.chances_around(y) for x, y in zip(self.components(), outcomes.T, strict=True)], axis=2
        )
        return below, up_to

    def distances_to(self, other: Self) -> tuple[np.ndarray, np.ndarray]:
        (part,) = self.parts
        chosen = part.stratified(_DRAWS).leaves
        points = np.asarray(_draws(part.kind, chosen, len(self)), np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            log_ratio = self._joint_log_densities(points) - other._joint_log_densities(points)
            return np.maximum(-np.expm1(-log_ratio), 0).mean(axis=1), np.maximum(log_ratio.mean(axis=1), 0)


def _drawn(kind: JointKind, leaves: Arrays, rounds: int) -> Array:
    # Every round uses the same keys, so that its answer does not depend on which others are beside it.
    keys = jax.random.split(threefry_key(0), _DRAWS)
    return jax.vmap(lambda row: jax.vmap(kind.draw)(row, keys), axis_size=rounds)(leaves)


_draws = float64_jit_method(_drawn, static_argnums=1)
