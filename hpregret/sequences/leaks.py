"""Covariates that are made from the outcomes, and so tell a forecast what it cannot know yet."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from hpregret.files.fingerprints import label_code
from hpregret.grouping import NONE, following_rounds, linked, previous_rounds
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet, Space

_COINCIDENCE_NATS = 6.0
_MOST_ROWS, _MOST_LAGS, _MOST_OTHERS = 2000, 64, 8
_FEWEST_VALUES = 8
# Recent outcomes make a covariate if they leave no more than this share of what older ones leave unexplained.
_RESIDUE = 1e-3


class LagError(ValueError):
    """A covariate holds an outcome that comes after the cutoff."""


def _spellings(rounds: Rounds, space: Space) -> list[np.ndarray]:
    """The outcomes as a covariate might hold them, with NaN where they are missing."""
    spellings = [*rounds.as_columns().T]
    if isinstance(space, Alphabet):
        spellings += [space.decode(rounds.outcomes).astype(float)] if space.is_numeric else []
        spellings += [np.array([*map(label_code, space.labels), np.nan])[rounds.outcomes]]
    return spellings


def _entropy(values: np.ndarray) -> float:
    """In total, in nats: the log of the odds against repeating these values by chance."""
    counts = np.unique(values, return_counts=True)[1]
    return float(-counts @ np.log(counts / max(counts.sum(), 1)))


def _copies(rounds: Rounds, space: Space) -> Iterator[tuple[str, bool]]:
    """Covariates that equal the outcome too often for chance, and whether it is their group's next one."""
    following = following_rounds(rounds.groups)
    for (name, values), y, leads in itertools.product(
        rounds.covariates.items(), _spellings(rounds, space), (False, True)
    ):
        columns, y = values.reshape(len(y), -1), np.append(y, np.nan)[following] if leads else y
        both = ~np.isnan(y) & np.isfinite(columns).all(axis=1)
        is_copy = np.isclose(columns[both], y[both, None], rtol=2e-7, atol=0).all(axis=0).any()
        if is_copy and _entropy(y[both]) > _COINCIDENCE_NATS:
            yield name, leads


def refuse_copies_of_the_outcome(rounds: Rounds, space: Space, reads_late: Callable[[str], bool]) -> None:
    """`reads_late` tells of a covariate whether the model reads only its earlier values."""
    for name, leads in _copies(rounds, space) if rounds.covariates else ():
        if leads or not reads_late(name):
            raise ValueError(
                f"The model looks ahead. Covariate {name!r} holds {'the next' if leads else 'each'} round's own "
                "outcome. A covariate must be known before the outcome: leave it out, and let the model read earlier "
                "outcomes itself, or lag it by as many rounds as you will forecast ahead."
            )


def refuse_lags_within(steps: int, rounds: Rounds, space: Space) -> None:
    """Forecasts from past cutoffs take later covariates as known, which those made from later outcomes were not."""
    if steps < 2 or not rounds.covariates:
        return
    for name, _ in _copies(rounds, space):
        raise LagError(
            f"The model looks ahead. Covariate {name!r} holds the outcomes, so from step 2 on it would show a forecast "
            "its future. Look 1 step ahead, or leave it out and let the model read earlier outcomes itself."
        )
    previous = previous_rounds(rounds.groups)
    rows = np.flatnonzero(rounds.observed & (previous != NONE))[-_MOST_ROWS:]
    if not len(rows):
        return
    earlier = linked(previous, previous[rows], steps + _MOST_LAGS)
    outcomes = rounds.as_columns()
    lagged = np.where((earlier != NONE)[..., None], outcomes[earlier], np.nan)
    others = np.hstack([x[previous[rows]].reshape(len(rows), -1) for x in rounds.covariates.values()])[:, :_MOST_OTHERS]
    for name, values in rounds.covariates.items():
        for column in values.reshape(len(values), -1).T.astype(float):
            # One covariate may well be another's lag, and the outcomes may follow that other closely.
            before = np.column_stack([column[previous[rows]], others])
            if lag := min(_lags_in(column[rows], before, lagged, steps), default=0):
                raise LagError(
                    f"Covariate {name!r} is made from the outcome of {lag} round{'s' * (lag > 1)} before, so from step "
                    f"{lag + 1} on it would show a forecast its future. Look at most {lag} step{'s' * (lag > 1)}"
                    " ahead, or leave it out and let the model read earlier outcomes itself."
                )


def _lags_in(x: np.ndarray, before: np.ndarray, lagged: np.ndarray, steps: int) -> Iterator[int]:
    """Lags below `steps` that decide the covariate, unless older ones do too, as they would in a cycle."""
    for y in np.moveaxis(lagged, 0, 2).swapaxes(0, 1):
        lags = [lag for lag in range(1, steps) if _evidence(x, y[lag - 1]) > 3 * _COINCIDENCE_NATS]
        older = (_evidence(x, own) > 3 * _COINCIDENCE_NATS * bool(n) for n, own in enumerate(y[steps - 1 :]))
        if lags and not any(older):
            yield lags[0]
    if lag := _linear_lag(x, before, lagged, steps):
        yield lag


def _evidence(x: np.ndarray, y: np.ndarray) -> float:
    """In nats, that x is y by other names or on another scale. It is 0 if it is not."""
    both = np.isfinite(x) & np.isfinite(y)
    order = np.argsort(y[both], kind="stable")
    x, is_same = x[both][order], np.diff(y[both][order]) == 0
    changes = np.diff(x)
    if changes[is_same].any() or len(np.unique(x)) < min(_FEWEST_VALUES, int(np.sum(~is_same)) + 1):
        return 0
    return _entropy(x if (changes >= 0).all() or (changes <= 0).all() else x[1:][is_same])


def _linear_lag(x: np.ndarray, before: np.ndarray, lagged: np.ndarray, steps: int) -> int:
    """The least lag in a covariate that is a sum of outcomes, such as a change or a moving average; or else 0."""
    # As many lags as leave three rows for each.
    whole = (
        np.logical_and.accumulate(np.isfinite(lagged).all(axis=2), axis=1)
        & np.isfinite(x + before.sum(axis=1))[:, None]
    )
    rows, width = whole.sum(axis=0), lagged.shape[2]
    depth = int(
        np.sum((rows >= 3 * (width * np.arange(1, len(rows) + 1) + before.shape[1] + 1)) & (2 * rows >= rows[0]))
    )
    if not depth:
        return 0
    kept = whole[:, depth - 1]
    table = pd.DataFrame(np.column_stack([lagged[kept, :depth].reshape(kept.sum(), -1), before[kept], x[kept]]))
    *inputs, target = ((table - table.mean()) / table.std().replace(0, 1)).to_numpy().T

    def unexplained(first_lag: int) -> float:
        design = np.column_stack(inputs[min(first_lag - 1, depth) * width :])
        return float(np.mean((target - design @ np.linalg.lstsq(design, target)[0]) ** 2))

    limit = _RESIDUE * unexplained(steps)
    if limit < 1e-12 or unexplained(1) > limit:
        return 0
    return next(lag for lag in range(1, steps) if unexplained(lag + 1) > limit)
