"""Sequences that are chosen to defeat the calibrated intervals and sets."""

from collections.abc import Iterator

import numpy as np

import hpregret as hp
from benchmarks.trials import Tally


def _numbers(rounds: int) -> dict[str, np.ndarray]:
    rng, time = np.random.default_rng(0), np.arange(rounds)
    noise = rng.normal(size=rounds)
    return {
        "noise that stops": noise * (time < 6),
        "noise that keeps growing": np.sign(noise) * 1.07**time,
        "calm and wild spells": noise * np.where(time // 40 % 2, 30, 1),
        "Cauchy steps": np.cumsum(rng.standard_cauchy(rounds)),
        "a square wave with gaps": np.where(time % 17 == 16, np.nan, time // 25 % 2 * 100 + noise),
    }


def _symbols(rounds: int) -> dict[str, np.ndarray]:
    time = np.arange(rounds)
    return {
        "always the likeliest": 0 * time,
        "always the least likely": 0 * time + 3,
        "each of those for a spell": time // 40 % 2 * 3,
        "all in turn": time % 4,
    }


ADVERSARIES = {
    "numbers": (hp.Autoregression(0), _numbers),
    "symbols": (hp.Markov(4, order=0).at(rows=[[0.93, 0.04, 0.02, 0.01]]), _symbols),
}


def worst_share_of_bound(kind: str, step: int, rounds: int, level: float = 0.9) -> dict[str, float]:
    """For each sequence: how far the calibrated coverage ends from the level, over the bound on that."""
    family, sequences = ADVERSARIES[kind]
    rows = {
        name: hp.backtest(family, y, step, level=level).summary().loc[step] for name, y in sequences(rounds).items()
    }
    return {name: abs(row["calibrated_coverage"] - level) / row["coverage_bound"] for name, row in rows.items()}


def calibrated_coverage() -> Iterator[Tally]:
    for kind in ADVERSARIES:
        for step in (1, 12):
            settings = [(rounds, level) for rounds in (400, 2000) for level in (0.5, 0.9, 0.99)]
            shares = [
                (share, name) for own in settings for name, share in worst_share_of_bound(kind, step, *own).items()
            ]
            failures, (worst, name) = sum(share > 1 for share, _ in shares), max(shares)
            tally = Tally(f"Coverage bound, {kind}, step {step}", name, 0, failures, len(shares), 1 / worst)
            tally.passed &= worst >= 0.5
            yield tally
