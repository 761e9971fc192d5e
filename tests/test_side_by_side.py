"""Runs and series as array axes: a sampler's results are those that it gives alone."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import hpregret as hp
from hpregret import batching, mapping
from hpregret.engines.reweighting import caught_up
from hpregret.filters.resampling import systematic
from models import garch, pooled_panel, stochastic_volatility

pytestmark = pytest.mark.filterwarnings("ignore::hpregret.EngineWarning")


def regression(y, x):
    numpyro.sample("y", dist.Normal(x @ numpyro.sample("w", dist.Normal(0, 1).expand([24]).to_event(1)), 1), obs=y)


def level(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 2)), 1), obs=y)


CASES = {
    "whole": (hp.Family(level), hp.SMC(64)),
    "stepped": (hp.Family(garch.model), hp.SMC(64)),
    "estimated": (hp.Family(stochastic_volatility.model), hp.SMC(64)),
    "hamiltonian": (hp.Family(regression, memory=0), hp.SMC(256)),
    "nuts": (hp.Family(level, memory=0), hp.NUTS(chains=2, draws=16, warmup=10)),
}


@pytest.mark.parametrize("name", CASES)
def test_runs_side_by_side_get_the_results_that_they_get_alone(name, monkeypatch):
    (family, engine), rng = CASES[name], np.random.default_rng(0)
    covariates = {"x": rng.normal(size=(40, 24)) / 4} if name == "hamiltonian" else None

    def regrets(runs):
        return hp.simulate(family, 40, runs, engine=engine, covariates=covariates, times=[10, 40])["regret"].values

    monkeypatch.setenv("HPREGRET_WIDE", "0")
    alone = regrets(4)
    monkeypatch.setenv("HPREGRET_WIDE", "1")
    np.testing.assert_allclose(regrets(4), alone, atol=1e-6)
    np.testing.assert_allclose(regrets(3), alone[:3], atol=1e-6)


@pytest.mark.parametrize("order", ["in turn", "shuffled"])
def test_series_side_by_side_are_read_as_they_are_row_by_row(order):
    rng = np.random.default_rng(0)
    groups = np.arange(100) % 9 if order == "in turn" else np.append(np.arange(9), rng.integers(9, size=91))
    y, parameters = rng.normal(size=100), {"centre": 0.1, "spread": 1.0, "drift": 0.3, "noise": 0.8}
    y[[20, 41]] = np.nan
    run = hp.predict(hp.Family(pooled_panel.model).at(**parameters), y, groups=groups)
    target = run.forecaster.target
    stretch = target.everything(target.process())
    assert target.process().is_side_by_side

    def readings(process, stretch, stop):
        weights = 1.0 * (stretch.learned & (jnp.arange(len(stretch.made)) < stop))
        total, carry = process.reread(parameters, process.past(stretch, stop, weights[None]))
        after, scores, readout = process.read(parameters, carry, stretch, stop, jnp.array(13), 16)
        return total, carry, after, jax.tree.map(lambda x: x[:13], (scores, readout))

    with jax.enable_x64(True):
        for stop in (0, 5, 77):
            found, expected = (
                jax.jit(readings, static_argnums=0)(
                    dataclasses.replace(target.process(), is_side_by_side=x), stretch, stop
                )
                for x in (True, False)
            )
            jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-12), found, expected)
            assert found[0][0] == pytest.approx(np.nansum(run.log_scores[:stop]))


def test_a_branch_that_no_run_needs_is_not_taken(monkeypatch):
    monkeypatch.setenv("HPREGRET_WIDE", "1")
    taken = []

    def doubled(x):
        jax.debug.callback(lambda: taken.append(True))
        return 2 * x

    run = jax.vmap(lambda x: mapping.when(x > 2, doubled, x))
    assert run(jnp.arange(3)).tolist() == [0, 1, 2]
    assert not taken
    assert run(jnp.arange(4)).tolist() == [0, 1, 2, 6]
    assert len(taken) == 1


def test_a_mean_over_particles_keeps_to_its_own_run():
    values = jnp.array([[1.0, 3.0, jnp.nan], [10.0, 20.0, 30.0]])
    means = jax.vmap(lambda own: batching.over_points(batching.mean_over_points, own, None))(values)
    assert means.tolist() == [[2.0] * 3, [20.0] * 3]


def test_systematic_resampling_is_a_search_at_even_steps():
    rng = np.random.default_rng(0)
    weights, uniforms = rng.exponential(size=(5, 30)) * (rng.random((5, 30)) < 0.6), rng.random(5)
    with jax.enable_x64(True):
        found = systematic(jnp.array(weights), jnp.array(uniforms), 47)
    for own, row, uniform in zip(found, weights, uniforms, strict=True):
        np.testing.assert_array_equal(own, np.searchsorted(row.cumsum() / row.sum(), (np.arange(47) + uniform) / 47))


def test_filters_of_series_side_by_side_give_the_estimate_that_they_give_row_by_row():
    y, groups = np.random.default_rng(0).normal(size=30), np.arange(30) % 3
    sampler = hp.predict(stochastic_volatility.model, y, groups=groups, engine=hp.SMC(64)).forecaster
    process, target = sampler.process(), sampler.target
    assert process.is_estimate
    assert process.is_side_by_side

    def parts(is_side_by_side):
        own = dataclasses.replace(process, is_side_by_side=is_side_by_side)
        return jax.jit(functools.partial(caught_up, target.program, own))(sampler.state, target.everything(own)).carries

    with jax.enable_x64(True):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5), parts(True), parts(False))
