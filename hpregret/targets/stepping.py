"""Finding out whether a model can be run a round at a time, and how."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hpregret.sequences.arrays import Arrays, prefixed, under
from hpregret.targets import precision
from hpregret.targets.filters import Filter
from hpregret.targets.model import ModelProgram
from hpregret.targets.program import Parameters, differ, over_points
from hpregret.targets.resuming import Sliding, loops_in
from hpregret.targets.threads import window_at

_WIDEST_WINDOW = 400


def find_ways(program: ModelProgram, data: Arrays, rng: np.random.Generator, has_gaps: bool) -> None:
    """Record the ways that give the same rounds as the whole series."""
    findings, length = program.findings, len(data["y"])
    findings.specimen, findings.short_windows = data, []
    if program.latents and not program.is_sampled:
        chosen = {name: x for name, x in data.items() if name != "seed"}
        chosen["choice"] = rng.integers(program.round_choices, size=length)
        trial = _Trial(program, chosen, rng)
        findings.paths_merge = trial.paths_merge(rng)
        findings.sliding = trial.shortest() if findings.paths_merge else None
    elif not program.latents and program.has_loops:
        # With no loop over time, a model is quicker to run whole.
        least = sliding_at(program, program.skip + 1)
        findings.sliding = _Trial(program, data, rng).shortest() if least is None or least.state else None
    if program.inexactness(has_gaps):
        findings.sampling = (not program.latents and findings.sliding) or _Trial(program, data, rng).shortest()


def short_window(program: ModelProgram) -> Sliding | None:
    """For a model that is run whole to learn, which would be too slow for every step of every path."""
    findings = program.findings
    if findings.specimen is None or program.latents:
        return None
    if not findings.short_windows:
        findings.short_windows = [_Trial(program, findings.specimen, np.random.default_rng(0)).shortest()]
    return findings.short_windows[0]


class _Trial:
    """A difference may show only under some parameters, as with a change point, or only on data not yet seen, as with a
    flag that has always been off. So many parameters are tried, and the data with some of its values raised.
    """

    def __init__(self, program: ModelProgram, data: Arrays, rng: np.random.Generator) -> None:
        self.program, self.length, self.enumerates = program, len(data["y"]), "choice" in data
        self.points = program.draw(256, rng)[: max(2**21 // self.length, 16)]
        raised = {name: x + (rng.random(x.shape) < 0.5).astype(x.dtype) for name, x in under("inputs", data).items()}
        other = rng.choice(program.usual_values, data["y"].shape).astype(program.dtype)
        self.data = jax.tree.map(lambda *both: np.stack(both), data, data | prefixed("inputs", raised) | {"y": other})

    def first_of(self, *options: dict[str, bool], extra: int = 0) -> Sliding | None:
        for own in options:
            sliding = sliding_at(self.program, self.program.skip + 1 + extra, self.enumerates, **own)
            if sliding is None:
                return None
            if not self.program.compiled(_steps_differ, sliding, optimise=False)(self.points, self.data):
                return sliding
        return None

    def shortest(self) -> Sliding | None:
        """The widest window tells whether any will do, and the rest are then tried from the narrowest."""
        keeps, counts = {"keeps_outputs": True}, {"counts_rounds": True}
        if found := self.first_of({}, counts) or self.first_of({}, keeps, extra=1):
            return found
        most = min((self.length - self.program.skip) // 2, _WIDEST_WINDOW)
        if (widest := self.first_of(keeps, keeps | counts, extra=most)) is None:
            return None
        own = counts if widest.counts_rounds else {}
        narrower = (self.first_of(own, own | keeps, extra=2**n) for n in range((most - 1).bit_length()))
        return next(filter(None, narrower), widest)

    def paths_merge(self, rng: np.random.Generator) -> bool:
        """Whether a round is the same whatever the choices before its own and the one before."""
        is_kept = rng.random((len(self.points), self.length)) < 0.5
        others = rng.integers(self.program.round_choices, size=is_kept.shape)
        data = {name: array[0] for name, array in self.data.items()}
        return not self.program.compiled(_paths_differ, optimise=False)(self.points, data, is_kept, others)


def sliding_at(program: ModelProgram, window: int, enumerates: bool = False, **options: bool) -> Sliding | None:
    """None if the model does not run on such a window, or has other loops there than on a longer series."""
    key, found = (window, enumerates, *options.items()), program.findings.slidings
    if key in found:
        return found[key]
    found[key] = None

    def inspect(inputs: tuple[Any, Arrays, Arrays]) -> None:
        parameters = program.prior(inputs[0]).parameters
        own, longer = (loops_in(functools.partial(program.in_series, parameters, data)) for data in inputs[1:])
        if [kind for kind, _ in own] == [kind for kind, _ in longer]:
            sliding = Sliding(window, tuple(a != b for a, b in zip(own, longer, strict=True)), **options)  # type: ignore[arg-type]
            state = program.step(sliding, parameters, {}, inputs[1], jnp.array(0))[1]
            found[key] = dataclasses.replace(sliding, state=tuple((n, x.shape, x.dtype) for n, x in state.items()))

    def example(length: int) -> Arrays:
        data = program.example_of(length) | ({"choice": np.zeros(length, int)} if enumerates else {})
        return program.with_noise(data) | {"seen": np.ones(data["y"].shape, bool)}

    # A model may fail on a short window in any way, and is then run whole.
    with precision.tracing(program.isolated), contextlib.suppress(Exception):
        precision.dry_run(inspect, (np.zeros(program.dimension), example(window), example(window + 7)))
    return found[key]


def _at_each(program: ModelProgram, function: Callable, points: Array, rounds: int, *others: Array) -> Array:
    """Whether the function is true at any point. The points take turns with the static discrete latents' values."""
    choices = {name: np.resize(values, (len(points), *values.shape[1:])) for name, values in program.choices.items()}

    def at(inputs: tuple) -> Array:
        return function(program.prior(inputs[0]).parameters | inputs[1], *inputs[2:])

    return over_points(at, (points, choices, *others), rounds).any()


