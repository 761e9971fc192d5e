"""Realised regret beside the envelopes: single studies, sweeps, and planning before any data."""

from hpregret.studies.planning import plan
from hpregret.studies.simulation import replay, simulate
from hpregret.studies.summary import summarise
from hpregret.studies.sweep_folder import load_sweep
from hpregret.studies.sweeps import sweep

__all__ = ["load_sweep", "plan", "replay", "simulate", "summarise", "sweep"]
