"""How often each guarantee fails on simulated truths. Every case is checked, and each claim's worst is shown."""

import contextlib
import dataclasses
import itertools
import sys
from collections.abc import Iterable, Iterator
from unittest import mock

import numpy as np

import hpregret as hp
from benchmarks.coverage import calibrated_coverage
from benchmarks.measuring import PAPER
from benchmarks.trials import (
    Tally,
    broken_chains,
    dated_panels,
    from_prior,
    try_certificates,
    try_envelopes,
    try_worst_moment,
)
from hpregret.bounds import martingale
from hpregret.losses import Brier, Costs, Log, Squared
from models import covariate_transitions, gaussian_autoregression, poisson_autoregression

COLUMNS = ("Claim", "δ", "Worst case", "Failures", "95% interval", "Least looseness")

UMBRELLA = Costs([[0, 5], [1, 1]])
NEAR_TIE = hp.Markov(2).at(rows=[[0.51, 0.49], [0.48, 0.52]])
NEAR_TIES = {
    f"every row at ½ + {gap}": PAPER.at(rows=[[0.5 - gap, 0.5 + gap]] * 8)
    for gap in (0.001, 0.01, 0.02, 0.03, 0.05, 0.08)
}
WITH_ZEROS = hp.Markov(3).at(rows=[[0, 1, 0], [0.5, 0, 0.5], [0.3, 0.7, 0]])
SMALL_SMC, SMALL_NUTS = hp.SMC(particles=64, moves=2), hp.NUTS(chains=2, draws=32, warmup=30)


def _coin(chance: float) -> hp.Law:
    return hp.Markov(2, order=0).at(rows=[[1 - chance, chance]])


def _one_sure_round() -> Iterator[Tally]:
    return try_envelopes("one sure round, Q(1) = 0.49", _coin(0.49), truth=_coin(1), horizon=1, runs=1000)


def _envelopes() -> Iterator[Tally]:
    many, few = {"horizon": 1000, "runs": 20_000}, {"horizon": 300, "runs": 200}
    yield from _one_sure_round()
    yield from try_envelopes("the paper's experiment", PAPER, **many)
    yield from try_envelopes("near ties", hp.Markov(2), truth=NEAR_TIE, **many)
    for name, truth in NEAR_TIES.items():
        yield from try_envelopes(f"order 3, {name}", PAPER, truth=truth, **many)
    for gap in (0.0001, 0.01, 0.03):
        yield from try_envelopes(
            f"a coin at ½ + {gap}", hp.Markov(2, 0), truth=_coin(0.5 + gap), horizon=1000, runs=200_000
        )
    yield from try_envelopes(
        "three states, near ties", hp.Markov(3, 0), truth=hp.Markov(3, 0, concentration=300), **many
    )
    yield from try_envelopes("zero probabilities, Brier", hp.Markov(3), truth=WITH_ZEROS, loss=Brier(), **many)
    yield from try_envelopes("sparse prior, costs", hp.Markov(2, 2, concentration=0.05), loss=UMBRELLA, **many)
    yield from try_envelopes("order too low", hp.Markov(2, 1), truth=PAPER, **many)
    yield from try_envelopes("a wrong coin", _coin(0.49), truth=_coin(0.51), **many)
    for phi in (0.009, 0.045, 0.19):
        truth, learner = hp.counterexample(phi, 0.125)
        yield from try_envelopes(f"Theorem 5, φ = {phi}", learner, truth=truth, **many)
    yield from try_envelopes("context tree", hp.ContextTree(3, 3), horizon=1000, runs=2000)
    yield from try_envelopes("mixture of coins", hp.Mixture(map(_coin, (0.2, 0.45, 0.55))), horizon=1000, runs=2000)
    for engine in (SMALL_SMC, SMALL_NUTS, hp.StreamingVB("svb")):
        yield from try_envelopes(f"the paper's, {type(engine).__name__}", PAPER, engine=engine, **few)


def _hindsight() -> Iterator[Tally]:
    chain = hp.Markov(3, order=1)
    cases = {
        "the paper's experiment": (1000, from_prior(PAPER, 1000)),
        "near ties": (1000, from_prior(hp.Markov(2), 300, NEAR_TIE)),
        "zero probabilities, Brier": (1000, from_prior(chain, 300, WITH_ZEROS, loss=Brier())),
        "context tree, log loss": (500, from_prior(hp.ContextTree(2, 3), 500, loss=Log())),
        "gaps and groups": (1000, broken_chains(chain, chain, 600)),
        "gaps and groups, order 0": (1000, broken_chains(hp.universal(2, 2), hp.Markov(2, 0), 600, loss=UMBRELLA)),
        "gaps and groups, SMC": (200, broken_chains(chain, chain, 300, engine=SMALL_SMC)),
        "20 sites with the same dates": (1000, dated_panels(hp.adaptive(3, 2), chain, 20, 30)),
    }
    for case, (trials, make) in cases.items():
        yield from try_certificates("Hindsight certificate", case, trials, make)


