import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.optimize import minimize

import hpregret as hp
from hpregret.engines.gaussian_rules import Gaussian, scaled_svb_step, sva_step, svb_step
from models import hinge_classifier, pinball_quantile

SVA, SVB = hp.StreamingVB("sva"), hp.StreamingVB("svb", scaled_steps=True)
SMALL_NUTS = hp.NUTS(draws=128, warmup=50)


def normal_prior():
    numpyro.sample("theta", dist.Normal(0, 1))


def unit_prior():
    numpyro.sample("theta", dist.Beta(0.1, 0.1))


def distance(parameters, row):
    """Convex, and in [0, 1] for θ and the row in [0, 1]."""
    return abs(parameters["theta"] - row)


def regression_prior():
    numpyro.sample("weights", dist.Normal(jnp.array([0.5, 0]), 2).to_event(1))


def squared_error(parameters, row):
    return (row[0] @ parameters["weights"] - row[1]) ** 2 / 2


def test_the_comparator_is_the_donsker_varadhan_value():
    y, rate = np.random.default_rng(0).random(30), 0.5
    fit = hp.gibbs(lambda: numpyro.sample("theta", dist.Uniform()), distance, y, rate, loss_range=1)
    theta = np.linspace(0, 1, 2001)
    weights = np.exp(-rate * abs(theta[:, None] - y).sum(axis=1))
    assert fit.guarantee.comparator_loss == pytest.approx(-np.log(integrate.trapezoid(weights, theta)) / rate, abs=0.2)
    assert fit.next["theta"] == pytest.approx(np.average(theta, weights=weights), abs=0.02)
    assert fit.best_loss == pytest.approx(abs(np.median(y) - y).sum(), abs=1e-4)
    assert fit.losses.sum() - fit.guarantee.comparator_loss == fit.guarantee.regret <= fit.guarantee.bound


def divergence(mean, scale, other):
    return np.log(other.factor / scale) + (scale**2 + (mean - other.mean) ** 2) / (2 * other.factor**2) - 0.5


@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(0.3, 2), st.floats(0.1, 2), st.sampled_from([svb_step, sva_step]))
def test_each_closed_form_minimises_its_objective(mean_slope, scale_slope, scale, rate, step):
    anchor = Gaussian(0.4, scale)

    def objective(free):
        return (
            mean_slope * free[0] + scale_slope * np.exp(free[1]) + divergence(free[0], np.exp(free[1]), anchor) / rate
        )

    found = minimize(
        objective,
        [0, 0],
        method="Nelder-Mead",
        options={"xatol": 1e-8, "fatol": 1e-14, "maxiter": 5000, "initial_simplex": [[0, 0], [1, 0], [0, 1]]},
    ).x
    with jax.enable_x64(True):
        stepped = step(anchor, Gaussian(mean_slope, scale_slope), rate)
        np.testing.assert_allclose(stepped, (found[0], np.exp(found[1])), atol=1e-5)


@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(0.1, 2))
def test_scaled_steps_are_the_same_update(mean_slope, scale_slope, scale):
    belief, gradient = Gaussian(0.4, scale), Gaussian(mean_slope, scale_slope)
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            scaled_svb_step(belief, gradient, 0.7), svb_step(belief, gradient, 0.7 / scale**2), atol=1e-9
        )


@pytest.mark.parametrize("rule", ["svb", "sva"])
def test_the_linearised_rules_round_by_round(rule):
    y, rate = np.random.default_rng(0).normal(1, 1, 20), 0.2
    fit = hp.gibbs(normal_prior, lambda p, row: (p["theta"] - row) ** 2 / 2, y, rate, hp.StreamingVB(rule))
    mean, scale, total, h = 0.0, 1.0, 0.0, lambda x: np.sqrt(1 + x**2) - x
    for played, row in zip(fit.means["theta"], y, strict=True):
        assert played == pytest.approx(mean, abs=1e-5)
        total += scale
        if rule == "svb":
            mean, scale = mean - rate * scale**2 * (mean - row), scale * h(rate * scale * scale / 2)
        else:
            mean, scale = mean - rate * (mean - row), h(rate * total / 2)
    assert fit.to_arviz().posterior["theta"].std() == pytest.approx(scale, rel=0.1)


@pytest.mark.parametrize(("engine", "error"), [(None, 0.1), (hp.NUTS(draws=768), 0.1), (hp.StreamingVB(), 1e-4)])
def test_a_quadratic_loss_follows_the_closed_form(engine, error):
    rng, rate = np.random.default_rng(0), 0.3
    x = rng.normal(size=(40, 2)) + 1
    y = x @ [1, -1] + rng.normal(size=40)
    fit = hp.gibbs(regression_prior, squared_error, (x, y), rate, engine)
    for t, played in enumerate(fit.means["weights"]):
        precision = np.eye(2) / 4 + rate * x[:t].T @ x[:t]
        expected = np.linalg.solve(precision, np.array([0.5, 0]) / 4 + rate * x[:t].T @ y[:t])
        assert (abs(played - expected) <= 1.5 * error * np.sqrt(np.diag(np.linalg.inv(precision)))).all()
    np.testing.assert_allclose(fit.losses, (np.sum(x * fit.means["weights"], axis=1) - y) ** 2 / 2)
    assert fit.best_loss == pytest.approx(np.linalg.lstsq(x, y)[1][0] / 2)
    other = hp.gibbs(regression_prior, squared_error, (x, np.append(y[:17], 9 - y[17:])), rate, engine)
    np.testing.assert_array_equal(other.means["weights"][:18], fit.means["weights"][:18])


