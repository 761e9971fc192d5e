"""Catching a table of outcomes that has time along its columns."""

import contextlib
import re
from collections.abc import Iterator

from hpregret.checks import ModelError
from hpregret.sequences.spaces import Shape

_TIME = {"t", "time", "timestep", "timepoint", "round", "date"}
# These name the components too, as the hours of a day do, so they tell only where there are more columns than rows.
_LIKE_TIME = {
    "step",
    "period",
    "hour",
    "day",
    "week",
    "month",
    "quarter",
    "year",
    "trial",
    "obs",
    "observation",
    "data",
}
_SERIES = {"serie", "group", "site", "store", "unit", "subject", "component", "channel", "sensor", "region", "item"}

_REMEDY = "say so with hp.Family(model, time_axis=-1)"


def _names(plate: str, words: set[str]) -> bool:
    return any(word.removesuffix("s") in words or word in words for word in re.findall("[a-z]+", plate.lower()))


def _is_wide(rounds: int | None, shape: Shape | None) -> bool:
    return rounds is not None and bool(shape) and max(shape or ()) > rounds


def refuse_time_in_columns(plates: dict[int, str], rounds: int | None, shape: Shape) -> None:
    """`plates` names the observed site's axes, and `shape` is that of one round's outcome."""
    rows, columns = plates.get(0, ""), plates.get(1, "")
    if not shape or _names(rows, _TIME):
        return
    is_suspect = (_names(columns, _LIKE_TIME) or _names(rows, _SERIES)) and not _names(rows, _LIKE_TIME)
    if _names(columns, _TIME) or (is_suspect and _is_wide(rounds, shape)):
        where = f"{columns!r} along its columns" if columns else f"{rows!r} along its rows"
        raise ModelError(
            f"Each row of y is a round, but the model has the plate {where}. For {shape[0]} rounds, {_REMEDY}. If each "
            f"row is one round of {shape[0]} components, say so with hp.Family(model, components={shape[0]})."
        )


@contextlib.contextmanager
def suspecting_time_in_columns(rounds: int | None, shape: Shape | None) -> Iterator[None]:
    """A model that reads along the wrong axis is refused for all sorts of reasons, none of which names the cause."""
    try:
        yield
    except ModelError as error:
        if not (shape and _is_wide(rounds, shape)):
            raise
        raise ModelError(
            f"{error} Each row of y is a round, and it has {rounds} rows of {shape[0]}. If time runs along its "
            f"columns, {_REMEDY}."
        ) from error.__cause__
