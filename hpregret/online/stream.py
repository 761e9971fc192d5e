"""The one driver behind `predict` and `Learner`: rounds in, a record of forecasts and losses out."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from hpregret import checks, devices
from hpregret.adapter.layouts import StaleStateError
from hpregret.adapter.program import in_one_call
from hpregret.core.health import Alarm
from hpregret.engines import Engine, EngineWarning, Forecaster, Health
from hpregret.families import BaseFamily
from hpregret.forecasts import Forecast
from hpregret.grouping import NONE
from hpregret.limits import MAX_PATH_CELLS, MAX_RESULT_CELLS, MAX_STEPS, check_size
from hpregret.losses import Log, Loss, ZeroOne
from hpregret.online.ahead import Ahead
from hpregret.online.calibration import Calibration
from hpregret.online.conformal import Current
from hpregret.online.run import Run, played
from hpregret.online.upcoming import Upcoming
from hpregret.progress import progress
from hpregret.sequences.arrays import Arrays, Tape, capacity_for, live_capacity, prefixed, under
from hpregret.sequences.futures import Futures
from hpregret.sequences.inputs import Covariates, Label
from hpregret.sequences.leaks import refuse_copies_of_the_outcome
from hpregret.sequences.rounds import Encoder, Rounds
from hpregret.sequences.spaces import Alphabet, Shape, Space, shape_of
from hpregret.warning import warn

LOST_PATHS = "too many of their paths overflow, or give the model's distribution values outside its constraints"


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


def warn_of_health(forecaster: Forecaster) -> Health:
    health = forecaster.health()
    for warning in health.warnings:
        warn(warning, EngineWarning)
    return health


@contextlib.contextmanager
def gaps_explained(rounds: Rounds) -> Iterator[None]:
    """The user gave no row for a gap, and may not know why a round is said to be missing."""
    try:
        yield
    except ValueError as error:
        if (gaps := len(rounds) - len(rounds.given)) and "missing" in str(error):
            error.args = (
                f"{error} The times skip {gaps:,} step{'s' * (gaps > 1)}, and each is a missing round."
                " If the rows follow one another, as trading days do, give consecutive=True.",
            )
        raise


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
        self.encoder = Encoder(family.space, covariates, family.steps_through_gaps, family.labelled)
        self.loss = bound_loss(loss, self.encoder.space)
        self.rounds, self.record = Tape(), Tape(room=horizon or 0)
        self.latest: Forecast | None = None
        self.calibration, self.alarm = Calibration(), Alarm()
        self._forecaster: Forecaster | None = None
        self._checked, self._has_gaps, self._minds_gaps = 0, False, family.steps_through_gaps

    def __len__(self) -> int:
        return self.record.length

    @property
    def forecaster(self) -> Forecaster:
        """Made on first use. After a failure it is made again, and shown the rounds that stand."""
        if self._forecaster is None:
            forecaster = self.afresh()
            for block in self.played().in_blocks(forecaster.block) if len(self) else ():
                forecaster.play(block)
            self._forecaster = forecaster
        return self._forecaster

    def restore(self, rounds: Arrays, record: Arrays, state: Arrays) -> None:
        forecaster, self.rounds, self.record = self.forecaster, Tape(rounds), Tape(record)
        try:
            forecaster.restore(state)
        except StaleStateError:
            self._forecaster = None
            self.check(self.played()[:0], are_known=False)

    def afresh(self) -> Forecaster:
        return self.family.forecaster(self.engine, self.seed, self.horizon)

    def begun_again(self, count: int) -> "Stream":
        """Another stream, which has had only the first few rounds and keeps their forecasts."""
        other = copy.copy(self)
        other.rounds, other.record = (Tape(copy.deepcopy(own.rows(0, count))) for own in (self.rounds, self.record))
        other.calibration, other._forecaster, other._checked = Calibration(), None, 0
        return other

    def feed(self, rounds: Rounds) -> None:
        """The rounds end with a whole cross-section."""
        if rounds.is_gap is None:
            return self._feed(rounds)
        with gaps_explained(rounds):
            self._feed(rounds)

    def _feed(self, rounds: Rounds) -> None:
        before = len(self)
        self.check(rounds, are_known=True)
        forecaster = self.forecaster
        if self.horizon is not None:
            forecaster.expect(rounds)
        try:
            if before:
                self.rounds.append(rounds.arrays())
            else:
                self.rounds = Tape(rounds.arrays())
            if len(rounds) <= forecaster.block:
                self._keep(forecaster.play(rounds), rounds)
                self.alarm.sound(forecaster.health_so_far())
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
                forecast = forecaster.play(block)
                self.alarm.sound(forecaster.health_so_far())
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

    def check(self, rounds: Rounds, are_known: bool) -> None:
        """A live stream is checked again at its first gap, and each time that it outgrows the length last checked."""
        total, has_gaps = len(self) + len(rounds), are_known and self._minds_gaps and not rounds.seen.all()
        if total <= self._checked and (self._has_gaps or not has_gaps):
            return
        size = total * getattr(self.encoder.space, "size", 1)
        check_size(size, MAX_RESULT_CELLS, "A forecast for each round", "Use fewer states or a shorter sequence.")
        room = live_capacity(total) if self.horizon is None else 0 if are_known else capacity_for(total)
        whole = Rounds.joined([self.played(), rounds] if len(self) else [rounds])
        refuse_copies_of_the_outcome(whole, self.encoder.space)
        has_gaps |= not whole.seen[: len(self)].all()
        with in_one_call():
            self.family.check(whole, room, has_gaps)
        self._checked, self._has_gaps = room or total, has_gaps

    def upcoming(self, group: Label, covariates: Covariates | None) -> Upcoming:
        rounds = self.encoder.upcoming(group, covariates, len(self))
        if self.horizon is None:
            self.check(rounds, are_known=False)
        thresholds = functools.partial(self._thresholds, len(self), rounds.groups, 1)
        return Upcoming(self.forecaster.peek(rounds), self.loss, thresholds)

    @in_one_call()
    def ahead(self, steps: int, group: Label, covariates: Covariates | None, draws: int, seed: int) -> Ahead:
        steps, draws = checks.whole_number("steps", steps, 1, MAX_STEPS), checks.whole_number("draws", draws, 1)
        coming, seed = self.encoder.coming(group, covariates, steps, len(self)), checks.whole_number("seed", seed)
        check_size(steps * draws * coming.outcomes[0].size, MAX_PATH_CELLS, "The paths", "Use fewer steps or draws.")
        self.check(coming, are_known=False)
        past, first = self.played() if len(self) else coming[:0], self.forecaster.peek(coming[:1])
        own, previous = np.append(NONE, np.flatnonzero(past.groups == coming.groups[0])), np.full(len(past), NONE)
        previous[own[1:]], where = own[:-1], (np.array([len(past)]), own[-1:], coming.groups[:1])
        inputs = {name: x[None] for name, x in coming.covariates.items()}
        prospect = self.forecaster.ahead(Futures(past, previous, *where, inputs, steps, draws, seed))
        if prospect.is_lost.any():
            raise ValueError(
                f"There are no forecasts from step {prospect.is_lost.argmax() + 1} on, because {LOST_PATHS}."
            )
        if not prospect.forecast.made.all():
            raise ValueError("The model needs more rounds of this sequence before it can forecast it.")
        thresholds = functools.partial(self._thresholds, len(self), coming.groups, steps)
        return Ahead(
            [first, *[prospect.forecast.rows(np.arange(1, steps))] * (steps > 1)], prospect.paths[0], thresholds
        )

    def _thresholds(self, length: int, groups: np.ndarray, steps: int, level: float) -> Current:
        """As they stood after the group's last round among the first `length`."""
        space = self.encoder.space
        if not length:
            return Current(np.full((steps, *shape_of(space)), level if isinstance(space, Alphabet) else 0.0), False)
        rounds = self.played()

        def recorded(span: slice) -> tuple[Forecast, np.ndarray]:
            record = self.record.rows(span.start, span.stop)
            return self._forecasts(record), record["log_scores"]

        cutoff = int(np.append(length - 1, np.flatnonzero(rounds.groups[:length] == groups[0]))[-1])
        found = self.calibration.thresholds(rounds, space, recorded, self.afresh, level, steps, cutoff)
        return Current(found, len(self.encoder.groups) > 1)

    def played(self) -> Rounds:
        return Rounds.from_arrays(self.rounds.rows())

    def _forecasts(self, record: Arrays) -> Forecast:
        if self.latest is None:
            # The check also finds how to run the model. One that it refuses can still show its past.
            with contextlib.suppress(ValueError):
                self.check(self.played()[:0], are_known=False)
            self.latest = self.forecaster.peek(self.encoder.blank(self.played()[-1:]))
        return self.latest.with_arrays(under("forecast", record))

    def run(self, index: pd.Index, **labels: Any) -> Run:
        """The run shares this stream's arrays, so the stream must not be fed again."""
        record, groups, device = self.record.rows(), tuple(self.encoder.groups), devices.device_name()
        model = self.family, self.forecaster, self, self.encoder.components
        return Run(self.played(), self._forecasts(record), record, self.loss, groups, index, device, *model, **labels)
