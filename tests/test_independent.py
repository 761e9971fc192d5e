"""Many series in one batch, and joint paths across groups."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import hpregret as hp
from hpregret import devices
from hpregret.combine.independent import IndependentForecaster
from tests.test_contract import Rate, Sticky, poisson

SMALL = hp.SMC(particles=128)
POISSON = hp.Family(poisson, memory=0)


def panel(lengths, seed=0):
    rng = np.random.default_rng(seed)
    rows = [(f"s{n}", day, rng.poisson(1 + n % 4)) for n, length in enumerate(lengths) for day in range(length)]
    table = pd.DataFrame(rows, columns=["id", "day", "y"]).sample(frac=1, random_state=0)
    return table.assign(day=pd.to_datetime(table["day"], unit="D"))


def predict(family, table, **options):
    return hp.predict(family, table, column="y", groups="id", time="day", **options)


@pytest.mark.parametrize("engine", [SMALL, hp.StreamingVB("svb", nodes=16)], ids=["smc", "svb"])
def test_each_ragged_series_gets_what_it_would_alone(engine, monkeypatch):
    monkeypatch.setattr(IndependentForecaster, "_batch", 1)
    table = panel([50, 3, 1, 41, 20, 33]).query("not (id == 's3' and day == '1970-01-09')")
    run = predict(hp.Independent(POISSON), table, engine=engine)
    for name, own in table.groupby("id"):
        alone = hp.predict(POISSON, own, column="y", time="day", engine=engine)
        np.testing.assert_allclose(run.log_scores[table["id"] == name], alone.log_scores, rtol=1e-6)
        assert run.forecast(name).mean == pytest.approx(alone.next.mean)
    assert run.forecast("new").mean == pytest.approx(np.exp(0.625), rel=0.15)


def test_a_backtest_is_that_of_each_series_alone():
    table, options = panel([30, 12, 25]), {"column": "y", "time": "day", "steps": 2, "since": -4}
    whole = hp.backtest(hp.Independent(POISSON), table, groups="id", engine=SMALL, **options).to_frame()
    for name, own in table.groupby("id"):
        alone = hp.backtest(POISSON, own, engine=SMALL, **options).to_frame()
        ours = whole[whole["group"] == name]
        np.testing.assert_array_equal(ours["time"], alone["time"])
        np.testing.assert_allclose(ours["mean"], alone["mean"], rtol=0.02)


def test_series_with_priors_from_their_own_first_rounds_share_one_compilation(compilations):
    def own_scale(y):
        centre, spread = y[:4].mean(), y[:4].std()
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(centre, spread)), spread), obs=y)

    shape, family = np.random.default_rng(0).normal(size=20), hp.Independent(hp.Family(own_scale, training=4))

    def means(*scales):
        y, groups = np.outer(scales, shape).ravel(), np.repeat(scales, 20)
        return hp.predict(family, y, groups=groups, engine=SMALL).mean.reshape(-1, 20) / np.c_[[*scales]]

    first = means(1.0, 2.0)
    compilations.clear()
    np.testing.assert_allclose(means(4.0, 1024.0), first, rtol=1e-6)
    assert not compilations


def bounded(y):
    numpyro.sample("y", dist.Uniform(0, numpyro.sample("top", dist.Uniform(1, 10))), obs=y)


EACH_BOUNDED = """
import numpyro, numpyro.distributions as dist, hpregret as hp
def bounded(y):
    numpyro.sample("y", dist.Uniform(0, numpyro.sample("top", dist.Uniform(1, 10))), obs=y)
