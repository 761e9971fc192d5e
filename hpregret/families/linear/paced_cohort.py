"""A cohort that counts time in beats, so that it can learn from a series whose every outcome follows a gap."""

from collections.abc import Sequence

import numpy as np

from hpregret.families.linear.cohort import Cohort, Member
from hpregret.families.linear.numeric_series import FIRST_OUTCOMES, Series
from hpregret.families.linear.pace import Pace
from hpregret.families.linear.standing import Laws, Standing
from hpregret.sequences.arrays import Arrays


class PacedCohort(Cohort):
    """The plain cohort is fed beats, and always stands just before the beat of the next round."""

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__(members)
        self._paces: dict[int, Pace] = {}

    def advance(self, number: int, outcomes: np.ndarray, standings: list[Standing] | None = None) -> np.ndarray:
        pieces = []
        while len(outcomes) and number not in self._paces:
            series = self._group(number).series
            if series.count == FIRST_OUTCOMES - 1 and not np.isnan(outcomes[0]):
                self._paces[number] = _set_pace(series)
            pieces.append(super().advance(number, outcomes[:1], standings))
            outcomes = outcomes[1:]
        if len(outcomes):
            rest = super().advance if self._paces[number].stride == 1 else self._in_beats
            pieces.append(rest(number, outcomes, standings))
        return np.concatenate(pieces, axis=1)

    def _in_beats(self, number: int, outcomes: np.ndarray, standings: list[Standing] | None) -> np.ndarray:
        pace, seen = self._paces[number], ~np.isnan(outcomes)
        beats, missed = pace.through(seen)
        own, before = np.full(beats[-1], np.nan), None if standings is None else [self.standing(number)]
        own[beats[:-1][seen]] = outcomes[seen]
        pieces = [super().advance(number, own, before)] if len(own) else []
        if beats[-2] == beats[-1]:
            # The last rounds lie in a beat that has not ended.
            pieces.append(self.peek(number))
        self._paces[number] = Pace(pace.stride, int(missed[-1]))
        if standings is not None and before is not None:
            after = zip(beats[1:].tolist(), missed[1:].tolist(), strict=True)
            standings += [before[beat]._replace(pace=Pace(pace.stride, count)) for beat, count in after]
        return np.concatenate(pieces, axis=1)[:, beats[:-1]]

    def standing(self, number: int) -> Standing:
        return super().standing(number)._replace(pace=self._paces.get(number, Pace()))

    def run_on(self, standing: Standing, counts: np.ndarray, steps: int, rng: np.random.Generator) -> Laws:
        beats = standing.pace.through(np.zeros(steps - 1, bool))[0]
        laws = super().run_on(standing, counts, int(beats[-1]) + 1, rng)
        return Laws(laws.means[beats], laws.deviations[beats], laws.paths[beats], laws.is_explosive)

    def saved(self) -> Arrays:
        paces = [(number, *pace) for number, pace in self._paces.items()]
        return super().saved() | {"paces": np.array(paces, np.int64).reshape(-1, 3)}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self._paces = {number: Pace(*pace) for number, *pace in state["paces"].tolist()}


def _set_pace(series: Series) -> Pace:
    """Just before the last of the first outcomes, find their pace, and recount their places in beats."""
    places, values = zip(*series.waiting, strict=True)
    distances = np.diff([*places, series.length])
    pace = Pace(int(distances.min()))
    beats = np.append(0, np.cumsum(pace.beats_in(distances))).tolist()
    series.waiting, series.length = list(zip(beats[:-1], values, strict=True)), beats[-1]
    return pace
