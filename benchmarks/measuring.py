"""Timing, peak memory, and the rows that report them."""

import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import hpregret as hp

COLUMNS = ("Measurement", "Result", "Target", "From")
RELEASE = "4e280ca"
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
        return [self.name, figure(self.value, self.digits) + self.unit, ", ".join(limits), self.detail]


def figure(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{digits}g}"


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def fastest(*works: Callable[[], Any], repeats: int = 5) -> list[float]:
    """Each job's best time. They take turns, so that a busy moment costs them alike; the first turn compiles."""
    times = [[seconds(work) for work in works] for _ in range(repeats + 1)][1:]
    return [min(column) for column in zip(*times, strict=True)]


class Cost(NamedTuple):
    """Seconds of CPU time, over all threads, and seconds on the clock."""

    cpu: float
    wall: float


def cost(work: Callable[[], Any]) -> Cost:
    def used() -> float:
        # The C compiler is a child process.
        return time.process_time() + os.times().children_user + os.times().children_system

    start = used()
    wall = seconds(work)
    return Cost(used() - start, wall)


def cold_and_warm(name: str, ours: Any, theirs: Any, least: Any = (-math.inf,) * 2, more: str = "") -> Iterator[Row]:
    """Each side is a cold `Cost` and a warm one. The ratio is of CPU time, so that a second core flatters neither."""
    for when, own, other, floor in zip(("cold", "warm"), ours, theirs, least, strict=False):
        cpu, wall = (f"{figure(a)} against {figure(b)} s" for a, b in zip(own, other, strict=True))
        yield Row(f"{name}, {when}", other[0] / own[0], least=floor, detail=f"{cpu}; on the clock, {wall}{more}")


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


# Names in hpregret load on first use, and no side's imports are timed.
_AFRESH = """
import sys; sys.path[:0] = {first!r}
import json, numpy as np, hpregret as hp
from benchmarks.measuring import cost
hp.predict, hp.backtest, hp.simulate
{before}
print(json.dumps([cost(lambda: {work}) for _ in range({calls})]))
"""


def afresh(work: str, before: str = "", calls: int = 2, source: str | None = None) -> np.ndarray:
    """The `Cost` of each call of an expression in a new process. The first is cold: it pays for all compilation.

    `source` is a folder with another version of hpregret.
    """
    code = _AFRESH.format(work=work, before=before, calls=calls, first=[source] if source else [])
    return np.array(process("-c", code).json())


class MissingPeerError(Exception):
    pass


def peer(environment: str, script: str, given: Any) -> Any:
    """Run a script of `benchmarks/peers` in an environment from `make peers`, with JSON in and out."""
    here = Path(__file__).parent
    folder = Path(os.environ.get("HPREGRET_PEERS") or here.parent / ".venv-peers", environment)
    if not (folder / "installed").exists():
        raise MissingPeerError(f"{folder} is not installed; run `make peers`")
    command = [folder / "bin" / "python", here / "peers" / script]
    done = subprocess.run(command, input=json.dumps(given), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)


@contextlib.contextmanager
def release() -> Iterator[str]:
    """A folder with the source of release 0.2.0, from the history of this clone."""
    command = ["git", "archive", RELEASE, "hpregret"]
    if (archive := subprocess.run(command, capture_output=True, cwd=Path(__file__).parents[1])).returncode:
        raise MissingPeerError(f"this clone's history lacks commit {RELEASE}")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        yield folder


def data_folder() -> Path | None:
    """The real sequences are not part of the project. `docs/benchmarks.md` lists them."""
    folder = os.environ.get("HPREGRET_DATA")
    if not folder:
        print("Skipped a measurement on real data: HPREGRET_DATA is not set.", file=sys.stderr)
    return Path(folder) if folder else None
