"""Linear autoregressions in closed form."""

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


MEMBERS = [hp.Autoregression(0), hp.Autoregression(3, 0.99), hp.Autoregression(1, 0.98, 4, "repeated")]
MIXTURE = hp.Mixture([*MEMBERS, hp.Autoregression(0, period=4, season="growing")], switching=True)


def test_a_mixture_that_shares_its_work_is_that_of_its_members():
    apart = hp.predict(hp.Mixture([hp.Mixture([member]) for member in MIXTURE.members], switching=True), GAPPY)
    together = hp.predict(MIXTURE, GAPPY)
    np.testing.assert_allclose(together.log_scores, apart.log_scores, rtol=1e-7)
    np.testing.assert_allclose(together.next.quantiles(), apart.next.quantiles(), rtol=1e-7)


@pytest.mark.parametrize(("unit", "origin"), [(1e9, 0), (1e-9, 0), (1, 1e9), (1.8, 32)])
def test_units_and_origin_change_nothing(unit, origin):
    one, other = (hp.predict(MIXTURE, y) for y in (GAPPY, unit * GAPPY + origin))
    np.testing.assert_allclose(other.log_scores + np.log(unit), one.log_scores, atol=1e-4)
    for read in (lambda run: run.quantiles(), lambda run: run.ahead(5).paths, lambda run: run.ahead(2).intervals()):
        np.testing.assert_allclose((read(other) - origin) / unit, read(one), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("value", [0, 7.5, 1e9])
def test_a_constant_series_stays_as_it_is_until_it_changes(value):
    run = hp.predict(MIXTURE, [value] * 20)
    ahead = run.ahead(3)
    assert set(np.r_[run.next.quantiles(), run.next.interval(), ahead.quantiles().ravel(), ahead.paths.ravel()]) == {
        value
    }
    summary = hp.backtest(MIXTURE, [value] * 20, 2).summary()
    np.testing.assert_allclose(summary[["mae", "crps", "coverage"]], [[0, 0, 1]] * 2, atol=1e-20)
    later = hp.predict(MIXTURE, [value] * 20 + [value + 1] * 3000)
    assert np.isfinite(later.log_scores[21:]).all()
    assert later.next.mean == pytest.approx(value + 1, abs=1e-2)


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
    learner = hp.Learner(MIXTURE)
    for t in range(len(y)):
        learner.update(y[t], groups[t])
        if t in (5, 102):
            learner.save(tmp_path / "saved")
            learner = hp.Learner.load(tmp_path / "saved")
    np.testing.assert_allclose(learner.run().quantiles(), hp.predict(MIXTURE, y, groups=groups).quantiles(), rtol=1e-6)


def test_the_maximum_is_least_squares():
    x, changes, _, unit = regression(y := np.random.default_rng(1).normal(size=80).cumsum(), 2)
    run, variance = hp.predict(hp.Autoregression(2), y), np.linalg.lstsq(x[3:-1], changes[3:])[1][0] / 76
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
    chances = [np.exp(adaptive_scores(Rounds(np.array([*past, y]), groups), None)[-1]) for y in range(-8, 30)]
    assert 0.999 < sum(chances) <= 1


def test_any_few_paths_are_a_fair_sample():
    mixture = hp.Mixture([hp.Autoregression(0), hp.Autoregression(0, period=12)], switching=True)
    paths = hp.predict(mixture, Y[:8]).ahead(1, draws=4000).paths[:, 0]
    assert stats.ks_2samp(paths[:1000], paths[-1000:]).pvalue > 0.01


def test_a_backtest_looks_ahead_as_a_run_that_stops_at_its_cutoff_does():
    y, groups = np.c_[Y, 1e4 * Y[::-1]][:26].ravel(), np.tile([0, 1], 26)
    y[[1, 24, 26]] = np.nan
    frame = hp.backtest(MIXTURE, y, 2, groups=groups).to_frame().query("step == 2")
    expected = [hp.predict(MIXTURE, y[: t + 1], groups=groups[: t + 1]).ahead(2).mean[1] for t in frame["cutoff"]]
    assert len(expected) == 41
    np.testing.assert_allclose(frame["mean"], expected, rtol=1e-7)
