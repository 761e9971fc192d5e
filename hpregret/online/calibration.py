"""A stream's conformal thresholds. It keeps its past forecasts' nonconformity scores once they are wanted."""

from collections.abc import Callable, Iterator

import numpy as np

from hpregret.engines import Forecaster
from hpregret.forecasts import Forecast
from hpregret.grouping import NONE, linked, previous_rounds
from hpregret.online.conformal import Thresholds, nonconformity_of, thresholds_of
from hpregret.online.cutoffs import DRAWS, Schedule, rounds_seen
from hpregret.sequences.arrays import Arrays, padded
from hpregret.sequences.keys import GOLDEN, scramble
from hpregret.sequences.leaks import refuse_lags_within
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Space

_ROUNDS_AT_ONCE = 2**14
# Looking ahead from every round of a large table would take many times as long as forecasting it.
_MOST_CUTOFFS = 5000


class Calibration:
    def __init__(self) -> None:
        # By level: for each round and step, the score under the forecast that was made that many steps before it.
        self.nonconformity: Arrays = {}
        # The thresholds that were last worked out, by level, rounds and steps. Every group's forecast uses them.
        self._worked_out: dict[tuple[float, int, int], list[Thresholds]] = {}

    def thresholds(
        self,
        rounds: Rounds,
        space: Space,
        recorded: Callable[[slice], tuple[Forecast, np.ndarray]],
        afresh: Callable[[], Forecaster],
        level: float,
        steps: int,
        cutoffs: np.ndarray,
        since: int,
    ) -> np.ndarray:
        """For each cutoff, a row for each step. `recorded` gives rounds' own forecasts and their log scores.

        The rounds before `since` were learned in one fit, so nothing was forecast from among them.
        """
        shape, key = rounds.outcomes.shape[1:], (level, len(rounds), steps)
        if key not in self._worked_out:
            refuse_lags_within(steps, rounds, space)
            known = self.nonconformity.get(repr(level))
            if known is None or known.shape[1] < steps:
                known = np.zeros((0, steps, *shape))
            earlier = linked(previous := previous_rounds(rounds.groups), previous, known.shape[1])
            is_used = _is_sampled(len(rounds)) & (rounds_seen(rounds) >= since)
            earlier[:, 1:][~is_used[earlier[:, 1:]]] = NONE
            if len(known) < len(rounds):
                known = self.nonconformity[repr(level)] = _extended(
                    known, rounds, earlier, recorded, afresh, level, since > 0
                )
            self._worked_out = {own: x for own, x in self._worked_out.items() if own[1] == len(rounds)}
            self._worked_out[key] = list(_each(known, earlier[:, :steps], rounds, level))
        cutoffs = cutoffs if rounds.with_next is None else rounds.sections()[1][cutoffs] - 1
        return np.stack([own.at(cutoffs) for own in self._worked_out[key]], axis=1).reshape(-1, steps, *shape)


def _is_sampled(count: int) -> np.ndarray:
    """The cutoffs that later steps are calibrated on. Those of a longer sequence are among those of its beginning."""
    return scramble((np.arange(count, dtype=np.uint64) + 1) * GOLDEN) / 2.0**64 <= _MOST_CUTOFFS / count


def _each(scores: np.ndarray, earlier: np.ndarray, rounds: Rounds, level: float) -> Iterator[Thresholds]:
    learned, are_labels = rounds_seen(rounds) - 1, rounds.outcomes.dtype.kind == "i"
    for step, *component in np.ndindex(earlier.shape[1], *scores.shape[2:]):
        targets = np.flatnonzero(earlier[:, step] != NONE)
        yield thresholds_of(
            learned[earlier[targets, step]], targets, scores[targets, step, *component], level, are_labels
        )


def _extended(
    known: np.ndarray,
    rounds: Rounds,
    earlier: np.ndarray,
    recorded: Callable[[slice], tuple[Forecast, np.ndarray]],
    afresh: Callable[[], Forecaster],
    level: float,
    absorbs: bool,
) -> np.ndarray:
    """Later steps were never forecast at the time, so the rounds are learned again to see what they would have been."""
    scores, steps = padded(known, len(rounds), np.nan), known.shape[1]

    def scores_at(targets: np.ndarray, forecast: Forecast, draws: np.ndarray | None, logs: np.ndarray) -> np.ndarray:
        found = nonconformity_of(forecast, draws, rounds.outcomes[targets], level)
        return np.where(np.isnan(logs), np.nan, found.T).T

    for start in range(len(known), len(rounds), _ROUNDS_AT_ONCE):
        forecast, log_scores = recorded(slice(start, min(start + _ROUNDS_AT_ONCE, len(rounds))))
        targets = start + np.arange(len(log_scores))
        scores[targets, 0] = scores_at(targets, forecast, None, log_scores)
    schedule = Schedule(rounds, np.setdiff1d(earlier[len(known) :, 1:], [NONE]), steps, absorbs)
    pieces = schedule.pieces(afresh(), DRAWS, 0)
    for cutoffs, later, forecast, draws in (piece for piece in pieces if piece.steps[0]):
        targets = schedule.targets[cutoffs, later]
        scores[targets, later] = scores_at(targets, forecast, draws, forecast.log_density(rounds.outcomes[targets]))
    return scores
