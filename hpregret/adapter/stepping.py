"""Showing from a model's structure that a window of its latest rounds is enough, whatever the data and parameters.

The model is traced on the whole series and on the window, and both traces are run on symbolic terms. The window will
do if its first rounds have the expressions of the series' first, and its last round has that of every later one.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from hpregret.adapter.model import Findings, ModelProgram
from hpregret.adapter.program import Parameters
from hpregret.checks import ModelError
from hpregret.internals import loops, precision, terms
from hpregret.internals.dependence import Analysis, Computed, TooLarge
from hpregret.internals.loops import Mark
from hpregret.internals.resuming import Sliding
from hpregret.sequences.arrays import Arrays

_WIDEST_WINDOW = 400


def find_ways(program: ModelProgram, length: int, has_gaps: bool, reads_ahead: bool = False) -> Findings:
    """How to learn from up to `length` rounds. What is shown of a series holds for a shorter one too."""
    length, reach = max(length, program.findings.length), program.training * reads_ahead
    paths_merge, sliding, sampling = True, None, None
    if program.latents and not program.is_sampled:
        paths_merge = program.remembered(_lag, length, "choice") <= 1
        sliding = program.remembered(_shortest, length, reach, True) if paths_merge else None
    elif not program.latents and program.operations.has_loops:
        # With no loop over time, a model is quicker to run whole.
        sliding = program.remembered(_shortest, length, reach, False)
        sliding = sliding if sliding and sliding.state else None
    if not paths_merge or program.inexactness(has_gaps or program.findings.sampling is not None):
        sampling = program.remembered(_shortest, length, reach, False)
    return Findings(length, reads_ahead, sliding, sampling, paths_merge)


def short_window(program: ModelProgram) -> Sliding | None:
    """For a model that is run whole to learn, which would be too slow for every step of every path."""
    length = program.findings.length
    return program.remembered(_shortest, length, program.reach, False) if length and not program.latents else None


def carries_covariates(program: ModelProgram) -> bool:
    """Whether a round may read the covariates of an earlier one."""
    return not program.findings.length or program.remembered(_lag, program.findings.length, "inputs/") > 0


def has_memory(program: ModelProgram, window: int, length: int) -> bool:
    """Whether the model, started afresh on the last `window` rounds, gives each of `length` rounds as it is."""
    return program.remembered(_has_memory, window, max(length, 2 * window + 1))


def _has_memory(program: ModelProgram, window: int, length: int) -> bool:
    series = _Series.of(program, length, False)
    return series is not None and series.window(window, window, 0, resumed=False) is not None


def sliding_by_round(program: ModelProgram) -> Sliding:
    """A window of one round, for a model of hpregret's own that is known to need no more."""
    with precision.tracing(isolated=False):
        own, longer = (_Trace(program, length, False) for length in (1, 8))
        return _with_state(program, Sliding(1, tuple(loops.over_time(own.marks, longer.marks) or ())), False)


