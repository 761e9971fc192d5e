"""What the pictures share."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from hpregret import checks
from hpregret.display import brief, printable
from hpregret.online import Run
from hpregret.sequences.inputs import Label

# The colour-blind-safe palette of Okabe and Ito.
BLUE, ORANGE, GREEN, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9"
SHADE = "0.9"
LINES: list[dict[str, Any]] = [
    {"color": BLUE, "linestyle": "-"},
    {"color": ORANGE, "linestyle": "--"},
    {"color": GREEN, "linestyle": ":"},
    {"color": PURPLE, "linestyle": "-."},
]
_LONGEST_LABEL = 24


def prepared(ax: Axes | None, title: str, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(8.5, 4), layout="constrained")[1]
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes) -> None:
    """Beside the axes, where it hides nothing."""
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small")


def text(label: Any) -> str:
    """A user's label, which matplotlib must not read as a formula."""
    shown = printable(label)
    return (shown if len(shown) <= _LONGEST_LABEL else f"{shown[: _LONGEST_LABEL - 1]}…").replace("$", r"\$")


def time_axis(run: Run, ax: Axes, rounds: np.ndarray) -> np.ndarray:
    """For these rounds, the run's own index where it is of dates or numbers in order, and otherwise positions."""
    index = run.index[rounds]
    if index.dtype.kind not in "iufM" or not index.is_monotonic_increasing:
        index = pd.Index(rounds)
    if index.dtype.kind == "M":
        index = index.tz_localize(None)
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif index.dtype.kind != "f" or (index == index.round()).all():
        # Years and rounds are whole, and are written in full.
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        ax.ticklabel_format(axis="x", useOffset=False, style="plain")
    ax.set_xlabel(text(index.name or ("date" if index.dtype.kind == "M" else "round")))
    return index.to_numpy()


def outcome_name(run: Run) -> str:
    return "outcome" if run.name is None else text(run.name)


def component_number(run: Run, component: Label) -> int | None:
    """The position of a vector outcome's component, given by label or by position."""
    labels = run.components or ()
    if component is None or str(component) in map(str, labels):
        return None if component is None else [*map(str, labels)].index(str(component))
    if isinstance(component, int | np.integer) and 0 <= component < len(labels):
        return int(component)
    raise ValueError(f"component takes one of the outcomes' components, {brief(labels)}, not {component!r}.")


def latest(run: Run, group: Label, last: int | None) -> tuple[np.ndarray, str]:
    """The last rounds of a group, and the words for them in a title."""
    if group is not None and group not in run.group_labels:
        raise ValueError(f"group takes one of the run's groups, {brief(run.group_labels)}, not {group!r}.")
    number = run.last_group if group is None else run.group_labels.index(group)
    rounds = np.flatnonzero(run.rounds.groups == number)
    shown = rounds if last is None else rounds[-checks.whole_number("last", last, 1) :]
    which = f" of {text(run.group_labels[number])}" if len(run.group_labels) > 1 else ""
    return shown, which + ("" if len(shown) == len(rounds) else f", last {last:,} of {len(rounds):,} rounds")
