"""Pictures of runs, backtests and studies. Each takes matplotlib axes, or makes some, and returns them.

Lines differ by dash and marker as well as by colour, so they read in black and white.
"""

from hpregret.plots.ahead import coverage, errors, fan
from hpregret.plots.diagnostics import calibration, health, tree
from hpregret.plots.guarantees import certificate
from hpregret.plots.mixtures import members
from hpregret.plots.runs import forecasts, latents, losses
from hpregret.plots.studies import envelopes

__all__ = [
    "calibration",
    "certificate",
    "coverage",
    "envelopes",
    "errors",
    "fan",
    "forecasts",
    "health",
    "latents",
    "losses",
    "members",
    "tree",
]
