"""Times mean one thing, from a file, an index or any library's table, and no forecast is better than it can be."""

import subprocess
import sys
import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import hpregret as hp

DAYS = pd.date_range("2022-07-01", periods=210)
WEEKLY = pd.Series(np.resize([20, 35, 22, 40, 18, 60, 5], 210) + np.random.default_rng(0).normal(size=210), DAYS)
NAMES = {"column": "y", "groups": "site", "time": "date"}
WEEKLY_MODEL = hp.Autoregression(0, period=7)


def one_coin(sites=20, days=200, seed=0):
    """The sites are listed one after another."""
    coin = np.random.default_rng(seed).integers(2, size=days)
    table = pd.DataFrame(
        {"site": np.repeat([f"s{n}" for n in range(sites)], days), "date": np.tile(DAYS[:days], sites)}
    )
    return table.assign(y=np.tile(coin, sites))


@pytest.mark.parametrize("seed", range(3))
def test_sites_that_share_a_coin_tie_with_the_naive_rules(seed, cli):
    one_coin(seed=seed).to_csv("coin.csv", index=False)
    options = "coin.csv", "--column", "y", "--group", "site", "--time", "date"
    assert cli("predict", *options, "--json").json()["mean_loss"] == pytest.approx(0.5, abs=0.08)
    assert "beat" not in cli("predict", *options).text.partition("Verdict")[2][:40]


def test_sites_that_share_a_coin_refute_their_independence():
    certificate = hp.certify(hp.predict(hp.Markov(2), one_coin(), **NAMES))
    assert (certificate.bound, certificate.reason) == (None, "groups that move together")


def test_months_in_a_header_are_times_that_the_rows_share(cli):
    table = one_coin(20, 60).assign(
        date=np.tile(pd.period_range("1993-07", periods=60, freq="M").strftime("%b.%y"), 20)
    )
    table.pivot(index="site", columns="date", values="y")[table["date"][:60]].to_csv("wide.csv")
    options = "predict", "wide.csv", "--wide", "Jul.93:Jun.98", "--json"
    assert cli(*options).json()["mean_loss"] > 0.35
    assert "Give --group" in cli(*options, "--state", "state", status=2).err
    assert cli(*options, "--group", "site", "--state", "state").json()["mean_loss"] > 0.35


def test_a_comparison_counts_each_time_once():
    errors = []
    for table in (one_coin(1), one_coin(20)):
        laws = [hp.Markov(2, 0).at(rows=[[p, 1 - p]]) for p in (0.4, 0.6)]
        errors.append(hp.compare([hp.predict(law, table, **NAMES) for law in laws])["standard_error"].max())
    assert errors[1] == pytest.approx(20 * errors[0])


def swapped(table):
    return table.iloc[[1, 0, *range(2, len(table))]]


def as_text(table):
    return table.assign(date=table["date"].dt.strftime("%d/%m/%Y"))


def by_week(table):
    return table.assign(week=table.groupby("site").cumcount() + 1).drop(columns="date")


@pytest.mark.parametrize("change", [swapped, as_text, by_week])
def test_a_backtest_never_drops_the_order_of_time(change, cli):
    table = change(one_coin())
    expected = hp.backtest(hp.adaptive(2, 2), one_coin(), **NAMES).summary()["loss"].item()
    assert expected == pytest.approx(0.5, abs=0.08)
    indexed = table.set_index("week" if "week" in table else "date")
    for test in (
        hp.backtest(hp.adaptive(2, 2), table, column="y", groups="site"),
        hp.backtest(hp.adaptive(2, 2), indexed["y"], groups=indexed["site"]),
    ):
        assert test.summary()["loss"].item() == expected
    table.to_csv("coin.csv", index=False)
    facts = cli("backtest", "coin.csv", "--column", "y", "--group", "site", "--order", 2, "--json").json()
    assert facts["summary"][0]["loss"] == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(date=t["date"].mask(t.index == 7)), r"(position 7|line 9).*(time=False|--no-time)"),
        (lambda t: t.assign(paid=t["date"] + pd.Timedelta(days=3)), "Any of the columns 'date', 'paid'"),
        (lambda t: t.assign(year=t["date"].dt.year).drop(columns="date"), "'year' repeats within a group"),
    ],
)
def test_groups_whose_times_are_in_doubt_are_refused(change, message, cli):
    table = change(one_coin(3))
    with pytest.raises(ValueError, match=message):
        hp.predict(hp.Markov(2), table, column="y", groups="site")
    table.to_csv("coin.csv", index=False)
    assert pd.Series([cli("predict", "coin.csv", "--column", "y", "--group", "site", status=2).err]).str.count(message)[
        0
    ]
    cli("predict", "coin.csv", "--column", "y", "--group", "site", "--no-time")
    assert len(hp.predict(hp.Markov(2), table, column="y", groups="site", time=False)) == 600


