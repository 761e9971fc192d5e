"""Running a backtest."""

import math
from typing import Any

import numpy as np
import pandas as pd

from hpregret import checks
from hpregret.adapter.program import in_one_call
from hpregret.backtests.columns import columns_of
from hpregret.backtests.naive import period_of
from hpregret.backtests.result import Backtest
from hpregret.backtests.tables import Tabling
from hpregret.batching import overlapped
from hpregret.engines import Engine, EngineWarning
from hpregret.families.adaptive_numbers import covariates_named
from hpregret.families.arranging import arranged
from hpregret.families.user import Model, as_family
from hpregret.limits import MAX_RESULT_CELLS, MAX_STEPS, check_size
from hpregret.losses import Loss
from hpregret.online.cutoffs import DRAWS, Piece, Schedule
from hpregret.online.prediction import prepared
from hpregret.online.since import cutoffs_of, draws_of, scored_since
from hpregret.online.stream import LOST_PATHS, Stream, gaps_explained
from hpregret.sequences.arrays import Arrays, joined
from hpregret.sequences.data import data_of
from hpregret.sequences.inputs import Column, Covariates, Label, Times
from hpregret.sequences.keys import GOLDEN, scramble
from hpregret.sequences.leaks import refuse_lags_within
from hpregret.sequences.spaces import Alphabet
from hpregret.times import Timeline
from hpregret.warning import warn

_DRAWS_IN_TAIL, _MOST_DRAWS = 10, 20_000
_COLUMNS = 32
_PIECES_WAITING = 3


@in_one_call()
def backtest(
    family: Model,
    y: Column,
    steps: int = 1,
    since: Label = None,
    every: int = 1,
    level: float = 0.9,
    loss: Loss | None = None,
    engine: Engine | None = None,
    groups: Column | None = None,
    covariates: Covariates | None = None,
    seed: int = 0,
    *,
    period: int | None = None,
    counts: bool = False,
    column: Label | list[Label] = None,
    time: Times | None = None,
    consecutive: bool = False,
    start: Any = None,
) -> Backtest:
    """Forecast several steps ahead from each cutoff of a sequence, and score the forecasts, all in one pass.

    A cutoff is the last round that a forecast has seen. The result has `to_frame()` and `summary()`.

    Args:
        family: A family such as `adaptive()`, a law, or a NumPyro function.
        y: As in `predict`.
        steps: How many rounds ahead to forecast, within the cutoff's group.
        since: The first outcome that is scored: a time, a year, a label of the index, or a position. A negative number
            counts back from each group's end. A sampler learns the rounds before it in one fit.
        every: The distance between cutoffs.
        level: The share of outcomes that intervals and sets should hold.
        loss: One of `hp.losses`. The default is `ZeroOne` for symbols, and `Log` for numbers.
        engine: By default `Exact` for a closed form, `NaturalGradient` for a large model, and otherwise `SMC`.
        groups: An id for each round's sequence.
        covariates: As in `predict`. Those of the rounds forecast are taken as known, so a recent outcome is refused.
        seed: Decides every random draw.
        period: The season of the seasonal naive rule. By default it is found from the dates, or else from the data.
        counts: Whether to round forecasts of real numbers to counts, for as long as all outcomes have been counts.
        column: As in `predict`.
        time: As in `predict`.
        consecutive: As in `predict`.
        start: As in `predict`.

    >>> import hpregret as hp
    >>> test = hp.backtest(hp.Markov(2), [0, 1] * 20, steps=3, since=30)
    >>> test.summary()[["count", "loss", "naive_loss"]].to_numpy().tolist()
    [[10.0, 0.0, 1.0], [9.0, 0.0, 0.0], [8.0, 0.0, 1.0]]
    """
    steps, every = checks.whole_number("steps", steps, 1, MAX_STEPS), checks.whole_number("every", every, 1)
    level = checks.fraction("level", level)
    period = None if period is None else checks.whole_number("period", period, 1)
    family, y, covariates = arranged(as_family(family), y, covariates)
    data = data_of(y, groups, covariates_named(family, covariates, column), column, time, consecutive)
    stream, rounds, line = prepared(family, data, loss, engine, seed)
    space, reading = stream.encoder.space, data.reading
    index = data.index if line is None else _times_as_given(line, data.index)
    cutoffs = cutoffs_of(rounds.groups, scored_since(since, rounds, index, line, reading), every)
    steps = min(steps, int(np.bincount(rounds.groups).max()))
    schedule = Schedule(rounds, cutoffs, steps, since is not None, draws_of(start, since))
    cells = len(cutoffs) * schedule.steps * (_COLUMNS * rounds.outcomes[0].size + getattr(space, "size", 0))
    check_size(cells, MAX_RESULT_CELLS, "This backtest's table", "Raise every or since, or lower steps.")
    refuse_lags_within(schedule.steps, rounds, space)
    with gaps_explained(rounds):
        stream.check(rounds, are_known=True)
        with stream.on_device(stream.forecaster.width(rounds) * (DRAWS if schedule.steps > 1 else 1)):
            columns = _forecasts(stream, schedule, level)
    numbers, step = columns.pop("cutoff"), columns.pop("step")
    targets, period = schedule.targets[numbers, step], period or period_of(rounds, None if line is None else line.step)
    tabling = Tabling(rounds, space, cutoffs[numbers], targets, step + 1, level, period)
    table, bounds = (
        tabling.of_symbols(columns, stream.loss) if isinstance(space, Alphabet) else tabling.of_numbers(columns, counts)
    )
    table = _labelled(table, tabling, stream, index)
    stream.alarm.sound(health := stream.health())
    return Backtest(
        stream.family, stream.loss, level, period, health, space, rounds, index, table, bounds, line, reading
    )


