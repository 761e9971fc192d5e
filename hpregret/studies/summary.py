"""How a study's realised regret compares with its envelopes."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hpregret import bounds, checks
from hpregret.studies.dataset import envelopes_at
from hpregret.studies.worst_cases import Leader

if TYPE_CHECKING:
    import xarray as xr

_COLUMNS = ["envelope", "realised", "ratio", "exceeded", "vacuous", "vacuous_until"]


def envelopes_of(study: "xr.Dataset", delta: float) -> dict[str, np.ndarray]:
    redundancy = study["redundancy"].values if "redundancy" in study else None
    expectations = study["mean_tv"].values, study["divergence"].values
    leader = Leader(*(study.attrs[f"leader_{x}"] for x in Leader._fields)) if "leader_states" in study.attrs else None
    return envelopes_at(delta, study.attrs["loss_range"], study["time"].values, *expectations, redundancy, leader)


def summarise(study: "xr.Dataset", time: int | None = None, delta: float | None = None) -> pd.DataFrame:
    """A row for each envelope of a study: how often it was exceeded, and how loose it is.

    `realised` is what the envelope bounds: the mean regret for `expected_*`, and otherwise the 1 − δ quantile. `ratio`
    is the envelope over that. `exceeded` is the share of runs above the envelope; for `expected_*`, which do not bound
    single runs, it is 1 if the mean is above it and 0 if not. An envelope is `vacuous` where it is at least the loss's
    range, last at the time `vacuous_until`. `pathwise` differs by run, and is shown at its own 1 − δ quantile.

    Args:
        study: The result of `simulate`.
        time: One of its times. By default it is the last.
        delta: Any δ. By default it is the study's.

    >>> import hpregret as hp
    >>> study = hp.simulate(hp.Markov(2), horizon=100, runs=500)
    >>> bool(hp.summarise(study).loc["tail_tv", "vacuous"])
    True
    """
    times, loss_range = study["time"].values, study.attrs["loss_range"]
    delta = study.attrs["delta"] if delta is None else checks.fraction("delta", delta)
    if time is not None and time not in times:
        raise ValueError(f"time takes one of the study's times, such as {times[-1]}, not {time!r}.")
    now = len(times) - 1 if time is None else int(np.searchsorted(times, time))
    regret, tv = study["regret"].values[:, now], study["tv"].values

    rows, envelopes = {}, envelopes_of(study, delta)
    if envelopes:
        high_tv = np.array([np.quantile(column, 1 - delta) for column in tv.T])
        envelopes["pathwise"] = bounds.pathwise(tv=high_tv, horizon=times, delta=delta, loss_range=loss_range)
    for name, envelope in envelopes.items():
        limit = envelope[now]
        if name == "pathwise":
            limit = bounds.pathwise(tv=tv[:, now], horizon=times[now], delta=delta, loss_range=loss_range)
        on_average = name.startswith("expected")
        realised = regret.mean() if on_average else np.quantile(regret, 1 - delta)
        exceeded = np.mean((realised if on_average else regret) > limit)
        ratio = envelope[now] / realised if realised > 0 else np.inf
        vacuous = envelope >= loss_range
        rows[name] = envelope[now], realised, ratio, exceeded, vacuous[now], times[vacuous].max(initial=0)
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="bound"), _COLUMNS)
