"""Numbers in closed form."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import hpregret as hp
from benchmarks.backtests import MONTHLY

RNG = np.random.default_rng(0)
Y = np.cumsum(RNG.normal(size=80)) + 5 * np.sin(np.arange(80) * np.pi / 2)
GAPPY = np.where(np.isin(np.arange(80), [0, 2, 30, 50, 51, 52, 79]), np.nan, Y)


def regression(y, order):
    z = (y - y[:4].mean()) / (unit := np.sqrt(np.mean(np.diff(y[:4]) ** 2)))
    changes = np.r_[np.zeros(order), np.diff(z)]
    x = np.array([[1, z[t], *changes[t : t + order][::-1]] for t in range(len(y))])
    return x, np.diff(z), np.diag([1, 0.1, *[0.3] * order]), unit


@pytest.mark.parametrize("order", [0, 3])
def test_the_evidence_is_a_multivariate_t(order):
    x, changes, prior, unit = regression(Y, order)

    def evidence(n):
        return stats.multivariate_t(shape=np.eye(n) + x[:n] @ prior @ x[:n].T, df=2).logpdf(changes[:n])

    run = hp.predict(hp.Autoregression(order), Y)
    assert run.scored.argmax() == 4
    assert run.log_evidence == pytest.approx(evidence(79) - evidence(3) - 76 * np.log(unit), abs=1e-7)


def test_a_discount_weighs_the_rounds_and_paths_follow_the_posterior():
    x, changes, prior, unit = regression(Y, 1)
    weights = 0.95 ** np.arange(79)[::-1]
    covariance = np.linalg.inv(np.linalg.inv(prior) + x[:-1].T * weights @ x[:-1])
    mean, df = covariance @ (x[:-1].T * weights @ changes), 2 + weights.sum()
    variance = (2 + weights @ changes**2 - mean @ np.linalg.inv(covariance) @ mean) / df
    run = hp.predict(hp.Autoregression(1, 0.95), Y)
    exact = stats.t(df, Y[-1] + unit * x[-1] @ mean, unit * np.sqrt(variance * (1 + x[-1] @ covariance @ x[-1])))
    np.testing.assert_allclose(run.next.quantiles([1e-4, 0.3, 0.99]), exact.ppf([1e-4, 0.3, 0.99]), rtol=1e-9)
    squared = hp.predict(hp.Autoregression(1, 0.95), Y, hp.losses.Squared(*exact.ppf([0.2, 0.6])))
    assert squared.next.action == pytest.approx(exact.expect(lambda y: np.clip(y, *exact.ppf([0.2, 0.6]))), abs=1e-6)

    sigma = np.sqrt(variance * df / RNG.chisquare(df, 40_000))
    beta = mean + sigma[:, None] * RNG.multivariate_normal(np.zeros(3), covariance, 40_000)
    level, change = x[-1, 1:]
    for _ in range(4):
        change = beta[:, 0] + beta[:, 1] * level + beta[:, 2] * change + sigma * RNG.normal(size=40_000)
        level = level + change
    theirs = np.quantile(level * unit + Y[:4].mean(), [0.05, 0.5, 0.95])
    ahead = run.ahead(4, draws=20_000)
    for ours in (ahead.quantiles()[-1], np.quantile(ahead.paths[:, -1], [0.05, 0.5, 0.95])):
        np.testing.assert_allclose(ours, theirs, atol=0.02 * np.ptp(theirs))


def test_a_mixture_that_shares_its_work_is_that_of_its_members():
    members = hp.adaptive().members[::2]
    apart = hp.predict(hp.Mixture([hp.Mixture([member]) for member in members], switching=True), GAPPY)
    together = hp.predict(hp.Mixture(members, switching=True), GAPPY)
    np.testing.assert_allclose(together.log_scores, apart.log_scores, rtol=1e-7)
    np.testing.assert_allclose(together.next.quantiles(), apart.next.quantiles(), rtol=1e-7)


@pytest.mark.parametrize(("unit", "origin"), [(1e9, 0), (1e-9, 0), (1, 1e9), (1.8, 32)])
def test_units_and_origin_change_nothing(unit, origin):
    one, other = (hp.predict(hp.adaptive(), y) for y in (GAPPY, unit * GAPPY + origin))
    np.testing.assert_allclose(other.log_scores + np.log(unit), one.log_scores, atol=1e-4)
    for read in (lambda run: run.quantiles(), lambda run: run.ahead(5).paths, lambda run: run.ahead(2).intervals()):
        np.testing.assert_allclose((read(other) - origin) / unit, read(one), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("value", [0, 7.5, 1e9])
def test_a_constant_series_stays_as_it_is_until_it_changes(value):
    run = hp.predict(hp.adaptive(), [value] * 20)
    assert set(
        np.r_[run.next.quantiles(), run.next.interval(), run.ahead(3).quantiles().ravel(), run.ahead(3).paths.ravel()]
    ) == {value}
    summary = hp.backtest(hp.adaptive(), [value] * 20, 2).summary()
    np.testing.assert_allclose(summary[["mae", "crps", "coverage"]], [[0, 0, 1]] * 2, atol=1e-20)
    later = hp.predict(hp.adaptive(), [value] * 20 + [value + 1] * 3000)
    assert np.isfinite(later.log_scores[21:]).all()
    assert later.next.mean == pytest.approx(value + 1, abs=1e-2)


@pytest.mark.parametrize(
    "y",
    [np.arange(200.0), 1.2 ** np.arange(200), np.r_[Y, Y * 1e12], np.r_[Y, [np.nan] * 300, Y]],
    ids=["line", "growth", "jump", "gap"],
)
def test_awkward_series_get_finite_forecasts(y):
    run = hp.predict(hp.adaptive(), y)
    assert np.isfinite(run.log_scores[4:][~np.isnan(y[4:])]).all()
    assert np.isfinite(run.quantiles()[4:]).all()
    assert abs(run.ahead(24).mean).max() < 1000 * np.nanmax(abs(y))


def test_a_forecast_after_a_gap_is_one_of_several_steps():
    y = np.cumsum(RNG.normal(size=600))
    for family in (hp.Autoregression(2), hp.Autoregression(1, period=4, season="repeated")):
        expected = hp.predict(family, y).ahead(6, draws=20_000).quantiles()
        gap = hp.predict(family, np.r_[y, [np.nan] * 5])
        np.testing.assert_allclose(np.r_[gap.quantiles()[-5:], [gap.next.quantiles()]], expected, atol=0.1)
        np.testing.assert_allclose(gap.ahead(1, draws=20_000).paths.std(), np.ptp(expected[-1]) / 3.29, rtol=0.03)


def test_groups_keep_their_own_scale_and_a_saved_learner_carries_on(tmp_path):
    y, groups = np.c_[GAPPY, 1e6 * Y + 1e8].ravel(), np.tile(["small", "large"], 80)
    family = hp.Autoregression(3, 0.99)
    np.testing.assert_allclose(
        hp.predict(family, y, groups=groups).log_scores[::2], hp.predict(family, GAPPY).log_scores
    )
    learner = hp.Learner(hp.adaptive())
    for t in range(len(y)):
        learner.update(y[t], groups[t])
        if t in (5, 102):
            learner.save(tmp_path / "saved")
            learner = hp.Learner.load(tmp_path / "saved")
    np.testing.assert_allclose(
        learner.run().quantiles(), hp.predict(hp.adaptive(), y, groups=groups).quantiles(), rtol=1e-6
    )


def test_the_maximum_is_least_squares():
    x, changes, _, unit = regression(Y, 2)
    run, variance = hp.predict(hp.Autoregression(2), Y), np.linalg.lstsq(x[3:-1], changes[3:])[1][0] / 76
    best = -38 * np.log(2 * np.pi * np.e * variance * unit**2)
    assert hp.certify(run).bound == pytest.approx((best - run.log_evidence) / 76)


def independent(y):
    numpyro.sample(
        "y", dist.Normal(numpyro.sample("mean", dist.Normal(23, 5)), numpyro.sample("scale", dist.HalfNormal(5))), obs=y
    )


def test_it_refutes_independent_normals_on_el_nino_and_not_on_their_own_data():
    family = hp.Family(independent, memory=0)
    certificate = hp.certify(hp.predict(family, y := MONTHLY["elnino"]()[:240]))
    assert (certificate.refuted, certificate.bound) == (True, None)
    assert "hp.adaptive()" in certificate.advice
    assert hp.certify(hp.predict(family, RNG.normal(23, 2, len(y)))).refuted is False


def test_the_challenger_gives_counts_probabilities():
    from hpregret.certificates.challengers import adaptive_scores
    from hpregret.sequences.rounds import Rounds

    past, groups = [0, 1, 0, 0, 1, 0, 0, 0.0], np.zeros(9, np.int32)
    chances = [np.exp(adaptive_scores(Rounds(np.array([*past, y]), groups), True)[-1]) for y in range(-8, 9)]
    assert 0.99 < sum(chances) <= 1


@pytest.mark.parametrize(("name", "most"), [("co2", [0.250, 0.641]), ("elnino", [0.378, 0.800])])
def test_monthly_series_are_forecast_as_well_as_by_the_best_peer(name, most):
    summary = hp.backtest(hp.adaptive(), MONTHLY[name](), 12, since=-120).summary()
    assert (summary.loc[[1, 12], "mae"] <= most).all()


def test_short_seasonal_series_beat_the_seasonal_naive_rule():
    from benchmarks.backtests import short_seasons

    assert next(short_seasons(6)).value < 1


SEASON = 100 + 10 * np.sin(np.arange(240) * np.pi / 6) + np.random.default_rng(1).normal(size=240)
SHOCKS = {
    "an outlier": np.where(np.arange(240) == 100, 1e6, 0),
    "two outliers": np.where(np.isin(np.arange(240), [60, 100]), -999, 0),
    "three rounds of another level": np.where(abs(np.arange(240) - 100) < 2, 1e4, 0),
    "a shift": np.where(np.arange(240) < 100, 0, 1e4),
    **{f"an outlier in round {t}": np.where(np.arange(240) == t, 1e6, 0) for t in (0, 2, 3, 7)},
}


@pytest.mark.parametrize("shock", SHOCKS)
def test_a_shock_does_not_spoil_the_forecasts_that_follow(shock):
    clean, shaken = (hp.backtest(hp.adaptive(), y, 6, since=150, every=9) for y in (SEASON, SEASON + SHOCKS[shock]))
    assert shaken.summary()["crps"].mean() < 1.5 * clean.summary()["crps"].mean()


def test_a_robust_autoregression_takes_an_outlier_as_missing_and_a_shift_as_an_offset():
    robust, plain = (hp.Autoregression(2, period=12, robust=own) for own in (True, False))
    gap = np.where(np.arange(240) == 100, np.nan, SEASON)
    outlier, shift = (hp.predict(robust, SEASON + SHOCKS[name]) for name in ("an outlier", "a shift"))
    np.testing.assert_allclose(outlier.quantiles(), hp.predict(plain, gap).quantiles())
    assert outlier.log_scores[100] < -500
    gap[100:] -= SEASON[100] - SEASON[99]
    expected, offset = hp.predict(plain, gap), 1e4 + SEASON[100] - SEASON[99]
    np.testing.assert_allclose(shift.quantiles()[102:], expected.quantiles()[102:] + offset)
    np.testing.assert_allclose(shift.ahead(3).paths, expected.ahead(3).paths + offset)


def test_a_spike_that_comes_every_year_is_learned():
    y = 100 + 80 * (np.arange(260) % 52 == 40) + np.random.default_rng(2).normal(size=260)
    assert hp.predict(hp.adaptive(), y).quantiles(0.5)[[144, 196, 248]] == pytest.approx([180] * 3, abs=15)


@pytest.mark.parametrize("shock", ["an outlier in round 2", "three rounds of another level"])
def test_shocks_are_met_alike_live_and_in_other_units(shock, tmp_path):
    y, family = (SEASON + SHOCKS[shock])[:120], hp.Autoregression(1, robust=True)
    y[[1, 15, 102]], learner = np.nan, hp.Learner(family)
    for outcome in y:
        learner.update(outcome)
        learner.save(tmp_path / "saved")
        learner = hp.Learner.load(tmp_path / "saved")
    np.testing.assert_allclose(learner.run().quantiles(), expected := hp.predict(family, y).quantiles(), rtol=1e-7)
    for unit in (1e-200, 1e200):
        np.testing.assert_allclose(hp.predict(family, unit * (y + 5)).quantiles() / unit - 5, expected, rtol=1e-6)


def test_any_few_paths_are_a_fair_sample():
    mixture = hp.Mixture([hp.Autoregression(0), hp.Autoregression(0, period=12)], switching=True)
    paths = hp.predict(mixture, Y[:8]).ahead(1, draws=4000).paths[:, 0]
    assert stats.ks_2samp(paths[:1000], paths[-1000:]).pvalue > 0.01


def test_a_backtest_looks_ahead_as_a_run_that_stops_at_its_cutoff_does():
    y = np.c_[SEASON + SHOCKS["an outlier in round 2"], SEASON + np.where(np.arange(240) < 20, 0, 1e4)][:26].ravel()
    y[[1, 24, 26]], groups = np.nan, np.tile([0, 1], 26)
    family = hp.Mixture([hp.Autoregression(1, robust=True), hp.Autoregression(0, 0.9)], switching=True)
    frame = hp.backtest(family, y, 2, groups=groups).to_frame().query("step == 2")
    expected = [hp.predict(family, y[: t + 1], groups=groups[: t + 1]).ahead(2).mean[1] for t in frame["cutoff"]]
    assert len(expected) == 41
    np.testing.assert_allclose(frame["mean"], expected, rtol=1e-7)


def spread_out(y, places, length):
    sparse = np.full(length, np.nan)
    sparse[places] = y
    return sparse


MONTH_STARTS = np.cumsum(np.resize([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31], 80))


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("places", [2 + 3 * np.arange(80), MONTH_STARTS], ids=["quarters", "months among days"])
def test_a_paced_autoregression_reads_a_sparse_series_as_a_full_one(places, robust):
    y = np.where(np.isin(np.arange(80), [30, 50, 51]), np.nan, Y + 1e3 * (np.arange(80) == 1))
    full = hp.predict(hp.Autoregression(2, period=4, robust=robust), y)
    sparse = hp.predict(
        hp.Autoregression(2, period=4, robust=robust, paced=True), spread_out(y, places, places[-1] + 1)
    )
    np.testing.assert_allclose(sparse.log_scores[places], full.log_scores, rtol=1e-7)
    np.testing.assert_allclose(sparse.quantiles()[places], full.quantiles(), rtol=1e-7)
    stride = np.diff(places[:4]).min()
    ahead = sparse.ahead(3 * stride, draws=10_000).quantiles()[stride - 1 :: stride]
    np.testing.assert_allclose(ahead, full.ahead(3, draws=10_000).quantiles(), atol=0.05 * np.ptp(ahead[0]))


def test_the_default_learns_from_a_series_whose_every_outcome_follows_a_gap():
    y = 3 * np.arange(200) + np.random.default_rng(3).normal(size=200)
    full, sparse = (hp.predict(hp.adaptive(), own) for own in (y, spread_out(y, 7 * np.arange(200), 1400)))
    assert sparse.log_scores[700::7].mean() == pytest.approx(full.log_scores[100:].mean(), abs=0.1)


def test_a_pace_is_kept_alike_live_saved_and_in_a_backtest(tmp_path):
    rng, family = np.random.default_rng(4), hp.Autoregression(1, paced=True)
    places = np.cumsum(np.r_[2, 4, 9, 4, rng.integers(1, 12, 16)])
    y, learner, later = spread_out(Y[:20], places, places[-1] + 3), hp.Learner(family), []
    for t, outcome in enumerate(y):
        learner.update(outcome)
        learner.save(tmp_path / "saved")
        learner = hp.Learner.load(tmp_path / "saved")
        if places[8] <= t < len(y) - 7:
            later.append(learner.run().ahead(7).mean[-1])
    np.testing.assert_allclose(learner.run().quantiles(), hp.predict(family, y).quantiles(), rtol=1e-7)
    frame = hp.backtest(family, y, 7, since=int(places[8]) + 1).to_frame().query("step == 7")
    np.testing.assert_allclose(frame["mean"], later, rtol=1e-7)
