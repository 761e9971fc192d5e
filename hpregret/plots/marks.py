"""Forecasts as marks on axes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from hpregret.plots.style import LINES, SKY, text
from hpregret.sequences.inputs import Label

BAND_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_MOST_STATES = 12


def bands(ax: Axes, time: np.ndarray, quantiles: np.ndarray) -> None:
    """From the quantiles at the `BAND_LEVELS`."""
    ax.fill_between(time, quantiles[:, 0], quantiles[:, 4], color=SKY, alpha=0.3, linewidth=0, label="90% interval")
    ax.fill_between(time, quantiles[:, 1], quantiles[:, 3], color=SKY, alpha=0.7, linewidth=0, label="50% interval")
    ax.plot(time, quantiles[:, 2], label="median", **LINES[0])


def shaded_rows(
    ax: Axes, time: np.ndarray, probabilities: np.ndarray, outcomes: np.ndarray, states: Sequence[Label]
) -> None:
    kept = np.sort(np.argsort(-np.nansum(probabilities, axis=0), kind="stable")[:_MOST_STATES])
    rows, labels = probabilities[:, kept].T, [text(states[state]) for state in kept]
    if len(kept) < len(states):
        rows, labels = np.vstack([rows, 1 - rows.sum(axis=0)]), [*labels, "(others)"]
    row_of = np.full(len(states) + 1, float(len(kept)))
    row_of[kept], row_of[-1] = np.arange(len(kept)), np.nan
    mesh = ax.pcolormesh(time, np.arange(len(rows)), rows, cmap="Blues", vmin=0, vmax=1, shading="nearest")
    ax.plot(time, row_of[outcomes], "ko", markersize=3.5, markerfacecolor="white", markeredgewidth=0.7, label="outcome")
    ax.set_yticks(np.arange(len(rows)), labels)
    ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.02, 0.8)), label="forecast probability")
