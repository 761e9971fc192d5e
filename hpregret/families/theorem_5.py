"""The construction of Theorem 5."""

import numpy as np

from hpregret import checks
from hpregret.families.base import Law
from hpregret.families.hidden_markov import HiddenMarkov
from hpregret.families.markov import Markov


def counterexample(phi: float, psi: float) -> tuple[Law, Law]:
    """The laws (P, Q) of (37) and (36), which show that the 1/δ in `tail_tv` cannot be improved.

    Q draws 0, 1, 2 with chances φ, 1 − φ − ψ, ψ. P does the same, unless it begins with 0: then it gives 2 for ever. A
    learner that trusts Q has regret (T − 1)/T with probability φ, and otherwise none.

    Args:
        phi: φ, the chance of the symbol 0.
        psi: ψ, the chance of the symbol 2. The two add up to less than ½.

    >>> import hpregret as hp
    >>> truth, learner = hp.counterexample(0.1, 0.2)
    >>> hp.predict(truth, [0]).next.action, hp.predict(learner, [0]).next.action
    (2, 1)
    """
    phi, psi = checks.fraction("phi", phi), checks.fraction("psi", psi)
    if phi + psi >= 0.5:
        raise ValueError(f"phi and psi must add up to less than 1/2, not {phi + psi:g}.")
    usual = np.array([phi, 1 - phi - psi, psi])
    # The hidden states: began with 0, stuck on 2, began with 1 or 2, and as usual.
    truth = HiddenMarkov(3, hidden=4).at(
        initial=[phi, 0, 1 - phi, 0],
        transitions=np.eye(4)[[1, 1, 3, 3]],
        emissions=[[1, 0, 0], [0, 0, 1], usual * [0, 1, 1] / (1 - phi), usual],
    )
    return truth, Markov(3, order=0).at(rows=[usual])
