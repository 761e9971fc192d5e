"""Backtests: their table, their scores, that they never see the future, and that they keep their promise."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scoringrules
from scipy import stats

import hpregret as hp
from benchmarks.coverage import ADVERSARIES, worst_share_of_bound
from models import garch

RNG = np.random.default_rng(0)
NUMBERS = pd.Series(np.cumsum(RNG.normal(size=40)) + 20, pd.date_range("2020-01-01", periods=40, freq="MS"))
SYMBOLS = RNG.integers(3, size=40)
AFTER_THE_FACT = ["outcome", "log_score", "crps", "pit", "loss"]


def test_the_first_step_is_the_runs_own():
    run, frame = (
        hp.predict(hp.adaptive(), NUMBERS),
        hp.backtest(hp.adaptive(), NUMBERS, 3, "2021-08-15", every=2).to_frame(),
    )
    assert (
        " ".join(frame)
        == "cutoff time step outcome log_score mean median low high calibrated_low calibrated_high crps pit"
    )
    assert frame["cutoff"].unique().tolist() == NUMBERS.index[19:-1:2].tolist()
    assert ((frame["time"].dt.month - frame["cutoff"].dt.month) % 12 == frame["step"]).all()
    first, own = frame[frame["step"] == 1], np.c_[run.log_scores, run.mean, run.quantiles(), run.pit][20::2]
    np.testing.assert_allclose(first[["log_score", "mean", "low", "median", "high", "pit"]], own, rtol=1e-9)


@pytest.mark.parametrize("family", [hp.adaptive(3, 2), hp.Markov(3, 2), hp.adaptive(3, 1, given="shift")], ids=repr)
def test_every_cutoff_is_what_a_learner_would_have_said_then(family):
    y, groups = np.where(np.arange(40) == 30, None, SYMBOLS), RNG.integers(2, size=40)
    shifts = RNG.choice(["day", "night"], 40)

    def given(rounds):
        return {"shift": shifts[rounds]} if family.covariates else None

    frame = hp.backtest(family, y, 3, since=25, groups=groups, covariates=given(slice(None))).to_frame()
    assert frame["time"].min() == 25
    for cutoff, rows in frame.groupby("cutoff"):
        learner = hp.Learner(family)
        learner.extend(y[: cutoff + 1], groups[: cutoff + 1], given(slice(cutoff + 1)))
        ahead = learner.ahead(len(rows), groups[cutoff], given(rows["time"]))
        np.testing.assert_allclose(rows[["p(0)", "p(1)", "p(2)"]], ahead.probabilities, rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "engine"),
    [
        (hp.adaptive(), None),
        (hp.adaptive(3, 2), None),
        (hp.universal(3, 2), None),
        (garch.model, hp.SMC(128)),
        (hp.Markov(3, 0), hp.NUTS(chains=2, draws=32, warmup=30)),
        (hp.Markov(3, 1), hp.StreamingVB("svb")),
    ],
    ids=["numbers", "symbols", "mixture", "smc", "nuts", "vb"],
)
@pytest.mark.filterwarnings("ignore::hpregret.EngineWarning")
def test_no_column_depends_on_data_after_its_cutoff(family, engine):
    y = SYMBOLS[:30] if getattr(family, "chain", None) else np.diff(NUMBERS)[:30]
    groups = np.arange(30) % 5 // 3

    def frame(y):
        return hp.backtest(family, y, 3, engine=engine, groups=groups).to_frame()

    before = frame(y)
    for cut in (9, 22):
        after = frame(np.r_[y[: cut + 1], (y[cut + 1 :] + 1) % 3])
        assert not after.equals(before)
        pd.testing.assert_frame_equal(*(x[x["time"] <= cut] for x in (before, after)), rtol=1e-12)
        pd.testing.assert_frame_equal(
            *(x[x["cutoff"] <= cut].drop(columns=AFTER_THE_FACT, errors="ignore") for x in (before, after)), rtol=1e-12
        )


def test_groups_listed_one_after_another_are_taken_in_order_of_time():
    y, groups = pd.Series(SYMBOLS, np.tile(NUMBERS.index[:20], 2)), np.repeat(["a", "b"], 20)
    order = np.arange(40).reshape(2, 20).T.ravel()
    test = hp.backtest(hp.Markov(3), y, 2, "2021-01-01", groups=groups)
    pd.testing.assert_frame_equal(
        test.to_frame(), hp.backtest(hp.Markov(3), y.iloc[order], 2, 24, groups=groups[order]).to_frame()
    )
    assert test.summary(by="group")["count"].to_dict() == {("a", 1): 8, ("a", 2): 7, ("b", 1): 8, ("b", 2): 7}


def test_compare_counts_every_group_from_the_same_date():
    y, groups = pd.Series(SYMBOLS, np.tile(NUMBERS.index[:20], 2)), np.repeat(["a", "b"], 20)
    runs = [hp.predict(hp.Markov(3, order), y, groups=groups) for order in (0, 1)]
    assert hp.compare(runs, since="2021-01-01")["rounds"].tolist() == [16, 16]


def test_a_filter_with_gaps_against_its_closed_form():
    def walk(y):
        numpyro.sample("y", dist.Normal(y[:-1] + 0.3, 1), obs=y[1:])

    y = np.where(np.isin(np.arange(40), [10, 11, 25]), np.nan, NUMBERS)
    frame = hp.backtest(walk, y, 4).to_frame().dropna()
    last = pd.Series(np.where(np.isnan(y), np.nan, range(40))).ffill().to_numpy(int)[frame["cutoff"]]
    mean, deviation = y[last] + 0.3 * (frame["time"] - last), np.sqrt(frame["time"] - last)
    assert abs((frame["mean"] - mean) / deviation).max() < 0.15
    exact = scoringrules.crps_normal(frame["outcome"].to_numpy(), mean.to_numpy(), deviation.to_numpy())
    assert frame["crps"].sum() == pytest.approx(exact.sum(), rel=0.01)
    assert abs(frame["pit"] - stats.norm.cdf(frame["outcome"], mean, deviation)).max() < 0.06
    assert abs(frame["log_score"] - stats.norm.logpdf(frame["outcome"], mean, deviation)).median() < 0.03


@pytest.mark.parametrize(
    ("law", "y", "peer"),
    [
        (lambda: dist.Gamma(0.7, 2), [1, 0.001, 0.3, 40], lambda y: scoringrules.crps_gamma(y, 0.7, rate=2.0)),
        (lambda: dist.Poisson(3.5), [1, 0, 4, 60], lambda y: scoringrules.crps_poisson(y, 3.5)),
        (
            lambda: dist.NegativeBinomial2(300, 4),
            [1, 0, 250, 900],
            lambda y: scoringrules.crps_negbinom(y, 4.0, mu=300.0),
        ),
    ],
    ids=["gamma", "poisson", "wide counts"],
)
def test_crps_against_scoringrules(law, y, peer):
    frame = hp.backtest(lambda y: numpyro.sample("y", law(), obs=y), y).to_frame()
    np.testing.assert_allclose(frame["crps"], peer(np.array(y[1:], float)), rtol=2e-3)


def test_crps_of_students_t_and_of_draws_against_scoringrules():
    from hpregret.forecasts.crps import crps_of_draws

    y = np.append(NUMBERS, 500)
    leaves = hp.predict(hp.Autoregression(1), y).forecasts.parts[0].leaves
    peer = scoringrules.crps_t(y[4:], *(leaves[name][4:, 0] for name in ("df", "loc", "scale")))
    np.testing.assert_allclose(hp.backtest(hp.Autoregression(1), y).to_frame()["crps"], peer, rtol=1e-4)
    draws = np.sort(RNG.normal(size=(5, 50)))
    np.testing.assert_allclose(
        crps_of_draws(draws, y[:5] - 20), scoringrules.crps_ensemble(y[:5] - 20, draws, estimator="fair")
    )


@pytest.mark.parametrize("dated", [True, False])
def test_the_naive_rules(dated):
    y = NUMBERS + np.resize(RNG.normal(0, 30, 12), 40)
    test, values = hp.backtest(hp.Autoregression(0), y if dated else y.to_numpy(), 13, since=24), y.to_numpy()
    for step, row in test.summary().iterrows():
        t = np.arange(23 + step, 40)
        assert row["naive_mae"] == pytest.approx(abs(values[t] - values[t - step]).mean())
        assert row["seasonal_naive_mae"] == pytest.approx(
            abs(values[t] - values[t - (12 if step <= 12 else 24)]).mean()
        )
    assert hp.backtest(hp.Autoregression(0), NUMBERS.to_numpy()).period == 1


@pytest.mark.parametrize("steps", [1, 12])
@pytest.mark.parametrize("kind", ADVERSARIES)
def test_the_coverage_bound_holds_and_is_nearly_reached(kind, steps):
    assert 0.5 <= max(worst_share_of_bound(kind, steps, 400).values()) <= 1


def test_thresholds_follow_the_stated_recursion():
    frame = hp.backtest(hp.Autoregression(0), NUMBERS, 3, level=0.6).to_frame().query("step == 3")
    q, misses = 0, []
    for number, row in enumerate(frame.itertuples()):
        q += 0.03 * (misses[number - 3] - 0.4) if number >= 3 else 0
        reach = q * (row.high - row.low)
        assert (row.calibrated_low, row.calibrated_high) == pytest.approx((row.low - reach, row.high + reach))
        misses.append(not row.calibrated_low <= row.outcome <= row.calibrated_high)


def test_many_groups_at_once_do_not_make_the_threshold_swing():
    y = RNG.choice(4, 6000, p=[0.4, 0.3, 0.2, 0.1])
    test = hp.backtest(hp.Markov(4, 0).at(rows=[[0.8, 0.1, 0.06, 0.04]]), y, level=0.7, groups=np.arange(6000) % 300)
    summary = test.summary().loc[1]
    assert abs(summary["calibrated_coverage"] - 0.7) <= summary["coverage_bound"] < 0.15
    assert test.to_frame()["set"].map(len).min() > 0


@pytest.mark.parametrize("family", [hp.Autoregression(1), hp.Markov(3)], ids=repr)
def test_a_learner_keeps_the_thresholds_that_a_backtest_reaches(family, tmp_path):
    y, learner = SYMBOLS if family.chain else NUMBERS.to_numpy(), hp.Learner(family)
    rows = hp.backtest(family, y, 3, level=0.6).to_frame().query("cutoff == 35")
    for stretch in (y[:0], y[:20], y[20:36]):
        learner.extend(stretch)
        if len(learner) or family.chain:
            ahead = learner.ahead(3)
            found = ahead.label_sets(0.6) if family.chain else ahead.intervals(0.6)
        learner.save(tmp_path / "saved")
        learner = hp.Learner.load(tmp_path / "saved")
    assert "nonconformity/0.6" in np.load(tmp_path / "saved")
    if family.chain:
        assert (found, learner.forecast().label_set(0.6)) == (rows["set"].tolist(), found[0])
    else:
        np.testing.assert_allclose(
            [*found, learner.forecast().interval(0.6)], rows[["calibrated_low", "calibrated_high"]].iloc[[0, 1, 2, 0]]
        )


def test_compare_takes_since_and_backtests():
    runs = [hp.predict(hp.Autoregression(order), NUMBERS) for order in (0, 3)]
    tests = [hp.backtest(hp.Autoregression(order), NUMBERS, since=10) for order in (0, 3)]
    table = hp.compare(runs, since="2021-09")
    assert table.loc[0, "log_score"] == pytest.approx(runs[0].log_scores[20:].sum())
    pd.testing.assert_frame_equal(table, hp.compare(tests, since=20))
    with pytest.raises(ValueError, match="all runs or all backtests"):
        hp.compare([runs[0], tests[0]])


def test_standard_errors_allow_for_overlapping_forecasts():
    """Each outcome is forecast eight times over, and adds the same difference each time."""
    coins, y = [hp.Markov(2, 0).at(rows=[row]) for row in ([0.4, 0.6], [0.6, 0.4])], RNG.integers(2, size=3000)
    error = hp.compare([hp.backtest(coin, y, 8) for coin in coins])["standard_error"].max()
    assert error == pytest.approx(8 * np.log(1.5) * 3000**0.5, rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"since": 40}, "since takes a position below 40"),
        ({"since": "2030-01-01"}, "or a time from"),
        ({"since": "soon"}, "or a time from 2020-01-01"),
        ({"steps": 0}, "steps takes"),
        ({"every": 1.5}, "every takes"),
        ({"level": 90}, "level takes"),
        ({"y": [1.0, 2.0, 3.0]}, "no round to forecast"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        hp.backtest(**{"family": hp.Autoregression(0), "y": NUMBERS} | arguments)
