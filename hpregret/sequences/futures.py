"""The rounds to be forecast from some cutoffs. A *cutoff* is the last round of a group that a forecast has seen."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hpregret.grouping import NONE, linked
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.keys import GOLDEN, scramble
from hpregret.sequences.rounds import Rounds


@dataclass(frozen=True)
class Futures:
    """The next `steps` rounds of a group, from each of some cutoffs."""

    # A forecast reads only the first `seen` of these rounds.
    past: Rounds
    previous: np.ndarray
    seen: np.ndarray
    # NONE for a group that has had no round yet.
    cutoffs: np.ndarray
    groups: np.ndarray
    # Of shape (cutoffs, steps, ...).
    covariates: Arrays
    steps: int
    draws: int
    seed: int
    # Whether each step's own distribution is all that is wanted.
    is_marginal: bool = False

    def __len__(self) -> int:
        return len(self.cutoffs)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        own = {name: getattr(self, name)[index] for name in ("seen", "cutoffs", "groups")}
        return replace(self, covariates={name: x[index] for name, x in self.covariates.items()}, **own)

    @property
    def seeds(self) -> np.ndarray:
        """For the draws of what groups share. A cutoff's do not depend on which others are beside it."""
        stream = np.random.SeedSequence(self.seed).generate_state(1, np.uint64)
        return scramble(stream + self.seen.astype(np.uint64) * GOLDEN) >> 1

    @property
    def own_seeds(self) -> np.ndarray:
        """For the draws that are a group's own, such as its noise."""
        return self.seeds ^ (scramble(self.groups.astype(np.uint64) * GOLDEN) >> 1)

    def recent(self, count: int) -> np.ndarray:
        """The positions of each group's latest rounds, newest first, and NONE before its start."""
        return linked(self.previous, self.cutoffs, count)

    def rounds_around(self, count: int, stand_in: float) -> Rounds:
        """For each cutoff in turn, `count` rounds up to it, oldest first, and then its steps.

        `stand_in` is the outcome of the steps, and of any rounds before the group's start.
        """
        recent = self.recent(count)[:, ::-1]

        def line(past: np.ndarray, coming: np.ndarray) -> np.ndarray:
            earlier = np.repeat(coming[:, :1], count, axis=1).astype(past.dtype)
            earlier[recent != NONE] = past[recent[recent != NONE]]
            return np.concatenate([earlier, coming], axis=1).reshape(-1, *past.shape[1:])

        outcomes = self.past.outcomes
        return Rounds(
            line(outcomes, np.full((len(self), self.steps, *outcomes.shape[1:]), stand_in, outcomes.dtype)),
            np.repeat(self.groups, count + self.steps),
            {name: line(self.past.covariates[name], coming) for name, coming in self.covariates.items()},
        )
