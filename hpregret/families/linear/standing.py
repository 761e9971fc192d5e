"""A group as it stands between two of its rounds, which is all that it takes to run it on from there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpregret.families.linear import recursions
from hpregret.families.linear.pace import Pace
from hpregret.families.linear.regressions import Regression, Statistics
from hpregret.families.linear.regressors import Regressors
from hpregret.sequences.arrays import padded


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
    # For each head of the cohort.
    statistics: list[Statistics]
    pace: Pace = Pace()

    def run_on(self, members: Sequence[tuple[Regressors, int, int]], steps: int, rng: np.random.Generator) -> Laws:
        """Each member comes with the number of its head, and how many laws to draw from its posterior."""
        if not self.unit:
            sure = np.full((steps, sum(count for *_, count in members)), self.origin)
            return Laws(sure, 0 * sure, sure, np.zeros(sure.shape[1], bool))
        start, length, laws = self.place - self.missed, self.missed + steps, []
        for regressors, head, count in members:
            coefficients, sigma = Regression.of(regressors, self.statistics[head]).draw(count, rng)
            drive, feedback = recursions.drives(regressors, coefficients, self.window, start, length)
            half = rng.standard_normal((length, -(-count // 2)))
            noise = sigma * np.hstack([half, -half])[:, :count]
            laws.append((drive, padded(feedback, min(length - 1, len(self.window))), noise, sigma))
        drive, feedback, noise, sigma = (np.concatenate(arrays, axis=-1) for arrays in zip(*laws, strict=True))
        *found, is_explosive = recursions.run_on(drive, feedback, noise)
        means, variances, paths = (x[self.missed :] for x in found)
        deviations = self.unit * sigma * np.sqrt(variances)
        return Laws(self.origin + self.unit * means, deviations, self.origin + self.unit * paths, is_explosive)
