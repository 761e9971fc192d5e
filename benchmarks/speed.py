"""Speed against other implementations, as ratios in one run, through the public calls."""

import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hpregret as hp
from benchmarks import baselines, refits
from benchmarks.measuring import COLUMNS, PAPER, Row, afresh, data_folder, fastest, figure, seconds
from hpregret.files import read_sequence

__all__ = ["COLUMNS", "MEASUREMENTS"]

_SYMBOLS = "np.random.default_rng(0).integers(4, size={})"


def _rates(count: float, ours: float, theirs: float, unit: str = "M") -> str:
    scale = count / {"M": 1e6, "k": 1e3}[unit]
    return f"{figure(scale / ours)} against {figure(scale / theirs)} {unit}/s"


def _cold(name: str, ours: str, theirs: str, y: str = "None") -> Row:
    """Each side's first call in a new process, so that we pay for XLA and the C loops for `cc`."""
    before = f"from benchmarks.speed import baselines, results_of\ny = {y}"
    own, other = (afresh(work, before, calls=1)[0, 1] for work in (ours, theirs))
    return Row(f"{name}, cold", other / own, detail=f"{own:.3g} against {other:.3g} s")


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
        work = f"hp.simulate(hp.Markov({states}, {order}, concentration=1, start={[0] * order}), 10_000, 4000)"
        yield _cold(name, work, f"baselines.c_study({states}, {order}, 4000, np.array({times.tolist()}))")
        yield Row(f"{name}, warm", c / ours, least=0.8, detail=_rates(4e7, ours, c))


def chain_against_c() -> Iterator[Row]:
    y, family = np.random.default_rng(0).integers(4, size=4_000_000), hp.Markov(4, order=5, start=[0] * 5)
    for ours, theirs in zip(results_of(family, y), baselines.c_predict(4, 5, y), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)
    ours, c = fastest(lambda: results_of(hp.Markov(4, order=5), y), lambda: baselines.c_predict(4, 5, y), repeats=15)
    name, symbols = "`Markov(4, order=5)`, 4 million symbols, against C", _SYMBOLS.format(len(y))
    yield _cold(name, "results_of(hp.Markov(4, order=5), y)", "baselines.c_predict(4, 5, y)", symbols)
    yield Row(f"{name}, warm", c / ours, least=0.5, detail=_rates(len(y), ours, c))


def tree_against_c_and_bayesml() -> Iterator[Row]:
    y = np.random.default_rng(0).integers(4, size=300_000)
    found = baselines.c_tree(4, 10, y)
    np.testing.assert_allclose(results_of(hp.ContextTree(4, 10, start=y[:10]), y[10:])[0], found[0], rtol=1e-9)
    ours, c = fastest(lambda: results_of(hp.ContextTree(4, 10), y), lambda: baselines.c_tree(4, 10, y), repeats=15)
    name, symbols = "`ContextTree(4, 10)`, 300,000 symbols, against", _SYMBOLS.format(len(y))
    work = "results_of(hp.ContextTree(4, 10), y)"
    yield _cold(f"{name} C", work, "baselines.c_tree(4, 10, y)", symbols)
    yield Row(f"{name} C, warm", c / ours, detail=_rates(len(y), ours, c))
    yield _cold(f"{name} bayesml", work, "baselines.bayesml_forecasts(4, 10, y)", symbols)
    theirs = seconds(lambda: baselines.bayesml_forecasts(4, 10, y))
    yield Row(f"{name} bayesml, warm", theirs / ours, least=120, detail=_rates(len(y), ours, theirs, "k"))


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
    name = "`Learner`, forecast and update, genome at depth 10, against bayesml, warm"
    yield Row(name, theirs / ours, least=1, detail=_rates(len(y), ours, theirs, "k"))


def model_against_refits() -> Iterator[Row]:
    exact = hp.replay(PAPER, run=0).learner
    distances = abs(hp.predict(baselines.paper_model, exact.outcomes).probabilities - exact.probabilities)[:, 0]
    yield Row("A user's model, 1,000 forecasts: mean TV from `Exact`", distances.mean(), "", most=0.003)
    yield from refits.timed("paper", repeats=2, metropolis=True)


def help_against_import() -> Iterator[Row]:
    commands = [Path(sysconfig.get_path("scripts"), "hpregret"), "--help"], [sys.executable, "-c", "import jax"]
    ours, theirs = fastest(*(lambda c=c: subprocess.run(c, check=True, capture_output=True) for c in commands))
    yield Row(
        "`hpregret --help` against `import jax`, both cold",
        theirs / ours,
        least=3,
        detail=f"{ours:.2f} against {theirs:.2f} s",
    )


MEASUREMENTS = [
    study_against_c,
    chain_against_c,
    tree_against_c_and_bayesml,
    learner_against_bayesml,
    model_against_refits,
    help_against_import,
]
