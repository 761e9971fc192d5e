"""Learning one outcome at a time."""

import copy
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hpregret.display import Displayed
from hpregret.engines import Engine
from hpregret.families import as_family
from hpregret.families.user import Model
from hpregret.files.locking import locked
from hpregret.losses import Loss
from hpregret.online.ahead import Ahead
from hpregret.online.cutoffs import DRAWS
from hpregret.online.run import Run
from hpregret.online.stream import Stream, bound_family, check_choices, warn_of_health
from hpregret.online.upcoming import Upcoming
from hpregret.sequences.arrays import Arrays, Tape, prefixed, under
from hpregret.sequences.inputs import Column, Covariates, Label
from hpregret.sequences.rounds import Rounds, encode_covariates, in_step, one_row
from hpregret.sequences.spaces import Shape, as_outcomes, is_missing, plain, shape_of
from hpregret.storage import format_1, learner_file
from hpregret.targets.sites import ModelError


class Learner(Displayed):
    """`predict` for a live stream. A call that fails, or is interrupted, leaves the learner as it was.

    Rounds with `group=None` form one sequence. `attachments` holds arrays of your own, saved with it.

    Args:
        family: A family such as `Markov(2)`, a law, or a NumPyro function.
        loss: One of `hp.losses`. The default is `ZeroOne` for symbols, and `Log` for numbers.
        engine: The default is `Exact` where there is a closed form, and `SMC` otherwise.
        seed: Decides every random draw.

    >>> import hpregret as hp
    >>> learner = hp.Learner(hp.Markov(["dry", "wet"], order=0))
    >>> learner.update("wet")
    >>> learner.forecast().probabilities
    array([0.25, 0.75])
    """

    def __init__(self, family: Model, loss: Loss | None = None, engine: Engine | None = None, seed: int = 0) -> None:
        check_choices(loss, engine, seed)
        self.family, self.loss, self.engine, self.seed = as_family(family), loss, engine, int(seed)
        self.attachments: Arrays = {}
        self._stream: Stream | None = None
        # What each file held when this learner last read or wrote it.
        self._revisions: dict[str, bytes | None] = {}
        if self.family.chain is not None and not self.family.covariates:
            _ = self._stream_for({}).forecaster

    def __len__(self) -> int:
        """How many rounds it has been given, missing ones included."""
        return 0 if self._stream is None else len(self._stream)

    def __bool__(self) -> bool:
        return True

    def _stream_for(self, covariates: Arrays, shape: Shape | None = None) -> Stream:
        """A user's model is bound to the covariates, and the shape of the outcome, that its first round brings."""
        if self._stream is None or covariates or shape not in (None, shape_of(self._stream.encoder.space)):
            try:
                # A first value of 0 does not promise integers for ever, so they stay so only if the model insists.
                floats = {name: x.astype(float) if x.dtype.kind == "i" else x for name, x in covariates.items()}
                family, covariates = bound_family(self.family, floats, None, shape), floats
            except ModelError:
                family = bound_family(self.family, covariates, None, shape)
            self._stream = Stream(family, self.loss, self.engine, self.seed, covariates)
        return self._stream

    def forecast(self, group: Label = None, covariates: Covariates | None = None) -> Upcoming:
        """The forecast for the next round of a group. `covariates` are that round's values."""
        return (self._stream or self._stream_for(one_row(covariates, self.family.labelled))).upcoming(group, covariates)

    def ahead(
        self, steps: int, group: Label = None, covariates: Covariates | None = None, draws: int = DRAWS, seed: int = 0
    ) -> Ahead:
        """The next `steps` rounds of a group, as `Run.ahead` gives them. `covariates` have a row for each step."""
        stream = self._stream or self._stream_for(encode_covariates(covariates, None, self.family.labelled))
        return stream.ahead(steps, group, covariates, draws, seed)

    def update(self, outcome: Any, group: Label = None, covariates: Covariates | None = None) -> None:
        """Score the forecast against the outcome, and learn from it. None or NaN is a missing outcome."""
        stream = self._stream or self._stream_for(
            one_row(covariates, self.family.labelled), None if is_missing(plain(outcome)) else as_outcomes([outcome])[1]
        )
        _feed(stream, stream.encoder.encode_one, outcome, group, covariates)

    def extend(self, y: Column, groups: Column | None = None, covariates: Covariates | None = None) -> None:
        """`update` for many rounds at once, at the speed of `predict`."""
        column, shape = as_outcomes(y)
        if not len(column):
            return
        groups, covariates = in_step(y, groups, covariates)
        stream = self._stream or self._stream_for(
            encode_covariates(covariates, len(column), self.family.labelled), shape
        )
        inputs = encode_covariates(stream.encoder.by_column(covariates), len(column), self.family.labelled)
        _feed(stream, stream.encoder.encode, column, groups, inputs)

    def run(self) -> Run:
        """All the rounds so far, as a run that can be certified. Later updates do not change it."""
        if not self._stream:
            raise ValueError("This learner has no rounds yet. Call update first.")
        warn_of_health(self._stream.forecaster)
        # Past misfits never change, so those that either of the two works out serve both.
        shared = self._stream.calibration
        return copy.deepcopy(self._stream, {id(shared): shared}).run()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the learner to the file `path`, whole or not at all. It holds the data, and no code.

        If another writer has changed the file since this learner loaded or saved it, nothing is written.
        """
        settings: dict[str, Any] = {"family": self.family, "loss": self.loss, "engine": self.engine, "seed": self.seed}
        arrays = prefixed("attachments", self.attachments)
        if self._stream:
            stream = self._stream
            settings |= {"groups": tuple(stream.encoder.groups), "columns": stream.encoder.columns}
            arrays |= prefixed("rounds", stream.rounds.rows()) | prefixed("record", stream.record.rows())
            arrays |= prefixed("forecaster", stream.forecaster.state()) | {"signature": stream.family.signature()}
            arrays |= prefixed("misfits", stream.calibration.misfits)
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
        learner = cls(settings["family"], settings["loss"], settings["engine"], settings["seed"])
        learner.attachments, learner._revisions = under("attachments", arrays), {os.path.realpath(path): revision}
        if "groups" in settings:
            stream = learner._stream_for(under("rounds/covariates", arrays), arrays["rounds/outcomes"].shape[1:])
            now, saved = stream.family.signature(), arrays["signature"]
            if now.shape != saved.shape or not np.allclose(now, saved, rtol=1e-6, equal_nan=True):
                raise ValueError(f"family is not the model that {path} was saved with: their densities differ.")
            stream.forecaster.restore(under("forecaster", arrays))
            stream.rounds, stream.record = Tape(under("rounds", arrays)), Tape(under("record", arrays))
            stream.calibration.misfits = under("misfits", arrays)
            stream.encoder.groups = {label: number for number, label in enumerate(settings["groups"])}
            stream.encoder.columns = settings.get("columns", {})
            if version == 1 and "record/forecast/mean" in arrays:
                stream.record = _record_of_format_1(stream)
        return learner

    def _facts(self) -> Mapping[str, Any]:
        loss = self.loss if self._stream is None else self._stream.loss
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


def _feed(stream: Stream, encode: Callable, *data: Any) -> None:
    known_groups = len(stream.encoder.groups)
    try:
        stream.feed(encode(*data, len(stream)))
    except BaseException:
        stream.encoder.forget_groups_after(known_groups)
        raise
