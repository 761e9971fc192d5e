"""The default for numbers: its forecasts are distributions, and stay sensible on the series that people really have."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate
from vega_datasets import data

import hpregret as hp
from benchmarks.backtests import MONTHLY, short_seasons

FAMILY = hp.adaptive()
SPARSE = [0, 0, 2, 0, 0, 0, 0, 0, 1, 0, 0, 0, 4, 0]


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def next_forecast(y, copies, family=FAMILY):
    return hp.predict(family, y).next.forecast.rows(np.zeros(copies, int))


@pytest.mark.parametrize(
    "y", [SPARSE, np.round(30 + 5 * noise(40)), np.round(3 * noise(40))], ids=["sparse", "level", "other"]
)
def test_the_chances_of_whole_numbers_sum_to_one_and_give_the_quantiles_and_the_mean(y):
    values = np.arange(-3000.0, 3000)
    forecast, levels = next_forecast(y, len(values)), [1e-3, 0.05, 0.5, 0.95, 0.999]
    chances = np.exp(forecast.log_scores(values))
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    np.testing.assert_array_equal(
        forecast.rows([0]).quantiles(levels)[0], values[chances.cumsum().searchsorted(levels)]
    )
    assert hp.predict(FAMILY, y).next.mean == pytest.approx(chances @ values, abs=0.03)


@pytest.mark.parametrize("y", [np.exp(noise(60)), noise(60), noise(60).clip(min=0)], ids=["skewed", "signed", "rain"])
def test_a_density_and_its_lump_at_zero_sum_to_one(y):
    grid = np.geomspace(1e-12, 1e6, 20_000)
    forecast = next_forecast(y, len(grid))
    below, above = (integrate.cumulative_trapezoid(np.exp(forecast.log_scores(x)), grid) for x in (-grid, grid))
    lump = np.exp(forecast.log_scores(0 * grid)[0]) * (y.min() >= 0)
    assert below[-1] + lump + above[-1] == pytest.approx(1, abs=1e-4)
    assert forecast.rows([0]).quantiles([0.9])[0, 0] == pytest.approx(
        np.interp(0.9, below[-1] + lump + above, grid[1:]), rel=1e-3
    )


@pytest.mark.parametrize(
    "y", [SPARSE * 3, 50 + noise(60).cumsum(), np.exp(0.3 * noise(60).cumsum())], ids=["sparse", "level", "other"]
)
def test_paths_agree_with_the_forecast_of_each_step(y):
    ahead = hp.predict(FAMILY, y).ahead(6, draws=20_000)
    for level, quantiles in zip([0.1, 0.5, 0.9], ahead.quantiles([0.1, 0.5, 0.9]).T, strict=True):
        assert (np.mean(ahead.paths < quantiles, axis=0) < level + 0.04).all()
        assert (np.mean(ahead.paths <= quantiles, axis=0) > level - 0.04).all()


@pytest.mark.parametrize(
    ("y", "step", "low", "high"),
    [
        (np.r_[100 + noise(100), 1000, 1000], 1, 800, 1100),
        (np.r_[100 + noise(100), 1000, 1000], 7, 800, 1100),
        ([0] * 30 + [1, 9], 7, 0, 50),
        ([9.99] * 30 + [10.49, 12.99], 7, 9, 50),
        ([35, 37, 40, 41, 43, 44, 45, 44, 45, 46, 53, 61, 74, 94], 6, 80, 250),
        (np.r_[100 + 5 * noise(100), 99999999, 100 + 5 * noise(100, 1)], 7, 95, 105),
    ],
    ids=["a step", "a step, later", "a launch", "a new price", "a boom", "a typo"],
)
def test_the_median_and_the_mean_stay_near_what_the_series_has_shown(y, step, low, high):
    ahead = hp.predict(FAMILY, y).ahead(step)
    assert low <= ahead.quantiles([0.5])[-1, 0] <= high
    assert low <= ahead.mean[-1] <= high


def test_marks_for_missing_among_the_first_rows_are_forgotten():
    y = 20 + noise(300)
    y[[0, 6]] = -999
    assert hp.predict(FAMILY, y).next.quantiles([0.05, 0.95]) == pytest.approx([18.4, 21.6], abs=0.4)


def test_rain_is_never_negative_and_counts_are_whole():
    for y in (data.seattle_weather()["precipitation"][:400], SPARSE, range(100, -1, -10)):
        run = hp.predict(FAMILY, list(y))
        ahead = run.ahead(5)
        shown = np.concatenate(
            [x.ravel() for x in (run.quantiles()[1:], ahead.quantiles(), ahead.intervals(), ahead.paths)]
        )
        assert shown.min() >= 0
        assert ahead.mean.min() >= 0
        assert (np.diff(ahead.intervals()) >= 0).all()
        assert (shown == shown.round()).all() == (len(y) < 400)


def test_an_outcome_of_a_new_kind_has_a_finite_score():
    for last in (-1, 0.5, 0, 1e12):
        assert np.isfinite(hp.predict(FAMILY, [5, 7, 4, 6, 5, 8, 6, last, 5]).log_scores[4:]).all()


def test_a_declared_floor_is_kept():
    y = (noise(80).cumsum() - 20).clip(min=-22)
    ahead = hp.predict(hp.adaptive(low=-22), y).ahead(30)
    assert ahead.paths.min() == ahead.quantiles().min() == -22
    with pytest.raises(ValueError, match="-22"):
        hp.predict(hp.adaptive(low=-22), [0, -23])


def test_each_group_has_its_own_weights_and_kind_in_any_order():
    each = {"toys": np.tile([100] * 10 + [150, 300], 5) + noise(60), "walk": noise(90).cumsum(), "parts": SPARSE}
    for names in (["toys", "walk", "parts"], ["parts", "walk", "toys"]):
        groups = np.repeat(names, [len(each[name]) for name in names])
        run = hp.predict(FAMILY, np.concatenate([each[name] for name in names]), groups=groups)
        assert run.ahead(12, "toys").quantiles([0.5])[-1, 0] == pytest.approx(300, abs=5)
        for name, y in each.items():
            np.testing.assert_allclose(run.quantiles()[groups == name], hp.predict(FAMILY, y).quantiles(), rtol=1e-7)


def test_the_periods_come_from_the_times():
    times = pd.date_range("2024-01-01", periods=96 * 21, freq="15min")
    day = 30 * np.sin(np.arange(96) * np.pi / 48) + 5 * noise(96, 1)
    y = pd.Series(100 + np.resize(day, len(times)) + 2 * noise(len(times)), times)
    summary = hp.backtest(FAMILY, y, 96, since=-96 * 3, every=96).summary()
    assert summary["mae"].mean() < summary["seasonal_naive_mae"].mean()


def awkward(rng):
    """A series with one mishap and then 80 ordinary rounds, and the truth's level and noise at its end."""
    before, spread = rng.integers(5, 100), rng.choice([0.01, 0.05, 0.15])
    y, level = 1 + spread * rng.normal(size=before + 80), 1.0
    match kind := rng.choice(["launch", "shift", "typo", "gap", "constant"]):
        case "launch":
            y[:before] = 0
        case "shift":
            y[before:] *= (level := rng.choice([0.01, 0.3, 3, 100]))
        case "typo":
            y[before] *= rng.choice([-1000, 0, 0.01, 100, 1e6])
        case "gap":
            y = np.r_[y[:before], np.full(rng.integers(50, 400), np.nan), y[before:]]
        case "constant":
            y[:before] = y[0]
    scale = 10.0 ** rng.integers(-9, 13)
    return kind, scale * y, scale * level, scale * level * spread


