"""All that `predict` and `score` have to say of a run, for the report and for JSON."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hpregret.families import Markov
from hpregret.online import Certificate, Run, certify
from hpregret.online.baselines import baseline_losses
from hpregret.online.upcoming import DEFAULT_LEVELS, Upcoming
from hpregret.progress import progress


def certificates_of(run: Run, delta: float, family: Any) -> dict[int | None, Certificate]:
    """By assumed order, from 0 up to the family's; or under None, if the family is not one of chains."""
    if family.chain is None:
        return {None: certify(run, delta)}
    certificates: dict[int | None, Certificate] = {}
    with progress("Certifying", family.chain.order + 1) as advance:
        for order in range(family.chain.order + 1):
            certificates[order] = certify(run, delta, Markov(run.states, order))
            advance(1)
    return certificates


@dataclass
class Findings:
    run: Run
    upcoming: Upcoming | None
    certificates: dict[int | None, Certificate]
    unit: str
    notes: list[str]
    gaps: int

    @cached_property
    def baselines(self) -> dict[str, float]:
        return {rule: float(losses.mean()) for rule, losses in baseline_losses(self.run).items()}

    @cached_property
    def next(self) -> dict[Any, Any] | None:
        """Label → probability; for counts and real values, the mean and some quantiles."""
        if self.upcoming is None:
            return None
        if self.upcoming.probabilities is not None:
            return dict(zip(self.run.states or (), self.upcoming.probabilities.tolist(), strict=True))
        try:
            quantiles = dict(zip(DEFAULT_LEVELS, self.upcoming.quantiles().tolist(), strict=True))
        except ValueError:
            quantiles = {}
        return {"mean": self.upcoming.mean, "quantiles": quantiles}

    @property
    def next_action(self) -> Any:
        """None where the action is the forecast itself."""
        action = None if self.upcoming is None else self.upcoming.action
        return None if isinstance(action, np.ndarray) else action

    def as_json(self) -> dict[str, Any]:
        run, shown = self.run, [field.name for field in dataclasses.fields(Certificate) if field.name != "assume"]
        return {
            "rounds": int(run.rounds.observed.sum()),
            "missing": int((~run.rounds.observed).sum()),
            "gaps": self.gaps,
            "groups": len(run.group_labels),
            "states": run.states,
            "next": self.next,
            "next_action": self.next_action,
            "mean_loss": run.mean_loss,
            "baselines": self.baselines,
            "log_evidence": run.log_evidence,
            "certificates": [
                {"order": order} | {name: getattr(certificate, name) for name in shown}
                for order, certificate in self.certificates.items()
            ],
            "model": run.family and repr(run.family),
            "loss": repr(run.loss),
            "health": run.health.summary(),
            "device": run.device,
            "notes": self.notes,
        }
