"""Forecasts of several steps from each of some cutoffs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpregret.forecasts.base import Forecast


class Prospect(NamedTuple):
    # A row for each step of the first cutoff, then of the second, and so on.
    forecast: Forecast
    # Joint draws of coded outcomes, of shape (cutoffs, steps, draws, ...). There may be none if none were wanted.
    paths: np.ndarray
    # The rows that have no forecast because too many paths overflowed, or left the model's constraints.
    is_lost: np.ndarray

    @classmethod
    def of(cls, forecast: Forecast, paths: np.ndarray) -> "Prospect":
        return cls(forecast, paths, np.zeros(len(forecast), bool))

    @classmethod
    def joined(cls, prospects: Sequence["Prospect"]) -> "Prospect":
        if len(prospects) == 1:
            return prospects[0]
        forecasts, paths, lost = zip(*prospects, strict=True)
        draws = min(own.shape[2] for own in paths)
        return cls(
            forecasts[0].joined(forecasts), np.concatenate([own[:, :, :draws] for own in paths]), np.concatenate(lost)
        )

    @classmethod
    def mix(cls, prospects: Sequence["Prospect"], weights: np.ndarray, seeds: np.ndarray) -> "Prospect":
        """With weights of shape (cutoffs, prospects). Each path is one member's throughout."""
        forecasts, every, lost = zip(*prospects, strict=True)
        steps, draws = every[0].shape[1], min(paths.shape[2] for paths in every)
        members = evenly_chosen(weights, draws, seeds).reshape(len(weights), 1, draws, *[1] * (every[0].ndim - 3))
        paths = every[0][:, :, :draws]
        for member, own in enumerate(every[1:], start=1):
            paths = np.where(members == member, own[:, :, :draws], paths)
        return cls(forecasts[0].mix(forecasts, np.repeat(weights, steps, axis=0)), paths, np.any(lost, axis=0))


def evenly_chosen(weights: np.ndarray, count: int, seeds: np.ndarray) -> np.ndarray:
    """For each row of weights, choices in a random order, whose shares follow the weights closely."""
    rngs = map(np.random.default_rng, seeds)
    places = np.stack([(rng.permutation(count) + rng.random()) / count for rng in rngs])
    return (places[..., None] >= np.cumsum(weights, axis=1)[:, None, :-1]).sum(axis=2)
