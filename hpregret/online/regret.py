"""What a learner loses to a true law, as studies and estimates of regret both measure it."""

import numpy as np

from hpregret.forecasts import Forecast
from hpregret.losses import Loss
from hpregret.online.run import played
from hpregret.sequences.arrays import Arrays

MEANINGS = {
    "regret": "average regret per round",
    "tv": "average total variation from the truth, (7)",
    "kl": "average KL divergence from the truth, (10)",
    "log_ratio": "log P - log Q of the sequence so far",
}


def regret_by_round(
    truth: Forecast, ours: Arrays, distances: tuple[np.ndarray, np.ndarray], loss: Loss, outcomes: np.ndarray
) -> np.ndarray:
    """A row for each of the `MEANINGS`. `ours` is what the learner `played`."""
    oracle = played(truth, loss, outcomes)
    return np.stack([ours["losses"] - oracle["losses"], *distances, oracle["log_scores"] - ours["log_scores"]])


def spaced_times(horizon: int) -> np.ndarray:
    """About a hundred numbers of rounds, evenly spaced in their logs, with the powers of ten and the last."""
    spaced = np.geomspace(1, horizon, 100).round()
    return np.unique([*spaced, *10 ** np.arange(len(str(horizon))), horizon]).astype(np.int64)
