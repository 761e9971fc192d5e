"""The jobs that are counted for an H100, and compared between a GPU and a CPU."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

import hpregret as hp
from benchmarks.measuring import PAPER
from models import gaussian_autoregression, pooled_panel, stochastic_volatility

Results = dict[str, np.ndarray]


@dataclass(frozen=True)
class Job:
    """`another` gives results that differ from those of `run` by a sampler's error. An exact job has none."""

    name: str
    run: Callable[[], Results]
    another: Callable[[], Results] | None = None


@dataclass(frozen=True)
class Rate(hp.Predictor):
    """Poisson counts, with a gamma prior on their rate."""

    def init(self) -> Array:
        return jnp.ones(2)

    def forecast(self, state: Array, covariates: dict[str, Array]) -> dist.Distribution:
        return dist.GammaPoisson(state[0], state[1])

    def update(self, state: Array, covariates: dict[str, Array], outcome: Array) -> Array:
        return state + jnp.array([outcome, 1.0])


def _quietly(call: Callable, *args: Any, **settings: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=hp.EngineWarning):
        return call(*args, **settings)


def study(family: Any, runs: int, horizon: int, **settings: Any) -> Results:
    found = _quietly(hp.simulate, family, horizon, runs, **settings)
    return {name: found[name].values for name in ("regret", "tv", "kl", "log_ratio")}


def prediction(family: Any, y: np.ndarray, **settings: Any) -> Results:
    return {"log_scores": _quietly(hp.predict, family, y, **settings).log_scores}


def _sampled_run(name: str, family: Any, y: np.ndarray, **settings: Any) -> Job:
    run = functools.partial(prediction, family, y, **settings)
    return Job(name, run, functools.partial(run, seed=1))


def _sampled_study(name: str, engine: Any, horizon: int) -> Job:
    # Another seed would draw other sequences, so the error is taken from the exact engine.
    exact = functools.partial(study, PAPER, 16, horizon)
    return Job(f"{name}, a study of 16 × {horizon:,}", functools.partial(exact, engine=engine), exact)


def _exact_study(horizon: int) -> Job:
    return Job(f"Exact, a study of 4,000 × {horizon:,}", functools.partial(study, PAPER, 4000, horizon))


def panel(series: int, rounds: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    levels = rng.normal(size=series) + rng.normal(0, 0.1, (rounds, series)).cumsum(axis=0)
    return {"y": rng.normal(levels, 0.5).ravel(), "groups": np.tile(np.arange(series), rounds)}


def _counts(series: int, rounds: int) -> dict[str, np.ndarray]:
    logs = panel(series, rounds)
    return logs | {"y": np.random.default_rng(0).poisson(np.exp(logs["y"]))}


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
    _sampled_run("A pooled panel, 50 series of 100", pooled_panel.model, **panel(50, 100)),
    _sampled_run("Independent, 200 series of 100", hp.Independent(gaussian_autoregression.model), **panel(200, 100)),
    Job("A user's Predictor, 200 series of 100", functools.partial(prediction, Rate(), **_counts(200, 100))),
    Job("adaptive(), 200 series of 100", functools.partial(prediction, hp.adaptive(period=12), **_counts(200, 100))),
]


def named(word: str) -> list[Job]:
    return [job for job in JOBS if word.lower() in job.name.lower()]
