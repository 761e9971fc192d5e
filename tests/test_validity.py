"""Small seeded versions of the validity benchmark."""

import numpy as np
import pytest

import hpregret as hp
from benchmarks import trials, validity
from models import covariate_transitions


@pytest.mark.thorough
def test_the_benchmark_catches_wrong_formulas():
    printed, unpaid = validity.controls(trials=400)
    assert (printed.failures, printed.passed, unpaid.passed) == (1, True, True)
    assert unpaid.rate > 0.05


@pytest.mark.thorough
def test_the_right_formulas_pass_the_same_checks():
    assert all(tally.rate <= tally.delta for tally in validity._one_sure_round())
    (tally,) = trials.try_worst_moment(400, deltas=(0.05,))
    assert tally.rate <= 0.05


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        (covariate_transitions.model, {"covariates": {"x": np.random.default_rng(0).normal(size=200)}}),
        (hp.HiddenMarkov(3, hidden=2), {}),
    ],
)
@pytest.mark.usefixtures("optimised")
@pytest.mark.thorough
def test_martingale_certificates_cover_their_truths(family, settings):
    make = trials.from_prior(family, 200, engine=validity.SMALL_SMC, **settings)
    tallies = list(trials.try_certificates("", "", 8, make))
    assert len(tallies) == 6
    assert not any(tally.failures for tally in tallies)


def test_a_logistic_autoregression_gets_a_useful_certificate():
    covariates = {"x": np.random.default_rng(0).normal(size=1000)}
    replay = hp.replay(covariate_transitions.model, 0, covariates=covariates)
    certificate = hp.certify(replay.learner)
    assert (certificate.basis, certificate.hindsight) == ("martingale", None)
    assert replay.regret[-1] <= certificate.bound <= 0.15
