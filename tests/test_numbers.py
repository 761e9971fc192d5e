"""Forecasts of counts and real values, against SciPy and closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import hpregret as hp
from hpregret.losses import Costs, Squared
from models import gaussian_autoregression, poisson_autoregression
from tests import oracles

LEVELS = [0.05, 0.5, 0.95]


def fixed(law):
    return hp.Family(lambda y: numpyro.sample("y", law(), obs=y)).at()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: dist.Normal(3, 2), stats.norm(3, 2)),
        (lambda: dist.StudentT(4, 3, 2), stats.t(4, 3, 2)),
        (lambda: dist.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
        (lambda: dist.TransformedDistribution(dist.Normal(), dist.transforms.AffineTransform(3, -2)), stats.norm(3, 2)),
        (lambda: dist.Binomial(jnp.full(1, 2000), 0.002), stats.binom(2000, 0.002)),
        (lambda: dist.Poisson(3.5), stats.poisson(3.5)),
        (lambda: dist.NegativeBinomial2(4.0, 2.0), stats.nbinom(2, 1 / 3)),
    ],
)
def test_a_known_distribution(ours, theirs):
    y = np.array([1, 4, 7])
    run = hp.predict(fixed(ours), y, Squared(0.5, 6))
    np.testing.assert_allclose(run.log_scores, (theirs.logpdf if hasattr(theirs, "logpdf") else theirs.logpmf)(y), 1e-6)
    np.testing.assert_allclose(run.mean, theirs.mean(), 1e-6)
    np.testing.assert_allclose(run.quantiles(LEVELS), np.tile(theirs.ppf(LEVELS), (3, 1)), rtol=1e-6)
    assert (theirs.cdf(y - 1e-9) - 1e-7 <= run.pit).all()
    assert (run.pit <= theirs.cdf(y) + 1e-7).all()
    miss = abs(run.actions - theirs.expect(lambda x: np.clip(x, 0.5, 6)))
    assert (miss <= np.minimum(run.decision["errors"] + 1e-6, 1e-3)).all()
    np.testing.assert_allclose(run.losses, (run.actions - [1, 4, 6]) ** 2)


def test_a_parameter_that_is_broadcast_against_a_covariate():
    family = hp.Family(lambda y, n: numpyro.sample("y", dist.Binomial(n, 0.25), obs=y))
    np.testing.assert_allclose(hp.predict(family.at(), [1, 2], covariates={"n": [4, 12]}).mean, [1, 3])


def test_edges_are_closed_on_the_right():
    run = hp.predict(fixed(lambda: dist.Poisson(3.5)), [2, 3, 5, 6], Costs([[0, 1, 9], [4, 2, 3]], edges=[2, 5]))
    np.testing.assert_allclose(run.decision["cells"][0], np.diff([0, *stats.poisson(3.5).cdf([2, 5]), 1]))
    assert run.losses.tolist() == [0, 1, 1, 9]


def test_a_gaussian_autoregression_against_its_closed_form():
    y = oracles.autoregression(400)
    runs = [hp.predict(gaussian_autoregression.model, y, seed=seed) for seed in range(5)]
    assert np.mean([abs(run.log_evidence - oracles.gaussian_autoregression_evidence(y)) for run in runs]) < 0.5
    low, high = runs[0].quantiles([0.05, 0.95])[1:].T
    assert np.mean((low <= y[1:]) & (y[1:] <= high)) == pytest.approx(0.9, abs=0.04)
    assert stats.kstest(runs[0].pit[1:], "uniform").pvalue > 0.01

    # The certificate's maximum is that of least squares.
    residuals = y[1:] - np.polyval(np.polyfit(y[:-1], y[1:], 1), y[:-1])
    excess = stats.norm(0, residuals.std()).logpdf(residuals).sum() - runs[0].log_evidence
    certificate = hp.certify(runs[0])
    assert (certificate.bound, certificate.refuted) == (pytest.approx(excess / 399, abs=1e-6), False)
    squared = hp.certify(hp.predict(gaussian_autoregression.model, y, Squared(-3, 3)))
    assert squared.bound == pytest.approx(36 * (excess + np.log(20)) / 2 / 399, abs=1e-5)


def test_the_earthquakes_against_quadrature(data):
    counts = pd.read_csv(data / "earthquakes_1900_2006.csv")["count"]
    runs = [hp.predict(poisson_autoregression.model, counts, seed=seed) for seed in range(5)]
    assert np.mean([abs(run.log_evidence + 352.605994) for run in runs]) < 0.5


def test_a_vague_prior_is_scored_honestly_and_recovered_from():
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 1e5)), 1), obs=y)

    y = 1000 + np.random.default_rng(0).normal(size=30)
    with pytest.warns(hp.EngineWarning, match="prior is too vague"):
        run = hp.predict(model, y)
    exact = stats.norm(y.mean(), 1).logpdf(y).sum() + np.log(2 * np.pi / 30) / 2 + stats.norm(0, 1e5).logpdf(y.mean())
    assert run.log_scores[0] < -30
    assert run.health.refreshes["stages"][0] > 2
    assert "tempered estimate" in run.health.notes[0]
    assert run.next.mean == pytest.approx(y.mean(), abs=0.03)
    assert run.health.tempered_log_evidence == pytest.approx(exact, abs=1)


def test_the_default_rule_survives_an_informative_count():
    def model(y):
        numpyro.sample("y", dist.Poisson(jnp.exp(numpyro.sample("log_rate", dist.Normal(0, 10)))), obs=y)

    assert hp.predict(model, [30, 28, 33], engine=hp.StreamingVB()).next.mean == pytest.approx(30.3, abs=0.5)
    with pytest.raises(ValueError, match=r"broke down|NaN"):
        hp.predict(model, [30, 28, 33], engine=hp.StreamingVB("svb"))


def test_an_unbounded_likelihood_gives_the_bound_that_is_always_true_and_the_reason():
    run = hp.predict(gaussian_autoregression.model, 0.5 ** np.arange(12), Squared(0, 1))
    certificate = hp.certify(run)
    assert certificate.bound == pytest.approx(run.mean_loss)
    assert "unbounded" in certificate.reason


def test_a_challenger_refutes_a_model_of_numbers():
    y = oracles.autoregression(400, slope=0.9)
    run, better = hp.predict(fixed(lambda: dist.Normal(0, 2)), y), hp.predict(gaussian_autoregression.model, y)
    assert hp.certify(run, challenger=better).refuted
    table = hp.compare({"fixed": run, "fitted": better})
    assert list(table.index) == ["fitted", "fixed"]
    assert table.loc["fixed", "difference"] == pytest.approx(run.log_scores[1:].sum() - better.log_evidence)


def test_distances_in_a_study_of_numbers():
    normal = hp.simulate(fixed(lambda: dist.Normal(1, 1)), 3, 2, truth=fixed(lambda: dist.Normal(0, 1)))
    np.testing.assert_allclose(normal["kl"], 0.5, atol=1e-5)
    np.testing.assert_allclose(normal["tv"], 2 * stats.norm.cdf(0.5) - 1, atol=2e-3)
    counts = hp.simulate(fixed(lambda: dist.Poisson(5.0)), 3, 2, truth=fixed(lambda: dist.Poisson(3.5)))
    np.testing.assert_allclose(counts["kl"], 3.5 * np.log(0.7) + 1.5)
    np.testing.assert_allclose(counts["tv"], abs(np.subtract(*stats.poisson([[3.5], [5]]).pmf(range(60)))).sum() / 2)
    assert not counts["bound"].size
