"""`hp.forecast` with `adaptive()` on whole public sets, told nothing but the dates, beside statsforecast."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import hpregret as hp
from benchmarks.measuring import COLUMNS, Row, afresh, data_folder, figure, peer, process, release

__all__ = ["COLUMNS", "MEASUREMENTS"]

_NAMES = {"column": "y", "groups": "unique_id", "time": "ds"}
_PEERS = ("AutoETS", "AutoTheta")


class Set(NamedTuple):
    """`period` is that of the naive rule which scales the errors, and is told to the peers. `file` is of real data."""

    frequency: str
    period: int
    steps: int
    most: float
    file: str | None = None


# M1 and yearly Tourism are left out on purpose: no choice has seen them, so they remain a clean test.
SETS = {
    "M3 yearly": Set("YS", 1, 6, 2.734),
    "M3 quarterly": Set("QS", 4, 8, 1.070),
    "M3 monthly": Set("MS", 12, 18, 0.830),
    "Tourism quarterly": Set("QS", 4, 8, 1.557),
    "Tourism monthly": Set("MS", 12, 24, 1.472),
    "M4 hourly": Set("h", 24, 48, 0.90, "m4_hourly"),
    "Car parts": Set("MS", 12, 12, 0.82, "carparts"),
    "Retail": Set("7D", 1, 12, 0.52, "retail"),
}


@functools.cache
def table_of(name: str) -> pd.DataFrame | None:
    """With each series' holdout in `truth`, and left empty in `y`."""
    own = SETS[name]
    if own.file is None:
        every = peer("forecasting", "competition_series.py", name.split())
        rows = [(number, place, y) for number, series in enumerate(every) for place, y in enumerate(series)]
        table = pd.DataFrame(rows, columns=["unique_id", "ds", "y"])
    elif folder := data_folder():
        table = pd.read_csv(folder / "panels" / f"{own.file}.csv.gz")
    else:
        return None
    if pd.api.types.is_integer_dtype(table["ds"]):
        table["ds"] = pd.date_range("1980", periods=table["ds"].max() + 1, freq=own.frequency)[table["ds"]]
    else:
        # Only series that have the whole holdout, and the week before it.
        table["ds"] = pd.to_datetime(table["ds"])
        span = table.groupby("unique_id")["ds"].transform(lambda ds: ds.max() - ds.nlargest(own.steps + 1).min())
        table = table[span == own.steps * pd.Timedelta(own.frequency)]
    is_past = table.groupby("unique_id").cumcount(ascending=False) >= own.steps
    return table.assign(y=table["y"].where(is_past), truth=table["y"].mask(is_past)).reset_index(drop=True)


def forecast(table: pd.DataFrame, steps: int) -> pd.DataFrame:
    covariates = [name for name in table if name not in (*_NAMES.values(), "truth")]
    return hp.forecast(hp.adaptive(), table, steps, **_NAMES, covariates=covariates or None)


def _pasts(name: str) -> list[np.ndarray]:
    return [own.dropna().to_numpy() for _, own in table_of(name).groupby("unique_id", sort=False)["y"]]


@functools.cache
def _peer(name: str, model: str) -> list:
    given = [model, SETS[name].period, SETS[name].steps, [own.tolist() for own in _pasts(name)]]
    return peer("forecasting", "auto_forecasts.py", given)


def mase(name: str, forecasts: object) -> float:
    truth, period = table_of(name)["truth"].dropna().to_numpy(), SETS[name].period
    errors = abs(np.asarray(forecasts) - truth).reshape(-1, SETS[name].steps).mean(axis=1)
    return np.mean(errors / [abs(own[period:] - own[:-period]).mean() for own in _pasts(name)])


def scaled_errors() -> Iterator[Row]:
    for name, own in SETS.items():
        if (table := table_of(name)) is None:
            continue
        ours, truth = forecast(table, own.steps), table["truth"].dropna().to_numpy()
        held = np.mean((ours["quantile(0.05)"] <= truth) & (truth <= ours["quantile(0.95)"]))
        detail = "; ".join(f"{model} {mase(name, _peer(name, model)[1]):.3f}" for model in _PEERS)
        detail += f"; 90% intervals held {held:.1%}, of 85% to 98% allowed"
        title, error = f"{name}, {len(ours) // own.steps:,} series: MASE", mase(name, ours["quantile(0.5)"])
        yield Row(title, error, "", most=own.most, detail=detail, also=0.85 <= held <= 0.98, digits=4)


def against_auto_ets(name: str = "M3 monthly") -> Iterator[Row]:
    before = f"from benchmarks.competitions import forecast, table_of\ntable = table_of({name!r})\nhp.forecast"
    ours, theirs = afresh(f"forecast(table, {SETS[name].steps})", before, 1)[0], _peer(name, "AutoETS")[0]
    cpu, wall = (f"{figure(a)} against {figure(b)} s" for a, b in zip(ours, theirs, strict=True))
    yield Row(
        f"{name} in one call, against AutoETS, cold",
        theirs[0] / ours[0],
        least=3,
        detail=f"{cpu}; on the clock, {wall}",
    )


def sales(series: int, rounds: int) -> pd.DataFrame:
    """Simulated months, of seasonal counts about a drifting level."""
    rng, months = np.random.default_rng(0), np.arange(rounds)
    logs = rng.normal(4, 1.5, (series, 1)) + rng.normal(0, 0.05, (series, rounds)).cumsum(axis=1)
    y = rng.poisson(np.exp(logs + rng.normal(0, 0.2, (series, 12))[:, months % 12]))
    times = np.tile(pd.date_range("2010", periods=rounds, freq="MS"), series)
    return pd.DataFrame({"unique_id": np.arange(series).repeat(rounds), "ds": times, "y": y.ravel()})


def ten_times_the_series() -> Iterator[Row]:
    code = "from benchmarks.competitions import forecast, sales\nfrom benchmarks.measuring import seconds\n"
    few, many = (
        process("-c", f"{code}table = sales({count}, 100)\nprint(seconds(lambda: forecast(table, 12)))")
        for count in (1000, 10_000)
    )
    detail = f"{figure(many.json())} against {figure(few.json())} s; {many.gibibytes:.2f} GiB of at most 2"
    name = "Time for 10,000 series of 100 rounds over 1,000, cold"
    yield Row(name, many.json() / few.json(), most=12, detail=detail, also=many.gibibytes <= 2)


def one_short_series() -> Iterator[Row]:
    with release() as old, tempfile.TemporaryDirectory() as folder:
        sales(1, 60).drop(columns="unique_id").to_csv(path := Path(folder, "sales.csv"), index=False)
        code = f"import os, sys; os.environ['JAX_COMPILATION_CACHE_DIR'] = {folder!r}; sys.path[:0] = {{}}\n"
        code += "from hpregret.cli import main; main()"
        arguments = "predict", path, "--column", "y", "--numbers", "--steps", 12
        turns = [[process("-c", code.format(own), *arguments).seconds for own in ([], [old])] for _ in range(6)]
    ours, theirs = np.min(turns[1:], axis=0)
    name = "`hpregret predict` on 60 months, with kept compilations: time over release 0.2.0's"
    detail = f"{figure(ours)} against {figure(theirs)} s; the very first call takes {figure(turns[0][0])} s"
    yield Row(name, ours / theirs, most=1.3, detail=detail)


MEASUREMENTS = [scaled_errors, against_auto_ets, ten_times_the_series, one_short_series]
