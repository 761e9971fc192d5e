import itertools
import math

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import MCMC, NUTS

import hpregret as hp
from tests import oracles

rows_of_data = st.lists(
    st.tuples(st.sampled_from([0, 1, 2, 0, 1, 2, None]), st.integers(0, 2)), min_size=1, max_size=60
)


@given(rows_of_data, st.sampled_from([0, 1, 2, 3, 20]), st.booleans(), st.booleans(), st.sampled_from([0.1, 0.5, 2.0]))
def test_forecasts_are_the_smoothed_counts(rows, order, has_start, has_groups, alpha):
    y, groups = zip((0, 0), *rows, strict=True)
    groups, start = groups if has_groups else None, [(2 * t) % 3 for t in range(order)] if has_start else None
    run = hp.predict(hp.Markov(3, order, alpha, start), y, groups=groups)
    np.testing.assert_allclose(run.probabilities, oracles.chain_forecasts(y, 3, order, alpha, start, groups))


@pytest.mark.parametrize("order", [2, 7, 12])
def test_blocks_carry_gaps_and_groups_across_their_edges(order, monkeypatch):
    monkeypatch.setattr("hpregret.conjugate.counting.block_for", lambda states: 256)
    rng = np.random.default_rng(order)
    y = [None if rng.random() < 0.03 else int(rng.random() < 0.1) for _ in range(1025)]
    groups = rng.integers(2, size=len(y)) * (np.arange(len(y)) > 400)
    run = hp.predict(hp.Markov(4, order), y, groups=groups)
    np.testing.assert_allclose(run.probabilities, oracles.chain_forecasts(y, 4, order, 0.5, groups=groups))


@pytest.mark.parametrize("start", [None, (1, 0)])
def test_evidence_is_the_dirichlet_integral_and_sums_to_one(start):
    sequences = list(itertools.product(range(2), repeat=7))
    evidence = [hp.predict(hp.Markov(2, 2, 0.7, start), y).log_evidence for y in sequences]
    np.testing.assert_allclose(evidence, [oracles.log_chain_evidence(y, 2, 2, 0.7, start) for y in sequences])
    assert np.exp(evidence).sum() == pytest.approx(1)


def worst_redundancy(states, order, alpha, start, horizon):
    return max(
        oracles.best_log_likelihood(y, order, start) - oracles.log_chain_evidence(y, states, order, alpha, start)
        for y in itertools.product(range(states), repeat=horizon)
    )


@pytest.mark.parametrize(("states", "order", "horizon"), [(2, 0, 8), (2, 1, 9), (2, 2, 3), (2, 2, 10), (3, 1, 7)])
@pytest.mark.parametrize("alpha", [0.05, 0.5, 1, 3])
def test_redundancy_against_every_sequence(states, order, horizon, alpha):
    worst, claimed = (
        worst_redundancy(states, order, alpha, [0] * order, horizon),
        hp.Markov(states, order, alpha, [0] * order).redundancy(horizon),
    )
    assert claimed == pytest.approx(worst) if alpha >= 0.5 else claimed >= worst
    assert (
        hp.Markov(states, order, alpha).redundancy(horizon)
        >= worst_redundancy(states, order, alpha, None, horizon) - 1e-9
    )


def test_a_missing_value_is_no_symbol_and_is_not_crossed():
    for missing in (None, np.nan, pd.NA):
        run = hp.predict(hp.Markov(["a", "b"]), ["a", "b", "a", "a", missing, "a", "a"])
        assert run.next.probabilities[0] == 0.625
        assert np.isnan([run.log_scores[4], run.losses[4]]).all()


@pytest.mark.parametrize(("y", "groups"), [("babacaba", [1, 1, 1, 1, 1, 2, 2, 2]), ("baabbaca", "xxyxyxxy")])
def test_groups_are_never_joined(y, groups):
    run = hp.predict(hp.Markov("abc"), y, groups=groups)
    np.testing.assert_allclose(run.next.probabilities, [1 / 9, 5 / 9, 3 / 9])
    np.testing.assert_allclose(run.forecast(group=groups[0]).probabilities, 1 / 3)
    np.testing.assert_allclose(run.forecast(group="new").probabilities, [3 / 7, 3 / 7, 1 / 7])


def test_a_symbol_seen_only_last_has_a_uniform_row():
    np.testing.assert_allclose(hp.predict(hp.Markov("abc"), "abac").next.probabilities, 1 / 3)


@pytest.mark.parametrize("family", [hp.Markov(["a"]), hp.ContextTree(["a"], 2), hp.universal(["a"])])
def test_one_state(family):
    run = hp.predict(family, "a" * 12)
    assert (run.probabilities == 1).all()
    assert run.losses.sum() == 0
    assert hp.certify(run).bound == 0


def test_labels_are_kept_apart_and_in_order():
    run = hp.predict(hp.Markov(["/bin/bash", "bash"], 0), ["bash", "bash", "/bin/bash"])
    np.testing.assert_allclose(run.next.probabilities, [3 / 8, 5 / 8])
    assert list(run.actions) == ["/bin/bash", "bash", "bash"]


@pytest.mark.parametrize(
    "y",
    [
        np.array([1.0, 0, np.nan, 1]),
        pd.Series([1, 0, None, 1], dtype="Int64"),
        pd.Series([1, 0, None, 1], dtype="category"),
        np.ma.array([1, 0, 0, 1], mask=[0, 0, 1, 0]),
        [True, False, None, True],
        iter([1, 0, None, 1]),
    ],
)
def test_containers_agree(y):
    np.testing.assert_array_equal(
        hp.predict(hp.Markov(2), y).log_scores, hp.predict(hp.Markov(2), [1, 0, None, 1]).log_scores
    )


