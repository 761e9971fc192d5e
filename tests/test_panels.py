"""Properties of dated panels that every family and engine must have."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import hpregret as hp
from hpregret.conjugate import forest
from models import garch, pooled_panel
from tests.test_contract import Sticky

pytestmark = pytest.mark.filterwarnings("ignore::hpregret.EngineWarning")

NAMES = {"column": "y", "groups": "site", "time": "date"}
DAYS = pd.date_range("2024-03-01", periods=12)
SMC, NUTS = hp.SMC(64), hp.NUTS(chains=2, draws=24, warmup=24)


def normal(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 2)), 1), obs=y)


def lagged(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("slope", dist.Normal(0, 0.5)) * y[:-1], 1), obs=y[1:])


def walk(y):
    noise = numpyro.sample("noise", dist.LogNormal(0, 0.3))
    level = numpyro.sample("level", dist.GaussianRandomWalk(0.3, len(y)))
    numpyro.sample("y", dist.Normal(level, noise), obs=y)


def two_means(y):
    which, shift = numpyro.sample("which", dist.Bernoulli(0.5)), numpyro.sample("shift", dist.Normal(0, 0.3))
    numpyro.sample("y", dist.Normal(jnp.array([-0.3, 0.3])[which] + shift, 1), obs=y)


def two_levels(y):
    which = numpyro.sample("which", dist.Bernoulli(0.5))
    hp.kalman("y", y, state_cov=0.1, noise_cov=jnp.array([0.7, 1.4])[which], initial_cov=1)


def scaled(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(y.mean(), 1)), 1), obs=y)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.thorough)


# A family, an engine, and whether the outcomes are numbers.
CASES = {
    "chain": (hp.Markov(2), None, False),
    "tree": (hp.ContextTree(2, 3), None, False),
    "universal": (hp.universal(2, 2), None, False),
    "adaptive": (hp.adaptive(2, 2), None, False),
    "numbers": (hp.adaptive(), None, True),
    "smc": (hp.Markov(2), SMC, False),
    "nuts": (hp.Markov(2), NUTS, False),
    "broderick": (hp.Markov(2), hp.StreamingVB(nodes=16), False),
    "svb": (hp.Markov(2), hp.StreamingVB("svb", nodes=16), False),
    "sva": slow(hp.Markov(2), hp.StreamingVB("sva", nodes=16), False),
    "hidden": slow(hp.HiddenMarkov(2, 2), SMC, False),
    "mixture": slow(hp.Mixture([hp.Markov(2), hp.Markov(2, concentration=5)]), SMC, False),
    "whole series": slow(normal, SMC, True),
    "memory": slow(hp.Family(lagged, memory=1), SMC, True),
    "kalman": slow(pooled_panel.model, SMC, True),
    "gaps that are read": slow(garch.model, SMC, True),
    "latent": slow(walk, SMC, True),
    "choice": slow(two_means, SMC, True),
    "choice of a law": slow(hp.Family(two_means).at(shift=0), None, True),
    "choice with a state": slow(two_levels, None, True),
    "own": (Sticky(), None, False),
    "training": slow(hp.Family(scaled, training=2), SMC, True),
}
every_case = pytest.mark.parametrize(("family", "engine", "are_numbers"), CASES.values(), ids=CASES)


def panel(are_numbers, seed=0, sites=("north", "east", 10, 9)):
    """The sites start and end on different days, and lack a few days between."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame([(site, day) for site in sites for day in DAYS], columns=["site", "date"])
    table["y"] = rng.normal(size=len(table)).round(3) if are_numbers else rng.integers(2, size=len(table)).astype(float)
    return table.drop([6, 12, 31, 32, 47][: len(sites) + 1], errors="ignore").astype({"site": str})


def forecasts(run):
    return run.probabilities if run.probabilities is not None else np.column_stack([run.mean, run.quantiles()])


def changed(table, rows, are_numbers):
    return table.assign(y=table["y"].where(~rows, table["y"] + 1.5 if are_numbers else 1 - table["y"]))


@every_case
def test_shuffling_the_rows_changes_no_forecast(family, engine, are_numbers):
    table = panel(are_numbers)
    runs = [hp.predict(family, own, engine=engine, **NAMES) for own in (table, table.sample(frac=1, random_state=1))]
    pd.testing.assert_frame_equal(runs[1].to_frame().loc[table.index], runs[0].to_frame(), check_exact=True)
    np.testing.assert_array_equal(*(run.ahead(2, "east", draws=64).paths for run in runs))


