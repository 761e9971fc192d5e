"""Showing from a model's operations that it cannot look ahead, whatever the data and parameters. Nothing is compiled.

A model for which this fails may still be sound, so nothing is refused here.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hpregret.adapter import sites
from hpregret.adapter.model import ModelProgram
from hpregret.adapter.prior import Parameters
from hpregret.checks import ModelError
from hpregret.internals import loops, precision, terms
from hpregret.internals.dependence import Analysis, TooLarge
from hpregret.internals.distributions import unvalidated
from hpregret.internals.terms import Terms
from hpregret.sequences.arrays import Arrays, Tensor
from hpregret.sequences.spaces import Alphabet


class Shown(NamedTuple):
    # That the priors read no data, that no round reads its future, and that neither depends on the series' length.
    is_causal: bool = False
    # That a round's distribution, built again from its own arrays, has the same density.
    splits: bool = False


class Densities(NamedTuple):
    """Arrays of numbers, or of their terms."""

    # Of every site but the series' own.
    priors: dict[str, Tensor]
    scores: Tensor
    # The value that the series' site observes.
    observed: Tensor


def densities(program: ModelProgram, parameters: Parameters, data: Arrays, outcomes: Array) -> Densities:
    """The model reads `data`, and its distributions score `outcomes`."""
    return _densities(program, program.trace_at(parameters, data), outcomes)


def _densities(program: ModelProgram, trace: sites.Trace, outcomes: Array) -> Densities:
    others = {**sites.latents(trace), **sites.observations(trace)}
    site = others.pop(str(program.observed))
    priors = {name: sites.log_density(own) + sites.log_scaling(own) for name, own in others.items()}
    return Densities(priors, program.outcomes.log_likelihoods(site, {"y": outcomes}), site["value"])


def scores_alone(program: ModelProgram, parameters: Parameters, data: Arrays) -> Array:
    """Each round's log score under the distribution that a forecast would build from that round's arrays."""
    leaves = _by_round(program, program.site_at(parameters, data), len(data["y"]))
    return jax.vmap(lambda row, y: program.kind.read(row).log_density(y).reshape(()))(leaves, data["y"])


def _by_round(program: ModelProgram, site: sites.Site, rounds: int) -> dict[str, Array]:
    return {name: jnp.broadcast_to(x, (rounds, *x.shape[1:])) for name, x in program.outcomes.leaves(site).items()}


def _scored_both_ways(program: ModelProgram, site: sites.Site, outcomes: Array) -> tuple[Array, ...]:
    """Together, and each round alone. The second is left out if the distribution refuses it."""

    @sites.explained("The distribution")
    def alone(row: Arrays, y: Array) -> Array:
        return program.outcomes.log_density(program.kind.build(row), y[None], jnp.ones((1, *y.shape), bool))[0]

    together = program.outcomes.log_likelihoods(site | {"fn": unvalidated(site["fn"])}, {"y": outcomes})
    try:
        return together, jax.vmap(alone)(_by_round(program, site, len(outcomes)), outcomes)
    except ModelError:
        return (together,)


def shown(program: ModelProgram, length: int, *others: int) -> Shown:
    if program.compiler.original is None or program.compiler.original.fingerprint.has_callbacks:
        return Shown()
    try:
        found, splits = _terms(program, length, tries_split=not isinstance(program.space, Alphabet))
        is_causal = (
            found is not None
            and not any(terms.is_timed(x).any() for x in found.priors.values())
            and (found.scores["last"] <= np.arange(length))[program.skip :].all()
            and all(_begins_alike(found, _terms(program, n)[0], program.skip) for n in sorted({*others} - {length}))
        )
    except TooLarge:
        return Shown()
    return Shown(bool(is_causal), splits)


def reads_late(program: ModelProgram, column: str) -> bool:
    """Whether a column may be known only from the round after its own, as the outcome is."""
    length = len(program.example["y"])
    try:
        found = _terms(program, length, late=column)[0]
    except TooLarge:
        return False
    return found is not None and bool((found.scores["last"] <= np.arange(length))[program.skip :].all())


def _begins_alike(one: Densities, other: Densities | None, skip: int) -> bool:
    if other is None or one.priors.keys() != other.priors.keys():
        return False
    shared = slice(skip, min(len(one.scores), len(other.scores)))
    pairs = [(one.scores[shared], other.scores[shared]), *((x, other.priors[name]) for name, x in one.priors.items())]
    return all(_are_same(*pair) for pair in pairs)


def _are_same(one: Terms, other: Terms) -> bool:
    return all(np.array_equal(one[field].ravel(), other[field].ravel()) for field in ("hash", "last"))


def _terms(
    program: ModelProgram, rounds: int, tries_split: bool = False, late: str = "y"
) -> tuple[Densities | None, bool]:
    """None unless the site observes the series itself; and False if a split into rounds was tried and not shown."""
    parameters, data = program.parameter_space.example, program.with_noise(program.example_of(rounds))
    structures = []

    def run(inputs: tuple[Parameters, Arrays, Array]) -> list[Array]:
        trace = program.trace_at(*inputs[:2])
        both_ways = _scored_both_ways(program, trace[str(program.observed)], inputs[2]) if tries_split else None
        leaves, structure = jax.tree.flatten((_densities(program, trace, inputs[2]), both_ways))
        structures.append(structure)
        return leaves

    jaxpr = precision.dry_run(run, (parameters, data, data["y"]))
    # An outcome is known from the round after its own.
    columns = {name: terms.series(name, x.shape, first=int(name in ("y", late))) for name, x in data.items()}
    unknowns = {name: terms.unknowns(("parameter", name), np.shape(x)) for name, x in parameters.items()}
    inputs = jax.tree.leaves((unknowns, columns, terms.series("outcomes", data["y"].shape)))
    # A loop of any length may be taken to run along time, as long as it is not resumed.
    over_time = {mark.path: (True,) * len(mark.sizes) for mark in loops.marks_in(jaxpr)}
    analysis = Analysis(rounds, over_time, resumed=False, counts_rounds=False, masks=False)
    found, both_ways = jax.tree.unflatten(structures[0], analysis.evaluate(jaxpr, inputs))
    is_split = both_ways is None or (len(both_ways) == 2 and _are_same(*(x[program.skip :] for x in both_ways)))
    return found if _are_same(found.observed, columns["y"][program.skip :]) else None, is_split
