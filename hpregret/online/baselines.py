"""Naive rules to set a run's losses beside."""

from typing import Any

import numpy as np
import pandas as pd

from hpregret.forecasts import Table
from hpregret.losses import Brier, Costs, Log, Loss, Squared
from hpregret.online.run import Run, played
from hpregret.sequences.spaces import Alphabet

BEST_ACTION = "always the best single action"


def baseline_losses(run: Run) -> dict[str, np.ndarray]:
    """Each rule's loss in the rounds that the run scored. Constant rules are chosen in hindsight."""
    scored, loss = run.scored, run.loss
    values, groups = run.rounds.outcomes[scored], run.rounds.groups[scored]
    if not len(values):
        return {}
    if isinstance(loss, Squared):
        values = np.clip(run.outcomes[scored], loss.low, loss.high)
        guesses = {"repeat the last value": _previous(values, groups, values.mean()), "always the mean": values.mean()}
        return {rule: (guess - values) ** 2 for rule, guess in guesses.items()}
    if not isinstance(run.space, Alphabet):
        if not isinstance(loss, Costs):
            return {}
        values, loss = np.searchsorted(loss.edges, values), Costs(loss.matrix).bind(Alphabet.of(len(loss.edges) + 1))
    counts = np.bincount(values)
    if isinstance(loss, Log):
        # A sure guess that fails costs infinitely much.
        return {"always the overall frequencies": -np.log(counts[values] / len(values))}
    commonest = np.full(len(values), counts.argmax())
    rules = {
        "repeat the last value": loss_when_sure(
            loss, _previous(values, groups, int(counts.argmax())).astype(int), values
        ),
        "always the commonest": loss_when_sure(loss, commonest, values),
    }
    if isinstance(loss, Costs):
        # The commonest outcome is often the cheap one, so acting on it is too easy to beat.
        rules[BEST_ACTION] = best_single_action(run)[1]
    elif isinstance(loss, Brier):
        shares = counts / len(values)
        rules["always the overall frequencies"] = 1 + shares @ shares - 2 * shares[values]
    return rules


def best_single_action(run: Run) -> tuple[Any, np.ndarray]:
    """The action of a cost matrix that costs least if it is taken in every round, and its cost in each."""
    loss, scored = run.loss, run.scored
    assert isinstance(loss, Costs)
    columns = run.rounds.outcomes[scored] if loss.edges is None else np.searchsorted(loss.edges, run.outcomes[scored])
    matrix = np.array(loss.matrix)
    best = int(np.argmin(matrix @ np.bincount(columns, minlength=matrix.shape[1])))
    return best if loss.actions is None else loss.actions[best], matrix[best, columns]


def _previous(values: np.ndarray, groups: np.ndarray, otherwise: float) -> np.ndarray:
    return pd.Series(values, dtype=float).groupby(groups).shift(fill_value=float(otherwise)).to_numpy()


def loss_when_sure(loss: Loss, guesses: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    states = loss.space.size
    positions, pairs = pd.factorize(guesses * states + outcomes)
    return played(Table(loss.space, np.eye(states)[pairs // states]), loss, pairs % states)["losses"][positions]
