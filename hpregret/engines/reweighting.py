"""The loop that SMC and NUTS share: reweight the particles, and refresh them when their effective size is low.

A round is forecast with the particles and weights held before it, so a refresh serves later rounds only. The
weights take in a cross-section all at once, when it ends.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from hpregret.adapter.program import Parameters, Prior, Program
from hpregret.batching import over_points
from hpregret.core.forecaster import Engine, Forecaster, Source
from hpregret.core.health import Health
from hpregret.engines.following import IN_TURN, buffers_for, summarised, written
from hpregret.filters.resampling import systematic
from hpregret.mapping import chosen, largest, repeat, running_totals, when
from hpregret.processes.base import Carry, Process, Reading, Stretch
from hpregret.sequences.arrays import Arrays, ByPoint, Count, Number, Point, Points, Tensor
from hpregret.sequences.keys import quick_key

# What the weights have yet to take in: nothing and no refresh is due, the latest cross-section, all the data, or none.
SETTLED, LATEST, EVERYTHING, NOTHING = range(4)


class Particles(NamedTuple):
    """Weighted particles. Each is an unconstrained point and its carry."""

    # What the forecasts depend on.
    particles: Points
    carries: Carry
    log_weights: ByPoint
    # Each particle's log-likelihood of whatever is `due`, or of a cross-section so far, times the learning rate.
    pending: ByPoint
    due: Count
    round: Count
    learning_rate: Number

    # What the next refresh depends on too.
    seed: Count
    refreshes: Count
    step_size: Number
    # How many nats better the first half of the particles has explained the data than the second.
    lead: Number
    # How many rounds the moves have filtered again, where the likelihood is only estimated.
    reread: Count

    # What is only reported. First the sum of the log scores, and the same sum by the refresh's own estimate where it
    # has one. The former is NaN once rounds are simultaneous, since their scores add up to no evidence.
    log_evidence: Float[Tensor, "2"]
    # A sampler's own statistics of its last refresh, for ArviZ.
    statistics: Arrays


class Parts(NamedTuple):
    """Of a point, or of many: the log density without the pending part, that part, and the carry."""

    earlier: Array
    pending: Array
    carries: Carry

    def at(self, power: Array | float) -> Array:
        return self.earlier + power * self.pending


class Tempered:
    """The posterior that a refresh aims at, with the pending part of the likelihood raised to some power."""

    def __init__(self, process: Process, stretch: Stretch, state: Particles) -> None:
        time = jnp.arange(len(stretch.made))
        weights = state.learning_rate * (stretch.learned & (time < state.round))
        self.is_all_pending = state.due == EVERYTHING
        is_latest, opening = state.due == LATEST, state.round - 1
        if stretch.with_next is not None:
            is_latest |= stretch.with_next[jnp.maximum(opening, 0)]
            opening = jnp.max(jnp.where(~stretch.with_next & (time < opening), time + 1, 0))
        is_pending = self.is_all_pending | (is_latest & (time >= opening))
        weights *= jnp.stack([~is_pending, is_pending])
        self.process, self.past = process, process.past(stretch, state.round, weights)

    def parts(self, point: Point, key: Array | None = None) -> Parts:
        """NaN counts as impossible."""
        prior = self.process.program.prior(point)
        return self._with_prior(prior, *self.process.reread(prior.parameters, self.past, key))

    def _with_prior(self, prior: Prior, log_likelihoods: Array, carry: Carry) -> Parts:
        earlier = log_likelihoods[0] + prior.log_density + jnp.where(self.is_all_pending, 0, prior.log_side)
        pending = log_likelihoods[1] + jnp.where(self.is_all_pending, prior.log_side, 0)
        return Parts(_finite_or_impossible(earlier), _finite_or_impossible(pending), carry)

    def gradient(self, point: Point, power: Array | float, points: int) -> tuple[Parts, Point]:
        """`parts` with no carry, and the gradient of the log density, to be taken at about this many points at once."""

        def with_prior(point: Array) -> tuple[tuple[Array, Parameters], Prior]:
            prior = self.process.program.prior(point)
            side = jnp.where(self.is_all_pending, power, 1) * prior.log_side
            return (prior.log_density + side, prior.parameters), prior

        _, backward, prior = jax.vjp(with_prior, point, has_aux=True)
        log_likelihoods, gradient = self.process.gradient(prior.parameters, self.past, jnp.array([1, power]), points)
        return self._with_prior(prior, log_likelihoods, {}), backward((jnp.ones(()), gradient))[0]

    def parts_at(self, points: Points, key: Array) -> Parts:
        """`parts` for each of many points. The key serves estimates of the likelihood."""
        keys = jax.random.split(key, len(points)) if self.process.is_estimate else None
        return over_points(lambda one: self.parts(*one), (points, keys), self.process.rows_at_once(self.past))

    def gradients_at(self, points: Array, power: Array) -> tuple[Parts, Array]:
        """For each of many points. A gradient that is not finite counts as 0."""
        rows = self.process.rows_at_once(self.past)
        parts, gradients = over_points(lambda point: self.gradient(point, power, len(points)), points, rows)
        return parts, jnp.where(abs(gradients) < 1e150, gradients, 0)


class Progress(NamedTuple):
    """What an engine judges its run by, besides the record of refreshes."""

    # The two sums of `Particles.log_evidence`.
    scored: float
    tempered: float
    rounds: int
    # How many rounds the run is taken to have in the end.
    horizon: int
    parameters: int
    # The variance of the estimated log-likelihood, or None where it is exact.
    noise: float | None
    # Whether the scores are those of forecasts, as a Gibbs posterior's are not.
    has_scores: bool
    # Given how great the doubt is: the nats lost by a second estimate of the evidence, and whether that is close.
    audit: Callable[[float], tuple[float, bool]]


class Reweighting(Engine):
    """An engine that says how many particles it has, and how to refresh them."""

    threshold: float
    learning_rate: float
    # The name and type of each number that `refresh` reports.
    records: ClassVar[Mapping[str, type]] = {}

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The particles as (chains, draws)."""

    @abstractmethod
    def refresh(self, state: Particles, posterior: Tempered, key: Array) -> tuple[Particles, Arrays]:
        """In JAX: draws from `posterior` with their carries, to be weighted equally, and a record of how it went.

        The particles' weights have yet to take in `state.pending`, and some particle survives that.
        """

    @property
    def columns(self) -> dict[str, type]:
        """All that is recorded of a refresh."""
        return {"position": int, "ess_before": float, **self.records}

    @property
    def least_size(self) -> float:
        """The effective sample size at or below which a refresh is due."""
        return self.threshold * self.shape[0] * self.shape[1]

    def blank_statistics(self) -> Arrays:
        return {}

    def judge(self, health: Health, progress: Progress) -> None:
        """Add any warnings and notes."""

    def start(self, source: Source, seed: int, horizon: int | None) -> Forecaster:
        from hpregret.engines.particles import Sampler

        return Sampler(self, source.target(horizon), seed)


