"""How groups that share no parameters have erred together, so that their joint paths can do so too."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from hpregret.forecasts import Forecast
from hpregret.sequences.rounds import Rounds

_LATEST_TIMES = 100
# With this many times, the correlations count by half. Shrinking them keeps a short past from tying the groups.
_PRIOR_TIMES = 5


def errors_of(rounds: Rounds, groups: np.ndarray, recorded: Callable[[np.ndarray], Forecast]) -> np.ndarray | None:
    """A row for each group, of the normal scores of its latest outcomes, scaled so that products are correlations."""
    if len(groups) < 2 or not rounds.has_simultaneous:
        return None
    places = np.full(max(groups.max(), rounds.groups.max()) + 1, -1)
    places[groups] = np.arange(len(groups))
    rows, times = np.flatnonzero((places[rounds.groups] >= 0) & rounds.observed), rounds.sections()[0]
    latest = np.unique(times[rows])[-_LATEST_TIMES:]
    if not len(latest):
        return None
    rows = rows[times[rows] >= latest[0]]
    below, up_to = recorded(rows).chances_around(rounds.outcomes[rows])
    errors = np.full((len(groups), len(latest)), np.nan)
    errors[places[rounds.groups[rows]], latest.searchsorted(times[rows])] = ndtri(
        ((below + up_to) / 2).clip(1e-3, 1 - 1e-3)
    )
    counts = (~np.isnan(errors)).sum(axis=1, keepdims=True)
    errors = np.nan_to_num(errors - np.nansum(errors, axis=1, keepdims=True) / counts.clip(min=1))
    return errors * np.sqrt(counts / (counts + _PRIOR_TIMES) / (errors**2).sum(axis=1, keepdims=True).clip(min=1e-6))