def test_absent_dates_are_gaps_unless_the_rows_are_consecutive():
    y = WEEKLY.drop(DAYS[[30, 61, 95, 130, 152, 178]])
    absent, blank = (hp.backtest(hp.adaptive(), own, since="2022-11-01") for own in (y, y.asfreq("D")))
    pd.testing.assert_frame_equal(absent.summary(), blank.summary())
    assert absent.summary()["mae"].item() < 1
    joined = hp.predict(WEEKLY_MODEL, y, consecutive=True)
    np.testing.assert_array_equal(joined.log_scores, hp.predict(WEEKLY_MODEL, y.to_numpy()).log_scores)


def test_a_gap_that_an_engine_cannot_take_is_explained():
    def model(y, weekday):
        numpyro.sample("y", dist.Normal(y[:-1] + weekday[1:], 1), obs=y[1:])

    y = WEEKLY[:30].drop(DAYS[9])
    with pytest.raises(ValueError, match=r"covariate is missing.*skip 1 step.*consecutive=True"):
        hp.predict(model, y, covariates={"weekday": y.index.day_of_week})
    assert hp.predict(model, y, covariates={"weekday": y.index.day_of_week}, consecutive=True).scored.sum() == 28


def test_results_keep_the_callers_rows_and_labels():
    shuffled = WEEKLY.sample(frac=1, random_state=0)
    frame, expected = (hp.predict(WEEKLY_MODEL, y).to_frame() for y in (shuffled, WEEKLY))
    pd.testing.assert_frame_equal(frame, expected.loc[shuffled.index])
    by_array = hp.predict(WEEKLY_MODEL, shuffled.to_numpy(), time=shuffled.index.to_numpy()).to_frame()
    pd.testing.assert_series_equal(by_array.set_index("time")["log_score"], frame["log_score"], check_names=False)


def test_a_multiindex_is_groups_and_times():
    table = one_coin(3, 40)
    expected = hp.predict(hp.Markov(2), table, **NAMES)
    for levels in (["site", "date"], ["date", "site"]):
        run = hp.predict(hp.Markov(2), table.set_index(levels)["y"])
        np.testing.assert_array_equal(run.probabilities, expected.probabilities)
        np.testing.assert_array_equal(run.groups, table["site"])


@pytest.mark.parametrize("order", ["site", "date"])
@pytest.mark.parametrize("times", [DAYS[:30], DAYS[np.cumsum(np.arange(15))], pd.Index(range(1990, 2020), name="year")])
def test_several_series_of_numbers_need_their_groups(order, times, cli):
    table = pd.DataFrame({"site": np.repeat(["a", "b"], len(times)), "date": np.tile(times, 2)})
    table = table.assign(y=WEEKLY.to_numpy()[: len(table)]).sort_values(order, kind="stable")
    with pytest.raises(ValueError, match="groups="):
        hp.predict(WEEKLY_MODEL, table, column="y", time="date")
    if times.name is None:
        with pytest.raises(ValueError, match="groups="):
            hp.predict(WEEKLY_MODEL, table.set_index("date")["y"])
    table.to_csv("sales.csv", index=False)
    assert "--group" in cli("predict", "sales.csv", "--column", "y", "--time", "date", status=2).err


def test_a_log_of_events_keeps_its_row_order():
    rng = np.random.default_rng(0)
    days = DAYS[:40].repeat(rng.integers(1, 5, 40))
    y = pd.Series(rng.integers(2, size=len(days)), days)
    expected = hp.predict(hp.Markov(2), y.to_numpy()).probabilities
    np.testing.assert_array_equal(hp.predict(hp.Markov(2), y).probabilities, expected)


def regression(y, x):
    numpyro.sample("y", dist.Normal(x.reshape(len(y), -1)[:, 0], 1), obs=y)


REGRESSION = hp.Family(regression, memory=0).at()


