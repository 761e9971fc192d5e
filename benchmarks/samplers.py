"""The approximate engines at work, each beside a baseline that uses NumPyro or hpregret in the plain way."""

import gc
from collections.abc import Iterator

import numpy as np
import numpyro
import numpyro.distributions as dist

import hpregret as hp
from benchmarks import searches
from benchmarks.lone_search import lone_search
from benchmarks.measuring import COLUMNS, PAPER, Row, fastest, process, refit_seconds, seconds
from benchmarks.trials import small_engines
from models import garch, seasonal_smoothing

__all__ = ["COLUMNS", "MEASUREMENTS"]

STUDIES = {
    "`svb`": (hp.StreamingVB("svb"), 128),
    "`broderick`": (hp.StreamingVB(), 16),
    "`SMC`": (hp.SMC(), 16),
    "`NUTS`": (hp.NUTS(), 4),
}
STICKY = {"initial": [0.5, 0.5], "transitions": [[0.95, 0.05], [0.1, 0.9]], "emissions": [[0.85, 0.15], [0.2, 0.8]]}


def pooled(y, series):
    centre, spread = numpyro.sample("centre", dist.Normal(0, 1)), numpyro.sample("spread", dist.HalfNormal(1))
    offsets = numpyro.sample("offsets", dist.Normal(0, 1).expand([50]).to_event(1))
    numpyro.sample(
        "y", dist.Normal(centre + spread * offsets[series], numpyro.sample("noise", dist.HalfNormal(1))), obs=y
    )


def pooled_data() -> tuple[np.ndarray, np.ndarray]:
    rng, series = np.random.default_rng(0), np.tile(np.arange(50), 200)
    return rng.normal(rng.normal(0.5, 0.7, 50)[series], 1), series


def studies_against_single_runs() -> Iterator[Row]:
    for name, (engine, runs) in STUDIES.items():
        y = hp.replay(PAPER, 0).learner.outcomes
        batch, single = fastest(
            lambda engine=engine, runs=runs: hp.simulate(PAPER, 1000, runs, engine=engine),
            lambda engine=engine, y=y: hp.predict(PAPER, y, engine=engine),
            repeats=1,
        )
        detail = f"{batch / runs:.3g} against {single:.3g} s a run"
        yield Row(f"The paper's study on {name}, against a loop of `predict`", single * runs / batch, detail=detail)


_HIDDEN = """
import time, hpregret as hp
family, predict = hp.HiddenMarkov(2, 2), hp.predict
y = family.at(**{law}).sample(0, 0, 1000, {{}})
start = time.perf_counter()
evidence = predict(family, y).log_evidence
print([time.perf_counter() - start, evidence])
"""


def hidden_markov_against_refits() -> Iterator[Row]:
    ours, _ = process("-c", _HIDDEN.format(law=STICKY)).json()
    family = hp.HiddenMarkov(2, 2)
    theirs = refit_seconds(family, family.at(**STICKY).sample(0, 0, 500, {}))
    name = "`HiddenMarkov(2, 2)`, 1,000 rounds, compilation included, against a refit each round"
    yield Row(name, 1000 * theirs / ours, detail=f"{ours:.3g} s against 1,000 × {theirs:.3g} s")


def gallery_against_refits() -> Iterator[Row]:
    for module in (seasonal_smoothing, garch):
        y = hp.Family(module.model).bind({}, 500).draw(0, 1).sample(0, 0, 500, {})
        (ours,) = fastest(lambda module=module, y=y: hp.predict(module.model, y), repeats=2)
        theirs, name = (
            refit_seconds(module.model, y[:250]),
            f"`{module.__name__}`, 500 rounds, against a refit each round",
        )
        yield Row(name, 500 * theirs / ours, detail=f"{ours:.3g} s against 500 × {theirs:.3g} s")


def panel_against_refits() -> Iterator[Row]:
    (y, series), family = pooled_data(), hp.Family(pooled, memory=0)
    with small_engines():
        ours = seconds(lambda: hp.predict(family, y, covariates={"series": series}))
    theirs = refit_seconds(pooled, y[:5000], series[:5000])
    name = "50 pooled series of 200 rounds on `SMC`, compilation included, against a refit each round"
    yield Row(name, 10_000 * theirs / ours, detail=f"{ours:.3g} s against 10,000 × {theirs:.3g} s")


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
    hidden_markov_against_refits,
    gallery_against_refits,
    panel_against_refits,
    certify_against_the_lone_search,
    live_round_of_a_scan_model,
]
