"""Simulated truths on which a guarantee is tried, and the tally of how it fared."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

import hpregret as hp
from hpregret.studies.summary import envelopes_of

DELTAS = (0.2, 0.05, 0.01)
# A failure rate counts as above δ when chance alone would give it less often than this.
_SIGNIFICANCE = 0.001


@dataclass
class Tally:
    """`delta` is 0 for a claim that must never fail. `looseness` is the bound over what it bounds."""

    claim: str
    case: str
    delta: float
    failures: int
    trials: int
    looseness: float = np.nan
    should_fail: bool = False
    passed: bool = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        too_many = stats.binom.sf(self.failures - 1, self.trials, self.delta) < _SIGNIFICANCE
        self.passed = bool(too_many) == self.should_fail

    @property
    def rate(self) -> float:
        return self.failures / self.trials

    def cells(self) -> list[str]:
        low, high = stats.binomtest(self.failures, self.trials).proportion_ci(0.95)
        interval = f"{low:.2%} to {high:.2%}" if self.delta or self.trials > 1 else ""
        looseness = "" if np.isnan(self.looseness) else f"{self.looseness:,.1f}×"
        return [self.claim, f"{self.delta:g}", self.case, f"{self.failures:,} of {self.trials:,}", interval, looseness]


def small_engines() -> warnings.catch_warnings:
    """The engines are kept small on purpose: a guarantee must hold however badly they do."""
    return warnings.catch_warnings(action="ignore", category=hp.EngineWarning)


def _ratio(bound: float, realised: float) -> float:
    return bound / realised if realised > 0 else np.nan


def try_envelopes(case: str, family: Any, **settings: Any) -> Iterator[Tally]:
    with small_engines():
        study = hp.simulate(family, times=[settings["horizon"]], **settings)
    regret = study["regret"].values[:, -1]
    for name, envelope in envelopes_of(study, 0.5).items():
        if name.startswith("expected"):
            is_above = regret.mean() - 3 * stats.sem(regret) > envelope[-1]
            yield Tally(f"`{name}`", case, 0, int(is_above), 1, _ratio(envelope[-1], regret.mean()))
    for delta in (*DELTAS, 0.001):
        for name, row in hp.summarise(study, delta=delta).iterrows():
            if not name.startswith("expected") and (delta in DELTAS or name == "tail_leader"):
                failures, looseness = round(row["exceeded"] * len(regret)), _ratio(row["envelope"], row["realised"])
                yield Tally(f"`{name}`", case, delta, failures, len(regret), looseness)


def realised_regret(run: hp.Run, oracle: hp.Run, law: hp.Law, until: int | None = None) -> float:
    covered = (law.covered(run.rounds) & run.scored)[:until]
    return float((run.losses - oracle.losses)[:until][covered].mean())


def try_certificates(
    claim: str, case: str, trials: int, make: Callable[[int], tuple[hp.Law, hp.Run, hp.Run, Any]]
) -> Iterator[Tally]:
    """`make(trial)` gives the true law, the learner's run, the oracle's run, and the family to assume."""
    regrets, certificates = [], []
    for trial in range(trials):
        with small_engines():
            law, run, oracle, assume = make(trial)
        regrets.append(realised_regret(run, oracle, law))
        certificates.append([hp.certify(run, delta, assume) for delta in DELTAS])
    for delta, found in zip(DELTAS, zip(*certificates, strict=True), strict=True):
        is_sure = found[0].basis == "hindsight"
        bounds = np.array([each.hindsight if is_sure else each.bound for each in found], dtype=float)
        if not is_sure or delta == DELTAS[0]:
            failures = int(np.sum(np.array(regrets) > bounds + 1e-9))
            level = 0 if is_sure else delta
            typical = np.nanmean if is_sure else functools.partial(np.nanquantile, q=1 - delta)
            looseness = _ratio(typical(bounds), typical(regrets))
            yield Tally(claim, case, level, failures, trials, looseness)
        if found[0].refuted is not None:
            yield Tally("Refutation of a true assumption", case, delta, sum(c.refuted is True for c in found), trials)


def from_prior(family: Any, horizon: int, truth: Any = None, **settings: Any) -> Callable[[int], tuple]:
    def make(trial: int) -> tuple:
        replay = hp.replay(family, trial, horizon, truth, **settings)
        return replay.truth, replay.learner, replay.oracle, None

    return make


def broken_chains(family: Any, truth: hp.Markov, horizon: int, **settings: Any) -> Callable[[int], tuple]:
    """Three interleaved groups, whose gaps are likelier after a 0: they depend on the observed past."""

    def make(trial: int) -> tuple:
        rng, law = np.random.default_rng(trial), truth.draw(1, trial)
        groups, y = rng.integers(3, size=horizon), np.empty(horizon)
        for group in range(3):
            symbols = law.sample(2 + group, trial, horizon, {})[: np.sum(groups == group)].astype(float)
            for t in range(1, len(symbols)):
                if rng.random() < (0.2 if symbols[t - 1] == 0 else 0.05):
                    symbols[t] = np.nan
            y[groups == group] = symbols
        oracle = hp.predict(law, y, settings.get("loss"), groups=groups)
        return law, hp.predict(family, y, groups=groups, seed=trial, **settings), oracle, truth

    return make


def dated_panels(family: Any, truth: Any, sites: int, days: int, **settings: Any) -> Callable[[int], tuple]:
    """Sites that report on the same days. One row in ten is absent."""

    def make(trial: int) -> tuple:
        law, kept = truth.draw(1, trial), np.random.default_rng(trial).random(sites * days) > 0.1
        y = np.concatenate([law.sample(2 + site, trial, days, {}) for site in range(sites)])[kept]
        rows = dict(zip(("groups", "time"), np.divmod(np.flatnonzero(kept), days), strict=True))
        runs = hp.predict(family, y, seed=trial, **rows, **settings), hp.predict(law, y, settings.get("loss"), **rows)
        return law, *(run.in_time_order for run in runs), truth

    return make


def try_worst_moment(trials: int, horizon: int = 2000, deltas: tuple[float, ...] = DELTAS) -> Iterator[Tally]:
    """The martingale certificate where it is tightest: a near tie, a known law, and the worst time to stop."""
    law = hp.HiddenMarkov(2, hidden=1).at(initial=[1], transitions=[[1]], emissions=[[0.4999, 0.5001]])
    learner, time = hp.Markov(2, order=0).at(rows=[[0.5001, 0.4999]]), np.arange(1, horizon + 1)
    found: dict[float, list] = {delta: [] for delta in deltas}
    for trial in range(trials):
        y = law.sample(0, trial, horizon, {})
        run, walk = hp.predict(learner, y), np.cumsum(2 * y - 1)
        for delta in deltas:
            until = 1 + int(np.argmax((walk - np.sqrt(-2 * time * np.log(delta))) / np.sqrt(time)))
            found[delta].append((walk[until - 1] / until, hp.certify(run, delta, law, until=until).bound))
    for delta, pairs in found.items():
        regrets, bounds = np.array(pairs, dtype=float).T
        looseness = 1 / np.nanquantile(regrets / bounds, 1 - delta)
        case = "near tie, stopped at its worst"
        yield Tally("Martingale certificate", case, delta, int(np.sum(regrets > bounds)), trials, looseness)
