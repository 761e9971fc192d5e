"""Moving equally weighted particles, so that copies part ways and their distribution stays as it is.

Cheap moves come first, and need no gradient: a fresh draw from a Gaussian fitted to the particles, and where that is
seldom accepted, a step along the difference of two other particles (ter Braak 2006). With many parameters neither
goes far, and Hamiltonian moves follow.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from numpyro.infer.hmc_util import IntegratorState, velocity_verlet

from hpregret.engines.reweighting import Tempered, spread, stretched
from hpregret.mapping import when
from hpregret.processes.base import Carry

# Moves stop once no parameter is more correlated than this with where it began, and few particles have stayed put.
MIXED, _STAYED = 0.3, 0.1
_MOST_WITHOUT_GRADIENTS = 20
# Evaluations of the density in one move. A Hamiltonian move spends them on leapfrog steps.
_MOST_LEAPS = 8
_TRAJECTORY, _ACCEPTANCE = 1.5, 0.75
_WORTH_DRAWING = 0.15
# This share of fresh draws is twice as wide, so that a particle in a heavy tail is not stuck there.
_WIDE = 0.1


class Walk(NamedTuple):
    points: Array
    # Each point's log density without the pending part, that part, and its carry.
    parts: tuple[Array, Array, Carry]
    has_moved: Array
    step_size: Array
    key: Array
    steps: Array
    acceptances: Array
    correlation: Array

    @property
    def is_mixed(self) -> Array:
        return (self.correlation < MIXED) & (self.has_moved.mean() > 1 - _STAYED)


def standing(points: Array, parts: tuple[Array, Array, Carry], step_size: Array, key: Array) -> Walk:
    zero = jnp.zeros(())
    return Walk(points, parts, jnp.zeros(len(points), bool), step_size, key, zero, zero, zero + 1)


def move(
    points: Array, carries: Carry, posterior: Tempered, power: Array, step_size: Array, most: int, key: Array
) -> Walk:
    """At most `most` Hamiltonian moves, or about as much work in cheap ones."""
    (count, dimension), origin, factor = points.shape, points, spread(points)
    walk = standing(points, (jnp.zeros(count), jnp.zeros(count), carries), step_size, key)
    if dimension <= _MOST_WITHOUT_GRADIENTS:
        return cheap_moves(walk, origin, factor, posterior, power, most * max(_MOST_LEAPS, dimension))

    def turn(loop: tuple[Walk, Array]) -> tuple[Walk, Array]:
        walk, number = loop
        walk = when(number > 0, lambda own: _hamiltonian_moves(own, origin, factor, posterior, power, most), walk)
        return cheap_moves(walk, origin, factor, posterior, power, 2 * most, may_give_up=True), number + 1

    return lax.while_loop(lambda loop: (loop[1] < 2) & ~loop[0].is_mixed, turn, (walk, jnp.array(0)))[0]


def _stepped(walk: Walk, origin: Array, proposals: Array, accepted: Array) -> Walk:
    points = jnp.where(accepted[:, None], proposals, walk.points)
    before, after = origin - origin.mean(axis=0), points - points.mean(axis=0)
    scale = jnp.sqrt((before * before).sum(axis=0) * (after * after).sum(axis=0))
    # A high quantile, as the largest of many noisy correlations would never be small.
    correlations = jnp.where(scale > 0, (before * after).sum(axis=0) / scale, 1)
    return walk._replace(
        points=points,
        has_moved=walk.has_moved | accepted,
        steps=walk.steps + 1,
        acceptances=walk.acceptances + accepted.mean(),
        correlation=lax.top_k(correlations, 1 + len(correlations) // 20)[0][-1],
    )


def cheap_moves(
    walk: Walk,
    origin: Array,
    factor: Array,
    posterior: Tempered,
    power: Array,
    most: Array | int,
    may_give_up: bool = False,
    first: int = 0,
) -> Walk:
    """Step 0 stays put, to learn the density there without compiling the model a second time."""
    (count, dimension), centre = origin.shape, origin.mean(axis=0)
    inverse = 1 / factor if factor.ndim == 1 else solve_triangular(factor, jnp.eye(dimension), lower=True)

    def log_proposal(points: Array) -> Array:
        distance = jnp.sum(stretched(inverse, points - centre) ** 2, axis=1)
        return jnp.logaddexp(-distance / 2, jnp.log(_WIDE / (1 - _WIDE)) - dimension * jnp.log(2) - distance / 8)

    def step(loop: tuple[Walk, Array, Array]) -> tuple[Walk, Array, Array]:
        walk, number, drawn_rate = loop
        key, noise_key, choice_key, estimate_key = jax.random.split(walk.key, 4)
        noise = stretched(factor, jax.random.normal(noise_key, origin.shape, jnp.float32).astype(float))
        chance, width, one, other = jax.random.uniform(choice_key, (4, count), jnp.float32).astype(float)
        # Where fresh draws do well they still take turns with steps, which reach where the Gaussian is thin.
        is_drawn = (drawn_rate > _WORTH_DRAWING) & (may_give_up | (number % 4 != 0) | (number == 0))
        fresh = centre + jnp.where(width < _WIDE, 2, 1)[:, None] * noise
        # A whole difference jumps between modes, and short steps suit a narrow part of the posterior.
        share = jnp.where(width < 0.1, 1, 2.38 / jnp.sqrt(2 * dimension) * jnp.exp(0.3 - 2 * width**2))[:, None]
        difference = origin[(one * count).astype(int)] - origin[(other * count).astype(int)]
        proposals = jnp.where(is_drawn, fresh, walk.points + share * (difference + 0.05 * noise))
        proposals = jnp.where(number == 0, walk.points, proposals)

        parts = posterior.parts_at(proposals, estimate_key)
        gain = parts[0] + power * parts[1] - (walk.parts[0] + power * walk.parts[1])
        accepted = jnp.log(chance) < gain + jnp.where(is_drawn, log_proposal(walk.points) - log_proposal(proposals), 0)
        is_new = accepted | (number == 0)
        parts = jax.tree.map(
            lambda new, old: jnp.where(is_new.reshape(-1, *[1] * (old.ndim - 1)), new, old), parts, walk.parts
        )
        walk = lax.cond(number == 0, lambda: walk, lambda: _stepped(walk, origin, proposals, accepted))
        drawn_rate = jnp.where(is_drawn & (number > 0), accepted.mean(), drawn_rate)
        return walk._replace(parts=parts, key=key), number + 1, drawn_rate

    def goes_on(loop: tuple[Walk, Array, Array]) -> Array:
        walk, number, drawn_rate = loop
        return (number == 0) | ((number <= most) & ~walk.is_mixed & ~(may_give_up & (drawn_rate <= _WORTH_DRAWING)))

    return lax.while_loop(goes_on, step, (walk, jnp.array(first), jnp.ones(())))[0]


def _hamiltonian_moves(walk: Walk, origin: Array, factor: Array, posterior: Tempered, power: Array, most: int) -> Walk:
    """In coordinates that the particles' own covariance makes round. The walk's `parts` are left stale."""

    def trajectory(leaps: Array, point: Array, momentum: Array, step_size: Array) -> tuple[Array, Array]:
        def potential(offset: Array) -> Array:
            return -posterior.log_density(point + stretched(factor, offset), power, len(origin))

        leapfrog = velocity_verlet(potential, lambda _, momentum: momentum @ momentum / 2)[1]

        def leap(number: Array, loop: tuple[IntegratorState, Array]) -> tuple[IntegratorState, Array]:
            # The first leap has length zero, and finds the energy and the gradient at the start.
            state = leapfrog(jnp.where(number == 0, 0, step_size), jnp.ones(len(point)), loop[0])
            return state, jnp.where(number == 0, state.potential_energy, loop[1])

        still = IntegratorState(jnp.zeros_like(point), momentum, jnp.zeros(()), jnp.zeros_like(point))
        end, first = lax.fori_loop(0, leaps + 1, leap, (still, jnp.zeros(())))
        return point + stretched(factor, end.z), first - end.potential_energy + (
            momentum @ momentum - end.r @ end.r
        ) / 2

    def step(loop: tuple[Walk, Array]) -> tuple[Walk, Array]:
        walk, number = loop
        key, momentum_key, choice_key = jax.random.split(walk.key, 3)
        momenta = jax.random.normal(momentum_key, origin.shape, jnp.float32).astype(float)
        chance, size = jax.random.uniform(choice_key, (2, len(origin)), jnp.float32).astype(float)
        leaps = jnp.minimum(jnp.ceil(_TRAJECTORY / walk.step_size), _MOST_LEAPS).astype(int)
        # Steps of many sizes let particles in a narrow part of the posterior move too.
        sizes = walk.step_size * jnp.exp(size - 0.7)
        proposals, gains = posterior.over(functools.partial(trajectory, leaps), walk.points, momenta, sizes)
        accepted = jnp.log(chance) < gains
        step_size = jnp.clip(walk.step_size * jnp.exp(2 * (accepted.mean() - _ACCEPTANCE)), 1e-6, 1.0)
        return _stepped(walk, origin, proposals, accepted)._replace(key=key, step_size=step_size), number + 1

    return lax.while_loop(lambda loop: (loop[1] < most) & ~loop[0].is_mixed, step, (walk, jnp.array(0)))[0]
