import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hpregret as hp
from benchmarks.baselines import bayesml_forecasts
from hpregret.files import read_sequence
from tests import oracles


@given(st.sampled_from([(2, 0), (2, 1), (2, 3), (3, 2)]), st.sampled_from([0.1, 0.5, 0.9]), st.data())
def test_against_every_small_tree(shape, stop, data):
    states, depth = shape
    symbols = data.draw(st.lists(st.integers(0, states - 1), min_size=depth + 1, max_size=40))
    start, y = symbols[:depth], symbols[depth:]
    joints = {frozenset(leaves): joint for leaves, joint in oracles.tree_joints(y, states, depth, 0.3, stop, start)}
    run = hp.predict(hp.ContextTree(states, depth, 0.3, stop, start), y)
    tree, evidence = run.most_probable_tree(), sum(joints.values())
    assert run.log_evidence == pytest.approx(math.log(evidence))
    assert tree.posterior == pytest.approx(max(joints.values()) / evidence)
    assert joints[frozenset(tree.leaves)] / evidence == pytest.approx(tree.posterior)


@pytest.mark.parametrize(("start", "y", "chance"), [("010", "0110100", 95 / 32768), ("110", "0100110", 7 / 2048)])
def test_published_binary_examples(start, y, chance):
    assert hp.predict(hp.ContextTree("01", 3, start=start), y).log_evidence == pytest.approx(math.log(chance), 1e-12)


@pytest.mark.parametrize(("states", "depth"), [(2, 5), (4, 12)])
def test_every_forecast_is_that_of_bayesml(states, depth, monkeypatch):
    monkeypatch.setattr("hpregret.conjugate.counting.block_for", lambda states: 256)
    y = hp.replay(hp.Markov(states, 2, 0.2), run=0, horizon=1500).learner.outcomes
    run = hp.predict(hp.ContextTree(states, depth, start=y[:depth]), y[depth:])
    np.testing.assert_allclose(run.probabilities, bayesml_forecasts(states, depth, y), rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "column", "depth", "evidence", "posterior", "leaves"),
    [
        ("pewee.txt", None, 10, -367.192783198015, 0.124360381761, 11),
        ("sars_cov_2_MN908947.fasta", None, 10, -39904.1097255118, 0.963032470629, 13),
        ("seattle-weather.csv", "weather", 5, -1419.14466900454, 0.538708455022, 9),
    ],
)
def test_values_from_the_r_package_bct(data, name, column, depth, evidence, posterior, leaves):
    file = read_sequence(data / name, column=column)
    run = hp.predict(hp.ContextTree(file.states, depth, start=file.outcomes.iloc[:depth]), file.outcomes.iloc[depth:])
    tree = run.most_probable_tree()
    assert (run.log_evidence, tree.posterior, len(tree.leaves)) == pytest.approx((evidence, posterior, leaves), 1e-9)


def test_bits_per_page_view(data):
    file = read_sequence(data / "msnbc323.txt")
    runs = [
        hp.predict(family(file.states, 8), file.outcomes, groups=file.groups)
        for family in (hp.ContextTree, hp.universal)
    ]
    assert [-run.log_evidence / len(run) / math.log(2) for run in runs] == pytest.approx([2.896, 2.880], abs=5e-4)


def test_the_best_tree_accounts_for_gaps_and_groups():
    rng = np.random.default_rng(0)
    y = pd.Series(np.arange(400) // 2 % 2).where(rng.random(400) > 0.1)
    run = hp.predict(hp.ContextTree(2, 4), y, groups=np.arange(400) // 50)
    tree = run.most_probable_tree()
    assert tree.log_evidence == pytest.approx(run.log_evidence)
    assert set(tree.leaves) == set(itertools.product(range(2), repeat=2))


def test_the_default_stop_survives_a_large_alphabet():
    assert hp.predict(hp.ContextTree(100, 1), [0, 1] * 300).next.probabilities[0] > 0.8


@pytest.mark.parametrize("start", [None, (0, 1)])
@pytest.mark.parametrize("alpha", [0.125, 0.5])
def test_redundancy_bounds_every_sequence(start, alpha):
    for family in (hp.ContextTree(2, 2, alpha, start=start), hp.universal(2, 2)):
        begin = getattr(family, "start", None)
        worst = max(
            oracles.best_log_likelihood(y, 2, begin) - hp.predict(family, y).log_evidence
            for y in itertools.product(range(2), repeat=6)
        )
        assert worst <= family.redundancy(6) + 1e-9


def test_truths_are_drawn_from_the_prior_over_trees():
    family = hp.ContextTree(2, 2, stop=0.4)
    leaves = [len(np.unique(family.draw(0, run).parameters["rows"], axis=0)) for run in range(600)]
    expected = np.zeros(5)
    for tree, prior in oracles.trees(2, 2, 0.4):
        expected[len(tree)] += prior
    np.testing.assert_allclose(np.bincount(leaves) / 600, expected, atol=0.06)
    rows = next(
        law.parameters["rows"]
        for law in (family.draw(0, run) for run in range(600))
        if len(np.unique(law.parameters["rows"], axis=0)) == 2
    )
    np.testing.assert_array_equal(rows[:2], rows[2:])
