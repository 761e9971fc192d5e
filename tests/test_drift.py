"""Discounts, switching, back-off rows and given labels, against plain loops and enumeration."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

import hpregret as hp
from benchmarks.adaptive import SEQUENCES, bits, chain
from hpregret.files import read_sequence

RNG = np.random.default_rng(0)
Y = [None if RNG.random() < 0.1 else int(symbol) for symbol in RNG.choice(3, 150, p=[0.6, 0.3, 0.1])]
GROUPS, SHIFTS = RNG.integers(2, size=150), RNG.choice(["day", "night", "7"], 150)


def by_the_book(tree):
    """One round at a time, from the formulas."""
    depth, backs_off = tree.chain.order, isinstance(tree, hp.BackOffTree)
    counts, stops, pasts = defaultdict(lambda: np.zeros(3)), defaultdict(lambda: 0.5), defaultdict(tuple)
    forecasts, scored = [], 0
    for y, group, shift in zip(Y, GROUPS, SHIFTS, strict=True):
        nodes, own = [(tree.given and shift, level, pasts[group][:level]) for level in range(depth + 1)], []
        for n in map(counts.__getitem__, nodes):
            d, a = (tree.deduction, tree.strength) if backs_off else (0, 3 * tree.concentration)
            parent = own[-1] if backs_off and own else 1 / 3
            m = np.interp(n, [0, 1, 2], [0, 1, 1 + getattr(tree, "extra", 0)])
            own.append((n - d * m + (a + d * m.sum()) * parent) / (n.sum() + a))
        chances, is_deepest = own[-1], isinstance(tree, hp.Markov) or (backs_off and tree.exclusion)
        for node, here in reversed([*zip(nodes[:-1], own, strict=False)] * (not is_deepest)):
            chances = stops[node] * here + (1 - stops[node]) * chances
            if y is not None:
                g, r = stops[node] * here[y] / chances[y], (backs_off or tree.switching) / (scored + 2)
                stops[node] = (1 - r) * g + r * (1 - g)
        forecasts.append(chances)
        for node in reversed(nodes * (y is not None)):
            had_seen, counts[node] = counts[node][y] > 0, tree.discount * counts[node] + np.eye(3)[y]
            if had_seen and backs_off and tree.exclusion:
                break
        pasts[group], scored = () if y is None else (y, *pasts[group]), scored + (y is not None)
    return forecasts


def run_of(family):
    return hp.predict(family, Y, groups=GROUPS, covariates={"shift": SHIFTS} if family.covariates else None)


@pytest.mark.parametrize(
    "tree",
    [
        hp.Markov(3, 2, discount=0.8),
        hp.Markov(3, 0, given="shift"),
        hp.ContextTree(3, 2, 0.1, stop=0.5, discount=0.9, given="shift"),
        hp.ContextTree(3, 2, stop=0.5, switching=True),
        hp.BackOffTree(3, 2, discount=0.7),
        hp.BackOffTree(3, 2, 0.1, 0.8, exclusion=True),
        hp.BackOffTree(3, 2, 0.1, 0.8, exclusion=True, extra=0.4),
        hp.BackOffTree(3, 2, discount=0.7, extra=1),
    ],
    ids=repr,
)
def test_a_tree_follows_its_formulas(tree):
    np.testing.assert_allclose(run_of(tree).probabilities, by_the_book(tree), rtol=1e-11)


def test_switching_is_a_mixture_over_sequences_of_members():
    chances, prior, y = np.array([0.1, 0.5, 0.8]), np.array([0.5, 0.3, 0.2]), np.array([1, 1, 0, 0, 0, 1])
    total = 0
    for path in map(np.array, itertools.product(range(3), repeat=6)):
        rates = 1 / (np.arange(5) + 2)
        moves = (1 - rates) * (path[1:] == path[:-1]) + rates * prior[path[1:]]
        total += prior[path[0]] * moves.prod() * np.where(y, chances[path], 1 - chances[path]).prod()
    mixture = hp.Mixture([hp.Markov(2, 0).at(rows=[[1 - p, p]]) for p in chances], prior, switching=True)
    assert hp.predict(mixture, [1, 1, None, 0, 0, 0, 1]).log_evidence == pytest.approx(np.log(total), rel=1e-12)


def test_a_switching_mixture_stays_within_its_redundancy():
    mixture = hp.Mixture([hp.Markov(2, 0).at(rows=[row]) for row in ([1, 0], [0, 1])], [1, 99], switching=True)
    assert 0.8 < -hp.predict(mixture, [0] * 3000).log_evidence / mixture.redundancy(3000) <= 1


def test_adaptive_is_the_mixture_of_its_trees_live_saved_or_whole(tmp_path):
    family = hp.adaptive(3, 2, given="shift")
    run = run_of(family)
    np.testing.assert_allclose(run.probabilities.sum(axis=1), 1, rtol=1e-13)
    halves = [hp.Mixture([hp.Mixture([tree]) for tree in half.members], switching=True) for half in family.members]
    np.testing.assert_allclose(
        run.probabilities, run_of(hp.Mixture(halves, family.weights, True)).probabilities, rtol=1e-10
    )
    learner = hp.Learner(family)
    for t, (y, group, shift) in enumerate(zip(Y, GROUPS, SHIFTS, strict=True)):
        np.testing.assert_allclose(
            learner.forecast(group, {"shift": shift}).probabilities, run.probabilities[t], rtol=1e-10
        )
        learner.update(y, group, {"shift": 7 if shift == "7" else shift})
        if t == 70:
            learner.save(tmp_path / "saved")
            learner = hp.Learner.load(tmp_path / "saved")


def test_it_follows_a_change_and_costs_little_without_one():
    rng = np.random.default_rng(1)
    rows = np.repeat(rng.dirichlet(np.ones(3), (2, 3)), 2000, axis=0)
    y = chain(rows, rng)
    run, plain = hp.predict(hp.adaptive(3), y), hp.predict(hp.universal(3), y)
    assert (np.log(rows[range(4000), np.roll(y, 1), y]) - run.log_scores)[2500:].mean() < 0.025
    assert (plain.log_scores - run.log_scores)[:2000].sum() < 8
    useless = hp.predict(hp.adaptive(3, given="x"), y, covariates={"x": rng.integers(5, size=4000)})
    assert run.log_evidence - useless.log_evidence < 0.29 + np.log(4000) / 4
    assert "hp.adaptive" in hp.certify(plain, assume=hp.Markov(3)).advice


def test_hindsight_is_over_contexts_with_the_label():
    months = np.resize(np.repeat(["dry", "wet"], 100), 2000)
    y = RNG.random(2000) < np.where(months == "wet", 0.9, 0.1)
    run = hp.predict(hp.adaptive(2, 2, given="month"), y, covariates={"month": months})
    certificate = hp.certify(run, assume=hp.Markov(2, 0, given="month"))
    assert (certificate.contexts, certificate.refuted) == (2, False)
    assert certificate.hindsight == pytest.approx(run.mean_loss - np.mean(y != (months == "wet")))
    assert hp.certify(run, assume=hp.Markov(2, 0)).refuted


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: hp.Markov(2, discount=0), "discount takes"),
        (lambda: hp.Markov(2, discount=0.9).redundancy(10), "no worst-case redundancy"),
        (lambda: hp.predict(hp.Markov(2, discount=0.9), [0], engine=hp.SMC()), "no engine but Exact"),
        (lambda: hp.predict(hp.Markov(2, given="x"), [0]), "pass its labels"),
        (lambda: hp.predict(hp.Markov(2, given="x"), [0, 1], covariates={"x": ["a", None]}), "at position 1"),
        (lambda: hp.predict(hp.Markov("ab", given="x"), "abba" * 9, covariates={"x": [*"abba"] * 9}), "looks ahead"),
        (lambda: hp.Markov(2, given="x").at(rows=[[1, 0], [0, 1]]), "is given a label"),
        (lambda: hp.adaptive(given="x"), "for symbols"),
        (lambda: hp.BackOffTree(2, 1, deduction=[0.5]), "deduction takes"),
    ],
)
def test_refusals(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize("name", [name for name in SEQUENCES if name != "Alice"])
def test_real_sequences(name, data):
    path, options, prototype = SEQUENCES[name]
    file = read_sequence(data / path, **options)
    ours, theirs = (
        bits(hp.predict(x(file.states), file.outcomes, groups=file.groups)) for x in (hp.adaptive, hp.universal)
    )
    assert ours < min(theirs, 1.005 * prototype)


def test_a_long_sequence_is_forecast_alike_in_blocks_of_any_size():
    y, family = np.random.default_rng(1).choice(3, 9000, p=[0.6, 0.3, 0.1]), hp.adaptive(3)
    learner = hp.Learner(family)
    for part in np.split(y, 9):
        learner.extend(part)
    np.testing.assert_allclose(hp.predict(family, y).probabilities, learner.run().probabilities, rtol=1e-9)
