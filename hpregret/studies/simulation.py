"""Simulating a learner against known truths."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hpregret import checks, devices
from hpregret.adapter.program import in_one_call
from hpregret.display import Displayed
from hpregret.engines import Engine
from hpregret.families import BaseFamily, Law
from hpregret.families.user import Model
from hpregret.losses import Loss
from hpregret.online import Run, predict
from hpregret.progress import progress
from hpregret.sequences.inputs import Covariates
from hpregret.studies.dataset import as_dataset
from hpregret.studies.study import VARIABLES, Study

if TYPE_CHECKING:
    import xarray as xr


@in_one_call()
def simulate(
    family: Model,
    horizon: int = 1000,
    runs: int = 4000,
    truth: Model | None = None,
    loss: Loss | None = None,
    engine: Engine | None = None,
    delta: float = 0.05,
    seed: int = 0,
    *,
    times: Any = None,
    covariates: Covariates | None = None,
) -> "xr.Dataset":
    """Run the learner on sequences drawn from a known truth, and set its realised regret beside the envelopes.

    Over `run` and `time` the result holds `regret` (Δ_t / t), `tv`, `kl` and `log_ratio`; over `bound` and `time`,
    `envelope`. Run i depends on `seed` and i alone.

    Args:
        family: A family such as `Markov(2)`, a law, or a NumPyro function.
        horizon: T, the number of rounds.
        runs: How many sequences to draw.
        truth: A law, or a family from whose prior each run draws one. By default it is `family`.
        loss: One of `hp.losses`. The default is `ZeroOne` for symbols, and `Log` for numbers.
        engine: By default `Exact` for a closed form, `NaturalGradient` for a large model, and otherwise `SMC`.
        delta: δ, the chance that the guarantee may fail.
        seed: Decides every random draw.
        times: The rounds to keep. By default there are about a hundred, log-spaced.
        covariates: Maps the model's other argument names to arrays with a row a round.

    >>> import hpregret as hp
    >>> study = hp.simulate(hp.Markov(2), horizon=100, runs=500)
    >>> float(hp.summarise(study).loc["tail_redundancy", "exceeded"])
    0.0
    """
    return run_study(Study(family, horizon, runs, truth, loss, engine, delta, seed, times, covariates))


def run_study(study: Study) -> "xr.Dataset":
    results = np.empty((len(VARIABLES), study.runs, len(study.times)))
    with devices.suited_to(study.width), progress("Simulating", study.runs * study.horizon) as advance:
        size = study.chunk(len(devices.local_devices()))
        for start in range(0, study.runs, size):
            results[:, start : start + size] = study.compute(range(study.runs)[start : start + size], advance)
        return as_dataset(study, results)


@dataclass(repr=False, eq=False)
class Replay(Displayed):
    """One run of a study in full: its true law, and the learner's and the oracle's runs on its sequence."""

    truth: Law
    learner: Run
    oracle: Run

    @property
    def regret(self) -> np.ndarray:
        """(T,) Δ_t / t."""
        return np.nancumsum(self.learner.losses - self.oracle.losses) / np.arange(1, len(self.learner) + 1)

    def _facts(self) -> Mapping[str, Any]:
        return {"rounds": len(self.learner), "regret a round": float(self.regret[-1])} | self.truth.parameters


@in_one_call()
def replay(
    family: Model,
    run: int,
    horizon: int = 1000,
    truth: Model | None = None,
    loss: Loss | None = None,
    engine: Engine | None = None,
    seed: int = 0,
    *,
    covariates: Covariates | None = None,
) -> Replay:
    """One run, in full, of the study that `simulate` makes from the same arguments.

    Args:
        family: A family such as `Markov(2)`, a law, or a NumPyro function.
        run: Its number, from 0.
        horizon: T, the number of rounds.
        truth: A law, or a family from whose prior each run draws one. By default it is `family`.
        loss: One of `hp.losses`. The default is `ZeroOne` for symbols, and `Log` for numbers.
        engine: By default `Exact` for a closed form, `NaturalGradient` for a large model, and otherwise `SMC`.
        seed: Decides every random draw.
        covariates: Maps the model's other argument names to arrays with a row a round.

    >>> import hpregret as hp
    >>> hp.replay(hp.Markov(2), run=3, horizon=100).truth.parameters["rows"].shape
    (2, 2)
    """
    study = Study(family, horizon, 1, truth, loss, engine, 0.5, seed, None, covariates)
    (law,), (rounds,) = study.sequences(range(checks.whole_number("run", run), run + 1))

    def follow(family: BaseFamily, engine: Engine | None, seed: int) -> Run:
        inputs = {name: study.covariates[name] for name in family.covariates}
        y = family.space.decode(rounds.outcomes)
        return predict(family, y, loss, engine, covariates=inputs, seed=seed)

    return Replay(law, follow(study.family, engine, study.engine_seed(run)), follow(law, None, study.oracle_seed(run)))
