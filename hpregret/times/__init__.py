"""What times mean, wherever they come from: their order, their step, their gaps, and which are simultaneous."""

from hpregret.times.steps import Periods, Step, regular_step, show_time
from hpregret.times.timeline import Timeline, Timing, lay_out_times
from hpregret.times.words import COMMAND_LINE, PYTHON, Words

__all__ = [
    "COMMAND_LINE",
    "PYTHON",
    "Periods",
    "Step",
    "Timeline",
    "Timing",
    "Words",
    "lay_out_times",
    "regular_step",
    "show_time",
]
