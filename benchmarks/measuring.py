"""Timing, peak memory, and the rows that report them."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from numpyro.infer import MCMC, NUTS

import hpregret as hp

COLUMNS = ("Measurement", "Result", "Target", "From")
PAPER = hp.Markov(2, order=3, concentration=1, start=[0, 0, 0])


@dataclass
class Row:
    name: str
    value: float
    unit: str = "×"
    least: float = -math.inf
    most: float = math.inf
    detail: str = ""
    # A second condition, which the detail states.
    also: bool = True
    digits: int = 3

    @property
    def passed(self) -> bool:
        return self.least <= self.value <= self.most and self.also

    def cells(self) -> list[str]:
        limits = [f"{sign} {limit:g}" for sign, limit in (("≥", self.least), ("≤", self.most)) if math.isfinite(limit)]
        value = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.{self.digits}g}"
        return [self.name, value + self.unit, ", ".join(limits), self.detail]


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def fastest(*works: Callable[[], Any], repeats: int = 5) -> list[float]:
    """Each job's best time. They take turns, so that a busy moment costs them alike; the first turn compiles."""
    times = [[seconds(work) for work in works] for _ in range(repeats + 1)][1:]
    return [min(column) for column in zip(*times, strict=True)]


def refit_seconds(model: Callable, *data: Any) -> float:
    """One NumPyro fit on all the data, compilation included, as each round of a loop of refits would pay."""
    fit = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
    return seconds(lambda: (fit.run(jax.random.key(0), *data), jax.block_until_ready(fit.get_samples())))


@dataclass
class Process:
    seconds: float
    gibibytes: float
    output: str

    def json(self) -> Any:
        return json.loads(self.output)


def process(*arguments: Any) -> Process:
    """Run Python afresh, and measure its wall time and peak resident memory."""
    # A child inherits its parent's peak, so a small go-between starts the one that is measured.
    between = "import resource,subprocess,sys; subprocess.run(sys.argv[2:], check=True); "
    between += "open(sys.argv[1], 'w').write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))"
    with tempfile.NamedTemporaryFile("r") as peak:
        command = [sys.executable, "-c", between, peak.name, sys.executable, *map(str, arguments)]
        start = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
        elapsed = time.perf_counter() - start
        return Process(elapsed, int(peak.read()) / 2 ** (30 if sys.platform == "darwin" else 20), done.stdout)


def data_folder() -> Path | None:
    """The real sequences are not part of the project. `docs/benchmarks.md` lists them."""
    folder = os.environ.get("HPREGRET_DATA")
    if not folder:
        print("Skipped a measurement on real data: HPREGRET_DATA is not set.", file=sys.stderr)
    return Path(folder) if folder else None
