"""Certificates that rest on a search: on rugged families they must not fail, and on ordinary ones not decline."""

import contextlib
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import hpregret as hp
from benchmarks.lone_search import lone_search
from benchmarks.rugged import FAMILIES
from benchmarks.trials import Tally, realised_regret, small_engines

COLUMNS = ("Family", "Forecasts", "Truths", "Declined", "Failed", "Refuted")
DELTA = 0.05
SMALL_SMC = hp.SMC(particles=64, moves=2)
ENGINES = {"`SMC`": SMALL_SMC, "`StreamingVB`": hp.StreamingVB(nodes=32)}
ASSUMED = "a wrong law, with `assume=`"
GALLERY = (
    "covariate_transitions",
    "garch",
    "gaussian_autoregression",
    "hierarchical_rows",
    "poisson_autoregression",
    "poisson_hidden_markov",
    "seasonal_smoothing",
)


@dataclass
class Count:
    family: str
    forecasts: str
    truths: int = 0
    declined: int = 0
    failed: int = 0
    refuted: int = 0
    most_declined: float = 1.0
    is_control: bool = False

    def add(self, truth: hp.Law, run: hp.Run, oracle: hp.Run, family: Any, challenger: hp.Run | None) -> None:
        certificate = hp.certify(run, DELTA, family, challenger)
        self.truths += 1
        self.declined += certificate.reason is not None and not certificate.refuted
        self.refuted += bool(certificate.refuted)
        self.failed += not certificate.refuted and realised_regret(run, oracle, truth) > certificate.bound + 1e-9

    @property
    def passed(self) -> bool:
        is_valid = all(Tally("", "", DELTA, count, self.truths).passed for count in (self.failed, self.refuted))
        return is_valid != self.is_control and self.declined <= self.most_declined * self.truths

    def cells(self) -> list[str]:
        return [self.family, self.forecasts, *map(str, (self.truths, self.declined, self.failed, self.refuted))]


def truths_of(family: Any, horizon: int, covariates: dict, count: int) -> Iterator[tuple[hp.Law, np.ndarray]]:
    """Laws from the prior, each with a series. One that explodes is passed over."""
    bound, run = family.bind(covariates, horizon), 0
    while count:
        law, run = bound.draw(0, run), run + 1
        with contextlib.suppress(ValueError):
            y = law.sample(0, run, horizon, covariates)
            if abs(y).max() < 1e3:
                count -= 1
                yield law, y


def try_family(name: str, trials: int, engines: dict[str, Any], with_control: bool) -> Iterator[Count]:
    """Under the log loss a bound fails as soon as the search ends below the truth, so this is the hardest case.

    A clairvoyant challenger, the true law itself, then refutes the family if it ends 3 nats below.
    """
    family, horizon, covariates = FAMILIES[name]
    counts = {forecasts: Count(name, forecasts) for forecasts in (*engines, ASSUMED)}
    control, wrong = Count(name, "Control: the lone search, with `assume=`", is_control=True), None
    for truth, y in truths_of(family, horizon, covariates, trials):
        wrong = wrong or family.bind(covariates, horizon).draw(1, 0)
        with small_engines():
            runs = {key: hp.predict(family, y, engine=engine, covariates=covariates) for key, engine in engines.items()}
        runs[ASSUMED], oracle = (hp.predict(law, y, covariates=covariates) for law in (wrong, truth))
        # The search is told nothing of the challenger's parameters.
        oracle.forecaster = None
        for forecasts, run in runs.items():
            counts[forecasts].add(truth, run, oracle, family, oracle)
        if with_control:
            runs[ASSUMED].cache.clear()
            with lone_search():
                control.add(truth, runs[ASSUMED], oracle, family, oracle)
    yield from [*counts.values(), control] if with_control else counts.values()


def rugged_families(trials: int = 100) -> Iterator[Count]:
    for name in FAMILIES:
        yield from try_family(name, trials, ENGINES, with_control=name in ("an unknown frequency", "a change point"))


def ordinary_cases() -> dict[str, tuple]:
    x = {"x": np.random.default_rng(0).normal(size=1000)}
    cases = {f"`{name}`": (hp.Family(importlib.import_module(f"models.{name}").model), 200, {}) for name in GALLERY}
    cases["`covariate_transitions`"] = cases["`covariate_transitions`"][0], 1000, x
    cases["`HiddenMarkov(3, 2)`"] = hp.HiddenMarkov(3, hidden=2), 1000, {}
    return cases


def ordinary_families(trials: int = 100) -> Iterator[Count]:
    for name, (family, horizon, covariates) in ordinary_cases().items():
        count = Count(name, "`SMC`", most_declined=0.05)
        for truth, y in truths_of(family, horizon, covariates, trials):
            with small_engines():
                run, oracle = (
                    hp.predict(x, y, hp.losses.Log(), SMALL_SMC, covariates=covariates) for x in (family, truth)
                )
            count.add(truth, run, oracle, None, None)
        yield count


MEASUREMENTS = [rugged_families, ordinary_families]
