"""Finding out whether a model can be run a round at a time, and how."""

import contextlib
import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hpregret.sequences.arrays import Arrays
from hpregret.targets import precision
from hpregret.targets.model import ModelProgram
from hpregret.targets.processes import Stepped, Stretch
from hpregret.targets.program import differ, over_points
from hpregret.targets.resuming import Sliding, loops_in


def find_sliding(program: ModelProgram, data: Arrays, rng: np.random.Generator) -> Sliding | None:
    """The way that gives the same rounds as the whole series, if there is one.

    A difference may show only under some parameters, as with a change point, or only on data not yet seen, as with a
    flag that has always been off. So many parameters are tried, and the data with some of its values raised.
    """
    least = sliding_at(program, program.skip + 1) if program.has_loops else None
    if least is None or not least.state:
        return None
    points = program.draw(256, rng)[: max(2**21 // len(data["y"]), 16)]
    raised = {name: x + (rng.random(x.shape) < 0.5).astype(x.dtype) for name, x in data.items() if name != "y"}
    varied = raised | {"y": rng.choice(program.usual_values, len(data["y"])).astype(program.dtype)}
    both = jax.tree.map(lambda *arrays: np.stack(arrays), data, varied)
    for sliding in (least, dataclasses.replace(least, counts_rounds=True)):
        if not program.compiled(_steps_differ, sliding, optimise=False)(points, both):
            return sliding
    return None


def sliding_at(program: ModelProgram, window: int, **options: bool) -> Sliding | None:
    """None if the model does not run on such a window, or has other loops there than on a longer series."""
    key = window, *options.items()
    if key not in program.slidings:
        program.slidings[key] = _sliding_at(program, window, options)
    return program.slidings[key]


def _sliding_at(program: ModelProgram, window: int, options: dict[str, Any]) -> Sliding | None:
    found: list[Sliding] = []

    def inspect(inputs: tuple[Any, Arrays, Arrays]) -> None:
        parameters = program.prior(inputs[0]).parameters
        own, longer = (loops_in(functools.partial(program.in_series, parameters, data)) for data in inputs[1:])
        if [kind for kind, _ in own] == [kind for kind, _ in longer]:
            sliding = Sliding(window, tuple(a != b for a, b in zip(own, longer, strict=True)), **options)
            state = program.step(sliding, parameters, {}, inputs[1], jnp.array(0))[1]
            found.append(dataclasses.replace(sliding, state=tuple((n, x.shape, x.dtype) for n, x in state.items())))

    # A model may fail on a short window in any way, and is then run whole.
    with precision.tracing(program.isolated), contextlib.suppress(Exception):
        precision.dry_run(inspect, (np.zeros(program.dimension), *map(program.example_of, (window, window + 7))))
    return found[0] if found else None


def _steps_differ(program: ModelProgram, sliding: Sliding, points: jax.Array, each: Arrays) -> jax.Array:
    length, process = each["y"].shape[1], Stepped(program, sliding)

    def at(point: jax.Array, data: Arrays) -> jax.Array:
        parameters, every = program.prior(point).parameters, jnp.ones(length, bool)
        stretch = Stretch(data | {"place": jnp.arange(length)}, every, every, jnp.array(0))
        stepped = process.read(parameters, process.blank_carries(), stretch, jnp.array(0), jnp.array(length), length)
        return differ(stepped.log_likelihoods, program.in_series(parameters, data)[0])[program.skip :].any()

    return jax.lax.map(lambda data: over_points(lambda point: at(point, data), points, length), each).any()