def test_nothing_strays_absurdly_and_intervals_recover():
    cases = [awkward(np.random.default_rng(seed)) for seed in range(60)]
    stops = [-79, -78, -77, -70, None]
    parts = [y[:stop] for _, y, _, _ in cases for stop in stops]
    groups = np.repeat(np.arange(len(parts)), [*map(len, parts)])
    table = pd.DataFrame({"y": np.concatenate(parts), "id": groups})
    ahead = (
        hp.forecast(FAMILY, table, 12, column="y", groups="id").iloc[:, 2:].to_numpy().reshape(-1, len(stops), 12, 4)
    )
    for seed, ((kind, y, level, spread), own) in enumerate(zip(cases, ahead, strict=True)):
        for stop, steps in zip(stops, own, strict=True):
            least, most = np.nanmin(y[:stop]), np.nanmax(y[:stop])
            reach = 3 * max(most - least, abs(most))
            assert least - reach <= steps[:, [0, 2]].min() <= steps[:, [0, 2]].max() <= most + reach, (seed, kind, stop)
        _, low, median, high = own[-1, 0]
        assert abs(median - level) < 2 * spread, (seed, kind)
        assert 2 * spread < high - low < 7 * spread, (seed, kind)


@pytest.mark.parametrize("unit", [1e-9, 1e-200, 3.3e11])
def test_a_change_of_units_changes_nothing(unit):
    y = 50 + noise(60).cumsum()
    y[[1, 30]], y[40] = np.nan, 900
    one, other = (hp.predict(FAMILY, own) for own in (y, unit * y))
    np.testing.assert_allclose(other.log_scores + np.log(unit), one.log_scores, atol=1e-5)
    np.testing.assert_allclose(other.ahead(3).quantiles() / unit, one.ahead(3).quantiles(), rtol=1e-6)