def test_a_data_array_goes_by_its_labels():
    y, x = (xr.DataArray(own.to_numpy(), {"time": DAYS}) for own in (WEEKLY, WEEKLY * 2))
    expected = hp.predict(WEEKLY_MODEL, WEEKLY).log_scores
    np.testing.assert_array_equal(hp.predict(WEEKLY_MODEL, y[::-1]).log_scores, expected[::-1])
    for own in (x, x.expand_dims(part=2), x.expand_dims(row=2, part=2)):
        mixed = own.isel(time=np.random.default_rng(0).permutation(210))
        np.testing.assert_allclose(hp.predict(REGRESSION, y, covariates={"x": mixed}).mean, 2 * WEEKLY)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda table: pl.from_pandas(table).lazy()])
@pytest.mark.parametrize("dates", [lambda x: x, lambda x: x.dt.date, lambda x: x.dt.tz_localize("America/Chicago")])
def test_tables_of_any_library_give_the_same(convert, dates):
    table = one_coin(3, 150).drop([5, 170]).sample(frac=1, random_state=0).reset_index(drop=True)
    table["y"] = pd.Categorical(table["y"].map({0: "dry", 1: "wet"}).mask(table.index == 9))
    family = hp.Markov(["dry", "wet"], given="site")
    expected = hp.predict(family, table, covariates=["site"], **NAMES)
    run = hp.predict(family, convert(table.assign(date=dates(table["date"]))), covariates=["site"], **NAMES)
    np.testing.assert_array_equal(run.log_scores, expected.log_scores)
    assert len(run.in_time_order) == 450


@pytest.mark.parametrize("column", [pa.array, lambda values: pa.chunked_array([values]), pl.Series])
def test_columns_of_any_library_are_read(column):
    run = hp.predict(hp.Markov("ab"), column(["a", None, "b", "b"]), groups=column([1, 2, 1, 2]))
    assert run.outcomes.tolist() == ["a", None, "b", "b"]
    np.testing.assert_array_equal(hp.predict(WEEKLY_MODEL, column([1.5, None, 2])).outcomes, [1.5, np.nan, 2])


def test_a_tables_columns_are_named_or_the_mistake_is():
    with pytest.raises(ValueError, match=r"no column 'day' for time.*site"):
        hp.predict(hp.Markov(2), one_coin(2), column="y", time="day")
    with pytest.raises(ValueError, match="name its outcomes with column="):
        hp.predict(hp.Markov(2), one_coin(2), groups="site")


@pytest.mark.parametrize(
    ("since", "first"),
    [
        (2023, "2023-01-01"),
        ("2023", "2023-01-01"),
        ("01/12/2022", "2022-12-01"),
        (-12, "2023-01-15"),
        (60, "2022-07-31"),
    ],
)
def test_since(since, first, cli):
    table = as_text(one_coin(2, 210))
    test = hp.backtest(hp.Markov(2), table, since=since, **NAMES)
    assert test.since == pd.Timestamp(first)
    assert (test.to_frame().groupby("group")["time"].min() == test.since).all()
    table.to_csv("coin.csv", index=False)
    report = cli("backtest", "coin.csv", "--column", "y", "--group", "site", "--since", since)
    assert f"Scoring began at {first}." in report.text


def test_since_counts_back_in_groups_with_no_times_and_is_never_guessed():
    test = hp.backtest(hp.Markov(2), [0, 1] * 25, since=-12, groups=[0] * 30 + [1] * 20)
    assert test.summary(by="group")["count"].tolist() == [12, 12]
    with pytest.raises(ValueError, match="day-first or month-first"):
        hp.backtest(WEEKLY_MODEL, WEEKLY, since="01/12/2022")


WALK = pd.Series(100 + np.random.default_rng(1).normal(size=300).cumsum())


@pytest.mark.parametrize(
    ("x", "lag"),
    [
        (WALK.shift(1), 1),
        (WALK.shift(7), 7),
        (np.log(WALK.shift(2)), 2),
        (WALK.shift(1).diff(), 1),
        (WALK.shift(3).rolling(7).mean().round(3), 3),
        (WALK.shift(1).ewm(alpha=0.1, adjust=False).mean(), 1),
    ],
)
def test_a_covariate_made_from_recent_outcomes_is_refused_beyond_its_lag(x, lag):
    y, covariates = WALK[10:], {"x": x[10:]}
    with pytest.raises(ValueError, match=f"'x' is made from the outcome of {lag} round.*at most {lag} step"):
        hp.backtest(REGRESSION, y, 12, covariates=covariates)
    assert len(hp.backtest(REGRESSION, y, lag, since=-lag, covariates=covariates).summary()) == lag
    ahead = hp.predict(REGRESSION, y, covariates=covariates).ahead(12, covariates={"x": np.ones(12)})
    with pytest.raises(ValueError, match="is made from"):
        ahead.intervals()


