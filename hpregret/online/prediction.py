"""Forecasting a whole sequence, or scoring forecasts made elsewhere."""

from typing import Any

import numpy as np
import pandas as pd

from hpregret import devices
from hpregret.adapter.program import in_one_call
from hpregret.engines import Engine
from hpregret.families import as_family
from hpregret.families.adaptive_numbers import covariates_named, with_covariates
from hpregret.families.arranging import arranged
from hpregret.families.user import Model
from hpregret.forecasts import Table
from hpregret.losses import Loss
from hpregret.online.run import Run, labels_of, played
from hpregret.online.since import draws_of, scored_since
from hpregret.online.stream import Stream, bound_family, bound_loss, check_choices
from hpregret.sequences.alignment import by_label
from hpregret.sequences.arrays import prefixed
from hpregret.sequences.data import Data, data_of
from hpregret.sequences.inputs import Column, Covariates, Label, States, Times
from hpregret.sequences.rounds import Encoder, Rounds, column_labels, encode_covariates
from hpregret.sequences.spaces import Alphabet
from hpregret.times import Timeline

# Rows of outside forecasts may miss a sum of 1 by this much, as printed probabilities do.
_ROUNDING = 0.05


@in_one_call()
def predict(
    family: Model,
    y: Column,
    loss: Loss | None = None,
    engine: Engine | None = None,
    groups: Column | None = None,
    covariates: Covariates | None = None,
    seed: int = 0,
    *,
    column: Label | list[Label] = None,
    time: Times | None = None,
    consecutive: bool = False,
    since: Any = None,
    start: Any = None,
) -> Run:
    """Forecast each value of a sequence from the values before it, act on the forecast, and take the loss.

    Series and DataFrames are matched to `y` by their index. Rows with times are taken in order of time, a step with no
    row is a gap, and no forecast sees another group's outcome of the same time. Results are in the rows' own order.

    Args:
        family: A family such as `Markov(2)`, a law, or a NumPyro function.
        y: A list, array or Series, in which None and NaN are missing. For vector outcomes, a row a round.
            With `column`, a long table of pandas, polars or Arrow, whose columns the other arguments may name.
        loss: One of `hp.losses`. The default is `ZeroOne` for symbols, and `Log` for numbers.
        engine: By default `Exact` for a closed form, `NaturalGradient` for a large model, and otherwise `SMC`.
        groups: An id for each round's sequence. Sequences share their parameters, and not their pasts.
        covariates: Maps the model's other argument names to arrays with a row a round.
        seed: Decides every random draw.
        column: The table's column of outcomes, or a list of them for vectors.
        time: A time for each row. By default they are those of the index, or a table's one column of dates. With
            False the rows are taken as they come.
        consecutive: Whether rows follow one another even where their times skip, as trading days do.
        since: The first outcome that is forecast, as in `backtest`. A sampler learns the rounds before it in one fit.
        start: An `MCMC`, an ArviZ result or a dict of draws, at which that fit's chains begin. It is never taken as the
            posterior, since it may have seen later rounds.

    >>> import hpregret as hp
    >>> hp.predict(hp.Markov(2, order=0), [1, 1, 0]).probabilities[:, 1].round(3)
    array([0.5  , 0.75 , 0.833])
    """
    family, y, covariates = arranged(as_family(family), y, covariates)
    data = data_of(y, groups, covariates_named(family, covariates, column), column, time, consecutive)
    stream, rounds, line = prepared(family, data, loss, engine, seed)
    draws = draws_of(start, since)
    if since is None:
        stream.feed(rounds)
    else:
        is_scored = scored_since(since, rounds, data.index if line is None else line.index, line, data.reading)
        stream.feed_since(rounds, is_scored, draws)
    stream.alarm.sound(stream.health())
    return stream.run(**labels_of(data, line))


