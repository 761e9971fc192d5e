"""Whether an engine's warnings can be believed, against exact log evidences."""

import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats
from scipy.special import logsumexp

import hpregret as hp
from benchmarks.linear_gaussian import Regression
from benchmarks.measuring import COLUMNS, Row
from benchmarks.trials import small_engines

__all__ = ["COLUMNS", "MEASUREMENTS"]

ROUNDS, SEEDS = 100, 5
# A run is good within the first of these nats of the exact evidence, and bad if it is short by the second.
GOOD, BAD = 1, 6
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


ENGINES = {"`SMC()`": hp.SMC(), "`NUTS()`": hp.NUTS(), "`StreamingVB()`": hp.StreamingVB()}


class Trial(NamedTuple):
    label: str
    shortfall: float
    causes: tuple[str, ...]


def _trial(label: str, exact: float, family: Any, y: np.ndarray, **settings: Any) -> Trial:
    with small_engines():
        run = hp.predict(family, y, **settings)
    trial = Trial(label, exact - run.log_evidence, run.health.causes)
    print(label, run.health.engine, f"{trial.shortfall:.1f}", *trial.causes, sep="; ", file=sys.stderr, flush=True)
    return trial


def _share(name: str, among: list[Trial], is_wrong: Callable[[Trial], Any], most: float) -> Row:
    wrong = [trial.label for trial in among if is_wrong(trial)]
    detail = f"{len(wrong)} of {len(among)}{': ' * bool(wrong)}{'; '.join(dict.fromkeys(wrong))}"
    return Row(name, 100 * len(wrong) / max(len(among), 1), "%", most=most, detail=detail)


def _alarms_and_silences(name: str, trials: list[Trial], short: int = BAD) -> Iterator[Row]:
    good, bad = [x for x in trials if abs(x.shortfall) <= GOOD], [x for x in trials if x.shortfall >= short]
    yield _share(f"{name}: runs within {GOOD} nat that warn", good, lambda trial: trial.causes, 5)
    yield _share(f"{name}: runs {short} nats short in silence", bad, lambda trial: not trial.causes, 0)


def warnings_against_quadrature() -> Iterator[Row]:
    found: dict[str, list[Trial]] = {name: [] for name in ENGINES}
    for label, case in _cases().items():
        family = hp.Family(case.model, memory=1)
        for seed in range(SEEDS):
            y = case.series(seed)
            exact = case.log_evidence(y)
            for name, engine in ENGINES.items():
                found[name].append(_trial(label, exact, family, y, engine=engine, covariates={"t": TIME}, seed=seed))
    for name, trials in found.items():
        yield from _alarms_and_silences(name, trials)


# The engines' thresholds were chosen on seeds below 200, and but for one rule on other models than these.
FIRST_SEED = 200
WITH_A_LATENT = [
    Regression(10, "cumsum", 100, drift=0.2),
    Regression(10, "scan", 200, drift=0.5, persistence=0.7),
    Regression(10, "walk", 100, drift=1, noise=0.1),
    Regression(11, "walk", 150, drift=0.1, correlation=0.5),
    Regression(12, "cumsum", 200, drift=0.5, noise=0.5),
    Regression(12, "scan", 100, drift=0.1, prior=20),
    Regression(13, "scan", 200, drift=0.6, persistence=0.95, noise=0.3),
    Regression(15, "cumsum", 200, drift=0.3),
    Regression(18, "scan", 100, drift=0.3, persistence=0.9, prior=0.3),
    Regression(24, "scan", 100, drift=0.2, noise=2, prior=0.5),
    Regression(30, "cumsum", 200, drift=0.5, noise=0.5),
    Regression(50, "scan", 100, drift=0.5, persistence=0.8),
]
# Each with the number of seeds for NUTS, whose runs take minutes.
WITHOUT = {
    Regression(10): 2,
    Regression(10, prior=100): 2,
    Regression(10, prior=1000): 3,
    Regression(16, correlation=0.8): 1,
    Regression(25, noise=0.05): 1,
    Regression(35, prior=0.3): 1,
    Regression(50, noise=0.5, prior=2): 1,
}


def _trials(case: Regression, model: Callable, engine: Any, seeds: int) -> Iterator[Trial]:
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        y, x = case.data(seed)
        yield _trial(case.label, case.log_scores(y, x).sum(), model, y, engine=engine, covariates={"x": x}, seed=seed)


