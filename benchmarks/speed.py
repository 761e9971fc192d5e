"""Speed against other implementations, as ratios in one run, through the public calls."""

import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hpregret as hp
from benchmarks import baselines
from benchmarks.measuring import COLUMNS, PAPER, Row, data_folder, fastest, process, seconds
from hpregret.files import read_sequence

__all__ = ["COLUMNS", "MEASUREMENTS"]


def _rates(count: float, ours: float, theirs: float, unit: str = "M") -> str:
    scale = count / {"M": 1e6, "k": 1e3}[unit]
    return f"{scale / ours:.3g} against {scale / theirs:.3g} {unit}/s"


def results_of(family: hp.Markov, y: np.ndarray) -> tuple:
    run = hp.predict(family, y)
    return run.probabilities, run.log_scores, run.actions, run.losses


def study_against_c() -> Iterator[Row]:
    for states, order in [(2, 3), (5, 2)]:
        family = hp.Markov(states, order, concentration=1, start=[0] * order)
        study = hp.simulate(family, 10_000, 4000)
        times = study["time"].values
        theirs = baselines.c_study(states, order, 4000, times)[:, :, -1].mean(axis=1)
        np.testing.assert_allclose([study[n][:, -1].mean() for n in ("regret", "tv", "kl", "log_ratio")], theirs, 0.1)
        ours, c = fastest(
            lambda family=family: hp.simulate(family, 10_000, 4000)["regret"].values,
            lambda states=states, order=order, times=times: baselines.c_study(states, order, 4000, times),
            repeats=3,
        )
        name = f"Study of 4,000 × 10,000 rounds, {states} states, order {order}, against C"
        yield Row(name, c / ours, least=0.8, detail=_rates(4e7, ours, c))


def chain_against_c() -> Iterator[Row]:
    y, family = np.random.default_rng(0).integers(4, size=4_000_000), hp.Markov(4, order=5, start=[0] * 5)
    for ours, theirs in zip(results_of(family, y), baselines.c_predict(4, 5, y), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)
    ours, c = fastest(lambda: results_of(hp.Markov(4, order=5), y), lambda: baselines.c_predict(4, 5, y), repeats=15)
    yield Row("`Markov(4, order=5)`, 4 million symbols, against C", c / ours, least=0.5, detail=_rates(len(y), ours, c))


def tree_against_bayesml() -> Iterator[Row]:
    y = np.random.default_rng(0).integers(4, size=300_000)
    (ours,) = fastest(lambda: results_of(hp.ContextTree(4, 10), y), repeats=15)
    theirs = seconds(lambda: baselines.bayesml_forecasts(4, 10, y))
    name = "`ContextTree(4, 10)`, 300,000 symbols, against bayesml"
    yield Row(name, theirs / ours, least=120, detail=_rates(len(y), ours, theirs, "k"))


def learner_against_bayesml() -> Iterator[Row]:
    if (folder := data_folder()) is None:
        return
    y = read_sequence(folder / "sars_cov_2_MN908947.fasta").outcomes.cat.codes.to_numpy(np.int64)

    def live() -> None:
        learner = hp.Learner(hp.ContextTree(4, 10, start=y[:10]))
        for symbol in y[10:].tolist():
            _ = learner.forecast().probabilities
            learner.update(symbol)

    ours, theirs = fastest(live, lambda: baselines.bayesml_forecasts(4, 10, y), repeats=2)
    name = "`Learner`, forecast and update, genome at depth 10, against bayesml"
    yield Row(name, theirs / ours, least=1, detail=_rates(len(y), ours, theirs, "k"))


_FIRST_CALL = """
import time, numpy as np, hpregret as hp
from benchmarks.baselines import paper_model
y, predict = np.array({y}), hp.predict
start = time.perf_counter()
probabilities = predict(paper_model, y).probabilities
print([time.perf_counter() - start, probabilities.tolist()])
"""


def model_against_refits() -> Iterator[Row]:
    exact = hp.replay(PAPER, run=0).learner
    y, rounds = exact.outcomes, range(100, 1000, 200)
    # A new process, so that all of our compilation is counted.
    ours, probabilities = min(process("-c", _FIRST_CALL.format(y=y.tolist())).json() for _ in range(3))
    distances = abs(np.array(probabilities) - exact.probabilities)[:, 0]
    yield Row("A user's model, 1,000 forecasts: mean TV from `Exact`", distances.mean(), "", most=0.003)
    baselines.refit_forecast(y[:50])
    for name, forecast, least in [
        ("a NumPyro refit each round", baselines.refit_forecast, 250),
        ("the paper's Metropolis-Hastings", baselines.metropolis_forecast, -np.inf),
    ]:
        found: list[np.ndarray] = []
        each = np.mean([seconds(lambda t=t, f=forecast, found=found: found.append(f(y[:t]))) for t in rounds])
        distance = abs(np.array(found) - exact.probabilities[rounds])[:, 0].mean()
        detail = f"{ours:.2f} s against 1,000 × {each:.3g} s; TV {distances[rounds].mean():.4f} against {distance:.4f}"
        yield Row(f"The same, compilation included, against {name}", 1000 * each / ours, least=least, detail=detail)


def help_against_import() -> Iterator[Row]:
    commands = [Path(sysconfig.get_path("scripts"), "hpregret"), "--help"], [sys.executable, "-c", "import jax"]
    ours, theirs = fastest(*(lambda c=c: subprocess.run(c, check=True, capture_output=True) for c in commands))
    yield Row(
        "`hpregret --help` against `import jax`", theirs / ours, least=3, detail=f"{ours:.2f} against {theirs:.2f} s"
    )


MEASUREMENTS = [
    study_against_c,
    chain_against_c,
    tree_against_bayesml,
    learner_against_bayesml,
    model_against_refits,
    help_against_import,
]
