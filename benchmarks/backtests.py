"""Backtests beside statsforecast, and what several steps cost beside one."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels import datasets

import hpregret as hp
from benchmarks.measuring import COLUMNS, Row, fastest, process

__all__ = ["COLUMNS", "MEASUREMENTS"]


def _co2() -> pd.Series:
    return datasets.co2.load_pandas().data["co2"].resample("MS").mean().interpolate()


def _el_nino() -> pd.Series:
    values = datasets.elnino.load_pandas().data.iloc[:, 1:].to_numpy().ravel()
    return pd.Series(values, pd.date_range("1950-01-01", periods=len(values), freq="MS"))


MONTHLY = {"co2": _co2, "elnino": _el_nino}
# By step: the errors of a first prototype of `adaptive()`, and of AutoETS, told the season and fitted once.
_PEERS = {"co2": {1: (0.248, 0.250), 12: (0.754, 0.641)}, "elnino": {1: (0.378, 0.392), 12: (0.800, 0.918)}}
_TIMED = """
import time, hpregret as hp
from benchmarks.backtests import MONTHLY, scan_model
{before}
hp.predict, start = hp.predict, time.perf_counter()
result = {work}
print([time.perf_counter() - start, {also}])
"""


def errors() -> Iterator[Row]:
    for name, peers in _PEERS.items():
        y = MONTHLY[name]()
        frame = hp.backtest(hp.adaptive(), y, 12, since=-131).to_frame()
        for step, (prototype, peer) in peers.items():
            rows = frame[(frame["step"] == step) & (frame["time"] >= y.index[-120])]
            held = rows["outcome"].between(rows["low"], rows["high"]).mean()
            detail = f"AutoETS {peer:.3f}; seasonal naive {abs(y.diff(12))[-120:].mean():.3f}; coverage {held:.0%}"
            error = abs(rows["median"] - rows["outcome"]).mean()
            yield Row(f"`{name}`, error at step {step}", error, "", most=round(1.03 * prototype, 3), detail=detail)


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


def _first_time(work: str, before: str = "", also: str = "0") -> list[float]:
    return process("-c", _TIMED.format(work=work, before=before, also=also)).json()


def against_statsforecast() -> Iterator[Row]:
    if not (python := os.environ.get("HPREGRET_STATSFORECAST_PYTHON")):
        print("Skipped statsforecast: HPREGRET_STATSFORECAST_PYTHON is not set.", file=sys.stderr)
        return
    peer = [python, Path(__file__).with_name("statsforecast_peer.py")]
    theirs = json.loads(
        subprocess.run(peer, input=json.dumps(_co2().tolist()), capture_output=True, text=True, check=True).stdout
    )
    work, error = "hp.backtest(hp.adaptive(), y, 12, since=-131).summary()", "float(result.loc[12, 'mae'])"
    ours = _first_time(work, "y = MONTHLY['co2']()", error)
    detail = f"{ours[0]:.2g} against {theirs[0]:.3g} s; errors at step 12 of {ours[1]:.3f} and {theirs[1]:.3f}"
    yield Row(
        "`co2`, 12 steps from 120 cutoffs, against AutoETS refitted at each",
        theirs[0] / ours[0],
        least=10,
        detail=detail,
    )


def scan_model(name: str) -> tuple[hp.Family, np.ndarray]:
    from models import garch, seasonal_smoothing

    noise = np.random.default_rng(0).normal(size=500)
    if name == "garch":
        return hp.Family(garch.model), noise * np.exp(np.sin(np.arange(500) / 20) / 2)
    return hp.Family(seasonal_smoothing.model), np.resize([1, 0, -1, 0], 500) + noise / 2 + np.cumsum(noise[::-1]) / 10


def twelve_steps_over_one() -> Iterator[Row]:
    for name in ("garch", "seasonal_smoothing"):
        works = "hp.backtest(*given, steps=12).summary()", "hp.predict(*given)"
        many, one = (_first_time(work, f"given = scan_model({name!r})")[0] for work in works)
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
