"""Predicting, scoring and certifying, and the results that they return."""

from hpregret.online.certificate import Certificate, certify
from hpregret.online.comparison import compare
from hpregret.online.gibbs_posterior import GibbsFit, gibbs
from hpregret.online.learner import Learner
from hpregret.online.prediction import predict, score
from hpregret.online.run import Run

__all__ = ["Certificate", "GibbsFit", "Learner", "Run", "certify", "compare", "gibbs", "predict", "score"]
