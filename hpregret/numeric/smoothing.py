"""Kalman filters for exponential smoothing, whose one source of error moves every part of the state.

    y = level + φ·slope + ρ₁·deviation + ρ₂·earlier deviation + effects·regressors + e,     e ~ N(0, σ²)
    level += φ·slope + α·e;   slope = φ·slope + β·e;   deviation = ρ₁·deviation + ρ₂·earlier deviation + e

The regressors are the seasons' harmonics, and then covariates. The first season moves by γ·e at this round's place in
it. Covariances are in units of σ². Every array ends with an axis of members. Only operators are used where that is
enough, so that paths can be drawn in NumPy by the same code.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from hpregret.numeric.lags import ByMember, Lags
from hpregret.sequences.arrays import Tensor

Vector = Float[Tensor, "state bank"]
# The level, the slope and two deviations.
MOVING = 4
_FIRST_LEVEL = 1e7
MOST_HARMONICS = 6


class Smoother(NamedTuple):
    """One member. `slope`, `season` and `effect` are prior variances, over σ², and 0 leaves that part out."""

    alpha: float
    beta: float = 0.0
    phi: float = 1.0
    slope: float = 0.0
    rho: tuple[float, float] = (0.0, 0.0)
    gamma: float = 0.0
    season: float = 0.0
    # The prior variance of a season's k-th harmonic falls as k to this power.
    smoothness: float = 0.0
    # Of a covariate's effect across its whole range.
    effect: float = 0.0
    # For the noise: what each round leaves of the weight of those before it, and whether an outcome may be a shock.
    discount: float = 0.98
    is_robust: bool = True
    is_log: bool = False
    # Seasons that are followed place by place, each as a period and a gain. The filter reads what they leave.
    lags: tuple[tuple[int, float], ...] = ()
    # Whether the second of those holds nothing but shocks, which may then prove to be peaks that come every time.
    has_peaks: bool = False
    weight: float = 1.0


class Belief(NamedTuple):
    mean: Vector
    covariance: Float[Tensor, "state state bank"]


class Filters:
    """Members whose states have the same parts: the harmonics of some `periods`, and some `columns` of covariates."""

    def __init__(self, members: Sequence[Smoother], periods: Sequence[float], columns: int) -> None:
        self.members, self.periods, self.columns = tuple(members), tuple(periods), columns
        self.lags = Lags(*zip(*((x.lags, x.has_peaks) for x in members), strict=True)) if members[0].lags else None
        alpha, beta, phi, slope, rho, gamma, season, smoothness, effect = map(
            np.array, [*zip(*members, strict=True)][:9]
        )
        zero, one, (first, second) = 0 * alpha, 0 * alpha + 1, rho.T
        self.transition = np.array(
            [[one, phi, zero, zero], [zero, phi, zero, zero], [zero, zero, first, second], [zero, zero, one, zero]]
        )
        deviation = 1 / ((1 - second**2) * (1 - (first / (1 - second)) ** 2))
        waves = [wave for period in periods for wave in _harmonics(period)]
        self.frequencies, self.phases, shares, orders = np.reshape(waves, (-1, 4)).T
        is_first = np.arange(len(waves)) < len(_harmonics(periods[0]) if periods else ())
        seasons = shares[:, None] * orders[:, None] ** -smoothness
        none = np.zeros((columns, len(members)))
        self.variances = np.vstack([_FIRST_LEVEL * one, slope, deviation, deviation, season * seasons, none + effect])
        self.size = len(self.variances)
        # Each of the next two is a constant, plus a multiple of the round's regressors.
        rest = np.zeros((self.size - MOVING, len(members)))
        self._loading = np.vstack([one, phi, first, second, rest])
        self._gain = np.vstack([alpha, beta, one, zero, rest])
        self._seasonal_gain = np.vstack([np.zeros((MOVING, len(members))), gamma * (shares * is_first)[:, None], none])

    def first(self) -> Belief:
        return Belief(np.zeros_like(self.variances), np.eye(self.size)[..., None] * self.variances)

    def regressors(self, age: Tensor, covariates: Tensor) -> Float[Tensor, " state"]:
        waves = jnp.cos(2 * np.pi * (self.frequencies * age - self.phases))
        return jnp.concatenate([jnp.zeros(MOVING), waves, covariates[: self.columns]])

    def loading(self, regressors: Tensor) -> Vector:
        return self._loading + regressors[:, None]

    def gain(self, regressors: Tensor) -> Vector:
        return self._gain + self._seasonal_gain * regressors[:, None]

    def rescaled(self, belief: Belief, growth: Tensor) -> tuple[Belief, Vector]:
        """For covariates whose ranges have grown, with the factor by which each part's deviation does.

        The prior is of an effect across the range, so a wider range makes it tighter.
        """
        if not self.columns:
            return belief, np.ones_like(self.variances)
        growth = 1 + (np.eye(self.size)[:, -self.columns :] * (growth - 1)).sum(axis=1, keepdims=True)
        variances = belief.covariance[np.arange(self.size), np.arange(self.size)]
        kept = 1 / (1 + (growth**2 - 1) * abs(variances) / self.variances.clip(min=1e-100))
        factor = growth * kept**0.5
        return Belief(belief.mean * growth * kept, belief.covariance * factor * factor[:, None]), factor

    def predict(self, belief: Belief, loading: Vector) -> tuple[ByMember, ByMember, Vector]:
        """The outcome's mean, its variance over σ², and its covariance with the state."""
        cross = (belief.covariance * loading[:, None]).sum(axis=0)
        return (belief.mean * loading).sum(axis=0), 1 + jnp.maximum((cross * loading).sum(axis=0), 0), cross

    def update(
        self, belief: Belief, regressors: Tensor, cross: Vector, error: ByMember, trust: ByMember, jump: ByMember
    ) -> Belief:
        """A `trust` of 1 is the Kalman update, and of 0 a gap. `jump` is added to the level's variance."""
        gain, spread = self.gain(regressors), 1 + jnp.maximum((cross * self.loading(regressors)).sum(axis=0), 0)
        joint, share = self._moved(cross) + gain, trust / spread
        covariance = self._moved(self._moved(belief.covariance).swapaxes(0, 1))
        covariance += gain * gain[:, None] - joint * joint[:, None] * share
        return Belief(self._moved(belief.mean) + joint * (share * error), covariance.at[0, 0].add(jump))

    def _moved(self, array: Tensor) -> Tensor:
        """The transition, along the first axis."""
        transition = self.transition.reshape(MOVING, MOVING, *[1] * (array.ndim - 2), -1)
        return array.at[:MOVING].set(sum(transition[:, part] * array[part] for part in range(MOVING)))

    def begun_again(
        self, belief: Belief, cross: Vector, loading: Vector, level: ByMember, where: Bool[Tensor, " bank"]
    ) -> tuple[Belief, Vector]:
        first = self.first()
        mean = jnp.where(where, (np.arange(self.size) == 0)[:, None] * level, belief.mean)
        covariance = jnp.where(where, first.covariance, belief.covariance)
        return Belief(mean, covariance), jnp.where(where, self.variances * loading, cross)


def _harmonics(period: float) -> list[tuple[float, float, float, int]]:
    """Each wave's frequency, its phase, its share of a variance at each place, and its order."""
    orders = range(1, min(int(period // 2), MOST_HARMONICS) + 1)
    waves = [(order, phase) for order in orders for phase in (0, 0.25) if not (phase and 2 * order == period)]
    return [(k / period, phase, (1 if 2 * k == period else 2) / (len(waves) + 1), k) for k, phase in waves]
