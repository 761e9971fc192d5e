"""L-BFGS from many starts at once, so that each call to the device serves them all."""

# SciPy's takes one start at a time. It reached the same maxima of four models in 1.5 to 4.4 times the CPU time.

from collections.abc import Callable

import numpy as np

_MEMORY = 12
_MOST_STEPS = 400
# A search stops once this many steps together have gained less than this many nats.
_PATIENCE, _LEAST_GAIN = 8, 2e-4


def ascend(
    evaluate: Callable[..., tuple[np.ndarray, np.ndarray]], points: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best point that each row reaches, and its log-likelihood. `evaluate` gives those and their gradients."""
    count, points = len(points), points.copy()
    log_likelihoods, gradients = evaluate(points)
    gradients = gradients * scale
    steps, changes = np.zeros((2, _MEMORY, *points.shape))
    length, recent = np.ones(count), np.full((_PATIENCE, count), -np.inf)
    active = np.isfinite(log_likelihoods)
    for _ in range(_MOST_STEPS):
        direction = _direction(gradients, steps, changes)
        promised = length * _dot(direction, gradients)
        active &= (promised > 1e-8) & ~(log_likelihoods < recent[0] + _LEAST_GAIN)
        if not active.any():
            break
        # Far out, a link function saturates and the way back is flat.
        step = direction * np.minimum(length, 4 / np.maximum(abs(direction).max(axis=1), 1e-300))[:, None]
        trial = points + step * scale * active[:, None]
        new_log_likelihoods, new_gradients = evaluate(trial, active)
        took = active & (new_log_likelihoods >= log_likelihoods + 1e-4 * _dot(step, gradients))
        change = gradients - new_gradients * scale
        curved = took & (_dot(step, change) > 1e-10 * np.sqrt(_dot(step, step) * _dot(change, change)))
        for memory, latest in ((steps, step), (changes, change)):
            memory[:, curved] = np.concatenate([memory[1:, curved], latest[None, curved]])
        recent[:, took] = np.concatenate([recent[1:, took], log_likelihoods[None, took]])
        used = np.sqrt(_dot(step, step) / np.maximum(_dot(direction, direction), 1e-300))
        length = np.select([curved, took], [1, 4 * used], used / 4)
        points[took], log_likelihoods[took], gradients[took] = (
            trial[took],
            new_log_likelihoods[took],
            (new_gradients * scale)[took],
        )
    return points, log_likelihoods


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...d,...d->...", a, b)


def _direction(gradients: np.ndarray, steps: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The two-loop recursion (Nocedal 1980). Empty places in the memory are zero, and do nothing."""
    curvatures = _dot(steps, changes)
    inverses = np.divide(1, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
    direction, shares = gradients.copy(), np.zeros_like(curvatures)
    filled = np.flatnonzero(inverses.any(axis=1))
    for n in filled[::-1]:
        shares[n] = inverses[n] * _dot(steps[n], direction)
        direction -= shares[n, :, None] * changes[n]
    first_step = 0.5 / np.maximum(np.sqrt(_dot(gradients, gradients)), 1e-3)
    direction *= np.divide(curvatures[-1], _dot(changes[-1], changes[-1]), out=first_step, where=inverses[-1] > 0)[
        :, None
    ]
    for n in filled:
        direction += (shares[n] - inverses[n] * _dot(changes[n], direction))[:, None] * steps[n]
    return direction
