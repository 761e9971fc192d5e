"""Joint draws of a series' next outcomes. Each path is one member's: its forecasts, plus its errors' own process."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaincinv, ndtr, pdtr

from hpregret.forecasts.prospects import evenly_chosen
from hpregret.forecasts.quantities import from_logs
from hpregret.numeric import counts
from hpregret.numeric.ensemble import Ensemble, Readout, State
from hpregret.numeric.smoothing import MOVING, Belief, Filters
from hpregret.numeric.summaries import top_of

# Gives standard Normal draws with a column a path, for a number of rows. Other groups' may be correlated with them.
Normals = Callable[[int], np.ndarray]
# Beyond this rate, the approximate quantile of a Poisson is hardly ever off by one.
_LARGEST_EXACT = 1e5


def paths_of(
    ensemble: Ensemble, state: State, ahead: Readout, draws: int, normals: Normals, rng: np.random.Generator
) -> np.ndarray:
    """(steps, draws), from the readouts of as many missing rounds."""
    summary, steps, smoothers = ahead.summary, len(ahead.loc), len(ensemble.members)
    if np.isnan(weights := ahead.weights.min(axis=0)).any():
        return np.full((steps, draws), np.nan)
    chosen = evenly_chosen(weights[None] / weights.sum(), draws, rng.integers(2**62, size=1))[0]
    errors, starts = normals(steps), normals(max(bank.size for bank in ensemble.banks))
    paths, are_counts = np.zeros((steps, draws)), chosen >= smoothers
    for number, (bank, span) in enumerate(zip(ensemble.banks, ensemble.spans, strict=True)):
        if (own := (span.start <= chosen) & (chosen < span.stop)).any():
            given = state.beliefs[number], ahead.regressors[number], ahead.growth, chosen[own] - span.start
            paths[:, own] = _deviations(bank, *given, starts[: bank.size, own], errors[:, own])

    members, unit = chosen[~are_counts], state.history.unit or 1.0
    df = ahead.df[0, members]
    values = (
        paths[:, ~are_counts] * np.sqrt(ahead.variance[0, members] * df / rng.chisquare(df)) + ahead.loc[:, members]
    )
    logs = from_logs(values + np.log(unit), top_of(summary)[:, None]) * _not_zero(state, values.shape, rng)
    values = np.where(ensemble.is_log[members], logs, unit * values)
    shocks = summary.loc[:, 2:3] + summary.scale[:, 2:3] * rng.standard_t(2, values.shape)
    paths[:, ~are_counts] = np.where(
        rng.random(values.shape) * (1 - summary.weights[:, 3:]) < summary.weights[:, 2:3], shocks, values
    )
    paths[:, are_counts] = _counts(state.rates, chosen[are_counts] - smoothers, errors[:, are_counts], rng)
    paths = paths.round() if summary.is_whole[0] else paths
    return paths.clip(min=0) + 0.0 if summary.has_floor[0] else paths


def _deviations(
    bank: Filters,
    belief: Belief,
    regressors: np.ndarray,
    growth: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    errors: np.ndarray,
) -> np.ndarray:
    """From each path's member's forecast, over σ."""
    used, places = np.unique(members, return_inverse=True)
    # The covariance may be singular, which Cholesky's factor would not allow. This root keeps each part's own draw.
    variances, axes = np.linalg.eigh(np.moveaxis(belief.covariance[..., used], -1, 0))
    roots = (axes * np.sqrt(variances.clip(min=0))[:, None]) @ axes.swapaxes(1, 2)
    state, transition = np.einsum("pij,jp->ip", roots[places], starts), bank.transition[..., members]
    paths, columns = np.empty_like(errors), np.arange(len(members))
    averages = np.zeros((len(errors) + 1, 2, len(members))) if bank.lags else None
    for step, error in enumerate(errors):
        if (growth[step] > 1).any():
            belief, factor = bank.rescaled(belief, growth[step])
            state *= factor[:, members]
        paths[step] = (bank.loading(regressors[step])[:, members] * state).sum(axis=0) + error
        state[:MOVING] = np.einsum("ijp,jp->ip", transition, state[:MOVING])
        state += bank.gain(regressors[step])[:, members] * error
        if bank.lags and averages is not None:
            # The last row stands for the places that only the past has touched.
            earlier = averages[(step - bank.lags.periods[:, members]).clip(min=-1), [[0], [1]], columns]
            averages[step] = earlier + bank.lags.gains[:, members] * (paths[step] + [[1], [0]] * earlier[1])
            paths[step] += earlier.sum(axis=0)
    return paths


def _not_zero(state: State, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    uniforms, chances = rng.random(shape), state.history.zero_chances * (state.history.zeros > 0)
    is_zero = [rng.random(shape[1]) < state.history.was_zero]
    for row in uniforms:
        is_zero.append(row < chances[is_zero[-1].astype(int)])
    return ~np.array(is_zero[1:])


def _counts(rates: counts.Rates, members: np.ndarray, errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A negative binomial is Poisson with a Gamma rate. The error drives both, each by its share of the variance."""
    rates, paths = counts.Rates(rates.a[members], rates.b[members]), np.empty_like(errors)
    for step, error in enumerate(errors if len(members) else ()):
        mean, ratio = counts.predict(rates, counts.DISPERSIONS[members])
        own, rest, other = np.sqrt(1 - 1 / ratio), np.sqrt(1 / ratio), rng.standard_normal(len(error))
        rate = gammaincinv(mean / (ratio - 1), ndtr(own * error + rest * other)) * (ratio - 1)
        paths[step] = poisson_quantile(rate.clip(max=1e18), rest * error - own * other)
        rates = counts.update(rates, paths[step], counts.DISCOUNTS[members])
    return paths


def poisson_quantile(rate: np.ndarray, z: np.ndarray) -> np.ndarray:
    """At the level of a standard Normal z. Cornish and Fisher's is put right, in a tenth of the time of SciPy's."""
    found, level = np.round(rate + z * np.sqrt(rate) + (z**2 - 1) / 6).clip(min=0), ndtr(z)
    unsure = np.flatnonzero(rate < _LARGEST_EXACT)
    while len(unsure):
        count, mean, wanted = found[unsure], rate[unsure], level[unsure]
        move = 1.0 * (pdtr(count, mean) < wanted) - (pdtr(count - 1, mean) >= wanted)
        found[unsure] += move
        unsure = unsure[move != 0]
    return found
