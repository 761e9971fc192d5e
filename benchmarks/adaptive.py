"""`adaptive` beside `universal`: on real sequences, on chains that change, and on chains that do not."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import hpregret as hp
from benchmarks.measuring import COLUMNS, Row, data_folder, fastest, peer, process
from hpregret.files import read_sequence

__all__ = ["COLUMNS", "MEASUREMENTS"]

# Each file with its options, and the bits a symbol that `adaptive` may exceed by at most 0.5%.
SEQUENCES = {
    "Seattle, wet or dry": ("seattle-weather.csv", {"column": "precipitation", "edges": [0]}, 0.835),
    "Seattle, five kinds of weather": ("seattle-weather.csv", {"column": "weather"}, 1.339),
    "Alofi": ("alofi_rain.csv", {"column": "rain"}, 1.389),
    "Household power": ("household_power_10weeks.csv", {"column": "active_power", "edges": [0.5, 2]}, 0.654),
    "MSNBC": ("msnbc323.txt", {}, 2.734),
    "SARS-CoV-2": ("sars_cov_2_MN908947.fasta", {}, 1.918),
    "Alice": ("alice29.txt", {}, 2.121),
    "Pewee": ("pewee.txt", {}, 0.391),
    "S&P 500": ("sp500_quantised.txt", {}, 1.166),
    "El Niño": ("el_nino.txt", {}, 0.776),
}


def bits(run: hp.Run) -> float:
    return -run.log_evidence / run.scored.sum() / np.log(2)


def chain(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A first-order chain with a table of rows for each round."""
    y, totals = np.zeros(len(rows), int), rows.cumsum(axis=2)[..., :-1]
    for t, uniform in enumerate(rng.random(len(rows))):
        y[t] = totals[t, y[t - 1]].searchsorted(uniform)
    return y


def real_sequences() -> Iterator[Row]:
    if (folder := data_folder()) is None:
        return
    for name, (path, options, reference) in SEQUENCES.items():
        file = read_sequence(folder / path, **options)
        runs = {}

        def play(family, file=file, runs=runs):
            return lambda: runs.update(
                {family: bits(hp.predict(family(file.states), file.outcomes, groups=file.groups))}
            )

        slow, quick = fastest(play(hp.adaptive), play(hp.universal), repeats=1 if len(file.outcomes) > 10**5 else 3)
        ours, theirs = runs[hp.adaptive], runs[hp.universal]
        detail = f"`universal` {theirs:.3f}, in {quick:.2g} s; {slow / quick:.2g} times that time, of at most 3"
        yield Row(
            name,
            ours,
            " bits",
            most=round(reference * 1.005, 3),
            detail=detail,
            also=ours < theirs and slow <= 3 * quick,
            digits=4,
        )


def text_against_ppmd() -> Iterator[Row]:
    if (folder := data_folder()) is None:
        return
    file = read_sequence(folder / "alice29.txt")
    # PPMd knows which bytes are letters, and does worse on our codes.
    theirs, variant, order = peer("forecasting", "ppmd.py", "".join(file.outcomes))
    ours = bits(hp.predict(hp.adaptive(file.states), file.outcomes))
    detail = f"{ours:.3f} against {theirs:.3f} bits, by variant {variant} at order {order}"
    yield Row("Alice, bits over PPMd's", ours / theirs, most=1, detail=detail, digits=4)


def in_a_new_process() -> Iterator[Row]:
    if (folder := data_folder()) is None:
        return
    for path in ("alice29.txt", "pewee.txt"):
        ours, theirs = (
            process("-m", "hpregret", "predict", folder / path, "--model", x) for x in ("adaptive", "universal")
        )
        detail = f"{ours.seconds:.3g} against {theirs.seconds:.3g} s; {ours.gibibytes:.2f} GiB of at most 2"
        yield Row(
            f"`hpregret predict {path}`, time over `universal`'s",
            ours.seconds / theirs.seconds,
            most=3,
            detail=detail,
            also=ours.gibibytes < 2,
        )


def changing_chains() -> Iterator[Row]:
    for states in (2, 3, 4, 6):
        excess = []
        for seed in range(20):
            rng = np.random.default_rng(seed)
            rows = np.repeat(rng.dirichlet(np.ones(states), (2, states)), 2000, axis=0)
            y = chain(rows, rng)
            truth = np.log(rows[np.arange(len(y)), np.roll(y, 1), y])
            excess.append(
                [(truth - hp.predict(own(states), y).log_scores)[2500:].mean() for own in (hp.adaptive, hp.universal)]
            )
        ours, theirs = np.mean(excess, axis=0)
        yield Row(
            f"From 500 rounds after a change, {states} states",
            ours,
            " nats a round",
            most=0.025,
            detail=f"`universal` {theirs:.3f}",
        )


def steady_chains() -> Iterator[Row]:
    costs = []
    for seed in range(24):
        rng, states = np.random.default_rng(seed), (2, 3, 4, 6)[seed % 4]
        y = chain(np.broadcast_to(rng.dirichlet(np.ones(states), states), (10_000, states, states)), rng)
        labels = {"label": rng.integers((2, 7, 12)[seed % 3], size=len(y))}
        plain, given = (
            hp.predict(hp.adaptive(states), y),
            hp.predict(hp.adaptive(states, given="label"), y, covariates=labels),
        )
        costs.append(
            [
                hp.predict(hp.universal(states), y).log_evidence - plain.log_evidence,
                plain.log_evidence - given.log_evidence,
            ]
        )
    table = pd.DataFrame(
        costs, columns=["Worst cost beside `universal`, with no change", "Worst cost of a useless `given`"]
    )
    for (name, cost), most in zip(table.items(), (8, 5), strict=True):
        yield Row(name, cost.max(), " nats", most=most, detail=f"mean {cost.mean():.2g}")


MEASUREMENTS = [real_sequences, text_against_ppmd, in_a_new_process, changing_chains, steady_chains]
