"""The mixtures to use when nothing else is known."""

from dataclasses import replace
from typing import Any

from hpregret import checks
from hpregret.families.autoregression import Autoregression
from hpregret.families.back_off import BackOffTree
from hpregret.families.context_tree import ContextTree
from hpregret.families.mixture import Mixture
from hpregret.limits import MAX_ORDER
from hpregret.sequences.inputs import States

UNIVERSAL_STOP = 0.5
UNIVERSAL_CONCENTRATIONS = (1 / 2, 1 / 8, 1 / 32, 1 / 128)
_DEPTH = 8
# One discount serves both trees that forget, so that they share their counts.
_FORGETTING = 0.977
# By depth, as they suit English text.
_DEDUCTIONS = (0.66, 0.54, 0.71, 0.76, 0.83, 0.88, 0.91)
# Quarters, working days, days of the week, months and hours; and then half hours and weeks.
_PERIODS, _LONG_PERIODS = (4, 5, 7, 12, 24), (48, 52)
# With this weight on the trees that ignore it, a useless label costs at most 0.29 + (log T)/4 nats.
_WITHOUT_LABEL = 0.75


def universal(states: States, depth: int = _DEPTH) -> Mixture:
    """Context trees with four concentrations, for symbols whose law does not change.

    Args:
        states: A count, for the symbols 0..S-1, or a list of labels.
        depth: The longest context.

    >>> import hpregret as hp
    >>> hp.predict(hp.universal("abc"), "abcb" * 10).next.action
    'a'
    """
    return Mixture([ContextTree(states, depth, alpha, UNIVERSAL_STOP) for alpha in UNIVERSAL_CONCENTRATIONS])


def adaptive(states: States | None = None, depth: int = _DEPTH, given: str | None = None) -> Mixture:
    """A mixture that follows change, by switching among members that remember and members that forget.

    For symbols they are context trees. For numbers they are autoregressions, some of which expect a season, and most
    of which set outliers and sudden shifts aside.

    Args:
        states: A count, for the symbols 0..S-1, or a list of labels. Leave it out for numbers.
        depth: For symbols, the longest context.
        given: For symbols, the name of a covariate of labels known before each outcome, such as the month. Trees with
            it are mixed with trees without it, so a useless one costs almost nothing.

    >>> import hpregret as hp
    >>> hp.predict(hp.adaptive("ab"), "a" * 300 + "b" * 5).next.action
    'b'
    >>> round(hp.predict(hp.adaptive(), [10, 20, 40, 20] * 12).next.mean)
    10
    """
    if states is None:
        if depth != _DEPTH or given is not None:
            raise ValueError("depth and given are for symbols. Give the states too, or leave them out for numbers.")
        return Mixture(_autoregressions(), switching=True)
    plain = Mixture(_trees(states, checks.whole_number("depth", depth, 0, MAX_ORDER), None), switching=True)
    if given is None:
        return plain
    labelled = Mixture(_trees(states, depth, given), switching=True)
    return Mixture([plain, labelled], [_WITHOUT_LABEL, 1 - _WITHOUT_LABEL], switching=True)


def _trees(states: States, depth: int, given: str | None) -> list[Any]:
    shared: dict[str, Any] = {"states": states, "depth": depth, "given": given}
    deductions = [_DEDUCTIONS[min(level, len(_DEDUCTIONS) - 1)] for level in range(depth + 1)]
    return [
        ContextTree(concentration=1 / 2, stop=0.5, **shared),
        ContextTree(concentration=1 / 32, stop=0.5, **shared),
        ContextTree(concentration=1 / 2, stop=0.5, discount=_FORGETTING, switching=True, **shared),
        BackOffTree(strength=0.05, deduction=deductions, exclusion=True, extra=0.45, **shared),
        BackOffTree(**shared),
        BackOffTree(strength=16, discount=_FORGETTING, **shared),
    ]


def _autoregressions() -> list[Autoregression]:
    members = [Autoregression(order, discount) for discount in (1, 0.99) for order in (0, 1, 3, 7, 13, 25)]
    members += [Autoregression(order, 0.95) for order in (0, 1, 3)]
    members += [Autoregression(2, 1, period, "fixed") for period in (*_PERIODS, *_LONG_PERIODS)]
    members += [Autoregression(1, 0.98, period, "repeated") for period in (*_PERIODS, 52)]
    members += [Autoregression(0, 0.97, period, "growing") for period in _PERIODS]
    # Where shocks are part of the law, those that learn from them do better. They also take on sparse series.
    trusting = [member for member in members if member.discount == 0.99 or member.season == "fixed"]
    return [replace(member, robust=True) for member in members] + [replace(member, paced=True) for member in trusting]
