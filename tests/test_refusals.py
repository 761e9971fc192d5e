"""Models that look ahead, or that would be misread."""

import contextlib

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

import hpregret as hp
from tests import oracles

Y = oracles.autoregression(80)
sample = numpyro.sample


def weight():
    return sample("weight", dist.Normal(0, 1))


def lag(y):
    return jnp.concatenate([jnp.zeros(1), y[:-1]])


def with_feature(feature):
    return lambda y, **covariates: sample("y", dist.Normal(weight() * feature(y, **covariates), 1), obs=y)


def two_sites(y):
    mean = weight()
    sample("first", dist.Normal(mean, 1), obs=y[0])
    sample("rest", dist.Normal(mean, 1), obs=y[1:])


def partly_in_a_factor(y):
    mean = weight()
    numpyro.factor("extra", dist.Normal(mean, 1).log_prob(y).sum())
    sample("y", dist.Normal(mean, 1), obs=y)


MODELS = {
    "centred": (with_feature(lambda y: lag(y) - y.mean()), "looks ahead. At position 0"),
    "rolled": (with_feature(lambda y: jnp.roll(y, 1)), "looks ahead. At position 0.*from position 79"),
    "its own outcome": (with_feature(lambda y: y), "looks ahead"),
    "trend by length": (with_feature(lambda y: jnp.linspace(0, 1, len(y))), "looks ahead.*series' length"),
    "scaled prior": (
        lambda y: sample("y", dist.Normal(sample("mean", dist.Normal(0, y.max())), 1), obs=y),
        "looks ahead. The prior of 'mean' depends on the data",
    ),
    "bounded by the data": (
        lambda y: sample("y", dist.Normal(sample("mean", dist.Uniform(-9, y.max() + 9)), 1), obs=y),
        "prior of 'mean'",
    ),
    "untrue memory": (hp.Family(with_feature(lambda y: lag(lag(y))), memory=1), "memory is not true. At position 2"),
    "index under memory": (hp.Family(with_feature(lambda y: jnp.arange(len(y))), memory=1), "memory is not true"),
    "vector": (lambda y: sample("y", dist.Normal(weight(), 1), obs=jnp.stack([y, y], 1)), "vector outcome"),
    "joint": (lambda y: sample("y", dist.MultivariateNormal(weight(), jnp.eye(len(y))), obs=y), "vector outcome"),
    "two sites": (two_sites, r"several observed sites, \['first', 'rest'\]"),
    "second site reads y": (hp.Family(two_sites, observed="rest"), "observed site 'first' depends on the data"),
    "factor": (lambda y: numpyro.factor("fit", -jnp.sum((y - weight()) ** 2)), r"inside numpyro.factor\('fit'\)"),
    "partly in a factor": (partly_in_a_factor, "factor.* 'extra' depends on the data"),
    "transformed": (lambda y: sample("y", dist.Normal(weight(), 1), obs=2 * y), "must observe the series itself"),
    "masked": (lambda y: sample("y", dist.Normal(mean := weight(), 1).mask(y > mean), obs=y), "mask.*a parameter"),
    "param": (lambda y: sample("y", dist.Normal(numpyro.param("mean", 0.0), 1), obs=y), "numpyro.param"),
    "improper": (
        lambda y: sample("y", dist.Normal(sample("m", dist.ImproperUniform(dist.constraints.real, (), ())), 1), obs=y),
        "proper prior",
    ),
    "unobserved": (lambda y: weight(), "no observed site"),
    "numpy": (with_feature(lambda y: np.asarray(y)), "jax.numpy"),
    "NaN density": (
        with_feature(lambda y: jnp.where(jnp.arange(len(y)) == 30, jnp.nan, 1)),
        "density is NaN at position 30",
    ),
    "missing argument": (lambda y, x: None, r"needs \['x'\]"),
    "wrong argument": (lambda series: None, "no argument 'y'"),
}


@pytest.mark.parametrize("name", MODELS)
def test_refused_by_name(name):
    model, message = MODELS[name]
    with pytest.raises(ValueError, match=message):
        hp.predict(model, Y, engine=hp.SMC(particles=64))


@pytest.mark.parametrize(("length", "peeks_at"), [(2000, 1234), (80, 79)])
def test_a_single_round_that_peeks_at_a_symbol(length, peeks_at):
    def model(y):
        peek = jnp.where(jnp.arange(len(y)) == peeks_at, y, 0)
        sample("y", dist.Bernoulli(logits=weight() * (lag(y) + peek)), obs=y)

    with pytest.raises(ValueError, match=f"looks ahead. At position {peeks_at},"):
        hp.predict(model, np.zeros(length, int))