def test_a_given_label_that_is_yesterdays_is_refused_in_each_group():
    table = one_coin(3).assign(y=np.random.default_rng(0).integers(2, size=600))
    table["yesterday"] = table.groupby("site")["y"].shift(fill_value=0).map({0: "was dry", 1: "was wet"})
    with pytest.raises(ValueError, match="'yesterday' is made from"):
        hp.backtest(hp.Markov(2, 0, given="yesterday"), table, 2, covariates=["yesterday"], **NAMES)


def test_covariates_that_are_known_in_advance_are_not_taken_for_lags():
    rng, time = np.random.default_rng(0), np.arange(120)
    promotion, price = rng.random(120) < 0.3, rng.normal(size=120)
    for y, x in [
        (time.cumsum() + 0.0, time),
        (time[:20] ** 2.0, time[:20]),
        (time % 7 * 3.0, time % 7),
        (50 * promotion + rng.normal(size=120), np.roll(promotion, 1)),
        (price + rng.normal(0, 1e-3, 120), np.column_stack([price, np.roll(price, 1)])),
        (np.sin(time / 3) + rng.normal(0, 0.01, 120), np.cos(time / 3)),
    ]:
        assert len(hp.backtest(REGRESSION, y, 6, since=-6, covariates={"x": x}).summary()) == 6


def test_a_masked_covariate_is_missing():
    x = np.ma.masked_equal([1, -999, 3], -999)
    with pytest.raises(ValueError, match="'x' is NaN or infinite at position 1"):
        hp.predict(REGRESSION, [0.5, 1.5, 2.5], covariates={"x": x})
    run = hp.predict(REGRESSION, [0.5, None, 2.5], covariates={"x": x})
    assert run.scored.tolist() == [True, False, True]
    with pytest.raises(ValueError, match="'x' is NaN"):
        run.forecast(covariates={"x": x[1]})


@pytest.mark.parametrize(("week", "following"), [("1111111", "2024-01-27"), ("1111100", "2024-01-29")])
def test_opening_hours_are_no_gaps(week, following, cli):
    hours = pd.date_range("2024-01-01", "2024-01-26 17:00", freq="h")
    hours = hours[(hours.hour >= 8) & (hours.hour <= 17) & np.is_busday(hours.to_numpy("datetime64[D]"), week)]
    y = pd.Series((hours.hour - 12.0) ** 2 + np.random.default_rng(0).normal(0, 0.1, len(hours)), hours.rename("when"))
    test = hp.backtest(hp.Autoregression(1), y.drop(hours[33]), since=-50)
    assert test.period == 10
    assert test.summary()["seasonal_naive_mae"].item() == pytest.approx(y.diff(10)[-50:].abs().mean())
    y.rename("y").to_csv("shop.csv")
    facts = cli("predict", "shop.csv", "--column", "y", "--model", "autoregression", "--json").json()
    assert (facts["gaps"], facts["upcoming"][0]["time"]) == (0, f"{following}T08:00:00")


def test_blank_rows_to_come_stay_to_come(cli):
    table = WEEKLY.rename_axis("date").rename("y").reset_index()[:67]
    table.assign(y=table["y"].where(table.index < 60)).to_csv("first.csv", index=False)
    table[60:61].to_csv("second.csv", index=False)
    cli("predict", "first.csv", "--column", "y", "--time", "date", "--steps", 7, "--state", "state")
    facts = cli("predict", "second.csv", "--state", "state", "--json").json()
    assert (facts["upcoming"][0]["time"], facts["missing"]) == (str(DAYS[61].date()), 0)


def test_a_site_that_reports_late_is_still_forecast_with_its_day(cli):
    table, options = one_coin(4, 30).sort_values("date", kind="stable"), ("--column", "y", "--group", "site", "--json")
    for name, rows in {"first": table[:-1], "late": table[-1:], "whole": table}.items():
        rows.to_csv(f"{name}.csv", index=False)
    cli("predict", "first.csv", *options, "--state", "state")
    carried, clean = cli("predict", "late.csv", *options, "--state", "state"), cli("predict", "whole.csv", *options)
    assert carried.json()["log_evidence"] == pytest.approx(clean.json()["log_evidence"])


