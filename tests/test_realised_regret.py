"""`tail_leader` against the exact distribution of regret, and `estimate_regret` against known truths."""

import itertools

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from statsmodels.discrete.discrete_model import Logit

import hpregret as hp
from benchmarks.measuring import PAPER
from benchmarks.ranks import logistic, rank_test
from hpregret.studies.worst_cases import Leader


def exact_regret(rows, horizon):
    """Each total regret's probability for the leader on a chain of order 0 or 1, by its leads and its context."""
    rows, states = np.array(rows), {(0, 0, (0,) * np.size(rows)): 1.0}
    for _ in range(horizon):
        later = {}
        for (regret, context, counts), chance in states.items():
            table = np.reshape(counts, rows.shape)
            for y in np.flatnonzero(rows[context]):
                after = table + np.outer(np.arange(len(rows)) == context, np.arange(rows.shape[1]) == y)
                step = int(table[context].argmax() != y) - int(rows[context].argmax() != y)
                key = regret + step, y % len(rows), tuple((after - after.min(axis=1, keepdims=True)).ravel())
                later[key] = later.get(key, 0) + chance * rows[context, y]
        states = later
    regrets, chances = np.array([key[0] for key in states]), np.array([*states.values()])
    return {regret: chances[regrets >= regret].sum() for regret in np.unique(regrets)}


CHANCES = (0.5, 0.501, 0.55, 0.7, 0.3)


@pytest.mark.parametrize(
    ("truths", "horizon"),
    [
        ([[[1 - p, p]] for p in CHANCES], 40),
        ([[[1 - p, p], [1 - q, q]] for p, q in itertools.product(CHANCES[1:4], repeat=2)], 12),
        ([[[0.33, 0.33, 0.34]], [[0.2, 0.39, 0.41]], [[0, 0.49, 0.51]]], 14),
    ],
)
def test_tail_leader_against_the_exact_distribution(truths, horizon):
    looseness = []
    for rows in truths:
        for regret, tail in exact_regret(rows, horizon).items():
            # Had the bound been below this regret at a δ just under its tail, it would fail more often than δ.
            bound = hp.bounds.tail_leader(contexts=len(rows), states=len(rows[0]), horizon=horizon, delta=min(tail, 1))
            looseness.append(bound * horizon / max(regret, 1e-9))
    assert 1 <= min(looseness) < 2.5


def test_its_published_values_and_the_plan():
    found = hp.bounds.tail_leader(contexts=[8, 8, 1], states=2, horizon=[1000, 10_000, 1000], delta=0.05)
    np.testing.assert_allclose(found, [0.0891, 0.0264, 0.0397], atol=5e-5)
    assert (hp.plan(PAPER, 0.05), hp.plan(PAPER, 0.05).envelope) == (2941, "tail_leader")
    costs = hp.plan(PAPER, 0.05, loss=hp.losses.Costs([[0, 1], [0.5, 0]]))
    assert (costs, costs.envelope) == (59_443, "tail_redundancy")
    assert hp.plan(hp.Markov(2, 3), 0.05) > 2941


def test_studies_show_it_only_where_it_holds(tmp_path):
    def study(family, **settings):
        return hp.simulate(family, 20, 8, **settings)

    study(hp.Markov(2, 1), truth=hp.Markov(2, 0)).to_netcdf(tmp_path / "study.nc")
    row = hp.summarise(xr.load_dataset(tmp_path / "study.nc"), delta=0.2).loc["tail_leader"]
    assert row["envelope"] == pytest.approx(hp.bounds.tail_leader(contexts=2, states=2, horizon=20, delta=0.2) + 1 / 20)
    for other in (study(hp.Markov(2, 0), truth=hp.Markov(2, 1)), study(hp.Markov(2, discount=0.9))):
        assert "tail_leader" not in other["bound"]
    for family, loss in [
        (hp.ContextTree(2, 1), None),
        (hp.Markov(2), hp.losses.Brier()),
        (hp.Markov(2, 0, 1e14), None),
    ]:
        assert Leader.of(family, loss or hp.losses.ZeroOne(), 20) is None


@pytest.mark.parametrize(
    "family",
    [hp.Markov(3, 1), hp.Mixture([hp.Markov(2, 0), hp.ContextTree(2, 2, start=[0, 0])], [1, 2])],
    ids=["chain", "mixture with a tree"],
)
def test_ranks_are_uniform(family):
    assert min(rank_test(family, 40, trials=150, draws=9).values()) > 0.001


def test_a_law_gives_its_own_study():
    truth, learner = hp.Markov(2, 1, start=[0]).at(rows=[[0.3, 0.7], [0.6, 0.4]]), hp.Markov(2, 0)
    study, replay = hp.simulate(learner, 50, 1, truth), hp.replay(learner, 0, 50, truth)
    estimate = hp.estimate_regret(replay.learner, truth, draws=2)
    for name in ("regret", "tv", "kl", "log_ratio"):
        np.testing.assert_allclose(estimate[name][1], study[name][0], atol=1e-12)


def test_any_run_against_any_family_stays_below_hindsight():
    y = np.random.default_rng(0).choice(["a", "b", None], 300, p=[0.6, 0.3, 0.1])
    theirs, assume = hp.score([[0.2, 0.8]] * 300, y, ["a", "b"]), hp.Markov(["b", "a"], 1, discount=0.9)
    estimate, certificate = hp.estimate_regret(theirs, assume, 50).isel(time=-1), hp.certify(theirs, assume=assume)
    assert (estimate["time"], estimate["rounds"]) == (300, certificate.rounds)
    assert estimate["regret"].median() == estimate["regret"].max() == pytest.approx(certificate.hindsight)
    assert 0 < hp.estimate_regret(hp.predict(hp.adaptive("ab", 2), y), draws=20)["kl"][:, -1].mean() < 0.05


def test_a_model_on_any_engine_gets_the_true_posterior():
    family, covariates = logistic(100)
    y = hp.replay(family, 0, 100, covariates=covariates).learner.outcomes
    tempered = hp.predict(family, y, engine=hp.SMC(learning_rate=0.01), covariates=covariates)
    ratios = hp.estimate_regret(tempered, draws=64)["log_ratio"][:, -1] + tempered.log_evidence
    x = np.c_[np.ones(100), np.r_[0, y[:-1]], covariates["x"]]
    top = Logit(y, x).fit(disp=False).llf
    # Twice the distance from the maximum is nearly a χ² with a degree of freedom for each parameter.
    assert 0.7 < float(top - ratios.mean()) < 2.5


def test_numbers_against_closed_forms():
    y = np.cumsum(np.random.default_rng(0).normal(size=200))
    run, family = hp.predict(hp.adaptive(), y), hp.Autoregression(0)
    estimate = hp.estimate_regret(run, family, draws=3).isel(draw=0, time=-1)
    truth = next(family.truths(run.rounds, 3, np.random.default_rng(0), None)).parts[0].leaves
    grid = truth["loc"][4:] + truth["scale"][4:] * np.linspace(-7, 7, 701)
    p, q = (
        stats.norm.pdf(grid, truth["loc"][4:], truth["scale"][4:]),
        np.exp(run.forecasts.rows(np.arange(4, 200)).log_densities(grid)),
    )
    assert estimate["kl"] == pytest.approx(np.trapezoid(p * np.log(p / q), grid).mean(), rel=0.01)
    assert estimate["tv"] == pytest.approx(np.trapezoid(np.maximum(p - q, 0), grid).mean(), rel=0.01)
    assert estimate["regret"] * 196 == pytest.approx(float(estimate["log_ratio"]))
