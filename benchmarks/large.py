"""Models with many parameters on their default engine: against exact answers, against refits, and as they grow."""

import math
from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import sparse, stats
from scipy.linalg import solve_triangular

import hpregret as hp
from benchmarks import loops
from benchmarks.linear_gaussian import Regression
from benchmarks.measuring import COLUMNS, Row, cost, figure, process
from benchmarks.trials import small_engines
from models import ratings

__all__ = ["COLUMNS", "MEASUREMENTS"]

SEEDS = range(5)


def gaussian_ratings(y, first, second, players):
    skills = numpyro.sample("skills", dist.Normal().expand([players]).to_event(1))
    numpyro.sample("y", dist.Normal(skills[first] - skills[second]), obs=y)


def matches(players: int, rounds: int, seed: int) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """The margins, who played, and the design matrix."""
    rng = np.random.default_rng(seed)
    first = rng.integers(players, size=rounds)
    second = (first + rng.integers(1, players, size=rounds)) % players
    each = sparse.eye_array(players, format="csr")
    design = (each[first] - each[second]).toarray()
    return rng.normal(design @ rng.normal(size=players)), {"first": first, "second": second}, design


def _conditionals(covariance: np.ndarray, y: np.ndarray) -> np.ndarray:
    root = np.linalg.cholesky(covariance)
    return stats.norm.logpdf(solve_triangular(root, y, lower=True)) - np.log(np.diag(root))


def _error(name: str, errors: list[float], most: float) -> Row:
    return Row(
        name, np.mean(np.abs(errors)), " nats", most=most, detail=f"at worst {max(map(abs, errors)):.2g}", digits=2
    )


def unknown_scales(y, x):
    slopes = numpyro.sample("slopes", dist.Normal().expand([x.shape[1]]).to_event(1))
    drift, noise = numpyro.sample("drift", dist.LogNormal(-1, 0.7)), numpyro.sample("noise", dist.LogNormal(-1, 0.7))
    level = numpyro.sample("level", dist.GaussianRandomWalk(drift, len(y)))
    numpyro.sample("y", dist.Normal(level + x @ slopes, noise), obs=y)


