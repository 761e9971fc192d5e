"""Certificates that rest on a search for the likeliest parameters."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import hpregret as hp
from benchmarks import rugged
from hpregret.fit import maximum
from hpregret.losses import Brier, Costs, Squared

SMALL = hp.SMC(particles=64, moves=2)
pytestmark = pytest.mark.filterwarnings("ignore::hpregret.EngineWarning")


def top_of(run, certificate):
    """Under the log loss, the bound is the maximum less the run's score."""
    return certificate.bound * certificate.rounds + run.log_evidence


@pytest.mark.thorough
def test_an_unknown_frequency_among_thousands_of_peaks():
    r = np.random.default_rng(3)
    t, f, (a, b) = np.sort(r.uniform(0, 3000, 120)), r.uniform(0, 1), r.normal(size=2)
    y = a * np.sin(2 * np.pi * f * t) + b * np.cos(2 * np.pi * f * t) + r.normal(size=120)
    family = hp.Family(rugged.frequency)
    run, oracle = (
        hp.predict(x, y, engine=SMALL, covariates={"t": t}) for x in (family, family.at(f=f, amplitudes=[a, b]))
    )
    certificate = hp.certify(run)
    assert (certificate.reason, certificate.maximum) == (None, "search")
    assert 0 <= top_of(run, certificate) - oracle.log_evidence < 6
    assert "search" in repr(certificate)
    assert "surely" not in repr(certificate)


@pytest.mark.thorough
def test_a_true_family_with_a_frequency_is_not_refuted():
    def model(y, t):
        angle = 2 * jnp.pi * numpyro.sample("f", dist.Uniform(0, 0.5)) * t
        a, b = numpyro.sample("amplitudes", dist.Normal(0, 1).expand([2]).to_event(1))
        numpyro.sample("y", dist.Bernoulli(logits=a * jnp.sin(angle) + b * jnp.cos(angle)), obs=y)

    family, t = hp.Family(model, memory=0), np.arange(600.0)
    for f in (0.12, 0.31):
        y = np.random.default_rng(0).random(600) < stats.logistic.cdf(2 * np.sin(2 * np.pi * f * t))
        run = hp.predict(family.at(f=0.45, amplitudes=[0, 0]), y, covariates={"t": t})
        assert hp.certify(run, assume=family).refuted is False


def test_a_change_point_against_enumeration():
    family, horizon, covariates = rugged.FAMILIES["a change point"]
    for seed, change in enumerate([3, 77, 198]):
        y = np.random.default_rng(seed).normal(np.where(np.arange(horizon) < change, -2, 2))
        splits = (np.append(y[:k] - y[:k].mean(), y[k:] - y[k:].mean()) for k in range(1, horizon))
        best = max(stats.norm.logpdf(residuals).sum() for residuals in splits)
        for law in (family.at(change=change, means=[-2, 2]), family.at(change=100, means=[0, 0])):
            run = hp.predict(law, y, covariates=covariates)
            certificate = hp.certify(run, assume=family)
            assert certificate.bound >= 0
            assert top_of(run, certificate) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize(
    ("loss", "always"),
    [
        (None, lambda run: np.inf),
        (Squared(0, 1), lambda run: run.mean_loss),
        (Costs([[1, 6], [3, 2]], edges=[0.5]), lambda run: run.mean_loss - np.where(run.outcomes > 0.5, 2, 1).mean()),
    ],
)
def test_a_likelihood_that_cannot_be_searched_gets_the_bound_that_is_always_true(loss, always):
    family, horizon, _ = rugged.FAMILIES["a chaotic map"]
    y = family.bind({}, horizon).at(growth=3.9, first=0.3).sample(0, 0, horizon, {})
    run = hp.predict(family.at(growth=3.5, first=0.5), y, loss)
    certificate = hp.certify(run, assume=family, challenger=run)
    assert (certificate.bound, certificate.refuted) == (pytest.approx(always(run)), None)
    assert "too rugged" in certificate.reason
    assert "whatever the truth" in repr(certificate)


def test_a_top_that_only_a_law_or_a_challenger_knows_is_doubted():
    def needle(y):
        place = numpyro.sample("place", dist.Uniform(0, 1))
        numpyro.sample("y", dist.Bernoulli(jnp.where(abs(place - 0.3) < 1e-9, 0.9, 0.5)), obs=y)

    family, y = hp.Family(needle), np.random.default_rng(0).random(60) < 0.9
    informed, blind = (hp.predict(family.at(place=place), y, Brier()) for place in (0.3, 0.6))
    for run, challenger in [(informed, None), (blind, informed)]:
        certificate = hp.certify(run, assume=hp.Family(needle, memory=0), challenger=challenger)
        assert (certificate.bound, certificate.refuted) == (pytest.approx(run.mean_loss), None)
        assert certificate.reason.startswith("0 of 64")


def test_a_closed_form_says_so():
    certificate = hp.certify(hp.predict(hp.Markov(2), [0, 1, 1] * 5))
    assert certificate.maximum == "closed form"
    assert "closed form" in repr(certificate)


def test_peaks_are_counted_above_rounding_error():
    x = np.linspace(0, 10, 1000)
    assert maximum._peaks(np.stack([np.sin(2 * np.pi * x), 1e-9 * np.sin(50 * x)])) == 10
