"""The engine for many parameters, the default that chooses it, and one fit for the rounds before `since`."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats

import hpregret as hp
from benchmarks.large import gaussian_ratings, matches
from benchmarks.linear_gaussian import Regression
from hpregret.engines.natural import beliefs
from models import hierarchical_seasons

RNG = np.random.default_rng(0)
ENGINE = hp.NaturalGradient()
RATINGS = hp.Family(gaussian_ratings, args={"players": 60})
Y, PAIRS, DESIGN = matches(60, 90, 0)


def conditionals(covariance, y):
    """The log score of each outcome of a Gaussian, given those before it."""
    root = np.linalg.cholesky(covariance)
    return stats.norm.logpdf(np.linalg.solve(root, y)) - np.log(np.diag(root))


SCORES = conditionals(DESIGN @ DESIGN.T + np.eye(90), Y)


def test_it_is_the_default_for_many_parameters_and_exact_for_gaussian_ratings():
    run = hp.predict(RATINGS, Y, covariates=PAIRS)
    assert (run.engine, run.health.engine, len(run.health.refreshes)) == (ENGINE, "NaturalGradient", 0)
    np.testing.assert_allclose(run.log_scores, SCORES, rtol=1e-7)
    assert hp.predict(hp.Markov(2), [0, 1]).engine == hp.Exact()


def test_gaps_are_left_out_and_simultaneous_rounds_do_not_see_each_other():
    y, days = np.where(np.arange(90) % 7 == 3, np.nan, Y), np.arange(90) // 3
    run = hp.predict(RATINGS, y, covariates=PAIRS, groups=np.arange(90) % 3, time=days)
    for row in np.flatnonzero(~np.isnan(y))[::7]:
        known = np.append(np.flatnonzero((days < days[row]) & ~np.isnan(y)), row)
        expected = conditionals(DESIGN[known] @ DESIGN[known].T + np.eye(len(known)), y[known])[-1]
        assert run.log_scores[row] == pytest.approx(expected)


def test_a_diagonal_and_a_low_rank_are_exact_while_the_rank_lasts_and_close_after(monkeypatch):
    monkeypatch.setattr(beliefs, "LARGEST_DENSE", 10)
    monkeypatch.setattr("hpregret.engines.natural.fits.LARGEST_DENSE", 10)
    run = hp.predict(RATINGS, Y, covariates=PAIRS, engine=hp.NaturalGradient(growth=100))
    assert isinstance(run.forecaster.belief, beliefs.LowRank)
    np.testing.assert_allclose(run.log_scores[:48], SCORES[:48], rtol=1e-6)
    assert run.log_evidence == pytest.approx(SCORES.sum(), abs=1)


@pytest.mark.parametrize("latent", ["cumsum", "walk", "scan"])
def test_a_level_with_many_regressors_is_exact_and_so_are_its_paths(latent):
    case = Regression(12, latent, 43, drift=0.5, noise=0.5)
    y, x = case.data(0)
    run = hp.predict(case.model, y[:40], covariates={"x": x[:40]})
    np.testing.assert_allclose(run.log_scores, case.log_scores(y, x)[:40], rtol=1e-6)
    joint = x @ x.T + 0.25 * (np.minimum.outer(*[np.arange(1, 44)] * 2) + np.eye(43))
    weights = np.linalg.solve(joint[:40, :40], joint[:40, 40:])
    paths = run.ahead(3, covariates={"x": x[40:]}, draws=4000).paths
    np.testing.assert_allclose(paths.mean(axis=0), y[:40] @ weights, atol=0.08)
    np.testing.assert_allclose(np.cov(paths.T), joint[40:, 40:] - joint[40:, :40] @ weights, atol=0.15)


def test_each_group_has_a_level_of_its_own():
    case, groups = Regression(12, "scan", 40, drift=0.5, noise=0.5), np.arange(40) % 2
    (y, x), places = case.data(0), np.arange(40) // 2 + 1
    levels = np.minimum.outer(places, places) * np.equal.outer(groups, groups)
    run = hp.predict(case.model, y, covariates={"x": x}, groups=groups)
    np.testing.assert_allclose(run.log_scores, conditionals(x @ x.T + 0.25 * (levels + np.eye(40)), y), rtol=1e-6)


@pytest.mark.parametrize("is_joint", [False, True])
def test_vectors_that_are_partly_missing(is_joint):
    noise = np.array([[1, 0.6 * is_joint], [0.6 * is_joint, 1]])

    def model(y, x):
        mean = x @ numpyro.sample("slopes", dist.Normal().expand([3]).to_event(1))
        numpyro.sample("y", dist.MultivariateNormal(mean, noise.copy()) if is_joint else dist.Normal(mean), obs=y)

    x, y = RNG.normal(size=(15, 2, 3)), np.where(np.arange(30) % 7 == 2, np.nan, RNG.normal(size=30))
    covariance, seen = x.reshape(30, 3) @ x.reshape(30, 3).T + np.kron(np.eye(15), noise), ~np.isnan(y)
    run = hp.predict(model, y.reshape(15, 2), covariates={"x": x}, engine=ENGINE)
    exact = conditionals(covariance[np.ix_(seen, seen)], y[seen]).sum()
    assert run.log_evidence == pytest.approx(exact, abs=1e-6 if is_joint else 0.1)


def test_the_default_goes_back_to_particles_at_a_gap_that_later_rounds_read():
    def model(y):
        effects = numpyro.sample("effects", dist.Normal(0, 0.01).expand([50]).to_event(1))
        scan(lambda last, y: (numpyro.sample("y", dist.Normal(last / 2 + effects.sum()), obs=y), None), 0.0, y)

    assert hp.Family(model).bind({}, 3).default_engine == ENGINE
    with pytest.raises(ValueError, match="exact likelihood"):
        hp.predict(model, [0.3, None, 0.5], engine=ENGINE)
    (learner := hp.Learner(model)).extend([0.3, 0.1])
    learner.extend([None, 0.5])
    assert learner.run().engine == hp.SMC()
    assert learner.run().log_scores[3] == pytest.approx(stats.norm.logpdf(0.5, 0.025, 1.25**0.5), abs=0.05)


@pytest.mark.thorough
def test_a_scale_about_a_fixed_location_against_its_conjugate_answer():
    def model(y):
        numpyro.sample("y", dist.Normal(0, numpyro.sample("variance", dist.InverseGamma(3, 2)) ** 0.5), obs=y)

    exact = stats.multivariate_t(shape=np.eye(40) * 2 / 3, df=6).logpdf(Y[:40] / 2)
    assert hp.predict(model, Y[:40] / 2, engine=ENGINE).log_evidence == pytest.approx(exact, abs=0.7)


def test_what_it_cannot_take_is_refused_by_name():
    def model(y):
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("k", dist.Bernoulli(0.5)) + numpyro.sample("m", dist.Normal())), obs=y
        )

    with pytest.raises(ValueError, match="discrete latent"):
        hp.predict(model, [0.1, 0.2], engine=ENGINE)
    with pytest.raises(ValueError, match="growth"):
        hp.NaturalGradient(growth=1)


def test_a_search_of_very_many_parameters_declines_at_once():
    y, pairs, _ = matches(300, 20, 0)
    certificate = hp.certify(hp.predict(hp.Family(gaussian_ratings, args={"players": 300}), y, covariates=pairs))
    assert "300 parameters" in certificate.reason


def counts(y):
    numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.Gamma(2, 0.2))), obs=y)


# The rate triples at round 60, so a start that has seen it knows something.
COUNTS = RNG.poisson(np.repeat([3, 9], [60, 10]))
SHAPES, RATES = 2 + np.cumsum(COUNTS) - COUNTS, 0.2 + np.arange(70)
COUNT_SCORES = stats.nbinom.logpmf(COUNTS, SHAPES, RATES / (1 + RATES))
SAMPLERS = [hp.SMC(), *(pytest.param(own, marks=pytest.mark.thorough) for own in (hp.NUTS(), ENGINE))]


@pytest.mark.parametrize("engine", SAMPLERS, ids=lambda engine: type(engine).__name__)
def test_the_rounds_before_since_are_one_fit_and_a_start_that_has_seen_the_future_gains_nothing(engine):
    for start in (None, {"rate": np.full((2, 5), 9.0), "another site": np.zeros(3)}):
        run = hp.predict(counts, COUNTS[:62], engine=engine, since=50, start=start)
        assert np.isnan(np.c_[run.log_scores, run.mean][:50]).all()
        assert not run.health.warnings
        assert all(position >= 49 for position in run.health.refreshes.get("position", ()))
        np.testing.assert_allclose(run.mean[50:], (SHAPES / RATES)[50:62], rtol=0.03)
        assert run.log_evidence == pytest.approx(COUNT_SCORES[50:62].sum(), abs=0.3)
    assert hp.certify(run).rounds == 12
    test = hp.backtest(counts, COUNTS[:62], 2, since=50, engine=engine, start=run.to_arviz())
    assert all(position >= 49 for position in test.health.refreshes.get("position", ()))
    assert test.to_frame().query("step == 1")["log_score"].sum() == pytest.approx(COUNT_SCORES[50:62].sum(), abs=0.3)


def test_since_counts_back_in_each_group_on_any_family():
    table = pd.DataFrame({"y": COUNTS[:40], "shop": np.repeat(["a", "b"], [25, 15])})
    is_scored, names = table.groupby("shop").cumcount(ascending=False) < 4, {"column": "y", "groups": "shop"}
    for family, tolerance in ((hp.adaptive(), 1e-9), (hp.Independent(counts), 0.1)):
        whole, late = (hp.predict(family, table, **names, since=since).log_scores for since in (None, -4))
        np.testing.assert_allclose(late, np.where(is_scored, whole, np.nan), atol=tolerance)
        test = hp.backtest(family, table, 2, since=-4, **names).to_frame().query("step == 1")
        np.testing.assert_allclose(test["log_score"], whole[is_scored], atol=tolerance)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"start": {"rate": 1.0}}, "Give since too"),
        ({"since": 5, "start": {"level": 1.0}}, "needs draws of 'rate'"),
        ({"since": 5, "start": {"rate": -1.0}}, "does not allow"),
        ({"since": 5, "start": "posterior.nc"}, "start takes"),
    ],
)
def test_a_start_that_cannot_serve_is_refused(settings, said):
    with pytest.raises(ValueError, match=said):
        hp.predict(counts, COUNTS[:62], **settings)


@pytest.mark.thorough
def test_a_hierarchical_model_with_unknown_scales_learns_its_truth():
    mean = RNG.normal(size=(6, 1)) + np.tile(RNG.normal(size=7) + RNG.normal(0, 0.3, (6, 7)), 12)
    y = RNG.normal(mean, 0.4)
    run = hp.predict(hp.Family(hierarchical_seasons.model, time_axis=-1), y, since=-21)
    assert (run.engine, run.health.warnings) == (ENGINE, ())
    # With ten weeks for each effect, not knowing them costs about a twentieth of a nat an outcome.
    assert run.log_evidence == pytest.approx(stats.norm.logpdf(y, mean, 0.4)[:, -21:].sum() - 126 / 20, abs=7)
    assert float(run.to_arviz().posterior["noise"].mean()) == pytest.approx(0.4, abs=0.04)
    assert jnp.shape(run.ahead(2).paths) == (1000, 2, 6)
