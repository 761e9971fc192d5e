"""The shapes in the source's annotations are those that real runs meet."""

import dataclasses
import importlib
import inspect
import pkgutil
import sys
import threading
import typing

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jaxtyping import AbstractArray, jaxtyped

import hpregret as hp


def is_shaped(hint):
    if typing.get_origin(hint) is tuple:
        return any(map(is_shaped, typing.get_args(hint)))
    if not inspect.isclass(hint):
        return False
    return issubclass(hint, AbstractArray) or any(map(is_shaped, fields_of(hint).values()))


def fields_of(kind):
    is_record = hasattr(kind, "_fields") or dataclasses.is_dataclass(kind)
    hints = vars(kind).get("__annotations__", {}) if is_record else {}
    return {name: hint for name, hint in hints.items() if hint is not kind}


def fits(value, hint):
    if not is_shaped(hint):
        return True
    if typing.get_origin(hint) is tuple:
        return all(map(fits, value, typing.get_args(hint)))
    if issubclass(hint, AbstractArray):
        return isinstance(value if hasattr(value, "shape") else np.asarray(value), hint)
    return all(fits(getattr(value, name), own) for name, own in fields_of(hint).items())


def shaped_functions():
    """By code object: the hints of each function that names a shape, or a record with one."""
    found = {}
    for info in pkgutil.walk_packages(hp.__path__, "hpregret."):
        if info.name.endswith("__main__"):
            continue
        module = importlib.import_module(info.name)
        for owner in vars(module).values():
            for member in vars(owner).values() if inspect.isclass(owner) else [owner]:
                function = inspect.unwrap(getattr(member, "__func__", member))
                if inspect.isfunction(function) and function.__code__.co_filename == module.__file__:
                    hints = function.__annotations__ | {"self": owner}
                    if hints := {name: hint for name, hint in hints.items() if is_shaped(hint)}:
                        found[function.__code__] = hints
    return found


def level(y):
    scale = numpyro.sample("scale", dist.HalfNormal(1.0))
    hp.kalman("y", y, state_cov=scale**2, noise_cov=1.0, initial_cov=1.0)


def regression(y, x):
    slopes = numpyro.sample("slopes", dist.Normal().expand([x.shape[1]]).to_event(1))
    numpyro.sample("y", dist.Normal(x @ slopes), obs=y)


def exercise():
    rng = np.random.default_rng(0)
    symbols, y, x = rng.integers(3, size=40), rng.normal(size=30), {"x": rng.normal(size=(30, 25))}
    hp.predict(level, y, engine=hp.SMC(64)).ahead(2, draws=16)
    hp.predict(regression, y, covariates=x, engine=hp.SMC(128))
    hp.predict(regression, y[:5], covariates={"x": x["x"][:5, :2]}, engine=hp.NUTS())
    hp.predict(regression, y, covariates=x, engine=hp.NaturalGradient())
    for rule in ("broderick", "svb"):
        hp.predict(regression, y, covariates={"x": x["x"][:, :2]}, engine=hp.StreamingVB(rule))
    hp.predict(hp.Mixture([hp.Markov(3), hp.ContextTree(3, 2)], switching=True), np.resize(symbols, 1500))
    hp.predict(hp.HiddenMarkov(3, hidden=2).draw(0, 0), symbols)
    run = hp.predict(hp.adaptive(period=24), y, covariates={"x": x["x"][:, 0]})
    run.ahead(2, covariates={"x": [0, 1]}, draws=16)
    hp.simulate(hp.Markov(3), horizon=20, runs=5)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::hpregret.EngineWarning")
def test_arrays_have_the_shapes_that_their_annotations_give():
    hints, given, seen, wrong = shaped_functions(), {}, set(), set()

    def check(frame, event, result):
        if (own := hints.get(frame.f_code)) is None or event not in ("call", "return"):
            return
        if event == "call":
            given[frame] = dict(frame.f_locals)
            return
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        values = given.pop(frame) | ({} if result is None or is_generator else {"return": result})
        seen.add(frame.f_code)
        with jaxtyped("context"):
            for name, hint in own.items():
                if name in values and not fits(values[name], hint):
                    wrong.add((frame.f_code.co_qualname, name, str(jax.tree.map(np.shape, values[name]))))

    jax.clear_caches()
    threading.setprofile(check)
    sys.setprofile(check)
    try:
        exercise()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert not wrong, [own[:2] for own in wrong]
    assert len(seen) > 2 * len(hints) / 3