def advance(
    program: Program,
    engine: Reweighting,
    process: Process,
    sizes: tuple[int, int, bool],
    state: Particles,
    stretch: Stretch,
    stop: Count,
) -> tuple[Particles, Arrays, Array]:
    """Forecast the rounds up to `stop`. Returns the particles, the rounds' summaries and a row for each refresh.

    `sizes` are the most rounds in a call, the rounds read at once, and whether the stretch has the past to reread.
    It returns early, with a refresh due, if it has no past or if no particle allows the latest outcome.
    """
    (block, width, has_past), start, earlier = sizes, state.round, state.refreshes

    # Traced once, though it is needed both for its shapes and to run.
    read_until_due = jax.jit(lambda state: _read_until_due(engine, process, width, state, stretch, stop))

    def can_read(state: Particles) -> Array:
        return (state.due == SETTLED) & (state.round < stop)

    def reading(loop: tuple[Particles, Arrays], counts: Array | bool) -> tuple[Particles, Arrays]:
        """A reading that does not count writes only beyond the rounds so far."""
        state, summary = read_until_due(loop[0])
        return chosen(counts, state, loop[0]), written(loop[1], summary, loop[0].round - start)

    def read_on(state: Particles, summaries: Arrays) -> tuple[Particles, Arrays]:
        return repeat(lambda loop: can_read(loop[0]), reading, (state, summaries), min(block // width, 32))

    def can_refresh(state: Particles) -> Array:
        return (state.due != SETTLED) & jnp.isfinite(state.log_weights + state.pending).any()

    def refreshed(state: Particles, records: Array) -> tuple[Particles, Array]:
        key = jax.random.fold_in(quick_key(state.seed), state.refreshes)
        fresh, record = engine.refresh(state, Tempered(process, stretch, state), key)
        record |= {"position": state.round - 1, "ess_before": effective_size(state.log_weights + state.pending)}
        row = jnp.array([record[name] for name in engine.columns], float)
        records = lax.dynamic_update_index_in_dim(records, row, state.refreshes - earlier, 0)
        even = jnp.full_like(state.log_weights, -jnp.log(len(state.log_weights)))
        fresh = fresh._replace(log_weights=even, pending=jnp.zeros_like(even))
        return fresh._replace(due=SETTLED * state.due, refreshes=state.refreshes + 1), records

    def turn(loop: tuple[Particles, Arrays, Array]) -> tuple[Particles, Arrays, Array]:
        before, summaries, records = loop
        state, records = when(can_refresh(before), lambda own: refreshed(*own), (before, records))
        if IN_TURN in summaries:
            summaries[IN_TURN] = _mended_scores(summaries[IN_TURN], before, state, before.round - start)
        return *read_on(state, summaries), records

    summaries = buffers_for(lambda: read_until_due(state)[1], block + width + 1)
    records = jnp.zeros((block + has_past, len(engine.columns)))
    if not has_past:
        return *read_on(state, summaries), records
    return lax.while_loop(
        lambda loop: largest(can_refresh(loop[0]) | can_read(loop[0])), turn, (state, summaries, records)
    )


def _read_until_due(
    engine: Reweighting, process: Process, width: int, state: Particles, stretch: Stretch, stop: Count
) -> tuple[Particles, Arrays]:
    """One reading gives the weights before each of `width` rounds. They hold as far as the next refresh."""
    program, rows, count = process.program, stretch.rows(state.round, width), jnp.minimum(stop - state.round, width)

    def read(particle: tuple[Array, Carry, Array | None]) -> Reading:
        parameters = program.prior(particle[0]).parameters
        return process.read(parameters, particle[1], stretch, state.round, count, width, particle[2])

    keys = jax.random.split(quick_key(state.seed + 1), len(state.particles)) if process.is_estimate else None
    carries, *by_particle = over_points(read, (state.particles, state.carries, keys), process.rows_read(width))
    log_likelihoods, readout = jax.tree.map(lambda array: jnp.moveaxis(array, 0, 1), by_particle)
    learned = stretch.learned[rows] & (jnp.arange(width) < count)
    log_likelihoods = jnp.where(learned[:, None], log_likelihoods, 0)
    increments = state.learning_rate * jnp.where(jnp.isnan(log_likelihoods), -jnp.inf, log_likelihoods)
    # Row n of these is for the weights after n of the rounds.
    later = running_totals(state.log_weights + state.pending, increments)
    log_weights = jnp.concatenate([state.log_weights[None], later])
    peaks = log_weights.max(axis=1)
    weights = jnp.exp(log_weights - peaks[:, None])
    totals = weights.sum(axis=1)
    sizes, weights = totals**2 / (weights * weights).sum(axis=1), weights / totals[:, None]

    def log_total(row: Array) -> Array:
        return jnp.where(jnp.isneginf(peaks[row]), -jnp.inf, peaks[row] + jnp.log(totals[row]))

    time, held, may_refresh = jnp.arange(width + 1), weights[:-1], learned
    if stretch.with_next is not None:
        ends = ~stretch.with_next[rows] & (time[:-1] < count)
        openings = lax.cummax(jnp.where(jnp.append(True, ends), time, 0))
        lessons = jnp.append(0, jnp.cumsum(learned) + state.pending.any())
        held, may_refresh = weights[openings[:-1]], ends & (lessons[1:] > lessons[openings[:-1]])
    last = jnp.where(may_refresh & ~(sizes[1:] > engine.least_size), time[:-1], count).min()
    is_low = last < count
    if stretch.with_next is None:
        taken, reached = last, last + is_low
        pending = jnp.where(is_low, increments[last], 0)
    else:
        taken, reached = openings[last], last + is_low
        is_pending = (taken <= time[:-1]) & (time[:-1] < reached)
        pending = jnp.where(taken == 0, state.pending, 0) + jnp.where(is_pending[:, None], increments, 0).sum(axis=0)
    moved = state._replace(
        carries=carries,
        log_weights=log_weights[taken] - log_total(taken),
        pending=pending,
        due=jnp.where(is_low, LATEST, SETTLED).astype(state.due.dtype),
        log_evidence=state.log_evidence + log_total(jnp.stack([reached, taken])),
        round=state.round + reached,
    )
    watched = {"weights": held, "laws": jnp.broadcast_to(state.particles, (width, *state.particles.shape))}
    summary = summarised(process, readout, log_likelihoods, jnp.where(stretch.made[rows, None], held, jnp.nan), watched)
    if stretch.with_next is None:
        return moved, summary
    before = jax.nn.log_softmax(log_weights[:-1].at[0].add(state.pending))
    scores = jax.nn.logsumexp(jnp.where(jnp.isnan(log_likelihoods), -jnp.inf, before + log_likelihoods), axis=1)
    moved = moved._replace(log_evidence=moved.log_evidence.at[0].set(jnp.nan))
    return moved, summary | {IN_TURN: jnp.where(learned, scores, jnp.nan)}


def _mended_scores(scores: Array, before: Particles, fresh: Particles, stop: Array) -> Array:
    """The effective size falls within a cross-section, so a refresh's own estimate of its evidence is better."""
    gain, rows = fresh.log_evidence[1] - before.log_evidence[1], jnp.arange(len(scores))
    excess = gain - jax.nn.logsumexp(before.log_weights + before.pending)
    is_estimated = (gain != 0) & (before.due == LATEST) & (before.learning_rate == 1)
    latest = jnp.max(jnp.where((rows < stop) & ~jnp.isnan(scores), rows, -1))
    return jnp.where(is_estimated & (rows == latest), scores + excess, scores)


def caught_up(program: Program, process: Process, state: Particles, stretch: Stretch) -> Particles:
    """The particles with their carries and `pending` worked out from the past."""
    posterior = Tempered(process, stretch, state)
    _, pending, carries = posterior.parts_at(
        state.particles, jax.random.fold_in(quick_key(state.seed + 2), state.round)
    )
    return state._replace(pending=pending, carries=carries)


def _finite_or_impossible(value: Array) -> Array:
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)


def effective_size(log_weights: ByPoint) -> Number:
    weights = jnp.exp(log_weights - log_weights.max())
    return weights.sum() ** 2 / (weights * weights).sum()


def resample(key: Array, log_weights: ByPoint, count: int) -> Int[Array, " count"]:
    """Which particles live on, by systematic resampling."""
    return systematic(jnp.exp(log_weights - log_weights.max()), jax.random.uniform(key), count)


def spread(points: Points) -> Float[Array, "dimension ..."]:
    """A square root of the points' covariance; a vector of scales where there are too few to estimate it."""
    count, dimension = points.shape
    mean = points.mean(axis=0)
    centred, least = points - mean, (1e-12 * (1 + abs(mean))) ** 2
    if 8 * dimension > count or dimension < 2:
        return jnp.sqrt((centred * centred).mean(axis=0) + least)
    covariance = centred.T @ centred / count
    return lax.linalg.cholesky(covariance + np.eye(dimension) * (1e-9 * covariance + least), symmetrize_input=False)


def stretched(factor: Tensor, vectors: Tensor) -> Tensor:
    """Multiply vectors (last axis) by a matrix, or by a diagonal one given as a vector."""
    return vectors * factor if factor.ndim == 1 else vectors @ factor.T
