"""How much data is enough, in the worst case."""

import bisect
import math
from typing import Any

from hpregret import bounds, checks
from hpregret.families import as_family
from hpregret.losses import Loss
from hpregret.online.stream import bound_loss, check_choices

_LONGEST_HORIZON = 2**62


def plan(family: Any, regret: float, delta: float = 0.05, loss: Loss | None = None) -> int:
    """The smallest horizon at which `tail_redundancy` is at most a given regret, whichever law in a family is true.

    Args:
        family: A family whose worst-case redundancy has a closed form.
        regret: The average regret a round to get below.
        delta: δ, the chance that the guarantee may fail.
        loss: A bounded loss. The default is `ZeroOne`.

    >>> import hpregret as hp
    >>> hp.plan(hp.Markov(2, order=3, concentration=1, start=[0, 0, 0]), regret=0.289)
    998
    """
    check_choices(loss, None, 0)
    family, regret, delta = as_family(family), checks.positive("regret", regret), checks.fraction("delta", delta)
    family.redundancy(1)
    loss_range = bound_loss(loss, family.space).range
    if math.isinf(loss_range):
        raise ValueError("loss takes a bounded loss here: the log loss has no envelope.")

    def is_enough(horizon: int) -> bool:
        redundancy = family.redundancy(horizon)
        envelope = bounds.tail_redundancy(redundancy=redundancy, horizon=horizon, delta=delta, loss_range=loss_range)
        return bool(envelope <= regret)

    if not is_enough(_LONGEST_HORIZON):
        raise ValueError(f"A regret of {regret:g} needs more than {_LONGEST_HORIZON:.0e} rounds for this family.")
    # The redundancy is concave in the horizon, so the envelope only falls.
    return bisect.bisect_left(range(_LONGEST_HORIZON), True, lo=1, key=is_enough)
