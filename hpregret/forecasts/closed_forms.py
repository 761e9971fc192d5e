"""Checking a distribution's CDF, mean and total probability against the integral of its density."""

import numpy as np
import numpyro.distributions as dist

from hpregret.forecasts import components
from hpregret.forecasts.gaussians import NormalWithGaps
from hpregret.forecasts.mixtures import MixtureDensity, Part
from hpregret.sequences.spaces import Numbers

KNOWN = dist.Normal, NormalWithGaps
_LEVELS = np.linspace(0.05, 0.95, 7)
# How far a closed form may be from the integral of its density, which has errors of its own.
_TOLERANCE = 3e-3


def trust_if_known(kind: components.Kind) -> bool:
    """The tests check the commonest distributions once for all, since a check costs several compilations."""
    is_known = type(kind) is components.Kind and kind.family in KNOWN
    if is_known:
        kind.has_cdf = kind.has_mean = True
    return is_known


def check_closed_forms(kind: components.Kind, space: Numbers, leaves: dict[str, np.ndarray]) -> str | None:
    """Each probe is a round of a forecast with one component, whose density is then integrated."""
    probes = MixtureDensity(space, (Part(kind, leaves, np.ones((4, 1))),))
    totals, table = probes.tabulated_total(), probes.table
    usable = probes.average(components.validity, np.zeros((4, 1)))[:, 0] > 0
    complete = usable & (abs(totals - 1) < _TOLERANCE / 3)
    picks = [np.searchsorted(row, _LEVELS * row[-1]).clip(max=len(row) - 1) for row in table.totals]
    points = np.take_along_axis(table.points, np.stack(picks), axis=1)

    try:
        stated = probes.average(components.cdf, points)
    except NotImplementedError:
        stated = np.full(points.shape, np.nan)
    errors = stated - probes.tabulated_cdf(points, np.arange(4))
    kind.has_cdf = not (np.isnan(stated).all() or (abs(errors[complete]) > _TOLERANCE).any())
    kind.has_mean = _means_agree(probes, points, complete)
    # A table can miss a sharp peak, but where it keeps pace with the CDF, the CDF vouches for the rest.
    keeps_pace = (np.ptp(errors, axis=1) < _TOLERANCE) & (np.ptp(stated, axis=1) > 0.2)
    if usable.any() and not (keeps_pace | (abs(totals - 1) < 0.02))[usable].any():
        return (
            f"The {kind.family.__name__} distribution of the outcomes has a total probability of "
            f"{totals[usable][0]:.3g} over {space}, not 1. Look for a density that is not normalised, counts moved "
            "by something other than a whole number, or a mixture of counts with real values."
        )
    return None


def _means_agree(probes: MixtureDensity, points: np.ndarray, complete: np.ndarray) -> bool:
    try:
        stated = probes.average(components.mean, points[:, :1])[:, 0]
    except NotImplementedError:
        return False
    with np.errstate(invalid="ignore", divide="ignore"):
        means, spread = probes.tabulated_mean() / probes.tabulated_total(), np.ptp(points, axis=1) + probes.space.whole
        differs = abs(stated - means) > 0.02 * (spread + abs(means - np.median(points, axis=1)))
    return not (complete & np.isfinite(stated) & np.isfinite(means) & differs).any()
