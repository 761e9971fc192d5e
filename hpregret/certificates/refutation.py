"""Testing an assumption: Q'(data) / max_θ P_θ(data) is an e-process (Wasserman et al. 2020)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpregret.certificates import challengers
from hpregret.families import Adaptive
from hpregret.families.base import BaseFamily, Fit
from hpregret.online.run import Run
from hpregret.sequences.contexts import Chain
from hpregret.sequences.spaces import Alphabet, Numbers

# One depth serves all the usual orders, so a report computes the deep challenger once.
_LEAST_DEPTH = 10
_OWN = "the run itself"
LONGER_MEMORY, CHANGE, MEMORY_OF_NUMBERS = "longer memory", "change over time", "memory, a season or drift"
TOGETHER = "groups that move together"


class Verdict(NamedTuple):
    # The largest log e-value reached, and what the leading challenger at that moment looks for.
    log_e_value: float
    cause: str


def challenge(run: Run, challenger: Run | None, family: BaseFamily, covered: np.ndarray, fit: Fit) -> Verdict | None:
    """None where there is nothing to test with."""
    rivals = _rivals(run, challenger, family)
    if not rivals:
        return None
    totals = np.stack([np.cumsum(scores[covered]) for _, scores in rivals])
    # A numerical maximum is known for the last round only.
    totals, best = (totals[:, -1:], fit.total) if fit.running is None else (totals, fit.running)
    with np.errstate(invalid="ignore", divide="ignore"):
        peaks = totals.max(axis=0)
        log_e_values = peaks + np.log(np.exp(totals - peaks).mean(axis=0)) - best
    # Data that no law in the family allows refute it, whatever the challengers made of them.
    log_e_values = np.where(np.isneginf(best), np.inf, np.where(np.isnan(log_e_values), -np.inf, log_e_values))
    moment = int(np.argmax(log_e_values))
    # The run may lead, but a challenger that also beats the family says more about why.
    beaten = np.broadcast_to(best, log_e_values.shape)[moment]
    standings = zip((name for name, _ in rivals), totals[:, moment], strict=True)
    cause = max(standings, key=lambda rival: (rival[0] != _OWN and rival[1] > beaten, rival[1]))[0]
    return Verdict(float(log_e_values[moment]), cause)


def _rivals(run: Run, challenger: Run | None, family: BaseFamily) -> list[tuple[str, np.ndarray]]:
    """Where a rival has no forecast, which it knows beforehand, it borrows the run's."""
    rivals = []
    if challenger is not None:
        rivals.append(("the challenger", np.where(challenger.scored, challenger.log_scores, run.log_scores)))
    if isinstance(run.space, Alphabet):
        own = Chain(run.space.size, family.reach, None, None if family.chain is None else family.chain.given)
        deep = replace(own, order=max(own.order + 2, _LEAST_DEPTH))
        if deep not in run.cache:
            run.cache[deep] = challengers.universal_scores(deep, run.rounds)
        rivals += [(LONGER_MEMORY, run.cache[deep]), (_OWN, run.log_scores)]
        rivals += [(CHANGE, scores) for scores in challengers.drift_scores(own, run.rounds).T]
        if run.rounds.has_simultaneous:
            rivals.append((TOGETHER, challengers.cross_section_scores(run.space.size, run.rounds)))
    elif isinstance(run.space, Numbers) and not run.space.has_atoms:
        if MEMORY_OF_NUMBERS not in run.cache:
            is_own = isinstance(run.family, Adaptive)
            periods = None if run.stream is None else run.stream.periods
            run.cache[MEMORY_OF_NUMBERS] = (
                run.log_scores if is_own else challengers.adaptive_scores(run.rounds, periods)
            )
        scores = run.cache[MEMORY_OF_NUMBERS]
        rivals += [(MEMORY_OF_NUMBERS, np.where(np.isnan(scores), run.log_scores, scores)), (_OWN, run.log_scores)]
    return rivals
