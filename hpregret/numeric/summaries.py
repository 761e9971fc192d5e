"""From what the ensemble says of some rounds to their forecast."""

import numpy as np

from hpregret.forecasts import MixtureDensity
from hpregret.forecasts.mixtures import REAL_NUMBERS, Part
from hpregret.forecasts.quantities import Form, quantities
from hpregret.numeric.ensemble import Summary

# Members on logs grow in a straight line beyond this many times the largest outcome so far.
_HEADROOM = 1.5
# Those of a summary, and then a lump at the floor.
_FORMS = np.array([0, Form.LOG, 0, Form.COUNT, 0], np.int8)


def top_of(summary: Summary) -> np.ndarray:
    return np.log(_HEADROOM * np.where(summary.largest > 0, summary.largest, 1))


def forecast_of(summary: Summary, floor: float) -> MixtureDensity:
    """The summary has a first axis of rounds."""
    weights, df, loc, scale = (np.pad(x, ((0, 0), (0, 1))) for x in summary[:4])
    weights[:, -1], df[:, -1] = weights[:, 1] * summary.zero_chance, 2
    weights[:, 1] -= weights[:, -1]
    flags = summary.is_whole * Form.WHOLE + summary.has_floor * Form.FLOOR + (1 - summary.is_scored) * Form.UNSCORED
    loc, scale = (np.where(weights > 0, x, 0) for x in (loc, scale))
    leaves = {"form": _FORMS + flags.astype(np.int8)[:, None], "df": df, "loc": loc, "scale": scale}
    leaves["top"] = top_of(summary)[:, None] * (_FORMS == Form.LOG)
    # Means take a quadrature, so they wait until they are asked for.
    return MixtureDensity(REAL_NUMBERS, (Part(quantities(floor), leaves, weights),), np.full(len(weights), np.nan))
