"""What a backtest's table says of each forecast."""

import numpy as np

from hpregret.forecasts import MixtureDensity, Table
from hpregret.forecasts.crps import crps, crps_of_draws
from hpregret.forecasts.vectors import VectorMixture
from hpregret.losses import Log, Loss
from hpregret.online.conformal import ends_of, quantiles_of_sorted
from hpregret.online.cutoffs import Piece
from hpregret.online.run import played
from hpregret.sequences.arrays import Arrays, under


def columns_of(piece: Piece, outcomes: np.ndarray, uniforms: np.ndarray, loss: Loss, level: float) -> Arrays:
    """Those about numbers have an axis of components. `uniforms` place each outcome within its step of the CDF."""
    forecast = piece.forecast.in_numpy() if isinstance(piece.forecast, MixtureDensity) else piece.forecast
    record = played(forecast, loss, outcomes)
    columns = {"log_score": record["log_scores"]}
    if isinstance(forecast, Table) or not isinstance(loss, Log):
        actions = loss.actions_of(under("decision", record), forecast)
        columns |= {"loss": record["losses"]} | ({} if actions is None or actions.ndim > 1 else {"action": actions})
    if isinstance(forecast, Table):
        return columns | {"probabilities": forecast.probabilities}
    assert isinstance(forecast, MixtureDensity)
    parts = forecast.components() if isinstance(forecast, VectorMixture) else [forecast]
    draws = None if piece.draws is None else piece.draws.reshape(*piece.draws.shape[:2], -1)
    each = [
        _of_numbers(
            own, None if draws is None else draws[..., k], outcomes.reshape(len(own), -1)[:, k], uniforms, level
        )
        for k, own in enumerate(parts)
    ]
    return columns | {name: np.stack([own[name] for own in each], axis=1) for name in each[0]}


def _of_numbers(
    forecast: MixtureDensity, draws: np.ndarray | None, y: np.ndarray, uniforms: np.ndarray, level: float
) -> Arrays:
    levels, mean = np.insert(ends_of(level), 1, 0.5), forecast.mean()
    if draws is None:
        # As a run keeps it, so that the first step is the run's own.
        forecast = forecast.with_arrays(forecast.arrays())
        quantiles, (below, up_to) = forecast.quantiles(levels), forecast.chances_around(y)
        usual = quantiles if np.isclose(level, 0.9) else forecast.quantiles(np.array([0.05, 0.5, 0.95]))
        score = crps(forecast, y, usual)
    else:
        draws, count = np.sort(draws), draws.shape[1]
        quantiles, score = quantiles_of_sorted(draws, levels), crps_of_draws(draws, y)
        below = np.count_nonzero(draws < y[:, None], axis=1) / (count + 1)
        up_to = (np.count_nonzero(draws <= y[:, None], axis=1) + 1) / (count + 1)
        if not forecast.space.whole:
            quantiles[:, 1] = (draws[:, (count - 1) // 2] + draws[:, count // 2]) / 2
    pit = np.where(np.isnan(y), np.nan, below + uniforms * (up_to - below))
    return {
        "mean": mean,
        "median": quantiles[:, 1],
        "low": quantiles[:, 0],
        "high": quantiles[:, 2],
        "crps": score,
        "pit": pit,
        "whole": np.broadcast_to(forecast.support.whole, len(y)),
        "floor": np.broadcast_to(forecast.support.low, len(y)),
    }
