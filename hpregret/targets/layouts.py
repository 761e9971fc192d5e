"""From `Rounds` to the rows of data that a program reads."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from hpregret.sequences.arrays import Arrays, prefixed
from hpregret.sequences.contexts import Chain
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.tails import Tails
from hpregret.targets.model import ModelProgram


class Rows(NamedTuple):
    data: Arrays
    # The rounds that get a forecast, and those among them whose outcomes enter the likelihood.
    made: np.ndarray
    learned: np.ndarray


class Layout(ABC):
    # Whether each round follows on from the row before it, or else starts a group, so that one carry serves.
    is_in_order = True

    def __init__(self) -> None:
        self.tails: dict[str, Tails] = {}

    @abstractmethod
    def rows(self, rounds: Any, first: int, keep: bool) -> Rows:
        """Rows for rounds that begin at position `first`. Without `keep`, nothing is remembered of them."""

    def restore(self, tails: Arrays, data: Arrays) -> None:
        for name, own in self.tails.items():
            own.values = tails[name]


class ChainLayout(Layout):
    """Each round with the code of its context."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.tails = chain, {"y": chain.tails()}

    def rows(self, rounds: Rounds, first: int, keep: bool) -> Rows:
        contexts = self.chain.codes(self.tails["y"], rounds, keep)
        data = {"y": np.maximum(rounds.outcomes, 0).astype(np.int64), "inputs/contexts": contexts}
        return Rows(data, np.ones(len(rounds), bool), rounds.observed)


class FilterLayout(Layout):
    """For a model that steps over gaps and keeps groups apart by itself."""

    _was_in_order, _latest_group = True, 0

    def _follow(self, groups: np.ndarray, keep: bool) -> None:
        self.is_in_order = self._was_in_order and bool((np.diff(groups, prepend=self._latest_group) >= 0).all())
        if keep:
            self._was_in_order, self._latest_group = self.is_in_order, groups[-1]

    def restore(self, tails: Arrays, data: Arrays) -> None:
        self._follow(data["inputs/groups"], keep=True)

    def rows(self, rounds: Rounds, first: int, keep: bool) -> Rows:
        self._follow(rounds.groups, keep)
        inputs = {"groups": rounds.groups.astype(np.int64), "seen": rounds.observed}
        data = {"y": np.maximum(rounds.outcomes, 0).astype(np.int64)} | prefixed("inputs", inputs)
        return Rows(data, np.ones(len(rounds), bool), rounds.observed)


class SeriesLayout(Layout):
    """One unbroken series, read from its first round."""

    def __init__(self, program: ModelProgram) -> None:
        super().__init__()
        self.program = program

    def rows(self, rounds: Rounds, first: int, keep: bool) -> Rows:
        made = first + np.arange(len(rounds)) >= self.program.skip
        return Rows(model_data(self.program, rounds), made, made & rounds.observed)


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
