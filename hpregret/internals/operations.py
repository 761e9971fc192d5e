"""Which kinds of operation a traced function has."""

from typing import NamedTuple

from jax.extend.core import ClosedJaxpr

from hpregret.internals import indexing
from hpregret.internals.jaxprs import steps_of
from hpregret.internals.primitives import CUMULATIVE


class Operations(NamedTuple):
    reads_tables: bool = False
    has_loops: bool = False
    # A loop that runs until it is done, as an ODE solver does. Some parameters make that very slow.
    has_solver: bool = False


def operations_in(jaxpr: ClosedJaxpr) -> Operations:
    kinds = {step.primitive.name for step in steps_of(jaxpr)}
    return Operations(indexing.reads_tables(jaxpr), bool(kinds & {"scan", *CUMULATIVE}), "while" in kinds)
