import numpy as np
import pytest
import xarray as xr

import hpregret as hp
from benchmarks.measuring import PAPER
from hpregret.arithmetic import vector_log
from hpregret.devices import float64_jit
from hpregret.losses import Brier, Costs, Log, Squared
from hpregret.studies.study import VARIABLES, Study
from models import covariate_transitions


@pytest.fixture(scope="module")
def paper():
    return hp.simulate(PAPER, horizon=1000, runs=20_000)


def test_the_table_of_the_papers_experiment(paper):
    at = paper.sel(time=[100, 1000])
    np.testing.assert_allclose(at["regret"].mean("run"), [0.0501, 0.0094], rtol=0.02)
    np.testing.assert_allclose(at["regret"].quantile(0.95, "run"), [0.10, 0.020], rtol=0.11)
    np.testing.assert_allclose(at["mean_tv"], [0.1186, 0.0464], rtol=0.01)
    np.testing.assert_allclose([at["divergence"], at["log_ratio"].mean("run")], [[6.62, 14.8]] * 2, rtol=0.015)
    tails = at["envelope"].sel(bound=["tail_tv", "tail_kl", "tail_redundancy"])
    np.testing.assert_allclose(tails, [[10.03, 3.88], [2.85, 1.26], [0.690, 0.289]], rtol=0.01)


def test_lemma_1_and_the_redundancy_hold_in_every_run(paper):
    assert (paper["tv"] <= np.sqrt(paper["kl"] / 2 + 1e-15)).all()
    assert (paper["log_ratio"] <= paper["redundancy"] + 1e-9).all()


def test_the_summary(paper):
    summary = hp.summarise(paper)
    assert not summary["exceeded"].any()
    assert summary.index[summary["vacuous"]].tolist() == ["tail_tv", "tail_kl"]
    assert summary.loc["tail_redundancy", "ratio"] == pytest.approx(0.289 / 0.020, rel=0.06)
    assert 20 < summary.loc["tail_redundancy", "vacuous_until"] < 40
    inflated = hp.summarise(paper.assign(regret=paper["regret"].where(paper["run"] >= 200, 0.5)))
    assert inflated["exceeded"].to_dict() == dict.fromkeys(summary.index, 0) | {
        "tail_redundancy": 0.01,
        "tail_leader": 0.01,
        "pathwise": 0.01,
    }


def test_a_run_depends_on_the_seed_and_its_number_alone(paper, monkeypatch):
    monkeypatch.setattr(Study, "chunk", lambda self, devices: self.batch)
    few = hp.simulate(PAPER, horizon=1000, runs=600)
    xr.testing.assert_equal(few[list(VARIABLES)], paper[list(VARIABLES)].isel(run=slice(600)))
    assert not hp.simulate(PAPER, horizon=1000, runs=600, seed=1)["tv"].equals(few["tv"])


@pytest.mark.parametrize(
    ("family", "truth", "loss"),
    [
        (hp.Markov(3, 2), None, None),
        (hp.Markov(20, 1), None, None),
        (hp.Markov(2, 0), hp.Markov(2, 2, start=[1, 0]), Costs([[0, 5], [1, 1]])),
        (hp.Markov(3, 1, 0.01), None, Brier()),
        (hp.Markov(3, 1), hp.HiddenMarkov(3, 2), Log()),
        (hp.HiddenMarkov(3, 2).draw(0, 0), hp.Markov(3), Squared(0, 1.5)),
    ],
)
def test_the_fast_path_is_the_plain_one(family, truth, loss, monkeypatch):
    fast = hp.simulate(family, 60, 5, truth, loss, times=[1, 7, 60])
    replay = hp.replay(family, 3, 60, truth, loss)
    np.testing.assert_allclose(replay.regret[[0, 6, 59]], fast["regret"][3], atol=1e-12)
    monkeypatch.setattr(type(family), "exact_predictor", lambda self: None)
    xr.testing.assert_allclose(hp.simulate(family, 60, 5, truth, loss, times=[1, 7, 60]), fast, atol=1e-11)


