"""Models with latents, vectors, gaps and groups, against exact answers and the `particles` package."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import numpyro.distributions as dist
from numpyro import sample
from numpyro.contrib.control_flow import scan
from scipy import stats
from scipy.special import logsumexp
from statsmodels.datasets import nile

import hpregret as hp
from benchmarks import exact_answers
from benchmarks.measuring import COLUMNS, Row, cold_and_warm, peer, process
from models import garch, pooled_panel, regime_switching, stochastic_volatility, structural, vector_autoregression

__all__ = ["COLUMNS", "MEASUREMENTS"]

SEEDS = range(5)


def _scales():
    return sample("noise", dist.LogNormal(np.log(100), 1)), sample("drift", dist.LogNormal(np.log(50), 1))


def level_under_scan(y):
    noise, drift = _scales()

    def step(level, outcome):
        level = sample("level", dist.Normal(level, drift))
        sample("y", dist.Normal(level, noise), obs=outcome)
        return level, None

    scan(step, sample("start", dist.Normal(1000, 500)), y)


def level_as_a_walk(y):
    noise, drift = _scales()
    level = sample("start", dist.Normal(1000, 500)) + sample("level", dist.GaussianRandomWalk(drift, len(y)))
    sample("y", dist.Normal(level, noise), obs=y)


def level_by_kalman(y):
    noise, drift = _scales()
    hp.kalman("y", y, state_cov=drift**2, noise_cov=noise**2, initial_mean=1000, initial_cov=500**2 + drift**2)


def _midpoints(prior, count: int) -> np.ndarray:
    return prior.ppf((np.arange(count) + 0.5) / count)


def nile_against_quadrature() -> Iterator[Row]:
    flows = nile.load_pandas().data["volume"].to_numpy()
    noise, drift = np.meshgrid(*(_midpoints(stats.lognorm(1, scale=scale), 200) ** 2 for scale in (100, 50)))
    forms = {"under `scan`": level_under_scan, "as a random walk": level_as_a_walk, "by `kalman`": level_by_kalman}
    for (form, model), has_gaps in itertools.product(forms.items(), (False, True)):
        y = np.where(np.isin(np.arange(100) // 20, [1, 3]) & has_gaps, np.nan, flows)
        scores = exact_answers.local_level(y, noise, drift, 1000, 500**2 + drift)[0]
        exact = logsumexp(np.nansum(scores, axis=0), b=1 / noise.size)
        error = np.mean([abs(hp.predict(model, y, seed=seed).log_evidence - exact) for seed in SEEDS])
        name = f"Error in the Nile's log evidence, a level {form}{', with gaps' * has_gaps}"
        yield Row(name, error, " nats", most=0.3 if model is level_by_kalman else 1)


def returns(rounds: int) -> np.ndarray:
    """From the gallery's stochastic volatility, with a persistence of 0.95 and shocks of 0.25."""
    shocks, noise = np.random.default_rng(0).normal(size=(rounds, 2)).T
    path = itertools.accumulate(0.25 * shocks, lambda last, shock: 0.95 * last + shock)
    return np.exp(np.fromiter(path, float) / 2) * noise


@functools.cache
def _by_a_grid_filter(rounds: int) -> float:
    grid = np.linspace(-6, 6, 161)
    scales = np.exp((_midpoints(stats.norm(), 32)[:, None] + grid) / 2)
    likelihoods, totals = stats.norm(0, scales).pdf(returns(rounds)[:, None, None]), []
    for keep, shock in itertools.product(
        _midpoints(stats.beta(9, 1), 32), _midpoints(stats.lognorm(0.5, 0, np.exp(-1.5)), 16)
    ):
        first, moves = (
            stats.norm(0, shock / np.sqrt(1 - keep**2)).pdf(grid),
            stats.norm(keep * grid[:, None], shock).pdf(grid),
        )
        totals.append(exact_answers.on_a_grid(first, moves, likelihoods))
    return logsumexp(totals, b=1 / np.size(totals))