def _steps_differ(program: ModelProgram, sliding: Sliding, points: Array, each: Arrays) -> Array:
    length, plain = each["y"].shape[1], Filter(program, sliding)

    def at(data: Arrays, parameters: Parameters) -> Array:
        data = data | {"place": jnp.arange(length), "seen": jnp.ones(data["y"].shape, bool)}

        def step(state: Arrays, row: Array) -> tuple[Arrays, list[Array]]:
            window = window_at(data, row, jnp.array(0), sliding.window, True, program.reach)
            state, log_likelihood, readout = plain.step(parameters, state, window, row, None)
            return state, _telling(log_likelihood, readout)

        stepped, whole = lax.scan(step, plain.blank(), jnp.arange(length))[1], program.in_series(parameters, data)
        return differ(jnp.stack(stepped), jnp.stack(_telling(*whole)))[:, program.skip :].any()

    return lax.map(lambda data: _at_each(program, functools.partial(at, data), points, length), each).any()


def _telling(log_likelihoods: Array, readout: Arrays) -> list[Array]:
    return [log_likelihoods, readout.get("log_chance", log_likelihoods)]


def _paths_differ(program: ModelProgram, points: Array, data: Arrays, is_kept: Array, others: Array) -> Array:
    def at(parameters: Parameters, is_kept: Array, other: Array) -> Array:
        def found(choices: Array) -> Array:
            return jnp.stack(_telling(*program.in_series(parameters, data | {"choice": choices})))

        one, another = jax.vmap(found)(jnp.stack([data["choice"], jnp.where(is_kept, data["choice"], other)]))
        return (differ(one, another)[:, 1:] & is_kept[1:] & is_kept[:-1])[:, program.skip :].any()

    return _at_each(program, at, points, len(data["y"]), is_kept, others)
