"""Forecasts of several steps from every cutoff of a sequence, scored beside naive rules."""

from hpregret.backtests.backtesting import backtest
from hpregret.backtests.result import Backtest

__all__ = ["Backtest", "backtest"]
