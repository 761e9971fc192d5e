"""Looking inside a run: calibration, the most probable tree, and the engine's health."""

from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import binom

from hpregret import checks
from hpregret.conjugate.best_tree import Tree
from hpregret.online import Run
from hpregret.plots.style import BLUE, ORANGE, SHADE, SKY, component_number, legend, prepared, text
from hpregret.sequences.inputs import Label

_MOST_LEAVES = 24


def calibration(run: Run, ax: Axes | None = None, *, bins: int = 10, component: Label = None) -> Axes:
    """For symbols, how often those given each probability came. For numbers, a histogram of `run.pit`.

    Args:
        run: The result of `predict`, `score` or `Learner.run`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.
        bins: How many ranges of probability there are.
        component: Which component of a vector outcome to draw. By default they are pooled.

    >>> import hpregret as hp
    >>> run = hp.predict(hp.Markov(2), [0, 1, 1] * 10)
    >>> hp.plot.calibration(run).get_title("left")
    'Calibration'
    """
    edges = np.linspace(0, 1, checks.whole_number("bins", bins, 1) + 1)
    if run.probabilities is None:
        ax = prepared(ax, "Calibration", "where the outcome fell in its forecast (PIT)", "share of rounds")
        values = run.pit if (number := component_number(run, component)) is None else run.pit[:, number]
        values = values[~np.isnan(values)]
        shares = np.histogram(values, edges)[0] / len(values)
        low, high = np.array(binom.interval(0.95, len(values), 1 / bins)) / len(values)
        ax.axhspan(low, high, color=SHADE, zorder=0, label="95% range if calibrated")
        ax.stairs(shares, edges, baseline=None, color=BLUE, linewidth=2, label="these forecasts")
        ax.set(xlim=(0, 1), ylim=(0, None))
    else:
        ax = prepared(ax, "Calibration", "forecast probability", "how often it came")
        stated = run.probabilities[run.scored]
        counts, totals = np.histogram(stated, edges)[0], np.histogram(stated, edges, weights=stated)[0]
        came = np.histogram(np.exp(run.log_scores[run.scored]).clip(max=1), edges)[0]
        used = counts > 0
        chances = totals[used] / counts[used]
        low, high = np.array(binom.interval(0.95, counts[used], chances.clip(1e-12, 1 - 1e-12))) / counts[used]
        ax.plot([0, 1], [0, 1], "--", color="0.5", linewidth=1, label="perfect")
        ax.vlines(chances, low, high, color="0.8", linewidth=7, label="95% range if calibrated")
        ax.plot(chances, came[used] / counts[used], "o-", color=BLUE, label="these forecasts")
    legend(ax)
    return ax


def tree(run: Run | Tree, ax: Axes | None = None) -> Axes:
    """The most probable context tree, read from the root into the past. Only its busiest leaves are drawn.

    Args:
        run: A run of a `ContextTree` or of `universal`, or its `most_probable_tree()`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.

    >>> import hpregret as hp
    >>> hp.plot.tree(hp.predict(hp.ContextTree("ab", 3), "aab" * 20)).get_xlabel()
    'rounds back'
    """
    found = run if isinstance(run, Tree) else run.most_probable_tree()
    busiest = np.sort(np.argsort(-found.visits, kind="stable")[:_MOST_LEAVES])
    part = f"the {len(busiest)} busiest of " if len(busiest) < len(found.leaves) else ""
    title = f"Most probable tree: {part}{len(found.leaves):,} leaves, posterior {found.posterior:.2g}"
    ax = prepared(ax, title, "rounds back", "context")
    paths = [found.leaves[leaf][::-1] for leaf in busiest]
    rows: dict[tuple, list[int]] = {}
    for row, path in enumerate(paths):
        for depth in range(len(path) + 1):
            rows.setdefault(path[:depth], []).append(row)
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": BLUE}
    for node, below in rows.items():
        height, parent = fmean(below), fmean(rows[node[:-1]])
        if node:
            ax.plot([len(node) - 1, len(node) - 1, len(node)], [parent, height, height], color="0.5", linewidth=1)
        ax.text(len(node), height, text(node[-1]) if node else "now", ha="center", va="center", bbox=box, size="small")
    deepest = max(map(len, paths))
    for row, leaf in enumerate(busiest):
        best = int(found.probabilities[leaf].argmax())
        forecast = (
            f"next {text(found.states[best])}: {found.probabilities[leaf, best]:.0%} ({found.visits[leaf]:,} visits)"
        )
        ax.plot([len(paths[row]), deepest + 0.5], [row, row], ":", color="0.8", linewidth=0.8)
        ax.text(deepest + 0.55, row, forecast if found.visits[leaf] else "never seen", va="center", size="small")
    ax.set(xlim=(-0.4, 1.4 * deepest + 1.4), ylim=(len(paths) - 0.4, -0.6), xticks=range(deepest + 1), yticks=[])
    ax.spines["left"].set_visible(False)
    return ax


def health(run: Any, ax: Axes | None = None) -> Axes:
    """The effective sample size before and after each refresh of SMC or NUTS, for a run or a Gibbs fit.

    Args:
        run: A run or a Gibbs fit.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.

    >>> import hpregret as hp
    >>> run = hp.predict(hp.Markov(2), [0, 1, 1] * 10)
    >>> hp.plot.health(run).get_title("left")
    'Exact: 0 refreshes'
    """
    report, refreshes = run.health, run.health.refreshes
    ax = prepared(ax, f"{report.engine}: {len(refreshes):,} refreshes", "round", "effective sample size")
    if refreshes.empty:
        ax.text(0.5, 0.5, "This run never had to refresh any particles.", ha="center", transform=ax.transAxes)
        return ax
    rounds = np.maximum(refreshes["position"] + 1, 1)
    ax.vlines(rounds, refreshes["ess_before"], refreshes["ess"], color=SKY, linewidth=0.8)
    ax.plot(rounds, refreshes["ess"], "^", color=BLUE, label="of the draws, after a refresh")
    ax.plot(
        rounds, refreshes["ess_before"], "v", color=ORANGE, markerfacecolor="white", label="of the weights, before it"
    )
    if report.r_hat is not None:
        ax.plot([], [], " ", label=f"worst R-hat {report.r_hat:.3f}")
        diverged = refreshes["divergences"] > 0
        ax.plot(
            rounds[diverged], refreshes["ess"][diverged], "kx", markersize=9, label=f"{report.divergences} divergences"
        )
    ax.set(xscale="log", ylim=(0, None))
    legend(ax)
    return ax
