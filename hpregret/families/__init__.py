"""What might generate the data: NumPyro models, with closed forms where they exist."""

from hpregret.families.adaptive_numbers import Adaptive
from hpregret.families.autoregression import Autoregression
from hpregret.families.back_off import BackOffTree
from hpregret.families.base import BaseFamily, Law
from hpregret.families.context_tree import ContextTree
from hpregret.families.defaults import adaptive, universal
from hpregret.families.hidden_markov import HiddenMarkov
from hpregret.families.independent import Independent
from hpregret.families.markov import Markov
from hpregret.families.mixture import Mixture
from hpregret.families.theorem_5 import counterexample
from hpregret.families.user import Family, as_family
from hpregret.filters.kalman import kalman

__all__ = [
    "Adaptive",
    "Autoregression",
    "BackOffTree",
    "BaseFamily",
    "ContextTree",
    "Family",
    "HiddenMarkov",
    "Independent",
    "Law",
    "Markov",
    "Mixture",
    "adaptive",
    "as_family",
    "counterexample",
    "kalman",
    "universal",
]
