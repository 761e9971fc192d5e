"""The result of predicting a sequence."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hpregret import __version__
from hpregret.conjugate.best_tree import Tree
from hpregret.display import Displayed
from hpregret.engines import Engine, Forecaster, Health
from hpregret.families import BaseFamily, ContextTree, Independent, Mixture
from hpregret.files.sequence_file import Reading
from hpregret.forecasts import Forecast, Table
from hpregret.losses import Loss
from hpregret.online import exports
from hpregret.online.cutoffs import DRAWS
from hpregret.online.upcoming import DEFAULT_LEVELS, NO_MEAN, Upcoming, means_of, quantiles_of
from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.sequences.clocks import holds_times
from hpregret.sequences.data import Data
from hpregret.sequences.inputs import Covariates, Label
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Space
from hpregret.times import Timeline

if TYPE_CHECKING:
    import xarray as xr

    from hpregret.online.stream import Stream


def labels_of(data: Data, line: Timeline | None) -> dict[str, Any]:
    """The fields of a run that tie its rounds to the caller's rows."""
    own = {"index": data.index, "name": data.name}
    if line is None:
        return own
    name = data.index.name if data.clock is None or holds_times(data.index) else data.clock.name
    return own | {"order": line.given, "timeline": line, "time_name": name, "reading": data.reading}


def played(forecast: Forecast, loss: Loss, outcomes: np.ndarray) -> Arrays:
    """Some rounds' decisions, log scores and losses."""
    decision, log_scores = loss.decide(forecast), forecast.log_scores(outcomes)
    scores = {"log_scores": log_scores, "losses": loss.incurred(decision, forecast, outcomes, log_scores)}
    return scores | prefixed("decision", decision)