_VOLATILITY = """
import sys, time, hpregret as hp
from benchmarks.latents import returns, stochastic_volatility
y, found, predict = returns(int(sys.argv[1])), [], hp.predict
for seed in range(int(sys.argv[2])):
    cpu, start = time.process_time(), time.perf_counter()
    evidence = predict(stochastic_volatility.model, y, seed=seed).log_evidence
    found.append([time.process_time() - cpu, time.perf_counter() - start, evidence])
print(found)
"""


@functools.cache
def _volatility(rounds: int, seeds: int) -> tuple[np.ndarray, np.ndarray, float]:
    """In a new process: each seed's `Cost` and log evidence, and the peak memory. The first seed is cold."""
    done = process("-c", _VOLATILITY, rounds, seeds)
    found = np.array(done.json())
    return found[:, :2], found[:, 2], done.gibibytes


def volatility_against_a_grid() -> Iterator[Row]:
    error = abs(_volatility(500, len(SEEDS))[1] - _by_a_grid_filter(500)).mean()
    yield Row("Error in the log evidence of stochastic volatility, 500 rounds", error, " nats", most=1)


def volatility_against_the_particles_package() -> Iterator[Row]:
    theirs = np.array(peer("particles", "smc_squared.py", returns(200).tolist()))
    (ours, evidence, _), exact = _volatility(200, len(SEEDS)), _by_a_grid_filter(200)
    own, other = (abs(found - exact).mean() for found in (evidence, theirs[:, 2]))
    yield Row(
        "The same on 200 rounds", own, " nats", detail=f"at most that of `particles`, {other:.3g}", also=own <= other
    )
    costs = ([side[0, :2], np.median(side[1:, :2], axis=0)] for side in (ours, theirs))
    yield from cold_and_warm("Its speed against SMC² from `particles`", *costs, least=(1, 1))


def volatility_on_ten_times_the_rounds() -> Iterator[Row]:
    (short, _, little), (long, _, much) = _volatility(500, len(SEEDS)), _volatility(5000, 2)
    name, base = "Stochastic volatility, 5,000 rounds over 500", np.median(short[1:, 1])
    yield Row(f"{name}: time, compiled", long[1, 1] / base, most=20, detail=f"{long[1, 1]:.3g} against {base:.3g} s")
    yield Row(f"{name}: memory", much / little, most=10, detail=f"{much:.2f} against {little:.2f} GiB")


def intervals_and_changed_futures() -> Iterator[Row]:
    """Each series is drawn from the model's own prior. The last is run again with other final outcomes."""
    cases = {
        "stochastic volatility": (stochastic_volatility.model, 1, 0),
        "the structural model": (structural.model, 1, 0.1),
        "a vector autoregression": (hp.Family(vector_autoregression.model, components=2), 1, 0),
        "regime switching": (regime_switching.model, 1, 0.1),
        "a pooled panel": (pooled_panel.model, 10, 0.1),
        "GARCH with gaps": (garch.model, 1, 0.1),
    }
    for name, (model, count, lost) in cases.items():
        family, inside = (model if isinstance(model, hp.Family) else hp.Family(model)).bind({}, 200, None), []
        for seed in range(3):
            law, groups = family.draw(seed, 0), np.repeat(np.arange(count), 200 // count)
            y = np.concatenate([law.sample(seed, group, 200 // count, {}) for group in range(count)])
            y[np.random.default_rng(seed).random(200) < lost] = np.nan
            run = hp.predict(model, y, groups=groups)
            inside += [*np.ravel(abs(run.pit[run.scored] - 0.5) < 0.45)]
        other = hp.predict(model, np.concatenate([y[:190], np.nan * y[:1], y[:190:-1]]), groups=groups)
        is_causal = np.allclose(run.mean[:191], other.mean[:191], rtol=1e-9, atol=1e-12, equal_nan=True)
        detail = f"{len(inside):,} outcomes; a changed future changed {'no' if is_causal else 'an'} earlier forecast"
        yield Row(f"Coverage of 90% intervals, {name}", 100 * np.mean(inside), "%", 86, 94, detail, also=is_causal)


MEASUREMENTS = [
    nile_against_quadrature,
    intervals_and_changed_futures,
    volatility_against_a_grid,
    volatility_against_the_particles_package,
    volatility_on_ten_times_the_rounds,
]
