"""From `Rounds` to the rows of data that a program reads."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from hpregret.sequences.arrays import Arrays, prefixed
from hpregret.sequences.contexts import Chain
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.tails import Tails
from hpregret.targets.model import ModelProgram
from hpregret.targets.threads import Threads


class Rows(NamedTuple):
    data: Arrays
    # The rounds that get a forecast, and those among them whose outcomes enter the likelihood.
    made: np.ndarray
    learned: np.ndarray


class Layout(ABC):
    def __init__(self) -> None:
        self.tails: dict[str, Tails] = {}

    @abstractmethod
    def rows(self, rounds: Any, first: int, keep: bool) -> Rows:
        """Rows for rounds that begin at position `first`. Without `keep`, nothing is remembered of them."""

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


class SeriesLayout(Layout):
    """One unbroken series, read from its first round."""

    def __init__(self, program: ModelProgram) -> None:
        super().__init__()
        self.program, self.threads = program, Threads()

    def _model_data(self, rounds: Rounds) -> Arrays:
        return model_data(self.program, rounds)

    def rows(self, rounds: Rounds, first: int, keep: bool) -> Rows:
        columns = self.threads.follow(rounds.groups, first, keep)
        made = columns["place"] >= self.program.skip
        return Rows(self._model_data(rounds) | columns, made, made & rounds.observed)

    def restore(self, tails: Arrays, data: Arrays) -> Arrays:
        # Format 1 has no column of groups, except as a model's own input.
        groups = next(
            (data[name] for name in ("group", "inputs/groups") if name in data), np.zeros(len(data["y"]), np.int32)
        )
        return self.threads.follow(groups, 0, keep=True)


class FilterLayout(SeriesLayout):
    """For a model that steps over gaps and keeps groups apart by itself."""

    def _model_data(self, rounds: Rounds) -> Arrays:
        inputs = {"groups": rounds.groups.astype(np.int64), "seen": rounds.observed}
        return {"y": np.maximum(rounds.outcomes, 0).astype(np.int64)} | prefixed("inputs", inputs)


class WindowLayout(Layout):
    """Each round with the last few of its own group, back to the group's start or the latest gap."""

    _BEFORE_START, _SEEN, _GAP = range(3)

    def __init__(self, program: ModelProgram, window: int) -> None:
        self.program, self.memory = program, window - 1
        blank = program.example_of(self.memory) | {"status": np.full(self.memory, self._BEFORE_START, np.int8)}
        self.tails = {name: Tails(start) for name, start in blank.items()}

    def rows(self, rounds: Rounds, first: int, keep: bool) -> Rows:
        count, now = len(rounds), model_data(self.program, rounds)
        now["status"] = np.where(rounds.observed, self._SEEN, self._GAP).astype(np.int8)
        # Column j is the value j rounds earlier.
        lagged = {
            name: np.stack([values, *self.tails[name].lags(values, rounds.groups, keep)], axis=1)
            for name, values in now.items()
        }
        past = lagged.pop("status")[:, 1:]
        known = np.cumprod(past == self._SEEN, axis=1).sum(axis=1)
        columns = np.maximum(known[:, None] - np.arange(self.memory + 1), 0)
        data = {name: values[np.arange(count)[:, None], columns] for name, values in lagged.items()}

        made = known >= self.program.skip
        for name in self.program.example.keys() - {"y"}:
            made &= np.isfinite(rounds.covariates[name.removeprefix("inputs/")].reshape(count, -1)).all(axis=1)
        # Just after a gap the model is started afresh. That gives a forecast, but not the outcome's law.
        return Rows(data | {"position": known}, made, made & rounds.observed & (past != self._GAP).all(axis=1))


def model_data(program: ModelProgram, rounds: Rounds) -> Arrays:
    """The series and covariates in the model's own types, with harmless values where they are missing."""
    data = {"y": np.where(rounds.observed, rounds.outcomes, program.usual_values[0]).astype(program.dtype)}
    for name in program.example.keys() - {"y"}:
        data[name] = np.nan_to_num(rounds.covariates[name.removeprefix("inputs/")], nan=1, posinf=1, neginf=1)
    return data
