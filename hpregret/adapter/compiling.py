"""A program's traces and compiled functions, and the check that the user's function is still the one given."""

import contextlib
import copy
import functools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any

from hpregret import devices
from hpregret.checks import ModelError
from hpregret.internals import callbacks, precision, staging
from hpregret.internals.jaxprs import ClosedJaxpr, Fingerprint, fingerprint
from hpregret.sequences.arrays import Arrays

_unchanged: ContextVar[set["Original"] | None] = ContextVar("unchanged", default=None)
_training: ContextVar[Arrays | None] = ContextVar("training", default=None)


@contextlib.contextmanager
def with_training(rows: Arrays | None) -> Iterator[None]:
    """In JAX: the rounds that set the prior. As arguments, and not constants, they let all series share their code."""
    token = _training.set(rows)
    try:
        yield
    finally:
        _training.reset(token)


@contextlib.contextmanager
def in_one_call() -> Iterator[None]:
    """The user's own code cannot run in here, so a model that was found unchanged need not be looked at again."""
    token = _unchanged.set(set() if _unchanged.get() is None else _unchanged.get())
    try:
        yield
    finally:
        _unchanged.reset(token)


class Original:
    """What a function computed when it was given. `trace` makes its jaxpr again."""

    def __init__(self, trace: Callable[[], ClosedJaxpr], fingerprint: Fingerprint) -> None:
        self._trace, self.fingerprint = trace, fingerprint
        self.note_unchanged()

    def matches(self, trace: Callable[[], ClosedJaxpr]) -> bool:
        try:
            return fingerprint(trace()) == self.fingerprint
        except ModelError:
            return False

    def is_unchanged(self) -> bool:
        return self in (_unchanged.get() or ()) or (self.matches(self._trace) and self.note_unchanged())

    def note_unchanged(self) -> bool:
        if (found := _unchanged.get()) is not None:
            found.add(self)
        return True


class Compiler:
    """Each function takes the `program` as its first argument. One of hpregret's own has no `original`."""

    def __init__(self, program: object, isolated: bool, original: Original | None = None) -> None:
        self._program, self.isolated, self.original = program, isolated, original
        self._made: dict[Hashable, Callable] = {}
        self._rows: Arrays | None = None

    def trained(self, rows: Arrays) -> "Compiler":
        """It shares this one's code."""
        twin = copy.copy(self)
        twin._rows = rows
        return twin

    @property
    def training_rows(self) -> Arrays | None:
        return _training.get() or self._rows

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Around any trace of the user's function that will be kept."""
        with in_one_call(), with_training(None):
            if self.original is not None and not self.original.is_unchanged():
                raise ModelError(
                    "The model has changed since it was given: a variable or array that it reads from outside has "
                    "another value now. Put that back, or start again and pass it in hp.Family(model, args=...)."
                )
            yield

    def staged(self, function: Callable, *static: Hashable) -> Callable:
        def traced(rows: Arrays | None, *arrays: Any) -> Any:
            with self.reading(), with_training(rows):
                return function(self._program, *static, *arrays)

        if (key := ("staged", function, devices.is_wide(), *static)) not in self._made:
            self._made[key] = staging.staged(traced)
        return functools.partial(self._made[key], self.training_rows)

    def compiled(self, function: Callable, *static: Hashable, optimise: bool) -> Callable:
        def traced(rows: Arrays | None, *arrays: Any) -> Any:
            run = functools.partial(function, self._program, *static, *arrays)
            with self.reading(), with_training(rows):
                has_callbacks = self.original is not None and self.original.fingerprint.has_callbacks
                return callbacks.in_float64(run) if has_callbacks else run()

        if (key := (function, devices.is_wide(), *static)) not in self._made:
            traced.__name__ = function.__name__
            self._made[key] = precision.compile_function(traced, self.isolated, optimise)
        return functools.partial(self._made[key], self._rows)
