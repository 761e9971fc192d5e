"""A window is used only where the model's structure shows that it is enough."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan

import hpregret as hp
from hpregret.adapter import stepping
from hpregret.filters.hidden import Filter
from hpregret.sequences.series import window_at
from models import garch, poisson_hidden_markov, regime_switching, seasonal_smoothing, stochastic_volatility, structural

ROUNDS = 48


def lag(x, k=1):
    return jnp.concatenate([jnp.zeros(k, x.dtype), x])[: len(x)]


def with_mean(mean):
    def model(y, x):
        w = sample("w", dist.Normal(0, 1).expand([3]).to_event(1))
        means = mean(y, x, w)
        sample("y", dist.Normal(means, 1), obs=y[len(y) - len(means) :])

    return model


def times(y):
    return jnp.arange(len(y))


def smoothed(x):
    return lax.scan(lambda level, value: (0.5 * (level + value),) * 2, 0.0, x)[1]


def at_each(y, function):
    return lax.scan(lambda level, t: (0.5 * level + function(t),) * 2, 0.0, times(y))[1]


def counted(y, function):
    return lax.scan(lambda t, _: (t + 1, function(t)), 0, length=len(y))[1]


def callback(x):
    return jax.pure_callback(np.cumsum, jax.ShapeDtypeStruct(x.shape, x.dtype), x, vmap_method="sequential")


# Each mean, and the window that it needs. None is the whole past.
MEANS = {
    "a covariate": (lambda y, x, w: w[0] * x, 1),
    "a rare event": (lambda y, x, w: 10.0 * lag(x > 35, 3), 4),
    "slices": (lambda y, x, w: w[0] * y[1:-1] + jax.nn.softplus(y[:-2]), 3),
    "a table of lags": (lambda y, x, w: jnp.stack([lag(y, k) for k in (1, 2, 5)], axis=1) @ w, 6),
    "gathered lags": (lambda y, x, w: y[times(y)[3:, None] - jnp.arange(1, 4)] @ w, 4),
    "lags by NumPy": (lambda y, x, w: y[np.maximum(np.arange(len(y)) - 2, 0)][1:], 3),
    "padded": (lambda y, x, w: jnp.pad(y, (2, 0), constant_values=w[0])[:-2], 3),
    "scattered": (lambda y, x, w: jnp.full(len(y), w[0]).at[1:].add(y[:-1]), 2),
    "rolled and set": (lambda y, x, w: jnp.roll(y, 1).at[0].set(0), 2),
    "rolled and masked": (lambda y, x, w: jnp.roll(y, 1) * (times(y) > 0), 2),
    "rolled, with a trend": (lambda y, x, w: jnp.where(times(y) > 0, jnp.roll(y, 1), 0) + w[0] * times(y), 2),
    "differences": (lambda y, x, w: jnp.diff(x, 2), 3),
    "a convolution": (lambda y, x, w: jnp.convolve(x, w)[: len(x)], 3),
    "a moving maximum": (lambda y, x, w: lax.reduce_window(x, -jnp.inf, lax.max, (4,), (1,), [(3, 0)]), 4),
    "a moving median": (lambda y, x, w: jnp.sort(jnp.stack([lag(y, k) for k in (1, 2, 3)]), axis=0)[1], 4),
    "a loop over lags": (lambda y, x, w: lax.fori_loop(0, 3, lambda k, z: lag(z) + w[k] * x, 0 * x), 3),
    "a branch": (lambda y, x, w: lax.cond(w[0] > 9, lambda: lag(y, 4), lambda: x), 5),
    "a table by the data": (lambda y, x, w: w[(lag(y) > 0).astype(int)], 2),
    "a row's own column": (lambda y, x, w: (x[:, None] * w)[times(y), (times(y) + (x > 0)) % 3], 1),
    "a sum within a round": (lambda y, x, w: jnp.cumsum(x[:, None] * w, axis=1)[:, 1], 1),
    "a curve": (lambda y, x, w: jnp.interp(lag(y), jnp.arange(3.0), w) + jnp.polyval(w, x), 2),
    "a season": (lambda y, x, w: w[times(y) % 3], 1),
    "a change point": (lambda y, x, w: jnp.where(times(y) > 30 + w[0], lag(y), x), 2),
    "a fixed change point": (lambda y, x, w: jnp.where(times(y) > 40, lag(y), x), 2),
    "a sum": (lambda y, x, w: jnp.cumsum(x), 1),
    "a running mean": (lambda y, x, w: jnp.cumsum(y)[:-1] / times(y)[1:], 2),
    "a record": (lambda y, x, w: 10.0 * (lax.cummax(x) > 35) + lax.cummin(x), 1),
    "a product": (lambda y, x, w: jnp.cumprod(x < 35) + lax.cumlogsumexp(x), 1),
    "a loop read later": (lambda y, x, w: lag(smoothed(y), 3), 4),
    "a loop on a loop": (lambda y, x, w: smoothed(lag(smoothed(y))), 2),
    "a loop that starts early": (lambda y, x, w: jnp.cumsum(smoothed(jnp.append(w, x)))[3:], 4),
    "a loop that starts late": (lambda y, x, w: lax.scan(lambda a, b: (a / 2 + b, a), y[:2].mean(), y[2:])[1], 3),
    "a loop that indexes": (lambda y, x, w: at_each(y, lambda t: jnp.where(t > 1, y[t - 2], 0)), 3),
    "and branches": (lambda y, x, w: at_each(y, lambda t: lax.cond(t > 0, lambda: y[t - 1], lambda: w[0])), 2),
    "and has a season": (lambda y, x, w: at_each(y, lambda t: jnp.where(t > 0, y[t - 1], 0) + w[t % 3] * x[t]), 2),
    "a counter": (lambda y, x, w: counted(y, lambda t: x[jnp.maximum(t - 2, 0)] + w[0] * t), 3),
    "a map": (lambda y, x, w: lax.map(lambda value: lax.while_loop(lambda z: z > 1, jnp.sqrt, value), x), 1),
    "the first round": (lambda y, x, w: (x[0] > 35) * x, None),
    "a lag by the data": (lambda y, x, w: x[jnp.maximum(times(y) - 5 * (x > 35), 0)], None),
    "a lag by a parameter": (lambda y, x, w: lag(y)[jnp.maximum(times(y) - (w[0] > 9), 0)], None),
    "half the past": (lambda y, x, w: (x > 35) * x[times(y) // 2], None),
    "a late lag": (lambda y, x, w: jnp.where(np.arange(len(y)) > 40, lag(y), x), None),
    "a matrix": (lambda y, x, w: jnp.tri(len(y)) @ (x > 35), None),
    "a parallel scan": (lambda y, x, w: lax.associative_scan(jnp.maximum, 1.0 * (x > 35)), None),
    "a sum in a branch": (lambda y, x, w: lax.cond(w[0] > 9, jnp.cumsum, jnp.sin, x), None),
    "a callback": (lambda y, x, w: callback(1.0 * (x > 35)), None),
    "a loop with a mask": (lambda y, x, w: at_each(y, lambda t: jnp.sum((x > 35) * (times(y) < t))), None),
    "another rule when short": (lambda y, x, w: lag(x > 35) * (1.0 if len(y) > 30 else 2.0), None),
}


def shown(model, covariates, rounds=ROUNDS):
    program = hp.Family(model).bind(covariates, rounds).program
    program.adopt(stepping.find_ways(program, rounds, False))
    return program


def rounds_one_by_one(program, sliding, parameters, data):
    data, plain = (
        data | {"time_index": times(data["y"]), "seen": jnp.ones(len(data["y"]), bool)},
        Filter(program, sliding),
    )

    def step(state, row):
        window = window_at(data, row, jnp.array(0), sliding.window, True)
        return plain.step(parameters, state, window, row, None)[:2]

    return lax.scan(step, plain.blank(), data["time_index"])[1], program.in_series(parameters, data)[0]


@pytest.mark.parametrize("name", MEANS)
def test_the_window_that_is_shown_gives_the_whole_series_on_wild_data(name):
    (mean, window), rng = MEANS[name], np.random.default_rng(0)
    program = shown(with_mean(mean), {"x": np.zeros(1)})
    sliding = stepping.short_window(program)
    assert (sliding and sliding.window) == window
    if sliding:
        data = {"y": rng.normal(0, 30, ROUNDS), "inputs/x": rng.normal(0, 30, ROUNDS)}
        found = program.compiled(rounds_one_by_one, sliding, optimise=False)({"w": np.array([10, -0.3, 0.7])}, data)
        np.testing.assert_allclose(*np.array(found)[:, program.skip :], rtol=1e-9)


def second_order(y):
    weights = sample("weights", dist.Normal(0, 1).expand([2]).to_event(1))

    def step(last, _):
        return (sample("y", dist.Normal(weights[0] * last[0] + weights[1] * last[1], 1)), last[0]), None

    with handlers.condition(data={"y": y[2:]}):
        scan(step, (y[1], y[0]), jnp.arange(len(y) - 2))


def heavy_shocks(y):
    with plate("time", len(y)):
        spread = sample("spread", dist.Gamma(2, 2))
        sample("y", dist.Normal(jnp.cumsum(sample("shock", dist.StudentT(3, 0, spread))), 1), obs=y)


@pytest.mark.parametrize(
    ("model", "window"),
    [
        *((x.model, 1) for x in (garch, poisson_hidden_markov, regime_switching, seasonal_smoothing, structural)),
        (stochastic_volatility.model, 1),
        (second_order, 3),
        (heavy_shocks, 1),
    ],
)
def test_ordinary_models_keep_their_window_and_showing_it_compiles_nothing(model, window, compilations):
    program = hp.Family(model).bind({}, ROUNDS).program
    compilations.clear()
    findings = stepping.find_ways(program, 1000, False)
    assert (findings.sliding or findings.sampling).window == window
    assert findings.paths_merge
    assert not compilations


MILD = np.random.default_rng(0).normal(20, 2, 60)
HEAT = {"x": [40.0, 20, 20, 20, 20]}
AFTER_HEAT = {
    "a lag": (lambda y, x, w: 10.0 * lag(x > 35, 3), [0, 0, 0, 10, 0]),
    "a record": (lambda y, x, w: 10.0 * (lax.cummax(x) > 35), [10] * 5),
    "a loop and a lag": (lambda y, x, w: 10.0 * lag(x > 35, 3) + w[0] * smoothed(x), [0, 0, 0, 10, 0]),
    "a matrix": (lambda y, x, w: 10.0 * jnp.tri(len(y), k=-2) @ (x > 35), [0, 0, 10, 10, 10]),
}


@pytest.mark.parametrize("name", AFTER_HEAT)
def test_an_event_that_the_past_never_had(name):
    mean, expected = AFTER_HEAT[name]
    law, y = hp.Family(with_mean(mean)).at(w=np.zeros(3)), np.zeros(60)
    ahead = hp.predict(law, y, covariates={"x": MILD}).ahead(5, covariates=HEAT, draws=8)
    np.testing.assert_allclose(ahead.mean, expected, atol=1e-9)
    learner = hp.Learner(law)
    learner.extend(y, covariates={"x": MILD})
    for x in HEAT["x"]:
        learner.update(0, covariates={"x": x})
    np.testing.assert_allclose(learner.run().mean[60:], expected, atol=1e-9)


def test_steps_that_go_beyond_the_length_that_was_checked():
    law = hp.Family(with_mean(lambda y, x, w: jnp.where(times(y) > 70, x[0], 0))).at(w=np.zeros(3))
    ahead = hp.predict(law, np.zeros(60), covariates={"x": MILD}).ahead(90, covariates={"x": np.zeros(90)}, draws=2)
    np.testing.assert_allclose(ahead.mean, MILD[0] * (np.arange(60, 150) > 70))


def test_a_backtest_of_a_lag_that_only_rare_parameters_use():
    law = hp.Family(with_mean(lambda y, x, w: jnp.where(w[0] > 9, lag(y, 3), 0))).at(w=[10, 0, 0])
    table = hp.backtest(law, MILD, steps=2, since=50, covariates={"x": -MILD}).table
    np.testing.assert_allclose(table["mean"], MILD[table["time"] - 3])


def test_a_memory_that_is_false_only_on_data_still_to_come():
    law = hp.Family(with_mean(AFTER_HEAT["a lag"][0]), memory=1).at(w=np.zeros(3))
    ahead = hp.predict(law, np.zeros(60), covariates={"x": MILD}).ahead(5, covariates=HEAT, draws=8)
    np.testing.assert_allclose(ahead.mean, [0, 0, 0, 10, 0], atol=1e-9)


def test_a_memory_that_is_false_only_late_in_a_live_series():
    model = with_mean(lambda y, x, w: jnp.where(times(y) > 300, lag(x > 35, 3), 0))
    learner = hp.Learner(hp.Family(model, memory=1).at(w=np.zeros(3)))
    learner.extend(np.zeros(60), covariates={"x": MILD})
    with pytest.raises(ValueError, match="memory is not true on a series of 512 rounds"):
        learner.extend(np.zeros(300), covariates={"x": np.zeros(300)})


def test_a_true_memory_is_used_where_it_can_be_shown():
    def moving_sum(y, x, w):
        return jnp.cumsum(x) - lag(jnp.cumsum(x), 3)

    assert hp.Family(second_order, memory=2).bind({}, ROUNDS).program.local
    run = hp.predict(hp.Family(with_mean(moving_sum), memory=2).at(w=np.zeros(3)), 0 * MILD, covariates={"x": MILD})
    np.testing.assert_allclose(run.mean, np.convolve(MILD, np.ones(3))[:60])


@pytest.mark.parametrize("mean", [AFTER_HEAT["a lag"][0], lambda y, x, w: smoothed(1.0 * (x > 35))])
def test_a_missing_covariate_that_later_rounds_would_read_only_if_it_were_extreme(mean):
    with pytest.raises(ValueError, match="covariate is missing at position 1"):
        hp.predict(hp.Family(with_mean(mean)).at(w=np.zeros(3)), [0, None, 0], covariates={"x": [20, np.nan, 21]})


def test_a_covariate_that_a_loop_does_not_carry_may_be_missing():
    def mean(y, x, w):
        return lax.scan(lambda level, value: (level / 2, level + value), 4.0, x)[1]

    run = hp.predict(hp.Family(with_mean(mean)).at(w=np.zeros(3)), [0, None, 0], covariates={"x": [20, np.nan, 21]})
    np.testing.assert_array_equal(run.mean, [24, np.nan, 22])


def test_regimes_that_are_remembered_only_after_an_event_are_not_merged():
    def model(y, x):
        def step(older, inputs):
            regime = sample("regime", dist.Bernoulli(0.5))
            sample("y", dist.Normal(10 * jnp.where(inputs[1] > 35, older[1], regime), 1), obs=inputs[0])
            return (regime, older[0]), None

        scan(step, (0, 0), (y, x))

    learner = hp.Learner(model)
    learner.extend([0, 10, 0], covariates={"x": MILD[:3]})
    assert learner.forecast(covariates={"x": 40}).mean == pytest.approx(10, abs=0.01)


def test_a_particle_filter_keeps_a_latent_that_is_read_only_after_an_event():
    def model(y, x):
        shocks = sample("shocks", dist.Normal(jnp.zeros(len(y)), 3))
        sample("y", dist.Normal(jnp.where(x > 35, lag(shocks, 2), shocks), 0.5), obs=y)

    learner = hp.Learner(model)
    learner.extend([0, 4, 0], covariates={"x": MILD[:3]})
    assert learner.forecast(covariates={"x": 40}).mean == pytest.approx(4 * 9 / 9.25, abs=0.15)
