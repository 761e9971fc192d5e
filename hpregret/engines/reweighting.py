"""The loop that SMC and NUTS share: reweight the particles, and refresh them when the weights wear out."""

import copy
from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from hpregret.engines.contract import Forecaster, Posterior, check_dimension
from hpregret.sequences.arrays import Arrays, Tape, prefixed, under
from hpregret.targets.program import Program
from hpregret.targets.target import History, Target


class Reweighting(Forecaster):
    """A round is forecast with the particles and weights held before it. A refresh serves later rounds."""

    def __init__(self, target: Target, count: int, seed: int, learning_rate: float, threshold: float) -> None:
        check_dimension(target.program.dimension)
        self.target, self.count, self.seed = target, count, seed
        self.learning_rate, self.threshold = learning_rate, threshold
        self.block = max(target.width(count, target.horizon or 1), 16)
        self.records = Tape()
        self.particles = target.program.draw(count, np.random.default_rng([seed, 0]))
        self.log_weights = np.full(count, -np.log(count))
        self.step_size = 0.5
        # The sum of the log scores, and the same sum by the refresh's own estimate where it has one.
        self.log_evidence = np.zeros(2)

    @abstractmethod
    def refresh(self, history: History, increments: np.ndarray | None, rng: np.random.Generator) -> dict[str, float]:
        """Make the particles equally weighted draws from the posterior given `history`, and say how it went.

        The weights have yet to take in the latest round, whose weighted log-likelihoods are `increments`.
        With None, the particles are forward draws from the prior, and have taken in nothing.
        """

    def advance(self, rounds: Any) -> Any:
        start = self.target.length
        self.target.append(rounds)
        self._take_in_side_terms(start)
        summaries, alone = [], self.target.length == start + 1
        while start < self.target.length:
            summaries.append(self._advance_to_refresh(start, alone))
            start += len(next(iter(summaries[-1].values())))
        return self.target.forecast(summaries)

    def peek(self, rounds: Any) -> Any:
        start = self.target.length
        with self.target.looking_at(rounds):
            self._take_in_side_terms(start)
            reading = self.target.read(self.particles, start, start + 1, alone=self.target.horizon is None)
        return self.target.forecast([self.target.summarise(reading, _normalised(self.log_weights[None])[0])])

    def _advance_to_refresh(self, start: int, alone: bool) -> Arrays:
        """One evaluation gives the weights before every later round, as far as the next refresh."""
        reading = self.target.read(self.particles, start, self.target.length, alone and self.target.horizon is None)
        increments = self.learning_rate * np.where(np.isnan(reading.log_likelihoods), -np.inf, reading.log_likelihoods)
        log_weights = np.cumsum(np.concatenate([self.log_weights[None], increments]), axis=0)
        weights, log_totals = _normalised(log_weights)
        sizes = 1 / np.einsum("tn,tn->t", weights[1:], weights[1:])
        due = np.flatnonzero(reading.learned & ~(sizes > self.threshold * self.count))
        count = int(due[0]) + 1 if len(due) else len(increments)
        summary = self.target.summarise(reading, weights[:count])

        last = count - 1 if len(due) else count
        self.log_weights = log_weights[last] - log_totals[last]
        self.log_evidence += log_totals[[count, last]]
        if len(due):
            self._refresh_after(start + count, increments[last], np.nan_to_num(sizes[last]))
        return summary

    def _take_in_side_terms(self, start: int) -> None:
        if start == 0 and self.target.program.has_side and not self.records.length:
            history = self.target.history(1, among=np.zeros(1, bool))
            self._record(self.refresh(history, None, self._rng()), -1, self.count)
            self.log_evidence[:] = 0

    def _refresh_after(self, stop: int, increments: np.ndarray, size: float) -> None:
        history, rng = self._history(stop), self._rng()
        if size > 0:
            record = self.refresh(history, increments, rng)
        else:
            # No particle allows this outcome, but some parameter may.
            self.particles = self.target.program.draw(self.count, rng)
            self.log_weights = np.full(self.count, -np.log(self.count))
            self.log_evidence[1] = 0
            try:
                record = self.refresh(history, None, rng)
            except NoSupportError:
                raise ValueError(
                    f"The outcome at position {stop - 1} has probability zero under every parameter tried."
                ) from None
        self._record(record, stop - 1, size)

    def _history(self, stop: int) -> History:
        history = self.target.history(stop)
        history.weights[:-1] *= self.learning_rate
        return history

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.records.length + 1])

    def _record(self, record: dict[str, float], position: int, size: float) -> None:
        self.log_weights = np.full(self.count, -np.log(self.count))
        record = {"position": position, "ess_before": float(size)} | record
        self.records.append({name: np.array([value]) for name, value in record.items()})

    def refreshes(self) -> pd.DataFrame:
        return pd.DataFrame(self.records.rows(), copy=True)

    def posterior(self, rng: np.random.Generator) -> Posterior:
        fresh = copy.deepcopy(self)
        # The latest round is in the weights already, so it adds nothing.
        fresh.refresh(fresh._history(fresh.target.length), np.zeros(self.count), rng)
        return fresh.draws().completed(self.target)

    @abstractmethod
    def draws(self) -> Posterior:
        """The particles just after a refresh."""

    def points(self, program: Program) -> list[np.ndarray]:
        likely = self.particles[resample(self.log_weights, 256, np.random.default_rng(0))]
        return program.points_like(self.target.program, likely)

    def state(self) -> Arrays:
        own = {name: np.asarray(getattr(self, name)) for name in _SAVED}
        return own | prefixed("target", self.target.state()) | prefixed("records", self.records.rows())

    def restore(self, state: Arrays) -> None:
        self.particles, self.log_weights, step_size, self.log_evidence = (state[name] for name in _SAVED)
        self.step_size = float(step_size)
        self.target.restore(under("target", state))
        self.records = Tape(under("records", state))


_SAVED = ("particles", "log_weights", "step_size", "log_evidence")


class NoSupportError(ValueError):
    def __init__(self) -> None:
        super().__init__("The model's density is zero or NaN at every draw from its prior.")


def _normalised(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weights and its log total. A row with no weight at all gives NaN and -inf."""
    peaks = log_weights.max(axis=1)
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_weights - peaks[:, None])
    totals = weights.sum(axis=1)
    return weights / totals[:, None], np.where(np.isneginf(peaks), peaks, peaks + np.log(totals))


def effective_size(log_weights: np.ndarray) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return weights.sum() ** 2 / (weights @ weights)


def resample(log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling."""
    if not np.isfinite(log_weights.max()):
        raise NoSupportError
    totals = np.cumsum(np.exp(log_weights - logsumexp(log_weights)))
    return np.searchsorted(totals, (rng.random() + np.arange(count)) / count * totals[-1], side="right")


def spread(points: np.ndarray) -> np.ndarray:
    """A square root of the points' covariance; a vector of scales where there are too few to estimate it."""
    count, dimension = points.shape
    scales = np.maximum(points.std(axis=0), 1e-12 * (1 + abs(points).max(axis=0)))
    if 8 * dimension > count or dimension < 2:
        return scales
    standard = (points - points.mean(axis=0)) / scales
    return scales[:, None] * np.linalg.cholesky(standard.T @ standard / count + 1e-9 * np.eye(dimension))


def stretched(factor: Any, vectors: Any) -> Any:
    """Multiply vectors (last axis) by a matrix, or by a diagonal one given as a vector."""
    return vectors * factor if factor.ndim == 1 else vectors @ factor.T
