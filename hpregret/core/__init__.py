"""What a predictor is, and the driver that runs it."""

from hpregret.core.predictor import Predictor

__all__ = ["Predictor"]
