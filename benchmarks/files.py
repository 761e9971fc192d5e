"""Files through `hpregret predict`, each in a new process, start-up and compilation included."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import COLUMNS, Process, Row, data_folder, process

__all__ = ["COLUMNS", "MEASUREMENTS"]

_SITES = 1000
_COMMANDS = [
    "seattle-weather.csv --column weather",
    "alofi_rain.csv --column rain",
    "preproglucacon.csv --column preproglucacon",
    "sars_cov_2_MN908947.fasta",
    "pewee.txt",
    "el_nino.txt",
    "sp500_quantised.txt",
    "msnbc323.txt",
    "household_power_10weeks.csv --column active_power --edges 0.5,2",
    "alice29.txt",
    "alice29.txt --model markov --order 8",
]


def real_files() -> Iterator[Row]:
    if (folder := data_folder()) is None:
        return
    for command in _COMMANDS:
        name, *options = command.split()
        done = process("-m", "hpregret", "predict", folder / name, *options, "--json")
        detail = f"{done.json()['rounds']:,} rounds, {done.gibibytes:.2f} GiB of at most 2"
        yield Row(
            f"`{command}`",
            done.seconds,
            " s",
            most=90 if "alice" in name else 30,
            detail=detail,
            also=done.gibibytes < 2,
        )


def _one_more_day(days: int, folder: Path, whole_file: bool) -> Process:
    """Give 1,000 sites' next day to a state that has had `days` of them."""
    rng, down = np.random.default_rng(0), np.zeros((days + 1, _SITES), bool)
    for day in range(1, days + 1):
        down[day] = rng.random(_SITES) < np.where(down[day - 1], 0.5, 0.1)
    dates = pd.date_range("2020-01-01", periods=days + 1).repeat(_SITES)
    table = pd.DataFrame(
        {"date": dates, "site": np.tile(range(_SITES), days + 1), "y": np.where(down.ravel(), "down", "ok")}
    )
    file, state = folder / "rows.csv", folder / f"{days}-{whole_file}.learner"
    command = "-m", "hpregret", "predict", file, "--state", state, "--json"
    table[:-_SITES].to_csv(file, index=False)
    process(*command, "--time", "date", "--group", "site")
    table[0 if whole_file else -_SITES :].to_csv(file, index=False)
    done = process(*command)
    assert (done.json()["rounds"], len(done.json()["upcoming"])) == (len(table), _SITES)
    return done


def daily_job() -> Iterator[Row]:
    for whole_file in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            small, large = (_one_more_day(days, Path(folder), whole_file) for days in (100, 1000))
        yield Row(
            f"A day's {'whole file' if whole_file else 'new rows'} for 1,000 sites: 10⁶ saved rounds over 10⁵",
            large.seconds / small.seconds,
            most=20,
            detail=f"{large.seconds:.1f} s and {small.seconds:.1f} s; {large.gibibytes:.2f} GiB of at most 2",
            also=large.gibibytes < 2,
        )


MEASUREMENTS = [real_files, daily_job]
