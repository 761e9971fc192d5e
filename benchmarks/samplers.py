"""The approximate engines at work, each beside a plainer use of hpregret."""

import gc
from collections.abc import Iterator

import numpy as np

import hpregret as hp
from benchmarks import searches
from benchmarks.lone_search import lone_search
from benchmarks.measuring import COLUMNS, PAPER, Row, fastest, seconds
from benchmarks.trials import small_engines
from models import garch

__all__ = ["COLUMNS", "MEASUREMENTS"]

STUDIES = {
    "`svb`": (hp.StreamingVB("svb"), 128),
    "`broderick`": (hp.StreamingVB(), 16),
    "`SMC`": (hp.SMC(), 16),
    "`NUTS`": (hp.NUTS(), 4),
}


def studies_against_single_runs() -> Iterator[Row]:
    for name, (engine, runs) in STUDIES.items():
        y = hp.replay(PAPER, 0).learner.outcomes
        batch, single = fastest(
            lambda engine=engine, runs=runs: hp.simulate(PAPER, 1000, runs, engine=engine),
            lambda engine=engine, y=y: hp.predict(PAPER, y, engine=engine),
            repeats=1,
        )
        detail = f"{batch / runs:.3g} against {single:.3g} s a run"
        yield Row(
            f"The paper's study on {name}, against a loop of `predict`, warm", single * runs / batch, detail=detail
        )


def certify_against_the_lone_search() -> Iterator[Row]:
    worst = 0.0, ""
    for name, (family, horizon, covariates) in searches.ordinary_cases().items():
        with small_engines():
            series = [y for _, y in searches.truths_of(family, horizon, covariates, 4)]
            runs = [hp.predict(family, y, engine=searches.SMALL_SMC, covariates=covariates) for y in series]
        # The first run of each pays for compiling. Neither should pay for collecting what came before it.
        gc.collect()
        ours = [seconds(lambda run=run: hp.certify(run)) for run in runs]
        gc.collect()
        with lone_search():
            theirs = [seconds(lambda run=run: (run.cache.clear(), hp.certify(run))) for run in runs]
        for when, part in (("the first time", slice(1)), ("once compiled", slice(1, None))):
            worst = max(worst, (sum(ours[part]) / sum(theirs[part]), f"the worst is {name}, {when}"))
    yield Row("Time of `certify` over that of the lone search, on ordinary families", worst[0], most=3, detail=worst[1])


def live_round_of_a_scan_model() -> Iterator[Row]:
    y, times = np.random.default_rng(0).normal(size=10_040), []
    for rounds in (100, 10_000):
        learner = hp.Learner(garch.model)
        learner.extend(y[:rounds])
        # The median leaves out the few rounds that compile or refresh.
        times.append(np.median([seconds(lambda x=x, on=learner: on.update(x)) for x in y[rounds : rounds + 25]]))
    detail = f"{1e3 * times[1]:.3g} against {1e3 * times[0]:.3g} ms"
    yield Row("A live round of GARCH after 10,000 rounds over after 100", times[1] / times[0], most=2, detail=detail)


MEASUREMENTS = [
    studies_against_single_runs,
    certify_against_the_lone_search,
    live_round_of_a_scan_model,
]
