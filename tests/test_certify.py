import itertools
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from vega_datasets import data as vega

import hpregret as hp
from benchmarks import trials
from hpregret.certificates import challengers
from hpregret.files import read_sequence
from hpregret.losses import Brier, Costs, Log, Squared, ZeroOne
from tests import oracles

gappy = st.lists(st.sampled_from([0, 1, 0, 1, 1, None]), max_size=40).map(lambda y: [0, 1, 1, *y])
MATRIX = np.array([[0, 5], [1, 1], [3, -1]])
COST_OF = [
    (ZeroOne(), lambda action, z: action != z, [0, 1]),
    (Costs(MATRIX), lambda action, z: MATRIX[action, z], [0, 1, 2]),
    (Brier(), lambda p, z: 2 * (p - z) ** 2, None),
    (Squared(0, 0.5), lambda b, z: (b - z / 2) ** 2, None),
    (Log(), lambda p, z: -np.log(np.where(z, p, 1 - p)), None),
]


@given(gappy, st.integers(0, 2), st.sampled_from(COST_OF))
def test_hindsight_is_the_regret_against_the_best_rule(y, order, case):
    loss, cost, actions = case
    run, pasts = hp.predict(hp.ContextTree(2, 2), y, loss), list(oracles.contexts(y, order))
    covered = [t for t, past in enumerate(pasts) if y[t] is not None and None not in past]
    best = 0
    for symbols in map(np.array, oracles.by_context([y[t] for t in covered], [pasts[t] for t in covered]).values()):
        total = lambda action, symbols=symbols: cost(action, symbols).sum()  # noqa: E731
        best += (
            min(map(total, actions)) if actions else minimize_scalar(total, bounds=(0, 1), options={"xatol": 1e-10}).fun
        )
    certificate = hp.certify(run, assume=hp.Markov(2, order))
    assert (certificate.rounds, certificate.basis) == (len(covered), "hindsight")
    assert certificate.hindsight == pytest.approx((run.losses[covered].sum() - best) / len(covered), abs=1e-6)


@given(gappy)
def test_the_challengers_are_what_they_say(y):
    groups = np.arange(len(y)) % 2
    run = hp.predict(hp.universal(2, 3), y, groups=groups)
    np.testing.assert_allclose(challengers.universal_scores(hp.Markov(2, 3).chain, run.rounds), run.log_scores)
    for discount, scores in zip(
        challengers.DISCOUNTS, challengers.drift_scores(hp.Markov(2, 1).chain, run.rounds).T, strict=True
    ):
        counts = defaultdict(lambda: np.zeros(2))
        for past, symbol, score in zip(oracles.contexts(y, 1, groups=groups), y, scores, strict=True):
            if symbol is not None:
                assert score == pytest.approx(np.log((counts[past][symbol] + 0.5) / (counts[past].sum() + 1)))
                counts[past] = discount * counts[past] + np.eye(2)[symbol]


def test_the_running_maximum_likelihood():
    y, family = np.random.default_rng(0).integers(3, size=60).tolist(), hp.Markov(3, 2, start=[0, 0])
    fit = family.best_fit(hp.predict(family, y).rounds, np.ones(60, bool), [])
    np.testing.assert_allclose(
        fit.running, [oracles.best_log_likelihood(y[:t], 2, [0, 0]) for t in range(1, 61)], atol=1e-9
    )


def test_the_maximum_likelihood_of_alofi(data):
    run = hp.predict(hp.Markov(["0", "1-5", "6+"]), read_sequence(data / "alofi_rain.csv", column="rain").outcomes)
    assert run.family.best_fit(run.rounds, run.family.covered(run.rounds), []).total == pytest.approx(
        -1040.41854731, 1e-10
    )


def test_the_exact_chance_of_refuting_a_true_law_is_below_delta():
    law, delta = hp.Markov(2, order=0).at(rows=[[0.85, 0.15]]), 0.3
    runs = (hp.predict(law, y) for y in itertools.product(range(2), repeat=7))
    assert 0 < sum(np.exp(run.log_evidence) for run in runs if hp.certify(run, delta).refuted) <= delta


def test_chains_with_gaps_and_interleaved_groups():
    chain = hp.Markov(3, order=1)
    tallies = list(trials.try_certificates("", "", 60, trials.broken_chains(chain, chain, 300)))
    assert len(tallies) == 4
    assert all(tally.rate <= tally.delta for tally in tallies)


def test_longer_memory_is_refuted():
    y = hp.replay(hp.Markov(2, 3, 0.2), run=0, horizon=2000).learner.outcomes
    wrong, right = (hp.certify(hp.predict(hp.Markov(2, order), y)) for order in (1, 3))
    assert (wrong.refuted, wrong.bound, wrong.reason) == (True, None, "longer memory")
    assert wrong.hindsight is not None
    assert (right.refuted, right.bound) == (False, right.hindsight)


def test_slow_drift_is_refuted():
    y = np.random.default_rng(0).random(4000) < np.linspace(0.3, 0.7, 4000)
    certificate = hp.certify(hp.predict(hp.Markov(2, 1), y))
    assert (certificate.refuted, certificate.reason) == (True, "change over time")


def test_seattles_wet_and_dry_days():
    run = hp.predict(hp.Markov(2, 2), vega.seattle_weather()["precipitation"] > 0)
    assert [hp.certify(run, assume=hp.Markov(2, order)).refuted for order in range(3)] == [True, True, False]
    assert hp.certify(run).rounds == 1459


def test_a_challenger_joins_the_test():
    y = np.random.default_rng(0).integers(2, size=200)
    run, informed = hp.predict(hp.Markov(2), y), hp.score(0.2 + 0.6 * np.eye(2)[y], y)
    assert hp.certify(run).refuted is False
    assert hp.certify(run, challenger=informed).reason == "the challenger"
    with pytest.raises(ValueError, match="same data"):
        hp.certify(run, challenger=hp.predict(hp.Markov(2), 1 - y))


def test_an_assumption_may_list_the_states_in_another_order():
    run = hp.predict(hp.Markov("ab"), "aab" * 3 + "a" * 60)
    assert hp.certify(run, assume=hp.Markov("ba", 0).at(rows=[[0.1, 0.9]])).refuted is False
    assert hp.certify(run, assume=hp.Markov("ab", 0).at(rows=[[0.1, 0.9]])).refuted is True
    with pytest.raises(ValueError, match="run's outcomes"):
        hp.certify(run, assume=hp.Markov("xy"))


def test_until_is_the_certificate_of_the_first_rounds():
    y = np.random.default_rng(1).integers(2, size=100)
    early, alone = hp.certify(hp.predict(hp.Markov(2), y), until=40), hp.certify(hp.predict(hp.Markov(2), y[:40]))
    assert (early.bound, early.rounds, early.log_e_value) == pytest.approx(
        (alone.bound, alone.rounds, alone.log_e_value)
    )


def test_no_covered_round_gives_the_trivial_bound():
    certificate = hp.certify(hp.predict(hp.Markov(2, 3), [0, 1]))
    assert (certificate.bound, certificate.hindsight, certificate.rounds, certificate.refuted) == (1, None, 0, None)
