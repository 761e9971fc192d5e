"""Forecasting a whole sequence, or scoring forecasts made elsewhere."""

from typing import Any

import numpy as np
import pandas as pd

from hpregret import devices
from hpregret.engines import Engine
from hpregret.families import as_family
from hpregret.families.user import Model
from hpregret.forecasts import Table
from hpregret.losses import Loss
from hpregret.online.run import Run, played
from hpregret.online.stream import Stream, bound_family, bound_loss, check_choices, warn_of_health
from hpregret.sequences.alignment import by_label
from hpregret.sequences.arrays import prefixed
from hpregret.sequences.inputs import Column, Covariates, States
from hpregret.sequences.rounds import Encoder, Rounds, column_labels, encode_covariates, in_step
from hpregret.sequences.spaces import Alphabet, Shape, as_outcomes
from hpregret.targets.program import in_one_call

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
) -> Run:
    """Forecast each value of a sequence from the values before it, act on the forecast, and take the loss.

    Series and DataFrames are matched to `y` by their index.

    Args:
        family: A family such as `Markov(2)`, a law, or a NumPyro function.
        y: A list, array or Series, in which None and NaN are missing. For vector outcomes, a row a round.
        loss: One of `hp.losses`. The default is `ZeroOne` for symbols, and `Log` for numbers.
        engine: The default is `Exact` where there is a closed form, and `SMC` otherwise.
        groups: An id for each round's sequence. Sequences share their parameters, and not their pasts.
        covariates: Maps the model's other argument names to arrays with a row a round.
        seed: Decides every random draw.

    >>> import hpregret as hp
    >>> hp.predict(hp.Markov(2, order=0), [1, 1, 0]).probabilities[:, 1].round(3)
    array([0.5  , 0.75 , 0.833])
    """
    stream, rounds = prepared(family, y, loss, engine, groups, covariates, seed)
    stream.feed(rounds)
    warn_of_health(stream.forecaster)
    return stream.run(y.index if isinstance(y, pd.Series | pd.DataFrame) else None)


def prepared(
    family: Model,
    y: Column,
    loss: Loss | None,
    engine: Engine | None,
    groups: Column | None,
    covariates: Covariates | None,
    seed: int,
) -> tuple[Stream, Rounds]:
    """A stream that is ready for a whole sequence, and that sequence's rounds."""
    check_choices(loss, engine, seed)
    (column, shape), family = _outcomes(y), as_family(family)
    groups, covariates = in_step(y, groups, covariates)
    inputs = encode_covariates(covariates, len(column), family.labelled)
    stream = Stream(bound_family(family, inputs, len(column), shape), loss, engine, seed, inputs, len(column))
    stream.encoder.columns = column_labels(covariates)
    return stream, _with_outcomes(stream.encoder.encode(column, groups, inputs))


def score(
    probabilities: Any, y: Column, states: States | None = None, loss: Loss | None = None, groups: Column | None = None
) -> Run:
    """A run from forecasts that any tool made, each before its own outcome. It can be certified like any other.

    Args:
        probabilities: (T, S), in the order of the states, or (T,) for the second of two. A DataFrame goes by its
            labels. Rows are rescaled to sum to 1, and a row of NaN is no forecast.
        y: The outcomes.
        states: The labels. By default they are a DataFrame's columns, or else 0..S-1.
        loss: One of `hp.losses`. The default is `ZeroOne`.
        groups: An id for each round's sequence.

    >>> import hpregret as hp
    >>> hp.score([0.9, 0.2, 0.4], [1, 0, 1]).losses
    array([0., 0., 1.])
    """
    check_choices(loss, None, 0)
    column, _ = _outcomes(y)
    groups, _, probabilities = in_step(y, groups, None, probabilities=probabilities)
    if isinstance(probabilities, pd.DataFrame):
        states = probabilities.columns if states is None else states
        probabilities = by_label(probabilities, "probabilities", None, Alphabet.of(states).labels)
    table = _normalised(probabilities, len(column))
    space = Alphabet.of(table.shape[1] if states is None else states)
    if space.size != table.shape[1]:
        raise ValueError(f"probabilities gives {table.shape[1]} chances a round, and there are {space.size} states.")
    encoder, forecasts, loss = Encoder(space, {}), Table(space, table), bound_loss(loss, space)
    rounds = _with_outcomes(encoder.encode(column, groups, {}))
    index = y.index if isinstance(y, pd.Series | pd.DataFrame) else pd.RangeIndex(len(column))
    record = played(forecasts, loss, rounds.outcomes) | prefixed("forecast", forecasts.arrays())
    return Run(rounds, forecasts, loss, record, tuple(encoder.groups), index, devices.device_name())


def _outcomes(y: Column) -> tuple[Any, Shape]:
    column, shape = as_outcomes(y)
    if not len(column):
        raise ValueError("y takes at least one outcome, and is empty.")
    return column, shape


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
