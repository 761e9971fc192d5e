"""Which outcomes a model's mask hides. Those are gaps."""

import jax
import numpy as np

from hpregret.adapter.layouts import model_data
from hpregret.adapter.model import ModelProgram, mask_of
from hpregret.checks import ModelError
from hpregret.grouping import positions_by_group
from hpregret.internals import jaxprs
from hpregret.sequences.arrays import Arrays, live_capacity, repeat_last
from hpregret.sequences.rounds import Rounds


def shown_outcomes(program: ModelProgram, rounds: Rounds) -> np.ndarray:
    """With a row a round, and a column for each component."""
    if program.remembered(_reads_parameters):
        raise ModelError(f"The mask of site {program.observed!r} depends on a parameter. It may read only the data.")
    data, shown = model_data(program, rounds), np.ones((len(rounds), rounds.outcomes[0].size), bool)
    for rows in (own for own in positions_by_group(rounds.groups) if len(own)):
        size = next(filter(program.fits, [live_capacity(len(rows))]), len(rows))
        own = repeat_last({name: x[rows] for name, x in data.items()}, size)
        shown[rows] = np.asarray(program.compiled(_mask, optimise=False)(own))[: len(rows)]
    return shown


def _mask(program: ModelProgram, data: Arrays) -> jax.Array:
    return program.staged(mask_of)(program.parameter_space.example, data)


def _reads_parameters(program: ModelProgram) -> bool:
    def mask(data: Arrays, parameters: Arrays) -> jax.Array:
        return program.staged(mask_of)(parameters, data)

    return jaxprs.reads(mask, program.example, program.parameter_space.example)
