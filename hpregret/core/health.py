"""How well an approximate engine kept up."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hpregret.display import Displayed, brief
from hpregret.sequences.arrays import Arrays
from hpregret.warning import warn

# A run warns once it is measured to be this many nats short of the exact mixture. The measure errs by a nat or two.
MOST_SHORTFALL = 3.0
# A score from weights of effective size n has a variance of about 1/n. A run is audited once those sum to this.
LEAST_VARIANCE = 0.5

OUT_OF_REACH = (
    "The outcome at position {position} lies so far from anything that the prior allows that the engine could not "
    "follow it, and later forecasts are poor. Rescale the data, or widen the prior."
)
TOO_VAGUE = (
    "The outcome at position {position} fell where few particles were, so it scored worse than under the exact "
    "mixture. Either the prior is too vague, or the outcome is far from what the model expects."
)
FEW_PATHS = (
    "In many rounds only a few paths of the latents came near the outcome, so the forecasts may be poor. That happens "
    "when the latents move far more than the outcomes' own noise, or are many. Raise particles, or use hp.kalman."
)
COLLAPSED = (
    "SMC's particles have collapsed: its moves cannot mix {parameters} parameters while the likelihood is only "
    "estimated, as it is with a sampled latent or gap. {cost} Make the likelihood exact: hp.kalman does so for a "
    "linear Gaussian state, such as a local level. Otherwise use fewer parameters, or several times the particles."
)
UNMIXED = (
    "SMC's moves did not mix the {parameters} parameters, so the particles no longer cover the posterior. {cost} "
    "Raise moves and particles, or use hp.NUTS()."
)
MODES = (
    "Two halves of SMC's particles explained the data differently, by over {nats:g} nats, at position {position}. The "
    "posterior has modes or corners that few particles find, so the forecasts may be poor. Raise particles, or narrow "
    "the prior."
)


class EngineWarning(UserWarning):
    """The forecasts may be far from the exact mixture's. A certificate allows for that, and is looser.

    >>> import hpregret as hp
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=hp.EngineWarning):
    ...     run = hp.predict(hp.Markov(2), [0, 1])
    """


@dataclass(repr=False, eq=False)
class Health(Displayed):
    """`refreshes` has a row for each refit or resampling, with the position of the round that caused it.

    `tempered_log_evidence` is SMC's own estimate of the evidence. It has seen each outcome before
    scoring it, so it is the better estimate under a vague prior, and no certificate uses it.
    `causes` has a short name for the cause of each of the `warnings`. Under `Independent`, `failures` says why each
    group that gets no more forecasts was given up, and `groups` lists those that each warning is about.
    """

    engine: str
    # The columns of `refreshes`. A DataFrame is slow to make, for each of many series.
    records: Arrays = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    tempered_log_evidence: float | None = None
    causes: tuple[str, ...] = ()
    failures: Mapping[Any, str] = field(default_factory=dict)
    groups: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)

    @cached_property
    def refreshes(self) -> pd.DataFrame:
        return pd.DataFrame(self.records, copy=True)

    def add_warning(self, cause: str, message: str) -> None:
        self.causes, self.warnings = (*self.causes, cause), (*self.warnings, message)

    @classmethod
    def of_members(cls, members: Sequence["Health"]) -> "Health":
        return cls(
            " and ".join(dict.fromkeys(health.engine for health in members)),
            _stacked(dict(enumerate(members)), "member"),
            tuple(warning for health in members for warning in health.warnings),
            tuple(note for health in members for note in health.notes),
            causes=tuple(cause for health in members for cause in health.causes),
            failures={group: why for health in members for group, why in health.failures.items()},
            groups={cause: own for health in reversed(members) for cause, own in health.groups.items()},
        )

    @classmethod
    def of_groups(cls, each: Mapping[int, "Health"], failures: Mapping[int, str]) -> "Health":
        """Each cause is told once, in the words of the first group that it befell. The groups are still numbers."""
        told = {"failed": failures[min(failures)]} if failures else {}
        groups = defaultdict(list, {"failed": sorted(failures)} if failures else {})
        for group, health in each.items():
            for cause, message in dict(zip(health.causes, health.warnings, strict=True)).items():
                told.setdefault(cause, message)
                groups[cause].append(group)
        evidences = [health.tempered_log_evidence for health in each.values()]
        return cls(
            next((health.engine for health in each.values()), ""),
            _stacked(each, "group"),
            tuple(told.values()),
            tempered_log_evidence=None if None in evidences or failures else sum(x or 0 for x in evidences),
            causes=tuple(told),
            failures=dict(failures),
            groups={cause: tuple(own) for cause, own in groups.items()},
        )

    def named(self, labels: Iterable[Any]) -> "Health":
        """With the groups' labels in place of their numbers."""
        if not self.groups and "group" not in self.records:
            return self
        names = np.fromiter(labels, object)
        groups = {cause: tuple(names[list(own)]) for cause, own in self.groups.items()}
        return replace(
            self,
            records=self.records | {name: names[x] for name, x in self.records.items() if name == "group"},
            warnings=tuple(
                _about(groups.get(cause, ())) + x for cause, x in zip(self.causes, self.warnings, strict=True)
            ),
            failures={names[group]: why for group, why in self.failures.items()},
            groups=groups,
        )

    def _over_refreshes(self, column: str, summary: str) -> Any:
        return self.refreshes[column].agg(summary).item() if column in self.refreshes else None

    @property
    def r_hat(self) -> float | None:
        """The worst split R-hat of any parameter in any NUTS refit."""
        return self._over_refreshes("r_hat", "max")

    @property
    def ess(self) -> float | None:
        """The smallest effective sample size that any refresh left."""
        return self._over_refreshes("ess", "min")

    @property
    def divergences(self) -> int | None:
        total = self._over_refreshes("divergences", "sum")
        return None if total is None else int(total)

    @property
    def acceptance(self) -> float | None:
        return self._over_refreshes("acceptance", "mean")

    def summary(self) -> dict[str, Any]:
        names = ["r_hat", "ess", "divergences", "acceptance", "tempered_log_evidence", "warnings", "notes"]
        facts = {"engine": self.engine, "refreshes": len(self.refreshes) or None}
        facts |= {name: getattr(self, name) for name in names}
        return {name: value for name, value in facts.items() if value not in (None, ())}

    def _facts(self) -> Mapping[str, Any]:
        return self.summary()


