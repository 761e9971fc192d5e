"""However a model lays out its series, it gets the forecasts of the same model with a row a round."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.contrib.module import ParamShape
from numpyro.handlers import mask
from scipy import stats

import hpregret as hp

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 2, 3)), RNG.normal(size=(12, 2, 3))
IS_SEEN = RNG.random(Y.shape) < 0.8
LEVELS = np.arange(6.0).reshape(2, 3) / 10
SCORES = stats.norm.logpdf(Y, LEVELS + 0.5 * X, 2)


def slope():
    return numpyro.sample("slope", dist.Normal())


def law_of(model, **settings):
    return hp.Family(model, **settings).at(slope=0.5)


def time_first(y, x):
    numpyro.sample("y", dist.Normal(LEVELS + slope() * x, 2).to_event(2), obs=y)


def time_last(y, x):
    mean = LEVELS[..., None] + slope() * x
    with (
        numpyro.plate("origin", 2, dim=-3),
        numpyro.plate("destination", 3, dim=-2),
        numpyro.plate("time", y.shape[-1]),
    ):
        numpyro.sample("y", dist.Normal(mean, 2), obs=y)


def scanned(y, x):
    own = slope()

    def step(_, row):
        numpyro.sample("y", dist.Normal(LEVELS + own * row[1], 2), obs=row[0])
        return None, None

    scan(step, None, (jnp.moveaxis(y, 1, 0), jnp.moveaxis(x, -1, 0)))


@pytest.mark.parametrize(("model", "y_axis", "x_axis"), [(time_first, 0, 0), (time_last, -1, -1), (scanned, 1, 2)])
def test_time_on_any_axis_of_any_rank(model, y_axis, x_axis):
    y, x = np.moveaxis(np.where(IS_SEEN, Y, np.nan), 0, y_axis), np.moveaxis(X, 0, x_axis)
    run = hp.predict(law_of(model, time_axis=y_axis), y, covariates={"x": x})
    np.testing.assert_allclose(run.log_scores, SCORES.sum(axis=(1, 2), where=IS_SEEN))
    ahead = run.ahead(4, covariates={"x": np.moveaxis(X[:4], 0, x_axis)}, draws=16)
    np.testing.assert_allclose(ahead.mean, (LEVELS + 0.5 * X[:4]).reshape(4, 6))


def test_a_learner_is_told_the_shape_and_carries_on_when_saved(tmp_path):
    family, y, x = law_of(time_last, time_axis=-1, components=(2, 3)), *(np.moveaxis(a[:5], 0, -1) for a in (Y, X))
    with pytest.raises(ValueError, match=r"components=\(2, 3\)"):
        hp.Learner(law_of(time_last, time_axis=-1)).extend(y, covariates={"x": x})
    (learner := hp.Learner(family)).extend(y, covariates={"x": x})
    learner.save(tmp_path / "saved")
    (learner := hp.Learner.load(tmp_path / "saved", family)).update(Y[5], covariates={"x": X[5]})
    np.testing.assert_allclose(learner.run().log_scores, SCORES[:6].sum(axis=(1, 2)))


def test_a_covariate_whose_axis_of_time_is_in_doubt_is_refused():
    def model(y, x):
        numpyro.sample("y", dist.Normal(slope() * x[0, 0], 2), obs=y)

    given = Y[:3, 0, :2].T, None, None, None, {"x": np.moveaxis(X[:3], 0, -1)}
    with pytest.raises(ValueError, match=r"time_axis=\{'y': 1, 'x': 2\}"):
        hp.predict(law_of(model, time_axis=1), *given)
    run = hp.predict(law_of(model, time_axis={"y": 1, "x": 2}), *given)
    np.testing.assert_allclose(run.mean, 0.5 * X[:3, 0, [0, 0]])


def test_looking_ahead_is_caught_along_any_axis():
    def model(y):
        numpyro.sample("y", dist.Normal(slope() * y.mean(axis=-1, keepdims=True)), obs=y)

    with pytest.raises(ValueError, match="looks ahead"):
        hp.predict(law_of(model, time_axis=-1), Y.T)


def match(y, x):
    own = slope()
    numpyro.sample("away", dist.NegativeBinomial2(jnp.exp(-own * x), 3.0), obs=y[:, 1])
    numpyro.sample("home", dist.NegativeBinomial2(jnp.exp(own * x), 3.0), obs=y[:, 0])


def in_order(y, x):
    own = slope()
    for column, sign in enumerate([1, -1]):
        numpyro.sample(f"y{column}", dist.NegativeBinomial2(jnp.exp(sign * own * x), 3.0), obs=y[:, column])


def test_a_site_for_each_column():
    y, x = RNG.poisson(2, (12, 2)), {"x": X[:, 0, 0]}
    expected = stats.nbinom.logpmf(y, 3, 3 / (3 + np.exp(np.outer(x["x"], [0.5, -0.5])))).sum(axis=1)
    for law in (law_of(match, observed=["home", "away"]), law_of(in_order)):
        np.testing.assert_allclose(hp.predict(law, y, covariates=x).log_scores, expected, rtol=1e-6)
    with pytest.raises(ValueError, match="must observe the series itself"):
        hp.predict(law_of(match, observed=["away", "home"]), y, covariates=x)


def test_a_site_may_not_read_another_of_its_round():
    def model(y):
        numpyro.sample("first", dist.Normal(0.0), obs=y[:, 0])
        numpyro.sample("second", dist.Normal(slope() * y[:, 0]), obs=y[:, 1])

    with pytest.raises(ValueError, match="looks ahead"):
        hp.predict(law_of(model), Y[:, 0, :2])


def by_nan(y, seen):
    numpyro.sample("y", dist.Normal(slope(), 2).mask(~jnp.isnan(y)), obs=jnp.nan_to_num(y))


def by_handler(y, seen):
    own = slope()
    with mask(mask=seen), numpyro.plate("time", len(y)):
        numpyro.sample("y", dist.Normal(own, 2), obs=y)


def by_obs_mask(y, seen):
    own = slope()
    with numpyro.plate("time", len(y)):
        numpyro.sample("y", dist.Normal(own, 2), obs=y, obs_mask=seen)


def by_obs_mask_under_scan(y, seen):
    own = slope()
    scan(lambda _, row: (None, numpyro.sample("y", dist.Normal(own, 2), obs=row[0], obs_mask=row[1])), None, (y, seen))


@pytest.mark.parametrize("model", [by_nan, by_handler, by_obs_mask, by_obs_mask_under_scan])
def test_masked_outcomes_are_gaps(model):
    seen = np.arange(12) % 4 != 2
    y, expected = np.where(seen, Y[:, 0, 0], np.nan if model is by_nan else -999), stats.norm.logpdf(Y[:, 0, 0], 0.5, 2)
    run, learner = hp.predict(law_of(model), y, covariates={"seen": seen}), hp.Learner(law_of(model))
    for outcome, own in zip(y, seen, strict=True):
        learner.update(outcome, covariates={"seen": own})
    for found in (run, learner.run()):
        np.testing.assert_allclose(found.log_scores, np.where(seen, expected, np.nan))


def test_sequences_of_several_lengths_are_masked():
    def model(y, lengths):
        own = slope()
        with mask(mask=jnp.arange(y.shape[1]) < lengths[:, None]):
            numpyro.sample("y", dist.Normal(own, 2), obs=y)

    y, lengths = Y[:, 0].T, np.array([12, 5, 9])
    run = hp.predict(law_of(model, time_axis=1, args={"lengths": lengths}), y)
    expected = stats.norm.logpdf(y, 0.5, 2).sum(axis=0, where=np.arange(12) < lengths[:, None])
    np.testing.assert_allclose(run.log_scores, expected)


def test_a_covariate_may_be_a_dict_of_dicts():
    def model(y, weather):
        numpyro.sample("y", dist.Normal(slope() * weather["rain"] + weather["wind"][10], 2), obs=y)

    def weather(rows):
        return {"weather": {"rain": X[rows, 0, 0], "wind": {10: X[rows, 0, 1]}}}

    run, mean = hp.predict(law_of(model), Y[:, 0, 0], covariates=weather(slice(None))), X[:, 0, :2] @ [0.5, 1]
    np.testing.assert_allclose(run.mean, mean)
    np.testing.assert_allclose(run.forecast(covariates=weather(3)).mean, mean[3])
    np.testing.assert_allclose(run.ahead(2, covariates=weather(slice(2)), draws=16).mean, mean[:2])


def test_a_model_of_covariates_and_data_runs_as_it_is():
    def model(covariates, data=None):
        numpyro.sample("obs", dist.Normal(slope() * covariates.sum(axis=-1, keepdims=True), 2), obs=data)

    run = hp.predict(law_of(model), Y[:, 0, :1], covariates=X[:, 0])
    np.testing.assert_allclose(run.mean, 0.5 * X[:, 0].sum(axis=1))
    np.testing.assert_allclose(run.ahead(2, covariates=X[:2, 1], draws=16).mean, 0.5 * X[:2, 1].sum(axis=1))


def test_a_param_site_that_holds_only_the_shapes_of_sampled_weights_is_no_parameter():
    def model(y):
        """As `random_flax_module` does."""
        weights = numpyro.param("net$params", {"kernel": jnp.ones(()) * numpyro.prng_key().ndim})
        weights["kernel"] = ParamShape(())
        numpyro.sample("y", dist.Normal(slope(), 2), obs=y)

    np.testing.assert_allclose(hp.predict(law_of(model), Y[:, 0, 0]).log_scores, stats.norm.logpdf(Y[:, 0, 0], 0.5, 2))


def test_a_latent_with_time_last():
    def model(y):
        steps = numpyro.sample("steps", dist.Normal(0, jnp.abs(slope())).expand(y.shape))
        numpyro.sample("y", dist.Normal(steps.cumsum(axis=-1), 2), obs=y)

    exact = stats.multivariate_normal(cov=0.25 * np.minimum.outer(*[np.arange(1, 13)] * 2) + 4 * np.eye(12))
    run = hp.predict(law_of(model, time_axis=-1), y := Y[:, 0, :2].T)
    assert run.log_evidence == pytest.approx(exact.logpdf(y).sum(), abs=0.1)


def test_the_series_may_be_its_own_covariate_if_it_is_read_only_at_lags():
    def model(y, past):
        numpyro.sample("y", dist.Normal(slope() * past[:-1], 2), obs=y[1:])

    y = Y.ravel()
    np.testing.assert_allclose(hp.predict(law_of(model), y, covariates={"past": y}).mean[1:], 0.5 * y[:-1])
    with pytest.raises(ValueError, match="from step 2 on"):
        hp.backtest(law_of(model), y, 2, covariates={"past": y})


@pytest.mark.parametrize("kind", [jnp.float32, jnp.int32])
def test_a_scan_whose_first_carry_has_32_bits_is_refused_for_that(kind):
    def model(y):
        own = slope()
        scan(lambda last, y: (numpyro.sample("y", dist.Poisson(1 + own * last), obs=y), None), jnp.zeros((), kind), y)

    with pytest.raises(ValueError, match="first carry has 32 bits"):
        hp.predict(law_of(model), [1, 0, 2])
