"""Warnings against exact evidences: a run that falls short says so, says why, and says it early."""

import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import hpregret as hp
from benchmarks.linear_gaussian import Regression
from hpregret.engines import audit

pytestmark = pytest.mark.usefixtures("optimised")

TWELVE = Regression(12, "cumsum", 200, drift=0.3, noise=0.3)
THIRTY = Regression(30, "cumsum", 200, drift=0.3)
VAGUE = Regression(10, rounds=30, prior=1000)
COLLAPSE = r"collapsed: its moves cannot mix \d+ parameters while the likelihood is only estimated.*hp\.kalman"


def played(case, seed=0, model=None, **settings):
    """The nats by which a run falls short, its health, and the warnings raised."""
    y, x = case.data(seed)
    with warnings.catch_warnings(record=True, action="always", category=hp.EngineWarning) as raised:
        run = hp.predict(model or case.model, y, covariates={"x": x}, seed=seed, **{"engine": hp.SMC()} | settings)
    messages = [str(each.message) for each in raised if each.category is hp.EngineWarning]
    return case.log_scores(y, x).sum() - run.log_evidence, run.health, messages


def test_the_exact_scores_are_those_of_a_kalman_filter():
    case = Regression(2, "scan", 20, drift=0.5, persistence=0.8, noise=0.7, prior=1e-9)
    y, x = case.data(0)
    run = hp.predict(hp.Family(case.by_kalman).at(beta=np.zeros(2)), y, covariates={"x": x})
    np.testing.assert_allclose(run.log_scores, case.log_scores(y, x), atol=1e-6)


@pytest.mark.parametrize("noise", [0, 1.5])
def test_an_audit_finds_the_evidence_from_particles_that_have_collapsed(noise):
    rng = np.random.default_rng(0)
    posterior = stats.multivariate_normal(np.arange(12.0), 0.5 + 0.5 * np.eye(12))
    points = posterior.mean + 0.3 + rng.normal(size=(256, 12)) * np.geomspace(0.2, 1, 12)

    def density(draws):
        return posterior.logpdf(draws) - 40 + rng.normal(-(noise**2) / 2, noise, len(draws))

    found = audit.estimate_evidence(density, points, np.zeros(256), rng)
    assert found.is_close
    assert found.log_evidence == pytest.approx(-40, abs=0.7)


def test_an_audit_of_an_impossible_density_finds_nothing():
    found = audit.estimate_evidence(
        lambda draws: np.full(len(draws), -np.inf), np.ones((16, 3)), np.zeros(16), np.random.default_rng(0)
    )
    assert found == (-np.inf, False)


@pytest.mark.thorough
def test_a_level_with_twelve_regressors_warns_when_it_falls_short_and_only_then():
    """Which seeds fall short depends on the last bits of the machine's arithmetic, so none is named."""
    runs = [played(TWELVE, seed) for seed in range(8)]
    assert all(messages for shortfall, _, messages in runs if shortfall > 6)
    assert ("collapse",) in [health.causes for shortfall, health, _ in runs if shortfall > 3]
    assert not any("modes" in health.causes for _, health, _ in runs)
    false_alarms = [bool(messages) for shortfall, _, messages in runs if shortfall < 1.5]
    assert sum(false_alarms) < len(false_alarms) / 2


def test_a_long_run_warns_of_a_collapse_before_it_ends_and_blames_no_modes():
    y, x = THIRTY.data(0)
    with warnings.catch_warnings(action="error", category=hp.EngineWarning):  # noqa: SIM117
        with pytest.raises(hp.EngineWarning, match=COLLAPSE) as raised:
            hp.predict(THIRTY.model, y, engine=hp.SMC(), covariates={"x": x})
    assert "feed" in [entry.name for entry in raised.traceback]
    shortfall, health, messages = played(THIRTY)
    assert shortfall > 100
    assert health.causes == ("collapse",)
    assert len(messages) == 1
    assert not any(word in text for text in (*health.warnings, *health.notes) for word in ("modes", "vague"))


