"""From a user's function to a `ModelProgram`: finding its types, and explaining why it will not run."""

import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from hpregret.adapter import sites
from hpregret.adapter.model import Model, ModelProgram
from hpregret.adapter.series import SeriesProgram
from hpregret.adapter.stepping import has_memory
from hpregret.checks import ModelError
from hpregret.internals import precision
from hpregret.sequences.arrays import Arrays, capacity_for, prefixed, under

# Primes, so that no other axis of the model is likely to be mistaken for time.
PROBE_LENGTH, _SECOND_LENGTH = 131, 137
_KEPT_BINDINGS = 4
_latest: dict[Hashable, SeriesProgram] = {}


class Declared(NamedTuple):
    """What the user has said of a model, and the shape of one round's outcome."""

    observed: str | None
    memory: int | None
    training: int
    shape: tuple[int, ...] = ()


def inspect_model(
    source: Callable, model: Model, covariates: Arrays, length: int | None, declared: Declared
) -> SeriesProgram:
    """`model` calls the user's function `source`. If that computes what it did last time, its program is reused."""
    key = id(source), length, declared, *((name, x.dtype, x.shape[1:]) for name, x in covariates.items())
    with precision.ONE_READER:
        earlier = _latest.pop(key, None)
        if earlier is None or not _is_bounded(earlier, length) or not earlier.is_also(model):
            earlier = _inspected(model, covariates, length, declared)
        _latest[key] = earlier
        if len(_latest) > _KEPT_BINDINGS:
            del _latest[next(iter(_latest))]
    return earlier


def runs_on(model: Model, covariates: Arrays, shape: tuple[int, ...]) -> bool:
    """Whether the model takes outcomes of this shape."""
    try:
        precision.dry_run(functools.partial(_run, model), example_of(PROBE_LENGTH, np.float64, covariates, shape))
    except ModelError:
        return False
    return True


def _is_bounded(program: ModelProgram, length: int | None) -> bool:
    """Two models can agree on every length tried so far, and differ on the longer ones that a live stream reaches."""
    return length is not None or program.local


def _inspected(model: Model, covariates: Arrays, length: int | None, declared: Declared) -> SeriesProgram:
    """Try the model on a stand-in series, and on one of the real `length` if it takes no other."""
    examples = [
        [example_of(rounds, dtype, covariates, declared.shape) for dtype in (np.int64, np.float64)]
        for rounds in dict.fromkeys([PROBE_LENGTH, length or PROBE_LENGTH, 16 * PROBE_LENGTH + 1])
    ]
    isolated = precision.captures_arrays(functools.partial(_run, model), [x for pair in examples for x in pair])
    with precision.tracing(isolated):
        return _first_that_runs(model, examples, length, declared, isolated)


def _first_that_runs(
    model: Model, examples: list[list[Arrays]], length: int | None, declared: Declared, isolated: bool
) -> SeriesProgram:
    failures: list[ModelError] = []
    for pair in examples:
        try:
            program = _typed_program(model, pair, declared, isolated)
            break
        except ModelError as failure:
            failures.append(failure)
    else:
        raise failures[-2]
    _check_fixed_parameters(program)
    if program.window is not None and not program.fits(program.window):
        raise ModelError(f"With memory={declared.memory}, the model must run on a series of {program.window} rounds.")
    if (k := program.training) and not (program.fits(k) and program.shapes.items() <= program.shapes_at(k).items()):
        raise ModelError(
            f"With training={k}, the model must have all its parameters on a series of {k} rounds. Raise it."
        )
    longest = next(filter(program.fits, [capacity_for(length or 0), length or 0, len(program.example["y"])]))
    # A memory that cannot be shown may be false on data still to come, so the whole past is read instead.
    if program.window is not None and not has_memory(program, program.window, longest):
        program.window, program.local = None, False
    form = program.window, program.declared_window, *program.plates.items()
    key = program.observed, form, k, program.space, program.kind.structure, *program.example, *program.latents
    return program.pinned(program.example_of(longest), key if _is_bounded(program, length) else None)


def example_of(rounds: int, dtype: type, covariates: Arrays, shape: tuple[int, ...] = ()) -> Arrays:
    inputs = {name: np.ones((rounds, *values.shape[1:]), values.dtype) for name, values in covariates.items()}
    return {"y": np.zeros((rounds, *shape), dtype)} | prefixed("inputs", inputs)


@sites.explained("The model")
def _run(model: Model, data: Arrays) -> None:
    for site in sites.drawn(lambda: model(data["y"], under("inputs", data))).values():
        if site["type"] == "sample":
            sites.log_density(site)


def _typed_program(model: Model, examples: list[Arrays], declared: Declared, isolated: bool) -> SeriesProgram:
    """Symbols and counts arrive as integers, so that they can index, unless the model needs floats."""

    @sites.explained("The model")
    def build(example: Arrays) -> SeriesProgram:
        observed, memory, training, _ = declared
        return SeriesProgram(model, example, observed=observed, memory=memory, training=training, isolated=isolated)

    try:
        program = build(examples[0])
    except ModelError as with_integers:
        try:
            return build(examples[1])
        except ModelError as with_floats:
            # A model that indexes with y fails on floats for that reason alone.
            raise (with_integers if "integer" in str(with_floats) else with_floats) from with_floats.__cause__
    return program if program.space.whole else build(examples[1])


def _check_fixed_parameters(program: ModelProgram) -> None:
    length = len(program.example["y"])
    other = length + _SECOND_LENGTH - PROBE_LENGTH
    if not program.fits(other):
        return
    shapes = program.shapes_at(other)
    growing = [name for name, shape in program.shapes.items() if shapes.get(name) != shape]
    growing += sorted(shapes.keys() - program.shapes_at(length).keys())
    if growing:
        raise ModelError(
            f"Site {growing[0]!r} grows with the series, but not by one row a round. Sample a latent for each round at "
            "one site: under scan, under a plate, or as a GaussianRandomWalk."
        )