@every_case
def test_no_forecast_sees_its_own_time_or_a_later_one(family, engine, are_numbers):
    table, rng = panel(are_numbers), np.random.default_rng(1)
    before = forecasts(hp.predict(family, table, engine=engine, **NAMES))
    for day in DAYS[[0, 5, 8]]:
        rows = (table["date"] == day) | ((table["date"] > day) & (rng.random(len(table)) < 0.5))
        after = forecasts(hp.predict(family, changed(table, rows, are_numbers), engine=engine, **NAMES))
        np.testing.assert_array_equal(after[table["date"] <= day], before[table["date"] <= day])
        assert not np.allclose(after, before, equal_nan=True)


@every_case
def test_an_absent_row_equals_a_blank_one(family, engine, are_numbers):
    table = panel(are_numbers)
    blanks = pd.DataFrame({"site": ["north", "10", "10"], "date": DAYS[[6, 7, 8]]}, index=[6, 31, 32])
    absent, blank = (hp.predict(family, own, engine=engine, **NAMES) for own in (table, pd.concat([table, blanks])))
    assert len(absent) == len(table)
    np.testing.assert_array_equal(forecasts(absent), forecasts(blank)[: len(table)])


@every_case
def test_a_backtest_sees_nothing_after_its_cutoff_in_any_order(family, engine, are_numbers):
    table, day = panel(are_numbers), DAYS[7]
    others = table.sample(frac=1, random_state=2), changed(table, table["date"] > day, are_numbers)
    first, shuffled, later = (hp.backtest(family, x, 2, engine=engine, **NAMES).to_frame() for x in (table, *others))
    pd.testing.assert_frame_equal(first, shuffled, check_exact=True)
    made = first.filter(regex=r"^(p\(|mean|median|low|high|calibrated|set)").columns
    pd.testing.assert_frame_equal(*(own.loc[own["cutoff"] <= day, made] for own in (first, later)), check_exact=True)
    ordinary = hp.predict(family, table, engine=engine, **NAMES).to_frame()
    both = first[first["step"] == 1].merge(ordinary, on=["group", "time"])
    if engine is None:
        np.testing.assert_allclose(both["log_score_x"], both["log_score_y"], rtol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_the_same_holds_on_random_panels_with_their_calibration(seed):
    rng, are_numbers = np.random.default_rng(seed), seed % 3 == 0
    family = hp.Autoregression(1) if are_numbers else hp.adaptive(2, 3)
    times = pd.date_range("2023-12-15", periods=30, freq=rng.choice(["h", "D", "B", "W", "ME", "BQE"]))
    table = whole_panel(are_numbers, sites := int(rng.integers(2, 9))).assign(date=np.tile(times, sites))
    table["y"] = table["y"].where(rng.random(len(table)) > 0.1).iloc[rng.permutation(len(table))].to_numpy()
    inner = ~table["date"].isin(times[[0, -1]])
    time, shuffled = rng.choice(times[8:]), table[table["y"].notna() | ~inner].sample(frac=1, random_state=seed)
    later = changed(shuffled, shuffled["date"] >= time, are_numbers)
    blank, absent, other = (hp.backtest(family, own, 3, **NAMES).to_frame() for own in (table, shuffled, later))
    pd.testing.assert_frame_equal(blank, absent, check_exact=True)
    made = blank.filter(regex=r"^(p\(|mean|median|low|high|calibrated|set)").columns
    pd.testing.assert_frame_equal(*(own.loc[own["cutoff"] < time, made] for own in (blank, other)), check_exact=True)
    # A run's own calibration is that of its backtest.
    cutoff = blank[(blank["cutoff"] == times[-2]) & (blank["group"] == "1")].iloc[0]
    coming = hp.predict(family, table[table["date"] < times[-1]], **NAMES).forecast("1")
    if are_numbers:
        np.testing.assert_allclose(coming.interval(), cutoff[["calibrated_low", "calibrated_high"]].astype(float))
    else:
        assert coming.label_set() == cutoff["set"]


ON_THE_COMMAND_LINE = {
    "adaptive": (hp.adaptive("01"), None, []),
    "numbers": (hp.adaptive(), None, ["--numbers"]),
    "smc": slow(hp.Markov("01"), hp.SMC(), ["--engine", "smc"]),
    "nuts": slow(hp.Markov("01"), hp.NUTS(), ["--engine", "nuts"]),
    "svb": slow(hp.Markov("01"), hp.StreamingVB(), ["--engine", "svb"]),
}


@pytest.mark.parametrize(("family", "engine", "options"), ON_THE_COMMAND_LINE.values(), ids=ON_THE_COMMAND_LINE)
def test_the_command_line_agrees_with_python(family, engine, options, cli):
    table = panel(are_numbers := "--numbers" in options).sample(frac=1, random_state=3)
    table = table if are_numbers else table.assign(y=table["y"].astype(int).astype(str))
    table.to_csv("panel.csv", index=False)
    # Python's ids are numbers where they can be, and sort otherwise than as text.
    table["site"] = [int(site) if site.isdecimal() else site for site in table["site"]]
    options = "panel.csv", "--column", "y", "--group", "site", "--time", "date", "--out", "out.csv", *options
    cli("predict", *options)
    theirs = pd.read_csv("out.csv", parse_dates=["date"]).set_index(["group", "date"])["log_score"]
    run = hp.predict(family, table, engine=engine, **NAMES)
    np.testing.assert_allclose(theirs[[*zip(table["site"].map(str), table["date"], strict=True)]], run.log_scores)
    cli("backtest", *options, "--steps", 2, "--since", 30)
    ours = hp.backtest(family, table, 2, 30, engine=engine, **NAMES).to_frame()
    np.testing.assert_allclose(pd.read_csv("out.csv")["log_score"], ours["log_score"])


def one_day_at_a_time(family, table, engine=None):
    """The oracle: a learner that knows no times is asked for every site's forecast, and then told the outcomes."""
    learner, found = hp.Learner(family, engine=engine), {}
    for _, rows in table.sort_values("site").groupby("date"):
        for row, site in rows["site"].items():
            coming = learner.forecast(site)
            found[row] = coming.probabilities if coming.probabilities is not None else [coming.forecast.mean()[0]]
        for site, y in zip(rows["site"], rows["y"], strict=True):
            learner.update(y, site)
    return np.array([found[row] for row in table.index])


def whole_panel(are_numbers, sites=5, days=30):
    rng = np.random.default_rng(4)
    table = pd.MultiIndex.from_product([[*map(str, range(sites))], range(days)], names=["site", "date"]).to_frame(False)
    return table.assign(y=rng.normal(size=len(table)) if are_numbers else rng.binomial(1, 0.7, len(table)))


@pytest.mark.parametrize(
    ("family", "are_numbers"),
    [
        *(CASES[name][::2] for name in ("chain", "tree", "universal", "adaptive", "numbers", "own")),
        slow(hp.Mixture([hp.Family(two_means).at(shift=0), hp.Family(normal).at(mean=0.1)]), True),
        slow(hp.Mixture([two_levels, hp.Family(normal).at(mean=0.1)]), True),
    ],
)
def test_closed_forms_forecast_a_whole_day_and_then_learn_it(family, are_numbers):
    run = hp.predict(family, table := whole_panel(are_numbers), **NAMES)
    ours = run.forecasts.mean()[run.order, None] if are_numbers else run.probabilities
    np.testing.assert_allclose(ours, one_day_at_a_time(family, table), rtol=1e-9)


def test_a_day_that_is_longer_than_a_block(monkeypatch):
    family, table = hp.Mixture([hp.adaptive(2, 2), hp.Markov(2)]), whole_panel(False, sites=150, days=4)
    expected = hp.backtest(family, table, 2, **NAMES).to_frame()
    monkeypatch.setattr(forest, "block_for", lambda states: 64)
    np.testing.assert_allclose(hp.predict(family, table, **NAMES).probabilities, one_day_at_a_time(family, table))
    pd.testing.assert_frame_equal(hp.backtest(family, table, 2, **NAMES).to_frame(), expected)


@pytest.mark.parametrize("engine", [hp.SMC(), slow(hp.NUTS()), slow(hp.StreamingVB())], ids=["smc", "nuts", "vb"])
def test_samplers_come_near_the_exact_answer(engine):
    table, family = whole_panel(False, sites=20, days=8), hp.Mixture([hp.Markov(2, 1, 1), hp.Markov(2, 1, 20)])
    exact, ours = (hp.predict(family, table, engine=own, **NAMES) for own in (None, engine))
    assert abs(ours.probabilities - exact.probabilities).mean() < 0.01
    np.testing.assert_allclose(ours.forecaster.member_weights(), exact.forecaster.member_weights(), atol=0.1)


@pytest.mark.parametrize(("family", "engine"), [(pooled_panel.model, SMC), (hp.Autoregression(1), None)])
def test_later_steps_start_from_the_cutoffs_own_group(family, engine):
    table = whole_panel(True, sites=3, days=14)
    table["y"] = 0.2 * table["y"] + 3 * table["site"].astype(int) - 3
    frame = hp.backtest(family, table, 3, since=-4, engine=engine, **NAMES).to_frame()
    assert set(frame["step"]) == {1, 2, 3}
    assert (abs(frame["median"] - frame["outcome"]) < 1.2).all()


@pytest.mark.parametrize(("family", "engine"), [(hp.adaptive(2, 2), None), (Sticky(), None), slow(hp.Markov(2), SMC)])
def test_events_at_one_time_see_their_own_groups_and_no_other(family, engine):
    log = pd.concat([whole_panel(False, 3, 6).assign(y=lambda t, n=n: np.roll(t["y"], n)) for n in range(3)])
    log = log.sort_values(["date", "site"], kind="stable", ignore_index=True)
    runs = [
        hp.predict(family, changed(log, rows, False), engine=engine, consecutive=True, **NAMES).probabilities
        for rows in (log["date"] > 9, (log["date"] == 4) & (log["site"] == "0"))
    ]
    is_own = ((log["date"] == 4) & (log["site"] == "0")).to_numpy()
    np.testing.assert_array_equal(*(own[(log["date"] <= 4) & ~is_own] for own in runs))
    assert abs(runs[0] - runs[1])[is_own][1:].min() > 0


def fed_by(pattern, table, learner, path):
    for _, rows in table.groupby("site" if pattern == "a site at a time" else "date"):
        if pattern in ("a site at a time", "a day at a time"):
            learner.extend(rows, **NAMES)
            continue
        for site, day, y in rows.itertuples(index=False):
            learner.forecast(site)
            learner.update(y, site, time=day)
            if pattern == "asking after each":
                learner.forecast(site)
            elif pattern == "saving after each":
                learner.save(path)
                learner = hp.Learner.load(path)
    return learner


@pytest.mark.parametrize("name", ["adaptive", "numbers"])
@pytest.mark.parametrize(
    "pattern", ["a day at a time", "a site at a time", "a row at a time", "asking after each", "saving after each"]
)
def test_a_learner_gives_what_predict_does(pattern, name, tmp_path):
    family, _, are_numbers = CASES[name]
    table = panel(are_numbers).sample(frac=1, random_state=5)
    learner = fed_by(pattern, table, hp.Learner(family), tmp_path / "learner")
    assert len(learner) == len(table)
    given = table.sort_values("site" if pattern == "a site at a time" else "date", kind="stable")
    live, batch = learner.run(), hp.predict(family, given, **NAMES)
    np.testing.assert_allclose(live.log_scores, batch.log_scores, rtol=1e-9)
    np.testing.assert_array_equal(live.index, given["date"])
    assert hp.certify(live).bound == pytest.approx(hp.certify(batch).bound)


def test_a_long_live_series_finds_its_gaps_and_a_step_that_shows_late(monkeypatch):
    monkeypatch.setattr("hpregret.online.dated._ALWAYS_EXAMINED", 40)
    hours = pd.date_range("2024-01-01", periods=24 * 12, freq="h", tz="Europe/Paris")
    hours = hours[hours.indexer_between_time("08:00", "17:00")].delete([45, 70, 71])
    y, learner = pd.Series(np.random.default_rng(0).integers(2, size=len(hours)), hours), hp.Learner(hp.Markov(2, 2))
    for time, outcome in y.items():
        learner.update(outcome, time=time)
    np.testing.assert_allclose(learner.run().probabilities, hp.predict(hp.Markov(2, 2), y).probabilities)
    assert len(learner.run().in_time_order) == 120


def test_a_learner_that_refuses_a_time_is_as_it_was():
    learner = hp.Learner(hp.Autoregression(0))
    learner.extend(pd.Series(np.arange(12.0) ** 2, DAYS))
    for time, message in [(DAYS[3], "same time"), (DAYS[-1] + pd.Timedelta(hours=5), "whole number"), (3, "mix dates")]:
        with pytest.raises(ValueError, match=message):
            learner.update(1.0, time=time)
    learner.update(144.0)
    assert len(learner) == len(learner.run()) == 13


def test_a_certificate_holds_on_panels():
    """Under the log loss, the regret against the true law is at most the bound on every sequence."""
    truth, rng = hp.Markov(2).at(rows=[[0.8, 0.2], [0.4, 0.6]]), np.random.default_rng(6)
    for _ in range(10):
        table = whole_panel(False, sites=8, days=25)
        for row in range(len(table)):
            table.loc[row, "y"] = int(rng.random() < ([0.2, 0.6][table["y"][row - 1]] if row % 25 else 0.5))
        run, oracle = (hp.predict(own, table, hp.losses.Log(), **NAMES) for own in (hp.Markov(2), truth))
        certificate = hp.certify(run, 0.01)
        assert (certificate.refuted, certificate.rounds) == (False, 8 * 24)
        assert 0 < certificate.bound >= (run.losses - oracle.losses)[table["date"] > 0].mean()
