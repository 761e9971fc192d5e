"""One contract for every engine."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hpregret as hp
from benchmarks.measuring import PAPER

ENGINES = {
    "exact": hp.Exact(),
    "smc": hp.SMC(),
    "nuts": hp.NUTS(),
    "broderick": hp.StreamingVB(),
    "svb": hp.StreamingVB("svb"),
    "sva": hp.StreamingVB("sva"),
}
TOLERANCE = {"exact": 1e-12, "smc": 0.003, "nuts": 0.004, "broderick": 0.01, "svb": 0.025, "sva": 0.15}
# Where accuracy is not the point, short chains do.
QUICK = ENGINES | {"nuts": hp.NUTS(chains=1, draws=32, warmup=30)}
quietly = pytest.mark.filterwarnings("ignore::hpregret.EngineWarning")
every_engine = pytest.mark.parametrize("name", ENGINES)


@pytest.fixture(scope="module")
def exact():
    return hp.replay(PAPER, run=0).learner


@every_engine
@pytest.mark.usefixtures("optimised")
def test_the_papers_experiment(name, exact):
    run = hp.predict(PAPER, exact.outcomes, engine=ENGINES[name])
    assert run.health.engine == type(ENGINES[name]).__name__
    assert not run.health.warnings
    assert run.probabilities.dtype == run.log_scores.dtype == np.float64
    np.testing.assert_allclose(run.probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(run.log_scores, np.log(run.probabilities[np.arange(1000), exact.outcomes]))
    assert abs(run.probabilities - exact.probabilities)[:, 0].mean() <= TOLERANCE[name]
    assert not jax.config.jax_enable_x64


@quietly
@every_engine
@settings(max_examples=4)
@given(cut=st.integers(0, 29), seed=st.integers(0, 100))
def test_the_future_changes_no_forecast(name, cut, seed):
    y = np.random.default_rng(seed).integers(2, size=30).tolist()
    changed = [*y[:cut], *(None if t % 5 == 4 else 1 - symbol for t, symbol in enumerate(y[cut:]))]
    one, other = (hp.predict(PAPER, series, engine=QUICK[name], seed=seed).probabilities for series in (y, changed))
    # Another future can bring other padded sizes, whose compiled code rounds the last digit its own way.
    np.testing.assert_allclose(one[: cut + 1], other[: cut + 1], rtol=1e-14)


@pytest.mark.parametrize("name", ["exact", "smc", "nuts", "broderick", "svb"])
@pytest.mark.usefixtures("optimised")
def test_gaps_and_interleaved_groups(name, exact):
    y = [None if t % 11 == 5 else symbol for t, symbol in enumerate(exact.outcomes[:120])]
    groups = np.arange(120) // 3 % 2
    run, closed = (hp.predict(PAPER, y, engine=engine, groups=groups) for engine in (ENGINES[name], None))
    assert abs(run.probabilities - closed.probabilities).mean() <= min(4 * TOLERANCE[name], 0.05)
    assert abs(run.forecast(0).probabilities - closed.forecast(0).probabilities).max() <= min(
        12 * TOLERANCE[name], 0.06
    )
    assert hp.certify(run).rounds == hp.certify(closed).rounds < 109


@quietly
@every_engine
def test_a_saved_learner_resumes_to_identical_results(name, exact, tmp_path):
    rounds = [(None if t == 7 else symbol, "ab"[t % 2]) for t, symbol in enumerate(exact.outcomes[:30])]
    unbroken, resumed = (hp.Learner(PAPER, engine=QUICK[name], seed=3) for _ in range(2))
    for t, (outcome, group) in enumerate(rounds):
        if t in (0, 15):
            resumed.save(tmp_path / "learner")
            resumed = hp.Learner.load(tmp_path / "learner")
        promised = resumed.forecast(group).probabilities
        resumed.update(outcome, group)
        unbroken.update(outcome, group)
        np.testing.assert_array_equal(promised, unbroken.run().probabilities[-1])
    np.testing.assert_array_equal(resumed.run().log_scores, unbroken.run().log_scores)
    assert hp.certify(resumed.run()) == hp.certify(unbroken.run())
    batch = hp.predict(PAPER, [z for z, _ in rounds], engine=QUICK[name], groups=[g for _, g in rounds], seed=3)
    np.testing.assert_allclose(resumed.run().probabilities, batch.probabilities, atol=1e-6)


@pytest.mark.parametrize("name", ["exact", "smc", "nuts", "broderick"])
@pytest.mark.usefixtures("optimised")
def test_arviz_summarises_the_posterior(name, exact):
    arviz = pytest.importorskip("arviz")
    y = exact.outcomes[:200]
    counts = np.bincount(2 * np.convolve(np.append([0] * 3, y[:-1]), [1, 2, 4], "valid") + y, minlength=16).reshape(
        8, 2
    )
    summary = arviz.summary(hp.predict(PAPER, y, engine=ENGINES[name]).to_arviz(), var_names=["rows"], kind="stats")
    expected = (counts + 1) / (counts.sum(axis=1, keepdims=True) + 2)
    np.testing.assert_allclose(summary["mean"].astype(float), expected.ravel(), atol=0.04)


@pytest.mark.parametrize("name", ["smc", "nuts", "broderick"])
def test_a_learning_rate_tempers_the_posterior(name, exact):
    y, engine = exact.outcomes[:200], dataclasses.replace(ENGINES[name], learning_rate=0.25)
    # (n/4 + 1) / (N/4 + 2) is the forecast under a concentration of 4.
    expected = hp.predict(dataclasses.replace(PAPER, concentration=4), y).probabilities
    assert abs(hp.predict(PAPER, y, engine=engine).probabilities - expected).mean() < 0.012
    assert "tail_redundancy" not in hp.simulate(PAPER, 20, runs=2, engine=engine)["bound"]


@quietly
@pytest.mark.parametrize("name", ["smc", "nuts", "broderick", "svb"])
def test_nothing_is_compiled_or_kept_for_each_refit(name, exact, compilations):
    engine = dataclasses.replace(QUICK[name], every_round=True) if name == "nuts" else ENGINES[name]
    hp.predict(PAPER, np.zeros(3, int), engine=engine)
    compilations.clear()
    held = len(jax.live_arrays())
    run = hp.predict(PAPER, exact.outcomes[:12], engine=engine)
    assert not compilations
    assert len(jax.live_arrays()) <= held + 4
    assert name != "nuts" or len(run.health.refreshes) == 12


def test_nuts_reports_and_warns_of_bad_chains():
    def funnel(y):
        scale = numpyro.sample("scale", dist.LogNormal(0, 4))
        logits = numpyro.sample("logits", dist.Normal(0, scale).expand([6]).to_event(1))
        numpyro.sample("y", dist.Bernoulli(logits=jnp.sum(logits)), obs=y)

    with pytest.warns(hp.EngineWarning, match="R-hat reached"):
        health = hp.predict(funnel, [0, 1] * 10, engine=hp.NUTS(draws=30, warmup=10)).health
    assert health.r_hat > 1.05
    assert health.ess < 100
    assert health.divergences == health.refreshes["divergences"].sum()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hp.SMC(particles=1), "particles takes"),
        (lambda: hp.SMC(learning_rate=0), "learning_rate takes"),
        (lambda: hp.NUTS(threshold=2), "threshold takes"),
        (lambda: hp.NUTS(learning_rate=-1), "learning_rate takes"),
        (lambda: hp.StreamingVB("adam"), "rule takes"),
        (lambda: hp.StreamingVB(learning_rate=np.nan), "learning_rate takes"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()
