"""Naive rules to set a run's losses beside."""

import numpy as np
import pandas as pd

from hpregret.forecasts import Table
from hpregret.losses import Costs, Log, Loss, Squared
from hpregret.online.run import Run, played
from hpregret.sequences.spaces import Alphabet


def baseline_losses(run: Run) -> dict[str, np.ndarray]:
    """Each rule's loss in the rounds that the run scored. The constant rule is chosen in hindsight."""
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
    return {
        "repeat the last value": _when_sure(loss, _previous(values, groups, int(counts.argmax())).astype(int), values),
        "always the commonest": _when_sure(loss, commonest, values),
    }


def _previous(values: np.ndarray, groups: np.ndarray, otherwise: float) -> np.ndarray:
    return pd.Series(values, dtype=float).groupby(groups).shift(fill_value=float(otherwise)).to_numpy()


def _when_sure(loss: Loss, guesses: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    states = loss.space.size
    positions, pairs = pd.factorize(guesses * states + outcomes)
    return played(Table(loss.space, np.eye(states)[pairs // states]), loss, pairs % states)["losses"][positions]