def _false_causes(name: str, cases: Any, trials: list[Trial]) -> Row:
    true = {case.label: case.causes for case in cases}
    warned = [trial for trial in trials if trial.causes]
    return _share(f"{name}: warnings that name a false cause", warned, lambda x: set(x.causes) - true[x.label], 0)


def warnings_with_a_sampled_latent() -> Iterator[Row]:
    name = "`SMC()` with a latent"
    trials = [trial for case in WITH_A_LATENT for trial in _trials(case, case.model, hp.SMC(), 8)]
    yield from _alarms_and_silences(name, trials)
    yield _false_causes(name, WITH_A_LATENT, trials)
    collapsed = {trial.label for trial in trials if {"collapse", "few paths"} & set(trial.causes)}
    cases = [case for case in WITH_A_LATENT if case.label in collapsed]
    mended = [trial for case in cases for trial in _trials(case, case.by_kalman, hp.SMC(), 1)]
    name = f"Models told to use `hp.kalman` that are still {BAD} nats short with it"
    yield _share(name, mended, lambda trial: trial.shortfall >= BAD, 0)


def warnings_with_many_parameters() -> Iterator[Row]:
    for name, engine in ENGINES.items():
        seeds = WITHOUT if isinstance(engine, hp.NUTS) else dict.fromkeys(WITHOUT, SEEDS)
        trials = [trial for case, count in seeds.items() for trial in _trials(case, case.model, engine, count)]
        yield from _alarms_and_silences(f"{name} with no latent", trials)
        yield _false_causes(f"{name} with no latent", WITHOUT, trials)


@dataclass(frozen=True)
class Effects:
    """Sixty groups' effects, with an unknown spread. With `is_squared` their mean is the square of a parameter."""

    spread: float
    is_centred: bool = False
    is_squared: bool = False

    def model(self, y, group):
        root, spread = numpyro.sample("root", N(0, 1.5)), numpyro.sample("spread", LOG_NORMAL(-1, 1))
        effects = numpyro.sample("effects", N(0, spread if self.is_centred else 1).expand([60]).to_event(1))
        mean = (root**2 if self.is_squared else root) + effects[group] * (1 if self.is_centred else spread)
        numpyro.sample("y", N(mean, 1), obs=y)

    def trial(self, seed: int) -> Trial:
        rng = np.random.default_rng(seed)
        y = rng.normal(rng.normal(2, self.spread, 60)[group := rng.integers(60, size=300)])
        counts, sums = np.bincount(group, minlength=60), np.bincount(group, y, 60)
        roots, logs = np.linspace(-4, 4, 1601)[:, None, None], np.linspace(-6, 4, 201)[:, None]
        mean, variance = roots**2 if self.is_squared else roots, np.exp(2 * logs)
        explained = variance * (sums - counts * mean) ** 2 / (1 + counts * variance) - np.log1p(counts * variance)
        heights = explained.sum(axis=2) / 2 + stats.norm.logpdf(y, mean).sum(axis=2)
        heights += (stats.norm.logpdf(roots, 0, 1.5) + stats.norm.logpdf(logs, -1))[..., 0]
        label = f"{'two modes' if self.is_squared else 'funnel'}{', centred' * self.is_centred}, spread {self.spread:g}"
        exact = logsumexp(heights) + np.log(0.005 * 0.05)
        return _trial(label, exact, self.model, y, covariates={"group": group}, seed=seed)


def warnings_of_natural_gradient() -> Iterator[Row]:
    trials, engine = [], hp.NaturalGradient()
    for label, case in _cases().items():
        family = hp.Family(case.model, memory=1)
        for seed in range(SEEDS):
            exact = case.log_evidence(y := case.series(FIRST_SEED + seed))
            trials.append(_trial(label, exact, family, y, engine=engine, covariates={"t": TIME}, seed=seed))
    yield from _alarms_and_silences("`NaturalGradient()` on two parameters", trials, 10)
    cases = [Effects(spread, is_centred) for is_centred in (False, True) for spread in (0.05, 0.5, 3)]
    cases.append(Effects(0.5, is_squared=True))
    trials = [case.trial(FIRST_SEED + seed) for case in cases for seed in range(SEEDS)]
    yield from _alarms_and_silences("`NaturalGradient()` on funnels and two modes", trials, 10)


MEASUREMENTS = [
    warnings_against_quadrature,
    warnings_with_a_sampled_latent,
    warnings_with_many_parameters,
    warnings_of_natural_gradient,
]
