"""From a forecast to an action and its loss."""

from hpregret.losses.base import Loss
from hpregret.losses.decisions import Costs, ZeroOne
from hpregret.losses.scores import Brier, Log
from hpregret.losses.squared import Squared

__all__ = ["Brier", "Costs", "Log", "Loss", "Squared", "ZeroOne"]