def test_an_ended_sequence_stays_ended(cli, tmp_path):
    (tmp_path / "paths.txt").write_text("ad > shop\nad > mail > shop\nmail > ad > shop\nshop\n" * 50)
    facts = cli("predict", "paths.txt", "--separator", ">", "--end", "left", "--steps", 6, "--json").json()
    left = [step["next"]["left"] for step in facts["upcoming"][0]["steps"]]
    np.testing.assert_allclose(left, [0, 0.25, 0.5, 1, 1, 1], atol=0.03)
    assert facts["next"]["left"] == 1


@pytest.mark.parametrize("days", [28, 29, 30, 31])
def test_sites_that_share_a_threshold_never_have_empty_sets(days):
    table = one_coin(300, days).assign(y=lambda t: (np.random.default_rng(0).random(len(t)) < 0.02).astype(int))
    run = hp.predict(hp.Markov(2), table, **NAMES)
    assert {run.forecast(f"s{n}").label_set() for n in range(300)} == {(0,)}
    test = hp.backtest(hp.Markov(2), table, **NAMES)
    (row,) = test.summary().itertuples()
    assert test.to_frame()["set"].map(len).min() == 1
    assert abs(row.calibrated_coverage - 0.9) <= row.coverage_bound < 0.3


def test_nor_empty_intervals():
    law = hp.Family(lambda y: numpyro.sample("y", dist.Poisson(0.02), obs=y), memory=0).at()
    table = one_coin(100, 20).assign(y=np.random.default_rng(0).poisson(0.02, 2000))
    test = hp.backtest(law, table, **NAMES)
    assert (test.to_frame()["calibrated_low"] <= test.to_frame()["calibrated_high"]).all()
    assert abs(test.summary()["calibrated_coverage"].item() - 0.9) <= test.summary()["coverage_bound"].item()


def shared_mean(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 1)), 1), obs=y)


@pytest.mark.parametrize("family", [hp.adaptive(), hp.Markov(2), hp.Family(shared_mean, memory=0)])
def test_groups_paths_are_independent(family):
    rng = np.random.default_rng(0)
    table = one_coin(10, 60).assign(y=rng.integers(2, size=600) if family == hp.Markov(2) else rng.normal(size=600))
    run = hp.predict(family, table, **NAMES)
    paths = np.stack([run.ahead(3, f"s{n}").paths.sum(axis=1) for n in range(10)])
    assert paths.sum(axis=0).var() == pytest.approx(paths.var(axis=1).sum(), rel=0.25)


def test_groups_paths_share_their_parameters():
    run = hp.predict(hp.Family(shared_mean, memory=0), [0.3, 0.1], groups=["a", "b"])
    # The mean's variance is a third, and the noise's is 1.
    assert np.corrcoef(*(run.ahead(1, own, draws=4000).paths[:, 0] for own in "ab"))[0, 1] == pytest.approx(
        0.25, abs=0.06
    )


def test_a_label_with_a_slash_is_written(cli):
    pd.DataFrame({"y": ["rain/snow", "sun", "sun"] * 9}).to_csv("sky.csv", index=False)
    cli("backtest", "sky.csv", "--out", "o.nc")
    saved = xr.load_dataset("o.nc", engine="h5netcdf")
    assert "rain/snow" in saved["outcome"]
    assert "p(rain/snow)" in [own.attrs.get("long_name") for own in saved.values()]


@pytest.mark.parametrize("call", [hp.predict, hp.backtest])
def test_a_warning_points_at_the_callers_line(call):
    with warnings.catch_warnings(record=True, action="always") as seen:
        call(hp.Family(shared_mean, memory=0), [1e6, 0.0, 1.0], engine=hp.StreamingVB("svb"))
    assert [own.filename for own in seen if own.category is hp.EngineWarning] == [__file__]


@pytest.mark.thorough
def test_polars_needs_no_arrow():
    code = """
import sys, datetime
sys.modules["pyarrow"] = None
import polars as pl, hpregret as hp
table = pl.DataFrame({"day": [datetime.date(2024, 1, n) for n in (1, 2, 3, 5)], "y": ["a", "b", None, "a"]})
assert len(hp.predict(hp.Markov("ab"), table, column="y").in_time_order) == 5
"""
    subprocess.run([sys.executable, "-c", code], check=True)
