"""Honest models, written in the ways that people write them."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats

import hpregret as hp
from benchmarks.baselines import paper_model
from benchmarks.measuring import PAPER
from models import covariate_transitions
from tests import oracles

SMALL = hp.SMC(particles=256)
Y = oracles.autoregression(40)


def vectorised(y):
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    numpyro.sample("y", dist.Normal(slope * y[:-1], 1), obs=y[1:])


def under_plate(y):
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    with numpyro.plate("time", len(y) - 1):
        numpyro.sample("y", dist.Normal(slope * y[:-1], 1), obs=y[1:])


def as_one_event(y):
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    numpyro.sample("y", dist.Normal(slope * y[:-1], 1).to_event(1), obs=y[1:])


def under_scan(y):
    slope = numpyro.sample("slope", dist.Normal(0, 1))

    def step(previous, _):
        return numpyro.sample("y", dist.Normal(slope * previous, 1)), None

    with numpyro.handlers.condition(data={"y": y[1:]}):
        scan(step, y[0], None, length=len(y) - 1)


def by_running_sums(y):
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    earlier = jnp.cumsum(y) - y
    numpyro.sample("y", dist.Normal(slope * jnp.diff(earlier), 1), obs=y[1:])


@pytest.mark.parametrize(
    "family",
    [
        *map(hp.Family, [vectorised, under_plate, as_one_event, under_scan, by_running_sums]),
        hp.Family(under_scan, memory=1),
    ],
)
def test_every_style_gives_the_same_conditionals(family):
    run = hp.predict(family.at(slope=0.5), Y)
    np.testing.assert_allclose(run.log_scores, [np.nan, *stats.norm(0.5 * Y[:-1]).logpdf(Y[1:])])
    np.testing.assert_allclose(run.mean, [np.nan, *0.5 * Y[:-1]], atol=1e-12)
    assert run.next.mean == pytest.approx(0.5 * Y[-1])


@pytest.mark.parametrize(("engine", "error"), [(hp.SMC(), 0.02), (hp.NUTS(), 0.02), (hp.StreamingVB(), 1e-5)])
def test_every_engine_follows_a_conjugate_posterior(engine, error):
    run = hp.predict(under_scan, Y, engine=engine)
    slopes = np.cumsum([0, *Y[:-1] * Y[1:]]) / np.cumsum([1, *Y[:-1] ** 2])
    assert abs(np.append(run.mean[1:], run.next.mean) - slopes * Y).mean() < error
    other = hp.predict(under_scan, np.append(Y[:20], -3 * Y[20:]), engine=engine)
    np.testing.assert_array_equal(run.mean[:21], other.mean[:21])


@pytest.mark.usefixtures("optimised")
def test_the_papers_model_as_a_plain_function(compilations):
    exact = hp.replay(PAPER, run=0).learner
    run = hp.predict(paper_model, exact.outcomes)
    assert run.health.engine == "SMC"
    assert abs(run.probabilities - exact.probabilities)[:, 0].mean() <= 0.003
    compilations.clear()
    assert len(hp.predict(paper_model, 1 - exact.outcomes, seed=1).health.refreshes) > 10
    assert not compilations


@pytest.mark.thorough
def test_a_second_order_autoregression_as_numpyros_example_shapes_it():
    def model(y):
        first, second, constant = (numpyro.sample(name, dist.Normal(0, 1)) for name in ("first", "second", "constant"))
        noise = numpyro.sample("noise", dist.HalfNormal(1))

        def transition(lags, _):
            mean = constant + first * lags[0] + second * lags[1]
            return (numpyro.sample("y", dist.Normal(mean, noise)), lags[0]), mean

        with numpyro.handlers.condition(data={"y": y[2:]}):
            numpyro.deterministic("mu", scan(transition, (y[1], y[0]), jnp.arange(y.shape[0] - 2))[1])

    y = oracles.autoregression(100)
    run = hp.predict(hp.Family(model), y, engine=SMALL)
    assert np.isnan(run.log_scores).tolist() == [True] * 2 + [False] * 98
    least_squares = np.linalg.lstsq(np.column_stack([y[1:-1], y[:-2], np.ones(98)]), y[2:])[0]
    assert run.next.mean == pytest.approx(least_squares @ [y[-1], y[-2], 1], abs=0.1)


@pytest.mark.thorough
def test_holt_winters_as_numpyros_example_shapes_it():
    def model(series, n_seasons, future=0):
        length = series.shape[0]
        gains = [numpyro.sample(f"gain_{part}", dist.Beta(1, 1)) for part in ("level", "trend", "season")]
        noise = numpyro.sample("noise", dist.HalfNormal(1))
        first = [numpyro.sample(part, dist.Normal(0, 1)) for part in ("level", "trend")]
        with numpyro.plate("n_seasons", n_seasons):
            first.append(numpyro.sample("season", dist.Normal(0, 1)))

        def transition(state, t):
            level, trend, season = state
            expected = level + trend + season[0]
            error = jnp.where(t < length, series[t] - expected, 0)
            season = jnp.concatenate([season[1:], (season[0] + gains[2] * (1 - gains[0]) * error)[None]])
            state = level + trend + gains[0] * error, trend + gains[0] * gains[1] * error, season
            return state, numpyro.sample("pred", dist.Normal(expected, noise))

        with numpyro.handlers.condition(data={"pred": series}):
            scan(transition, tuple(first), jnp.arange(length + future))

    signal = 0.05 * np.arange(61) + np.resize([1, 0, -1, 0], 61)
    y = signal[:60] + np.random.default_rng(0).normal(0, 0.1, 60)
    run = hp.predict(hp.Family(model, data="series", args={"n_seasons": 4}), y, engine=SMALL)
    assert run.next.mean == pytest.approx(signal[-1], abs=0.2)


def test_covariates_with_gaps_groups_and_labels():
    family = hp.Family(covariate_transitions.model, memory=1, states=["off", "on"])
    law, x = family.at(intercept=0, persistence=1, slope=2), np.array([0.1, 0.2, 0.3, np.nan, 0.5, 0.6])
    run = hp.predict(law, ["on", "on", "off", None, "on", "on"], groups="ababbb", covariates={"x": x})
    np.testing.assert_allclose(run.probabilities[:, 1], stats.logistic.cdf(2 * x + [0, 0, 1, 0, 0, 1]))
    assert run.forecast("a", {"x": 1}).probabilities[1] == pytest.approx(stats.logistic.cdf(2))
    assert hp.certify(run).rounds == 4
    with pytest.raises(ValueError, match="needs covariates for"):
        _ = run.next


def test_a_learner_with_a_function_resumes_only_with_that_function(tmp_path):
    path, x = tmp_path / "learner", np.linspace(-1, 1, 20)
    learner = hp.Learner(hp.Family(covariate_transitions.model, memory=1), engine=SMALL)
    for t in range(10):
        learner.update(t % 2, covariates={"x": x[t]})
    learner.save(path)
    resumed = hp.Learner.load(path, family=covariate_transitions.model)
    for each in (learner, resumed):
        each.update(None)
        each.extend([1] * 10, covariates={"x": x[10:]})
    np.testing.assert_array_equal(resumed.run().probabilities, learner.run().probabilities)

    def another(y, x):
        logits = sum(numpyro.sample(name, dist.Normal(0, 1)) for name in "abc") * x
        numpyro.sample("y", dist.Bernoulli(logits=logits), obs=y)

    with pytest.raises(ValueError, match="not the model that"):
        hp.Learner.load(path, family=another)
    with pytest.raises(ValueError, match="holds no code"):
        hp.Learner.load(path)


def test_a_learner_takes_its_covariates_types_from_the_model():
    def scaled(y, **covariates):
        numpyro.sample("y", dist.Normal(covariates["x"], 1), obs=y)

    def indexed(y, x=None):
        numpyro.sample("y", dist.Normal(jnp.array([0, 0.5])[x], 1), obs=y)

    for model, later in [(scaled, 0.5), (indexed, 1)]:
        learner = hp.Learner(model)
        learner.update(0.1, covariates={"x": 0})
        assert learner.forecast(covariates={"x": later}).mean == 0.5
    with pytest.raises(ValueError, match="'x' takes int64"):
        learner.update(0.1, covariates={"x": 0.5})


def test_a_learner_of_real_values_keeps_its_forecasts(tmp_path):
    learner = hp.Learner(vectorised, hp.losses.Squared(-3, 3), SMALL)
    for outcome in Y[:12]:
        learner.update(outcome)
    with pytest.raises(ValueError, match="finite numbers"):
        learner.update(np.inf)
    learner.save(tmp_path / "learner")
    before, after = learner.run(), hp.Learner.load(tmp_path / "learner", vectorised).run()
    np.testing.assert_array_equal(after.quantiles(), before.quantiles())
    np.testing.assert_allclose(after.losses, hp.predict(vectorised, Y[:12], hp.losses.Squared(-3, 3), SMALL).losses)


@pytest.mark.parametrize("engine", [hp.SMC(), hp.StreamingVB()])
def test_side_observations_and_factors_are_part_of_the_prior(engine):
    def model(y):
        mean = numpyro.sample("mean", dist.Normal(0, 1))
        numpyro.sample("calibration", dist.Normal(mean, 1), obs=3.0)
        numpyro.factor("penalty", -((mean - 6) ** 2) / 2)
        numpyro.sample("y", dist.Normal(mean, 1), obs=y)

    run = hp.predict(hp.Family(model, observed="y"), [7.0, 4.0], engine=engine)
    assert [*run.mean, run.next.mean] == pytest.approx([3, 4, 4], abs=0.06)


def test_an_array_already_used_in_float32():
    trend = np.linspace(0, 1, 40) / 3

    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("slope", dist.Normal(0, 1)) * trend, 1), obs=y)

    users_own = jax.jit(lambda scale: scale * trend)
    before = users_own(2.0)
    run = hp.predict(hp.Family(model).at(slope=1.0), Y)
    np.testing.assert_allclose(run.mean, trend, rtol=1e-14)
    assert hp.certify(hp.predict(model, Y, engine=hp.SMC(particles=64))).refuted is not None
    for after in (users_own(2.0), jax.jit(lambda scale: trend * scale)(2.0)):
        assert after.dtype == jnp.float32
        np.testing.assert_array_equal(after, before)
    with pytest.raises(ValueError, match="pass it in covariates"):
        _ = run.next


def test_the_users_code_survives_a_scalar_array_and_a_refusal():
    scalar, pair = np.array(1 / 3), np.array([0.1, 0.2])

    def model(y):
        numpyro.sample("y", dist.Normal(scalar * y[:-1], 1), obs=y[1:])

    def broken(y):
        return y[0] * pair + jnp.ones(3)

    run = hp.predict(hp.Family(model).at(), Y)
    np.testing.assert_allclose(run.mean[1:], Y[:-1] / 3, rtol=1e-14)
    with pytest.raises(ValueError, match="The model raised"):
        hp.predict(broken, Y)
    assert jax.jit(lambda x: x * scalar * pair)(3.0).tolist() == pytest.approx([0.1, 0.2])


def test_a_changed_global_is_not_served_from_the_cache():
    settings = {"scale": 1.0}

    def model(y):
        numpyro.sample("y", dist.Normal(0, settings["scale"]), obs=y)

    for settings["scale"] in (1.0, 2.0):
        assert hp.predict(model, Y).log_evidence == pytest.approx(stats.norm(0, settings["scale"]).logpdf(Y).sum())


def test_an_outcome_that_no_particle_allows():
    def model(y):
        numpyro.sample("y", dist.Uniform(0, numpyro.sample("top", dist.LogNormal(0, 1))), obs=y)

    with pytest.warns(hp.EngineWarning, match="infinitely far below"):
        run = hp.predict(model, [0.5] * 30 + [3.0, 1.0])
    assert run.log_scores[30] == -np.inf
    assert run.next.mean == pytest.approx(1.55, abs=0.05)
    with pytest.raises(ValueError, match="position 1 has probability zero"):
        hp.predict(model, [0.5, 1e9])