@dataclass(repr=False, eq=False)
class Run(Displayed):
    """Every one-step-ahead forecast of a sequence. Each array has a row for each row of y, in the same order.

    `log_scores` and `losses` are NaN where a round is unscored: its outcome is missing, or it has no forecast. `family`
    and `forecaster` are None for a run from `score`.

    >>> import hpregret as hp
    >>> run = hp.predict(hp.Markov(2), [0, 1, 1] * 10)
    >>> run.probabilities.shape, run.next.action
    ((30, 2), 1)
    """

    # These three are in the order of play, with a row for each gap too.
    rounds: Rounds
    forecasts: Forecast
    record: Arrays
    loss: Loss
    group_labels: tuple[Any, ...]
    index: pd.Index
    device: str
    family: BaseFamily | None = None
    forecaster: Forecaster | None = None
    stream: "Stream | None" = None
    # For vector outcomes, the labels of their components.
    components: tuple[Any, ...] | None = None
    # Where each row's round is, unless the rows are the rounds; their timeline; and how its dates were written.
    order: np.ndarray | None = None
    timeline: Timeline | None = None
    time_name: Label = None
    reading: Reading = field(default_factory=Reading)
    # What the outcomes' column is called.
    name: Label = None
    # Challengers' scores and likeliest fits, which several certificates of one run share.
    cache: dict[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def in_time_order(self) -> "Run":
        """The same run with a row for each round as it was played, gaps included, and the times as its index."""
        if self.order is None:
            return self
        if self.timeline is not None:
            return replace(self, index=self.timeline.index.rename(self.time_name), order=None)
        has_gaps = len(self.order) < len(self.rounds)
        return replace(
            self, index=pd.RangeIndex(len(self.rounds)) if has_gaps else self.index[self.order.argsort()], order=None
        )

    def by_row(self, values: Any) -> Any:
        """From an entry for each round as it was played, to one for each row."""
        return values if self.order is None or values is None else values[self.order]

    @property
    def engine(self) -> Engine | None:
        """The one that ran, whether it was named or was the default. A run from `score` has none."""
        return None if self.stream is None else self.stream.engine or self.stream.family.default_engine

    @property
    def space(self) -> Space:
        return self.forecasts.space

    @property
    def states(self) -> tuple[Any, ...] | None:
        return getattr(self.space, "labels", None)

    @property
    def outcomes(self) -> np.ndarray:
        return self.space.decode(self.by_row(self.rounds.outcomes))

    @property
    def groups(self) -> np.ndarray | None:
        if self.group_labels == (None,):
            return None
        return np.fromiter(self.group_labels, dtype=object)[self.by_row(self.rounds.groups)]

    @property
    def probabilities(self) -> np.ndarray | None:
        """(T, S), in the order of the states. None for counts and real values."""
        return self.by_row(self.forecasts.probabilities) if isinstance(self.forecasts, Table) else None

    @property
    def log_scores(self) -> np.ndarray:
        """(T,) log q_t(y_t), in nats."""
        return self.by_row(self.record["log_scores"])

    @property
    def scored(self) -> np.ndarray:
        return ~np.isnan(self.log_scores)

    @property
    def log_evidence(self) -> float:
        return float(np.nansum(self.record["log_scores"]))

    @property
    def decision(self) -> Arrays:
        return under("decision", self.record)

    @cached_property
    def actions(self) -> np.ndarray | None:
        """(T,) labels, action names or numbers; under `Brier` and `Log`, the probabilities themselves."""
        return self.by_row(self.loss.actions_of(self.decision, self.forecasts))

    @property
    def losses(self) -> np.ndarray:
        return self.by_row(self.record["losses"])

    @property
    def mean_loss(self) -> float:
        return float(self.losses[self.scored].mean()) if self.scored.any() else np.nan

    @property
    def mean(self) -> np.ndarray:
        """(T,), or (T, K) for vectors: each forecast's mean, where the outcomes are numbers."""
        return self.by_row(means_of(self.forecasts))

    def quantiles(self, levels: ArrayLike = DEFAULT_LEVELS) -> np.ndarray:
        """(T, levels), or (T, K, levels) for vectors."""
        return self.by_row(quantiles_of(self.forecasts, levels))

    @cached_property
    def pit(self) -> np.ndarray:
        """Each outcome's probability integral transform, randomised within a step. Uniform if the run is calibrated."""
        below, up_to = self.forecasts.chances_around(self.rounds.outcomes)
        return self.by_row(below + np.random.default_rng(0).random(below.shape) * (up_to - below))

    @property
    def latents(self) -> Arrays:
        """The filtered mean of each latent that has a value a round. Unlike a forecast, row t has seen y[t] too."""
        return {name: self.by_row(x) for name, x in under("latents", self.record).items()}

    @cached_property
    def next(self) -> Upcoming:
        """The forecast after the last round, in its group."""
        return self.forecast()

    def forecast(self, group: Label = None, covariates: Covariates | None = None) -> Upcoming:
        """The next forecast in a group, by default the last round's. A group not yet seen starts afresh."""
        return self._model().upcoming(self._group(group), covariates)

    def ahead(
        self, steps: int, group: Label | list[Label] = None, covariates: Any = None, draws: int = DRAWS, seed: int = 0
    ) -> Any:
        """The next `steps` rounds of a group, by default the last round's, from this many joint `draws`.

        `covariates` have a row for each step. The parameters' uncertainty is part of the forecast. For a list of
        groups the paths are joint across them too, and `covariates` may map each group to its own.

        >>> import hpregret as hp
        >>> hp.predict(hp.Markov(2, order=0), [1]).ahead(2).probabilities[:, 1]
        array([0.75, 0.75])
        """
        return self._model().ahead(steps, self._group(group), covariates, draws, seed)

    def _model(self) -> "Stream":
        if self.stream is None:
            raise ValueError("A run from hp.score has no model, so it cannot forecast.")
        return self.stream

    def _group(self, group: Any) -> Any:
        return self.group_labels[self.last_group] if group is None else group

    @property
    def last_group(self) -> int:
        """The number of the group that has the last row of the latest time."""
        opening = self.rounds.sections()[0][-1] if self.rounds.has_simultaneous else len(self.rounds) - 1
        rows = np.arange(len(self.rounds)) if self.timeline is None else self.timeline.rows
        if self.timeline is None and self.order is not None:
            rows[self.order] = np.arange(len(self.order))
        return int(self.rounds.groups[opening + rows[opening:].argmax()])

    @cached_property
    def health(self) -> Health:
        health = Health("another tool") if self.stream is None else self.stream.health()
        if np.isinf(self.record.get("forecast/mean", 0)).any():
            health.notes += (NO_MEAN,)
        return health

    def most_probable_tree(self) -> Tree:
        """For a `ContextTree`; for a mixture of them, the tree of the member with the most weight."""
        members = self.family.leaves if isinstance(self.family, Mixture) else [self.family]
        trees = [n for n, member in enumerate(members) if isinstance(member, ContextTree) and member.is_plain]
        if not trees or self.forecaster is None:
            raise ValueError(
                "Only a run of hp.ContextTree, with no discount or given label, or of a mixture that has one, such as "
                "hp.universal, has a most probable tree."
            )
        return members[max(trees, key=self.forecaster.member_weights().item)].tree_of(self.rounds)  # type: ignore[union-attr]

    def _columns(self) -> Arrays:
        columns = {"groups": self.groups, "outcomes": self.outcomes}
        if self.states is None:
            columns |= {"mean": self.mean, "median": self.quantiles(0.5)}
        columns |= {"actions": self.actions, "losses": self.losses, "log_scores": self.log_scores}
        return {
            name: values
            for name, values in columns.items()
            if values is not None and (values.ndim == 1 or self.components)
        }

    @property
    def _across(self) -> tuple[str, np.ndarray] | None:
        return ("component", np.array(self.components)) if self.components else None

    def to_frame(self) -> pd.DataFrame:
        """A row a round, with a column p(LABEL) for each state, or such as mean(LABEL) for each component."""
        labels = [f"p({label})" for label in self.states or ()]
        chances = pd.DataFrame(self.probabilities, self.index, labels) if labels else None
        frame = exports.frame(self._columns(), self.index, self.components or (), chances)
        if self._times is not self.index:
            frame.insert(0, "time", self._times)
        return frame

    @cached_property
    def _times(self) -> pd.Index:
        """Each row's time where that came from a column, and otherwise its label."""
        if self.timeline is None or self.order is None or self.index.name == self.time_name or holds_times(self.index):
            return self.index
        return self.timeline.index[self.order]

    def to_xarray(self) -> "xr.Dataset":
        attributes = {
            "family": repr(self.family),
            "engine": self.health.engine,
            "loss": repr(self.loss),
            "device": self.device,
            "log_evidence": self.log_evidence,
            "hpregret_version": __version__,
        }
        if self.states is None:
            return exports.dataset(self._columns(), self._times, self._across, attributes)
        states = "state", self.space.decode(np.arange(len(self.states)))
        return exports.dataset(self._columns() | {"probabilities": self.probabilities}, self._times, states, attributes)

    def to_arviz(self, seed: int = 0) -> Any:
        """The posterior after the last round: a DataTree for ArviZ 1, and InferenceData for ArviZ 0."""
        if self.forecaster is None:
            raise ValueError("A run from hp.score has no model, so it has no posterior.")
        groups = {"observed_data": exports.dataset({"outcomes": self.outcomes}, self._times, self._across)}
        with self._model().on_device():
            posterior = self.forecaster.posterior(np.random.default_rng(seed))
        labels = self.group_labels if isinstance(self.family, Independent) else None
        return exports.inference_data(posterior, groups, self.states, labels)

    def _facts(self) -> Mapping[str, Any]:
        facts = {
            "family": self.family or "forecasts from another tool",
            "engine": f"{self.health.engine}, on {self.device}",
            "rounds scored": f"{self.scored.sum():,} of {len(self):,}",
            "loss": self.loss,
            "mean loss": self.mean_loss,
            "log evidence": f"{self.log_evidence:,.2f}",
        }
        return facts | ({"warnings": " ".join(self.health.warnings)} if self.health.warnings else {})
