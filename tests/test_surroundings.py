"""Models among callbacks, other threads, and other defaults of JAX."""

import collections
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import plate, sample
from numpyro.contrib.control_flow import scan
from scipy import special

import hpregret as hp
from tests.test_contract import Rate

Y = np.random.default_rng(0).normal(size=20)


def called(function, x, dtype=None, **options):
    return jax.pure_callback(function, jax.ShapeDtypeStruct(x.shape, dtype or x.dtype), x, **options)


def regression(feature, **options):
    def model(y):
        sample("y", dist.Normal(sample("weight", dist.Normal(0, 1)) * feature(y[:-1]), 1), obs=y[1:])

    return hp.Family(model, **options)


@pytest.mark.parametrize(
    ("options", "memory", "tolerance"),
    [({"vmap_method": "expand_dims"}, 1, 1e-13), ({}, None, 1e-13), ({"dtype": np.float32}, None, 1e-6)],
)
def test_a_callback_on_floats(options, memory, tolerance):
    run = hp.predict(regression(lambda x: called(special.erf, x, **options), memory=memory).at(weight=2), Y)
    np.testing.assert_allclose(run.mean[1:], 2 * special.erf(Y[:-1]), rtol=tolerance)
    assert run.ahead(2, draws=4).mean[0] == pytest.approx(2 * special.erf(Y[-1]))


def test_a_model_with_a_callback_is_learned_and_certified():
    runs = [hp.predict(regression(x), Y, engine=hp.SMC(64)) for x in (jnp.tanh, lambda x: called(np.tanh, x))]
    np.testing.assert_allclose(runs[1].mean, runs[0].mean, atol=1e-9)
    assert hp.certify(runs[1]).maximum == pytest.approx(hp.certify(runs[0]).maximum)


def test_a_callback_in_a_loop_that_reads_a_parameter():
    def model(y):
        gain = sample("gain", dist.Uniform(0, 1))

        def step(level, outcome):
            sample("y", dist.Normal(level, 1), obs=outcome)
            return called(np.tanh, level + gain * outcome, vmap_method="expand_dims"), None

        scan(step, 0.0, y)

    levels = [0.0]
    for outcome in Y[:-1]:
        levels.append(np.tanh(levels[-1] + 0.5 * outcome))
    np.testing.assert_allclose(hp.predict(hp.Family(model).at(gain=0.5), Y).mean, levels, rtol=1e-12)


def test_two_threads_read_two_models():
    def slow(name):
        def model(y):
            with plate(name, 1):
                weight = sample(name + "_weight", dist.Normal(0, 1))
                # The other thread gets its turn while this model's handlers are on the stack.
                time.sleep(0.005)
            sample(name + "_y", dist.Normal(weight * y[:-1], 1), obs=y[1:])

        return hp.Family(model)

    def everything(name, weight):
        law = slow(name).at(**{name + "_weight": [weight]})
        together.wait()
        run, learner = hp.predict(law, Y), hp.Learner(law)
        learner.extend(Y)
        table = hp.backtest(law, Y, since=19).table
        return run.mean[-1], table["mean"].iloc[0], learner.forecast().mean, run.ahead(2, draws=4).mean[0]

    together = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(everything, "ab", (0.5, -2)))
    np.testing.assert_allclose(found, np.outer([0.5, -2], Y[[-2, -2, -1, -1]]))


def test_counts_are_drawn_whatever_the_default_kind_of_key():
    def model(y):
        sample("y", dist.Poisson(sample("base", dist.Uniform(0, 9)) + 0.5 * y[:-1]), obs=y[1:])

    with jax.default_prng_impl("rbg"):
        law = hp.Family(model, memory=1).at(base=4)
        assert hp.predict(law, [18, 8]).ahead(2, draws=256).paths.mean() == pytest.approx(8, abs=0.5)
        assert hp.replay(law, 0, 100).oracle.outcomes.mean() == pytest.approx(8, abs=1.5)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: hp.predict(hp.Family(model).at(mean=1), Y).to_frame(),
        pytest.param(lambda model: hp.predict(model, Y, engine=hp.SMC(64)).ahead(2), marks=pytest.mark.thorough),
        pytest.param(lambda model: hp.predict(model, Y, engine=hp.StreamingVB("sva")), marks=pytest.mark.thorough),
        pytest.param(lambda _: hp.predict(Rate(), [1, 2, 0]).ahead(2), marks=pytest.mark.thorough),
    ],
    ids=["law", "smc", "variational", "predictor"],
)
def test_compiled_code_is_freed_with_its_model(monkeypatch, use):
    """Or a process that tries a thousand models would crash, at Linux's limit on memory maps."""
    monkeypatch.setattr("hpregret.adapter.program._programs", programs := collections.OrderedDict())
    monkeypatch.setattr("hpregret.adapter.inspection._latest", latest := {})

    def model(y):
        sample("y", dist.StudentT(5, sample("mean", dist.Normal(0, 1)), 1).expand([len(y)]), obs=y)

    def executables():
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    counts = []
    for _ in range(2):
        use(model)
        programs.clear()
        latest.clear()
        counts.append(executables())
    assert counts[1] <= counts[0]
