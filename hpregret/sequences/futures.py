"""The rounds to be forecast from some cutoffs. A *cutoff* is the last round of a group that a forecast has seen."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hpregret.grouping import NONE, latest_rounds, linked, previous_rounds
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
    # How many rounds come before the block that these cutoffs fall in.
    start: int = 0
    # Whether the cutoffs are of several groups at one moment, and their paths must be drawn jointly.
    is_joint: bool = False
    # Which steps are gaps in the times.
    is_gap: np.ndarray | None = None
    # For groups that share nothing but may move together: a row for each, of its latest errors, of length at most 1.
    errors: np.ndarray | None = None

    @classmethod
    def after(cls, past: Rounds, coming: Sequence[Rounds], draws: int, seed: int) -> Self:
        """The coming rounds of each of some groups, drawn jointly, when all of the past has been seen."""
        groups, seen = np.array([own.groups[0] for own in coming]), np.full(len(coming), len(past))
        covariates = {name: np.stack([own.covariates[name] for own in coming]) for name in coming[0].covariates}
        where = past, previous_rounds(past.groups), seen, latest_rounds(past.groups, groups), groups
        return cls(*where, covariates, len(coming[0]), draws, seed, start=len(past), is_joint=len(coming) > 1)

    def __len__(self) -> int:
        return len(self.cutoffs)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        own = {name: getattr(self, name)[index] for name in ("seen", "cutoffs", "groups")}
        own |= {name: x[index] for name in ("is_gap", "errors") if (x := getattr(self, name)) is not None}
        return replace(self, covariates={name: x[index] for name, x in self.covariates.items()}, **own)

    @property
    def rows(self) -> np.ndarray:
        """How many of the block's rounds each cutoff has seen."""
        return self.seen - self.start

    def interleaved(self) -> Self:
        """As one cutoff, whose steps are those of each group in turn."""
        covariates = {name: x.swapaxes(0, 1).reshape(1, -1, *x.shape[2:]) for name, x in self.covariates.items()}
        return replace(self[:1], covariates=covariates, steps=self.steps * len(self))

    def from_row(self, row: int) -> Self:
        """For the part of the block that begins there."""
        return replace(self, start=self.start + row)

    @property
    def has_covariates(self) -> np.ndarray:
        """Of shape (cutoffs, steps)."""
        return self.rounds_around(0, 0).has_covariates.reshape(len(self), self.steps)

    @property
    def seeds(self) -> np.ndarray:
        """For the draws of what groups share. A cutoff's do not depend on which others are beside it."""
        stream = np.random.SeedSequence(self.seed).generate_state(1, np.uint64)
        return scramble(stream + self.seen.astype(np.uint64) * GOLDEN) >> 1

    @property
    def own_seeds(self) -> np.ndarray:
        """For the draws that are a group's own, such as its noise."""
        return self.seeds ^ (scramble(self.groups.astype(np.uint64) * GOLDEN) >> 1)

    def randomness(self, number: int) -> tuple[np.random.Generator, Callable[[int], np.ndarray]]:
        """A cutoff's own generator, and one of standard Normal rows, correlated as the groups' `errors` are."""
        one = self[number : number + 1]
        own, errors = np.random.default_rng(one.own_seeds[0]), np.zeros(0) if one.errors is None else one.errors[0]
        calls = itertools.count()

        def normals(rows: int) -> np.ndarray:
            shared = _shared_normals(int(one.seeds[0]), next(calls), (rows, self.draws, len(errors)))
            return shared @ errors + np.sqrt(1 - errors @ errors) * own.standard_normal((rows, self.draws))

        return own, normals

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
            is_gap=None if self.is_gap is None else np.pad(self.is_gap, ((0, 0), (count, 0))).ravel(),
        )


@functools.lru_cache(2)
def _shared_normals(seed: int, call: int, shape: tuple[int, ...]) -> np.ndarray:
    """Every group asks for the same ones in turn."""
    return np.random.default_rng([seed, call]).standard_normal(shape)