def _times_as_given(line: Timeline, labels: pd.Index) -> pd.Index:
    return line.index.to_period(labels.freq) if isinstance(labels, pd.PeriodIndex) else line.index


def _forecasts(stream: Stream, schedule: Schedule, level: float) -> Arrays:
    """The columns that each forecast decides by itself, in order of cutoff and step."""
    draws = min(max(DRAWS, math.ceil(2 * _DRAWS_IN_TAIL / (1 - level) - 1e-6)), _MOST_DRAWS)

    def scored(piece: Piece) -> Arrays:
        targets = schedule.targets[piece.cutoffs, piece.steps]
        cells = (targets * MAX_STEPS + piece.steps + 1).astype(np.uint64)
        uniforms = scramble(cells * GOLDEN + np.uint64(stream.seed % 2**64)) / 2.0**64
        own = columns_of(piece, schedule.rounds.outcomes[targets], uniforms, stream.loss, level)
        return own | {"cutoff": piece.cutoffs, "step": piece.steps}

    # A second thread scores the last few pieces while the next are forecast.
    made = stream.with_warnings(schedule.pieces(stream.forecaster, draws, stream.seed))
    pieces = [*overlapped(scored, made, most=_PIECES_WAITING)]
    if not pieces:
        raise ValueError(
            "There is no round to forecast. The model needs more rounds to start from, or an earlier since."
        )
    if schedule.lost:
        message = f"{schedule.lost:,} forecasts are left out, because {LOST_PATHS}. A later since often mends that."
        warn(message, EngineWarning)
    columns = joined(pieces)
    order = np.lexsort((columns["step"], columns["cutoff"]))
    return {name: x[order] for name, x in columns.items()}


def _labelled(table: pd.DataFrame, tabling: Tabling, stream: Stream, index: pd.Index) -> pd.DataFrame:
    rows, labels, times = table.index.to_numpy(), stream.encoder.groups, index.to_flat_index()
    cutoffs, targets = tabling.cutoffs[rows], tabling.targets[rows]
    groups = tabling.rounds.groups[cutoffs]
    first: Arrays = {
        "cutoff": times[cutoffs],
        "time": times[targets],
        "step": tabling.steps[rows],
        "_group_number": groups,
    }
    if [*labels] != [None]:
        first["group"] = pd.Series(np.fromiter(labels, object)).infer_objects().to_numpy()[groups]
    if components := stream.encoder.components:
        first["component"] = np.array(components)[table["_component"]]
    whole = pd.concat([pd.DataFrame(first), table.reset_index(drop=True)], axis=1)
    return whole.set_axis(pd.MultiIndex.from_arrays([cutoffs, targets]))
