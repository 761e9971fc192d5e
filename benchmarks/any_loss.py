"""Gibbs posteriors beside online gradient descent, on Seattle's weather (NOAA, through vega_datasets)."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
import optax
from vega_datasets import data

import hpregret as hp
from benchmarks.measuring import COLUMNS, Row, fastest
from models import hinge_classifier, pinball_quantile

__all__ = ["COLUMNS", "MEASUREMENTS"]


@functools.partial(jax.jit, static_argnums=0)
def gradient_descent(loss: Callable, start: dict, rows: object, rate: float) -> jax.Array:
    """Each round's loss, with steps of rate/√t."""
    optimiser = optax.sgd(lambda count: rate / (count + 1) ** 0.5)

    def step(carry: tuple, row: object) -> tuple:
        parameters, state = carry
        value, gradient = jax.value_and_grad(loss)(parameters, row)
        update, state = optimiser.update(gradient, state)
        return (optax.apply_updates(parameters, update), state), value

    return jax.lax.scan(step, (start, optimiser.init(start)), rows)[1]


def _compare(task: str, prior: Callable, loss: Callable, rows: object, start: dict, **extra: float) -> Iterator[Row]:
    """Every method gets the best of the same five rates, and is timed at that rate once compiled."""
    engines = {"SMC": hp.SMC(), "NUTS": hp.NUTS()} | {
        f"`{rule}`": hp.StreamingVB(rule) for rule in ("broderick", "svb", "sva")
    }
    methods = {"gradient descent": lambda rate: np.asarray(gradient_descent(loss, start, rows, rate))}
    for name, engine in engines.items():
        methods[name] = lambda rate, engine=engine: hp.gibbs(prior, loss, rows, rate, engine).losses
    for name, method in methods.items():
        mean, rate = min((method(rate).mean(), rate) for rate in (0.03, 0.1, 0.3, 1.0, 3.0))
        (time,) = fastest(functools.partial(method, rate), repeats=1)
        yield Row(f"{task}: mean loss, {name}", mean, "", detail=f"rate {rate:g}, {time:.2g} s")
    if extra:
        fit = hp.gibbs(prior, loss, rows, **extra)
        detail = f"rate {fit.learning_rate:.2g}; regret {fit.regret:.0f}, bound {fit.bound:.0f}"
        yield Row(
            f"{task}: mean loss, SMC at the theory's rate",
            fit.losses.mean(),
            "",
            detail=detail,
            also=fit.regret <= fit.bound,
        )


def wet_days() -> Iterator[Row]:
    weather = data.seattle_weather()
    wet = np.where(weather["precipitation"] > 0, 1.0, -1.0)
    daily_range = np.clip((weather["temp_max"] - weather["temp_min"] - 8) / 8, -1, 1)
    features = np.column_stack([np.ones(len(wet)), wet, daily_range, np.clip(weather["temp_max"] / 20 - 1, -1, 1)])
    problem = hinge_classifier.prior(4), hinge_classifier.loss, (features[:-1], wet[1:]), {"weights": np.zeros(4)}
    yield from _compare("Wet tomorrow, hinge", *problem, loss_range=hinge_classifier.loss_range(4))


def hot_days() -> Iterator[Row]:
    heat = data.seattle_weather()["temp_max"].to_numpy() / 10 - 1.5
    rows, start = {"previous": heat[:-1], "outcome": heat[1:]}, {"intercept": 0.0, "slope": 0.0}
    yield from _compare("90% quantile of tomorrow's high", pinball_quantile.prior, pinball_quantile.loss, rows, start)


MEASUREMENTS = [wet_days, hot_days]