@pytest.mark.parametrize(
    "y",
    [np.arange(200.0), 1.2 ** np.arange(200), np.r_[noise(80), noise(80) * 1e12], np.r_[noise(9), [np.nan] * 300, 1]],
    ids=["line", "growth", "jump", "gap"],
)
def test_awkward_series_get_finite_forecasts(y):
    run = hp.predict(FAMILY, y)
    assert np.isfinite(run.log_scores[4:][~np.isnan(y[4:])]).all()
    assert np.isfinite(run.quantiles()[4:]).all()
    assert abs(run.ahead(24).mean).max() < 1000 * np.nanmax(abs(y))


@pytest.mark.parametrize(("name", "most"), [("co2", [0.254, 0.656]), ("elnino", [0.373, 0.721])])
def test_long_monthly_series(name, most):
    frame = hp.backtest(FAMILY, MONTHLY[name](), 12, since=-131).to_frame().sort_values("time")
    errors = [abs(frame["median"] - frame["outcome"])[frame["step"] == step].tail(120).mean() for step in (1, 12)]
    np.testing.assert_array_less(errors, most)


def test_short_seasonal_series_beat_the_seasonal_naive_rule():
    assert next(short_seasons(6)).value < 1


SEASON = 100 + 10 * np.sin(np.arange(240) * np.pi / 6) + noise(240, 1)
SHOCKS = {
    "an outlier": np.where(np.arange(240) == 100, 1e6, 0),
    "two outliers": np.where(np.isin(np.arange(240), [60, 100]), -999, 0),
    "three rounds of another level": np.where(abs(np.arange(240) - 100) < 2, 1e4, 0),
    "a shift": np.where(np.arange(240) < 100, 0, 1e4),
    **{f"an outlier in round {t}": np.where(np.arange(240) == t, 1e6, 0) for t in (0, 2, 3, 7)},
}


@pytest.mark.parametrize("shock", SHOCKS)
def test_a_shock_does_not_spoil_the_forecasts_that_follow(shock):
    clean, shaken = (hp.backtest(FAMILY, y, 6, since=150, every=9) for y in (SEASON, SEASON + SHOCKS[shock]))
    assert shaken.summary()["crps"].mean() < 1.5 * clean.summary()["crps"].mean()


def test_a_spike_that_comes_every_year_is_learned():
    y = 100 + 80 * (np.arange(260) % 52 == 40) + noise(260, 2)
    assert hp.predict(FAMILY, y).quantiles(0.5)[[144, 196, 248]] == pytest.approx([180] * 3, abs=15)


def test_christmas_is_learned_from_days_and_a_typo_is_not_expected_again():
    days = pd.date_range("2021-01-01", "2023-12-20")
    y = pd.Series(100 + 20 * (days.day_of_week > 4) + 150 * (days.day_of_year == 358) + 3 * noise(len(days)), days)
    y["2022-12-27"] = 99999
    ahead = hp.predict(FAMILY, y).ahead(8)
    assert ahead.mean == pytest.approx([100, 100, 120, 270, 100, 100, 100, 100], rel=0.15)


def test_it_learns_from_a_series_whose_every_outcome_follows_a_gap():
    y, spread_out = 3 * np.arange(200) + noise(200, 3), np.full(1400, np.nan)
    spread_out[::7] = y
    full, sparse = (hp.predict(FAMILY, own) for own in (y, spread_out))
    assert sparse.log_scores[700::7].mean() == pytest.approx(full.log_scores[100:].mean(), abs=0.1)


def test_it_serves_in_a_mixture_and_under_independent():
    y, groups = np.r_[SEASON[:60], 50 + noise(40)], np.repeat(["a", "b"], [60, 40])
    plain = hp.predict(FAMILY, y, groups=groups)
    np.testing.assert_allclose(hp.predict(hp.Independent(FAMILY), y, groups=groups).log_scores, plain.log_scores)
    members = [FAMILY, hp.Autoregression(1)]
    mixture, evidences = hp.predict(hp.Mixture(members), y[:60]), [hp.predict(x, y[:60]).log_evidence for x in members]
    assert mixture.log_evidence == pytest.approx(np.logaddexp(*evidences) - np.log(2))
    assert mixture.ahead(3).quantiles([0.5])[:, 0] == pytest.approx(SEASON[60:63], abs=4)


def test_a_wide_device_gives_the_same_forecasts(monkeypatch):
    y, groups = np.r_[SEASON[:150], SPARSE, noise(30)], np.repeat([0, 1, 2], [150, 14, 30])
    narrow = hp.predict(hp.adaptive(period=12), y, groups=groups).quantiles()
    monkeypatch.setenv("HPREGRET_WIDE", "1")
    np.testing.assert_allclose(hp.predict(hp.adaptive(period=12), y, groups=groups).quantiles(), narrow, rtol=1e-6)
