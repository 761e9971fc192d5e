"""Catching a model that looks ahead. Where its structure leaves a doubt, the future is changed and the past watched."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hpregret.adapter.layouts import WindowLayout, model_data
from hpregret.adapter.model import Findings, ModelProgram
from hpregret.adapter.program import Parameters
from hpregret.adapter.stepping import find_ways, has_memory
from hpregret.audit.examination import differ, probes
from hpregret.audit.structure import Shown, densities, scores_alone, shown
from hpregret.checks import ModelError
from hpregret.internals import jaxprs
from hpregret.sequences.arrays import Arrays, capacity_for, repeat_last
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Alphabet

T = TypeVar("T")

EVERY_CUT_UP_TO = 2000
_SAMPLED_CUTS = 128
_SHORTEST_SERIES = 64
# A series of this length can show any window that is used.
_LONG_ENOUGH = 1024
# Fewer values than this may be in order by chance.
_SHORTEST_CLOCK = 10
# The check's work grows with the square of the length.
_LONGEST_UNOPTIMISED = 256
# A prior that was built outside the model holds float32 numbers, whose rounding differs from one use to the next.
_PRIOR_TOLERANCE = 1e-5
_BEYOND_MEMORY = (
    "on older outcomes than memory declares, or on the round's own index. Raise memory, pass the time as a covariate, "
    "or leave memory out."
)


def check_model(program: ModelProgram, rounds: Rounds, room: int, has_gaps: bool) -> Findings:
    """Refuse a model that is not causal on this data, continued at random to `room` rounds. Find how to run it."""
    is_filtered = bool(program.latents) or (has_gaps and not program.local and program.reads_outcomes)
    shortest = _SHORTEST_SERIES * (1 + is_filtered) + program.skip + program.training
    count, total = int(rounds.observed.sum()), len(rounds)
    # The model is run on each group apart, with room for twice its rounds at most.
    enough = max(capacity_for(2 * int(np.bincount(rounds.groups).max(initial=0))), _LONG_ENOUGH, shortest)
    if not room and enough < count and program.fits(enough) and _shown(program, enough).is_causal:
        count = total = enough
    length = next(filter(program.fits, [max(count, room, shortest), count, len(program.example["y"])]))
    known = _shown(program, length)
    reads_ahead = False if all(known) else _experiment(program, rounds, length, known)
    if program.training:
        _refuse_ranges_of_time(program, rounds)
    # The round after the last is forecast too.
    length = next((size for size in (capacity_for(total), total) if size > length and program.fits(size)), length)
    if program.window is None:
        return find_ways(program, length, has_gaps, reads_ahead)
    if length > program.findings.length and not has_memory(program, program.window, length):
        raise ModelError(
            f"The model's memory is not true on a series of {length:,} rounds, where site {program.observed!r} "
            f"may depend {_BEYOND_MEMORY}"
        )
    return Findings(max(length, program.findings.length), reads_ahead)


def _other_lengths(program: ModelProgram, length: int) -> list[int]:
    sizes = length * 2 // 3, capacity_for(length)
    return [size for size in sizes if size > program.skip + program.training and program.fits(size)]


def _shown(program: ModelProgram, length: int) -> Shown:
    if program.declared_window is not None and not program.local:
        return Shown()
    return program.remembered(shown, length, *_other_lengths(program, length))


def _experiment(program: ModelProgram, rounds: Rounds, length: int, known: Shown) -> bool:
    """Try what is not known on numbers. Returns whether its training rounds read one another."""
    rng, seen = np.random.default_rng(0), model_data(program, rounds[rounds.observed])
    futures = _futures(program, seen, model_data(program, rounds), length, rng)
    data = {name: np.concatenate([array, futures[name][0, len(array) :]])[:length] for name, array in seen.items()}
    if program.latents:
        seeds = rng.integers(2**64, size=(4, length), dtype=np.uint64)
        data["seed"], futures["seed"] = seeds[0], seeds[1:]
    points = probes(program, 3, rng)
    reads_ahead = not known.is_causal and _change_the_future(program, points, data, futures, rng)
    if not (known.splits or isinstance(program.space, Alphabet)) and program.compiled(_fails_to_split, optimise=False)(
        points, data
    ):
        raise ModelError(
            f"The {program.kind.family.__name__} distribution of site {program.observed!r} cannot be split into one "
            "distribution for each round. Give its parameters a leading time axis."
        )
    return reads_ahead


def _change_the_future(
    program: ModelProgram, points: np.ndarray, data: Arrays, futures: Arrays, rng: np.random.Generator
) -> bool:
    length = len(data["y"])
    cuts = np.arange(length)
    if length > EVERY_CUT_UP_TO:
        cuts = np.unique([*cuts[:8], *rng.choice(cuts, _SAMPLED_CUTS - 16), *cuts[-8:]])
        cuts = np.resize(cuts, _SAMPLED_CUTS)
    others = _other_lengths(program, length)
    resized = [repeat_last({name: array[:size] for name, array in data.items()}, size) for size in others]
    report = jax.device_get(
        program.compiled(_audit, optimise=length > _LONGEST_UNOPTIMISED)(
            points, data, futures, cuts, resized, _windows(program, data)
        )
    )
    _refuse(program, report, data, cuts, others)
    return bool(program.training and report["cuts"]["first"].min() < length)


def _ranges_that_read(program: ModelProgram, column: str) -> list[str]:
    """The parameters whose supports depend on this column of the data."""

    def bounds(name: str, inputs: tuple[Parameters, Arrays], values: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(program.trace_at(inputs[0], inputs[1] | {column: values})[name]["fn"].support)

    inputs = (program.parameter_space.example, program.example), program.example[column]
    return [name for name in program.shapes if jaxprs.reads(functools.partial(bounds, name), *inputs)]


def _refuse_ranges_of_time(program: ModelProgram, rounds: Rounds) -> None:
    """A range that is set from a covariate which only ever rises, as a time does, would hold no later round."""
    own = model_data(program, rounds[rounds.observed & (rounds.groups == rounds.groups[:1])])
    if len(own["y"]) < _SHORTEST_CLOCK:
        return
    steps = {name: np.diff(x.astype(float), axis=0) for name, x in own.items() if name != "y"}
    for clock in (name for name, x in steps.items() if ((x > 0).all(axis=0) | (x < 0).all(axis=0)).any()):
        for name in program.remembered(_ranges_that_read, clock):
            raise ModelError(
                f"The range of {name!r} is set from {clock.removeprefix('inputs/')!r} in the first {program.training} "
                "rounds, and every later value lies beyond those. Give it fixed bounds, such as the first and the last "
                "time that you will forecast."
            )


def _futures(program: ModelProgram, seen: Arrays, every: Arrays, length: int, rng: np.random.Generator) -> Arrays:
    """Three other futures for each array: random, all low, and all high."""
    futures = {}
    for name, values in seen.items():
        values = values if name == "y" or len(values) else every[name]
        if name == "y" and (isinstance(program.space, Alphabet) or len(np.unique(values)) < 2):
            values = np.concatenate(
                [
                    values,
                    program.patterned(program.usual_values)["y"][:2],
                    program.patterned(program.usual_values[::-1])["y"][:2],
                ]
            )
        low, high, shape = values.min(axis=0), values.max(axis=0), (length, *values.shape[1:])
        if values.dtype.kind == "f" and (name != "y" or not program.space.whole):
            high = np.where(high > low, high, low + 1)
            random = rng.uniform(low, high, shape)
        else:
            random = rng.integers(low.astype(int), high.astype(int), shape, endpoint=True).astype(float)
        futures[name] = np.stack(np.broadcast_arrays(random, low, high)).astype(seen[name].dtype)
    return futures


def _windows(program: ModelProgram, data: Arrays) -> Arrays | None:
    """For a memory that could not be shown, which is refused if it is plainly false."""
    if program.declared_window is None or program.local:
        return None
    covariates = {name.removeprefix("inputs/"): array for name, array in data.items() if name != "y"}
    rounds = Rounds.single(data["y"].astype(np.float64), covariates)
    return WindowLayout(program, program.declared_window).rows(rounds, 0, keep=False).data


def _audit(
    program: ModelProgram,
    points: jax.Array,
    data: Arrays,
    futures: Arrays,
    cuts: jax.Array,
    resized: list[Arrays],
    windows: Arrays | None,
) -> dict[str, Any]:
    """What changed, for each parameter point (axis 0)."""
    length = len(data["y"])
    time = jnp.arange(length)

    def at(parameters: Parameters) -> dict[str, Any]:
        run = jax.jit(functools.partial(program.staged(densities), parameters))
        priors, scores, observed = run(data, data["y"])

        def changes(altered: Arrays, outcomes: jax.Array, through: jax.Array | int) -> dict[str, Any]:
            new_priors, new_scores, _ = run(altered, outcomes)
            shared = min(length, len(new_scores))
            moved = differ(new_scores[:shared], scores[:shared]) & (time[:shared] <= through)
            moved &= time[:shared] >= program.skip
            first = jnp.min(jnp.where(moved, time[:shared], length))
            return {
                "priors": {name: differ(new_priors[name], x, _PRIOR_TOLERANCE) for name, x in priors.items()},
                "first": first,
            }

        def after_cut(cut: jax.Array, future: Arrays) -> dict[str, Any]:
            # A round may see its own covariates, but not its own outcome.
            altered = {
                name: jnp.where((time < cut + (name != "y")).reshape(-1, *[1] * (array.ndim - 1)), array, future[name])
                for name, array in data.items()
            }
            return changes(altered, data["y"], cut)

        batch = max(2**14 // length, 1)
        every_cut = jnp.resize(jnp.append(-1, cuts), (math.ceil((len(cuts) + 1) / batch) * batch,))
        report = {
            "cuts": lax.map(lambda cut: jax.vmap(after_cut, (None, 0))(cut, futures), every_cut, batch_size=batch),
            "lengths": [changes(other, other["y"], length) for other in resized],
            "observed": observed,
        }
        if program.latents:
            report["hidden"] = changes(data | {"seed": futures["seed"][0]}, data["y"], length)["priors"]
        if windows is not None:
            report["memory"] = differ(program.in_windows(parameters, windows)[0], scores) & (time >= program.skip)
        return report

    return _at_each(program, at, points)


def _fails_to_split(program: ModelProgram, points: jax.Array, data: Arrays) -> jax.Array:
    def at(parameters: Parameters) -> jax.Array:
        scores = program.staged(densities)(parameters, data, data["y"]).scores
        return (differ(program.staged(scores_alone)(parameters, data), scores) & jnp.isfinite(scores))[program.skip :]

    return _at_each(program, at, points).any()


def _at_each(program: ModelProgram, function: Callable[[Parameters], T], points: jax.Array) -> T:
    choices = {
        name: values[np.linspace(0, len(values) - 1, len(points)).astype(int)]
        for name, values in program.choices.items()
    }
    return jax.vmap(lambda point, choice: function(program.prior(point).parameters | choice))(points, choices)


def _refuse(program: ModelProgram, report: dict, data: Arrays, cuts: np.ndarray, lengths: list[int]) -> None:
    length, site = len(data["y"]), program.observed
    if not (report["observed"].reshape(len(report["observed"]), -1) == data["y"][program.skip :].ravel()).all():
        raise ModelError(
            f"The observed site {site!r} must observe the series itself, as obs=y or obs=y[k:]. "
            "Transform the series before you pass it in."
        )
    for name in (name for name, moved in report.get("hidden", {}).items() if moved.any()):
        raise ModelError(
            f"The model looks ahead. Site {name!r} depends on a latent that has a value for each round, which leaks "
            "into every forecast. Sample it before that latent, and let the latent depend on it."
        )
    for cause, changed in [("data", report["cuts"]), *(("series' length", c) for c in report["lengths"])]:
        for name in (name for name, moved in changed["priors"].items() if moved.any() and not program.training):
            what = (
                "The prior of"
                if name in program.shapes | program.choices
                else "The numpyro.factor or second observed site"
            )
            raise ModelError(
                f"The model looks ahead. {what} {name!r} depends on the {cause}, which leaks into every forecast. "
                f"Only site {site!r} may read the series. Give the rest fixed numbers, or set them from the first k "
                "rounds with hp.Family(model, training=k)."
            )
    for changed in report["lengths"]:
        for name in (
            x for x, moved in changed["priors"].items() if moved.any() and not report["cuts"]["priors"][x].any()
        ):
            raise ModelError(
                f"The prior of {name!r} depends on the series' length. With training={program.training} the priors "
                f"see a series of {program.training} rounds, however many follow. Give it a fixed "
                "number in place of the length, such as the last round that you will forecast."
            )
    firsts = report["cuts"]["first"].min(axis=(0, 2))[1 : len(cuts) + 1]
    firsts = np.where(cuts < program.training, length, firsts)
    if (firsts < length).any():
        position = firsts.min()
        raise ModelError(
            f"The model looks ahead. At position {position}, the distribution of site {site!r} changes when the "
            f"data{' or a latent' * bool(program.latents)} from position {cuts[firsts == position].max()} on does. A "
            "round may use earlier outcomes, and covariates and latents up to its own; look for a mean or scale "
            "of the whole series, or a lag made with roll."
        )
    for other, changed in zip(lengths, report["lengths"], strict=True):
        if changed["first"].min() < length:
            raise ModelError(
                f"The model looks ahead. At position {changed['first'].min()}, the distribution of site {site!r} "
                f"differs between series of {length} and {other} rounds: it depends on the series' length."
            )
    if np.any(report.get("memory", False)):
        raise ModelError(
            f"The model's memory is not true. At position {np.argmax(report['memory'].any(axis=0))}, site {site!r} "
            f"depends {_BEYOND_MEMORY}"
        )
