"""Several steps ahead: the fan from the last round, and a backtest's errors and coverage."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hpregret import checks
from hpregret.backtests import Backtest
from hpregret.online import Run
from hpregret.plots.marks import BAND_LEVELS, bands, shaded_rows
from hpregret.plots.style import LINES, SHADE, component_number, latest, legend, outcome_name, prepared, text, time_axis
from hpregret.sequences.inputs import Covariates, Label
from hpregret.times import regular_step


def fan(
    run: Run,
    ax: Axes | None = None,
    *,
    steps: int = 12,
    last: int | None = None,
    group: Label = None,
    covariates: Covariates | None = None,
    component: Label = None,
) -> Axes:
    """The latest outcomes, and the forecasts of the next steps: intervals for numbers, and probabilities for symbols.

    Args:
        run: The result of `predict` or `Learner.run`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.
        steps: How many rounds ahead to draw.
        last: How many past rounds to draw. By default it is five for each step.
        group: Which group to draw. By default it is the last round's.
        covariates: Those of the rounds to come, as in `Run.ahead`.
        component: Which component of a vector outcome to draw. By default it is the first.

    >>> import hpregret as hp
    >>> hp.plot.fan(hp.predict(hp.Markov(2), [0, 1, 1] * 3), steps=4).get_title("left")
    'The next 4 rounds'
    """
    ahead, number = run.ahead(steps, group, covariates), component_number(run, component) or 0
    shown, which = latest(run := run.in_time_order, group, None)
    shown = shown[-checks.whole_number("last", 5 * steps if last is None else last, 1) :]
    unit = run.timeline.step.noun(str(run.time_name).lower()) if run.timeline and run.timeline.step else "round"
    ax = prepared(ax, f"The next {steps:,} {unit}s{which}", "", outcome_name(run))
    time, outcomes = time_axis(run, ax, shown), run.rounds.outcomes[shown]
    coming = _after(time, steps)
    if ahead.probabilities is None or run.states is None:
        quantiles = ahead.quantiles(BAND_LEVELS).reshape(steps, -1, 5)[:, number]
        outcomes = outcomes.reshape(len(shown), -1)[:, number]
        ax.plot(time, outcomes, "k.-", markersize=4, linewidth=0.8, label="outcome")
        bands(ax, np.append(time[-1:], coming), np.vstack([np.full(5, outcomes[-1]), quantiles]))
    else:
        past = np.zeros((len(shown), len(run.states)))
        shaded_rows(
            ax,
            np.append(time, coming),
            np.vstack([past, ahead.probabilities]),
            np.append(outcomes, [-1] * steps),
            run.states,
        )
    legend(ax)
    return ax


def _after(time: np.ndarray, steps: int) -> np.ndarray:
    """By the times' own step, or else their mean distance."""
    counts = np.arange(1, steps + 1)
    if step := regular_step(time[:-1], time[1:]):
        return step.after(np.repeat(time[-1:], steps), counts)
    one = np.timedelta64(1, "D") if time.dtype.kind == "M" else 1
    return time[-1] + counts * ((time[-1] - time[0]) / (len(time) - 1) if time[-1] > time[0] else one)


def _by_step(test: Backtest, ax: Axes, lines: dict[str, str], group: Label) -> Any:
    """Of vectors, the components are averaged."""
    summary = test.summary() if group is None else test.summary(by="group")
    if group is not None:
        if not (is_own := summary.index.get_level_values("group") == group).any():
            raise ValueError(f"group takes one of the groups that were scored, not {group!r}.")
        summary = summary[is_own]
        ax.set_title(f"{ax.get_title('left')}, in {text(group)}", loc="left", fontsize="medium", fontweight="bold")
    summary = summary.groupby("step").mean()
    for (name, label), style, marker in zip(lines.items(), LINES, "osD^", strict=False):
        ax.plot(summary.index, summary[name], marker=marker, markersize=4, label=label, **style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return summary


def errors(test: Backtest, ax: Axes | None = None, *, group: Label = None) -> Axes:
    """A backtest's error at each step, beside the naive rules': of the median for numbers, and the loss for symbols.

    Args:
        test: The result of `backtest`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.
        group: One group to draw. By default it is the mean over all of them.

    >>> import hpregret as hp
    >>> hp.plot.errors(hp.backtest(hp.Markov(2), [0, 1, 1] * 10, steps=2)).get_ylabel()
    'mean loss'
    """
    name, measure = ("mae", "mean absolute error") if "median" in test.table else ("loss", "mean loss")
    lines = {name: "these forecasts", f"naive_{name}": "naive"}
    if test.period > 1:
        lines[f"seasonal_naive_{name}"] = f"seasonal naive, period {test.period}"
    ax = prepared(ax, "Error by step", "steps ahead", measure)
    _by_step(test, ax, lines, group)
    ax.set_ylim(bottom=min(ax.dataLim.y0, 0))
    legend(ax)
    return ax


def coverage(test: Backtest, ax: Axes | None = None, *, group: Label = None) -> Axes:
    """How often a backtest's intervals or sets held the outcome at each step, before and after calibration.

    Args:
        test: The result of `backtest`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.
        group: One group to draw. By default it is the mean over all of them.

    >>> import hpregret as hp
    >>> hp.plot.coverage(hp.backtest(hp.Markov(2), [0, 1, 1] * 10, steps=2)).get_title("left")
    'Coverage by step'
    """
    ax = prepared(ax, "Coverage by step", "steps ahead", "share of outcomes held")
    summary = _by_step(test, ax, {"calibrated_coverage": "calibrated", "coverage": "the model's own"}, group)
    ax.axhline(test.level, color="0.4", linewidth=0.8, label="the level")
    least, bound = min(ax.dataLim.y0, 3 * test.level - 2), summary["coverage_bound"].to_numpy()
    edges = np.append(summary.index - 0.5, summary.index[-1] + 0.5)
    ends = np.clip(test.level + np.outer([-1, 1], bound), 0, 1)
    ax.stairs(
        ends[1], edges, baseline=ends[0], fill=True, color=SHADE, zorder=0, label="guaranteed range\nof the calibrated"
    )
    ax.set(ylim=(max(least - 0.02, 0), 1.005), xlim=edges[[0, -1]])
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend(ax)
    return ax
