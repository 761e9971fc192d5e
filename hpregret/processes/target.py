"""A program with the data seen so far: what the engines follow."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, cast

import jax
import numpy as np

from hpregret import devices
from hpregret.adapter.layouts import Coming, Layout, SeriesLayout, training_rows
from hpregret.adapter.model import ModelProgram
from hpregret.adapter.program import Program
from hpregret.adapter.series import SeriesProgram
from hpregret.adapter.stepping import short_window
from hpregret.audit.examination import problem_with_prior
from hpregret.audit.strays import refuse_strays
from hpregret.checks import ModelError
from hpregret.filters.hidden import Filter, Sampling, Summing
from hpregret.internals.resuming import Sliding
from hpregret.limits import MAX_TABLE_CELLS, check_size
from hpregret.processes.base import Local, Process, Stretch, WholeSeries
from hpregret.processes.repeats import Repeats
from hpregret.processes.stepped import Stepped
from hpregret.sequences.arrays import (
    Arrays,
    Tape,
    capacity_for,
    live_capacity,
    next_size,
    padded,
    prefixed,
    repeat_last,
    under,
)
from hpregret.sequences.futures import Futures
from hpregret.sequences.rounds import Rounds, whole_rows
from hpregret.sequences.series import Extent

_LONGEST_HISTORY = 576


class Target:
    def __init__(self, program: Program, layout: Layout, space: Any, horizon: int | None) -> None:
        self.program, self.layout, self.space, self.horizon = program, layout, space, horizon
        self.tape, self._repeats, self._training, self._expected = Tape(), Repeats(), Tape(), Extent()
        # A law has no use for the prior that the training rounds would set.
        self.needs_prior = True

    @property
    def length(self) -> int:
        return self.tape.length

    def expect(self, groups: np.ndarray) -> None:
        """Make room at once for the groups of a whole sequence, so that one compilation serves all its blocks."""
        self._expected = Extent(
            int(groups.max()) + 1, int(np.bincount(groups).max()), bool((np.diff(groups) < 0).any())
        )

    @property
    def _model(self) -> ModelProgram:
        """Processes are made of this, so that they are equal whatever the training rounds."""
        return cast(ModelProgram, self.program.origin)

    @property
    def _has_gaps(self) -> bool:
        return self.layout.has_gaps_before(self.length - 1)

    @property
    def inexactness(self) -> str | None:
        return self.program.inexactness(self._has_gaps)

    def steady_for(self, rounds: Rounds) -> int:
        """How many of these rounds can be read in one way. The way changes after training, and may after a gap."""
        count = self.program.training - self.length if self.length < self.program.training else len(rounds)
        gaps = np.flatnonzero(~whole_rows(rounds.seen))
        is_first = len(gaps) and self.layout.splits_series and not self.layout.has_gaps_before(self.length)
        return min(count, len(rounds), gaps[0] + 1 if is_first and self.program.reads_outcomes else count)

    def append(self, rounds: Rounds, keep: bool = True) -> None:
        rows, start = self.layout.rows(rounds, self.length, keep), self.length
        marks = {"made": rows.made & self._after_training(rounds), "learned": rows.learned & keep}
        marks |= {} if rounds.with_next is None else {"with_next": rounds.with_next}
        self.tape.append(prefixed("data", rows.data) | marks)
        try:
            self._check_indexes(rounds.covariates, start)
        except ModelError:
            self.tape.length = start
            raise
        if keep and start < self.program.training:
            self._training.append(training_rows(self.program, rounds[: self.program.training - start], start))
            self._train()

    def _after_training(self, rounds: Rounds) -> np.ndarray:
        """The prior has seen the training rounds, so it serves no round in a cross-section with one."""
        first = self.program.training
        if first and rounds.with_next is not None:
            with_next = np.append(self.tape.rows().get("with_next", np.zeros(self.length, bool)), rounds.with_next)
            first += int(np.append(with_next[first - 1 :], False).argmin())
        return self.length + np.arange(len(rounds)) >= first

    def _train(self) -> None:
        program = self.program
        if self.needs_prior and isinstance(program, SeriesProgram) and 0 < program.training == self._training.length:
            self.program = program.trained(self._training.rows())
            if problem := problem_with_prior(self.program):
                raise ModelError(problem)

    @contextlib.contextmanager
    def looking_at(self, rounds: Rounds) -> Iterator[None]:
        """With these rounds on the tape, to be forecast and not learned from."""
        length = self.length
        self.append(rounds, keep=False)
        try:
            yield
        finally:
            self.tape.length = length
            self._repeats.forget_after(length)

    def capacity(self, needed: int) -> int:
        sizes = [] if self.horizon is None else [capacity_for(self.horizon), self.horizon]
        for size in [*sizes, live_capacity(needed), needed]:
            if size >= needed and (self.program.local or self.program.fits(size)):
                return size
        raise ValueError(
            f"The model cannot be run on {needed:,} rounds. If it closes over an array with a row a round, "
            "make that an argument, and pass it in covariates."
        )

    def process(self, paths: int = 0, follows_one_law: bool = True) -> Process:
        """The cheapest way to read the rounds so far. A carry is no use to parameters that change at every round.

        `paths` are for each law's particle filter, if one is needed and the engine can use it.
        """
        if not isinstance(self.layout, SeriesLayout):
            return Local(self.program.origin, follows_one_law and self._has_repeats)
        program, extent, table = self._model, self.layout.index.extent, self._table()
        slots, is_single = table[0], table[0] == 1
        # A gap is refused at once, not from the next round on, when a live learner could no longer take it back.
        if not paths and (problem := program.inexactness(self.layout.has_gaps_before(self.length))):
            raise ValueError(f"This engine needs an exact likelihood, but {problem}. hp.SMC() can use an estimate.")
        if self.inexactness:
            sliding = program.findings.sampling or self._whole_history(table[1])
            paths = max(paths // 4, min(paths, 16)) if sliding.is_whole else paths
            fills_gaps = self._has_gaps and program.reads_outcomes
            return self._stepped(Sampling(program, sliding, paths, fills_gaps), slots, is_single)
        whole = self._whole_series(program, follows_one_law)
        if not follows_one_law or program.findings.sliding is None:
            return whole
        exact = (Summing if program.latents else Filter)(program, program.findings.sliding)
        is_tangled = extent.is_tangled or self._expected.is_tangled
        slots = slots if is_tangled or (devices.is_wide() and self._suits_a_table) else 1
        return self._stepped(exact, slots, is_single or exact.sliding.window == 1, whole)

    def _stepped(self, filter: Filter, slots: int, is_single: bool, whole: WholeSeries | None = None) -> Stepped:
        holds_choices = bool(self.program.choices) and "with_next" in self.tape.rows()
        is_side_by_side = slots > 1 and self._suits_a_table
        return Stepped(self._model, filter, slots, is_single, whole, holds_choices, is_side_by_side)

    @property
    def _suits_a_table(self) -> bool:
        """Whether the series are of like lengths, and share no static choice that must be weighed row by row."""
        return not self.program.choices and math.prod(self._table()) <= 4 * self.capacity(self.length)

    def stepped_like(self, process: Process) -> Stepped | None:
        """A way to run the rounds one at a time, for a process that has a past to read."""
        if isinstance(process, Local | Stepped):
            return process if isinstance(process, Stepped) else None
        assert isinstance(self.layout, SeriesLayout)
        program, (slots, longest) = self._model, self._table()
        sliding = program.findings.sliding or short_window(program) or Sliding(longest, is_whole=True)
        is_tangled = self.layout.index.extent.is_tangled or self._expected.is_tangled
        exact = (Summing if program.latents else Filter)(program, sliding)
        return self._stepped(exact, slots if is_tangled else 1, slots == 1 or sliding.window == 1)

    @property
    def state_shapes(self) -> tuple[tuple[str, tuple[int, ...], Any], ...]:
        findings = self._model.findings
        sliding = findings.sliding or findings.sampling
        return () if sliding is None else (*sliding.state, ("window", (sliding.window,), float))

    def series_of(self, futures: Futures) -> np.ndarray:
        """A group that has had no round has no state, so any series will do for it."""
        rows = self.tape.rows()
        return rows["data/series"][futures.cutoffs.clip(min=0)] if "data/series" in rows else 0 * futures.cutoffs

    def coming(self, futures: Futures, window: int) -> Coming:
        data, places, made = self.layout.coming(futures, window, under("data", self.tape.rows()))
        return Coming(data, places, made & (futures.seen >= self.program.training)[:, None])

    def _whole_series(self, program: ModelProgram, follows_one_law: bool) -> WholeSeries:
        full, table = self.capacity(self.length), self._table()
        if table[0] > 1 and self.layout.splits_series:
            return WholeSeries(program, (full,), math.prod(table))
        shares, least = ((64, 16, 4), 4) if program.has_solver else ((16, 4) if full > 1024 else (4,), 32)
        shorter = [full // share for share in shares if full // share >= least + program.skip + program.reach]
        return WholeSeries(program, (*filter(program.fits, shorter if follows_one_law else ()), full))

    def _table(self) -> tuple[int, int]:
        """Room for the series, and for the rounds of the longest."""
        assert isinstance(self.layout, SeriesLayout)
        extent, expected = self.layout.index.extent, self._expected
        if max(extent.series_count, expected.series_count) <= 1:
            return 1, self.capacity(self.length)
        series_count = (
            expected.series_count if extent.series_count <= expected.series_count else next_size(extent.series_count, 4)
        )
        longest = expected.longest + 1 if extent.longest <= expected.longest + 1 else next_size(extent.longest, 16)
        return series_count, max(longest, self.program.skip + 1)

    def _whole_history(self, length: int) -> Sliding:
        if length > _LONGEST_HISTORY:
            raise ValueError(
                "Each round of this model reads its whole past, so a particle filter would run all of it again in "
                f"every round, which is refused beyond {_LONGEST_HISTORY - 64} rounds. Write its recursion under scan, "
                "with all that a round needs in the carry."
            )
        return Sliding(length, is_whole=True)

    @property
    def _has_repeats(self) -> bool:
        return all(array.dtype.kind != "f" for array in self.tape.rows().values())

    def recent(self, process: Process, start: int, size: int) -> Stretch:
        """The least that `process` needs to read the rounds from `start` on, of which there are at most `size`."""
        if isinstance(process, Local):
            return self._stretch(start, size)
        if isinstance(process, Stepped) and process.is_single and start >= self.program.reach:
            earlier = process.filter.sliding.window - 1 + process.is_watched
            return self._stretch(max(start - earlier, 0), size + earlier)
        return self.everything(process)

    def everything(self, process: Process) -> Stretch:
        stretch = self._stretch(0, self.capacity(self.length))
        if not (isinstance(process, Local) and process.has_repeats):
            return stretch
        data = under("data", self.tape.rows())
        kinds, firsts = self._repeats.of(data)
        distinct = repeat_last({name: array[firsts] for name, array in data.items()}, next_size(len(firsts), 16, 8))
        return stretch._replace(distinct=distinct, kinds=padded(kinds, len(stretch.made)))

    def weighted_rows(self, among: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Padded data, and how many times each row counts towards the likelihood of the rounds `among`."""
        stretch = self.everything(self.process(paths=1))
        weights = (stretch.learned & padded(among, len(stretch.made))).astype(float)
        if stretch.distinct is None or stretch.kinds is None:
            return stretch.data, weights
        return stretch.distinct, np.bincount(stretch.kinds, weights, len(jax.tree.leaves(stretch.distinct)[0]))

    def _stretch(self, start: int, size: int) -> Stretch:
        rows = self.tape.rows(start)
        made, learned = (padded(rows[name], size) for name in ("made", "learned"))
        # Nothing is learned until the prior is known.
        learned = learned & (self.length >= self.program.training)
        data = self._with_extent(repeat_last(under("data", rows), size))
        with_next = padded(rows["with_next"], size) if "with_next" in rows else None
        if with_next is not None and self.program.choices:
            data["with_next"] = with_next
        return Stretch(data, made, learned, np.array(start), with_next=with_next)

    def _with_extent(self, data: Arrays) -> Arrays:
        if not self.layout.splits_series or (table := self._table())[0] == 1:
            return data
        remedy = "Split the longest groups, or declare the model's memory."
        check_size(math.prod(table), MAX_TABLE_CELLS, "A table of every group, padded to the longest,", remedy)
        return data | {"extent": np.zeros((len(data["y"]), *table, 0))}

    def data(self) -> Arrays:
        """Every row so far. Empty arrays tell of gaps, and of a likelihood that is only estimated."""
        data = self._with_extent(under("data", self.tape.rows()))
        marks = {"has_gaps": self._has_gaps, "is_estimated": self.inexactness}
        return data | {name: np.zeros((self.length, 0)) for name, is_so in marks.items() if is_so}

    def _check_indexes(self, covariates: Arrays, start: int) -> None:
        """Refuse the rounds from `start` on if the model reads outside a table in one of them."""
        if not self.program.reads_tables:
            return
        count = self.length - start
        if self.program.local:
            stretch = self._stretch(start, 1 if count == 1 else next_size(count, 128, 8))
        else:
            stretch = self._stretch(0, self.capacity(self.length))
        refuse_strays(self.program, stretch.data, stretch.made, int(stretch.offset), covariates, start, count)

    def saved(self) -> Arrays:
        tails = {name: tails.values for name, tails in self.layout.tails.items()}
        return (
            prefixed("tape", self.tape.rows()) | prefixed("tails", tails) | prefixed("training", self._training.rows())
        )

    def restore(self, state: Arrays) -> None:
        columns = self.layout.restore(under("tails", state), under("tape/data", state))
        # Older formats have other names for the columns that are worked out again.
        saved = {name: x for name, x in under("tape", state).items() if name not in ("data/thread", "data/place")}
        self.tape, self._repeats = Tape(saved | prefixed("data", columns)), Repeats()
        self._training = Tape(under("training", state))
        self._train()
