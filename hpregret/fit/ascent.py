"""L-BFGS from many starts at once, so that each call to the device serves them all."""

from collections.abc import Callable

import numpy as np

_MEMORY = 12
_MOST_STEPS = 400
# A climber stops once this many steps together have gained less than this many nats.
_PATIENCE, _LEAST_GAIN = 8, 2e-4


def climb(evaluate: Callable, points: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The highest point that each row reaches, and its height. `evaluate` gives rows' heights and slopes."""
    count, points = len(points), points.copy()
    heights, gradients = evaluate(points)
    gradients = gradients * scale
    moves, bends = np.zeros((2, _MEMORY, *points.shape))
    length, recent = np.ones(count), np.full((_PATIENCE, count), -np.inf)
    active = np.isfinite(heights)
    for _ in range(_MOST_STEPS):
        direction = _direction(gradients, moves, bends)
        promised = length * _dot(direction, gradients)
        active &= (promised > 1e-8) & ~(heights < recent[0] + _LEAST_GAIN)
        if not active.any():
            break
        # Far out, a link function saturates and the way back is flat.
        move = direction * np.minimum(length, 4 / np.maximum(abs(direction).max(axis=1), 1e-300))[:, None]
        trial = points + move * scale * active[:, None]
        new_heights, new_gradients = evaluate(trial, active)
        took = active & (new_heights >= heights + 1e-4 * _dot(move, gradients))
        bend = gradients - new_gradients * scale
        curved = took & (_dot(move, bend) > 1e-10 * np.sqrt(_dot(move, move) * _dot(bend, bend)))
        for memory, latest in ((moves, move), (bends, bend)):
            memory[:, curved] = np.concatenate([memory[1:, curved], latest[None, curved]])
        recent[:, took] = np.concatenate([recent[1:, took], heights[None, took]])
        used = np.sqrt(_dot(move, move) / np.maximum(_dot(direction, direction), 1e-300))
        length = np.select([curved, took], [1, 4 * used], used / 4)
        points[took], heights[took], gradients[took] = trial[took], new_heights[took], (new_gradients * scale)[took]
    return points, heights


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...d,...d->...", a, b)


def _direction(gradients: np.ndarray, moves: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """The two-loop recursion (Nocedal 1980). Empty places in the memory are zero, and do nothing."""
    curvatures = _dot(moves, bends)
    inverses = np.divide(1, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
    direction, shares = gradients.copy(), np.zeros_like(curvatures)
    filled = np.flatnonzero(inverses.any(axis=1))
    for n in filled[::-1]:
        shares[n] = inverses[n] * _dot(moves[n], direction)
        direction -= shares[n, :, None] * bends[n]
    first_step = 0.5 / np.maximum(np.sqrt(_dot(gradients, gradients)), 1e-3)
    direction *= np.divide(curvatures[-1], _dot(bends[-1], bends[-1]), out=first_step, where=inverses[-1] > 0)[:, None]
    for n in filled:
        direction += (shares[n] - inverses[n] * _dot(bends[n], direction))[:, None] * moves[n]
    return direction
