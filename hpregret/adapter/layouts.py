"""From `Rounds` to the rows of data that a program reads."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from hpregret.adapter.model import ModelProgram
from hpregret.adapter.stepping import carries_covariates
from hpregret.checks import StaleStateError
from hpregret.forecasts.outcomes import VectorOutcomes
from hpregret.grouping import NONE
from hpregret.sequences.arrays import Arrays, Tensor, prefixed
from hpregret.sequences.contexts import Chain
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds, whole_rows
from hpregret.sequences.series import SeriesIndex
from hpregret.sequences.tails import Tails


class Rows(NamedTuple):
    data: Arrays
    # The rounds that get a forecast, and those among them whose outcomes enter the likelihood.
    made: np.ndarray
    learned: np.ndarray


class Coming(NamedTuple):
    """The steps from some cutoffs, with leading axes (cutoffs, steps). The outcomes still to come are stand-ins."""

    data: Arrays
    # How many rounds of its series come before each.
    places: np.ndarray
    made: np.ndarray


class Layout(ABC):
    # Whether the model is run on each group apart, and has its gaps filled in for it.
    splits_series = False

    def __init__(self) -> None:
        self.tails: dict[str, Tails] = {}

    @abstractmethod
    def rows(self, rounds: Any, first: int, keep: bool) -> Rows:
        """Rows for rounds that begin at position `first`. Without `keep`, nothing is remembered of them."""

    def coming(self, futures: Futures, window: int, tape: Arrays) -> Coming:
        """`window` is that of the process, and `tape` holds the rows so far."""
        raise NotImplementedError

    @staticmethod
    def with_outcomes(row: Arrays, outcomes: Tensor) -> Arrays:
        """In JAX: a row from `coming`, for a path that has these outcomes at the steps."""
        row, steps = dict(row), row["steps"]
        is_drawn = (row.pop("steps") >= 0).reshape(-1, *[1] * (outcomes.ndim - 1))
        return row | {"y": jnp.where(is_drawn, outcomes[jnp.maximum(steps, 0)], row["y"])}

    def has_gaps_before(self, row: int) -> bool:
        """Of the kind that neither the layout nor the model deals with by itself."""
        return False

    def restore(self, tails: Arrays, data: Arrays) -> Arrays:
        """Returns any columns of the data that are not saved."""
        for name, own in self.tails.items():
            own.values = tails[name]
        return {}


class ChainLayout(Layout):
    """Each round with the code of its context."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.tails = chain, {"y": chain.tails()}

    def rows(self, rounds: Rounds, first: int, keep: bool) -> Rows:
        contexts = self.chain.codes(self.tails["y"], rounds, keep)
        data = {"y": np.maximum(rounds.outcomes, 0).astype(np.int64), "inputs/contexts": contexts}
        return Rows(data, np.ones(len(rounds), bool), rounds.observed)

    def coming(self, futures: Futures, window: int, tape: Arrays) -> Coming:
        """A context's code is linear in its digits. The stand-ins are the first symbol, whose digit is 1."""
        steps, powers = np.arange(futures.steps), self.chain.states ** np.arange(self.chain.order)
        line = np.hstack([np.ones((len(futures), futures.steps - 1), int), self.chain.digits_before(futures)])
        contexts, lags = line[:, steps[::-1, None] + np.arange(len(powers))] @ powers, steps[:, None] - steps - 1
        weights = np.append(powers, 0)[np.where(lags < 0, -1, lags.clip(max=len(powers)))]
        data = {"y": 0 * contexts, "inputs/contexts": contexts, "powers": np.tile(weights, (len(futures), 1, 1))}
        return Coming(data, 0 * contexts, np.ones(contexts.shape, bool))

    @staticmethod
    def with_outcomes(row: Arrays, outcomes: Tensor) -> Arrays:
        return {"y": row["y"], "inputs/contexts": row["inputs/contexts"] + jnp.sum(row["powers"] * outcomes)}


