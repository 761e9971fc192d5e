"""One study's checked settings, and the work for any range of its runs."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from hpregret import batching, checks, devices
from hpregret.core.forecaster import final_health, through
from hpregret.core.jobs import run_together
from hpregret.engines import Engine, EngineWarning, Exact
from hpregret.families import Law, as_family
from hpregret.families.randomness import run_keys, run_seed
from hpregret.forecasts import Forecast
from hpregret.limits import MAX_RESULT_CELLS, check_size
from hpregret.losses import Loss
from hpregret.online.regret import MEANINGS, regret_by_round, spaced_times
from hpregret.online.run import played
from hpregret.online.stream import bound_loss, check_choices
from hpregret.sequences.alignment import aligned
from hpregret.sequences.arrays import in_batches
from hpregret.sequences.clocks import refuse_disorder
from hpregret.sequences.rounds import Encoder, Rounds, encode_covariates
from hpregret.sequences.spaces import Alphabet, shape_of
from hpregret.studies.side_by_side import runs_a_batch, totals_of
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
        others = frozenset() if own_truth else as_family(self.truth, "truth").covariates
        labelled = {name: code for name, code in family.labelled.items() if name not in others}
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
        is_on_device = type(self.loss).of_batch is not Loss.of_batch
        self._learner = self.family.exact_predictor() if self.is_exact and is_on_device else None
        first_truth = self.truth.drawn_predictors(self.seed, range(1))
        if self._learner is not None and first_truth is not None:
            arrays = [jax.tree.leaves(x) for x in (self._learner.init(), first_truth)]
            self._cells, self.width = (
                max(sum(map(np.size, own)) for own in arrays),
                4 * self.runs * self.family.space.size,
            )
        else:
            self._learner = None
            self._check_models()

    @property
    def batch(self) -> int:
        """The runs that one device takes in a call."""
        if self._learner is not None:
            return runs_a_batch(max(self._cells, 1), self.runs)
        if not devices.is_wide():
            return int(np.clip(2**18 // max(self.horizon, self._cells), 1, 16))
        # A block of forecasts of numbers holds every particle's distribution.
        cells = max(self.horizon, self._cells, 2**18 if isinstance(self.family.space, Alphabet) else 2**21)
        return batching.batch_size(cells) // len(devices.local_devices())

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
        self._cells = sum(values.size for values in self.truth.draw(self.seed, 0).parameters.values())
        learner = self.family.forecaster(self.engine, 0, self.horizon)
        self.is_exact, self.width = learner.is_exact, self.runs * learner.width(blank[:1])

    def chunk(self, device_count: int) -> int:
        """Runs that make about a second of work: a whole number of batches."""
        if self._learner is None:
            return (
                int(np.clip(2**18 // self.horizon, 1, 128))
                if self.is_exact and not devices.is_wide()
                else self.batch * device_count
            )
        return self.batch * device_count * int(np.clip(2**25 // (self.horizon * self.batch), 1, 16))

    def compute(self, runs: range, advance: Callable[[int], None]) -> np.ndarray:
        """The `VARIABLES` for runs that begin a batch, of shape (4, runs, times). `advance` is told of rounds."""
        if self._learner is None:
            size = self.batch * len(devices.local_devices())
            totals = np.concatenate(
                [self._batched(runs[n : n + size], advance) for n in range(0, len(runs), size)], axis=1
            )
        else:
            totals = self._stepped(runs, advance)
        totals[:3] /= self.times
        return totals

    def _stepped(self, runs: range, advance: Callable[[int], None]) -> np.ndarray:
        assert self._learner is not None
        wave, pending = self.batch * len(devices.local_devices()), []
        for first in range(runs.start, runs.stop, wave):
            blocks = [range(start, start + self.batch) for start in range(first, first + wave, self.batch)]
            truths = [self.truth.drawn_predictors(self.seed, block) for block in blocks]
            keys = [run_keys(self.seed, block) for block in blocks]
            pending.append(totals_of(truths, keys, self._learner, self.loss, self.times))
        totals = np.empty((len(VARIABLES), len(pending) * wave, len(self.times)))
        for first, result in zip(range(0, len(runs), wave), pending, strict=True):
            totals[:, first : first + wave] = np.asarray(result).transpose(2, 0, 3, 1).reshape(4, wave, -1)
            advance(min(wave, len(runs) - first) * self.horizon)
        if np.isnan(totals[1, : len(runs)]).any():
            raise ValueError("The predictor's forecast is NaN in some round, or its chances do not sum to 1.")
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

    @property
    def sampler(self) -> Engine:
        """The engine of a study that is not exact."""
        return self.engine or self.family.default_engine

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
        for start, (blocks, forecasts) in zip(itertools.count(0, learners[0].block), through(learners, sequences)):
            truths = [
                found.forecast for found in run_together([x.job(own) for x, own in zip(oracles, blocks, strict=True)])
            ]
            both = zip((law.family for law in laws), truths, forecasts, blocks, strict=True)
            steps = np.stack(in_batches(list(both), lambda run: run[0], self._by_round), axis=1)
            running = so_far + np.cumsum(steps, axis=2)
            within = (start < self.times) & (self.times <= start + len(blocks[0]))
            totals[..., within], so_far = running[..., self.times[within] - start - 1], running[..., -1:]
            advance(len(runs) * len(blocks[0]))
        for run, learner in zip(runs, learners, strict=True):
            # An audit may take a second engine, so only the first run has one.
            if not self._has_warned and (problems := (learner.health() if run else final_health(learner)).warnings):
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
