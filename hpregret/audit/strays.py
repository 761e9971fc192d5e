"""Refusing a round in which the model reads outside one of its tables."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from hpregret.adapter.model import ModelProgram
from hpregret.adapter.program import Program
from hpregret.checks import ModelError
from hpregret.display import brief
from hpregret.internals import intervals, precision
from hpregret.internals.indexing import rounds_that_stray
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.spaces import Alphabet


def refuse_strays(
    program: Program, data: Arrays, made: np.ndarray, first: int, covariates: Arrays, start: int, count: int
) -> None:
    """Of `count` rounds from round `start`, whose covariates these are. `data` begins at round `first`."""

    def strays(wraps: bool) -> np.ndarray:
        flags = np.asarray(program.compiled(_strays, wraps, optimise=False)(data))
        return (flags & made)[start - first :][:count]

    indexes = {name: x for name, x in covariates.items() if x.dtype != bool and not (np.nan_to_num(x) % 1).any()}
    # Counting from the end is fair for a lag, but a covariate of -1 is a code for "unknown".
    negative = np.any([(x < 0).reshape(count, -1).any(axis=1) for x in indexes.values()], axis=0)
    wrong = (not _cannot_stray(program, data) and strays(True)) | (negative.any() and negative & strays(False))
    if np.any(wrong):
        row = int(np.argmax(wrong))
        values = "".join(f", and {name} is {brief(x[row].astype(int).tolist())}" for name, x in indexes.items())
        raise ModelError(
            f"At position {start + row} the model reads outside one of its tables{values}. JAX would use another "
            "entry in silence. An index runs from 0 to the table's length less 1: correct it, or make the table "
            "larger."
        )


def _cannot_stray(program: Program, data: Arrays) -> bool:
    """Whatever the values in data of these shapes. A trained prior's indexes may come from its training rounds."""
    shapes = tuple((name, x.shape, x.dtype) for name, x in sorted(data.items()))
    return isinstance(program, ModelProgram) and not program.training and program.remembered(_stays_within, shapes)


def _stays_within(program: ModelProgram, shapes: tuple[tuple[str, tuple[int, ...], np.dtype], ...]) -> bool:
    data = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape, dtype in shapes}
    known = {"y": (0, program.space.size - 1)} if isinstance(program.space, Alphabet) else {}
    inputs = [known.get(name, intervals.WIDEST) for name in data]
    return intervals.stays_within_tables(precision.dry_run(functools.partial(_run, program), data), inputs)


def _run(program: Program, data: Arrays) -> object:
    prior = program.prior(jnp.sin(jnp.arange(1.0, program.dimension + 1)) / 2)
    return prior.log_density[None], program.on_one_path(prior.parameters, data)


def _strays(program: Program, wraps: bool, data: Arrays) -> jax.Array:
    return rounds_that_stray(functools.partial(_run, program), data, wraps)
