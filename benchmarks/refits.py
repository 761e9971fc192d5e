"""Whole runs beside loops that fit the past afresh at every round, and whether those loops are as accurate."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist

import hpregret as hp
from benchmarks import loops
from benchmarks.baselines import paper_model
from benchmarks.latents import returns
from benchmarks.measuring import COLUMNS, PAPER, Row, afresh, cold_and_warm
from benchmarks.trials import small_engines
from models import garch, seasonal_smoothing, stochastic_volatility

__all__ = ["COLUMNS", "MEASUREMENTS"]

STICKY = {"initial": [0.5, 0.5], "transitions": [[0.95, 0.05], [0.1, 0.9]], "emissions": [[0.85, 0.15], [0.2, 0.8]]}
# Our error varies by a third from seed to seed, since one set of particles serves many rounds.
_SEEDS = 8
Data = dict[str, np.ndarray]
_KEEPING = """
import jax
jax.config.update("jax_compilation_cache_dir", {!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
"""


def pooled(y, series):
    centre, spread = numpyro.sample("centre", dist.Normal(0, 1)), numpyro.sample("spread", dist.HalfNormal(1))
    offsets = numpyro.sample("offsets", dist.Normal(0, 1).expand([50]).to_event(1))
    numpyro.sample(
        "y", dist.Normal(centre + spread * offsets[series], numpyro.sample("noise", dist.HalfNormal(1))), obs=y
    )


def pooled_data() -> Data:
    rng, series = np.random.default_rng(0), np.tile(np.arange(50), 200)
    return {"y": rng.normal(rng.normal(0.5, 0.7, 50)[series], 1), "series": series}


def _drawn(model: Callable) -> Data:
    return {"y": hp.Family(model).bind({}, 500).draw(0, 1).sample(0, 0, 500, {})}


@dataclass
class Case:
    name: str
    family: Any
    data: Callable[[], Data]
    # NUTS's model, warm-up steps and draws. `accuracy` checks that these are no heavier than they need be.
    model: Callable
    warmup: int
    draws: int
    dense: bool = False
    least_cold: float = -math.inf
    # The floor in a new process that finds its compilations kept, if that is measured.
    least_kept: float | None = None
    reference_chains: int = 1

    def ours(self, y: np.ndarray, seed: int = 0, **covariates: np.ndarray) -> np.ndarray:
        with small_engines():
            return hp.predict(self.family, y, covariates=covariates or None, seed=seed).log_scores

    def nuts(self, **data: np.ndarray) -> loops.Loop:
        return loops.nuts(self.model, tuple(data.values()), self.warmup, self.draws, self.dense)

    def reference(self, rounds: list[int], **data: np.ndarray) -> np.ndarray:
        settings = self.model, tuple(data.values()), 300, max(8 * self.draws, 4000), self.dense
        chains = (loops.nuts(*settings, seed=1 + chain) for chain in range(self.reference_chains))
        return np.median([[*map(chain, rounds)] for chain in chains], axis=0)


CASES = {
    "paper": Case(
        "A user's model, 1,000 forecasts",
        paper_model,
        lambda: {"y": hp.replay(PAPER, run=0).learner.outcomes},
        paper_model,
        warmup=150,
        draws=500,
        least_cold=12,
        least_kept=20,
    ),
    "hidden": Case(
        "`HiddenMarkov(2, 2)`, 1,000 rounds",
        hp.HiddenMarkov(2, 2),
        lambda: {"y": hp.HiddenMarkov(2, 2).at(**STICKY).sample(0, 0, 1000, {})},
        loops.hidden_markov,
        warmup=100,
        draws=600,
    ),
    "smoothing": Case(
        "`models.seasonal_smoothing`, 500 rounds",
        seasonal_smoothing.model,
        lambda: _drawn(seasonal_smoothing.model),
        seasonal_smoothing.model,
        warmup=150,
        draws=1000,
        dense=True,
    ),
    "garch": Case(
        "`models.garch`, 500 rounds", garch.model, lambda: _drawn(garch.model), garch.model, warmup=100, draws=800
    ),
    "volatility": Case(
        "Stochastic volatility, 500 rounds",
        stochastic_volatility.model,
        lambda: {"y": returns(500)},
        loops.uncentred_volatility,
        warmup=100,
        draws=1000,
        least_cold=100,
    ),
    "panel": Case(
        "50 pooled series of 200 rounds",
        hp.Family(pooled, memory=0),
        pooled_data,
        loops.centred_panel,
        warmup=100,
        draws=200,
        # About one chain in twenty goes astray here, so the reference is a median.
        reference_chains=3,
    ),
}


def _spread(rounds: int, count: int) -> list[int]:
    return [(2 * index + 1) * rounds // (2 * count) for index in range(count)]


def timed(name: str, repeats: int = 1, metropolis: bool = False) -> Iterator[Row]:
    """A loop is timed at ten rounds and scaled up. Cold, it also pays once for compiling."""
    case, data = CASES[name], CASES[name].data()
    rounds, others = len(data["y"]), [("a NumPyro refit each round", "case.nuts(**data)", case.least_cold)]
    if metropolis:
        others.append(("the paper's Metropolis-Hastings in C", "loops.metropolis(**data)", -math.inf))
    with tempfile.TemporaryDirectory() as folder:
        # Drawing the data in the timed process would warm it up.
        np.savez(path := Path(folder, "data.npz"), **data)
        before = "from benchmarks.refits import CASES, loops\n"
        before += f"case, data = CASES[{name!r}], dict(np.load({str(path)!r}))\n"

        def best(work: str, more: str, calls: int) -> np.ndarray:
            return np.min([afresh(work, before + more, calls) for _ in range(repeats)], axis=0)

        ours, chosen = best("case.ours(**data)", "", 2), _spread(rounds, 10)
        for against, loop, least in others:
            first, *later = best("loop(next(at))", f"loop, at = {loop}, iter({chosen[:1] + chosen})", 1 + len(chosen))
            warm = rounds * np.mean(later, axis=0)
            theirs = first - later[0] + warm, warm
            yield from cold_and_warm(f"{case.name}, against {against}", ours, theirs, (least, -math.inf))
            if case.least_kept and least == case.least_cold:
                keeping = _KEEPING.format(str(Path(folder, "compilations")))
                afresh("case.ours(**data)", before + keeping, 1)
                kept = best("case.ours(**data)", keeping, 1)[0]
                label = f"{case.name}, with kept compilations, against {against}"
                yield next(cold_and_warm(label, [kept], theirs[:1], [case.least_kept]))


def times() -> Iterator[Row]:
    for name in CASES:
        # The paper's model is in the first table.
        if name != "paper":
            yield from timed(name)


def accuracy() -> Iterator[Row]:
    """Errors in the log score. A loop that is much more accurate than we are has been given needless work."""
    for name, case in CASES.items():
        data = case.data()
        chosen, others = _spread(len(data["y"]), 100 if name == "paper" else 20), {case.name: case.nuts(**data)}
        if name == "paper":
            others["The same, by Metropolis-Hastings"] = loops.metropolis(**data)
            reference = hp.predict(PAPER, **data).log_scores[chosen]
        else:
            reference = case.reference(chosen, **data)
        ours = np.mean([abs(case.ours(seed=seed, **data)[chosen] - reference) for seed in range(_SEEDS)])
        for label, loop in others.items():
            theirs = abs([*map(loop, chosen)] - reference).mean()
            detail = f"{theirs:.4f} against {ours:.4f} nats"
            yield Row(f"{label}: the loop's error over ours", theirs / ours, least=0.8, detail=detail)


MEASUREMENTS = [times, accuracy]
