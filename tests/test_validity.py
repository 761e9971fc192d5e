"""Small seeded versions of the validity benchmark."""

import functools
from unittest import mock

import numpy as np
import pytest

import hpregret as hp
from benchmarks import trials, validity
from hpregret.bounds import martingale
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
    ("family", "true", "learned", "covariates"),
    [
        (
            hp.Family(covariate_transitions.model),
            {"intercept": 1, "persistence": 0.3, "slope": 0.3},
            {"intercept": -0.01, "persistence": 0, "slope": 0},
            {"x": np.random.default_rng(0).normal(size=250)},
        ),
        (
            hp.HiddenMarkov(2, hidden=2),
            {"initial": [0.5, 0.5], "transitions": [[0.9, 0.1], [0.1, 0.9]], "emissions": [[0.1, 0.9], [0.3, 0.7]]},
            {"emissions": [[0.501, 0.499]] * 2},
            {},
        ),
    ],
    ids=["logistic", "hidden Markov"],
)
@pytest.mark.usefixtures("optimised")
@pytest.mark.thorough
def test_martingale_certificates_cover_their_truths_and_smaller_ones_do_not(family, true, learned, covariates):
    """The bound is nearly tight for a learner that barely prefers the wrong symbol, so a wrong one shows."""
    replay = trials.from_prior(family.at(**true | learned), 250, family.at(**true), covariates=covariates)
    # A run keeps the maximum that was searched for, so the controls cost little.
    make = functools.cache(lambda trial: (*replay(trial)[:3], family))

    def passed():
        return [tally.passed for tally in trials.try_certificates("", "", 16, make)]

    assert passed() == [True] * 6
    right = martingale.grid_bound
    for wrong in (
        lambda *given: right(*given) * 0.75,
        lambda excess, *others: right(excess / 2, *others),
        lambda excess, psi, *others: right(excess, psi / 2, *others),
    ):
        with mock.patch.object(martingale, "grid_bound", wrong):
            assert not all(passed())


def test_a_logistic_autoregression_gets_a_useful_certificate():
    covariates = {"x": np.random.default_rng(0).normal(size=1000)}
    replay = hp.replay(covariate_transitions.model, 0, covariates=covariates)
    certificate = hp.certify(replay.learner)
    assert (certificate.basis, certificate.hindsight) == ("martingale", None)
    assert replay.regret[-1] <= certificate.bound <= 0.15
