"""One study's checked settings, and the work for any range of its runs."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hpregret import checks, devices
from hpregret.core.forecaster import advance_together
from hpregret.engines import Engine, EngineWarning, Exact
from hpregret.families import Law, as_family
from hpregret.families.randomness import run_keys, run_seed
from hpregret.forecasts import Forecast
from hpregret.limits import MAX_RESULT_CELLS, check_size
from hpregret.online.regret import MEANINGS, regret_by_round, spaced_times
from hpregret.online.run import played
from hpregret.online.stream import bound_loss, check_choices
from hpregret.sequences.alignment import aligned
from hpregret.sequences.arrays import in_batches
from hpregret.sequences.clocks import refuse_disorder
from hpregret.sequences.rounds import Encoder, Rounds, encode_covariates
from hpregret.sequences.spaces import Alphabet, shape_of
from hpregret.studies.lanes import lane_count, step_blocks
from hpregret.warning import warn

VARIABLES = tuple(MEANINGS)
_MOST_ROUNDS = 2**31 - 1


@dataclasses.dataclass(eq=False)
class Study:
    family: Any
    horizon: int
    runs: int
    truth: Any
    loss: Any
    engine: Engine | None
    delta: float
    seed: int
    times: Any = None
    covariates: Any = None
    _has_warned: bool = False

    def __post_init__(self) -> None:
        check_choices(self.loss, self.engine, self.seed)
        self.horizon = checks.whole_number("horizon", self.horizon, 1, _MOST_ROUNDS)
        self.runs, self.delta = checks.whole_number("runs", self.runs, 1), checks.fraction("delta", self.delta)
        self.times = _times(self.times, self.horizon)
        size = len(VARIABLES) * self.runs * len(self.times)
        check_size(size, MAX_RESULT_CELLS, "This study's result", "Use fewer runs, or list fewer times.")

        own_truth, family = self.truth is None, as_family(self.family)
        labelled = family.labelled - (frozenset() if own_truth else as_family(self.truth, "truth").covariates)
        if isinstance(self.covariates, Mapping | pd.DataFrame):
            self.covariates = aligned(dict(self.covariates.items()))
            refuse_disorder(self.covariates)
        self.covariates = encode_covariates(self.covariates, self.horizon, labelled)
        self.truth = (family if own_truth else as_family(self.truth, "truth")).bind(self.covariates, self.horizon, None)
        self.family = (
            self.truth if own_truth else family.bind(self.covariates, self.horizon, shape_of(self.truth.space))
        )
        if unused := sorted(self.covariates.keys() - self.family.covariates - self.truth.covariates):
            raise ValueError(f"covariates has {unused}, which neither the family nor the truth takes.")
        self._check_outcomes()
        self.loss = bound_loss(self.loss, self.family.space)

        self.is_exact = type(self.engine or self.family.default_engine) is Exact or isinstance(self.family, Law)
        self._learner = self.family.learner_stepper() if self.is_exact else None
        first_truth = self.truth.truth_stepper(self.seed, range(1))
        if self._learner is not None and first_truth is not None:
            self.block = lane_count(max(self._learner.cells, first_truth.cells), self.runs)
        else:
            self._learner, self.block = None, 1
            self._check_models()

    def _check_outcomes(self) -> None:
        ours, theirs = self.family.space, self.truth.space
        if isinstance(ours, Alphabet) and isinstance(theirs, Alphabet):
            same = ours.agrees_with(theirs)
        else:
            same = type(ours) is type(theirs) and ours.measure == theirs.measure
        if not same:
            raise ValueError(f"truth takes a law or family with the learner's outcomes, {ours}, not {theirs}.")

    def _check_models(self) -> None:
        blank = Encoder(self.truth.space, self.covariates).encode([None] * self.horizon, None, self.covariates)
        Encoder.check_covariates(blank, 0, needed=np.ones(self.horizon, bool))
        for family in dict.fromkeys([self.truth, self.family]):
            family.check(blank, room=self.horizon)
        cells = sum(values.size for values in self.truth.draw(self.seed, 0).parameters.values())
        # Runs that one device takes in a call, where they cannot go side by side in lanes.
        self._batch_size = 64 if devices.is_wide() else int(np.clip(2**18 // max(self.horizon, cells), 1, 16))
        self.is_exact = self.family.forecaster(self.engine, 0, self.horizon).is_exact

    def chunk(self, device_count: int) -> int:
        """Runs that make about a second of work: a whole number of blocks."""
        if self._learner is None:
            return int(np.clip(2**18 // self.horizon, 1, 128)) if self.is_exact else self._batch_size * device_count
        return self.block * device_count * int(np.clip(2**25 // (self.horizon * self.block), 1, 16))

    def compute(self, runs: range, advance: Callable[[int], None]) -> np.ndarray:
        """The `VARIABLES` for runs that begin a block, of shape (4, runs, times). `advance` is told of rounds."""
        if self._learner is None:
            size = self._batch_size * len(devices.local_devices())
            totals = np.concatenate(
                [self._batched(runs[n : n + size], advance) for n in range(0, len(runs), size)], axis=1
            )
        else:
            totals = self._stepped(runs, advance)
        totals[:3] /= self.times
        return totals

    def _stepped(self, runs: range, advance: Callable[[int], None]) -> np.ndarray:
        assert self._learner is not None
        wave, pending = self.block * len(devices.local_devices()), []
        for first in range(runs.start, runs.stop, wave):
            blocks = [range(start, start + self.block) for start in range(first, first + wave, self.block)]
            truths = [self.truth.truth_stepper(self.seed, block) for block in blocks]
            keys = [run_keys(self.seed, block) for block in blocks]
            pending.append(step_blocks(truths, keys, self._learner, self.loss, self.times))
        totals = np.empty((len(VARIABLES), len(pending) * wave, len(self.times)))
        for first, result in zip(range(0, len(runs), wave), pending, strict=True):
            totals[:, first : first + wave] = np.asarray(result).transpose(2, 0, 3, 1).reshape(4, wave, -1)
            advance(min(wave, len(runs) - first) * self.horizon)
        return totals[:, : len(runs)]

    def sequences(self, runs: range) -> tuple[list[Law], list[Rounds]]:
        """The learner never influences a sequence, so it is drawn first."""

        def sample(alike: list[tuple[Law, int]]) -> np.ndarray:
            laws, numbers = zip(*alike, strict=True)
            parameters = [law.parameters for law in laws]
            return laws[0].family.sample_each(parameters, self.seed, numbers, self.horizon, self.covariates)

        laws = self.truth.draw_each(self.seed, runs)
        outcomes = in_batches(list(zip(laws, runs, strict=True)), lambda pair: pair[0].family, sample)
        return laws, [Rounds.single(row, self.covariates) for row in outcomes]

    def engine_seed(self, run: int) -> int:
        return run_seed(self.seed, run, "engine")

    def oracle_seed(self, run: int) -> int:
        """For a true law whose latents are filtered."""
        return run_seed(self.seed, run, "oracle")

    def _batched(self, runs: range, advance: Callable[[int], None]) -> np.ndarray:
        laws, sequences = self.sequences(runs)
        oracles = [
            law.forecaster(None, self.oracle_seed(run), self.horizon) for law, run in zip(laws, runs, strict=True)
        ]
        learners = [self.family.forecaster(self.engine, self.engine_seed(run), self.horizon) for run in runs]
        totals = np.empty((len(VARIABLES), len(runs), len(self.times)))
        so_far = np.zeros((len(VARIABLES), len(runs), 1))
        for number, blocks in enumerate(zip(*(own.in_blocks(learners[0].block) for own in sequences), strict=True)):
            keys, start = [oracle.batch_key for oracle in oracles], number * learners[0].block
            both = zip(keys, advance_together(oracles, blocks), advance_together(learners, blocks), blocks, strict=True)
            steps = np.stack(in_batches(list(both), lambda run: run[0], self._by_round), axis=1)
            running = so_far + np.cumsum(steps, axis=2)
            within = (start < self.times) & (self.times <= start + len(blocks[0]))
            totals[..., within], so_far = running[..., self.times[within] - start - 1], running[..., -1:]
            advance(len(runs) * len(blocks[0]))
        for run, learner in zip(runs, learners, strict=True):
            learner.is_audited &= run == 0
            if not self._has_warned and (problems := learner.health().warnings):
                self._has_warned = True
                warn(f"In run {run}, and perhaps later ones: {' '.join(problems)}", EngineWarning)
        return totals

    def _by_round(self, runs: list[tuple[Hashable, Forecast, Forecast, Rounds]]) -> np.ndarray:
        """The `VARIABLES` in each round, of shape (runs, 4, rounds). The runs' rounds are laid end to end."""
        _, truths, forecasts, blocks = zip(*runs, strict=True)
        truth, forecast = (each[0].joined(each) for each in (truths, forecasts))
        truth.space, outcomes = forecast.space, np.concatenate([block.outcomes for block in blocks])
        ours = played(forecast, self.loss, outcomes)
        steps = regret_by_round(truth, ours, truth.distances_to(forecast), self.loss, outcomes)
        # A round that either side gives no forecast for adds nothing.
        return np.stack(np.split(np.where(truth.made & forecast.made, steps, 0), len(runs), axis=1))


def _times(times: Any, horizon: int) -> np.ndarray:
    if times is None:
        return spaced_times(horizon)
    listed = [checks.whole_number("times", time, 1, horizon) for time in np.ravel(times).tolist()]
    if not listed:
        raise ValueError("times takes at least one round, from 1 to horizon.")
    return np.unique(listed)
