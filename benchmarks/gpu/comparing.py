"""A GPU's results and speed against the CPU's. Each side runs in a process of its own."""

import contextlib
import functools
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import numpy as np

import hpregret as hp
from benchmarks.gpu.jobs import Job, Results, study
from benchmarks.measuring import PAPER, Row, fastest, figure

# As a share of the results' own size.
_ROUNDING = 1e-9
# Two samplers that are both right differ by about one error, or by √2 where it was taken from exact answers.
_ERRORS = 3

Side = Callable[[Callable[[], Any]], Any]


def _begin(kind: str, is_wide: bool) -> None:
    os.environ["HPREGRET_WIDE"] = str(int(is_wide))
    if kind == "cpu":
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def _on(kind: str, work: Callable[[], Any]) -> Any:
    with hp.device(kind):
        return work()


@contextlib.contextmanager
def side(kind: str, is_wide: bool = False) -> Iterator[Side]:
    """A function that does work in a new process, on a GPU or on two cores."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin, (kind, is_wide)) as pool:
        yield lambda work: pool.submit(_on, kind, work).result()


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """The root mean square. It is infinite unless the two have one shape, and lack the same numbers."""
    if not np.array_equal(*(np.where(np.isfinite(x), 0, x) for x in (first, second)), equal_nan=True):
        return np.inf
    known = np.isfinite(second)
    return float(np.sqrt(np.mean((first[known] - second[known]) ** 2)))


def agreement(name: str, found: Results, expected: Results, another: Results | None) -> Row:
    """The result that is furthest from the one expected, as a share of the distance allowed."""
    rows = []
    for key, values in expected.items():
        size = np.abs(values[np.isfinite(values)]).mean()
        allowed = max(_ROUNDING * size, 0 if another is None else _ERRORS * _distance(another[key], values))
        distance = _distance(found[key], values)
        detail = f"`{key}` is {distance:.2g} away, and {'sampling' if another else 'rounding'} allows {allowed:.2g}"
        rows.append(Row(name, distance and distance / allowed, "", most=1, detail=detail, also=np.isfinite(allowed)))
    return max(rows, key=lambda row: (not row.passed, row.value))


def results(jobs: list[Job], gpu: Side, cpu: Side) -> Iterator[Row]:
    for job in jobs:
        yield agreement(job.name, gpu(job.run), cpu(job.run), job.another and cpu(job.another))


def _warm_seconds(runs: int, horizon: int, **settings: Any) -> float:
    return fastest(lambda: study(PAPER, runs, horizon, **settings), repeats=2)[0]


def speed(gpu: Side, cpu: Side) -> Iterator[Row]:
    # The paper's 4,000 runs are too few to fill a card, so they have no floor.
    studies = {
        "Exact, a study of 4,000 × 10,000": (4000, 10_000, -np.inf, {}),
        "Exact, a study of 131,072 × 10,000, keeping 4 times": (2**17, 10_000, 20, {"times": [10, 100, 1000, 10_000]}),
        "SMC, a study of 512 × 1,000": (512, 1000, 20, {"engine": hp.SMC()}),
    }
    for name, (runs, horizon, least, settings) in studies.items():
        ours, theirs = (each(functools.partial(_warm_seconds, runs, horizon, **settings)) for each in (gpu, cpu))
        detail = f"{figure(ours)} against {figure(theirs)} s on the clock; {runs * horizon / ours:.2g} rounds/s"
        yield Row(f"{name}, against two cores, warm", theirs / ours, least=least, detail=detail)
