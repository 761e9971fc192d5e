"""How time and memory grow."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import hpregret as hp
from benchmarks.baselines import paper_model
from benchmarks.measuring import COLUMNS, PAPER, Row, fastest, process
from benchmarks.speed import results_of

__all__ = ["COLUMNS", "MEASUREMENTS"]


def _growth(name: str, small: Callable, large: Callable, most: float, repeats: int = 3) -> Row:
    before, after = fastest(small, large, repeats=repeats)
    return Row(name, after / before, most=most, detail=f"{after:.3g} against {before:.3g} s")


def time_with_order() -> Iterator[Row]:
    y = np.random.default_rng(0).integers(4, size=4_000_000)
    low, high = (lambda order=order: results_of(hp.Markov(4, order), y) for order in (2, 8))
    yield _growth("Time at order 8 over order 2, 4 million symbols", low, high, most=2, repeats=15)


def time_with_length() -> Iterator[Row]:
    y = np.random.default_rng(0).integers(4, size=10_000_000)
    for name, family in [("Markov(4, 8)", hp.Markov(4, 8)), ("universal(4)", hp.universal(4))]:
        short, long = (lambda part=part, family=family: results_of(family, part) for part in (y[:1_000_000], y))
        yield _growth(f"Time for 10 million symbols over 1 million, `{name}`", short, long, most=20, repeats=1)


def time_of_a_model_with_length() -> Iterator[Row]:
    y = hp.replay(PAPER, run=0, horizon=10_000).learner.outcomes
    short, long = (lambda part=part: hp.predict(paper_model, part) for part in (y[:1000], y))
    yield _growth("Time for 10,000 rounds over 1,000, a user's model, compiled", short, long, most=20, repeats=1)


def time_of_a_live_round() -> Iterator[Row]:
    rng = np.random.default_rng(0)

    def aged(rounds: int) -> Callable[[], None]:
        learner = hp.Learner(hp.ContextTree(4, 10))
        learner.extend(rng.integers(4, size=rounds))

        def play() -> None:
            for symbol in rng.integers(4, size=200).tolist():
                learner.forecast()
                learner.update(symbol)

        return play

    yield _growth("A `Learner`'s round after a million over after a thousand", aged(1000), aged(10**6), 1.25, repeats=9)


def memory_of_studies() -> Iterator[Row]:
    short, long = (process("-m", "hpregret", "simulate", "--horizon", horizon) for horizon in (1000, 100_000))
    detail = f"{long.gibibytes:.2f} against {short.gibibytes:.2f} GiB"
    yield Row(
        "A study's memory at T = 100,000 over T = 1,000", long.gibibytes / short.gibibytes, most=1.25, detail=detail
    )

    million = process("-m", "hpregret", "simulate", "--runs", 10**6, "--json")
    yield Row("A million runs at T = 1,000", million.gibibytes, " GiB", most=4, detail=f"{million.seconds:.0f} s")
    for tail in million.json()["by_delta"]:
        envelopes = ", ".join(f"`{name}` {value:.3g}" for name, value in tail.items() if name.startswith("tail"))
        yield Row(f"Its realised quantile at δ = {tail['delta']:g}", tail["quantile"], "", detail=envelopes)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "grid.toml").write_text("runs = 1_000_000")
        swept = process("-m", "hpregret", "sweep", Path(folder, "grid.toml"), "--out", Path(folder, "out"))
    yield Row("The same as a sweep, written to disk", swept.gibibytes, " GiB", most=4, detail=f"{swept.seconds:.0f} s")


MEASUREMENTS = [time_with_order, time_with_length, time_of_a_model_with_length, time_of_a_live_round, memory_of_studies]
