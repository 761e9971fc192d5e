"""Ranking runs, or backtests, on the same data by log score."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hpregret import checks
from hpregret.backtests import Backtest
from hpregret.certificates.certificate import same_data
from hpregret.online.cutoffs import rounds_seen
from hpregret.online.run import Run
from hpregret.online.since import scored_since
from hpregret.sequences.inputs import Label


def compare(runs: Mapping[Any, Run | Backtest] | Sequence[Run | Backtest], since: Label = None) -> pd.DataFrame:
    """Runs or backtests from best to worst by total log score, over the forecasts that all of them scored.

    `difference` is from the best, in nats. Its `standard_error` allows for correlation between nearby forecasts (Newey
    and West 1987), and in full for those that overlap or share a time.

    Args:
        runs: A dict or list of runs on the same data, or of backtests.
        since: The first outcome that counts, as in `backtest`. A late one keeps vague priors from deciding the order.

    >>> import hpregret as hp
    >>> y = [0, 1] * 20
    >>> hp.compare({order: hp.predict(hp.Markov(2, order), y) for order in (0, 1)}, since=10).index.tolist()
    [1, 0]
    """
    if not isinstance(runs, Mapping | Sequence) or len(runs) < 2:
        raise ValueError("runs takes a dict or list of at least two runs on the same data.")
    named = dict(runs.items() if isinstance(runs, Mapping) else enumerate(runs))
    first = next(iter(named.values()))
    for name, run in named.items():
        checks.instance(
            "runs",
            run,
            Backtest if isinstance(first, Backtest) else Run,
            "{'chain': run, 'seasonal': other}, all runs or all backtests",
        )
        if not same_data(first, run):
            raise ValueError(f"runs takes runs on the same data, index and kind of outcome, and {name!r} is not.")
    named = {name: run.in_time_order if isinstance(run, Run) else run for name, run in named.items()}
    labelled = max(named.values(), key=lambda run: (run.timeline is not None, not isinstance(run.index, pd.RangeIndex)))
    rounds = labelled.rounds
    scores = pd.concat([_scores(run) for run in named.values()], axis=1, join="inner").dropna().sort_index()
    is_scored = scored_since(since, rounds, labelled.index, labelled.timeline, labelled.reading)
    scores = scores[is_scored[scores.index.get_level_values(1)]]
    if scores.empty:
        raise ValueError("runs has no round that every run scored.")
    cutoffs, targets = (scores.index.get_level_values(level).to_numpy() for level in (0, 1))
    # Forecasts that were made at one time count as one.
    cutoffs = (rounds_seen(rounds)[cutoffs] if isinstance(first, Backtest) else rounds.sections()[0][targets]) - 1
    order = np.argsort(cutoffs, kind="stable")
    scores, cutoffs, targets = scores.iloc[order], cutoffs[order], targets[order]
    starts = np.flatnonzero(np.diff(cutoffs, prepend=cutoffs[0] - 1))
    # How many later cutoffs come before the last of a cutoff's forecasts is resolved.
    overlap = (
        int((np.searchsorted(cutoffs[starts], np.maximum.reduceat(targets, starts)) - np.arange(len(starts))).max()) - 1
    )
    best, rows = max(scores.to_numpy().T, key=np.sum), []
    for own in scores.to_numpy().T:
        differences = np.add.reduceat(own - best, starts)
        rows.append((own.sum(), differences.sum(), _standard_error(differences, overlap), len(own)))
    table = pd.DataFrame(rows, index=list(named), columns=["log_score", "difference", "standard_error", "rounds"])
    return table.sort_values("log_score", ascending=False, kind="stable")


def _scores(run: Run | Backtest) -> pd.Series:
    """By the positions of each forecast's cutoff and target."""
    if isinstance(run, Backtest):
        return run.table["log_score"][~run.table.index.duplicated()]
    positions = np.arange(len(run))
    return pd.Series(run.log_scores, pd.MultiIndex.from_arrays([positions - 1, positions]))


def _standard_error(differences: np.ndarray, overlap: int) -> float:
    """Of the sum. Lags up to `overlap` count in full, and the next few less and less."""
    if not np.isfinite(differences).all():
        return np.nan
    centred, count = differences - differences.mean(), len(differences)
    taper = int(4 * (count / 100) ** (2 / 9)) + 1
    lags = np.arange(1, min(overlap + taper, count))
    products = np.array([centred[lag:] @ centred[:-lag] for lag in lags])
    # The first weights can give too little, or even less than nothing, where the second cannot.
    weights = np.minimum(1, 1 - (lags - overlap) / taper), 1 - lags / (overlap + taper)
    variance = centred @ centred + 2 * max(own @ products for own in weights)
    # Each lag that counts in full loses its share of the variance to the centring.
    return float(np.sqrt(max(variance, 0) / (1 - min(2 * overlap / count, 0.9))))
