"""Forecasts of whole tables, in Python and on the command line: dates, covariates, totals and scaled errors."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hpregret as hp

WEEKS = pd.date_range("2023-01-02", periods=64, freq="7D")
NAMES = {"column": "sold", "groups": "product", "time": "week"}


def shop(seed=0):
    """Sales that fall with the price and double on a holiday. The last four weeks are to come, with their `truth`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"product": np.repeat(["tea", "007", "=jam"], 64), "week": np.tile(WEEKS, 3)})
    table["price"] = rng.choice([2.0, 2.5, 3.0], 192)
    table["holiday"] = np.where(np.arange(192) % 64 % 9 == 8, "fair", None)
    mean = np.repeat([4000, 900, 20_000], 64) * table["price"] ** -2 * np.where(table["holiday"] == "fair", 2, 1)
    return table.assign(truth=mean, sold=np.where(table["week"] < WEEKS[60], rng.poisson(mean), np.nan))


SHOP = shop()
PAST = SHOP.dropna(subset="sold")[["product", "week", "sold"]]


def test_a_table_of_forecasts_is_each_groups_own_look_ahead():
    found = hp.forecast(hp.adaptive(), PAST, 3, **NAMES, quantiles=[0.2, 0.5])
    assert [*found] == ["product", "week", "step", "mean", "quantile(0.2)", "quantile(0.5)"]
    assert found["product"].tolist() == ["tea"] * 3 + ["007"] * 3 + ["=jam"] * 3
    assert found["week"].tolist() == WEEKS[60:63].tolist() * 3
    ahead = hp.predict(hp.adaptive(), PAST, **NAMES).ahead(3, "007")
    np.testing.assert_allclose(found.iloc[3:6, 3:], np.c_[ahead.mean, ahead.quantiles([0.2, 0.5])])
    shuffled = hp.forecast(hp.adaptive(), PAST.sample(frac=1, random_state=0), 3, **NAMES, quantiles=[0.2, 0.5])
    pd.testing.assert_frame_equal(*(x.sort_values(["product", "step"], ignore_index=True) for x in (found, shuffled)))


@pytest.mark.parametrize(("convert", "kind"), [(pl.from_pandas, pl.DataFrame), (pa.Table.from_pandas, pa.Table)])
def test_it_answers_in_the_library_and_the_zone_of_the_table(convert, kind):
    table = SHOP.assign(week=SHOP["week"].dt.tz_localize("Europe/Paris"))
    theirs, ours = (
        hp.forecast(hp.adaptive(), own, 4, **NAMES, covariates=["price", "holiday"]) for own in (convert(table), table)
    )
    assert isinstance(theirs, kind)
    assert ours["week"].tolist() == table["week"][60:64].tolist() * 3
    pd.testing.assert_frame_equal(theirs.to_pandas(), ours, check_dtype=False)


def test_numbers_and_labels_that_are_known_in_advance_are_used():
    found = hp.forecast(hp.adaptive(), SHOP, 4, **NAMES, covariates=["price", "holiday"])
    np.testing.assert_allclose(found["quantile(0.5)"], SHOP["truth"][SHOP["sold"].isna()], rtol=0.08)
    pd.testing.assert_frame_equal(hp.forecast(hp.adaptive(covariates=["holiday", "price"]), SHOP, 4, **NAMES), found)
    with pytest.raises(ValueError, match=r"Step 5 of group .* has no values of \['price'\]"):
        hp.forecast(hp.adaptive(), SHOP, 5, **NAMES, covariates=["price"])


def test_a_learner_with_covariates_is_saved_and_carries_on(tmp_path):
    tea, learner = SHOP[:60], hp.Learner(hp.adaptive(covariates=["price", "holiday"]))
    learner.extend(tea[:50], column="sold", time="week", covariates=["price", "holiday"])
    for _, row in tea[50:].iterrows():
        learner.save(tmp_path / "saved")
        learner = hp.Learner.load(tmp_path / "saved")
        learner.update(row["sold"], covariates=row[["price", "holiday"]].to_dict(), time=row["week"])
    whole = hp.predict(hp.adaptive(), tea, column="sold", time="week", covariates=["price", "holiday"])
    np.testing.assert_allclose(learner.run().log_scores, whole.log_scores, rtol=1e-7)


def test_groups_end_at_their_own_times_and_a_loss_adds_an_action():
    table = PAST[(PAST["product"] != "tea") | (PAST["week"] < WEEKS[40])]
    found = hp.forecast(hp.Autoregression(1), table, 2, **NAMES, loss=hp.losses.Squared(0, 1e6))
    assert found["week"].tolist() == [*WEEKS[40:42], *WEEKS[60:62], *WEEKS[60:62]]
    np.testing.assert_allclose(found["action"], found["mean"], rtol=0.02)


