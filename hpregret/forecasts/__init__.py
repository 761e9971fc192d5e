"""Predictive distributions for consecutive rounds: a table of probabilities, or a mixture of distributions."""

from hpregret.forecasts.base import Forecast
from hpregret.forecasts.mixtures import MixtureDensity, Part
from hpregret.forecasts.prospects import Prospect
from hpregret.forecasts.table import Table

__all__ = ["Forecast", "MixtureDensity", "Part", "Prospect", "Table"]
