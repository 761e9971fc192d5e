"""Running an autoregression on past its last outcome: through a gap, or several steps ahead."""

import numpy as np

from hpregret.regression.regressions import Regression
from hpregret.regression.regressors import Regressors
from hpregret.regression.series import LARGEST

# A law is explosive if a shock grows faster than this many times the rounds since it. A trend's is 1 times.
_FASTEST_GROWTH = 10


def _known_part(regressors: Regressors, window: np.ndarray, place: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Each step's regressors and base, with the outcomes still to come taken as 0."""
    line = np.concatenate([np.zeros(steps - 1), window[: regressors.reach]])
    windows = line[np.arange(steps)[::-1, None] + np.arange(regressors.reach)]
    return regressors.at(place + np.arange(steps), windows), windows @ regressors.base


def _is_explosive(responses: np.ndarray) -> np.ndarray:
    """Whether it has shown by each step (axis 0)."""
    limits = _FASTEST_GROWTH * np.arange(1, len(responses) + 1)
    return np.logical_or.accumulate(~(abs(responses.T) <= limits).T, axis=0)


def through_gap(
    regressors: Regressors, posterior: Regression, window: np.ndarray, place: int, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each step's location and scale. The coefficients' uncertainty is carried to first order."""
    from scipy.signal import lfilter

    known, base = _known_part(regressors, window, place, steps)
    feedback = np.append(1, -regressors.recursion(posterior.mean))
    with np.errstate(all="ignore"):
        means, responses = lfilter([1], feedback, [base + known @ posterior.mean, np.arange(steps) == 0])
        line = np.concatenate([means[-2::-1], window[: regressors.reach]])
        path = regressors.at(place + np.arange(steps), line[np.arange(steps)[::-1, None] + np.arange(regressors.reach)])
        slopes = lfilter([1], feedback, path, axis=0) @ posterior.spread.T
        scales = np.sqrt(posterior.squares / posterior.df * (np.cumsum(responses**2) + (slopes**2).sum(axis=1)))
    # Such a member is left with its vast spread, about the last outcome.
    return np.where(_is_explosive(responses), window[0], means), np.fmin(scales, LARGEST)


def drives(
    regressors: Regressors, coefficients: np.ndarray, window: np.ndarray, place: int, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """With a column for each law: what the known past adds to each step, and the weights of the steps before it."""
    known, base = _known_part(regressors, window, place, steps)
    return base[:, None] + known @ coefficients.T, regressors.recursion(coefficients)[:, : steps - 1].T


def run_on(drive: np.ndarray, feedback: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each step and law: the mean, the variance over the noise's, and a path. Also, which laws are explosive."""
    found = np.stack([drive, np.zeros_like(drive), drive + noise], axis=1)
    found[0, 1] = 1
    for step in range(1, len(found)):
        count = min(step, len(feedback))
        found[step] += np.einsum("jn,jkn->kn", feedback[:count], found[step - 1 :: -1][:count])
        found[step].clip(-LARGEST, LARGEST, out=found[step])
    means, responses, paths = found.swapaxes(0, 1)
    return means, np.cumsum(responses**2, axis=0), paths, _is_explosive(responses)[-1]
