"""A Gaussian belief from NUTS: the draws' mean, and the curvature of the log density there."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret.adapter.program import Program
from hpregret.core.jobs import Call, Job, given_training
from hpregret.engines import chains
from hpregret.engines.natural.beliefs import LARGEST_DENSE, Belief, Dense, uncorrelated
from hpregret.engines.natural.reading import Reader
from hpregret.internals.jaxprs import hoisted
from hpregret.processes.base import Stretch
from hpregret.sequences.arrays import Arrays, Count, Number, Point, Points, Tensor
from hpregret.sequences.keys import quick_key

_PROBES, _SLOPES, _COLUMNS_AT_ONCE, _DEEPEST_TREE = 16, 128, 16, 6
# A belief is the posterior if the log of their ratio varies by less than this among its draws.
_EXACT = 0.3
# Along an axis of the curvature, the draws decide if their variance is below this share of the curvature's.
_NARROWER = 0.5
# Beyond this R-hat the chains have not mixed. They may be in different modes, whose mean would be in neither.
_APART = 1.5


class Fit(NamedTuple):
    """`points` and `statistics` have leading axes (chain, draw)."""

    points: np.ndarray
    statistics: Arrays
    record: Arrays


class Fitting(NamedTuple):
    """The posterior given the rounds before `stop`."""

    program: Program
    reader: Reader
    stretch: Stretch
    stop: int
    rng: np.random.Generator

    def _call(self, function: object, static: tuple, *arrays: object) -> Call:
        size = self.reader.size(len(self.stretch.made))
        cells = size * min(size, LARGEST_DENSE)
        given = self.stretch, np.array(self.stop), *arrays
        return given_training(Call(self.program, function, (self.reader, *static), given, cells))  # type: ignore[arg-type]

    def at(self, points: np.ndarray) -> Job[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For a few points: the log density, its gradient, and each round's log-likelihood."""
        found = yield self._call(_evaluated, (), np.resize(points, (_PROBES, points.shape[1])))
        return tuple(x[: len(points)] for x in found)

    def starts(self, belief: Belief, count: int) -> np.ndarray:
        """Draws from the belief, for chains to begin at."""
        return belief.mean + belief.stretched(self.rng.standard_normal((count, len(belief.mean))))

    def is_posterior(self, belief: Belief) -> Job[bool]:
        offsets = self.rng.standard_normal((_PROBES, len(belief.mean)))
        ratios = (yield from self.at(belief.mean + belief.stretched(offsets)))[0] + (offsets**2).sum(axis=1) / 2
        return bool(np.isfinite(ratios).all() and np.ptp(ratios) < _EXACT)

    def precision(self, point: np.ndarray, others: np.ndarray, scales: np.ndarray) -> Job[np.ndarray]:
        """In units of the scales. The prior's part is averaged over some `others`, since a funnel has no one width."""
        found = yield self._call(_curvature, (), point, np.resize(others, (_PROBES, len(point))))
        return np.nan_to_num(-(found + found.T) / 2 * scales * scales[:, None], posinf=0, neginf=0)

    def from_prior(self, middle: np.ndarray, scales: np.ndarray) -> Job[Belief]:
        """It is the prior itself if that is Gaussian, and otherwise has this median and spread in each coordinate."""
        gradient, further = (yield from self.at(np.stack([middle, middle + scales])))[1]
        spreads = np.sqrt(scales / np.where(further < gradient, gradient - further, 1 / scales))
        if exact := (yield from self.if_exact(uncorrelated(middle, spreads))):
            return exact
        if len(middle) <= LARGEST_DENSE:
            curvatures, axes = np.linalg.eigh((yield from self.precision(middle, middle[None], scales)))
            factor = scales[:, None] * axes / np.sqrt(curvatures.clip(min=1e-12))
            if exact := (yield from self.if_exact(Dense(middle, factor))):
                return exact
        return uncorrelated(middle, scales)

    def if_exact(self, belief: Belief) -> Job[Belief | None]:
        """The belief after a step of Newton's, if that makes it the posterior."""
        gradient = (yield from self.at(belief.mean[None]))[1][0]
        moved = belief._replace(mean=belief.mean + belief.stretched(belief.pulled_back(gradient)))
        return moved if (yield from self.is_posterior(moved)) else None

    def sampled(self, settings: chains.Settings, shape: Belief, starts: np.ndarray) -> Job[Fit]:
        """A chain from each start. `shape` says only how far to go in each direction."""
        points, statistics, record = yield self._call(_sampled, (settings,), shape, starts, self.rng.integers(2**62))
        return Fit(points, statistics, record)

    def belief_of(self, fit: Fit, widest: np.ndarray) -> Job[Belief]:
        """Chains that have not mixed understate the spread, so the prior's, `widest`, takes the place of theirs."""
        has_mixed = fit.record["r_hat"] < _APART
        draws = (
            fit.points.reshape(-1, len(widest))
            if has_mixed
            else fit.points[fit.statistics["acceptance_rate"].mean(axis=1).argmax()]
        )
        mean, scales = draws.mean(axis=0), np.maximum(draws.std(axis=0), 1e-12) if has_mixed else widest
        if len(mean) > LARGEST_DENSE:
            # Each coordinate's spread given the rest. Its own would count again and again what others cancel.
            slopes = []
            for some in np.array_split(draws[:: max(len(draws) // _SLOPES, 1)][:_SLOPES], _SLOPES // _PROBES):
                slopes.append((yield from self.at(some))[1])
            return uncorrelated(mean, np.fmin(scales, 1 / np.concatenate(slopes).std(axis=0).clip(min=1e-150)))
        precision = yield from self.precision(mean, draws[:: max(len(draws) // _PROBES, 1)], scales)
        curvatures, axes = np.linalg.eigh(precision)
        variances = np.maximum(((draws - mean) / scales @ axes).var(axis=0), 1e-12)
        if has_mixed:
            curvatures = np.where(curvatures * variances < _NARROWER, 1 / variances, curvatures)
        else:
            curvatures = np.maximum(abs(curvatures), 1)
        factor = scales[:, None] * axes / np.sqrt(curvatures)
        # The mean of draws along a curved ridge lies off it. Across the ridge they spread more than the curvature says.
        across = (1 - 1 / (_NARROWER * curvatures * variances)).clip(min=0)
        for _ in range(4 * bool(across.any())):
            step = factor @ (across * ((yield from self.at(mean[None]))[1][0] @ factor))
            tried = mean + np.array([0, 0.1, 0.3, 1])[:, None] * np.nan_to_num(step)
            mean = tried[np.nan_to_num((yield from self.at(tried))[0], nan=-np.inf).argmax()]
        return Dense(mean, factor)


def _evaluated(program: Program, reader: Reader, stretch: Stretch, stop: Count, points: Points) -> tuple[Array, ...]:
    def density(point: Point) -> tuple[Number, Array]:
        terms = reader.log_likelihoods(point, stretch, stop)
        return reader.log_prior(point) + terms.sum(), terms

    (heights, terms), gradients = jax.vmap(jax.value_and_grad(density, has_aux=True))(points)
    return heights, gradients, terms


def _curvature(program: Program, reader: Reader, stretch: Stretch, stop: Count, point: Point, others: Points) -> Array:
    def density(offset: Array) -> Number:
        prior = jax.vmap(reader.log_prior)(others + offset).mean()
        return prior + reader.log_likelihoods(point + offset, stretch, stop).sum()

    product, size = jax.linearize(jax.grad(density), jnp.zeros_like(point))[1], len(point)
    columns = np.arange(-(-size // _COLUMNS_AT_ONCE) * _COLUMNS_AT_ONCE).reshape(-1, _COLUMNS_AT_ONCE)
    found = lax.map(lambda own: jax.vmap(product)(jax.nn.one_hot(own, size)), columns)
    return found.reshape(-1, size)[:size]


def _sampled(
    program: Program,
    reader: Reader,
    settings: chains.Settings,
    stretch: Stretch,
    stop: Count,
    shape: Belief,
    starts: Points,
    seed: Count,
) -> tuple[Tensor, Arrays, Arrays]:
    log_joint = hoisted(lambda point: reader.log_joint(point, stretch, stop), starts[0])

    def chain(key: Array, start: Point) -> tuple[Array, Array, Arrays]:
        def energy(offset: Array) -> Number:
            return -log_joint(start + shape.stretched(offset))

        offsets, energies, statistics = chains.run(energy, len(start), settings, 0.25, key, _DEEPEST_TREE, False)
        return start + shape.stretched(offsets), energies, statistics

    points, energies, statistics = jax.vmap(chain)(jax.random.split(quick_key(seed), len(starts)), starts)
    return points, statistics, chains.record_of(points, energies, statistics)
