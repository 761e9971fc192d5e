"""Testing an assumption: Q'(data) / max_θ P_θ(data) is an e-process (Wasserman et al. 2020)."""

from typing import NamedTuple

import numpy as np

from hpregret.certificates import challengers
from hpregret.families.base import Fit
from hpregret.online.run import Run
from hpregret.sequences.spaces import Alphabet

# One depth serves all the usual orders, so a report computes the deep challenger once.
_LEAST_DEPTH = 10
_OWN = "the run itself"


class Verdict(NamedTuple):
    # The largest log e-value reached, and what the leading challenger at that moment looks for.
    log_e_value: float
    cause: str


def challenge(run: Run, challenger: Run | None, order: int, covered: np.ndarray, fit: Fit) -> Verdict | None:
    """None where there is nothing to test with."""
    rivals = _rivals(run, challenger, order)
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


def _rivals(run: Run, challenger: Run | None, order: int) -> list[tuple[str, np.ndarray]]:
    rivals = []
    if challenger is not None:
        rivals.append(("the challenger", np.where(challenger.scored, challenger.log_scores, run.log_scores)))
    if isinstance(run.space, Alphabet):
        depth = max(order + 2, _LEAST_DEPTH)
        if ("universal", depth) not in run.cache:
            run.cache["universal", depth] = challengers.universal_scores(run.space.size, depth, run.rounds)
        rivals += [("longer memory", run.cache["universal", depth]), (_OWN, run.log_scores)]
        rivals += [("change over time", s) for s in challengers.drift_scores(run.space.size, order, run.rounds).T]
    return rivals
