"""The approximate engines against exact answers."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

import hpregret as hp
from benchmarks.measuring import COLUMNS, PAPER, Row, data_folder, seconds
from models import covariate_transitions, poisson_autoregression

__all__ = ["COLUMNS", "MEASUREMENTS"]


def distance_from_exact() -> Iterator[Row]:
    exact = [hp.replay(PAPER, run).learner for run in range(5)]
    engines = {
        "SMC()": (hp.SMC(), 0.003),
        "NUTS()": (hp.NUTS(), 0.004),
        "StreamingVB()": (hp.StreamingVB(), 0.025),
        'StreamingVB("svb")': (hp.StreamingVB("svb"), 0.025),
        'StreamingVB("sva")': (hp.StreamingVB("sva"), np.inf),
    }
    for name, (engine, most) in engines.items():
        distances: list[float] = []

        def follow(run: hp.Run, engine: object = engine, distances: list[float] = distances) -> None:
            distances.append(
                abs(hp.predict(PAPER, run.outcomes, engine=engine).probabilities - run.probabilities).mean()
            )

        times = [seconds(lambda run=run, follow=follow: follow(run)) for run in exact]
        detail = f"{np.median(times[1:]):.2g} s a run once compiled, {times[0]:.2g} s the first time"
        yield Row(
            f"Mean TV from `Exact`, paper's experiment, `{name}`", np.mean(distances), "", most=most, detail=detail
        )


def _by_quadrature(counts: np.ndarray) -> float:
    """The log evidence of the gallery's Poisson autoregression, on a grid that holds the earthquakes' posterior."""
    step, lagged = 0.01, np.log1p(np.append(20, counts[:-1])) - 3
    level, slope = np.meshgrid(np.arange(2.5, 3.5, step), np.arange(-0.5, 1.5, step))
    likelihood = stats.poisson.logpmf(counts, np.exp(level[..., None] + slope[..., None] * lagged)).sum(axis=-1)
    return logsumexp(likelihood + stats.norm.logpdf(level, 3) + stats.norm.logpdf(slope), b=step**2)


def evidence_of_earthquakes() -> Iterator[Row]:
    if (folder := data_folder()) is not None:
        counts = pd.read_csv(folder / "earthquakes_1900_2006.csv")["count"]
        found = [hp.predict(poisson_autoregression.model, counts, seed=seed).log_evidence for seed in range(5)]
        error, detail = (
            np.mean(abs(np.array(found) - _by_quadrature(counts.to_numpy()))),
            "against quadrature; five seeds",
        )
        yield Row("Mean error in log evidence, earthquakes", error, " nats", most=0.5, detail=detail)


def size_of_a_certificate() -> Iterator[Row]:
    covariates = {"x": np.random.default_rng(0).normal(size=1000)}
    runs = (hp.replay(covariate_transitions.model, run, covariates=covariates).learner for run in range(20))
    bounds = [hp.certify(run).bound for run in runs]
    name = "Largest certificate of 20 logistic truths, T = 1,000, δ = 0.05"
    yield Row(name, max(bounds), " a round", most=0.15, detail=f"median {np.median(bounds):.3f}")


MEASUREMENTS = [distance_from_exact, evidence_of_earthquakes, size_of_a_certificate]
