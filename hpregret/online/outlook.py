"""The next steps of many groups at once, as columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hpregret.core.jobs import run
from hpregret.forecasts import Forecast, Table
from hpregret.online import conformal
from hpregret.online.cutoffs import DRAWS, Piece, cells_a_step
from hpregret.online.stream import LOST_PATHS, Stream
from hpregret.online.upcoming import means_of
from hpregret.sequences.arrays import Arrays, prefixed
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds

_CELLS_AT_ONCE = 2**21


def columns_ahead(
    stream: Stream, coming: Sequence[Rounds], levels: np.ndarray, seed: int, level: float | None = None
) -> Arrays:
    """With axes of groups and of steps, for each group's coming rounds. `made` tells where there is a forecast.

    For symbols they are the `probabilities`. For numbers they are the `mean`, the `quantiles`, whether the outcome is
    `whole`, and with a `level` the `ends` of the model's interval and the floor, `low`. The loss may add an `action`,
    and each action's `expected_loss/N`.
    """
    shape, columns = (len(coming), len(coming[0])), Arrays()
    for piece in _pieces(stream, coming, seed):
        for name, values in _columns(stream, piece, levels, level).items():
            if name not in columns:
                kind = values.dtype if values.dtype.kind in "bf" else object
                columns[name] = np.full(
                    (*shape, *values.shape[1:]), {"b": False, "f": np.nan}.get(np.dtype(kind).kind), kind
                )
            columns[name][piece.cutoffs, piece.steps] = values
    return columns or {"made": np.zeros(shape, bool)}


def _pieces(stream: Stream, coming: Sequence[Rounds], seed: int) -> Iterator[Piece]:
    """A piece's cutoffs are numbers among `coming`. A group that has failed has none."""
    forecaster, steps = stream.forecaster, len(coming[0])
    stream.check(coming[0], are_known=False)
    working = np.flatnonzero([own.groups[0] not in forecaster.failures for own in coming])
    if not forecaster.has_marginals:
        for number in working.tolist():
            yield from _made(np.array([number]), np.zeros(1, int), stream.peek(coming[number][:1]))
    if (first := int(not forecaster.has_marginals)) == steps or not len(working):
        return
    past = stream.played()
    every = replace(Futures.after(past, [coming[n] for n in working.tolist()], DRAWS, seed), is_joint=False)
    every = replace(every, is_marginal=forecaster.has_marginals)
    size = max(_CELLS_AT_ONCE // (cells_a_step(forecaster, DRAWS) * coming[0].outcomes.size), 1)
    for span in (slice(start, start + size) for start in range(0, len(working), size)):
        with stream.on_device():
            forecast, paths, is_lost = run(forecaster.job(past[:0], every[span])).prospect
        if is_lost.any():
            step = is_lost.reshape(-1, steps).any(axis=0).argmax()
            raise ValueError(f"There are no forecasts from step {step + 1} on, because {LOST_PATHS}.")
        cutoffs, later = np.nonzero(np.ones((len(paths), steps), bool) & (np.arange(steps) >= first))
        draws = paths[cutoffs, later] if paths.shape[2] else None
        yield from _made(working[span][cutoffs], later, forecast.rows(cutoffs * steps + later), draws)


def _made(
    cutoffs: np.ndarray, steps: np.ndarray, forecast: Forecast, draws: np.ndarray | None = None
) -> Iterator[Piece]:
    if len(rows := np.flatnonzero(forecast.made)):
        yield Piece(cutoffs[rows], steps[rows], forecast.rows(rows), None if draws is None else draws[rows])


def _columns(stream: Stream, piece: Piece, levels: np.ndarray, level: float | None) -> Arrays:
    forecast, loss = piece.forecast, stream.loss
    columns = {"made": forecast.made}
    if (actions := loss.actions_of(loss.decide(forecast), forecast)) is not None and actions.ndim == 1:
        columns["action"] = actions
    columns |= prefixed(
        "expected_loss", {str(n): x for n, x in enumerate((loss.expected_losses(forecast) or {}).values())}
    )
    if isinstance(forecast, Table):
        return columns | {"probabilities": forecast.probabilities}
    whole, low, _ = (np.broadcast_to(own, len(forecast)) for own in forecast.support)
    columns |= {"mean": means_of(forecast), "quantiles": forecast.quantiles(levels), "whole": whole}
    if level is not None:
        is_known = piece.draws is None and np.isclose(levels[[0, -1]], conformal.ends_of(level)).all()
        ends = (
            columns["quantiles"][..., [0, -1]] if is_known else conformal.model_interval(forecast, piece.draws, level)
        )
        columns |= {"ends": ends, "low": low.astype(float)}
    return columns
