import numpy as np
import pytest
from scipy.special import logsumexp

import hpregret as hp
from models import gaussian_autoregression
from tests import oracles


def coin(chance):
    return hp.Markov(2, order=0).at(rows=[[1 - chance, chance]])


def test_evidence_is_the_weighted_sum_of_the_members(monkeypatch):
    monkeypatch.setattr("hpregret.conjugate.counting.block_for", lambda states: 256)
    y = [None if t % 17 == 0 else symbol for t, symbol in enumerate(np.random.default_rng(0).integers(2, size=600))]
    members, weights = [hp.Markov(2, 1), hp.ContextTree(2, 3), coin(0.5)], np.array([1, 2, 5])
    expected = logsumexp([hp.predict(member, y).log_evidence for member in members], b=weights / 8)
    assert hp.predict(hp.Mixture(members, weights), y).log_evidence == pytest.approx(expected)


def test_a_mixture_of_densities():
    family, y = hp.Family(gaussian_autoregression.model), oracles.autoregression(40)
    laws = [family.at(variance=1, intercept=0, weights=[slope]) for slope in (0, 0.5)]
    run, members = hp.predict(hp.Mixture(laws), y), [hp.predict(law, y) for law in laws]
    evidences = np.array([member.log_evidence for member in members])
    assert run.log_evidence == pytest.approx(logsumexp(evidences, b=0.5))
    assert run.next.mean == pytest.approx(np.exp(evidences[1] - logsumexp(evidences)) * 0.5 * y[-1])


def test_members_that_the_data_rule_out():
    run = hp.predict(hp.Mixture([coin(0), coin(1)]), [1, 1, 0, 0])
    np.testing.assert_array_equal(run.probabilities[:, 1], [0.5, 1, 1, 0.5])
    assert run.log_evidence == -np.inf
    assert hp.certify(run).refuted


def test_redundancy_of_laws_is_the_smallest_weight():
    assert hp.Mixture([coin(0.2), coin(0.7)], [0.9, 0.1]).redundancy(1000) == pytest.approx(np.log(10))


def test_the_engine_asked_for_runs_in_each_member():
    run = hp.predict(hp.Mixture([hp.Markov(2, 0), coin(0.5)]), [0, 1, 1, 1] * 5, engine=hp.SMC(particles=64))
    assert run.health.engine == "SMC and Exact"


@pytest.mark.parametrize(
    ("members", "weights", "message"),
    [
        ([], None, "at least one"),
        ([hp.Markov(2), hp.Markov(3)], None, "same states"),
        ([hp.Markov("ab"), hp.Markov("ba")], None, "same order"),
        ([hp.Markov(2), hp.Markov([1, 0])], None, "same order"),
        ([hp.Markov(2)], [1, 1], "weights takes"),
        ([hp.Markov(2), hp.Markov(2)], [1, 0], "weights takes"),
    ],
)
def test_bad_mixtures(members, weights, message):
    with pytest.raises(ValueError, match=message):
        hp.Mixture(members, weights)
