"""Feeding rounds to a forecaster, whole or one at a time, and the run that results."""

from hpregret.online.forecasting import forecast
from hpregret.online.learner import Learner
from hpregret.online.prediction import predict, score
from hpregret.online.run import Run

__all__ = ["Learner", "Run", "forecast", "predict", "score"]
