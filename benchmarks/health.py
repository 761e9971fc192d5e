"""Whether an engine's warnings can be believed, against log evidences found by quadrature."""

import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import logsumexp

import hpregret as hp
from benchmarks.measuring import COLUMNS, Row
from benchmarks.trials import small_engines

__all__ = ["COLUMNS", "MEASUREMENTS"]

ROUNDS, SEEDS = 100, 5
TIME = np.arange(ROUNDS, dtype=float)
N, LOG_NORMAL = dist.Normal, dist.LogNormal


@dataclass
class Case:
    """Two parameters, a and b, their true values, and each round's law given them, the time and the last outcome."""

    priors: tuple[dist.Distribution, dist.Distribution]
    truth: tuple[float, float]
    law: Callable
    # Where the grid looks for a, and how finely, if the posterior is not one lump near the truth.
    grid: np.ndarray | None = None

    def model(self, y, t):
        a, b = numpyro.sample("a", self.priors[0]), numpyro.sample("b", self.priors[1])
        numpyro.sample("y", self.law(a, b, t, jnp.append(0, y[:-1])), obs=y)

    def series(self, seed: int) -> np.ndarray:
        def step(last, inputs):
            return (self.law(*self.truth, inputs[0], last).sample(inputs[1]).astype(float),) * 2

        with jax.enable_x64(True):
            return np.asarray(jax.lax.scan(step, 0.0, (TIME.copy(), jax.random.split(jax.random.key(seed), ROUNDS)))[1])

    @functools.cached_property
    def _log_joint(self) -> Callable:
        def at(a, b, y):
            prior = self.priors[0].log_prob(a) + self.priors[1].log_prob(b)
            return prior + self.law(a, b, TIME.copy(), jnp.append(0, y[:-1])).log_prob(y).sum()

        return jax.jit(jax.vmap(jax.vmap(at, (None, 0, None)), (0, None, None)))

    def log_evidence(self, y: np.ndarray) -> float:
        """The midpoint rule, on a grid that is moved and scaled until it covers the posterior."""
        centre, width = np.array(self.truth, float), np.ones(2)
        for _ in range(12):
            axes = [middle + np.linspace(-8, 8, 81) * step for middle, step in zip(centre, width, strict=True)]
            axes[0] = axes[0] if self.grid is None else self.grid
            with jax.enable_x64(True):
                heights = np.nan_to_num(np.asarray(self._log_joint(*axes, y)), nan=-np.inf, neginf=-np.inf)
            total = logsumexp(heights)
            margins = [np.exp(heights - total).sum(axis=1 - n) for n in range(2)]
            centre = np.array([margin @ axis for margin, axis in zip(margins, axes, strict=True)])
            spread = np.sqrt([margin @ (x - c) ** 2 for margin, x, c in zip(margins, axes, centre, strict=True)])
            width = np.maximum(spread, width / 5)
        return total + sum(np.log(axis[1] - axis[0]) for axis in axes)


def _level(a, b, t, last):
    return N(a, b)


def _wave(a, b, t, last):
    return N(b * jnp.sin(2 * jnp.pi * a * t), 1)


def _step(a, b, t, last):
    return N(jnp.where(t < a, 0, b), 1)


