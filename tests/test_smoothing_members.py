"""Each sort of member of the default for numbers, against an answer that is found another way."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

from hpregret.core.jobs import run
from hpregret.numeric import counts
from hpregret.numeric.ensemble import Ensemble
from hpregret.numeric.kernel import Kernel
from hpregret.numeric.members import banks_for
from hpregret.numeric.paths import paths_of, poisson_quantile
from hpregret.numeric.smoothing import Filters, Smoother

RNG = np.random.default_rng(0)
Y = 20 + np.cumsum(RNG.normal(size=40)) + np.resize([3, 0, -2, -1], 40) + RNG.normal(size=40)
GAPPY = np.where(np.isin(np.arange(40), [9, 20, 21, 22, 38]), np.nan, Y)
PRICE = np.r_[0, 1, RNG.random(38)]


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64():
        yield


def joint_covariance(member, periods, rounds, covariate=None):
    """Of the outcomes, over σ², with the first level left out. Each value below is a row over independent Normals."""
    unit, time = np.eye(rounds + 4), np.arange(rounds)
    first, second = member.rho
    spread = np.sqrt((1 - second) / ((1 + second) * ((1 - second) ** 2 - first**2)))
    level, slope, now, before = 0 * unit[0], np.sqrt(member.slope) * unit[-1], spread * unit[-2], spread * unit[-3]

    def waves(period, smoothness):
        orders = np.arange(1, min(int(period // 2), 6) + 1)
        sizes = np.where(2 * orders == period, 1, 2)
        angles = 2 * np.pi * orders * (time[:, None] - time)[..., None] / period
        return np.cos(angles) @ (sizes * orders ** -float(smoothness)) / (sizes.sum() + 1)

    rows, moves = [], member.gamma * waves(periods[0], 0) if periods else np.zeros((rounds, rounds))
    for t, error in enumerate(unit[:rounds]):
        level, (now, before) = level + member.phi * slope, (first * now + second * before + error, now)
        rows.append(level + now + moves[t, :t] @ unit[:t])
        level, slope = level + member.alpha * error, member.phi * slope + member.beta * error
    covariance = np.inner(rows, rows) + member.season * sum(waves(own, member.smoothness) for own in periods)
    return covariance + (0 if covariate is None else member.effect * np.outer(covariate, covariate))


def conditioned(covariance, y):
    """Each round's mean and variance given the outcomes before it, under a flat prior on the first level."""
    found = np.full((len(y), 2), np.nan)
    for t in range(1, len(y)):
        seen = np.flatnonzero(~np.isnan(y[:t]))
        system = np.block([[covariance[np.ix_(seen, seen)], np.ones((len(seen), 1))], [np.ones(len(seen)), 0]])
        weights = np.linalg.solve(system, right := np.append(covariance[seen, t], 1))
        found[t] = weights[:-1] @ y[seen], covariance[t, t] - weights @ right
    return found


def filtered(bank, y, covariate):
    def step(belief, row):
        regressors = bank.regressors(row[0], row[2:])
        mean, spread, cross = bank.predict(belief, bank.loading(regressors))
        seen = ~jnp.isnan(row[1])
        after = bank.update(belief, regressors, cross, jnp.where(seen, row[1] - mean, 0), 1.0 * seen, 0.0)
        return after, jnp.stack([mean, spread], axis=1)

    return jax.lax.scan(step, bank.first(), np.c_[np.arange(len(y)), y, covariate])[1]


@pytest.mark.parametrize(("periods", "columns"), [((4.0,), 0), ((7.0, 30.4), 1)])
def test_every_filter_is_a_dense_gaussian(periods, columns):
    for bank in banks_for(periods, columns)[:-1]:
        ours = filtered(bank, GAPPY - 20, PRICE)
        for number, member in list(enumerate(bank.members))[::2]:
            theirs = conditioned(joint_covariance(member, bank.periods, 40, PRICE), GAPPY - 20)
            np.testing.assert_allclose(ours[1:, number], theirs[1:], rtol=2e-3, atol=2e-3, err_msg=repr(member))


def alone(member, periods, y, covariate=None):
    """The kernel, its last state and its readouts, for a mixture of one smoother."""
    columns = int(covariate is not None)
    kernel = Kernel(Ensemble([Filters([member._replace(is_robust=False)], periods, columns)], columns, 0))
    state, readouts = run(kernel.read(kernel.first, np.c_[y, covariate] if columns else y[:, None], None))
    return kernel, state, kernel.readouts.unpack(readouts)


