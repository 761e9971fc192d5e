"""How near `tail_leader` and `estimate_regret` come to the regret that is really paid."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

import hpregret as hp
from benchmarks.measuring import COLUMNS, PAPER, Row
from benchmarks.trials import realised_regret
from benchmarks.validity import NEAR_TIES
from models import covariate_transitions

__all__ = ["COLUMNS", "MEASUREMENTS"]


def logistic(horizon: int) -> tuple[hp.Family, dict[str, np.ndarray]]:
    return hp.Family(covariate_transitions.model, memory=1), {"x": np.random.default_rng(0).normal(size=horizon)}


def rank_test(family: Any, horizon: int, trials: int, draws: int, **settings: Any) -> dict[str, float]:
    """With truths from the prior: the p-values of χ² tests that the true values' ranks among the draws are uniform."""
    rng, ranks = np.random.default_rng(0), {"regret": [], "log_ratio": []}
    for trial in range(trials):
        replay = hp.replay(family, trial, horizon, **settings)
        run, oracle = replay.learner, replay.oracle
        covered, estimate = (
            run.family.covered(run.rounds),
            hp.estimate_regret(run, draws=draws, seed=trial).isel(time=-1),
        )
        true = (run.losses - oracle.losses)[covered].mean(), (oracle.log_scores - run.log_scores)[covered].sum()
        for (name, own), value in zip(ranks.items(), true, strict=True):
            gaps = (estimate[name].values - value).round(9)
            own.append((gaps < 0).sum() + rng.integers((gaps == 0).sum() + 1))
    return {name: stats.chisquare(np.histogram(own, 10, (0, draws + 1))[0]).pvalue for name, own in ranks.items()}


def ranks() -> Iterator[Row]:
    family, covariates = logistic(200)
    cases = {
        "the paper's chain, 1,000 truths": rank_test(PAPER, 300, 1000, 49),
        "the logistic autoregression, 300 truths": rank_test(family, 200, 300, 49, covariates=covariates),
    }
    for name, found in cases.items():
        yield Row(
            f"Uniform ranks of regret, {name}: p-value",
            found["regret"],
            "",
            least=0.001,
            detail=f"of the log ratio, {found['log_ratio']:.2g}",
            also=found["log_ratio"] >= 0.001,
        )


def at_fixed_near_ties() -> Iterator[Row]:
    for name, truth in [*NEAR_TIES.items()][::2]:
        below = []
        for trial in range(300):
            replay = hp.replay(PAPER, trial, 1000, truth)
            ends = np.quantile(hp.estimate_regret(replay.learner, draws=100, seed=trial)["regret"][:, -1], [0.05, 0.95])
            true = realised_regret(replay.learner, replay.oracle, truth)
            below.append([true <= ends[1], ends[0] <= true <= ends[1]])
        under, within = 100 * np.mean(below, axis=0)
        yield Row(
            f"Regret at most its estimated 95% quantile, {name}",
            under,
            "%",
            detail=f"{within:.0f}% within the 90% band",
        )


def looseness_of_tail_leader() -> Iterator[Row]:
    studies = {name: hp.simulate(PAPER, 1000, 20_000, truth, times=[1000]) for name, truth in NEAR_TIES.items()}
    name, row = max(
        ((name, hp.summarise(x).loc["tail_leader"]) for name, x in studies.items()), key=lambda x: x[1]["realised"]
    )
    detail = f"{row['envelope']:.3g} against {row['realised']:.3g}, with {name}"
    yield Row("`tail_leader` over the worst 95% quantile, T = 1,000", row["ratio"], most=2.1, detail=detail)


MEASUREMENTS = [looseness_of_tail_leader, ranks, at_fixed_near_ties]