class SeriesLayout(Layout):
    """Each group as a series of its own, read from its first round."""

    splits_series = True

    def __init__(self, program: ModelProgram) -> None:
        super().__init__()
        self.program, self.index = program, SeriesIndex(program.skip)

    def _model_data(self, rounds: Rounds) -> Arrays:
        return model_data(self.program, rounds)

    def rows(self, rounds: Rounds, first: int, keep: bool) -> Rows:
        program, has_covariates = self.program, _has_covariates(rounds, self.program)
        _refuse_parts(program, rounds, first)
        if not has_covariates.all() and (program.reads_outcomes or carries_covariates(program)):
            raise ValueError(
                f"A covariate is missing at position {first + np.argmin(has_covariates)}, and the model's later rounds "
                "depend on it. Give its value, although the outcome is missing."
            )
        columns = self.index.follow(rounds.groups, rounds.seen, first, keep)
        if program.findings.reads_ahead and self.index.extent.series_count > 1:
            raise ValueError(
                "The model's first rounds read later ones among its training rounds, which only the first group has. "
                "For several groups, let it observe y[k:], and start from the k rounds before those."
            )
        made = (columns["time_index"] >= program.skip) & has_covariates
        return Rows(self._model_data(rounds) | columns, made, made & rounds.observed)

    def coming(self, futures: Futures, window: int, tape: Arrays) -> Coming:
        last, program = futures.cutoffs.clip(min=0), self.program
        starts_again = ~whole_rows(tape["seen"][last]) & (tape["time_index"][last] < program.skip)
        first = np.where((futures.cutoffs == NONE) | starts_again, 0, tape["time_index"][last] + 1)
        line = futures.rounds_around(window - 1, program.usual_values[0])
        return _windows(program, self._model_data(line) | {"seen": line.seen}, line, first, window)

    def has_gaps_before(self, row: int) -> bool:
        return self.index.extent.first_gap < row

    def restore(self, tails: Arrays, data: Arrays) -> Arrays:
        if "position" in data:
            raise StaleStateError("It was saved with a memory that its model's code does not show to be true.")
        # Format 1 has neither column, since it allowed no gaps or groups.
        plain = {"group": np.zeros(len(data["y"]), np.int32), "seen": np.ones(len(data["y"]), bool)} | data
        return self.index.follow(plain["group"], plain["seen"], 0, keep=True)


class FilterLayout(SeriesLayout):
    """For a model that steps over gaps and keeps groups apart by itself."""

    splits_series = False

    def _model_data(self, rounds: Rounds) -> Arrays:
        inputs = {"groups": rounds.groups.astype(np.int64), "seen": rounds.observed}
        return {"y": np.maximum(rounds.outcomes, 0).astype(np.int64)} | prefixed("inputs", inputs)

    def has_gaps_before(self, row: int) -> bool:
        return False

    def restore(self, tails: Arrays, data: Arrays) -> Arrays:
        return self.index.follow(data["inputs/groups"], data["inputs/seen"], 0, keep=True)


