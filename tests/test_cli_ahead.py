"""The command line on numbers, several steps, given labels and backtests."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from statsmodels import datasets

import hpregret as hp

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2024-01-01", periods=60).strftime("%Y-%m-%d")
SALES = pd.DataFrame({"day": DAYS, "sales": (50 + RNG.normal(0, 5, 60)).round(2), "few": RNG.poisson(1.5, 60)})


@pytest.fixture
def sales(cli):
    SALES.to_csv("sales.csv", index=False)
    return "sales.csv"


def test_the_nile_is_forecast_as_dated_counts(cli):
    datasets.nile.load_pandas().data.astype(int).to_csv("nile.csv", index=False)
    arguments = "predict", "nile.csv", "--column", "volume", "--steps", 3
    (coming,) = cli(*arguments, "--json", "--next", "next.csv", "--out", "out.csv").json()["upcoming"]
    assert [step["time"] for step in coming["steps"]] == ["1971", "1972", "1973"]
    ahead = hp.predict(hp.adaptive(), pd.read_csv("nile.csv")["volume"]).ahead(3)
    table, (low, high) = pd.read_csv("next.csv"), ahead.intervals().T
    assert table.filter(like="quantile").to_numpy().tolist() == ahead.quantiles().round().tolist()
    assert table.filter(like="calibrated").to_numpy().tolist() == np.c_[np.ceil(low), np.floor(high)].tolist()
    assert (pd.read_csv("out.csv")["median"].dropna() % 1 == 0).all()
    report = cli(*arguments, "--plot", "nile.png").text
    assert f"1 1971 {table['quantile(0.5)'][0]} " in report
    assert "the naive rule" in report


def test_numbers_that_repeat_are_labels_unless_asked(cli, sales):
    assert cli("predict", sales, "--column", "few", "--json").json()["states"][0] == "0"
    facts = cli("predict", sales, "--column", "few", "--numbers", "--json").json()
    assert facts["states"] is None
    assert facts["next"]["quantiles"]["0.05"] == 0 == facts["upcoming"][0]["calibrated"]["low"]
    assert (
        "needs a model of numbers"
        in cli("predict", sales, "--column", "few", "--numbers", "--model", "markov", status=2).err
    )


@pytest.mark.parametrize(("cells", "said"), [(["0"] * 9, "90% interval 0 to 0"), (["3", "4"], "median 4")])
def test_flat_and_short_columns(cli, cells, said):
    pd.DataFrame({"x": cells}).to_csv("x.csv", index=False)
    assert said in cli("predict", "x.csv", "--numbers", "--plot", "x.png").text
    assert cli("predict", "x.csv", "--numbers", "--steps", 2, "--json").json()["rounds"] == len(cells)


def test_a_new_group_has_a_rough_forecast_or_none_and_spoils_no_other(cli):
    SALES.assign(shop=["old"] * 58 + ["new"] * 2).to_csv("shops.csv", index=False)
    arguments = "predict", "shops.csv", "--column", "sales", "--group", "shop", "--loss", "squared:0,99"
    old, new = cli(*arguments, "--json").json()["upcoming"]
    assert [old["action"], new["action"]] == pytest.approx([50, 50], abs=10)
    arguments += "--model", "autoregression"
    old, new = cli(*arguments, "--json").json()["upcoming"]
    assert (40 < old["action"] < 60, new["next"], new["action"]) == (True, None, None)
    assert "needs more rounds" in cli(*arguments).text


def test_a_short_column_of_sales_with_a_repeat_is_numbers(cli):
    pd.DataFrame({"sales": [120, 135, 128, 150, 135, 161, 149, 170, 166, 181]}).to_csv("short.csv", index=False)
    assert cli("predict", "short.csv", "--json").json()["states"] is None


def test_a_stray_cell_among_numbers_is_named(cli):
    SALES.astype(str).replace({str(SALES["sales"][7]): "12 kg"}).to_csv("typed.csv", index=False)
    assert "'12 kg' at" in cli("predict", "typed.csv", "--column", "sales", status=2).err


@pytest.mark.parametrize("form", ["1 {}", "${}", "{}%"])
def test_ornaments_on_numbers_are_named(cli, form):
    SALES.assign(sales=SALES["sales"].map(form.format)).to_csv("typed.csv", index=False)
    assert (
        "with no unit, decimal comma or thousands separator"
        in cli("predict", "typed.csv", "--column", "sales", status=2).err
    )


def test_a_state_of_numbers_keeps_its_thresholds(cli, sales):
    SALES[:40].to_csv("old.csv", index=False)
    SALES[40:].to_csv("new.csv", index=False)
    cli("predict", "old.csv", "--column", "sales", "--steps", 2, "--state", "saved")
    assert np.load("saved")["nonconformity/0.9"].shape == (40, 2)
    resumed = cli("predict", "new.csv", "--steps", 2, "--state", "saved", "--json").json()["upcoming"][0]["steps"]
    whole = cli("predict", sales, "--column", "sales", "--steps", 2, "--json").json()["upcoming"][0]["steps"]
    for ours, theirs in zip(resumed, whole, strict=True):
        assert (ours["time"], ours["calibrated"]) == (theirs["time"], pytest.approx(theirs["calibrated"]))


def test_a_saved_state_keeps_its_model(cli, sales):
    cli("predict", sales, "--column", "few", "--model", "universal", "--order", 2, "--state", "saved")
    assert "Model: universal" in cli("predict", sales, "--order", 2, "--state", "saved").text


def test_given_labels_and_the_advice_to_use_them(cli):
    shifts = np.resize(np.repeat(["day", "night"], 60), 600)
    table = pd.DataFrame(
        {"shift": shifts, "state": np.where(RNG.random(600) < np.where(shifts == "day", 0.9, 0.1), "up", "down")}
    )
    table.to_csv("plain.csv", index=False)
    advice = cli("predict", "plain.csv", "--column", "state", "--model", "markov", "--order", 0).text
    assert "Try " in advice
    assert "--model adaptive" in advice
    pd.concat([table, pd.DataFrame({"shift": ["day", "night"]})]).to_csv("asked.csv", index=False)
    arguments = "predict", "asked.csv", "--steps", 2, "--state", "saved"
    assert "depend only on the shift" in cli(*arguments, "--column", "state", "--given", "shift", "--order", 1).text
    day, night = cli(*arguments, "--json").json()["upcoming"][0]["steps"]
    assert day["next"]["up"] > 0.8 > 0.2 > night["next"]["up"]
    assert hp.Learner.load("saved").forecast(covariates={"shift": "day"}).probabilities[1] == pytest.approx(
        day["next"]["up"]
    )


def test_backtest_of_numbers(cli, sales):
    arguments = "backtest", sales, "--column", "sales", "--steps", 2, "--since", "2024-02-10", "--every", 3
    summary = hp.backtest(hp.adaptive(), SALES["sales"], 2, 40, 3, time=pd.to_datetime(DAYS)).summary()
    found = pd.DataFrame(cli(*arguments, "--json", "--out", "all.nc").json()["summary"]).set_index("step")
    pd.testing.assert_frame_equal(found, summary)
    assert xr.load_dataset("all.nc").sizes["time"] == summary["count"].sum()
    assert "the outcome of 7 days before" in cli(*arguments, "--plot", "steps.png").text


def test_backtest_of_groups_of_symbols(cli):
    pd.DataFrame({"site": np.resize(["=a", "b"], 60), "state": RNG.choice(["x,1", "y"], 60)}).to_csv(
        "sites.csv", index=False
    )
    facts = cli("backtest", "sites.csv", "--group", "site", "--steps", 2, "--json", "--out", "all.csv").json()
    assert [(row["group"], row["count"]) for row in facts["by_group"]] == [("=a", 29), ("=a", 28), ("b", 29), ("b", 28)]
    table = pd.read_csv("all.csv")
    assert set(json.loads(table["set"][0])) == {"x,1", "y"}
    assert table["group"][0] == "'=a"
