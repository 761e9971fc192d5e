"""Learning one outcome at a time."""

import copy
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hpregret.checks import ModelError
from hpregret.display import Displayed
from hpregret.engines import Engine
from hpregret.families import as_family
from hpregret.families.adaptive_numbers import covariates_named, holds_default, with_covariates
from hpregret.families.arranging import arranged, in_rows
from hpregret.families.user import Model
from hpregret.files.locking import locked
from hpregret.losses import Loss
from hpregret.online.cutoffs import DRAWS
from hpregret.online.dated import Dated
from hpregret.online.run import Run
from hpregret.online.stream import Stream, bound_family, check_choices
from hpregret.online.upcoming import Upcoming
from hpregret.sequences.arrays import Arrays, Tape, prefixed, under
from hpregret.sequences.clocks import clock_at
from hpregret.sequences.data import data_of
from hpregret.sequences.inputs import Column, Covariates, Label, Times
from hpregret.sequences.rounds import Rounds, encode_covariates, one_row
from hpregret.sequences.spaces import Shape, as_outcomes, is_missing, plain, shape_of
from hpregret.storage import format_1, format_2, learner_file


class Learner(Displayed):
    """`predict` for a live stream. A call that fails leaves the learner as it was.

    If `extend` is interrupted, the earliest rounds are kept as far as it had finished them, and `len` counts them.

    Rounds with `group=None` form one sequence. Times mean what they do in `predict`, across calls: a round that comes
    late makes it learn the past again. `attachments` holds arrays of your own, saved with it.

    Args:
        family: A family such as `Markov(2)`, a law, or a NumPyro function.
        loss: One of `hp.losses`. The default is `ZeroOne` for symbols, and `Log` for numbers.
        engine: By default `Exact` for a closed form, `NaturalGradient` for a large model, and otherwise `SMC`.
        seed: Decides every random draw.
        consecutive: Whether rounds follow one another even where their times skip.

    >>> import hpregret as hp
    >>> learner = hp.Learner(hp.Markov(["dry", "wet"], order=0))
    >>> learner.update("wet")
    >>> learner.forecast().probabilities
    array([0.25, 0.75])
    """

    def __init__(
        self,
        family: Model,
        loss: Loss | None = None,
        engine: Engine | None = None,
        seed: int = 0,
        *,
        consecutive: bool = False,
    ) -> None:
        check_choices(loss, engine, seed)
        self.family, self.loss, self.engine, self.seed = as_family(family), loss, engine, int(seed)
        self.attachments: Arrays = {}
        self.consecutive = bool(consecutive)
        self._dated: Dated | None = None
        # What each file held when this learner last read or wrote it.
        self._revisions: dict[str, bytes | None] = {}
        if self.family.chain is not None and not self.family.covariates:
            _ = self._bound({}).learned.stream.forecaster

    def __len__(self) -> int:
        """How many rounds it has been given, missing ones included."""
        return 0 if self._dated is None else len(self._dated)

    def __bool__(self) -> bool:
        return True

    def _first(self, covariates: Any, one_round: bool = False) -> Arrays:
        """The first covariates that come, which tell the default for numbers what it reads."""
        covariates = in_rows(self.family, covariates, one_round=True)
        self.family = with_covariates(self.family, covariates, one_round)
        labelled = self.family.labelled
        return one_row(covariates, labelled) if one_round else encode_covariates(covariates, None, labelled)

    def _bound(self, covariates: Arrays, shape: Shape | None = None) -> Dated:
        """A user's model is bound to the covariates, and the shape of the outcome, that its first round brings."""
        if self._dated is None or covariates or shape not in (None, shape_of(self._dated.encoder.space)):
            try:
                # A first value of 0 does not promise integers for ever, so they stay so only if the model insists.
                floats = {name: x.astype(float) if x.dtype.kind == "i" else x for name, x in covariates.items()}
                family, covariates = bound_family(self.family, floats, None, shape), floats
            except ModelError:
                family = bound_family(self.family, covariates, None, shape)
            self._dated = Dated(Stream(family, self.loss, self.engine, self.seed, covariates), self.consecutive)
        return self._dated

    def forecast(self, group: Label = None, covariates: Covariates | None = None) -> Upcoming:
        """The forecast for the next round of a group. `covariates` are that round's values."""
        dated = self._dated or self._bound(self._first(covariates, one_round=True))
        return dated.stream_for(group).upcoming(group, covariates)

    def ahead(
        self, steps: int, group: Label | list[Label] = None, covariates: Any = None, draws: int = DRAWS, seed: int = 0
    ) -> Any:
        """The next `steps` rounds of a group, as `Run.ahead` gives them. `covariates` have a row for each step."""
        first = group[0] if isinstance(group, list) and group else group
        own = (
            covariates.get(first, covariates) if isinstance(covariates, Mapping) and first is not group else covariates
        )
        dated = self._dated or self._bound(self._first(in_rows(self.family, own)))
        return dated.stream_for(group).ahead(steps, group, covariates, draws, seed)

    def update(
        self, outcome: Any, group: Label = None, covariates: Covariates | None = None, *, time: Label = None
    ) -> None:
        """Score the forecast against the outcome, and learn from it. None or NaN is a missing outcome.

        Groups' outcomes that have a `time` are learned together, once a later time or forecast is asked for.
        """
        outcome = np.ravel(outcome) if getattr(outcome, "ndim", 0) > 1 else outcome
        dated = self._dated or self._bound(
            self._first(covariates, one_round=True), None if is_missing(plain(outcome)) else as_outcomes([outcome])[1]
        )
        with dated.encoder.unless_refused():
            rounds = dated.encoder.encode_one(outcome, group, covariates, len(dated))
            if time is None:
                dated.add_undated(rounds)
            else:
                dated.add(rounds, clock_at(time), group is not None)

    def extend(
        self,
        y: Column,
        groups: Column | None = None,
        covariates: Covariates | None = None,
        *,
        column: Label | list[Label] = None,
        time: Times | None = None,
    ) -> None:
        """`update` for many rounds at once, at the speed of `predict`, whose arguments these are."""
        _, y, covariates = arranged(self.family, y, covariates_named(self.family, covariates, column), infers=False)
        if not len(data := data_of(y, groups, covariates, column, time, self.consecutive)):
            return
        dated = self._dated or self._bound(self._first(data.covariates), data.shape)
        inputs = encode_covariates(dated.encoder.by_column(data.covariates), len(data), self.family.labelled)
        with dated.encoder.unless_refused():
            rounds = data.encoded(dated.encoder, inputs, len(dated))
            if data.clock is None:
                dated.add_undated(rounds, data.timeline)
            else:
                dated.add(rounds, data.clock, may_wait=False)

    def run(self) -> Run:
        """All the rounds so far, as a run that can be certified. Later updates do not change it."""
        if not self._dated:
            raise ValueError("This learner has no rounds yet. Call update first.")
        stream, (order, line) = self._dated.settled(), self._dated.timeline()
        stream.alarm.sound(stream.health())
        # Past nonconformity scores never change, so those that either of the two works out serve both.
        shared, index = stream.calibration, pd.RangeIndex(len(self)) if line is None else line.index[order]
        return copy.deepcopy(stream, {id(shared): shared}).run(index, order=order, timeline=line)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the learner to the file `path`, whole or not at all. It holds the data, and no code.

        If another writer has changed the file since this learner loaded or saved it, nothing is written.
        """
        settings: dict[str, Any] = {"family": self.family, "loss": self.loss, "engine": self.engine, "seed": self.seed}
        settings["consecutive"], arrays = self.consecutive, prefixed("attachments", self.attachments)
        if self._dated:
            stream, (timing, clock) = self._dated.settled(), self._dated.state()
            settings |= {"groups": tuple(stream.encoder.groups), "columns": stream.encoder.columns} | timing
            settings["periods"] = stream.periods
            arrays |= prefixed("rounds", stream.rounds.rows()) | prefixed("record", stream.record.rows())
            arrays |= prefixed("forecaster", stream.forecaster.saved()) | {"signature": stream.family.signature()}
            arrays |= prefixed("nonconformity", stream.calibration.nonconformity) | prefixed("clock", clock)
        with locked(path):
            now, real = learner_file.revision(path), os.path.realpath(path)
            if now not in (None, self._revisions.get(real, now)):
                raise ValueError(
                    f"{path} has changed since this learner last read or wrote it, and saving would lose what was "
                    "added. Load it again and repeat your updates, or save to another file."
                )
            learner_file.write(path, settings, arrays)
            self._revisions[real] = learner_file.revision(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], family: Model | None = None) -> "Learner":
        """Resume a saved learner. If its family holds a function of yours, pass that family again."""
        # Taken first, so that a write in between can only make a later save too careful.
        revision = learner_file.revision(path)
        settings, arrays, version = learner_file.read(path, family)
        learner = cls(
            settings["family"],
            settings["loss"],
            settings["engine"],
            settings["seed"],
            consecutive=settings.get("consecutive", False),
        )
        learner.attachments, learner._revisions = under("attachments", arrays), {os.path.realpath(path): revision}
        if "groups" in settings:
            dated = learner._bound(under("rounds/covariates", arrays), arrays["rounds/outcomes"].shape[1:])
            stream = dated.learned.stream
            stream.keep_time(settings.get("periods"))
            now, saved = stream.family.signature(), arrays["signature"]
            if now.shape != saved.shape or not np.allclose(now, saved, rtol=1e-6, equal_nan=True):
                raise ValueError(f"family is not the model that {path} was saved with: their densities differ.")
            stream.restore(under("rounds", arrays), under("record", arrays), under("forecaster", arrays))
            # Older files have the second name.
            stream.calibration.nonconformity = under("nonconformity", arrays) or under("misfits", arrays)
            stream.encoder.groups = {label: number for number, label in enumerate(settings["groups"])}
            stream.encoder.columns = settings.get("columns", {})
            dated.restore(settings, under("clock", arrays))
            if version == 1 and "record/forecast/mean" in arrays:
                stream.record = _record_of_format_1(stream)
            elif version == 2 and holds_default(stream.family):
                forecasts = format_2.forecasts(stream.like, under("record/forecast", arrays))
                stream.record = Tape(stream.record.rows() | prefixed("forecast", forecasts))
        return learner

    def _facts(self) -> Mapping[str, Any]:
        loss = self.loss if self._dated is None else self._dated.learned.stream.loss
        return {"family": self.family, "engine": self.engine or "default", "loss": loss, "rounds": len(self)}


def _record_of_format_1(stream: Stream) -> Tape:
    """The record of a stream that was just restored, with its forecasts of numbers in today's form."""
    rounds, record = Rounds.from_arrays(stream.rounds.rows()), stream.record.rows()
    like, stored = stream.forecaster.peek(rounds[-1:]), under("forecast", record)
    forecasts, is_whole = format_1.named_forecasts(like, stored, rounds.outcomes, record["log_scores"])
    if not is_whole:
        again = Stream(stream.family, stream.loss, stream.engine, stream.seed, rounds.covariates)
        again.feed(rounds)
        forecasts = under("forecast", again.record.rows())
    kept = {name: values for name, values in record.items() if not name.startswith("forecast/")}
    return Tape(kept | prefixed("forecast", forecasts))
