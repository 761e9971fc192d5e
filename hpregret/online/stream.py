"""The one driver behind `predict` and `Learner`: rounds in, a record of forecasts and losses out."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from hpregret import checks, devices
from hpregret.adapter.program import in_one_call
from hpregret.batching import overlapped
from hpregret.checks import StaleStateError
from hpregret.core.forecaster import absorb, blocks_of, final_health, learn
from hpregret.core.health import Alarm
from hpregret.core.jobs import run
from hpregret.engines import Engine, Forecaster, Health
from hpregret.families import BaseFamily
from hpregret.families.adaptive_numbers import with_periods
from hpregret.families.arranging import in_rows
from hpregret.forecasts import Forecast
from hpregret.grouping import NONE, latest_rounds
from hpregret.limits import MAX_PATH_CELLS, MAX_RESULT_CELLS, MAX_STEPS, check_size
from hpregret.losses import Log, Loss, ZeroOne
from hpregret.online import comovement
from hpregret.online.ahead import Ahead, JointAhead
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
from hpregret.sequences.spaces import Alphabet, Shape, Space, plain, shape_of
from hpregret.times import Periods

Block = TypeVar("Block")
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
        self.encoder.in_rows = functools.partial(in_rows, family)
        self.loss = bound_loss(loss, self.encoder.space)
        self.rounds, self.record = Tape(), Tape(room=horizon or 0)
        self.latest: Forecast | None = None
        self.calibration, self.alarm = Calibration(), Alarm()
        self._forecaster: Forecaster | None = None
        # How many rounds it may reach before it is checked again, and the length for which its family was checked.
        self._checked = self._room = 0
        self._has_gaps, self._minds_gaps = False, family.steps_through_gaps
        # The widest work so far, which decides the device.
        self._width = 0
        self.periods: Periods = None
        # How many of its first rounds were learned in one fit.
        self.since = 0

    def __len__(self) -> int:
        return self.record.length

    @property
    def forecaster(self) -> Forecaster:
        """Made on first use. After a failure it is made again, and shown the rounds that stand."""
        if self._forecaster is None:
            forecaster = self.afresh()
            if len(self):
                learn(forecaster, self.played())
            self._forecaster = forecaster
        return self._forecaster

    def restore(self, rounds: Arrays, record: Arrays, state: Arrays) -> None:
        forecaster, self.rounds, self.record = self.forecaster, Tape(rounds), Tape(record)
        try:
            forecaster.restore(state)
        except StaleStateError:
            self._forecaster = None
            self.check(self.played()[:0], are_known=False)

    def keep_time(self, periods: Periods) -> None:
        """The times have these seasons. Forecasts that were made for others are made again, and the rest are kept."""
        before, self.periods = self.periods, periods
        if periods == before or (family := with_periods(self.family, periods)) is self.family:
            return
        self.family, self._forecaster = family, None
        if before is not None and len(self):
            again = self.begun_again(0)
            again.feed(self.played())
            vars(self).update(vars(again))

    def afresh(self) -> Forecaster:
        return self.family.forecaster(self.engine, self.seed, self.horizon)

    def begun_again(self, count: int) -> "Stream":
        """Another stream, which has had only the first few rounds and keeps their forecasts."""
        other = copy.copy(self)
        other.rounds, other.record = (Tape(copy.deepcopy(own.rows(0, count))) for own in (self.rounds, self.record))
        other.calibration, other._forecaster, other._checked, other._room = Calibration(), None, 0, 0
        return other

    def feed(self, rounds: Rounds, in_part: bool = False) -> None:
        """The rounds end with a whole cross-section. With `in_part`, an interruption keeps the blocks that are done."""
        rounds = self.family.masked(lambda: self.played() if len(self) else None, rounds)
        if rounds.is_gap is None:
            return self._feed(rounds, in_part=in_part)
        with gaps_explained(rounds):
            self._feed(rounds, in_part=in_part)

    def learn(self, rounds: Rounds) -> None:
        """All of a new stream's rounds, of which no forecast is kept. It can then only look ahead."""
        with gaps_explained(rounds):
            self.check(rounds, are_known=True)
            (forecaster := self.forecaster).expect(rounds, "nothing")
            with self.on_device(forecaster.width(rounds)):
                absorb(forecaster, rounds)
        self.rounds, self.record.length = Tape(rounds.arrays()), len(rounds)

    def feed_since(self, rounds: Rounds, is_scored: np.ndarray, start: Arrays | None) -> None:
        """All of a new stream's rounds. Only some get a forecast, and those before the first are learned in one fit."""
        count = int(rounds.sections()[0][is_scored.argmax()])
        with gaps_explained(rounds):
            self._feed(rounds, count, start)
        blank, record = self.like.only(np.zeros(1, bool)), {}
        blanks = played(blank, self.loss, rounds.outcomes[:1]) | prefixed("forecast", blank.arrays())
        for name, values in self.record.rows().items():
            record[name] = np.empty((len(rounds), *values.shape[1:]), values.dtype)
            record[name][count:], record[name][~is_scored] = values, blanks.get(name, np.nan)
        self.record, self.since = Tape(record), count

    def _feed(self, rounds: Rounds, absorbed: int = 0, start: Arrays | None = None, in_part: bool = False) -> None:
        before = len(self)
        self.check(rounds, are_known=True)
        forecaster = self.forecaster
        if self.horizon is not None:
            forecaster.expect(rounds, "scores" if type(self.loss) is Log else "forecasts")
        try:
            if before:
                self.rounds.append(rounds.arrays())
            else:
                self.rounds = Tape(rounds.arrays())
            with self.on_device(forecaster.width(rounds)):
                if absorbed:
                    absorb(forecaster, rounds[:absorbed], start)
                    rounds = rounds[absorbed:]
                if len(rounds) <= forecaster.block:
                    self._keep(rounds, forecaster.advance(rounds))
                    self._warn_so_far()
                elif (order := forecaster.order(rounds)) is None:
                    self._feed_in_blocks(forecaster, rounds)
                else:
                    in_part &= bool((np.diff(order) > 0).all())
                    self._feed_in_blocks(forecaster, rounds.in_turn()[order])
                    self.record.reorder(before, order.argsort())
        except BaseException as error:
            kept = len(self) if in_part and isinstance(error, KeyboardInterrupt) else before
            self.rounds.length = self.record.length = kept
            self._forecaster = None
            raise

    def _feed_in_blocks(self, forecaster: Forecaster, rounds: Rounds) -> None:
        """A second thread scores and stores each block while the next one is forecast."""
        blocks = self.with_warnings(blocks_of(forecaster, rounds))
        with progress("Predicting", len(rounds)) as advance:
            for count in overlapped(lambda pair: self._keep(*pair), blocks):
                advance(count)

    def with_warnings(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            self._warn_so_far()
            yield block

    def on_device(self, width: int = 0) -> contextlib.AbstractContextManager[Any]:
        self._width = max(self._width, width)
        return devices.suited_to(self._width)

    def _warn_so_far(self) -> None:
        run(self.forecaster.audit(is_last=False))
        if health := self.forecaster.health_so_far():
            self.alarm.sound(health.named(self.encoder.groups))

    def health(self) -> Health:
        with self.on_device():
            return final_health(self.forecaster).named(self.encoder.groups)

    def _keep(self, rounds: Rounds, forecast: Forecast) -> int:
        # A row is enough to tell the kind of the forecasts, and keeps no large block alive.
        self.latest = forecast if len(rounds) == 1 else forecast.rows(np.zeros(1, int))
        kept = prefixed("forecast", forecast.arrays())
        if forecast.latents:
            kept |= prefixed("latents", forecast.latents)
        self.record.append(played(forecast, self.loss, rounds.outcomes) | kept)
        return len(rounds)

    def check(self, rounds: Rounds, are_known: bool) -> None:
        """A live stream is checked again at its first gap, and each time that it outgrows the length last checked."""
        total, has_gaps = len(self) + len(rounds), are_known and self._minds_gaps and not rounds.seen.all()
        if total <= self._checked and (self._has_gaps or not has_gaps):
            return
        size = total * getattr(self.encoder.space, "size", 1)
        check_size(size, MAX_RESULT_CELLS, "A forecast for each round", "Use fewer states or a shorter sequence.")
        whole = Rounds.joined([self.played(), rounds] if len(self) else [rounds])
        refuse_copies_of_the_outcome(whole, self.encoder.space, self.family.reads_late)
        has_gaps |= not whole.seen[: len(self)].all()
        longest = len(self.family.longest_series(whole))
        # Many series side by side would soon use up the room that is left after the longest.
        wanted = longest if longest == total else 2 * longest
        room = live_capacity(wanted) if self.horizon is None else 0 if are_known else capacity_for(wanted)
        if (room or longest) > self._room or has_gaps != self._has_gaps:
            with in_one_call(), devices.suited_to(1):
                before = self.family.default_engine
                self.family.check(whole, room, has_gaps)
                if self.engine is None and self.family.default_engine != before:
                    self._forecaster = None
        self._room, self._has_gaps = room or longest, has_gaps
        self._checked = total + self._room - longest

    def upcoming(self, group: Label, covariates: Covariates | None) -> Upcoming:
        rounds = self.encoder.upcoming(group, covariates, len(self))
        if self.horizon is None:
            self.check(rounds, are_known=False)
        thresholds = functools.partial(self._own_thresholds, len(self), rounds.groups, 1)
        return Upcoming(self.peek(rounds), self.loss, thresholds)

    def peek(self, rounds: Rounds) -> Forecast:
        if (why := self.forecaster.failures.get(number := int(rounds.groups[0]))) is not None:
            raise ValueError(f"In group {[*self.encoder.groups][number]!r}: {why}")
        with self.on_device():
            return self.forecaster.peek(rounds)

    @in_one_call()
    def ahead(self, steps: int, group: Any, covariates: Any, draws: int, seed: int) -> Ahead | JointAhead:
        """`group` may be a list, and the covariates may then be given for each of its groups apart."""
        steps, draws = checks.whole_number("steps", steps, 1, MAX_STEPS), checks.whole_number("draws", draws, 1)
        is_joint = isinstance(group, list) or bool(getattr(group, "ndim", 0))
        labels, seed = list(group) if is_joint else [group], checks.whole_number("seed", seed)
        coming = self.encoder.coming(labels, covariates, steps, len(self))
        size = draws * sum(own.outcomes.size for own in coming)
        check_size(size, MAX_PATH_CELLS, "The paths", "Use fewer steps or draws.")
        self.check(coming[0], are_known=False)
        past, firsts = self.played() if len(self) else coming[0][:0], [self.peek(own[:1]) for own in coming]
        futures = Futures.after(past, coming, draws, seed)
        if self.forecaster.has_marginals:
            futures = replace(futures, errors=comovement.errors_of(past, futures.groups, self._recorded))
        with self.on_device():
            prospect = run(self.forecaster.job(past[:0], futures)).prospect
        if prospect.is_lost.any():
            step = prospect.is_lost.reshape(-1, steps).any(axis=0).argmax()
            raise ValueError(f"There are no forecasts from step {step + 1} on, because {LOST_PATHS}.")
        if not prospect.forecast.made.all():
            raise ValueError("The model needs more rounds of this sequence before it can forecast it.")
        each = []
        for number, (own, first) in enumerate(zip(coming, firsts, strict=True)):
            later = [prospect.forecast.rows(number * steps + np.arange(1, steps))] if steps > 1 else []
            thresholds = functools.partial(self._own_thresholds, len(self), own.groups[:1], steps)
            each.append(Ahead([first, *later], prospect.paths[number], thresholds))
        return JointAhead(dict(zip(map(plain, labels), each, strict=True))) if is_joint else each[0]

    def _own_thresholds(self, length: int, groups: np.ndarray, steps: int, level: float) -> Current:
        found = self.thresholds(length, groups, steps, level)
        return found._replace(values=found.values[0])

    def thresholds(self, length: int, groups: np.ndarray, steps: int, level: float) -> Current:
        """By group and step, as they stood after each group's last round among the first `length`."""
        space, rounds = self.encoder.space, self.played() if length else None
        if rounds is None:
            return Current(np.full((len(groups), steps, *shape_of(space)), level * isinstance(space, Alphabet)), False)

        def recorded(span: slice) -> tuple[Forecast, np.ndarray]:
            return self._recorded(span), self.record.rows()["log_scores"][span]

        latest = latest_rounds(rounds.groups[:length], groups)
        cutoffs = np.where(latest == NONE, length - 1, latest)
        found = self.calibration.thresholds(rounds, space, recorded, self.afresh, level, steps, cutoffs, self.since)
        return Current(found, len(self.encoder.groups) > 1)

    def played(self) -> Rounds:
        return Rounds.from_arrays(self.rounds.rows())

    @property
    def like(self) -> Forecast:
        """A forecast of the kind that it makes."""
        if self.latest is None:
            # The check also finds how to run the model. One that it refuses can still show its past.
            with contextlib.suppress(ValueError):
                self.check(self.played()[:0], are_known=False)
            with self.on_device():
                self.latest = self.forecaster.peek(self.encoder.blank(self.played()[-1:]))
        return self.latest

    def _recorded(self, rows: slice | np.ndarray) -> Forecast:
        return self.like.with_arrays({name: x[rows] for name, x in under("forecast", self.record.rows()).items()})

    def run(self, index: pd.Index, **labels: Any) -> Run:
        """The run shares this stream's arrays, so the stream must not be fed again."""
        with self.on_device():
            record, groups, device = self.record.rows(), tuple(self.encoder.groups), devices.device_name()
        model = self.family, self.forecaster, self, self.encoder.components
        return Run(
            self.played(), self._recorded(slice(None)), record, self.loss, groups, index, device, *model, **labels
        )
