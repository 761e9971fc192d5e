"""How much data is enough, in the worst case."""

import bisect
import math
from collections.abc import Callable
from typing import Any

from hpregret import bounds, checks
from hpregret.families import as_family
from hpregret.families.user import Model
from hpregret.losses import Loss
from hpregret.online.stream import bound_loss, check_choices
from hpregret.studies.worst_cases import Leader

_LONGEST_HORIZON = 2**62


class Horizon(int):
    """A number of rounds, with the name of the `envelope` that it came from."""

    envelope: str


def plan(family: Model, regret: float, delta: float = 0.05, loss: Loss | None = None) -> Horizon:
    """The smallest horizon at which some envelope is at most a given regret, whichever law in a family is true.

    The result is a whole number, whose `envelope` names the one that it came from: `tail_leader` or `tail_redundancy`.

    Args:
        family: A family whose worst-case redundancy has a closed form.
        regret: The average regret a round to get below.
        delta: δ, the chance that the guarantee may fail.
        loss: A bounded loss. The default is `ZeroOne`.

    >>> import hpregret as hp
    >>> rounds = hp.plan(hp.Markov(2, order=3, concentration=1, start=[0, 0, 0]), regret=0.05)
    >>> rounds, rounds.envelope
    (2941, 'tail_leader')
    """
    check_choices(loss, None, 0)
    family, regret, delta = as_family(family), checks.positive("regret", regret), checks.fraction("delta", delta)
    family.redundancy(1)
    loss = bound_loss(loss, family.space)
    if math.isinf(loss.range):
        raise ValueError("loss takes a bounded loss here: the log loss has no envelope.")

    def by_redundancy(horizon: int) -> float:
        redundancy = family.redundancy(horizon)
        return bounds.tail_redundancy(redundancy=redundancy, horizon=horizon, delta=delta, loss_range=loss.range)

    def least(envelope: Callable[[int], Any]) -> int:
        # Both envelopes only fall, since the redundancy is concave in the horizon.
        return bisect.bisect_left(range(_LONGEST_HORIZON), True, lo=1, key=lambda t: bool(envelope(t) <= regret))

    horizons = {"tail_redundancy": least(by_redundancy)}
    if (leader := Leader.of(family, loss, 1)) and Leader.of(
        family, loss, own := least(lambda t: leader.envelope(t, delta))
    ):
        horizons["tail_leader"] = own
    name = min(horizons, key=horizons.__getitem__)
    if horizons[name] == _LONGEST_HORIZON:
        raise ValueError(f"A regret of {regret:g} needs more than {_LONGEST_HORIZON:.0e} rounds for this family.")
    horizon = Horizon(horizons[name])
    horizon.envelope = name
    return horizon
