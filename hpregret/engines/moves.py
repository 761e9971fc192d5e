"""Moving equally weighted particles, so that copies part ways and their distribution stays as it is.

Few parameters need no gradient: a move is a fresh draw from a Gaussian fitted to the particles, or a step along the
difference of two other particles (ter Braak 2006). With many parameters neither goes far, and moves are Hamiltonian.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from hpregret.engines.reweighting import Particles, Parts, Tempered, spread, stretched
from hpregret.forecasts.gaussians import inverse_of_triangle
from hpregret.mapping import chosen, when
from hpregret.sequences.arrays import Count, Flag, Number, Point, Points

# Moves stop once no parameter is more correlated than this with where it began, and few particles have stayed put.
MIXED, _STAYED = 0.3, 0.1
_MOST_WITHOUT_GRADIENTS = 20
# Evaluations of the density in one move. A Hamiltonian move spends them on steps of its trajectory.
_MOST_STEPS = 8
# A quarter of a turn takes a Gaussian to an independent point, and a little more allows for a curved posterior.
_TRAJECTORY = 1.8
# The share of trajectories that the step size is tuned to lose. It is small where they are short, so one move may do.
_REJECTED_A_STEP, _MOST_REJECTED = 0.02, 0.25
# Fresh draws go on while this share is accepted, since one forgets all. The share is higher where moves are few.
_WORTH_DRAWING, _WORTH_FEW_DRAWS = 0.04, 0.15
# This share of fresh draws is twice as wide, so that a particle in a heavy tail is not stuck there.
_WIDE = 0.1


class Gaussian(NamedTuple):
    """A square root of the covariance, and its inverse. They are vectors where only the variances are estimated."""

    mean: Point
    root: Float[Array, "dimension ..."]
    inverse: Float[Array, "dimension ..."]

    @classmethod
    def fitted(cls, points: Points) -> "Gaussian":
        root = spread(points)
        return cls(points.mean(axis=0), root, 1 / root if root.ndim == 1 else inverse_of_triangle(root))

    def standardised(self, points: Array) -> Array:
        return stretched(self.inverse, points - self.mean)

    def placed(self, standard: Array) -> Array:
        return self.mean + stretched(self.root, standard)


class Walk(NamedTuple):
    points: Points
    parts: Parts
    has_moved: Bool[Array, " points"]
    step_size: Number
    moves: Count
    acceptances: Number
    correlation: Number
    is_mixed: Flag

    @classmethod
    def starting(cls, state: Particles, earlier: Array | None = None) -> "Walk":
        """Without the `earlier` part of the density, move 0 stays put to find it. The model is then compiled once."""
        zero, stayed = jnp.zeros(()), jnp.zeros(len(state.particles), bool)
        parts = Parts(state.pending if earlier is None else earlier, state.pending, state.carries)
        moves = jnp.array(-1 if earlier is None else 0, int)
        return cls(state.particles, parts, stayed, state.step_size, moves, zero, zero + 1, jnp.array(False))

    def after(
        self, origin: Points, centre: Point, proposals: Points, parts: Parts, accepted: Bool[Array, " points"]
    ) -> "Walk":
        points, has_moved = chosen(accepted, proposals, self.points), self.has_moved | accepted
        before, after = origin - centre, points - centre
        scale = jnp.sqrt((before * before).sum(axis=0) * (after * after).sum(axis=0))
        correlations = jnp.where(scale > 0, (before * after).sum(axis=0) / scale, 1)
        # A high quantile, as the largest of many noisy correlations would never be small.
        skipped = len(correlations) // 20
        correlation = lax.top_k(correlations, 1 + skipped)[0][-1] if skipped else correlations.max()
        return Walk(
            points,
            chosen(accepted | (self.moves < 0), parts, self.parts),
            has_moved,
            self.step_size,
            self.moves + 1,
            self.acceptances + accepted.mean(),
            correlation,
            (correlation < MIXED) & (has_moved.mean() > 1 - _STAYED),
        )


def move(state: Particles, posterior: Tempered, power: Array, most: int, key: Array) -> Walk:
    """At most `most` Hamiltonian moves, or about as much work in moves with no gradient."""
    walk, dimension = Walk.starting(state), state.particles.shape[1]
    if dimension <= _MOST_WITHOUT_GRADIENTS:
        return metropolis_moves(walk, posterior, power, most * max(_MOST_STEPS, dimension), key)
    if not state.carries:
        return _hamiltonian_moves(walk, posterior, power, most, key)

    def with_gradients(drawn: Walk) -> Walk:
        restarted = Walk.starting(state._replace(particles=drawn.points))
        walk = _hamiltonian_moves(restarted, posterior, power, most, jax.random.split(key)[0])
        return walk._replace(parts=posterior.parts_at(walk.points, key))

    # The gradient of a loop over time costs many readings, so fresh draws are tried first.
    walk = metropolis_moves(walk, posterior, power, 2 * most, key, only_draws=True)
    return when(~walk.is_mixed, with_gradients, walk)


def _random(key: Array, number: Array, shape: tuple[int, ...], uniforms: int) -> tuple[Array, Array]:
    """Normals of this shape, and some uniforms for each row, from one draw. Float32 is several times quicker."""
    count, size = shape[0], math.prod(shape)
    drawn = jax.random.uniform(jax.random.fold_in(key, number + 1), (size + uniforms * count,), jnp.float32)
    normals = math.sqrt(2) * lax.erf_inv(2 * drawn[:size] - (1 - 2**-23))
    return normals.reshape(shape).astype(float), drawn[size:].reshape(uniforms, count).astype(float)


def metropolis_moves(
    walk: Walk, posterior: Tempered, power: Array, most: Array | int, key: Array, only_draws: bool = False
) -> Walk:
    origin, fitted, (count, dimension) = walk.points, Gaussian.fitted(walk.points), walk.points.shape
    others = fitted.standardised(origin)
    least_rate = _WORTH_FEW_DRAWS if only_draws or posterior.process.is_estimate else _WORTH_DRAWING

    def step(loop: tuple[Walk, Array, Array]) -> tuple[Walk, Array, Array]:
        walk, standard, drawn_rate = loop
        noise, (chance, width, one, other) = _random(key, walk.moves, origin.shape, 4)
        # Where fresh draws do well they still take turns with steps, which reach where the Gaussian is thin.
        is_drawn, is_real = (drawn_rate > least_rate) & (only_draws | (walk.moves % 4 != 3)), walk.moves >= 0
        # A whole difference jumps between modes, and short steps suit a narrow part of the posterior.
        share = jnp.where(width < 0.1, 1, 2.38 / math.sqrt(2 * dimension) * jnp.exp(0.3 - 2 * width**2))[:, None]
        first, second = (_rows(others, (pick * count).astype(jnp.int32)) for pick in (one, other))
        fresh = jnp.where(width < _WIDE, 2, 1)[:, None] * noise
        proposed = jnp.where(is_drawn, fresh, standard + share * (first - second + 0.05 * noise))
        proposals = jnp.where(is_real, fitted.placed(proposed), walk.points)

        parts = posterior.parts_at(proposals, jax.random.fold_in(key, ~walk.moves))
        gain = parts.at(power) - walk.parts.at(power)
        (log_wide, mixed), (log_new_wide, new_mixed) = _proposal_density(standard), _proposal_density(proposed)
        odds = jnp.exp(gain + jnp.where(is_drawn, log_wide - log_new_wide, 0))
        accepted = is_real & (chance < odds * jnp.where(is_drawn, mixed / new_mixed, 1))
        drawn_rate = jnp.where(is_drawn & is_real, accepted.mean(), drawn_rate)
        return (
            walk.after(origin, fitted.mean, proposals, parts, accepted),
            chosen(accepted, proposed, standard),
            drawn_rate,
        )

    def goes_on(loop: tuple[Walk, Array, Array]) -> Array:
        walk, _, drawn_rate = loop
        return (walk.moves < most) & ~walk.is_mixed & ~(only_draws & (drawn_rate <= least_rate))

    return lax.while_loop(goes_on, step, (walk, others, jnp.ones((), jnp.float32)))[0]


def _rows(table: Array, rows: Array) -> Array:
    return table.at[rows].get(mode="clip", wrap_negative_indices=False)


def _proposal_density(standard: Array) -> tuple[Array, Array]:
    """Of a fresh draw, up to a constant: the log of its wide part, and the whole over that. Logs are slow on a CPU."""
    distance, odds = jnp.sum(standard**2, axis=1), math.log((1 - _WIDE) / _WIDE) + standard.shape[1] * math.log(2)
    return -distance / 8, 1 + jnp.exp(odds - 3 * distance / 8)


class _Phase(NamedTuple):
    """Points along their trajectories. Positions and momenta are standardised."""

    positions: Points
    momenta: Points
    points: Points
    # The gradient of the log density, less that of the Gaussian.
    forces: Points
    parts: Parts


def _hamiltonian_moves(walk: Walk, posterior: Tempered, power: Array, most: int, key: Array) -> Walk:
    """Split HMC (Shahbaba et al. 2014), which follows a fitted Gaussian exactly, and so takes few gradients.

    It finds no carries.
    """
    origin, gaussian = walk.points, Gaussian.fitted(walk.points)

    def trajectory(loop: tuple[Walk, Array]) -> tuple[Walk, Array]:
        (walk, forces), is_real = loop, loop[0].moves >= 0
        momenta, (chance, size) = _random(key, walk.moves, origin.shape, 2)
        steps = jnp.clip(jnp.round(_TRAJECTORY / walk.step_size), 1, _MOST_STEPS)
        # Steps of many sizes let particles in a narrow part of the posterior move too.
        angles = jnp.minimum(walk.step_size, _TRAJECTORY / steps) * (1.2 - 0.7 * size**3)[:, None]
        cosines, sines = jnp.cos(angles), jnp.sin(angles)

        def step(_: Array, phase: _Phase) -> _Phase:
            momenta = phase.momenta + angles / 2 * phase.forces
            positions = cosines * phase.positions + sines * momenta
            points = jnp.where(is_real, gaussian.placed(positions), walk.points)
            parts, gradients = posterior.gradients_at(points, power)
            forces = stretched(gaussian.root.T, gradients) + jnp.where(is_real, positions, phase.positions)
            momenta = cosines * momenta - sines * phase.positions + angles / 2 * forces
            return _Phase(positions, momenta, points, forces, parts)

        start = _Phase(gaussian.standardised(walk.points), momenta, walk.points, forces, walk.parts)
        end = lax.fori_loop(0, jnp.where(is_real, steps, 1).astype(int), step, start)
        gain = end.parts.at(power) - walk.parts.at(power) + (momenta**2 - end.momenta**2).sum(axis=1) / 2
        accepted = is_real & (chance < jnp.exp(gain))
        wanted = 1 - jnp.minimum(_REJECTED_A_STEP * _TRAJECTORY / walk.step_size, _MOST_REJECTED)
        step_size = jnp.clip(walk.step_size * jnp.exp(2 * is_real * (accepted.mean() - wanted)), 1e-6, _TRAJECTORY)
        walk = walk.after(origin, gaussian.mean, end.points, end.parts, accepted)._replace(step_size=step_size)
        return walk, chosen(accepted | ~is_real, end.forces, forces)

    start = walk._replace(parts=walk.parts._replace(carries={})), jnp.zeros_like(origin)
    return lax.while_loop(lambda loop: (loop[0].moves < most) & ~loop[0].is_mixed, trajectory, start)[0]
