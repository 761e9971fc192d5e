"""A model's log-likelihood on fixed data, evaluated at many points at once, and along its coordinates."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr, ndtri

from hpregret import devices
from hpregret.adapter.program import Program, weighted_sum
from hpregret.sequences.arrays import Arrays, next_size, padded

# Searches that share each call to the device.
STARTS = 8
_KNOTS = np.linspace(-2.75, 2.75, 23)
# This share of a line's values is spread this much wider than the prior, since the maximum ignores the prior.
_WIDE_SHARE, _WIDENING = 1 / 8, 3


class Landscape:
    """Points are unconstrained. A log-likelihood that is NaN counts as −∞."""

    def __init__(self, program: Program, data: Arrays, weights: np.ndarray, rng: np.random.Generator) -> None:
        self.program, self.rng, self.rounds = program, rng, len(weights)
        with jax.enable_x64(True):
            self._inputs = jax.device_put((data, weights))
        self.draws = program.draw(1024, rng)
        self._quantiles = np.quantile(self.draws, ndtr(_KNOTS), axis=0)
        self.scale = np.clip((self._quantiles[15] - self._quantiles[7]) / 2, 1e-8, None)
        self._batch = min(next_size((2**24 if devices.is_wide() else 2**16) // self.rounds, 32), 2**13)
        # Rounds × points so far.
        self.work = 0

    def log_likelihoods(self, points: np.ndarray) -> np.ndarray:
        flat, size = points.reshape(-1, points.shape[-1]), self._batch
        self.work += len(flat) * self.rounds
        evaluate = self.program.compiled(_log_likelihoods)
        found = [evaluate(padded(flat[n : n + size], size, flat[n]), *self._inputs) for n in range(0, len(flat), size)]
        return _or_lowest(np.concatenate(found)[: len(flat)]).reshape(points.shape[:-1])

    def gradients(self, points: np.ndarray, wanted: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Log-likelihoods and gradients, of the `wanted` rows only."""
        rows = np.arange(len(points)) if wanted is None else np.flatnonzero(wanted)
        log_likelihoods, gradients = np.full(len(points), -np.inf), np.zeros_like(points)
        for some in np.split(rows, range(STARTS, len(rows), STARTS)):
            (log_likelihoods[some], _), gradients[some] = self._with_gradients(points[some])
        return _or_lowest(log_likelihoods), np.where(abs(gradients) < 1e100, gradients, 0)

    def peak_densities(self, points: np.ndarray) -> np.ndarray:
        """The highest log density of any one round, for a few points."""
        return self._with_gradients(points)[0][1]

    def _with_gradients(self, points: np.ndarray) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        self.work += 3 * STARTS * self.rounds
        found = self.program.compiled(_gradients)(padded(points, STARTS, points[0]), *self._inputs)
        return jax.tree.map(lambda array: np.asarray(array)[: len(points)], found)

    def prior_values(self, coordinate: int, lines: int, count: int) -> np.ndarray:
        """For each line, increasing values of one coordinate: a draw from each of many equal slices of its prior."""
        wide = max(int(count * _WIDE_SHARE), 2)
        usual, spread = (ndtri((np.arange(n) + self.rng.random((lines, n))) / n) for n in (count - wide, wide))
        scores, knots = np.sort(np.concatenate([usual, _WIDENING * spread], axis=1)), self._quantiles[:, coordinate]
        beyond = np.minimum(scores - _KNOTS[0], 0) * (knots[4] - knots[0])
        beyond += np.maximum(scores - _KNOTS[-1], 0) * (knots[-1] - knots[-5])
        return np.interp(scores, _KNOTS, knots) + beyond

    def along(self, points: np.ndarray, coordinate: int, values: np.ndarray) -> np.ndarray:
        """The log-likelihood of each point with one coordinate replaced by each of its row of values."""
        log_likelihoods, step = [], max(2**20 // points.size, 1)
        for start in range(0, values.shape[1], step):
            some = values[:, start : start + step]
            moved = np.repeat(points[:, None], some.shape[1], axis=1)
            moved[..., coordinate] = some
            log_likelihoods.append(self.log_likelihoods(moved))
        return np.concatenate(log_likelihoods, axis=1)


def _or_lowest(log_likelihoods: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(log_likelihoods), -np.inf, log_likelihoods)


def _log_likelihood(
    program: Program, point: jax.Array, data: Arrays, weights: jax.Array
) -> tuple[jax.Array, jax.Array]:
    terms = program.conditionals(program.prior(point).parameters, data)[0]
    return weighted_sum(weights, terms), jnp.max(jnp.where(weights > 0, terms, -jnp.inf))


def _log_likelihoods(program: Program, points: jax.Array, data: Arrays, weights: jax.Array) -> jax.Array:
    return jax.vmap(lambda point: _log_likelihood(program, point, data, weights)[0])(points)


def _gradients(
    program: Program, points: jax.Array, data: Arrays, weights: jax.Array
) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
    return jax.vmap(jax.value_and_grad(lambda point: _log_likelihood(program, point, data, weights), has_aux=True))(
        points
    )
