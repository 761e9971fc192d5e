"""`forecast`: a long table in, and a long table of every group's next steps out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hpregret import checks
from hpregret.adapter.program import in_one_call
from hpregret.engines import Engine, EngineWarning
from hpregret.families.adaptive_numbers import covariates_named
from hpregret.families.arranging import arranged
from hpregret.families.user import Model, as_family
from hpregret.grouping import latest_rounds
from hpregret.limits import MAX_RESULT_CELLS, MAX_STEPS, check_size
from hpregret.losses import Loss
from hpregret.online.outlook import columns_ahead
from hpregret.online.prediction import prepared
from hpregret.online.stream import Stream
from hpregret.online.upcoming import DEFAULT_LEVELS, levels_of
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.data import Data, data_of
from hpregret.sequences.inputs import Column, Covariates, Label, Times
from hpregret.sequences.libraries import as_pandas, like_table
from hpregret.sequences.rounds import Rounds, waiting_rounds
from hpregret.sequences.spaces import Alphabet
from hpregret.times import Timeline, show_time
from hpregret.warning import warn


@in_one_call()
def forecast(
    family: Model,
    table: Column,
    steps: int,
    column: Label | list[Label] = None,
    groups: Column | None = None,
    time: Times | None = None,
    covariates: Covariates | None = None,
    quantiles: Sequence[float] = DEFAULT_LEVELS,
    loss: Loss | None = None,
    engine: Engine | None = None,
    seed: int = 0,
    *,
    consecutive: bool = False,
) -> Any:
    """Forecast the next steps of every series in a table.

    The result is a table of the same library, with a row for each group and step. It has the group and the time under
    their own names, `step`, and then `mean` and a `quantile(LEVEL)` for each level, or for symbols `p(LABEL)`.

    Args:
        family: A family such as `adaptive()`, a law, or a NumPyro function.
        table: A long table of pandas, polars or Arrow, or anything else that `predict` takes as `y`. A group's last
            rows that have no outcome are its first steps, and give their covariates.
        steps: How many rounds to forecast in each group.
        column: The column of outcomes, or a list of them for vectors.
        groups: The column of ids, or a list of such columns.
        time: The column of times. By default it is the index, or the table's one column of dates.
        covariates: The columns that are known in advance. Each step then needs a row.
        quantiles: The levels of the quantiles.
        loss: One of `hp.losses`. The result then has the best `action` too.
        engine: By default `Exact` for a closed form, `NaturalGradient` for a large model, and otherwise `SMC`.
        seed: Decides every random draw.
        consecutive: As in `predict`.

    >>> import hpregret as hp
    >>> import pandas as pd
    >>> sales = pd.DataFrame({"month": pd.date_range("2020-01", periods=36, freq="MS"), "sold": [3, 3, 8] * 12})
    >>> hp.forecast(hp.adaptive(), sales, 3, column="sold", quantiles=[0.5]).drop(columns="mean")
           month  step  quantile(0.5)
    0 2023-01-01     1            3.0
    1 2023-02-01     2            3.0
    2 2023-03-01     3            8.0
    """
    steps, levels = checks.whole_number("steps", steps, 1, MAX_STEPS), levels_of(quantiles, "quantiles").ravel()
    family, table, covariates = arranged(as_family(family), table, covariates)
    data = data_of(table, groups, covariates_named(family, covariates, column), column, time, consecutive)
    stream, rounds, line = prepared(family, data, loss, engine, seed)
    count, width = len(stream.encoder.groups), getattr(stream.encoder.space, "size", 1) * (len(levels) + 4)
    check_size(count * steps * width, MAX_RESULT_CELLS, "This table of forecasts", "Use fewer steps or groups.")
    is_waiting = waiting_rounds(rounds.groups, rounds.observed, np.isin(np.arange(len(rounds)), rounds.given))
    rows = _rows_ahead(rounds.groups, is_waiting, steps)
    coming = _coming(rounds, rows, stream, line)
    stream.learn(rounds.without(is_waiting))
    stream.alarm.sound(stream.health())
    columns = columns_ahead(stream, coming, levels, seed)
    if lacking := [label for label, own in zip(stream.encoder.groups, columns["made"], strict=True) if not own.any()]:
        warn(f"There are no forecasts for {len(lacking):,} of the groups, such as {lacking[0]!r}.", EngineWarning)

    # The groups are in the order in which the table first has them.
    first_rows = np.full(count, len(rounds))
    np.minimum.at(first_rows, rounds.groups, np.arange(len(rounds)) if line is None else line.rows)
    order = first_rows.argsort()
    keys = _ids(data, stream, first_rows[order].repeat(steps))
    if line is not None:
        keys[data.time_name] = _times(data, line, rows[order], latest_rounds(rounds.groups, order))
    keys["step"] = np.tile(np.arange(1, steps + 1), count)
    values = _named(
        {name: x[order].reshape(count * steps, *x.shape[2:]) for name, x in columns.items()}, stream, levels
    )
    values = {name: x for name, x in values.items() if loss is not None or name != "action"}
    if clashes := {*data.group_names, data.time_name} & {*values, "step"}:
        raise ValueError(f"The result has a column {clashes.pop()!r} of its own. Rename yours.")
    return like_table(pd.DataFrame(keys | values).infer_objects(), table)


def _rows_ahead(groups: np.ndarray, is_waiting: np.ndarray, steps: int) -> np.ndarray:
    """For each group and step, the position of the round that waits for it. Past the last, it counts down from −1."""
    waiting, counts = np.flatnonzero(is_waiting), np.bincount(groups[is_waiting], minlength=groups.max() + 1)
    rows, places = (
        counts[:, None] - np.arange(1, steps + 1),
        pd.Series(waiting).groupby(groups[waiting]).cumcount().to_numpy(),
    )
    rows[groups[waiting][places < steps], places[places < steps]] = waiting[places < steps]
    return rows


def _coming(rounds: Rounds, rows: np.ndarray, stream: Stream, line: Timeline | None) -> list[Rounds]:
    if rounds.covariates and (is_lacking := (rows < 0) | ~rounds.has_covariates[rows.clip(min=0)]).any():
        group, step = np.argwhere(is_lacking)[0]
        which = f" of group {[*stream.encoder.groups][group]!r}" * (len(rows) > 1)
        when = f" ({show_time(line.index[rows[group, step]])})" if line is not None and rows[group, step] >= 0 else ""
        raise ValueError(
            f"Step {step + 1}{which}{when} has no values of {sorted(rounds.covariates)}, and "
            f"{is_lacking.any(axis=1).sum():,} of the groups lack some. "
            "Add a row for each step, with its covariates and no outcome."
        )
    blank = np.repeat(stream.encoder.space.encode_one(None, 0), rows.shape[1], axis=0)
    return [
        Rounds(blank, np.full(len(own), group, np.int32), {name: x[own] for name, x in rounds.covariates.items()})
        for group, own in enumerate(rows)
    ]


def _ids(data: Data, stream: Stream, rows: np.ndarray) -> dict[Any, Any]:
    """Each column of ids, of the type that it had."""
    if [*stream.encoder.groups] == [None]:
        return {}
    return {name: pd.Series(as_pandas(ids)).array[rows] for name, ids in zip(data.group_names, data.ids, strict=True)}


def _times(data: Data, line: Timeline, rows: np.ndarray, latest: np.ndarray) -> pd.Index:
    """The waiting rounds' times, and then times counted on from each group's last. With no step those are unknown."""
    times, beyond = line.times[np.where(rows < 0, latest[:, None], rows)].ravel(), -rows.ravel()
    if line.step is not None:
        times[beyond > 0] = line.step.after(times[beyond > 0], beyond[beyond > 0])
    index = replace(line, times=times).index
    index = index if line.step is not None else index.where(beyond <= 0)
    return index if data.time_frequency is None else index.to_period(data.time_frequency)


def _named(columns: Arrays, stream: Stream, levels: np.ndarray) -> Arrays:
    """As `--next` writes them. A vector's components each have their own."""
    space, components, named = stream.encoder.space, stream.encoder.components, Arrays()
    if isinstance(space, Alphabet) and "probabilities" in columns:
        named = {f"p({label})": x for label, x in zip(space.labels, columns["probabilities"].T, strict=True)}
    for number, label in enumerate(components or [None] if "mean" in columns else []):
        mean, quantiles = (
            columns[name] if label is None else columns[name][:, number] for name in ("mean", "quantiles")
        )
        named |= {"mean" if label is None else f"mean({label})": mean}
        of = "" if label is None else f"{label}, "
        named |= {f"quantile({of}{level})": x for level, x in zip(levels.tolist(), quantiles.T, strict=True)}
    return named | {name: columns[name] for name in ("action",) if name in columns}
