"""`adaptive()` beside statsforecast's AutoETS, on whole sets of the M3 and Tourism competitions."""

from collections.abc import Iterator

import numpy as np

import hpregret as hp
from benchmarks.measuring import COLUMNS, Row, peer

__all__ = ["COLUMNS", "MEASUREMENTS"]

# M1 and yearly Tourism are left out on purpose: no choice has seen them, so they remain a clean test.
SETS = [("M3", "yearly"), ("M3", "quarterly"), ("M3", "monthly"), ("Tourism", "quarterly"), ("Tourism", "monthly")]


def scaled_errors() -> Iterator[Row]:
    for competition, frequency in SETS:
        errors = []
        for past, future, period, forecasts in peer("forecasting", "ets_competition.py", [competition, frequency]):
            medians = hp.predict(hp.adaptive(), past).ahead(len(future)).quantiles([0.5])[:, 0]
            scale = abs(np.subtract(past[period:], past[:-period])).mean()
            errors.append([abs(np.subtract(own, future)).mean() / scale for own in (medians, forecasts)])
        (ours, theirs), wins = np.mean(errors, axis=0), np.less(*np.transpose(errors)).mean()
        detail = f"{ours:.3f} against {theirs:.3f}; lower on {wins:.0%} of {len(errors):,} series"
        yield Row(f"{competition} {frequency}: MASE over AutoETS's", ours / theirs, most=1, detail=detail)


MEASUREMENTS = [scaled_errors]