def test_symbols_get_their_chances():
    found = hp.forecast(family := hp.Markov("ab"), pd.DataFrame({"y": list("aababb")}), 3, column="y")
    np.testing.assert_allclose(found[["p(a)", "p(b)"]], hp.predict(family, "aababb").ahead(3).probabilities)


def test_a_total_allows_for_groups_that_move_together():
    rng, groups = np.random.default_rng(0), [*range(20)]
    for shared in (0, 1):
        y = 100 + 3 * shared * rng.normal(size=(150, 1)) + rng.normal(size=(150, 20))
        run = hp.predict(hp.adaptive(), y.ravel(), groups=np.tile(groups, 150), time=np.arange(150).repeat(20))
        low, high = np.quantile(run.ahead(1, groups, draws=4000).paths.sum(axis=(1, 2)), [0.05, 0.95])
        assert (high - low) / 3.29 == pytest.approx(np.sqrt(20 + shared * 60**2), rel=0.25)


def test_a_total_of_small_counts_does_so_too():
    rng, groups = np.random.default_rng(0), [*range(30)]
    y = rng.poisson(4 * rng.gamma(10, 0.1, (300, 1)), (300, 30))
    run = hp.predict(hp.adaptive(), y.ravel(), groups=np.tile(groups, 300), time=np.arange(300).repeat(30))
    assert run.ahead(1, groups).paths.sum(axis=(1, 2)).std() == pytest.approx(y[-100:].sum(axis=1).std(), rel=0.15)


def test_scaled_errors_count_groups_alike():
    test = hp.backtest(hp.adaptive(), PAST, 2, since=-10, period=4, **NAMES)
    frame, past = test.to_frame(), PAST[PAST["week"] < WEEKS[50]]
    scale = frame["group"].map(past.groupby("product")["sold"].agg(lambda y: y.diff(4).abs().mean()))
    for name, errors in {"mase": abs(frame["median"] - frame["outcome"]), "scaled_crps": frame["crps"]}.items():
        np.testing.assert_allclose(test.summary()[name], (errors / scale).groupby(frame["step"]).mean())


def test_the_commands_take_covariates_quantiles_and_a_group_to_draw(cli):
    SHOP.drop(columns="truth").to_csv("shop.csv", index=False)
    given = "shop.csv", "--column", "sold", "--group", "product", "--covariates", "price,holiday", "--steps", 4
    report = cli("predict", *given, "--quantiles", "0.1,0.8", "--next", "next.csv", "--plot", "a.png", "--show", "007")
    assert "the effects of" in report.text
    found = pd.read_csv("next.csv")
    expected = hp.forecast(hp.adaptive(), SHOP, 4, **NAMES, covariates=["price", "holiday"], quantiles=[0.1, 0.8])
    np.testing.assert_allclose(np.sort(found[[*expected][3:]], axis=0), np.sort(expected.iloc[:, 3:], axis=0))
    assert (found["calibrated_low"] <= found["calibrated_high"]).all()
    assert "'coffee'" in cli("predict", *given, "--plot", "a.png", "--show", "coffee", status=2).err
    assert "quantiles" in cli("predict", *given, "--quantiles", "10,80", status=2).err
    assert cli("backtest", *given, "--since", -8, "--json").json()["summary"][0]["mase"] < 0.2
    SHOP.assign(price=["about 2", *SHOP["price"][1:]]).to_csv("shop.csv", index=False)
    assert "'about 2' at line 2" in cli("predict", *given, status=2).err


@pytest.mark.parametrize(
    ("cells", "are_numbers"),
    [
        ([120, 135, 150, 170, 185, 205, 230], True),
        (np.random.default_rng(0).negative_binomial(0.4, 0.1, 200).clip(max=25), True),
        (np.random.default_rng(0).choice([250, 401, 428, 480, 486, 584, 599, 786], 200), False),
        ([f"{code:05}" for code in np.random.default_rng(0).choice(range(1000, 9999, 457), 200)], False),
    ],
    ids=["growth", "sparse counts", "diagnoses", "postcodes"],
)
def test_quantities_are_told_from_codes(cli, cells, are_numbers):
    pd.DataFrame({"x": cells}).to_csv("x.csv", index=False)
    assert (cli("predict", "x.csv", "--json").json()["states"] is None) == are_numbers


def test_a_state_that_began_with_a_few_rows_is_one_run_on_them_all(cli):
    table = pd.DataFrame({"week": WEEKS, "x": [3, 3, 4, 3, 4, *np.random.default_rng(0).integers(5, 400, 59)]})
    for name, rows in {"first": table[:5], "rest": table[5:], "whole": table}.items():
        rows.to_csv(f"{name}.csv", index=False)
    cli("predict", "first.csv", "--column", "x", "--state", "saved")
    resumed = cli("predict", "rest.csv", "--state", "saved", "--json").json()
    whole = cli("predict", "whole.csv", "--column", "x", "--json").json()
    assert (resumed["log_evidence"], resumed["next"]) == (pytest.approx(whole["log_evidence"]), whole["next"])
