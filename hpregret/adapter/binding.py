"""Calling a user's function: with its fixed arguments, and with outcomes of the shape that it wants."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from jax import Array

from hpregret.adapter.inspection import Declared, inspect_model, runs_on
from hpregret.adapter.series import SeriesProgram
from hpregret.checks import ModelError
from hpregret.sequences.arrays import Arrays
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

    def __call__(self, y: Array, inputs: Arrays) -> object:
        count = {} if self.length is None else {self.length: len(y)}
        return self.function(**{self.data: y[:, None] if self.is_column else y}, **self.fixed | count, **inputs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserCall) and self._identities == other._identities

    @property
    def _identities(self) -> tuple:
        return (
            id(self.function),
            self.data,
            self.length,
            self.is_column,
            {name: id(value) for name, value in self.fixed.items()},
        )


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
    except ModelError:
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