each = hp.Independent(hp.Family(bounded, memory=0))
"""


@pytest.mark.thorough
@pytest.mark.parametrize("more", [(), ("--state", "kept", "--steps", 2)])
def test_the_command_forecasts_the_series_that_did_not_fail(cli, tmp_path, more):
    table = panel([8, 8, 8]).assign(y=np.random.default_rng(0).uniform(0, 3, 24))
    table.loc[(table["id"] != "s1") & (table["day"] == "1970-01-05"), "y"] = 50
    table.sort_index().to_csv("t.csv", index=False)
    (tmp_path / "m.py").write_text(EACH_BOUNDED)
    options = "--column", "y", "--group", "id", "--model", "m.py:each", "--next", "next.csv", "--plot", "p.png"
    assert "could not follow has no forecast" in cli("predict", "t.csv", *options, *more).text
    assert set(pd.read_csv("next.csv").dropna(subset="mean")["group"]) == {"s1"}
    assert cli("predict", "t.csv", *options, *more, "--json").json()["upcoming"]


def test_a_series_that_fails_is_named_and_stops_no_other(tmp_path):
    table, family = panel([12, 12, 12]), hp.Independent(hp.Family(bounded, memory=0))
    table["y"] = np.random.default_rng(0).uniform(0, 3, len(table))
    clean, is_later = predict(family, table, engine=SMALL), (table["id"] == "s1") & (table["day"] >= "1970-01-08")
    table.loc[is_later & (table["day"] == "1970-01-08"), "y"] = 50
    with pytest.warns(hp.EngineWarning, match="In group 's1': It gets no forecasts from position 7 .*probability zero"):
        run = predict(family, table, engine=SMALL)
    np.testing.assert_allclose(run.log_scores, np.where(is_later, np.nan, clean.log_scores))
    assert [*run.health.failures] == ["s1"]
    assert "some groups failed" in hp.certify(run).reason
    assert "Independent" in repr(run)
    with pytest.raises(ValueError, match="In group 's1'"):
        run.ahead(2, "s1")

    learner = hp.Learner(family, engine=SMALL)
    with pytest.warns(hp.EngineWarning, match="'s1'"):
        learner.extend(table, "id", column="y", time="day")
    learner.save(tmp_path / "learner")
    loaded = hp.Learner.load(tmp_path / "learner", family)
    assert loaded.forecast("s2").mean == pytest.approx(run.forecast("s2").mean)
    with pytest.warns(hp.EngineWarning, match="'s1'"):
        assert [*loaded.run().health.failures] == ["s1"]
    with pytest.warns(hp.EngineWarning, match="'s1'"):
        test = hp.backtest(family, table, 2, engine=SMALL, column="y", groups="id", time="day").to_frame()
    assert test.groupby("group")["cutoff"].max().dt.day.tolist() == [11, 6, 11]
    with pytest.raises(ValueError, match=r"No group can be forecast.*probability zero"):
        predict(family, table[table["id"] == "s1"], engine=SMALL)


def test_each_series_has_its_own_certificate_fit_and_posterior():
    y, groups = np.array([0] * 30 + [1] * 28 + [0] * 2), np.repeat(["a", "b"], 30)
    run = hp.predict(hp.Independent(hp.Markov(2, order=0)), y, groups=groups, loss=hp.losses.Log())
    best = 28 * np.log(28 / 30) + 2 * np.log(2 / 30)
    assert hp.certify(run).bound == pytest.approx((best - run.log_evidence) / 60)
    chances = run.to_arviz().posterior["next"].mean(["chain", "draw"]).sel(state=1)
    assert chances.sel(group=["a", "b"]).values == pytest.approx([0.5 / 31, 28.5 / 31], abs=0.01)
    assert 0 < hp.estimate_regret(run, draws=200)["kl"][:, -1].mean() < 0.1


def test_paths_of_groups_move_together_only_where_they_share_parameters():
    y, groups = [2, 1], ["a", "b"]

    def correlation(family, engine=None):
        paths = hp.predict(family, y, groups=groups, engine=engine).ahead(6, groups, draws=4000).paths
        return np.corrcoef(paths.sum(axis=1).T)[0, 1]

    rates = np.linspace(0.01, 15, 3000)
    weights = stats.lognorm(0.5, scale=np.exp(0.5)).pdf(rates) * stats.poisson(rates[:, None]).pmf(y).prod(axis=1)
    mean, variance = np.average(rates, weights=weights), np.cov(rates, aweights=weights, ddof=0)
    assert correlation(POISSON, hp.SMC()) == pytest.approx(6 * variance / (6 * variance + mean), abs=0.06)
    assert correlation(hp.Independent(POISSON), SMALL) == pytest.approx(0, abs=0.06)
    assert correlation(Rate()) == pytest.approx(0, abs=0.06)


def test_paths_of_symbols_are_independent_where_groups_share_nothing():
    paths = hp.predict(Sticky(), [0, 0], groups=["a", "b"]).ahead(3, ["a", "b"], draws=4000).paths
    assert np.corrcoef(paths.sum(axis=1).T)[0, 1] == pytest.approx(0, abs=0.06)


def test_a_chains_joint_paths_are_one_polya_urn():
    ahead = hp.predict(hp.Markov(2, order=0), [1], groups=["a"]).ahead(2, ["a", "b", "c"], draws=8000)
    shares = np.bincount(ahead.paths.sum(axis=(1, 2)), minlength=7) / 8000
    np.testing.assert_allclose(shares, stats.betabinom(6, 1.5, 0.5).pmf(range(7)), atol=0.015)
    np.testing.assert_allclose(ahead.probabilities[..., 1], 0.75)
    assert ahead.to_frame().index.tolist() == [(group, step) for group in "abc" for step in (1, 2)]


def test_joint_paths_of_a_chain_keep_each_groups_context_and_labels():
    family, y, groups = hp.Markov(2, given="season"), [0] * 40 + [1] * 40, np.repeat(["a", "b"], 40)
    run = hp.predict(family, y, groups=groups, covariates={"season": ["x"] * 80})
    ahead = run.ahead(2, ["b", "a"], covariates={"a": {"season": ["x", "x"]}, "b": {"season": ["x", "y"]}})
    np.testing.assert_allclose(ahead.probabilities[..., 1], [[0.99, 0.01], [0.5, 0.02]], atol=0.01)
    with pytest.raises(ValueError, match="a list of different ones"):
        run.ahead(2, ["a", "a"], covariates={"season": ["x", "x"]})


def test_a_wide_device_sends_back_only_what_a_run_keeps_and_it_is_the_same(monkeypatch):
    table, engine, sizes = panel([30, 9, 25]).query("day != '1970-01-05'"), hp.SMC(particles=512), []
    narrow, fetch = predict(hp.Independent(POISSON), table, engine=engine), jax.device_get
    monkeypatch.setenv("HPREGRET_WIDE", "1")
    monkeypatch.setattr(jax, "device_get", lambda x: sizes.extend(map(np.shape, jax.tree.leaves(x))) or fetch(x))
    wide = predict(hp.Independent(POISSON), table, engine=engine)
    assert (4, 64, 256) in sizes
    assert not [shape for shape in sizes if shape[2:] == (512,)]
    np.testing.assert_allclose(wide.log_scores, narrow.log_scores, rtol=1e-7)
    np.testing.assert_allclose(wide.mean, narrow.mean, rtol=1e-7)
    np.testing.assert_allclose(wide.pit, narrow.pit, atol=1e-7)
    assert wide.next.mean == pytest.approx(narrow.next.mean)


def test_only_wide_work_stays_on_a_gpu(monkeypatch):
    moved = []
    monkeypatch.setattr(devices, "suited_to", lambda width: moved.append(width) or devices.on_host())
    groups = np.repeat(np.arange(130), 2)
    hp.predict(POISSON, groups % 3, groups=groups, engine=SMALL)
    assert max(moved) < devices._LEAST_WIDTH
    hp.predict(hp.Independent(POISSON), groups % 3, groups=groups, engine=SMALL)
    assert max(moved) >= devices._LEAST_WIDTH