def _cases() -> dict[str, Case]:
    unit, scale, halves = N(0, 1), LOG_NORMAL(0, 0.5), np.arange(0.5, ROUNDS)
    return {
        "Normal": Case((N(0, 2), scale), (1, 1), _level),
        "Normal, wide": Case((N(0, 10), dist.HalfNormal(5)), (3, 1), _level),
        "Normal, vague": Case((N(0, 1e4), scale), (1000, 1), _level),
        "Normal, far from its prior": Case((unit, LOG_NORMAL(0, 0.1)), (30, 1), _level),
        "Student": Case((N(0, 3), scale), (1, 1), lambda a, b, t, last: dist.StudentT(4, a, b)),
        "Laplace": Case((N(0, 3), scale), (1, 1), lambda a, b, t, last: dist.Laplace(a, b)),
        "log-normal": Case((unit, scale), (1, 0.5), lambda a, b, t, last: LOG_NORMAL(a, b)),
        "trend": Case((unit, unit), (1, 0.5), lambda a, b, t, last: N(a + b * t / 20, 1)),
        "trend, vague": Case((N(0, 1e3), N(0, 1e3)), (50, 2), lambda a, b, t, last: N(a + b * t, 1)),
        "autoregression": Case((N(0, 0.5), scale), (0.7, 1), lambda a, b, t, last: N(a * last, b)),
        "ARCH": Case((scale, dist.Beta(2, 2)), (1, 0.4), lambda a, b, t, last: N(0, jnp.sqrt(a + b * last**2))),
        "logistic": Case((unit, unit), (-1, 2), lambda a, b, t, last: dist.Bernoulli(logits=a + b * last)),
        "Poisson": Case((N(2, 1), unit), (2, 0.5), lambda a, b, t, last: dist.Poisson(jnp.exp(a + b * jnp.sin(t)))),
        "Poisson, vague": Case(
            (N(0, 10), N(0, 3)), (7, 0.5), lambda a, b, t, last: dist.Poisson(jnp.exp(a + b * jnp.sin(t)))
        ),
        "Weibull": Case((scale, scale), (2, 1.5), lambda a, b, t, last: dist.Weibull(a, b)),
        "growth": Case((N(2, 1), scale), (3, 1), lambda a, b, t, last: N(a * jnp.tanh(b * t / 30), 0.5)),
        "two signs": Case((N(0, 2), scale), (1.5, 1), lambda a, b, t, last: N(a**2, b), np.linspace(-3, 3, 1201)),
        "change point": Case((dist.Uniform(0, ROUNDS), N(0, 2)), (30, 2), _step, halves),
        "late change point": Case((dist.Uniform(0, ROUNDS), N(0, 2)), (80, 3), _step, halves),
        "frequency": Case((dist.Uniform(0, 0.5), N(0, 2)), (0.21, 2), _wave, np.linspace(1e-5, 0.49999, 4001)),
    }


def warnings_against_quadrature() -> Iterator[Row]:
    engines = {"`SMC()`": hp.SMC(), "`NUTS()`": hp.NUTS(), "`StreamingVB()`": hp.StreamingVB()}
    found: dict[str, list] = {name: [] for name in engines}
    for label, case in _cases().items():
        family = hp.Family(case.model, memory=1)
        for seed in range(SEEDS):
            y = case.series(seed)
            exact = case.log_evidence(y)
            for name, engine in engines.items():
                with small_engines():
                    run = hp.predict(family, y, engine=engine, covariates={"t": TIME}, seed=seed)
                is_vague = any("too vague" in note for note in run.health.notes)
                found[name].append((exact - run.log_evidence, bool(run.health.warnings), is_vague, label))
        print(label, *(f"{name} {runs[-1][0]:.1f}" for name, runs in found.items()), file=sys.stderr, flush=True)
    for name, runs in found.items():
        good, bad = [run for run in runs if abs(run[0]) <= 1], [run for run in runs if run[0] >= 10]
        alarms, silent = [run[3] for run in good if run[1]], [run[3] for run in bad if not (run[1] or run[2])]
        for what, wrong, among, most in [
            ("within 1 nat that warn", alarms, good, 5),
            ("10 nats short in silence", silent, bad, 0),
        ]:
            detail = f"{len(wrong)} of {len(among)}{': ' * bool(wrong)}{', '.join(dict.fromkeys(wrong))}"
            yield Row(f"{name}: runs {what}", 100 * len(wrong) / max(len(among), 1), "%", most=most, detail=detail)


MEASUREMENTS = [warnings_against_quadrature]