def test_a_million_symbols():
    y = np.random.default_rng(0).integers(3, size=10**6)
    counts = np.bincount(3 * np.append(0, y[:-1]) + y).reshape(3, 3)
    cells = sum(math.lgamma(n + 0.5) - math.lgamma(0.5) for n in counts.ravel())
    expected = cells + sum(math.lgamma(1.5) - math.lgamma(n + 1.5) for n in counts.sum(axis=1))
    run = hp.predict(hp.Markov(3, start=[0]), y)
    assert run.log_evidence == pytest.approx(expected, abs=1e-6)
    np.testing.assert_array_equal(run.actions, run.probabilities.argmax(axis=1))


def test_a_large_alphabet_needs_only_the_contexts_seen():
    y = np.random.default_rng(0).integers(74, size=500).tolist()
    run = hp.predict(hp.Markov(74, 8), y)
    np.testing.assert_allclose(run.probabilities, oracles.chain_forecasts(y, 74, 8, 0.5))
    with pytest.raises(ValueError, match=r"needs 66,[\d,]+ numbers"):
        hp.predict(hp.Markov(74, 8), y, engine=hp.NUTS())


def test_a_table_past_the_limit_is_refused_before_it_is_made(monkeypatch):
    monkeypatch.setattr(hp.Markov, "exact", None)
    with pytest.raises(ValueError, match="limit is 134,217,728"):
        hp.predict(hp.Markov(1000, 8), np.random.default_rng(0).integers(1000, size=50_000))


def test_a_law_reads_its_rows_oldest_symbol_first():
    rows = np.array([[0.1, 0.9], [0.2, 0.8], [0.3, 0.7], [0.4, 0.6]])
    run = hp.predict(hp.Markov(2, order=2).at(rows=rows), [1, 0, 1, 1])
    np.testing.assert_allclose([*run.probabilities[:, 0], run.next.probabilities[0]], [0.5, 0.5, 0.3, 0.2, 0.4])


@pytest.mark.parametrize("start", [None, [0, 1]])
def test_markov_is_a_numpyro_model(start):
    y = hp.replay(hp.Markov(2, 2, 2.0), run=1, horizon=300).learner.outcomes
    mcmc = MCMC(NUTS(hp.Markov(2, order=2, start=start)), num_warmup=150, num_samples=400, progress_bar=False)
    mcmc.run(jax.random.key(0), y)
    followers = oracles.by_context(y, oracles.contexts(y, 2, start))
    expected = [(sum(followers[c]) + 0.5) / (len(followers[c]) + 1) for c in itertools.product(range(2), repeat=2)]
    np.testing.assert_allclose(mcmc.get_samples()["rows"][..., 1].mean(axis=0), expected, atol=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hp.predict(hp.Markov("ab"), "abxa"), "'x' at position 2"),
        (lambda: hp.predict(hp.Markov(2), np.array([0, -1])), "-1 at position 1"),
        (lambda: hp.predict(hp.Markov(2), [0, 0.5]), "0.5 at position 1"),
        (lambda: hp.predict(hp.Markov(2), []), "y takes at least one"),
        (lambda: hp.predict(hp.Markov(2), [None, np.nan]), "every value is missing"),
        (lambda: hp.predict(hp.Markov(2), np.zeros((3, 2))), "vector outcomes"),
        (lambda: hp.predict(hp.Markov(2), [0, 1], groups=[1]), "groups takes one id a round"),
        (lambda: hp.predict(hp.Markov(2), [0, 1], groups=[1, None]), "no id at position 1"),
        (lambda: hp.predict(hp.Markov(2), [0, 1], covariates={"x": [1, 2]}), "does not take"),
        (lambda: hp.predict(hp.Markov(2), [0, 1], engine="nuts"), "engine takes"),
        (lambda: hp.predict(hp.Markov(2), [0, 1], seed=-1), "seed takes"),
        (lambda: hp.predict(hp.Markov, [0, 1]), "family takes"),
        (lambda: hp.Markov(2, order=-1), "order takes a whole number from 0"),
        (lambda: hp.Markov(2, order=65), "order takes"),
        (lambda: hp.Markov(0), "states takes"),
        (lambda: hp.Markov(10**9), "states takes"),
        (lambda: hp.Markov(["a", "a"]), "more than once"),
        (lambda: hp.Markov(2, concentration=0), "concentration takes"),
        (lambda: hp.Markov(2, 2, start=[0]), "start takes"),
        (lambda: hp.Markov(2).at(rows=[[0.5, 0.6], [1, 0]]), "rows takes"),
        (lambda: hp.Markov(2).at(row=[[1, 0], [1, 0]]), "takes the parameters"),
        (lambda: hp.ContextTree(2, 3, stop=1.5), "stop takes"),
        (lambda: hp.predict(hp.ContextTree(2, 3), [0], engine=hp.NUTS()), "closed form only"),
        (lambda: hp.predict(hp.HiddenMarkov(2, 2), [0], engine=hp.Exact()), "no closed form"),
        (lambda: hp.certify(hp.predict(hp.Markov(2), [0]), delta=0), "delta takes"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
