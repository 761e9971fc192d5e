"""Where two pandas objects meet, their labels decide what goes with what. Positions do only where there are none."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from hpregret.display import brief
from hpregret.sequences.clocks import holds_times


def is_default(index: pd.Index) -> bool:
    return index.name is None and index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))


def aligned(objects: Mapping[str, Any], lead: str | None = None) -> dict[str, Any]:
    """The objects, by name, with the rows of each Series and DataFrame in one order: that of `lead`, if it has labels.

    Without such a lead, nothing says which order is meant, so they must have the same one already.
    """
    result = dict(objects)
    labelled = {name: x for name, x in objects.items() if isinstance(x, pd.Series | pd.DataFrame)}
    first = lead if lead in labelled else next(iter(labelled), None)
    for name, other in labelled.items():
        ours, theirs = labelled[str(first)].index, other.index
        if len(ours) != len(theirs) or ours.equals(theirs) or (is_default(theirs) and holds_times(ours)):
            continue
        if is_default(ours) and holds_times(theirs):
            first = name
        elif first == lead and ours.is_unique and theirs.is_unique and (theirs.get_indexer(ours) >= 0).all():
            result[name] = other.iloc[theirs.get_indexer(ours)]
        else:
            row = next((n for n, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b), 0)
            raise ValueError(
                f"{first} and {name} have different indexes: at position {row} they are {ours[row]!r} and "
                f"{theirs[row]!r}. Give them the same labels, each once, or pass .to_numpy() to pair rows by position."
            )
    return result


def positions_of(wanted: Sequence[Any], labels: Sequence[Any], what: str, spare: bool = False) -> list[int]:
    """Where each wanted label is among `labels`. Labels may be spelled as text, as read_csv leaves a header.

    Plain numbering from 0 is positional, unless those numbers are the labels. With `spare`, others are left out.
    """
    for spell in (lambda label: label, str):
        places = {spell(label): position for position, label in enumerate(labels)}
        is_fit = len(places) == len(labels) and (spare or len(labels) == len(wanted))
        if is_fit and all(spell(label) in places for label in wanted):
            return [places[spell(label)] for label in wanted]
    if list(labels) == list(range(len(wanted))):
        return list(labels)
    raise ValueError(
        f"{what} are labelled {brief(list(labels))}, and must be {brief(list(wanted))}, each once and in any order. "
        "Rename them, or pass .to_numpy() to take them by position."
    )


def by_label(values: Any, name: str, *axes: Sequence[Any] | None) -> Any:
    """A Series or DataFrame with each axis in the order of its wanted labels. None leaves an axis as it is."""
    if isinstance(values, pd.Series | pd.DataFrame) and values.ndim == len(axes):
        for axis, wanted in enumerate(axes):
            if wanted is not None:
                what = f"The {'columns' if axis else 'rows'} of {name}"
                values = values.take(positions_of(wanted, values.axes[axis].tolist(), what), axis=axis)
    return values
