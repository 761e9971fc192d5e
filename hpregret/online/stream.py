"""The one driver behind `predict` and `Learner`: rounds in, a record of forecasts and losses out."""

import contextlib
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
from hpregret.sequences.spaces import Alphabet, Shape, Space
from hpregret.targets.program import in_one_call
from hpregret.targets.target import live_capacity


def check_choices(loss: Any, engine: Any, seed: Any) -> None:
    if loss is not None:
        checks.instance("loss", loss, Loss, "hp.losses.ZeroOne()")
    if engine is not None:
        checks.instance("engine", engine, Engine, "hp.SMC()")
    checks.whole_number("seed", seed)


def bound_loss(loss: Loss | None, space: Space) -> Loss:
    return (loss or (ZeroOne() if isinstance(space, Alphabet) else Log())).bind(space)


def bound_family(family: BaseFamily, covariates: Arrays, length: int | None, shape: Shape | None) -> BaseFamily:
    family = family.bind(covariates, length, shape)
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
        self.encoder = Encoder(family.space, covariates, family.steps_through_gaps)
        self.loss = bound_loss(loss, self.encoder.space)
        self.rounds, self.record = Tape(), Tape(room=horizon or 0)
        self.latest: Forecast | None = None
        self._forecaster: Forecaster | None = None
        self._checked, self._has_gaps, self._minds_gaps = 0, False, family.steps_through_gaps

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
        self._check(rounds, are_known=True)
        forecaster = self.forecaster
        if self.horizon is not None:
            forecaster.expect(rounds)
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
        kept = prefixed("forecast", forecast.arrays())
        if forecast.latents:
            kept |= prefixed("latents", forecast.latents)
        self.record.append(played(forecast, self.loss, rounds.outcomes) | kept)

    def _check(self, rounds: Rounds, are_known: bool) -> None:
        """A live stream is checked again at its first gap, and each time that it outgrows the length last checked."""
        total, has_gaps = len(self) + len(rounds), are_known and self._minds_gaps and not rounds.seen.all()
        if total <= self._checked and (self._has_gaps or not has_gaps):
            return
        size = total * getattr(self.encoder.space, "size", 1)
        check_size(size, MAX_RESULT_CELLS, "A forecast for each round", "Use fewer states or a shorter sequence.")
        room = 0 if self.horizon else live_capacity(total)
        past = self.rounds.rows() if len(self) else None
        joined = {name: np.concatenate([past[name], new]) if past else new for name, new in rounds.arrays().items()}
        refuse_copies_of_the_outcome(Rounds.from_arrays(joined), self.encoder.space)
        has_gaps |= past is not None and not Rounds.from_arrays(past).seen.all()
        with in_one_call():
            self.family.check(Rounds.from_arrays(joined), room, has_gaps)
        self._checked, self._has_gaps = room or total, has_gaps

    def upcoming(self, group: Any, covariates: Any) -> Upcoming:
        rounds = self.encoder.upcoming(group, covariates, len(self))
        if self.horizon is None:
            self._check(rounds, are_known=False)
        return Upcoming(self.forecaster.peek(rounds), self.loss)

    def run(self, index: pd.Index | None = None) -> Run:
        """The run shares this stream's arrays, so the stream must not be fed again."""
        rounds, record = Rounds.from_arrays(self.rounds.rows()), self.record.rows()
        if self.latest is None:
            # The check also finds how to run the model. One that it refuses can still show its past.
            with contextlib.suppress(ValueError):
                self._check(rounds[:0], are_known=False)
            self.latest = self.forecaster.peek(self.encoder.blank(rounds[-1:]))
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
            self.encoder.components,
        )