def test_covariates_may_not_be_read_ahead_or_be_nan():
    with pytest.raises(ValueError, match="looks ahead"):
        hp.predict(with_feature(lambda y, x: x - x.mean()), Y, covariates={"x": Y[::-1]})
    with pytest.raises(ValueError, match="'x' is NaN or infinite at position 3"):
        hp.predict(with_feature(lambda y, x: x), Y, covariates={"x": np.where(np.arange(80) == 3, np.nan, 1)})


def test_every_way_in_checks_the_model():
    model, run = MODELS["centred"][0], hp.predict(hp.Family(with_feature(lag)).at(weight=0.5), Y)
    for call in (
        lambda: hp.Learner(model).forecast(),
        lambda: hp.simulate(model, 80, 2),
        lambda: hp.certify(run, assume=model),
    ):
        with pytest.raises(ValueError, match="looks ahead"):
            call()


def test_outcomes_and_parameters_must_be_in_their_supports():
    def counts(y):
        sample("y", dist.Poisson(sample("rate", dist.Gamma(1, 1))), obs=y)

    for y in ([1, 2.5], [1, -1], [1, "many"]):
        with pytest.raises(ValueError, match="at position 1, but the model's outcomes are whole numbers from 0"):
            hp.predict(counts, y)
    with pytest.raises(ValueError, match="rate takes a value in the support"):
        hp.predict(hp.Family(counts).at(rate=-1), [1])


WIDE = np.random.default_rng(0).normal(size=(3, 40))


def under_plates(rows=None, columns=None):
    def model(y):
        law = dist.Normal(weight(), 1).expand(y.shape)
        with contextlib.ExitStack() as plates:
            for name, dim in ((rows, -2), (columns, -1)):
                if name:
                    plates.enter_context(numpyro.plate(name, y.shape[dim], dim=dim))
            sample("y", law, obs=y)

    return model


def of_fixed_size(y):
    with numpyro.plate("series", 3, dim=-2):
        means = weight()
        with numpyro.plate("time", 40, dim=-1):
            sample("y", dist.Normal(means, 1), obs=y)


@pytest.mark.parametrize(
    "model",
    [
        of_fixed_size,
        under_plates(columns="time"),
        under_plates(columns="n_days"),
        under_plates(rows="stores"),
        lambda y: sample("y", dist.Normal(weight() * y[:, :-1], 1), obs=y[:, 1:]),
        lambda y: sample("y", dist.Normal(weight() * jnp.pad(y, ((0, 0), (1, 0)))[:, :-1], 1), obs=y),
        lambda y: scan(lambda mean, row: (mean, sample("y", dist.Normal(mean, 1), obs=row)), weight(), y.T),
    ],
)
def test_time_along_the_columns(model):
    with pytest.raises(ValueError, match=r"Each row of y is a round.*time_axis=-1"):
        hp.predict(model, WIDE)


def test_the_remedies_for_time_along_the_columns():
    for family, y in [
        (hp.Family(under_plates("time", "series")), WIDE.T),
        (hp.Family(under_plates(columns="time"), components=40), WIDE),
        (hp.Family(under_plates(columns="series")), WIDE),
        (hp.Family(under_plates(columns="hour")), WIDE.T),
    ]:
        assert hp.predict(family.at(weight=0), y).mean.shape == y.shape


def changing(prior):
    def model(y, t):
        sample("y", dist.Normal(y[0] + 5 * (t > sample("change", prior(y, t))), 1), obs=y)

    return hp.Family(model, training=10)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda y, t: dist.Uniform(0, len(y)), "'change' depends on the series' length.*fixed number"),
        (lambda y, t: dist.DiscreteUniform(0, len(y)), "'change' depends on the series' length"),
        (lambda y, t: dist.Normal(len(y) / 2, 3), "'change' depends on the series' length"),
        (lambda y, t: dist.Uniform(t.min(), t.max()), "range of 'change' is set from 't'.*fixed bounds"),
    ],
)
def test_a_prior_over_time_is_not_cut_down_to_the_training_rounds(prior, message):
    with pytest.raises(ValueError, match=message):
        hp.predict(changing(prior), Y, covariates={"t": np.arange(80.0)})


def test_fixed_bounds_find_a_change_after_the_training_rounds():
    t = np.arange(80.0)
    run = hp.predict(changing(lambda y, t: dist.Uniform(0, 80)), 5.0 * (t >= 50), covariates={"t": t})
    np.testing.assert_allclose(run.mean[[45, 60]], [0, 5], atol=0.5)
