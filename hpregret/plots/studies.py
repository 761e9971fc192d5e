"""A study's realised regret against its envelopes."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from hpregret.display import exact_percent
from hpregret.plots.style import BLUE, GREEN, ORANGE, PURPLE, SHADE, SKY, legend, prepared

if TYPE_CHECKING:
    import xarray as xr

_ENVELOPES = {
    "tail_tv": (ORANGE, "^", "--"),
    "tail_kl": (PURPLE, "s", "--"),
    "tail_redundancy": (BLUE, "o", "--"),
    "tail_leader": ("#E69F00", "P", "--"),
    "expected_kl": (GREEN, "D", ":"),
    "expected_tv": (SKY, "v", ":"),
}


def envelopes(study: "xr.Dataset", ax: Axes | None = None) -> Axes:
    """The paper's Figure 1, with the envelopes. Dashed ones bound the 1 − δ quantile, and dotted ones the mean.

    Args:
        study: The result of `simulate`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.

    >>> import hpregret as hp
    >>> study = hp.simulate(hp.Markov(2), horizon=100, runs=500)
    >>> hp.plot.envelopes(study).get_xlabel()
    'rounds T'
    """
    delta, runs, loss_range = study.attrs["delta"], study.sizes["run"], study.attrs["loss_range"]
    ax = prepared(
        ax, f"Regret in {runs:,} runs, and its envelopes at δ = {delta:g}", "rounds T", "average regret a round"
    )
    time, regret = study["time"].values, study["regret"].values
    for name, (colour, marker, dashes) in _ENVELOPES.items():
        if name in study["bound"]:
            # Rounding error in place of a zero would stretch the log axis by many decades.
            path = study["envelope"].sel(bound=name).where(lambda values: values > 1e-7).values
            ax.plot(time, path, color=colour, marker=marker, linestyle=dashes, markevery=0.12, markersize=5, label=name)

    levels = sorted({1 - delta, *([0.99] if runs >= 1000 else []), 0.75}, reverse=True)
    quantiles = np.array([np.quantile(column, levels) for column in regret.T]).T
    for level, path in zip(levels, quantiles, strict=True):
        grey, width = ("0.25", 1.6) if level == 1 - delta else ("0.6", 0.9)
        label = f"realised {exact_percent(level)} quantile"
        ax.plot(time, path, "-" if level >= 1 - delta else "-.", color=grey, linewidth=width, label=label)
    ax.plot(time, regret.mean(axis=0), color="black", linewidth=2.8, label="realised mean")

    ax.set_xscale("log")
    if any((np.asarray(line.get_ydata()) > 0).any() for line in ax.lines):
        ax.set_yscale("log", nonpositive="mask")
    ax.margins(x=0)
    if loss_range < (top := ax.get_ylim()[1]):
        ax.axhspan(loss_range, top, color=SHADE, zorder=0, label="vacuous: above any\npossible regret")
        ax.set_ylim(top=top)
    legend(ax)
    return ax