def test_theorem_5():
    phi, psi, horizon = 0.1, 0.125, 50
    truth, learner = hp.counterexample(phi, psi)
    last = hp.simulate(learner, horizon, 20_000, truth).isel(time=-1)
    unlucky = last["regret"].values > 0
    assert unlucky.mean() == pytest.approx(phi, abs=0.006)
    np.testing.assert_allclose(last["regret"], unlucky * 49 / 50)
    np.testing.assert_allclose(last["tv"], unlucky * (1 - psi) * 49 / 50, atol=1e-12)
    assert last["divergence"] == pytest.approx(49 * unlucky.mean() * np.log(1 / psi))


def coin(chance):
    return hp.Markov(2, 0).at(rows=[[1 - chance, chance]])


@pytest.mark.parametrize(
    ("family", "truth", "applies"),
    [
        (hp.Markov(2, 2), hp.Markov(2, 1, start=[1]), True),
        (hp.Markov(2, 1), hp.Markov(2, 2), False),
        (hp.Markov(2, 1, start=[0]), hp.Markov(2, 1, start=[1]), False),
        (hp.Markov(2, 1, start=[0]), hp.Markov(2, 1), False),
        (hp.ContextTree(2, 2), None, True),
        (hp.universal(2, 2), coin(0.3), True),
        (hp.Mixture([coin(0.2), coin(0.6)]), None, True),
        (hp.Mixture([coin(0.2), coin(0.6)]), coin(0.3), False),
        (coin(0.2), coin(0.3), False),
    ],
)
def test_tail_redundancy_needs_the_truth_in_the_family(family, truth, applies):
    study = hp.simulate(family, 30, 20, truth)
    assert ("tail_redundancy" in study["bound"]) == applies
    assert not applies or (study["log_ratio"] <= study["redundancy"] + 1e-9).all()


def test_another_engine_meets_the_same_sequences():
    exact, sampled = (hp.simulate(PAPER, 100, 3, engine=engine) for engine in (None, hp.SMC()))
    np.testing.assert_allclose(sampled["tv"], exact["tv"], atol=0.03)
    assert hp.replay(PAPER, 2, 100, engine=hp.SMC()).regret[-1] == pytest.approx(sampled["regret"][2, -1].item())


def test_a_users_model_as_truth_and_as_learner():
    model, inputs = covariate_transitions.model, {"covariates": {"x": np.tile([-2.0, 2.0], 50)}}
    truth = hp.Family(model).at(intercept=0, persistence=0, slope=1)
    informed = hp.simulate(model, 100, 4, truth, engine=hp.SMC(128), **inputs)
    blind = hp.simulate(coin(0.5), 100, 4, truth, **inputs)
    np.testing.assert_allclose(blind["tv"], 1 / (1 + np.exp(-2)) - 0.5)
    assert informed["tv"][:, -1].max() < 0.12


def test_the_vector_log():
    x = np.exp(np.random.default_rng(0).uniform(-700, 700, 1000))
    x = np.concatenate([x, 1 + np.linspace(-0.3, 0.42, 1000), [1, np.inf]])
    np.testing.assert_allclose(float64_jit(vector_log)(x), np.log(x), rtol=1e-14)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": 0}, "horizon takes"),
        ({"runs": 10**8}, "limit is"),
        ({"delta": 1}, "delta takes"),
        ({"times": [2000]}, "times takes"),
        ({"truth": hp.Markov(3)}, "truth takes"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        hp.simulate(PAPER, **settings)


def test_a_loss_with_no_form_for_the_device_gives_the_same_study():
    plain = type("Plain", (hp.losses.Brier,), {"of_batch": hp.losses.Loss.of_batch})
    ours, theirs = (hp.simulate(hp.Markov(2), 30, 6, loss=loss()) for loss in (plain, hp.losses.Brier))
    np.testing.assert_allclose(ours["regret"], theirs["regret"], atol=1e-12)