def sequences(length):
    rng = np.random.default_rng(0)
    yield from (rng.random(length), rng.integers(2, size=length) * 1.0, np.ones(length))
    yield from (np.arange(length) % 2.0, (np.arange(length) > length / 2) * 1.0, np.arange(length) // 7 % 2.0)


@pytest.mark.filterwarnings("ignore::hpregret.EngineWarning")
@pytest.mark.parametrize(
    ("prior", "engine"), [(unit_prior, hp.SMC(256)), (unit_prior, SMALL_NUTS), (normal_prior, SVA), (normal_prior, SVB)]
)
def test_no_bound_is_exceeded(prior, engine):
    limits = {"loss_range": 1} if prior is unit_prior else {}
    for y, rate in zip(sequences(40), [0.05, 3, 0.5, 1, 0.3, 2], strict=True):
        fit = hp.gibbs(prior, distance, y, rate, engine, **limits)
        assert fit.guarantee.regret <= fit.guarantee.bound
        assert fit.regret <= fit.bound


def linear(parameters, row):
    return row * parameters["theta"]


@pytest.mark.parametrize(
    ("prior", "loss", "y", "engine", "rate", "limits"),
    [
        (unit_prior, distance, np.arange(200) % 2.0, None, 0.3, 1),
        (normal_prior, linear, (-1.0) ** np.arange(200), SVA, 0.5, None),
        (normal_prior, linear, (-1.0) ** np.arange(200), SVB, 0.5, None),
    ],
)
def test_each_bound_is_half_reached(prior, loss, y, engine, rate, limits):
    guarantee = hp.gibbs(prior, loss, y, rate, engine, loss_range=limits).guarantee
    assert guarantee.bound / 2 <= guarantee.regret <= guarantee.bound
    assert "convex" in guarantee.conditions
    assert guarantee.comparator


@pytest.mark.parametrize(
    ("prior", "loss", "engine", "limits", "reason"),
    [
        (normal_prior, distance, None, None, "give loss_range"),
        (normal_prior, distance, None, 1, "in round 0 is outside loss_range"),
        (normal_prior, distance, hp.StreamingVB(), None, "no regret bound is known"),
        (normal_prior, distance, hp.StreamingVB("svb"), None, "constant rate"),
        (unit_prior, distance, SVA, None, "a prior constrains"),
        (normal_prior, lambda p, row: jnp.exp(-((p["theta"] - row) ** 2)), None, 1, "not convex"),
    ],
)
def test_where_no_bound_applies_it_says_why(prior, loss, engine, limits, reason):
    fit = hp.gibbs(prior, loss, np.arange(40) % 2.0, 0.1, engine, loss_range=limits)
    assert fit.bound is None
    assert reason in fit.guarantee.reason
    assert reason in repr(fit)


def test_the_classifier_at_a_rate_that_ignores_the_data():
    x = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    labels = np.sign(x @ [1, -1])
    fit, flipped = (
        hp.gibbs(hinge_classifier.prior(2), hinge_classifier.loss, (x, y), loss_range=hinge_classifier.loss_range(2))
        for y in (labels, -labels)
    )
    assert fit.learning_rate == flipped.learning_rate == pytest.approx(np.sqrt(8 * np.log(300) / 300) / 5)
    assert np.mean(np.sign(np.sum(x * fit.means["weights"], axis=1)) == labels) > 0.9
    assert 0 < fit.regret <= fit.bound


def test_the_quantile_forecast_from_a_dataframe():
    y = np.random.default_rng(0).normal(size=800)
    table = pd.DataFrame({"previous": y[:-1], "outcome": y[1:]})
    fit = hp.gibbs(pinball_quantile.prior, pinball_quantile.loss, table, learning_rate=2)
    assert fit.next["intercept"] == pytest.approx(stats.norm.ppf(0.9), abs=0.15)
    assert np.mean(y[1:] <= pinball_quantile.quantile(fit.means, y[:-1])) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning_rate": 0}, "learning_rate takes a positive"),
        ({"learning_rate": None}, "needs a learning_rate"),
        ({"engine": hp.SMC(learning_rate=0.5)}, "Give it once"),
        ({"engine": hp.Exact()}, "engine takes"),
        ({"data": [0, 1, np.nan, 1]}, "loss returned NaN in round 2"),
        ({"data": [0, 1, np.nan, 1], "engine": SVA}, "loss returned NaN in round 2"),
        ({"loss": lambda p, row: jnp.ones(2) * p["theta"]}, "loss must return a scalar"),
        ({"loss": lambda p, row: p["typo"]}, "loss raised KeyError"),
        ({"data": ([1, 2], [1])}, "data takes"),
        ({"data": []}, "data takes"),
        ({"loss_range": (1, 0)}, "loss_range takes"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        hp.gibbs(**{"prior": normal_prior, "loss": distance, "data": [0.0, 1.0], "learning_rate": 1} | changes)
