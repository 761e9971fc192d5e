"""Predictive distributions for consecutive rounds: a table of probabilities, or a blend of distributions."""

from hpregret.forecasts.base import Forecast
from hpregret.forecasts.blend import Blend, Part
from hpregret.forecasts.prospects import Prospect
from hpregret.forecasts.table import Table

__all__ = ["Blend", "Forecast", "Part", "Prospect", "Table"]
