"""The jobs that are counted for an H100, and compared between a GPU and a CPU."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import hpregret as hp
from benchmarks.measuring import PAPER
from models import pooled_panel, stochastic_volatility

Results = dict[str, np.ndarray]


@dataclass(frozen=True)
class Job:
    """`another` gives results that differ from those of `run` by a sampler's error. An exact job has none."""

    name: str
    run: Callable[[], Results]
    another: Callable[[], Results] | None = None


def _quietly(call: Callable, *args: Any, **settings: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=hp.EngineWarning):
        return call(*args, **settings)


def study(family: Any, runs: int, horizon: int, **settings: Any) -> Results:
    found = _quietly(hp.simulate, family, horizon, runs, **settings)
    return {name: found[name].values for name in ("regret", "tv", "kl", "log_ratio")}


def _prediction(family: Any, y: np.ndarray, **settings: Any) -> Results:
    return {"log_scores": _quietly(hp.predict, family, y, **settings).log_scores}


def _sampled_run(name: str, family: Any, y: np.ndarray, **settings: Any) -> Job:
    run = functools.partial(_prediction, family, y, **settings)
    return Job(name, run, functools.partial(run, seed=1))


def _sampled_study(name: str, engine: Any, horizon: int) -> Job:
    # Another seed would draw other sequences, so the error is taken from the exact engine.
    exact = functools.partial(study, PAPER, 16, horizon)
    return Job(f"{name}, a study of 16 × {horizon:,}", functools.partial(exact, engine=engine), exact)


def _exact_study(horizon: int) -> Job:
    return Job(f"Exact, a study of 4,000 × {horizon:,}", functools.partial(study, PAPER, 4000, horizon))


def _panel(series: int, rounds: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    levels = rng.normal(size=series) + rng.normal(0, 0.1, (rounds, series)).cumsum(axis=0)
    return {"y": rng.normal(levels, 0.5).ravel(), "groups": np.tile(np.arange(series), rounds)}


def _symbols(rounds: int) -> np.ndarray:
    rng, y = np.random.default_rng(0), [0, 0, 0]
    chances = rng.random((2, 2, 2))
    for _ in range(rounds):
        y.append(int(rng.random() < chances[tuple(y[-3:])]))
    return np.array(y[3:])


def _returns(rounds: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, np.exp(np.sin(np.arange(rounds) / 20) / 2))


# NUTS turns so many loops that counting them for 1,000 rounds would take minutes.
_ENGINES = {
    "SMC": (hp.SMC(), 1000),
    "svb": (hp.StreamingVB("svb"), 1000),
    "broderick": (hp.StreamingVB("broderick"), 1000),
    "NUTS": (hp.NUTS(), 30),
}
SHORT_STUDY, LONG_STUDY = _exact_study(1000), _exact_study(10_000)
JOBS = [
    SHORT_STUDY,
    LONG_STUDY,
    *(
        job
        for name, (engine, horizon) in _ENGINES.items()
        for job in (
            _sampled_run(f"{name}, one run of {horizon:,}", PAPER, _symbols(horizon), engine=engine),
            _sampled_study(name, engine, horizon),
        )
    ),
    _sampled_run("Stochastic volatility, 500 rounds", stochastic_volatility.model, _returns(500)),
    _sampled_run("A pooled panel, 50 series of 100", pooled_panel.model, **_panel(50, 100)),
]


def named(word: str) -> list[Job]:
    return [job for job in JOBS if word.lower() in job.name.lower()]