def _stacked(each: Mapping[int, Health], column: str) -> Arrays:
    """Their records end to end, with their numbers in a column. One that lacks a column has NaN in it."""
    tables = [x.records | {column: np.full(len(x.records["position"]), n)} for n, x in each.items() if x.records]
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: np.concatenate([x.get(name, np.full(len(x[column]), np.nan)) for x in tables]) for name in names}


def _about(groups: tuple[Any, ...]) -> str:
    if len(groups) < 2:
        return f"In group {groups[0]!r}: " if groups else ""
    return f"In the groups {brief([repr(group) for group in groups])}, of which this is about the first: "


def in_nats(shortfall: float) -> str:
    return "infinitely far" if shortfall == float("inf") else f"about {shortfall:,.0f} nats"


def few_particles(shortfall: float, setting: str) -> str:
    """`setting` is the engine's word for its points, and the argument that counts them."""
    return (
        f"The forecasts scored {in_nats(shortfall)} below the exact mixture's, because outcomes fell where few of the "
        f"engine's {setting} were. Either the prior is too vague, or those outcomes are far from what the model "
        f"expects. Give the prior about the data's own location and scale, or raise {setting}."
    )


class Alarm:
    """Raises one run's warnings, each cause once."""

    def __init__(self) -> None:
        self._told: set[Hashable] = set()

    def __deepcopy__(self, memo: dict) -> "Alarm":
        """A copy of a run has the same listener."""
        return self

    def sound(self, health: Health) -> None:
        for cause, message in zip(health.causes, health.warnings, strict=True):
            # Every group that fails is news.
            if not (news := {cause, *((cause, group) for group in health.failures if cause == "failed")}) <= self._told:
                # First, so that where warnings are errors the call can be made again.
                self._told |= news
                warn(message, EngineWarning)
