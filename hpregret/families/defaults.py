"""The mixtures to use when nothing else is known."""

from collections.abc import Sequence
from typing import Any

from hpregret import checks
from hpregret.families.adaptive_numbers import Adaptive
from hpregret.families.back_off import BackOffTree
from hpregret.families.base import BaseFamily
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


def adaptive(
    states: States | None = None,
    depth: int = _DEPTH,
    given: str | None = None,
    *,
    period: float | Sequence[float] | None = None,
    covariates: str | Sequence[str] | None = None,
    low: float | None = None,
) -> BaseFamily:
    """The model to use when nothing else is known: a mixture that follows change.

    For symbols it switches among context trees that remember and that forget. For numbers it weighs smoothing filters,
    autoregressions and count models, and each group has weights of its own.

    Args:
        states: A count, for the symbols 0..S-1, or a list of labels. Leave it out for numbers.
        depth: For symbols, the longest context.
        given: For symbols, the name of a covariate of labels known before each outcome, such as the month. Trees with
            it are mixed with trees without it, so a useless one costs almost nothing.
        period: For numbers, the length of a season in rounds, or two lengths; 1 is no season. By default they come from
            the times, and with no times the usual ones are tried.
        covariates: For numbers, the names of columns that are known in advance: numbers, or labels such as a holiday's
            name. By default they are all that the call is given.
        low: For numbers, a floor that no outcome is below. By default 0 is a floor until an outcome is negative.

    >>> import hpregret as hp
    >>> hp.predict(hp.adaptive("ab"), "a" * 300 + "b" * 5).next.action
    'b'
    >>> hp.predict(hp.adaptive(), [10, 20, 40, 20] * 12).next.quantiles(0.5).item()
    10.0
    """
    if states is None:
        if depth != _DEPTH or given is not None:
            raise ValueError("depth and given are for symbols. Give the states too, or leave them out for numbers.")
        return Adaptive(period, covariates, low)
    if any(option is not None for option in (period, covariates, low)):
        raise ValueError("period, covariates and low are for numbers. Leave the states out, or use given for symbols.")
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