def test_a_live_learner_warns_once_and_early_and_remembers_it_when_saved(tmp_path):
    case = Regression(30, "scan", 60, drift=0.3)
    (y, x), learner, told = case.data(0), hp.Learner(case.model, engine=hp.SMC()), []
    for t in range(case.rounds):
        with warnings.catch_warnings(record=True, action="always", category=hp.EngineWarning) as raised:
            learner.update(y[t], covariates={"x": x[t]})
        told += [(t, each.filename) for each in raised if each.category is hp.EngineWarning]
    ((t, filename),) = told
    assert filename == __file__
    assert (case.log_scores(y, x) - learner.run().log_scores)[:t].sum() < 6
    learner.save(tmp_path / "learner")
    with pytest.warns(hp.EngineWarning, match=COLLAPSE):
        hp.Learner.load(tmp_path / "learner", case.model).run()


def test_a_shortfall_is_that_of_the_forecasts_made():
    """A forecast keeps some of the paths, and scores worse than they all would."""
    case = Regression(3, "scan", 100, drift=1, noise=0.005)
    shortfall, health, _ = played(case)
    assert shortfall > 6
    assert health.causes == ("few paths",)
    assert f"sum to {case.log_scores(*case.data(0)).sum() - shortfall:.1f}," in health.notes[0]


@pytest.mark.parametrize(
    "engine", [hp.SMC(), hp.StreamingVB(), pytest.param(hp.NUTS(), marks=pytest.mark.thorough)], ids=repr
)
def test_a_vague_prior_is_warned_of_with_its_cost(engine):
    shortfall, health, _ = played(VAGUE, engine=engine)
    assert shortfall > 6
    assert health.causes == ("few particles",)
    stated = float(health.warnings[0].split("about ")[1].split()[0].replace(",", ""))
    assert stated == pytest.approx(shortfall, abs=2)


@pytest.mark.thorough
@pytest.mark.parametrize("case", [TWELVE, THIRTY], ids=["twelve", "thirty"])
def test_the_remedy_for_a_collapse_works(case):
    shortfall, _, messages = played(case, seed=2, model=case.by_kalman)
    assert abs(shortfall) < 3
    assert not messages


@pytest.mark.thorough
def test_more_particles_mend_a_mild_collapse():
    shortfall, _, messages = played(TWELVE, seed=2, engine=hp.SMC(particles=4096))
    assert abs(shortfall) < 3
    assert not messages


@pytest.mark.thorough
def test_a_collapse_is_warned_of_where_training_rules_out_an_audit():
    y, x = THIRTY.data(0)
    with pytest.warns(hp.EngineWarning, match=COLLAPSE):
        hp.predict(hp.Family(THIRTY.model, training=10), y, engine=hp.SMC(), covariates={"x": x})


@pytest.mark.thorough
def test_an_audit_counts_the_jacobians_of_constrained_parameters():
    def model(y):
        numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.Gamma(2, 0.5))), obs=y)

    y = np.random.default_rng(0).poisson(6, 40)
    shapes, rates = 2 + np.cumsum(y) - y, 0.5 + np.arange(40)
    exact = stats.nbinom(shapes, rates / (rates + 1)).logpmf(y).sum()
    assert hp.predict(model, y).forecaster.estimate_evidence().log_evidence == pytest.approx(exact, abs=0.3)


@pytest.mark.thorough
def test_a_live_streaming_belief_is_audited_without_being_asked():
    def model(y, t):
        change, jump = numpyro.sample("change", dist.Uniform(0, 300)), numpyro.sample("jump", dist.Normal(0, 2))
        numpyro.sample("y", dist.Normal((t >= change) * jump, 1), obs=y)

    t = np.arange(256.0)
    y = np.random.default_rng(0).normal(3 * (t >= 200))
    with pytest.warns(hp.EngineWarning, match="nats below"):
        hp.Learner(hp.Family(model, memory=0), engine=hp.StreamingVB()).extend(y, covariates={"t": t})
