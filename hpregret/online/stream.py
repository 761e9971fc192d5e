"""The one driver behind `predict` and `Learner`: rounds in, a record of forecasts and losses out."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from hpregret import checks, devices
from hpregret.engines import Engine, EngineWarning, Forecaster
from hpregret.families import BaseFamily
from hpregret.forecasts import Forecast
from hpregret.limits import MAX_RESULT_CELLS, check_size
from hpregret.losses import Log, Loss, ZeroOne
from hpregret.online.run import Run, played
from hpregret.online.upcoming import Upcoming
from hpregret.progress import progress
from hpregret.sequences.arrays import Arrays, Tape, prefixed, under
from hpregret.sequences.rounds import Encoder, Rounds, refuse_copies_of_the_outcome
from hpregret.sequences.spaces import Alphabet, Space
from hpregret.targets.program import in_one_call
from hpregret.targets.target import live_capacity

_ONE_OUTCOME = np.ones(1, bool)


def check_choices(loss: Any, engine: Any, seed: Any) -> None:
    if loss is not None:
        checks.instance("loss", loss, Loss, "hp.losses.ZeroOne()")
    if engine is not None:
        checks.instance("engine", engine, Engine, "hp.SMC()")
    checks.whole_number("seed", seed)


def bound_loss(loss: Loss | None, space: Space) -> Loss:
    return (loss or (ZeroOne() if isinstance(space, Alphabet) else Log())).bind(space)


def bound_family(family: BaseFamily, covariates: Arrays, length: int | None) -> BaseFamily:
    family = family.bind(covariates, length)
    if unused := sorted(covariates.keys() - family.covariates):
        raise ValueError(f"covariates has {unused}, which the model does not take.")
    return family


def warn_of_health(forecaster: Forecaster) -> None:
    for warning in forecaster.health().warnings:
        warnings.warn(warning, EngineWarning, stacklevel=3)


class Stream:
    """A bound family with all that it has been fed. If feeding fails, the stream is as it was before."""

    def __init__(
        self,
        family: BaseFamily,
        loss: Loss | None,
        engine: Engine | None,
        seed: int,
        covariates: Arrays,
        horizon: int | None = None,
    ) -> None:
        self.family, self.engine, self.seed, self.horizon = family, engine, seed, horizon
        self.encoder = Encoder(family.space, covariates)
        self.loss = bound_loss(loss, self.encoder.space)
        self.rounds, self.record = Tape(), Tape(room=horizon or 0)
        self.latest: Forecast | None = None
        self._forecaster: Forecaster | None = None
        self._checked = 0

    def __len__(self) -> int:
        return self.record.length

    @property
    def forecaster(self) -> Forecaster:
        """Made on first use. After a failure it is made again, and shown the rounds that stand."""
        if self._forecaster is None:
            forecaster = self.family.forecaster(self.engine, self.seed, self.horizon)
            for block in Rounds.from_arrays(self.rounds.rows()).in_blocks(forecaster.block) if len(self) else ():
                forecaster.advance(block)
            self._forecaster = forecaster
        return self._forecaster

    def feed(self, rounds: Rounds) -> None:
        before = len(self)
        self.family.admit(rounds.groups, rounds.observed, before)
        self._check(rounds)
        forecaster = self.forecaster
        try:
            if before:
                self.rounds.append(rounds.arrays())
            else:
                self.rounds = Tape(rounds.arrays())
            if len(rounds) <= forecaster.block:
                self._keep(forecaster.advance(rounds), rounds)
            else:
                self._feed_in_blocks(forecaster, rounds)
        except BaseException:
            self.rounds.length = self.record.length = before
            self._forecaster = None
            raise

    def _feed_in_blocks(self, forecaster: Forecaster, rounds: Rounds) -> None:
        """A second thread scores and stores each block while the next one is forecast."""
        keep, keeping = devices.on_this_device(self._keep), None
        with progress("Predicting", len(rounds)) as advance, ThreadPoolExecutor(1) as keeper:
            for block in rounds.in_blocks(forecaster.block):
                forecast = forecaster.advance(block)
                if keeping is not None:
                    keeping.result()
                keeping = keeper.submit(keep, forecast, block)
                advance(len(block))
        assert keeping is not None
        keeping.result()

    def _keep(self, forecast: Forecast, rounds: Rounds) -> None:
        self.latest = forecast
        self.record.append(played(forecast, self.loss, rounds.outcomes) | prefixed("forecast", forecast.arrays()))

    @in_one_call()
    def _check(self, rounds: Rounds) -> None:
        """A live stream is checked again each time that it outgrows the length last checked."""
        total = len(self) + len(rounds)
        if total <= self._checked:
            return
        size = total * getattr(self.encoder.space, "size", 1)
        check_size(size, MAX_RESULT_CELLS, "A forecast for each round", "Use fewer states or a shorter sequence.")
        room = 0 if self.horizon else live_capacity(total)
        past = self.rounds.rows() if len(self) else None
        joined = {name: np.concatenate([past[name], new]) if past else new for name, new in rounds.arrays().items()}
        refuse_copies_of_the_outcome(Rounds.from_arrays(joined), self.encoder.space)
        self.family.check(Rounds.from_arrays(joined), room)
        self._checked = room or total

    def upcoming(self, group: Any, covariates: Any) -> Upcoming:
        rounds = self.encoder.upcoming(group, covariates, len(self))
        self.family.admit(rounds.groups, _ONE_OUTCOME, len(self))
        if self.horizon is None:
            self._check(rounds)
        return Upcoming(self.forecaster.peek(rounds), self.loss)

    def run(self, index: pd.Index | None = None) -> Run:
        """The run shares this stream's arrays, so the stream must not be fed again."""
        rounds, record = Rounds.from_arrays(self.rounds.rows()), self.record.rows()
        if self.latest is None:
            self.latest = self.forecaster.peek(rounds[-1:])
        return Run(
            rounds,
            self.latest.with_arrays(under("forecast", record)),
            self.loss,
            record,
            tuple(self.encoder.groups),
            pd.RangeIndex(len(rounds)) if index is None else index,
            devices.device_name(),
            self.family,
            self.forecaster,
            self.upcoming,
        )
