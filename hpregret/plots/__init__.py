"""Pictures of runs and studies. Each takes matplotlib axes, or makes some, and returns them.

Lines differ by dash and marker as well as by colour, so they read in black and white.
"""

from hpregret.plots.diagnostics import calibration, health, tree
from hpregret.plots.runs import certificate, forecasts, latents, losses
from hpregret.plots.studies import envelopes

__all__ = ["calibration", "certificate", "envelopes", "forecasts", "health", "latents", "losses", "tree"]