def _by_quadrature(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The log evidence of `unknown_scales` after each round, but for a constant."""
    grid, time = np.linspace(-3, 3, 49), np.arange(1, len(y) + 1)
    fixed, walk, variances = x @ x.T, np.minimum.outer(time, time), np.exp(2 * (0.7 * grid - 1))
    totals = [
        _conditionals(fixed + drift * walk + noise * np.eye(len(y)), y).cumsum() - (a * a + b * b) / 2
        for a, drift in zip(grid, variances, strict=True)
        for b, noise in zip(grid, variances, strict=True)
    ]
    return np.logaddexp.reduce(totals)


def exact_answers() -> Iterator[Row]:
    found: tuple[list[float], ...] = [], [], []
    family, case = (
        hp.Family(gaussian_ratings, args={"players": 1000}),
        Regression(30, "walk", 300, drift=0.5, noise=0.5),
    )
    for seed in SEEDS:
        y, pairs, design = matches(1000, 3000, seed)
        exact = _conditionals(design @ design.T + np.eye(3000), y).sum()
        found[0].append(hp.predict(family, y, covariates=pairs, seed=seed).log_evidence - exact)
        y, x = case.data(seed)
        with small_engines():
            known, unknown = (
                hp.predict(own, y, covariates={"x": x}, seed=seed) for own in (case.model, unknown_scales)
            )
        found[1].append(known.log_evidence - case.log_scores(y, x).sum())
        found[2].append(unknown.log_scores[150:].sum() - np.diff(_by_quadrature(y, x)[[149, -1]])[0])
    yield _error("Error in the log evidence of 1,000 Gaussian ratings, 3,000 rounds", found[0], 1)
    yield _error("The same for a level with 30 regressors, 300 rounds", found[1], 1)
    yield _error("The same with unknown scales, over the last 150 rounds", found[2], 2)


def goals(y, team, rival):
    ratings.model(y, team, rival, 250)


def wide_autoregression(y):
    size = y.shape[1]
    slopes = numpyro.sample("slopes", dist.Normal(0, 0.5).expand([2 * size + 1, size]).to_event(2))
    scales = numpyro.sample("scales", dist.HalfNormal().expand([size]).to_event(1))
    root = scales[:, None] * numpyro.sample("correlations", dist.LKJCholesky(size))
    past = jnp.pad(y, ((2, 0), (0, 0)))
    mean = jnp.hstack([past[1:-1], past[:-2], jnp.ones((len(y), 1))]) @ slopes
    numpyro.sample("y", dist.MultivariateNormal(mean, scale_tril=root), obs=y)


def gaussian_process(y, x):
    """The basis of Solin and Särkkä (2020), for a squared exponential kernel on [−1.5, 1.5]."""
    size, length = numpyro.sample("size", dist.LogNormal(0, 0.5)), numpyro.sample("length", dist.LogNormal(-2, 0.5))
    frequencies = jnp.arange(1, 61) * jnp.pi / 3
    spectrum = size * jnp.sqrt(length * math.sqrt(2 * math.pi) / 1.5) * jnp.exp(-((length * frequencies) ** 2) / 4)
    weights = spectrum * numpyro.sample("weights", dist.Normal().expand([60]).to_event(1))
    mean = jnp.sin(frequencies * (x[:, None] + 1.5)) @ weights
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("noise", dist.LogNormal(-1, 0.5))), obs=y)


def _cases() -> dict[str, tuple[Callable, np.ndarray, dict[str, np.ndarray]]]:
    rng = np.random.default_rng(1)
    (team, rival), (attack, defence) = rng.integers(250, size=(2, 3000)), rng.normal(0, 0.3, (2, 250))
    scored = rng.poisson(np.exp(0.3 + attack[team] - defence[rival]))
    slopes, y = (
        0.5 * np.eye(16, 8) + rng.normal(0, 0.06, (16, 8)),
        rng.multivariate_normal([0] * 8, 0.3 * np.eye(8) + 0.2, 400),
    )
    for t in range(2, 400):
        y[t] += np.append(y[t - 1], y[t - 2]) @ slopes
    x = rng.uniform(-1, 1, 1000)
    return {
        "503 Poisson ratings, 3,000 rounds": (goals, scored, {"team": team, "rival": rival}),
        "A vector autoregression of 172 parameters, 400 rounds": (wide_autoregression, y, {}),
        "A Gaussian process of 63 parameters, 1,000 rounds": (
            gaussian_process,
            rng.normal(np.sin(9 * x) * x, 0.3),
            {"x": x},
        ),
    }


def against_refits(sampled: int = 8) -> Iterator[Row]:
    for name, (model, y, covariates) in _cases().items():
        since, found = len(y) * 3 // 4, {}
        ours = cost(lambda: found.update(run=hp.predict(model, y, covariates=covariates, since=since)))  # noqa: B023
        loop, rounds = (
            loops.nuts(model, (y, *covariates.values()), 150, 500),
            np.linspace(since, len(y) - 1, sampled, dtype=int),
        )
        costs = [cost(lambda t=t: found.update({t: loop(t)})).cpu for t in [rounds[0], *rounds]]  # noqa: B023
        theirs = costs[0] - costs[1] + np.mean(costs[1:]) * (len(y) - since)
        gaps = np.array([found[t] for t in rounds]) - found["run"].log_scores[rounds]
        detail = f"± {stats.sem(gaps):.2g}, at {sampled} rounds"
        yield Row(
            f"{name}: the refits' score less ours", gaps.mean(), " nats a round", most=0.02, detail=detail, digits=2
        )
        detail = f"{figure(ours.cpu)} against {figure(theirs)} s"
        yield Row(f"{name}: against a NumPyro refit each round, cold", theirs / ours.cpu, least=30, detail=detail)


def seconds_a_round(players: int, rounds: int = 256) -> float:
    """Of steps alone, once they are compiled."""
    family, (y, pairs, _) = hp.Family(gaussian_ratings, args={"players": players}), matches(players, 2 * rounds, 0)
    learner = hp.Learner(family, engine=hp.NaturalGradient(growth=1000))
    first, second = (dict(zip(pairs, own, strict=True)) for own in np.split(np.array([*pairs.values()]), 2, axis=1))
    learner.extend(y[:rounds], covariates=first)
    return cost(lambda: learner.extend(y[rounds:], covariates=second)).wall / rounds


def growth() -> Iterator[Row]:
    code = "from benchmarks.large import seconds_a_round\nprint(seconds_a_round({}))"
    for few, most in ((200, 100), (2000, 20)):
        small, large = (process("-c", code.format(size)) for size in (few, 10 * few))
        detail = f"{figure(1e3 * large.json())} against {figure(1e3 * small.json())} ms"
        detail += f"; {large.gibibytes:.2f} GiB of at most 4"
        name = f"Time a round for {10 * few:,} ratings over {few:,}"
        yield Row(name, large.json() / small.json(), most=most, detail=detail, also=large.gibibytes <= 4)


MEASUREMENTS = [exact_answers, against_refits, growth]
