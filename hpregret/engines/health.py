"""How well an approximate engine kept up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hpregret.display import Displayed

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
    """

    engine: str
    refreshes: pd.DataFrame = field(default_factory=pd.DataFrame)
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    tempered_log_evidence: float | None = None

    @classmethod
    def of_members(cls, members: Sequence["Health"]) -> "Health":
        tables = [health.refreshes.assign(member=n) for n, health in enumerate(members) if len(health.refreshes)]
        return cls(
            " and ".join(dict.fromkeys(health.engine for health in members)),
            pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(),
            tuple(warning for health in members for warning in health.warnings),
            tuple(note for health in members for note in health.notes),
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
