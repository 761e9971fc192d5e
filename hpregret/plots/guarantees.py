"""A run's certificate over time, above an estimate of the regret that it really paid."""

import contextlib
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hpregret import bounds, checks
from hpregret.certificates import certify, estimate_regret
from hpregret.families.base import NoClosedFormError
from hpregret.families.user import Model
from hpregret.online import Run
from hpregret.plots.style import BLUE, GREEN, ORANGE, PURPLE, SHADE, legend, prepared


def certificate(
    run: Run,
    ax: Axes | None = None,
    *,
    delta: float = 0.05,
    assume: Model | None = None,
    points: int = 20,
    draws: int = 200,
) -> Axes:
    """What `certify` would have said after each of some rounds. Its guarantee holds for all of them at once.

    Under it is `estimate_regret`, with Lemma 2's envelope at the estimate's median total variation. Neither of those is
    a guarantee. This is the paper's Figure 1 on the run's own data.

    Args:
        run: The result of `predict`, `score` or `Learner.run`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.
        delta: δ, the chance that the guarantee may fail.
        assume: As in `certify`.
        points: How many rounds to certify at.
        draws: How many laws the estimate draws. With 0 it is left out.

    >>> import hpregret as hp
    >>> run = hp.predict(hp.Markov(2), [0, 1, 1] * 10)
    >>> hp.plot.certificate(run, points=3).get_title("left")
    'The certificate over time, δ = 0.05'
    """
    ax = prepared(ax, f"The certificate over time, δ = {delta:g}", "rounds so far", "regret a round")
    times = np.geomspace(min(10, len(run)), len(run), checks.whole_number("points", points, 1))
    times = np.unique(times.round().astype(int))
    found = [certify(run, delta, assume, until=int(time)) for time in times]
    limits = np.array([each.bound for each in found], dtype=float)
    ax.plot(times, limits, "o-", color=BLUE, markersize=4, label="bound against the oracle")
    if found[-1].hindsight is not None:
        hindsight = np.array([each.hindsight for each in found], dtype=float)
        ax.plot(times, hindsight, "--", color=ORANGE, label="against the best fixed rule")
    if checks.whole_number("draws", draws) and found[-1].rounds:
        with contextlib.suppress(NoClosedFormError):
            _estimate(ax, estimate_regret(run, assume, draws).sel(time=slice(times[0], None)), delta)
    if refuted := [time for time, each in zip(times, found, strict=True) if each.refuted]:
        ax.axvspan(
            refuted[0], times[-1] * 1.02, facecolor=SHADE, edgecolor="0.7", hatch="//", label="assumption refuted"
        )
    ax.axhline(0, color="0.5", linewidth=0.6)
    ax.set_xscale("log")
    # Envelopes lie far above the regret, which may be negative.
    ax.set_yscale(
        "symlog",
        linthresh=10.0 ** np.ceil(np.log10((run.loss.range if run.loss.range < np.inf else 1) / len(run)) + 0.5),
    )
    ax.yaxis.set_major_formatter("{x:g}")
    legend(ax)
    return ax


def _estimate(ax: Axes, estimate: Any, delta: float) -> None:
    time, loss_range = estimate["time"].values, estimate.attrs["loss_range"]
    low, middle, high = np.quantile(estimate["regret"].values, [0.05, 0.5, 0.95], axis=0)
    if np.isfinite(loss_range):
        tv, rounds = np.median(estimate["tv"].values, axis=0), estimate["rounds"].values
        envelope = bounds.pathwise(tv=tv, horizon=rounds, delta=delta, loss_range=loss_range)
        ax.plot(time, envelope, ":", color=PURPLE, linewidth=2, label="Lemma 2's envelope, estimated")
    ax.plot(time, middle, color=GREEN, label="estimated regret: median")
    ax.fill_between(time, low, high, color=GREEN, alpha=0.25, linewidth=0, label="estimated regret: 90% band")
