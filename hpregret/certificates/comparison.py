"""Ranking runs on the same data by log score."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from hpregret import checks
from hpregret.certificates.certificate import same_data
from hpregret.online.run import Run


def compare(runs: Mapping[str, Run] | Sequence[Run]) -> pd.DataFrame:
    """Runs from best to worst by total log score, over the rounds that all of them scored.

    `difference` is from the best run, in nats. Its `standard_error` allows for correlation between nearby rounds (Newey
    and West 1987).

    Args:
        runs: A dict or list of runs on the same data.

    >>> import hpregret as hp
    >>> y = [0, 1] * 20
    >>> hp.compare({order: hp.predict(hp.Markov(2, order), y) for order in (0, 1)}).index.tolist()
    [1, 0]
    """
    if not isinstance(runs, Mapping | Sequence) or len(runs) < 2:
        raise ValueError("runs takes a dict or list of at least two runs on the same data.")
    named = dict(runs.items() if isinstance(runs, Mapping) else enumerate(runs))
    for name, run in named.items():
        checks.instance("runs", run, Run, "{'chain': run, 'seasonal': other}")
        if not same_data(next(iter(named.values())), run):
            raise ValueError(f"runs takes runs on the same data, index and kind of outcome, and {name!r} is not.")
    shared = np.all([run.scored for run in named.values()], axis=0)
    if not shared.any():
        raise ValueError("runs has no round that every run scored.")
    scores = {name: run.log_scores[shared] for name, run in named.items()}
    best = max(scores.values(), key=np.sum)
    rows = [(own.sum(), (own - best).sum(), _standard_error(own - best), len(own)) for own in scores.values()]
    table = pd.DataFrame(rows, index=list(named), columns=["log_score", "difference", "standard_error", "rounds"])
    return table.sort_values("log_score", ascending=False, kind="stable")


def _standard_error(differences: np.ndarray) -> float:
    """Of the sum."""
    if not np.isfinite(differences).all():
        return np.nan
    centred = differences - differences.mean()
    lags = int(4 * (len(centred) / 100) ** (2 / 9))
    nearby = sum((1 - lag / (lags + 1)) * (centred[lag:] @ centred[:-lag]) for lag in range(1, lags + 1))
    return float(np.sqrt(max(centred @ centred + 2 * nearby, 0)))
