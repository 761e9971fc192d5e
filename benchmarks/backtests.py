"""Backtests beside statsforecast, and what several steps cost beside one."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from statsmodels import datasets

import hpregret as hp
from benchmarks.measuring import COLUMNS, Row, afresh, cold_and_warm, fastest, peer

__all__ = ["COLUMNS", "MEASUREMENTS"]


def _co2() -> pd.Series:
    return datasets.co2.load_pandas().data["co2"].resample("MS").mean().interpolate()


def _el_nino() -> pd.Series:
    values = datasets.elnino.load_pandas().data.iloc[:, 1:].to_numpy().ravel()
    return pd.Series(values, pd.date_range("1950-01-01", periods=len(values), freq="MS"))


MONTHLY = {"co2": _co2, "elnino": _el_nino}
# The largest error allowed, by step.
_TARGETS = {"co2": {1: 0.254, 12: 0.656}, "elnino": {1: 0.373, 12: 0.721}}
_IMPORTS = "from benchmarks.backtests import MONTHLY, scan_model\n"


def _auto_ets(y: list[float], cutoffs: int, refit: bool) -> tuple[list, pd.DataFrame]:
    costs, rows = peer("forecasting", "ets_backtest.py", [y, cutoffs, refit])
    return costs, pd.DataFrame(rows)


def _error_and_coverage(frame: pd.DataFrame, step: int) -> tuple[float, float]:
    rows = frame[frame["step"] == step].tail(120)
    return abs(rows["median"] - rows["outcome"]).mean(), rows["outcome"].between(rows["low"], rows["high"]).mean()


def errors() -> Iterator[Row]:
    for name, targets in _TARGETS.items():
        y = MONTHLY[name]()
        ours = hp.backtest(hp.adaptive(), y, 12, since=-131).to_frame().sort_values("time")
        # The peer wants 12 outcomes after each cutoff. Those that are added are never seen or scored.
        theirs = _auto_ets(y.tolist() + [0.0] * 11, 131, refit=False)[1].query(f"time < {len(y)}")
        for step, most in targets.items():
            (error, held), (other, other_held) = (_error_and_coverage(frame, step) for frame in (ours, theirs))
            detail = f"AutoETS {other:.3f}; seasonal naive {abs(y.diff(12))[-120:].mean():.3f}"
            detail += f"; coverage {held:.0%} against {other_held:.0%}"
            yield Row(f"`{name}`, error at step {step}", error, "", most=most, detail=detail, also=error <= other)


def short_seasons(count: int = 30) -> Iterator[Row]:
    ratios, time = [], np.arange(108)
    for seed in range(count):
        rng = np.random.default_rng(seed)
        level = np.exp(np.cumsum(rng.normal(rng.uniform(0, 0.005), rng.uniform(0, 0.02), 108)))
        y = 1000 * level * np.exp(rng.normal(0, 0.35, 12)[time % 12] + rng.normal(0, rng.uniform(0.03, 0.12), 108))
        summary = hp.backtest(hp.adaptive(), y, since=72, period=12).summary().loc[1]
        ratios.append(summary["mae"] / summary["seasonal_naive_mae"])
    detail = f"below 1 on {np.sum(np.array(ratios) < 1)} of {count}; at worst {max(ratios):.2f}"
    yield Row(
        "Nine years of seasonal sales: error over the seasonal naive rule's", np.mean(ratios), most=1, detail=detail
    )


def against_statsforecast() -> Iterator[Row]:
    y = _co2()
    ours = afresh("hp.backtest(hp.adaptive(), y, 12, since=-131).summary()", _IMPORTS + "y = MONTHLY['co2']()")
    error = hp.backtest(hp.adaptive(), y, 12, since=-131).summary().loc[12, "mae"]
    for how, refit, least in (("fitted once", False, 1), ("refitted at each", True, 10)):
        theirs, frame = _auto_ets(y.tolist(), 120, refit)
        more = f"; errors at step 12 of {error:.3f} and {_error_and_coverage(frame, 12)[0]:.3f}"
        name = f"`co2`, 12 steps from 120 cutoffs, against AutoETS {how}"
        yield from cold_and_warm(name, ours, theirs, (least, least), more)


def scan_model(name: str) -> tuple[hp.Family, np.ndarray]:
    from models import garch, seasonal_smoothing

    noise = np.random.default_rng(0).normal(size=500)
    if name == "garch":
        return hp.Family(garch.model), noise * np.exp(np.sin(np.arange(500) / 20) / 2)
    return hp.Family(seasonal_smoothing.model), np.resize([1, 0, -1, 0], 500) + noise / 2 + np.cumsum(noise[::-1]) / 10


def twelve_steps_over_one() -> Iterator[Row]:
    for name in ("garch", "seasonal_smoothing"):
        works = "hp.backtest(*given, steps=12).summary()", "hp.predict(*given)"
        many, one = (afresh(work, f"{_IMPORTS}given = scan_model({name!r})", calls=1)[0, 1] for work in works)
        yield Row(
            f"`{name}`, 500 rounds: 12 steps from every cutoff over `predict`",
            many / one,
            most=3,
            detail=f"{many:.2g} against {one:.2g} s",
        )
        given = scan_model(name)
        many, one, bare = fastest(
            lambda given=given: hp.backtest(*given, steps=12).summary(),
            lambda given=given: hp.backtest(*given).summary(),
            lambda given=given: hp.predict(*given),
            repeats=3,
        )
        detail = f"{many:.2g} against {one:.2g} s; `predict`, which finds no quantiles, takes {bare:.2g} s"
        yield Row("The same once compiled, over a backtest of one step", many / one, most=3, detail=detail)


MEASUREMENTS = [errors, short_seasons, against_statsforecast, twelve_steps_over_one]