def prepared(
    family: Model, data: Data, loss: Loss | None, engine: Engine | None, seed: int
) -> tuple[Stream, Rounds, Timeline | None]:
    """A stream that is ready for a whole sequence, that sequence's rounds, and their timeline."""
    check_choices(loss, engine, seed)
    family = with_covariates(as_family(family), data.covariates)
    inputs = encode_covariates(_not_empty(data).covariates, len(data), family.labelled)
    bound = bound_family(family, inputs, len(data), data.shape)
    line = data.laid_out(are_numbers=not isinstance(bound.space, Alphabet))
    if (horizon := len(data) if line is None else len(line.rows)) > len(data):
        bound = bound_family(family, inputs, horizon, data.shape)
    stream = Stream(bound, loss, engine, seed, inputs, horizon)
    stream.keep_time(line.step.periods if line is not None and line.step else None)
    stream.encoder.columns = column_labels(data.covariates)
    rounds = _with_outcomes(data.encoded(stream.encoder, inputs))
    return stream, bound.masked(lambda: None, rounds if line is None else rounds.along(line)), line


def score(
    probabilities: Any,
    y: Column,
    states: States | None = None,
    loss: Loss | None = None,
    groups: Column | None = None,
    *,
    time: Times | None = None,
    consecutive: bool = False,
) -> Run:
    """A run from forecasts that any tool made, each before its own outcome. It can be certified like any other.

    Args:
        probabilities: (T, S), in the order of the states, or (T,) for the second of two. A DataFrame goes by its
            labels. Rows are rescaled to sum to 1, and a row of NaN is no forecast.
        y: The outcomes.
        states: The labels. By default they are a DataFrame's columns, or else 0..S-1.
        loss: One of `hp.losses`. The default is `ZeroOne`.
        groups: An id for each round's sequence.
        time: As in `predict`.
        consecutive: As in `predict`.

    >>> import hpregret as hp
    >>> hp.score([0.9, 0.2, 0.4], [1, 0, 1]).losses
    array([0., 0., 1.])
    """
    check_choices(loss, None, 0)
    data = _not_empty(data_of(y, groups, None, None, time, consecutive, probabilities=probabilities))
    probabilities = data.others["probabilities"]
    if isinstance(probabilities, pd.DataFrame):
        states = probabilities.columns if states is None else states
        probabilities = by_label(probabilities, "probabilities", None, Alphabet.of(states).labels)
    table = _normalised(probabilities, len(data))
    space = Alphabet.of(table.shape[1] if states is None else states)
    if space.size != table.shape[1]:
        raise ValueError(f"probabilities gives {table.shape[1]} chances a round, and there are {space.size} states.")
    encoder, loss, line = Encoder(space, {}), bound_loss(loss, space), data.laid_out(are_numbers=False)
    rounds = _with_outcomes(data.encoded(encoder, {}))
    if line is not None:
        rounds, table = rounds.along(line), np.where(line.is_gap[:, None], np.nan, table[line.rows])
    forecasts, groups = Table(space, table), tuple(encoder.groups)
    record = played(forecasts, loss, rounds.outcomes) | prefixed("forecast", forecasts.arrays())
    return Run(rounds, forecasts, record, loss, groups, device=devices.device_name(), **labels_of(data, line))


def _not_empty(data: Data) -> Data:
    if not len(data):
        raise ValueError("y takes at least one outcome, and is empty.")
    return data


def _with_outcomes(rounds: Rounds) -> Rounds:
    if not rounds.observed.any():
        raise ValueError("y takes at least one outcome, and every value is missing.")
    return rounds


def _normalised(probabilities: Any, length: int) -> np.ndarray:
    takes = f"probabilities takes an array of shape ({length}, states), with a forecast for each value of y"
    try:
        table = np.array(probabilities, dtype=np.float64, order="C")
    except (TypeError, ValueError):
        raise ValueError(f"{takes}.") from None
    if table.shape == (length,):
        table = np.column_stack([1 - table, table])
    if table.ndim != 2 or len(table) != length or not table.size:
        raise ValueError(f"{takes}, not one of shape {table.shape}.")
    totals = table.sum(axis=1)
    proper = (table >= 0).all(axis=1) & (abs(totals - 1) <= _ROUNDING)
    wrong = ~proper & ~np.isnan(table).all(axis=1)
    if wrong.any():
        raise ValueError(
            f"probabilities has the row {table[wrong][0]} at position {np.argmax(wrong)}. "
            "Each row takes numbers from 0 to 1 that sum to 1, or NaN throughout."
        )
    return table / totals[:, None]
