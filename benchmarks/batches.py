"""Many series in one batch, and the samplers beside those of release 0.2.0."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import hpregret as hp
from benchmarks.measuring import COLUMNS, Row, afresh, cost, figure, release
from benchmarks.refits import CASES
from benchmarks.trials import small_engines
from models import pooled_panel

__all__ = ["COLUMNS", "MEASUREMENTS"]


def autoregression(y):
    level, keep = numpyro.sample("level", dist.Normal(0, 1)), numpyro.sample("keep", dist.Normal(0, 0.5))
    noise = numpyro.sample("noise", dist.LogNormal(0, 0.5))
    numpyro.sample("y", dist.Normal(level + keep * jnp.append(0, y[:-1]), noise), obs=y)


# The release, which imports this file too, has no such class.
@dataclass(frozen=True)
class Rate(getattr(hp, "Predictor", object)):
    def init(self):
        return jnp.ones(2)

    def forecast(self, state, covariates):
        return dist.GammaPoisson(*state)

    def update(self, state, covariates, outcome):
        return state + jnp.array([outcome, 1.0])


def _against_a_loop(name: str, batch: object, single: object, y: np.ndarray, least: float) -> Row:
    groups, found = np.repeat(np.arange(len(y)), y.shape[1]), {}
    works = {
        "batch": lambda: hp.predict(batch, y.ravel(), groups=groups).log_scores,
        "loop": lambda: np.concatenate([hp.predict(single, own).log_scores for own in y]),
    }
    with small_engines():
        turns = [[cost(lambda side=side: found.update({side: works[side]()})) for side in works] for _ in range(3)]
    (cpu, wall), (their_cpu, their_wall) = np.min(turns[1:], axis=0)
    detail = f"{figure(wall)} against {figure(their_wall)} s; in CPU time, {figure(cpu)} against {figure(their_cpu)} s"
    is_same = np.allclose(found["batch"], found["loop"], rtol=1e-6)
    detail += f"; {'the same' if is_same else 'different'} scores"
    return Row(
        f"{name}, against a loop of `predict`, warm", their_wall / wall, least=least, detail=detail, also=is_same
    )


def many_series() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(size=(200, 1)), size=(200, 100))
    yield _against_a_loop(
        "`Independent`, 200 series of 100 rounds on SMC", hp.Independent(autoregression), autoregression, y, 3
    )
    yield _against_a_loop("A `Predictor` on 200 series of 100 rounds", Rate(), Rate(), rng.poisson(3, (200, 100)), 3)


def pooled_levels() -> dict[str, np.ndarray]:
    """50 series of 200 rounds from the gallery's pooled panel, a time at a time."""
    rng = np.random.default_rng(0)
    y = rng.normal(1, 1, 50) + np.cumsum(rng.normal(0, 0.1, (200, 50)), axis=0) + rng.normal(0, 0.6, (200, 50))
    return {"y": y.ravel(), "groups": np.tile(np.arange(50), 200)}


def levels(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    with small_engines():
        return hp.predict(pooled_panel.model, y, groups=groups).log_scores


def against_the_release() -> Iterator[Row]:
    cases = [
        (CASES["hidden"].name, CASES["hidden"].data(), "CASES['hidden'].ours", 1.5),
        (CASES["panel"].name, CASES["panel"].data(), "CASES['panel'].ours", 3),
        ("`models.pooled_panel`, 50 series of 200 rounds", pooled_levels(), "levels", 3),
    ]
    with release() as folder:
        for name, data, work, least in cases:
            np.savez(path := Path(folder, "data.npz"), **data)
            before = f"from benchmarks.batches import CASES, levels\ndata = dict(np.load({str(path)!r}))"
            ours, theirs = (afresh(f"{work}(**data)", before, 1, source)[0] for source in (None, folder))
            cpu, wall = (f"{figure(a)} against {figure(b)} s" for a, b in zip(ours, theirs, strict=True))
            detail = f"{cpu}; on the clock, {wall}"
            yield Row(f"{name}, against release 0.2.0, cold", theirs[0] / ours[0], least=least, detail=detail)


MEASUREMENTS = [many_series, against_the_release]
