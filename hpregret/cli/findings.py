"""All that `predict` and `score` have to say of a run, for the report and for JSON."""

import dataclasses
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hpregret.backtests.naive import guesses, period_of
from hpregret.certificates import Certificate, certify
from hpregret.cli.outlook import NextRound, Outlook, is_autoregressive
from hpregret.display import printable
from hpregret.families import Markov, Mixture
from hpregret.files import SequenceFile
from hpregret.grouping import NONE, previous_rounds
from hpregret.online import Run
from hpregret.online.baselines import baseline_losses
from hpregret.progress import progress

_LATEST_ERRORS = 1000


@dataclass
class Findings:
    """`assumed` is the family to certify against. If it is one of chains, so is each lower order."""

    # With its rows as the file has them.
    by_row: Run
    rounds: SequenceFile
    outlook: Outlook | None
    assumed: Any
    delta: float
    notes: list[str]
    _certificates: dict[int | None, Certificate] = field(default_factory=dict)

    @property
    def run(self) -> Run:
        return self.by_row.in_time_order

    @property
    def orders(self) -> list[int | None]:
        return [None] if self.assumed.chain is None else list(range(self.assumed.chain.order + 1))

    @property
    def mixes_autoregressions(self) -> bool:
        return isinstance(mixed := self.assumed.unchanging, Mixture) and is_autoregressive(mixed)

    def certificate(self, order: int | None) -> Certificate:
        if order not in self._certificates:
            if order is None:
                self._certificates[order] = self._of_the_model()
            else:
                assume = Markov(self.run.states, order, given=self.assumed.chain.given)
                self._certificates[order] = certify(self.run, self.delta, assume)
        return self._certificates[order]

    def _of_the_model(self) -> Certificate:
        """For `adaptive` on numbers: of the plainest member that is not refuted, or else of the last that is."""
        if not self.mixes_autoregressions:
            return certify(self.run, self.delta)
        found = None
        for member in dict.fromkeys(self.assumed.unchanging.leaves):
            certificate = certify(self.run, self.delta, member)
            # Data that are too few or too regular for the plainest member are so for the others.
            if certificate.refuted is False or (found is None and not certificate.refuted):
                return certificate
            found = certificate if certificate.refuted else found
        assert found is not None
        return found

    def certificates(self) -> dict[int | None, Certificate]:
        with progress("Certifying", len(self.orders)) as advance:
            for order in self.orders:
                self.certificate(order)
                advance(1)
        return {order: self.certificate(order) for order in self.orders}

    @cached_property
    def baselines(self) -> dict[str, np.ndarray]:
        return baseline_losses(self.run)

    @cached_property
    def errors(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """For numbers: some of the latest rounds, and there the absolute errors of the medians and the naive rules."""
        run, previous = self.run, previous_rounds(self.run.rounds.groups)
        rows = np.flatnonzero(run.forecasts.made & run.rounds.observed & (previous != NONE))[-_LATEST_ERRORS:]
        period = period_of(run.rounds, self.rounds.step)
        rules = {"repeat the last value": 1} | (
            {f"repeat that of {period} {self.step}s before": period} if period > 1 else {}
        )
        guessed = {
            x: guesses(run.rounds, run.rounds.outcomes, previous[rows], 0 * rows + 1, own) for x, own in rules.items()
        }
        if not (known := ~np.isnan(guessed["repeat the last value"])).any():
            return rows, {}
        try:
            guessed = {"these forecasts": run.forecasts.rows(rows).quantiles(np.array([0.5]))[:, 0]} | guessed
        except ValueError:
            return rows, {}
        return rows[known], {rule: abs(own - run.rounds.outcomes[rows])[known] for rule, own in guessed.items()}

    @property
    def step(self) -> str:
        """What one round of one group is called, such as a day."""
        return self.rounds.unit

    @property
    def group_noun(self) -> str:
        """What a group is called: site, for a column headed site_id."""
        reading = self.rounds.reading
        if reading.group is None:
            return "record" if reading.format == "fasta" else "sequence"
        name = re.sub(r"[\s_-]+(id|name|no|code|number)$", "", printable(reading.group).lower()).replace("_", " ")
        return name if re.fullmatch(r"[a-z ]{2,15}[a-rt-z]", name) and name != "unique" else "group"

    @property
    def unit(self) -> str:
        """What the rounds are counted in: a day of fifty sites is fifty site-days."""
        if len(self.run.group_labels) == 1 or "time" not in self.rounds.frame or self.step in ("round", "step"):
            return self.step
        return f"{self.group_noun}-{self.step.split()[-1]}"

    def as_json(self) -> dict[str, Any]:
        run, shown = self.run, [field.name for field in dataclasses.fields(Certificate) if field.name != "assume"]
        latest = self.outlook.after_last_row() if self.outlook else NextRound()
        return {
            "rounds": int(run.rounds.observed.sum()),
            "missing": int((~run.rounds.observed).sum()),
            "gaps": self.rounds.gaps,
            "groups": len(run.group_labels),
            "states": run.states,
            "next": latest.next,
            "next_action": latest.action,
            "upcoming": self.outlook.as_json() if self.outlook else [],
            "mean_loss": run.mean_loss,
            "baselines": {rule: float(losses.mean()) for rule, losses in self.baselines.items()},
            "log_evidence": run.log_evidence,
            "certificates": [
                {"order": order} | {name: getattr(certificate, name) for name in shown}
                for order, certificate in self.certificates().items()
            ],
            "model": run.family and repr(run.family),
            "loss": repr(run.loss),
            "health": run.health.summary(),
            "device": run.device,
            "notes": self.notes,
        }