@pytest.mark.parametrize("is_log", [False, True])
def test_a_damped_trend_with_an_unknown_noise_against_statsmodels(is_log):
    y = np.log(GAPPY) if is_log else GAPPY
    # The state is the level, the slope and this round's error.
    theirs = KalmanFilter(1, 3, 1, design=[[1, 0.9, 1]], selection=[[0], [0], [1]], state_cov=[[1]])
    theirs["transition"] = [[1, 0.9, 0.4], [0, 0.9, 0.1], [0, 0, 0]]
    theirs.initialize_known([y[0], 0, 0], np.diag([1e7, 0.3, 1]))
    theirs.bind(y.copy())
    found = theirs.filter()
    spreads = found.forecasts_error_cov[0, 0]
    squares = np.nancumsum((y - found.forecasts[0]) ** 2 / spreads)[:-1]
    errors = np.cumsum(~np.isnan(y))[:-1] - 1

    ours = alone(Smoother(0.4, 0.1, 0.9, 0.3, discount=1.0, is_log=is_log), (), GAPPY)[2].summary
    df, loc, scale = (own[5:, int(is_log)] for own in (ours.df, ours.loc, ours.scale))
    np.testing.assert_allclose(df, errors[4:])
    np.testing.assert_allclose(loc, found.forecasts[0, 5:], rtol=1e-6)
    np.testing.assert_allclose(scale**2, squares[4:] / errors[4:] * spreads[5:], rtol=1e-5)


def test_a_covariate_has_no_units():
    member = Smoother(0.2, effect=30.0)
    theirs = conditioned(joint_covariance(member, (), 40, PRICE), GAPPY)[5:, 0]
    np.testing.assert_allclose(alone(member, (), GAPPY, 7e8 - 1e5 * PRICE)[2].summary.loc[5:, 0], theirs, rtol=1e-5)


def test_a_season_that_is_followed_place_by_place_is_a_running_average():
    averages, left = np.zeros(44), np.zeros(40)
    for t, outcome in enumerate(Y):
        left[t] = outcome - averages[t]
        averages[t + 4] = averages[t] + max(0.3, 1 / (t // 4 + 1)) * left[t]
    member = Smoother(0.1, rho=(0.6, 0.0), lags=((4, 0.3),))
    theirs = averages[4:40] + conditioned(joint_covariance(member, (), 36), left[4:])[:, 0]
    np.testing.assert_allclose(alone(member, (), Y)[2].summary.loc[10:, 0], theirs[6:], rtol=1e-5)


def test_paths_have_the_joint_law_of_their_member():
    member = Smoother(0.3, 0.05, 0.9, 0.1, (0.6, -0.2), 0.2, 10.0, discount=1.0)
    kernel, state, _ = alone(member, (4.0,), Y[:34] - 30)
    ahead = kernel.readouts.unpack(run(kernel.read(state, np.full((6, 1), np.nan), None))[1])
    given = kernel.ensemble, kernel.states.unpack(state), ahead
    paths = paths_of(*given, 40_000, lambda rows: RNG.standard_normal((rows, 40_000)), RNG)
    joint = joint_covariance(member, (4.0,), 40) + 1e7
    weights = np.linalg.solve(joint[:34, :34], joint[:34, 34:])
    squares = (Y[:34] - Y[0]) @ np.linalg.solve(joint[:34, :34], Y[:34] - Y[0])
    np.testing.assert_allclose(paths.mean(axis=1), (Y[:34] - 30) @ weights, atol=0.05)
    expected = squares / (33 - 2) * (joint[34:, 34:] - joint[34:, :34] @ weights)
    np.testing.assert_allclose(np.cov(paths), expected, atol=0.03 * expected.max())


def test_count_models_against_quadrature_and_scipy():
    y, rates, values = np.array([0, 3, 0, 0, 1, 6, 2]), counts.first(), np.arange(12)
    for count in y:
        rates = counts.update(rates, count)
    ours = np.exp([counts.log_chance(1.0 * value, *counts.predict(rates)) for value in values])
    for number, (discount, dispersion) in enumerate(zip(counts.DISCOUNTS, counts.DISPERSIONS, strict=True)):
        weights = discount ** np.arange(7)[::-1]
        rate = stats.gamma(0.3 + weights @ y, scale=1 / (0.01 * discount**7 + weights.sum()))
        mean, variance = rate.mean(), (1 + dispersion) * (rate.mean() + rate.var())
        theirs = stats.nbinom(mean**2 / (variance - mean), mean / variance).pmf(values)
        if not dispersion:
            theirs = integrate.quad_vec(lambda x, rate=rate: rate.pdf(x) * stats.poisson.pmf(values, x), 0, 40)[0]
        np.testing.assert_allclose(ours[:, number], theirs, rtol=1e-6)


def test_the_quantiles_of_a_poisson_are_scipys():
    rate, z = 10 ** RNG.uniform(-4, 5, 5000), 1.5 * RNG.normal(size=5000)
    np.testing.assert_array_equal(poisson_quantile(rate, z), stats.poisson.ppf(stats.norm.cdf(z), rate))
