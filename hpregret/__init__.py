"""Bayesian sequence prediction over any NumPyro model, with high-probability regret bounds.

>>> import hpregret as hp
>>> run = hp.predict(hp.Markov(["dry", "wet"]), ["dry", "dry", "wet", "wet", "wet"])
>>> run.next.action
'wet'
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from hpregret import bounds, losses
    from hpregret import plots as plot
    from hpregret.any_loss import GibbsFit, gibbs
    from hpregret.backtests import Backtest, backtest
    from hpregret.certificates import Certificate, certify, compare, estimate_regret
    from hpregret.core import Predictor
    from hpregret.devices import device
    from hpregret.engines import NUTS, SMC, EngineWarning, Exact, NaturalGradient, StreamingVB
    from hpregret.families import (
        Autoregression,
        BackOffTree,
        ContextTree,
        Family,
        HiddenMarkov,
        Independent,
        Law,
        Markov,
        Mixture,
        adaptive,
        counterexample,
        kalman,
        universal,
    )
    from hpregret.online import Learner, Run, forecast, predict, score
    from hpregret.studies import load_sweep, plan, replay, simulate, summarise, sweep

__all__ = [
    "NUTS",
    "SMC",
    "Autoregression",
    "BackOffTree",
    "Backtest",
    "Certificate",
    "ContextTree",
    "EngineWarning",
    "Exact",
    "Family",
    "GibbsFit",
    "HiddenMarkov",
    "Independent",
    "Law",
    "Learner",
    "Markov",
    "Mixture",
    "NaturalGradient",
    "Predictor",
    "Run",
    "StreamingVB",
    "adaptive",
    "backtest",
    "bounds",
    "certify",
    "compare",
    "counterexample",
    "device",
    "estimate_regret",
    "forecast",
    "gibbs",
    "kalman",
    "load_sweep",
    "losses",
    "plan",
    "plot",
    "predict",
    "replay",
    "score",
    "simulate",
    "summarise",
    "sweep",
    "universal",
]

_MODULES = {"bounds": "bounds", "losses": "losses", "plot": "plots"}
_PACKAGES = ("devices", "core", "engines", "families", "online", "backtests", "certificates", "any_loss", "studies")


def __getattr__(name: str) -> Any:
    """Names load on first use, so that the command line starts without JAX."""
    if name in _MODULES:
        return import_module(f"hpregret.{_MODULES[name]}")
    if name in __all__:
        packages = (import_module(f"hpregret.{package}") for package in _PACKAGES)
        globals()[name] = next(vars(package)[name] for package in packages if name in vars(package))
        return globals()[name]
    raise AttributeError(f"module 'hpregret' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
