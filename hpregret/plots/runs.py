"""A run over time: its forecasts, its latents and its losses."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hpregret.display import brief
from hpregret.forecasts.vectors import VectorMixture
from hpregret.online import Run
from hpregret.online.baselines import baseline_losses
from hpregret.plots.marks import BAND_LEVELS, bands, shaded_rows
from hpregret.plots.style import (
    LINES,
    component_number,
    latest,
    legend,
    outcome_name,
    prepared,
    text,
    time_axis,
)
from hpregret.sequences.arrays import under
from hpregret.sequences.inputs import Label

_MOST_POINTS = 2000


def forecasts(
    run: Run, ax: Axes | None = None, *, last: int = 150, group: Label = None, component: Label = None
) -> Axes:
    """The latest forecasts with what then happened: probabilities for symbols, and intervals for numbers.

    Args:
        run: The result of `predict`, `score` or `Learner.run`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.
        last: How many rounds to draw.
        group: Which group to draw. By default it is the last round's.
        component: Which component of a vector outcome to draw. By default it is the first.

    >>> import hpregret as hp
    >>> run = hp.predict(hp.Markov(2), [0, 1, 1] * 10)
    >>> hp.plot.forecasts(run).get_title("left")
    'Forecasts and outcomes'
    """
    shown, which = latest(run := run.in_time_order, group, last)
    ax = prepared(ax, f"Forecasts and outcomes{which}", "", outcome_name(run))
    time, outcomes = time_axis(run, ax, shown), run.rounds.outcomes[shown]
    number = component_number(run, component)
    if run.probabilities is None or run.states is None:
        recent = run.forecasts.with_arrays({name: x[shown] for name, x in under("forecast", run.record).items()})
        if isinstance(recent, VectorMixture) and run.components:
            recent, outcomes = recent.component(number or 0), outcomes[:, number or 0]
            ax.set_ylabel(
                text(run.components[number or 0]) if isinstance(run.components[0], str) else f"component {number or 0}"
            )
        _intervals(ax, time, recent.quantiles(BAND_LEVELS), outcomes)
    elif len(run.states) == 2:
        ax.plot(time, run.probabilities[shown, 1], drawstyle="steps-mid", label="forecast", **LINES[0])
        ax.plot(time, np.where(outcomes < 0, np.nan, outcomes), "k|", label="outcome: 1 if it came")
        ax.set(ylabel=f"probability of {text(run.states[1])}", ylim=(-0.05, 1.05))
    else:
        shaded_rows(ax, time, run.probabilities[shown], outcomes, run.states)
    legend(ax)
    return ax


def latents(
    run: Run, ax: Axes | None = None, *, name: str | None = None, last: int | None = None, group: Any = None
) -> Axes:
    """The filtered mean of each latent that has a value a round, with a line for each of its first few elements.

    Args:
        run: The result of `predict` or `Learner.run`, for a model with such latents or with `kalman`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.
        name: Which of `run.latents` to draw. By default it is all of them.
        last: How many rounds to draw. By default it is all of them.
        group: Which group to draw. By default it is the last round's.

    >>> import hpregret as hp
    >>> level = lambda y: hp.kalman("y", y, state_cov=1, noise_cov=1, initial_cov=1)
    >>> hp.plot.latents(hp.predict(level, [2.0, None, 1.0])).get_title("left")
    'Filtered latents'
    """
    if not (run := run.in_time_order).latents:
        raise ValueError("This run's model has no latent with a value for each round.")
    if name is not None and name not in run.latents:
        raise ValueError(f"name takes one of the run's latents, {brief([*run.latents])}, not {name!r}.")
    shown, which = latest(run, group, last)
    ax = prepared(ax, f"Filtered latents{which}", "", "mean, given the outcomes so far")
    time, lines = time_axis(run, ax, shown), {}
    for own in [name] if name else run.latents:
        for place in np.ndindex(run.latents[own].shape[1:]):
            lines[text(own) + (str([*place]) if place else "")] = run.latents[own][(shown, *place)]
    for (label, means), style in zip(lines.items(), LINES, strict=False):
        ax.plot(time, means, label=label, **style)
    if len(lines) > len(LINES):
        ax.plot([], [], " ", label=f"and {len(lines) - len(LINES):,} more")
    legend(ax)
    return ax


def _intervals(ax: Axes, time: np.ndarray, quantiles: np.ndarray, outcomes: np.ndarray) -> None:
    bands(ax, time, quantiles)
    ax.plot(time, outcomes, "k.", markersize=4, label="outcome")
    # A vague prior's first intervals would flatten all the rest.
    visible = np.append(outcomes, quantiles[len(time) // 5 :])
    low, high = np.nanmin(visible), np.nanmax(visible)
    if low < high:
        ax.set_ylim(low - (high - low) / 8, high + (high - low) / 8)


def losses(run: Run, ax: Axes | None = None) -> Axes:
    """Cumulative loss, beside that of naive rules.

    Args:
        run: The result of `predict`, `score` or `Learner.run`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.

    >>> import hpregret as hp
    >>> run = hp.predict(hp.Markov(2), [0, 1, 1] * 10)
    >>> hp.plot.losses(run).get_title("left")
    'Cumulative loss'
    """
    run, ax = run.in_time_order, prepared(ax, "Cumulative loss", "", "total loss")
    time = time_axis(run, ax, np.flatnonzero(run.scored))
    points = np.linspace(0, len(time) - 1, min(len(time), _MOST_POINTS)).astype(int)
    paths = {"these forecasts": run.losses[run.scored]} | baseline_losses(run)
    for (name, path), style in zip(paths.items(), LINES, strict=False):
        ax.plot(time[points], np.cumsum(path)[points], label=name, **style)
    legend(ax)
    return ax