def _martingale() -> Iterator[Tally]:
    logistic, hidden = covariate_transitions.model, hp.HiddenMarkov(3, hidden=2)
    long, short = ({"covariates": {"x": np.random.default_rng(0).normal(size=size)}} for size in (1000, 200))
    counts = Costs([[0, 1, 4], [1, 0, 1], [2, 1, 0]], edges=[15, 30])
    tempered = dataclasses.replace(SMALL_SMC, learning_rate=0.3)
    cases = {
        "logistic, T = 1,000": (200, from_prior(logistic, 1000, **long)),
        "hidden Markov, T = 1,000": (200, from_prior(hidden, 1000, engine=SMALL_SMC)),
        "logistic, costs, NUTS": (100, from_prior(logistic, 200, loss=UMBRELLA, engine=SMALL_NUTS, **short)),
        "logistic, Brier, VB": (100, from_prior(logistic, 200, loss=Brier(), engine=hp.StreamingVB(), **short)),
        "logistic, log loss, tempered": (100, from_prior(logistic, 200, loss=Log(), engine=tempered, **short)),
        "Gaussian, squared": (100, _stable(gaussian_autoregression.model, loss=Squared(-3, 3))),
        "Poisson, costs": (100, _stable(poisson_autoregression.model, loss=counts)),
        "20 sites with the same dates": (100, dated_panels(hidden, hidden, 20, 30, loss=Brier(), engine=SMALL_SMC)),
    }
    yield from try_worst_moment(1000)
    for case, (trials, make) in cases.items():
        yield from try_certificates("Martingale certificate", case, trials, make)


def _stable(model: object, **settings: object) -> object:
    """Truths drawn from these priors can explode, so these are drawn from inside the stationary region."""

    def make(trial: int) -> tuple:
        slope = np.random.default_rng(trial).uniform(-0.8, 0.8)
        is_gaussian = model is gaussian_autoregression.model
        values = {"variance": 1, "intercept": 0, "weights": [slope]} if is_gaussian else {"level": 3, "memory": slope}
        return from_prior(model, 200, hp.Family(model).at(**values), engine=SMALL_SMC, **settings)(trial)

    return make


def worst_of(tallies: Iterable[Tally]) -> Iterator[Tally]:
    every = []
    for tally in tallies:
        print("  ", *tally.cells(), sep=" | ", file=sys.stderr, flush=True)
        every.append(tally)
    for _, group in itertools.groupby(sorted(every, key=_claim_and_level), key=_claim_and_level):
        cases = list(group)
        least = min((case.looseness for case in cases if not np.isnan(case.looseness)), default=np.nan)
        worst = max(cases, key=lambda case: (not case.passed, case.rate, case.looseness == least, case.trials))
        yield dataclasses.replace(worst, looseness=least)


def _claim_and_level(tally: Tally) -> tuple[str, float]:
    return tally.claim, -tally.delta


def envelopes() -> Iterator[Tally]:
    return worst_of(_envelopes())


def certificates() -> Iterator[Tally]:
    return worst_of(itertools.chain(_hindsight(), _martingale()))


@contextlib.contextmanager
def printed_theorem_3() -> Iterator[None]:
    with mock.patch("hpregret.bounds.expected_tv", lambda tv, loss_range: loss_range * tv):
        yield


@contextlib.contextmanager
def unpaid_rate() -> Iterator[None]:
    def bound(excess: float, psi: np.ndarray, rates: np.ndarray, delta: float) -> float:
        return float(np.min((excess - np.log(delta) + psi) / rates))

    with mock.patch.multiple(martingale, grid_bound=bound, RATES=np.geomspace(2**-11, 16, 100)):
        yield


def controls(trials: int = 1000) -> Iterator[Tally]:
    """The same checks, given two wrong formulas. They pass by catching them."""
    with printed_theorem_3():
        tally = next(tally for tally in _one_sure_round() if "expected_tv" in tally.claim)
    yield dataclasses.replace(tally, claim="Control: Theorem 3 as printed", should_fail=True)
    with unpaid_rate():
        (tally,) = try_worst_moment(trials, deltas=(0.05,))
    yield dataclasses.replace(tally, claim="Control: λ not paid for", should_fail=True)


MEASUREMENTS = [envelopes, certificates, calibrated_coverage, controls]
