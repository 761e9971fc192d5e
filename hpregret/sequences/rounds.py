"""`Rounds`, the form in which every forecaster sees data, and the encoder that makes them."""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from hpregret.files.fingerprints import NO_LABEL, label_code
from hpregret.sequences.alignment import by_label, is_default
from hpregret.sequences.arrays import Arrays, Tape, prefixed, under
from hpregret.sequences.inputs import Column, Covariates, Label
from hpregret.sequences.libraries import as_pandas
from hpregret.sequences.nesting import flattened
from hpregret.sequences.spaces import MISSING, Space, as_column, factorize, is_missing, plain, shape_of
from hpregret.times import Timeline

# Among the labels of the covariates' columns, those of the outcomes go by a name that no argument can have.
_OUTCOMES = "the outcomes"
_NONE: Mapping[str, float] = {}


@dataclass(slots=True)
class Rounds:
    """Consecutive rounds: coded outcomes, group numbers, and covariates with a row a round.

    The rounds of several groups at one time form a *cross-section*, and are all forecast before any is learned. Any
    other round is a cross-section by itself.
    """

    outcomes: np.ndarray
    groups: np.ndarray
    covariates: Arrays = field(default_factory=dict)
    # Which rounds are in one cross-section with the next, and which stand for a time that had no row. None is none.
    with_next: np.ndarray | None = None
    is_gap: np.ndarray | None = None

    @classmethod
    def single(cls, outcomes: np.ndarray, covariates: Arrays | None = None) -> "Rounds":
        """Rounds that all belong to one sequence."""
        return cls(outcomes, np.zeros(len(outcomes), np.int32), covariates or {})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Rounds":
        marks = arrays.get("with_next"), arrays.get("is_gap")
        return cls(arrays["outcomes"], arrays["groups"], under("covariates", arrays), *marks)

    @classmethod
    def joined(cls, pieces: Sequence["Rounds"]) -> "Rounds":
        if len(pieces) == 1:
            return pieces[0]
        tape = Tape(room=sum(map(len, pieces)))
        for piece in pieces:
            tape.append(piece.arrays())
        return cls.from_arrays(tape.rows())

    def arrays(self) -> Arrays:
        arrays = {"outcomes": self.outcomes, "groups": self.groups} | prefixed("covariates", self.covariates)
        if self.with_next is not None:
            arrays["with_next"] = self.with_next
        if self.is_gap is not None:
            arrays["is_gap"] = self.is_gap
        return arrays

    @property
    def observed(self) -> np.ndarray:
        """The rounds whose outcome is known, or for a vector, some of it."""
        return self.seen if self.outcomes.ndim == 1 else ~whole_rows(~self.seen)

    @property
    def seen(self) -> np.ndarray:
        return self.outcomes >= 0 if self.outcomes.dtype.kind == "i" else ~np.isnan(self.outcomes)

    @property
    def has_covariates(self) -> np.ndarray:
        """The rounds of which no covariate is missing. Whole numbers have no NaN to tell of a gap."""
        known = np.ones(len(self), bool) if self.is_gap is None or not self.covariates else ~self.is_gap
        return np.all([known, *(whole_rows(np.isfinite(x)) for x in self.covariates.values())], axis=0)

    def as_columns(self) -> np.ndarray:
        """The outcomes as floats, with a column for each component and NaN for what is missing."""
        return np.where(self.seen, self.outcomes, np.nan).reshape(len(self), -1)

    @property
    def given(self) -> np.ndarray:
        """The positions of those that had a row."""
        return np.arange(len(self)) if self.is_gap is None else np.flatnonzero(~self.is_gap)

    @property
    def has_simultaneous(self) -> bool:
        return self.with_next is not None and bool(self.with_next.any())

    def along(self, line: Timeline) -> "Rounds":
        """Rows as the rounds of their timeline."""
        rounds = self[line.rows]
        rounds.with_next = line.with_next if line.with_next.any() else None
        if line.is_gap.any():
            rounds.is_gap, rounds.outcomes[line.is_gap] = (
                line.is_gap,
                MISSING if self.outcomes.dtype.kind == "i" else np.nan,
            )
            for values in rounds.covariates.values():
                values[line.is_gap] = _blank(values[0])
        return rounds

    def without(self, is_left_out: np.ndarray) -> "Rounds":
        """The rest, each in its own cross-section."""
        rest, openings = self[np.flatnonzero(~is_left_out)], self.sections()[0][~is_left_out]
        return rest if self.with_next is None else replace(rest, with_next=np.diff(openings, append=-1) == 0)

    def in_turn(self) -> "Rounds":
        """As if each came after the one before, which makes their log scores add up to their joint one."""
        return replace(self, with_next=None)

    def sections(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each round's cross-section begins, and where the next one does."""
        if self.with_next is None:
            return np.arange(len(self)), np.arange(1, len(self) + 1)
        edges = np.concatenate([[0], np.flatnonzero(~self.with_next[:-1]) + 1, [len(self)]])
        return np.repeat(edges[:-1], np.diff(edges)), np.repeat(edges[1:], np.diff(edges))

    def __len__(self) -> int:
        return len(self.outcomes)

    def in_blocks(self, size: int) -> Iterator["Rounds"]:
        """No cross-section is split, so one that is longer than `size` is a block by itself."""
        start, sections = 0, self.sections() if self.has_simultaneous else None
        while start < len(self):
            stop = start + size
            if sections is not None and stop < len(self):
                stop = max(sections[0][stop], sections[1][start])
            yield self[start:stop]
            start = stop

    def __getitem__(self, index: slice | np.ndarray) -> "Rounds":
        covariates = {name: values[index] for name, values in self.covariates.items()}
        marks = (None if own is None else own[index] for own in (self.with_next, self.is_gap))
        return Rounds(self.outcomes[index], self.groups[index], covariates, *marks)


def whole_rows(flags: np.ndarray) -> np.ndarray:
    """Which rounds have all their flags set."""
    return np.all(flags, axis=tuple(range(1, flags.ndim)))


def waiting_rounds(groups: np.ndarray, has_outcome: np.ndarray, has_row: np.ndarray) -> np.ndarray:
    """A group's last rows are still to come if they have no outcome. The gaps before the first such row are not."""
    is_after_all = pd.Series(has_outcome[::-1]).groupby(groups[::-1]).cumsum().to_numpy()[::-1] == 0
    return pd.Series(is_after_all & has_row).groupby(groups).cummax().to_numpy()


def numbered_groups(groups: Column, length: int) -> tuple[np.ndarray, list[Any]]:
    positions, found = factorize("groups", as_column("groups", groups))
    if len(positions) != length:
        raise ValueError(f"groups takes one id a round: it has {len(positions):,}, and y has {length:,}.")
    if (positions < 0).any():
        raise ValueError(f"groups has no id at position {np.argmax(positions < 0)}.")
    return positions, found


def column_labels(covariates: Covariates | None, one_round: bool = False) -> dict[str, tuple[str, ...]]:
    """For each covariate that is a table, or in one round a row of a table, the labels of its columns."""
    items = covariates.items() if isinstance(covariates, Mapping) else ()
    tables = {str(name): x for name, x in items if isinstance(x, pd.Series if one_round else pd.DataFrame)}
    return {name: tuple(map(str, x.axes[-1])) for name, x in tables.items() if not is_default(x.axes[-1])}


def encode_covariates(
    covariates: Covariates | None, length: int | None = None, labelled: Mapping[str, float] = _NONE
) -> Arrays:
    """Copies of the user's covariates: integers stay integers, so that they can index; the rest is float64.

    Those that are `labelled` may hold any labels, and become their codes. A missing label has the code given there.
    """
    if covariates is None:
        return {}
    if not isinstance(covariates := as_pandas(covariates), Mapping | pd.DataFrame):
        raise ValueError("covariates takes a dict or a DataFrame that maps the model's argument names to values.")
    encoded = {}
    for name, values in covariates.items():
        values = as_pandas(values)
        if name in labelled:
            positions, labels = factorize(f"Covariate {name!r}", as_column(f"Covariate {name!r}", values))
            values = np.array([*map(label_code, labels), labelled[name]])[positions]
            values[np.isin(positions, [n for n, x in enumerate(labels) if x == "" and labelled[name] == NO_LABEL])] = (
                NO_LABEL
            )
        try:
            array = _as_array(values)
            array = array.astype({"b": bool, "i": np.int64, "u": np.int64}.get(array.dtype.kind, np.float64))
        except (TypeError, ValueError):
            raise ValueError(f"Covariate {name!r} takes numbers, unless a family's `given` names it.") from None
        if array.ndim == 0 or length not in (None, len(array)):
            raise ValueError(
                f"Covariate {name!r} has shape {array.shape}, but needs a row for each round"
                f"{'' if length is None else f' ({length:,})'}. Fixed arguments go in hp.Family(model, args=...)."
            )
        encoded[str(name)] = array
    return encoded


def _as_array(values: Any) -> np.ndarray:
    """What a mask hides is missing."""
    if np.ma.is_masked(values):
        return values.astype(np.float64).filled(np.nan)
    # A Series may hold an array for each row.
    return np.asarray(values.tolist() if isinstance(values, pd.Series) and values.dtype == object else values)


def one_row(covariates: Covariates | None, labelled: Mapping[str, float] = _NONE) -> Arrays:
    """One round's covariates, with a leading axis of length 1."""
    if isinstance(covariates, Mapping | pd.Series):
        covariates = {
            name: np.ma.asarray(x)[None] if name not in labelled and np.ma.isMaskedArray(x) else [x]
            for name, x in covariates.items()
        }
    return encode_covariates(covariates, 1, labelled)


class Encoder:
    """Turns the user's data into `Rounds`, numbering groups in order of first appearance."""

    def __init__(
        self, space: Space, covariates: Arrays, needs_covariates: bool = False, labelled: Mapping[str, float] = _NONE
    ) -> None:
        """With `needs_covariates`, a missing round may leave out only those that can be NaN."""
        self.space, self.labelled = space, labelled
        self._may_blank = not needs_covariates or all(values.dtype.kind == "f" for values in covariates.values())
        self.example = {name: values[:1].copy() for name, values in covariates.items()}
        self.groups: dict[Any, int] = {}
        self.columns: dict[str, tuple[str, ...]] = {}
        # From covariates as the model takes them, and whether they are one round's, to arrays by name.
        self.in_rows: Callable[[Any, bool], Any] = lambda covariates, one_round: covariates

    def _one_row(self, covariates: Any) -> Arrays:
        return self._conformed(one_row(self.by_column(self.in_rows(covariates, True), one_round=True), self.labelled))

    def by_column(self, covariates: Any, one_round: bool = False) -> Any:
        """Covariates that are tables, with their columns in the order in which they first came."""
        given = column_labels(covariates, one_round)
        self.columns = given | self.columns
        axes = {name: [*([] if one_round else [None]), self.columns[name]] for name in given}
        return (
            {
                n: by_label(x, n if n == _OUTCOMES else f"covariate {n!r}", *axes.get(n, ()))
                for n, x in covariates.items()
            }
            if given
            else covariates
        )

    @property
    def components(self) -> tuple[Any, ...] | None:
        """The labels of a vector outcome's components."""
        return (self.columns.get(_OUTCOMES) or tuple(range(self.space.size))) if shape_of(self.space) else None  # type: ignore[union-attr]

    def _by_component(self, y: Column, one_round: bool) -> Any:
        return self.by_column({_OUTCOMES: y}, one_round)[_OUTCOMES] if shape_of(self.space) else y

    def encode(self, y: Column, groups: Column | None, covariates: Arrays, first: int = 0) -> Rounds:
        outcomes = self.space.encode(self._by_component(y, one_round=False))
        rounds = Rounds(outcomes, self._group_numbers(groups, len(outcomes)), self._conformed(covariates))
        self.check_covariates(rounds, first, needed=rounds.observed)
        return rounds

    def encode_one(self, outcome: Any, group: Label, covariates: Covariates | None, position: int) -> Rounds:
        outcomes = self.space.encode_one(self._by_component(outcome, one_round=True), position)
        rounds = Rounds(outcomes, np.array([self.group_number(group)], np.int32))
        if self.example or covariates is not None:
            if covariates is None and self._may_blank and not rounds.observed[0]:
                covariates = {name: _blank(values[0]) for name, values in self.example.items()}
            rounds.covariates = self._one_row(covariates)
            self.check_covariates(rounds, position, needed=rounds.observed)
        return rounds

    def upcoming(self, group: Label, covariates: Covariates | None, position: int) -> Rounds:
        """The next round, with its outcome still to come. A new group is not remembered."""
        number = self.groups.get(_group_label(group), len(self.groups))
        rounds = Rounds(self.space.encode_one(None, position), np.array([number], np.int32))
        if self.example or covariates is not None:
            rounds.covariates = self._one_row(covariates)
            self.check_covariates(rounds, position, needed=np.ones(1, bool))
        return rounds

    def coming(self, groups: Sequence[Label], covariates: Any, steps: int, position: int) -> list[Rounds]:
        """`upcoming` for several rounds of some groups. Covariates have a row a round, and may be given by group."""
        labels, each = [*map(_group_label, groups)], []
        if not labels or len(set(labels)) < len(labels):
            raise ValueError(f"group takes an id, or a list of different ones, not {groups!r}.")
        are_apart = isinstance(covariates, Mapping) and flattened(covariates).keys() != self.example.keys()
        unseen = itertools.count(len(self.groups))
        for label in labels:
            number = self.groups[label] if label in self.groups else next(unseen)
            own = covariates[label] if are_apart and label in covariates else covariates
            outcomes = np.repeat(self.space.encode_one(None, position), steps, axis=0)
            inputs = self._conformed(encode_covariates(self.by_column(self.in_rows(own, False)), steps, self.labelled))
            each.append(Rounds(outcomes, np.full(steps, number, np.int32), inputs))
            self.check_covariates(each[-1], position, needed=np.ones(steps, bool))
        return each

    def blank(self, rounds: Rounds) -> Rounds:
        """The same rounds, with no outcomes, and zeros for any covariates that are missing."""
        outcomes = np.repeat(self.space.encode_one(None, 0), len(rounds), axis=0)
        return Rounds(outcomes, rounds.groups, {name: np.nan_to_num(x) for name, x in rounds.covariates.items()})

    @contextlib.contextmanager
    def unless_refused(self) -> Iterator[None]:
        """Groups that are first met in the enclosed calls are forgotten again, if those fail."""
        count = len(self.groups)
        try:
            yield
        except Exception:
            while len(self.groups) > count:
                self.groups.popitem()
            raise

    def group_number(self, group: Label) -> int:
        return self.groups.setdefault(_group_label(group), len(self.groups))

    def _group_numbers(self, groups: Column | None, length: int) -> np.ndarray:
        if groups is None:
            number = self.group_number(None)
            return np.full(length, number, np.int32) if number else np.zeros(length, np.int32)
        positions, found = numbered_groups(groups, length)
        return np.array([self.group_number(label) for label in found], np.int32)[positions]

    def _conformed(self, covariates: Arrays) -> Arrays:
        if covariates.keys() != self.example.keys():
            raise ValueError(
                f"This forecast needs covariates for {sorted(self.example)}, and was given {sorted(covariates)}. "
                "Pass them as covariates={name: value}."
            )
        for name, values in covariates.items():
            if values.shape[1:] != self.example[name].shape[1:]:
                raise ValueError(
                    f"Covariate {name!r} has shape {self.example[name].shape[1:]} in a round, not {values.shape[1:]}."
                )
            kept = self.example[name].dtype
            if kept.kind != "f" and not (np.isfinite(values).all() and (values.astype(kept) == values).all()):
                raise ValueError(f"Covariate {name!r} takes {kept.name} values, as in the first round.")
        return {name: values.astype(self.example[name].dtype, copy=False) for name, values in covariates.items()}

    @staticmethod
    def check_covariates(rounds: Rounds, first: int, needed: np.ndarray) -> None:
        for name, values in rounds.covariates.items():
            wrong = ~np.isfinite(values.reshape(len(values), -1)).all(axis=1) & needed
            if wrong.any():
                raise ValueError(
                    f"Covariate {name!r} is NaN or infinite at position {first + np.argmax(wrong)}. "
                    "Fill it in, or mark that round's outcome as missing."
                )


def _group_label(group: Label) -> Any:
    group = plain(group)
    if not isinstance(group, Hashable) or (group is not None and is_missing(group)):
        raise ValueError(f"group takes an id such as a string or a number, not {group!r}.")
    return group


def _blank(row: np.ndarray) -> np.ndarray:
    return np.full_like(row, np.nan if row.dtype.kind == "f" else 0)