class WindowLayout(Layout):
    """Each round with the last few of its own group, back to the group's start or the latest gap."""

    _BEFORE_START, _SEEN, _GAP = range(3)

    def __init__(self, program: ModelProgram, window: int) -> None:
        self.program, self.memory = program, window - 1
        blank = program.example_of(self.memory) | {"status": np.full(self.memory, self._BEFORE_START, np.int8)}
        self.tails = {name: Tails(start) for name, start in blank.items()}

    def rows(self, rounds: Rounds, first: int, keep: bool) -> Rows:
        count, now = len(rounds), model_data(self.program, rounds)
        _refuse_parts(self.program, rounds, first)
        now["status"] = np.where(whole_rows(rounds.seen), self._SEEN, self._GAP).astype(np.int8)
        # Column j is the value j rounds earlier.
        lagged = {
            name: np.stack([values, *self.tails[name].lags(values, rounds.groups, keep)], axis=1)
            for name, values in now.items()
        }
        past = lagged.pop("status")[:, 1:]
        known = np.cumprod(past == self._SEEN, axis=1).sum(axis=1)
        columns = np.maximum(known[:, None] - np.arange(self.memory + 1), 0)
        data = {name: values[np.arange(count)[:, None], columns] for name, values in lagged.items()}

        if rounds.outcomes.ndim > 1:
            data["seen"] = rounds.seen[:, None] | (columns > 0)[..., None]
        made = (known >= self.program.skip) & _has_covariates(rounds, self.program)
        # Just after a gap the model is started afresh. That gives a forecast, but not the outcome's law.
        return Rows(data | {"position": known}, made, made & rounds.observed & (past != self._GAP).all(axis=1))

    def coming(self, futures: Futures, window: int, tape: Arrays) -> Coming:
        line = futures.rounds_around(self.memory, self.program.usual_values[0])
        seen = whole_rows(line.seen).reshape(len(futures), -1)[:, : self.memory][:, ::-1]
        known = np.cumprod(seen & (futures.recent(self.memory) != NONE), axis=1).sum(axis=1)
        data, places, made = _windows(self.program, model_data(self.program, line), line, known, self.memory + 1)
        return Coming(data | {"position": places.clip(max=self.memory)}, places, made)


def _windows(program: ModelProgram, data: Arrays, line: Rounds, first: np.ndarray, window: int) -> Coming:
    """For each cutoff in turn, `line` has `window` − 1 rounds and then the steps, which begin at place `first`."""
    steps = np.arange(len(line) // len(first) - window + 1)
    places = first[:, None] + steps
    # Which step each row of each window is. Rounds up to the cutoff are negative.
    which = steps[:, None] - (places.clip(max=window - 1)[..., None] - np.arange(window)).clip(min=0)
    rows = which + window - 1 + (len(line) // len(first) * np.arange(len(first)))[:, None, None]
    made = (places >= program.skip) & _has_covariates(line, program)[rows[..., -1]]
    # A step with no forecast draws no outcome, so there is none for those after it either.
    return Coming(
        {name: x[rows] for name, x in data.items()} | {"steps": which}, places, np.logical_and.accumulate(made, axis=1)
    )


def _has_covariates(rounds: Rounds, program: ModelProgram) -> np.ndarray:
    own = {name: x for name, x in rounds.covariates.items() if f"inputs/{name}" in program.example}
    return replace(rounds, covariates=own).has_covariates


def _refuse_parts(program: ModelProgram, rounds: Rounds, first: int) -> None:
    outcomes = program.outcomes
    if not isinstance(outcomes, VectorOutcomes) or not (is_part := rounds.observed & ~rounds.seen.all(axis=1)).any():
        return
    if outcomes.takes_part and (outcomes.can_complete or program.local or not program.reads_outcomes):
        return
    cannot = "draw the rest of a row, which later rounds read" if outcomes.takes_part else "score part of a row"
    raise ValueError(
        f"The outcome at position {first + np.argmax(is_part)} is partly missing, and hpregret cannot {cannot} under "
        f"the {program.kind.family.__name__} distribution of site {program.observed!r}. Mark the whole row as missing."
    )


def model_data(program: ModelProgram, rounds: Rounds) -> Arrays:
    """The series and covariates in the model's own types, with harmless values where they are missing."""
    data = {"y": np.where(rounds.seen, rounds.outcomes, program.usual_values[0]).astype(program.dtype)}
    for name in program.example.keys() - {"y"}:
        data[name] = np.nan_to_num(rounds.covariates[name.removeprefix("inputs/")], nan=1, posinf=1, neginf=1)
    return data


def training_rows(program: Any, rounds: Rounds, first: int) -> Arrays:
    if not rounds.seen.all():
        raise ValueError(
            f"The outcome at position {first + np.argwhere(~rounds.seen)[0, 0]} is missing, and the priors are set "
            f"from the first {program.training} rounds. Start the series after it, or lower training."
        )
    return model_data(program, rounds)
