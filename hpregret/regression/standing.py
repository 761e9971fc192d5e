"""A group as it stands between two of its rounds, which is all that it takes to run it on from there."""

from typing import NamedTuple

import numpy as np

from hpregret.regression import recursions
from hpregret.regression.regressions import Regression, Statistics
from hpregret.regression.regressors import Regressors


class Laws(NamedTuple):
    """Some laws run on from a series' end, with a row a step and a column a law."""

    means: np.ndarray
    deviations: np.ndarray
    paths: np.ndarray
    is_explosive: np.ndarray


class Standing(NamedTuple):
    """Until a series has units its `unit` is 0, and its `origin` is the value that it is sure of, or NaN."""

    origin: float
    unit: float
    # The next round's place; how many rounds before it are missing; and in units, the window before those.
    place: int
    missed: int
    window: np.ndarray
    statistics: Statistics

    def run_on(self, regressors: Regressors, count: int, steps: int, rng: np.random.Generator) -> Laws:
        """With so many laws drawn from the posterior."""
        if not self.unit:
            sure = np.full((steps, count), self.origin)
            return Laws(sure, 0 * sure, sure, np.zeros(count, bool))
        start, length = self.place - self.missed, self.missed + steps
        coefficients, sigma = Regression.of(regressors, self.statistics).draw(count, rng)
        drive, feedback = recursions.drives(regressors, coefficients, self.window, start, length)
        half = rng.standard_normal((length, -(-count // 2)))
        *found, is_explosive = recursions.run_on(drive, feedback, sigma * np.hstack([half, -half])[:, :count])
        means, variances, paths = (x[self.missed :] for x in found)
        deviations = self.unit * sigma * np.sqrt(variances)
        return Laws(self.origin + self.unit * means, deviations, self.origin + self.unit * paths, is_explosive)
