"""Wherever two pandas objects meet, their labels are aligned or refused."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr

import hpregret as hp
from hpregret.losses import Costs

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2024-01-01", periods=40)
Y = pd.Series(RNG.integers(2, size=40), DAYS)
SIGN = 2.0 * Y - 1
FOLLOWER = hp.Family(lambda y, x: numpyro.sample("y", dist.Bernoulli(logits=5 * x), obs=y), memory=0).at()


def shuffled(values):
    return values.sample(frac=1, random_state=1)


def extended(family, y, **others):
    learner = hp.Learner(family)
    learner.extend(y, **others)
    return learner.run()


@pytest.mark.parametrize("predict", [hp.predict, extended])
def test_covariates_and_groups_follow_the_index_of_y(predict):
    for covariates in ({"x": shuffled(SIGN)}, shuffled(SIGN.to_frame("x")), {"x": SIGN.reset_index(drop=True)}):
        assert predict(FOLLOWER, Y, covariates=covariates).mean_loss == 0
    assert predict(FOLLOWER, Y.reset_index(drop=True), covariates={"x": SIGN}).mean_loss == 0
    assert predict(hp.Markov(2), Y, groups=shuffled(Y)).groups.tolist() == Y.tolist()


def test_outside_forecasts_follow_the_index_of_y():
    table = pd.DataFrame({"1": Y, "0": 1 - Y})
    assert hp.score(shuffled(table), Y, states=2).mean_loss == hp.score(shuffled(Y * 1.0), Y).mean_loss == 0


@pytest.mark.parametrize(
    ("y", "x", "groups"),
    [
        (Y, SIGN.shift(1, "D"), None),
        (Y.reset_index(drop=True), SIGN.set_axis(range(1, 41)), None),
        (Y.set_axis(DAYS[:20].repeat(2)), shuffled(SIGN.set_axis(DAYS[:20].repeat(2))), None),
        (Y.to_numpy(), SIGN, shuffled(Y)),
        (Y.reset_index(drop=True), SIGN, shuffled(Y)),
    ],
)
def test_indexes_that_do_not_pair_the_rows_are_refused(y, x, groups):
    with pytest.raises(ValueError, match="different indexes"):
        hp.predict(FOLLOWER, y, covariates={"x": x}, groups=groups)


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.to_period(),
        DAYS.tz_localize("Asia/Tokyo"),
        pd.Index(DAYS.date),
        DAYS.strftime("%Y-%m-%d"),
        pd.Index(range(1980, 2020), name="year"),
        pd.MultiIndex.from_arrays([["a"] * 40, DAYS]),
    ],
)
def test_dates_that_run_newest_first_are_sorted_and_any_index_is_saved(index, tmp_path):
    y = Y.set_axis(index)
    expected = hp.predict(hp.Markov(2), y.to_numpy()).probabilities
    for use in (hp.predict, extended):
        np.testing.assert_array_equal(use(hp.Markov(2), y[::-1]).probabilities, expected[::-1])
    assert hp.certify(hp.score(expected[::-1], y[::-1]), assume=hp.Markov(2)).bound == pytest.approx(
        hp.certify(hp.predict(hp.Markov(2), y)).bound
    )
    hp.predict(hp.Markov(2), y).to_xarray().to_netcdf(tmp_path / "run.nc", engine="h5netcdf")
    time = xr.load_dataset(tmp_path / "run.nc", engine="h5netcdf")["time"]
    if getattr(index, "tz", None):
        assert time.to_index().tz_localize("UTC").tz_convert(time.attrs["original_time_zone"]).equals(index)
    assert time.size == 40


def test_a_cost_table_goes_by_its_labels(tmp_path):
    table = pd.DataFrame({"wet": [4, 1], "snow": [90, 1], "dry": [0, 1]}, index=["leave", "take"])
    learner = hp.Learner(hp.Markov(["dry", "wet"]), Costs(table))
    learner.extend(["wet"] * 10)
    learner.save(tmp_path / "learner")
    run = hp.Learner.load(tmp_path / "learner").run()
    assert (run.next.action, run.loss.range) == ("take", 4)
    assert Costs(table, actions=["take", "leave"]).matrix[0] == (1, 1, 1)
    with pytest.raises(ValueError, match="columns of the cost matrix are labelled"):
        hp.predict(hp.Markov(["dry", "damp"]), ["dry"], Costs(table))
    ranges = Costs(pd.DataFrame({">0": [4, 1], "<=0": [0, 1]}), edges=[0])
    assert hp.predict(hp.Markov(2), [1] * 10, ranges).next.action == 1


def test_a_laws_tables_go_by_their_labels():
    rows = pd.DataFrame({"wet": [0.7, 0.2], "dry": [0.3, 0.8]}, index=["wet", "dry"])
    assert hp.Markov(["dry", "wet"]).at(rows=rows).parameters["rows"].tolist() == [[0.8, 0.2], [0.3, 0.7]]
    pairs = pd.DataFrame(
        {"b": [0.1, 0.2, 0.3, 0.4], "a": [0.9, 0.8, 0.7, 0.6]}, pd.MultiIndex.from_product([["b", "a"]] * 2)
    )
    assert hp.predict(hp.ContextTree("ab", 2).at(rows=pairs), "ab").next.probabilities[1] == pytest.approx(0.3)
    hidden = hp.HiddenMarkov(["dry", "wet"], 2).at(
        initial=pd.Series({"dry": 0.1, "wet": 0.9}), transitions=rows, emissions=rows
    )
    assert (
        hidden.parameters["transitions"].tolist() == hidden.parameters["emissions"].tolist() == [[0.8, 0.2], [0.3, 0.7]]
    )
    with pytest.raises(ValueError, match="rows of rows are labelled"):
        hp.Markov(["dry", "wet"]).at(rows=rows.rename({"wet": "damp"}))


def test_the_columns_of_a_table_of_covariates_keep_their_order(tmp_path):
    law = hp.Family(lambda y, x: numpyro.sample("y", dist.Normal(x @ jnp.array([1.0, 10]), 1), obs=y), memory=0).at()
    table, row = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]}), pd.Series({"b": 1.0, "a": 2.0})
    assert hp.predict(law, [0.0, 0.0], covariates={"x": table}).forecast(covariates={"x": row}).mean == 12
    learner = hp.Learner(law)
    learner.extend([0.0, 0.0], covariates={"x": table})
    learner.save(tmp_path / "learner")
    learner = hp.Learner.load(tmp_path / "learner", law)
    learner.extend([0.0, 0.0], covariates={"x": table[["b", "a"]]})
    learner.update(0.0, covariates={"x": row})
    assert learner.run().mean.tolist() == [31, 42, 31, 42, 12]


def test_runs_on_other_dates_are_not_the_same_data():
    runs = [hp.predict(hp.Markov(2), y) for y in (Y, Y.shift(1, "D"))]
    with pytest.raises(ValueError, match="same data"):
        hp.compare(runs)


def test_the_parts_of_a_gibbs_fits_data_follow_the_first():
    def prior():
        numpyro.sample("slope", dist.Normal(0, 1))

    fit = hp.gibbs(prior, lambda at, row: (row[0] - at["slope"] * row[1]) ** 2, (SIGN, shuffled(SIGN)), 1, hp.SMC(64))
    assert fit.best["slope"] == pytest.approx(1, abs=1e-3)


def test_plots_go_by_date_and_a_group_at_a_time():
    monthly = hp.predict(hp.Markov(2), Y.set_axis(pd.period_range("2020-01", periods=40, freq="M")))
    assert hp.plot.forecasts(monthly).lines[0].get_xdata()[1] == np.datetime64("2020-02-01")
    panel = hp.predict(hp.Markov(2), Y.set_axis(DAYS[:20].repeat(2)), groups="ab" * 20)
    for group, first in [(None, 1), ("a", 0)]:
        line = hp.plot.forecasts(panel, group=group).lines[0]
        np.testing.assert_array_equal(line.get_xdata(), DAYS[:20])
        np.testing.assert_array_equal(line.get_ydata(), panel.probabilities[first::2, 1])
    with pytest.raises(ValueError, match="one of the run's groups"):
        hp.plot.forecasts(panel, group="c")
