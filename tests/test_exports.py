import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hpregret as hp


def test_a_series_keeps_its_index_through_netcdf(tmp_path):
    y = pd.Series(["wet", None, "dry", "wet"], pd.date_range("2020-01-01", periods=4))
    run = hp.predict(hp.Markov(["wet", "dry"]), y, groups=[1, 1, 2, 2])
    run.to_xarray().to_netcdf(tmp_path / "run.nc", engine="h5netcdf")
    stored = xr.load_dataset(tmp_path / "run.nc", engine="h5netcdf")
    assert stored.indexes["time"].equals(y.index)
    assert stored["outcomes"].values.tolist() == ["wet", "", "dry", "wet"]
    np.testing.assert_array_equal(stored["probabilities"].sel(state="dry"), run.probabilities[:, 1])


@pytest.mark.parametrize("family", [hp.ContextTree(2, 3), hp.Markov(2, 30)])
def test_posterior_draws_of_the_next_row_average_to_the_forecast(family):
    run = hp.predict(family, [0, 0, 1] * 8)
    drawn = run.to_arviz().posterior["next"].mean(["chain", "draw"])
    np.testing.assert_allclose(drawn, run.next.probabilities, atol=0.04)


def test_a_mixtures_posterior_says_which_member_is_true():
    run = hp.predict(hp.Mixture([hp.Markov(2, 0), hp.Markov(2, 1)]), [0, 1] * 20)
    posterior = run.to_arviz().posterior
    assert (posterior["member"] == 1).all()
    assert posterior["member_1_rows"].shape == (4, 250, 2, 2)


def test_the_standard_error_of_a_comparison_is_the_spread_over_repeats():
    coins = [hp.Markov(2, 0).at(rows=[[p, 1 - p]]) for p in (0.5, 0.8)]
    sticky = hp.Markov(2).at(rows=[[0.7, 0.3], [0.3, 0.7]])
    tables = [hp.compare([hp.predict(coin, sticky.sample(0, run, 1000, {})) for coin in coins]) for run in range(100)]
    differences, errors = np.array([table.loc[1, ["difference", "standard_error"]] for table in tables]).T
    assert errors.mean() == pytest.approx(differences.std(), rel=0.2)
    with pytest.raises(ValueError, match="same data"):
        hp.compare([hp.predict(coins[0], [0, 1]), hp.predict(coins[0], [1, 1])])