def _shortest(program: ModelProgram, length: int, reach: int, enumerates: bool) -> Sliding | None:
    widest = program.skip + 1 + min((length - program.skip) // 2, _WIDEST_WINDOW)
    series = _Series.of(program, length, enumerates)
    sliding = series and series.window(program.skip + 1, min(widest, length - 1), reach, resumed=True)
    return _with_state(program, sliding, enumerates) if sliding else None


def _lag(program: ModelProgram, length: int, prefix: str) -> float:
    """How many rounds back a round may read the columns with this prefix, through its loops too."""
    series = _Series.of(program, length, prefix == "choice")
    try:
        found = series and series.whole.analysed(series.over_time, False, False, prefix)[1]
    except TooLarge:
        return np.inf
    return max(_back(x, "first").max() for x in found) if found else np.inf


def _example(program: ModelProgram, length: int, enumerates: bool) -> tuple[Parameters, Arrays]:
    data = program.example_of(length) | ({"choice": np.zeros(length, int)} if enumerates else {})
    return program.parameter_space.example, program.with_noise(data) | {"seen": np.ones(data["y"].shape, bool)}


def _with_state(program: ModelProgram, sliding: Sliding, enumerates: bool) -> Sliding:
    state: list[tuple] = []

    def inspect(inputs: tuple[Parameters, Arrays]) -> None:
        moved = program.step(sliding, inputs[0], {}, inputs[1], jnp.array(0))[1]
        state.extend((name, x.shape, x.dtype) for name, x in moved.items())

    if any(map(any, sliding.over_time)):
        precision.dry_run(inspect, _example(program, sliding.window, enumerates))
    return dataclasses.replace(sliding, state=tuple(state))


class _Trace:
    """Of the model on a series of one length."""

    def __init__(self, program: ModelProgram, rounds: int, enumerates: bool) -> None:
        self.rounds, self.skip, self._names = rounds, program.skip, list[str]()
        self._inputs = _example(program, rounds, enumerates)

        def run(inputs: tuple[Parameters, Arrays]) -> Any:
            found = program.in_series(*inputs)
            self._names = ["log_likelihood", *sorted(found[1])]
            return found

        self.jaxpr = precision.dry_run(run, self._inputs)
        self.marks: list[Mark] = loops.marks_in(self.jaxpr)

    @classmethod
    def if_it_runs(cls, program: ModelProgram, rounds: int, enumerates: bool) -> "_Trace | None":
        try:
            return cls(program, rounds, enumerates)
        except ModelError:
            return None

    def analysed(
        self, over_time: list[tuple[bool, ...]], resumed: bool, counts_rounds: bool, timed: str = ""
    ) -> tuple[Analysis, list[Computed]]:
        """Each loop's steps, and each round's distribution. Only columns with the prefix `timed` count as series."""
        flags = {mark.path: own for mark, own in zip(self.marks, over_time, strict=True)}
        analysis, (parameters, data) = Analysis(self.rounds, flags, resumed, counts_rounds), self._inputs
        inputs = [terms.unknowns(("parameter", name), np.shape(x)) for name, x in sorted(parameters.items())]
        inputs += [
            (terms.series if name.startswith(timed) else terms.unknowns)(name, x.shape)
            for name, x in sorted(data.items())
        ]
        # These two follow from the rest, round by round.
        wanted = {n: name for n, name in enumerate(self._names) if name not in ("log_likelihood", "broken")}
        results = []
        for name, found in zip(wanted.values(), analysis.evaluate(self.jaxpr, inputs, (), wanted), strict=True):
            first = 0 if name == "log_chance" or name.startswith("latents/") else self.skip
            results.append(Computed(np.broadcast_to(terms.by_row(found), self.rounds)[first:], first))
        return analysis, analysis.computed + results


class _Series(NamedTuple):
    """The trace of a whole series, and a way to trace shorter ones."""

    whole: _Trace
    over_time: list[tuple[bool, ...]]
    trace_of: Callable[[int], _Trace | None]

    @classmethod
    def of(cls, program: ModelProgram, length: int, enumerates: bool) -> "_Series | None":
        trace_of = functools.cache(lambda rounds: _Trace.if_it_runs(program, rounds, enumerates))
        if (whole := trace_of(length)) is None:
            return None
        for other in map(trace_of, (program.window or program.skip + 1, length + 7)):
            if other and other is not whole and (flags := loops.over_time(whole.marks, other.marks)) is not None:
                return cls(whole, flags, trace_of)
        # It takes one length only, so what is as long as the series is taken to run along it.
        return cls(whole, [tuple(2 * size > length for size in mark.sizes) for mark in whole.marks], trace_of)

    def window(self, least: int, most: int, reach: int, resumed: bool) -> Sliding | None:
        """The narrowest that can be shown. Rounds before `reach` may read one another."""
        try:
            ways = sorted(self._ways(reach, resumed), key=lambda way: max(way[0], least))
            for needed, counts_rounds, computed in ways:
                # Python may treat a very short series differently, as `convolve` does.
                narrowest = max(needed, least)
                for window in (x for x in (narrowest, narrowest + 1, 2 * narrowest + 2) if x <= most):
                    if sliding := self._confirmed(int(window), resumed, counts_rounds, computed):
                        return sliding
        except TooLarge:
            return None
        return None

    def _ways(self, reach: int, resumed: bool) -> Iterator[tuple[float, bool, list[Computed]]]:
        for counts_rounds in (False, True):
            analysis, computed = self.whole.analysed(self.over_time, resumed, counts_rounds)
            needed = max(_needed_window(x, reach) for x in computed)
            yield needed, counts_rounds, computed
            if not (resumed and analysis.has_ranges and needed > self.whole.skip + 1):
                return

    def _confirmed(self, window: int, resumed: bool, counts_rounds: bool, computed: list[Computed]) -> Sliding | None:
        short = self.trace_of(window)
        if short is None or (resumed and loops.over_time(self.whole.marks, short.marks) != self.over_time):
            return None
        flags = loops.over_time(self.whole.marks, short.marks) or [()] * len(short.marks)
        analysis, own = short.analysed(flags, resumed, counts_rounds)
        if len(own) != len(computed) or not all(map(_begins_alike, own, computed)):
            return None
        # What no distribution depends on runs on the window as it is.
        used = (x if mark.path in analysis.visited else () for mark, x in zip(short.marks, flags, strict=True))
        keeps_outputs = any((_back(x, "first_output") > 0).any() for x in computed)
        return Sliding(window, tuple(used), keeps_outputs, counts_rounds)


def _rounds_of(computed: Computed) -> np.ndarray:
    return computed.first + np.arange(len(computed.rows))


def _back(computed: Computed, field: str) -> np.ndarray:
    """How far before the round in which each row is computed."""
    return _rounds_of(computed).clip(min=0) - computed.rows[field]


def _needed_window(computed: Computed, reach: int) -> float:
    rows, rounds = computed.rows, _rounds_of(computed)
    is_ahead = _back(computed, "last") < 0
    if (is_ahead & ((rows["last"] >= reach) | (rows["first_output"] < terms.NEVER))).any():
        return np.inf
    hashes = terms.seen_from(rows, rounds)
    # The window's last row serves every later round, so the rounds that are unlike those must come before it.
    unlike = rounds[hashes != hashes[-1]] + 1
    return 1 + max(x.max(initial=0) for x in (_back(computed, "first"), unlike, rows["last"][is_ahead], rounds[:1]))


def _begins_alike(short: Computed, whole: Computed) -> bool:
    rows = whole.rows[: len(short.rows)]
    return short.first == whole.first and all(np.array_equal(short.rows[x], rows[x]) for x in ("hash", "last"))
