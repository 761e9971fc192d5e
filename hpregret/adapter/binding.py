"""Calling a user's function: with its fixed arguments, and with outcomes of the shape that it wants."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax.numpy as jnp
from jax import Array

from hpregret.adapter.gathering import Observing
from hpregret.adapter.inspection import Declared, inspect_model, runs_on
from hpregret.adapter.series import SeriesProgram
from hpregret.adapter.sites import SeveralSitesError
from hpregret.checks import ModelError
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.nesting import nested
from hpregret.sequences.spaces import Shape

_MOST_GUESSED = 8


@dataclass(eq=False)
class UserCall:
    """The user's function with its fixed arguments, as a function of the series and the covariates."""

    function: Callable
    data: str
    length: str | None
    fixed: dict[str, object]
    # Whether it takes a series of scalars with shape (T, 1).
    is_column: bool = False

    observing: Observing = field(default_factory=Observing)
    # The shape of a round's outcome, if it has several axes; and the axis of time of each covariate, by its rank.
    shape: Shape = ()
    axis_of: Callable[[str, int], int] = lambda name, rank: 0

    def __call__(self, y: Array, inputs: Arrays) -> object:
        count, rounds = {} if self.length is None else {self.length: len(y)}, len(y)
        y = y.reshape(rounds, *self.shape) if self.shape else y[:, None] if self.is_column else y
        given = {name: _with_time_at(x, self.axis_of(name, x.ndim)) for name, x in ({self.data: y} | inputs).items()}
        observing = replace(self.observing, axis=self.axis_of(self.data, y.ndim), rank=y.ndim)
        observing = replace(observing, is_gathered=observing.is_gathered or bool(observing.axis) or y.ndim > 2)
        return observing.run(functools.partial(self.function, **self.fixed | count, **nested(given)), rounds)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserCall) and self._identities == other._identities

    @property
    def _identities(self) -> tuple:
        return (
            id(self.function),
            self.data,
            self.length,
            self.is_column,
            self.observing,
            self.shape,
            {name: id(value) for name, value in self.fixed.items()},
        )


def _with_time_at(rows: Array, axis: int) -> Array:
    return jnp.moveaxis(rows, 0, axis) if axis else rows


def program_for(
    call: UserCall,
    covariates: Arrays,
    length: int | None,
    declared: Declared,
    shape: Shape | None,
    parameters: Arrays | None,
) -> SeriesProgram:
    """A scalar may be wanted as a vector of one, or the other way round.

    With no data there is no `shape`, and any size may be meant. A law's `parameters` may then tell which.
    """

    def inspected(shape: Shape) -> SeriesProgram:
        own = declared._replace(shape=() if shape == (1,) else shape)
        return inspect_model(call.function, replace(call, is_column=shape == (1,)), covariates, length, own)

    try:
        return inspected(shape or ())
    except ModelError as error:
        if shape and isinstance(error, SeveralSitesError):
            call = replace(call, observing=Observing(is_gathered=True))
            with contextlib.suppress(ModelError):
                return inspected(shape)
        others: list[Shape] = [(size,) for size in range(1, _MOST_GUESSED + 1)] if shape is None else []
        others += [() if shape else (1,)] if shape in [(), (1,)] else []
        programs: list[SeriesProgram] = []
        for other in (other for other in others if runs_on(call, covariates, other)):
            with contextlib.suppress(ModelError):
                program = inspected(other)
                if not parameters or program.shapes == {name: x.shape for name, x in parameters.items()}:
                    programs.append(program)
            if len(programs) > 1:
                raise ValueError(
                    "The model takes vector outcomes of several sizes, and there is no data yet to tell which. "
                    "Say it with hp.Family(model, components=K)."
                ) from None
        if programs:
            return programs[0]
        raise
