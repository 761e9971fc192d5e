"""Several steps ahead, against enumeration, closed forms and statsmodels."""

import copy
import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats
from statsmodels.tsa.statespace.structural import UnobservedComponents

import hpregret as hp
from models import garch

RNG = np.random.default_rng(0)
SYMBOLS = [0, 1, 1, 2, 0, 1, None, 1, 2, 2, 0, 1, 1, 2]
WALK = np.cumsum(RNG.normal(0.5, 1, 12))


def enumerated(learner, steps, labels=None):
    """The probability of every continuation, by feeding each to a copy of the learner."""
    given = labels and {"shift": labels[0]}
    chances = learner.forecast(covariates=given).probabilities
    if steps == 1:
        return chances
    later = []
    for symbol in range(len(chances)):
        (own := copy.deepcopy(learner)).update(symbol, covariates=given)
        later.append(chances[symbol] * enumerated(own, steps - 1, labels and labels[1:]))
    return np.array(later)


def marginals(joint):
    return np.stack([joint.sum(tuple(set(range(joint.ndim)) - {step})) for step in range(joint.ndim)])


@pytest.mark.parametrize(
    "family",
    [
        hp.Markov(3, 2),
        hp.Markov(3, 0),
        hp.Markov(3, 1, discount=0.8),
        hp.Markov(3, 2).at(rows=RNG.dirichlet(np.ones(3), 9)),
        hp.ContextTree(3, 3, start=[0, 1, 2]),
        hp.ContextTree(3, 20),
        hp.universal(3, 2),
        hp.adaptive(3, 3),
        hp.ContextTree(3, 2, given="shift"),
    ],
    ids=repr,
)
def test_chains_and_trees_against_enumeration(family):
    learner, labels = hp.Learner(family), ["a", "new", "a", "new"] if family.covariates else None
    learner.extend(SYMBOLS, covariates=labels and {"shift": list("ab" * 7)})
    ahead, joint = learner.ahead(4, covariates=labels and {"shift": labels}, draws=4000), enumerated(learner, 4, labels)
    np.testing.assert_allclose(ahead.probabilities, marginals(joint), rtol=1e-10)
    shares = np.histogramdd(ahead.paths, [np.arange(4) - 0.5] * 4)[0] / 4000
    assert abs(shares - joint).max() < (0.02 if family == hp.universal(3, 2) else 0.001)


def test_long_paths_are_thinned_without_bias_and_learn_as_they_go():
    ahead = hp.predict(hp.Markov("ab", 0, concentration=1), "b").ahead(60, draws=2000)
    np.testing.assert_allclose(ahead.probabilities[:, 1], 2 / 3, atol=0.015)
    totals = (ahead.paths == "b").sum(axis=1)
    assert (
        abs(np.bincount(totals, minlength=61).cumsum() / 2000 - stats.betabinom(60, 2, 1).cdf(range(61))).max() < 0.03
    )


def test_a_hidden_chain_against_enumeration():
    law = hp.HiddenMarkov(3, 2).at(
        initial=[1, 0], transitions=[[0.1, 0.9], [0.8, 0.2]], emissions=[[0.8, 0.1, 0.1], [0, 0.3, 0.7]]
    )
    learner = hp.Learner(law)
    learner.extend([*SYMBOLS, 0], groups=[0] * 13 + [1, 0])
    for group in (0, 1, "new"):
        own = hp.Learner(law)
        own.extend({0: [*SYMBOLS[:13], 0], 1: [2], "new": []}[group])
        np.testing.assert_allclose(
            learner.ahead(3, group, draws=4000).probabilities, marginals(enumerated(own, 3)), atol=0.015
        )


def test_a_chain_on_a_sampler_is_near_the_exact_one():
    y, family = [0, 1, 1] * 8, hp.Markov(2, 2)
    exact = hp.predict(family, y).ahead(5).probabilities
    np.testing.assert_allclose(
        hp.predict(family, y, engine=hp.SMC()).ahead(5, draws=4000).probabilities, exact, atol=0.04
    )


def drifting(y):
    numpyro.sample("y", dist.Normal(y[:-1] + numpyro.sample("drift", dist.Normal(0, 1)), 1), obs=y[1:])


def with_future(y, future=0):
    drift = numpyro.sample("drift", dist.Normal(0, 1))

    def step(last, _):
        return (numpyro.sample("y", dist.Normal(last + drift, 1)),) * 2

    with numpyro.handlers.condition(data={"y": y[1:]}):
        later = scan(step, y[0], jnp.arange(1, len(y) + future))[1]
    if future:
        numpyro.deterministic("y_forecast", later[-future:])


@pytest.mark.parametrize(
    ("family", "engine"),
    [
        (drifting, hp.SMC(4096)),
        (hp.Family(drifting, memory=1), hp.NUTS(chains=2, draws=1000, warmup=100)),
        (with_future, hp.StreamingVB()),
    ],
    ids=["whole", "memory", "scan"],
)
def test_a_random_walk_with_unknown_drift(family, engine):
    ahead, steps = hp.predict(family, WALK, engine=engine).ahead(10, draws=8000), np.arange(1, 11)
    mean, deviation = WALK[-1] + steps * (WALK[-1] - WALK[0]) / 12, np.sqrt(steps + steps**2 / 12)
    exact = stats.norm.ppf([0.05, 0.5, 0.95], mean[:, None], deviation[:, None])
    assert abs((ahead.mean - mean) / deviation).max() < 0.07
    assert abs((ahead.quantiles() - exact) / deviation[:, None]).max() < 0.12
    np.testing.assert_allclose(
        np.cov(ahead.paths.T), np.minimum.outer(steps, steps) + np.outer(steps, steps) / 12, rtol=0.12
    )


def trend(y):
    hp.kalman(
        "y",
        y,
        transition=jnp.array([[1, 1], [0, 1.0]]),
        state_cov=jnp.diag(jnp.array([0.3, 0.05])),
        observation=jnp.array([1.0, 0]),
        noise_cov=0.5,
        initial_mean=jnp.zeros(2),
        initial_cov=10 * jnp.eye(2),
    )


def level_under_scan(y):
    def step(level, outcome):
        numpyro.sample("y", dist.Normal(level, 0.5**0.5), obs=outcome)
        return numpyro.sample("level", dist.Normal(level, 0.3**0.5)), None

    scan(step, 0.0, y)


@pytest.mark.parametrize("model", [trend, level_under_scan])
def test_a_hidden_state_against_statsmodels(model):
    y = np.where(np.isin(np.arange(12), [4, 11]), np.nan, WALK - WALK[0])
    peer = UnobservedComponents(y, "lltrend" if model is trend else "llevel")
    peer.ssm.initialize_known(*((np.zeros(2), 10 * np.eye(2)) if model is trend else (np.zeros(1), np.zeros((1, 1)))))
    theirs = peer.filter([0.5, 0.3, 0.05][: len(peer.param_names)]).get_forecast(8)
    ahead = hp.predict(model, y).ahead(8, draws=8000)
    assert abs((ahead.mean - theirs.predicted_mean) / theirs.se_mean).max() < 0.06
    assert abs((ahead.quantiles([0.05, 0.95]) - theirs.conf_int(alpha=0.1)) / theirs.se_mean[:, None]).max() < 0.12


def test_variance_returns_to_its_usual_size_in_each_group():
    law, y = hp.Family(garch.model).at(usual_variance=1, shares=[0.2, 0.1, 0.7]), np.array([0.1, 6, 0.2, 0.1, 0.1, 5])
    run = hp.predict(law, y, groups=[0, 1, 1, 0, 0, 1])
    for group, own in {0: y[[0, 3, 4]], 1: y[[1, 2, 5]], 2: []}.items():
        variance = 1
        for outcome in own:
            variance = 0.2 + 0.1 * outcome**2 + 0.7 * variance
        np.testing.assert_allclose(
            run.ahead(6, group, draws=20_000).paths.var(axis=0), 1 + (variance - 1) * 0.8 ** np.arange(6), rtol=0.06
        )


def switching(y):
    is_high = numpyro.sample("is_high", dist.Bernoulli(0.3))

    def step(state, outcome):
        state = numpyro.sample("state", dist.Bernoulli(jnp.where(state, 0.2, 0.9)))
        numpyro.sample("y", dist.Bernoulli(0.05 + 0.6 * state + 0.3 * is_high), obs=outcome)
        return state, None

    scan(step, jnp.zeros((), int), y)


def test_discrete_latents_against_enumeration():
    y, joint = [1, 0, 1, 1], np.zeros((2,) * 3)
    for high, *states in itertools.product((0, 1), repeat=8):
        prior = (0.7, 0.3)[high] * np.prod(stats.bernoulli.pmf(states, np.where([0, *states[:-1]], 0.2, 0.9)))
        chances = 0.05 + 0.6 * np.array(states) + 0.3 * high
        joint += (
            prior
            * np.prod(stats.bernoulli.pmf(y, chances[:4]))
            * np.einsum("i,j,k", *np.c_[1 - chances[4:], chances[4:]])
        )
    np.testing.assert_allclose(
        hp.predict(switching, y).ahead(3, draws=8000).probabilities, marginals(joint / joint.sum()), atol=0.015
    )


def promoted(y, x):
    numpyro.sample("y", dist.Poisson(1 + 0.5 * y[:-1] + jnp.array([0.0, 4.0])[x[1:]]), obs=y[1:])


def test_counts_with_covariates_and_their_refusals():
    run = hp.predict(promoted, [3, 4, 10], covariates={"x": [0, 0, 1]})
    ahead = run.ahead(3, covariates={"x": [0, 1, 0]}, draws=4000)
    np.testing.assert_allclose(ahead.mean, [6, 8, 5], rtol=0.03)
    assert (ahead.paths == ahead.paths.round()).all()
    for message, arguments in {
        "needs covariates": {},
        "a row for each round": {"covariates": {"x": [0, 1]}},
        "outside one of its tables": {"covariates": {"x": [0, 1, 2]}},
        "more rounds": {"covariates": {"x": [0, 1, 0]}, "group": "new"},
        "draws takes": {"draws": 0},
    }.items():
        with pytest.raises(ValueError, match=message):
            run.ahead(3, **arguments)


def test_vectors_have_an_axis_of_components():
    def turning(y):
        numpyro.sample(
            "y", dist.MultivariateNormal(y[:-1] @ jnp.array([[0, 1.0], [-1, 0]]), 0.01 * jnp.eye(2)), obs=y[1:]
        )

    y = np.array([[1, 0], [0, 1], [-1, 0], [0, -1], [1, 0.0]])
    ahead = hp.predict(turning, y).ahead(4)
    np.testing.assert_allclose(ahead.mean, y[1:], atol=0.03)
    assert (ahead.paths.shape, ahead.quantiles().shape, ahead.intervals().shape) == ((1000, 4, 2), (4, 2, 3), (4, 2, 2))
    summary = hp.backtest(turning, y, steps=2).summary()
    assert summary.index.names == ["step", "component"]
    assert (summary["mae"] < 0.03).all()


def test_paths_that_overflow_are_refused_or_left_out():
    def exploding(y):
        numpyro.sample("y", dist.Poisson(1.0 + y[:-1] ** 2.0), obs=y[1:])

    with pytest.raises(ValueError, match="no forecasts from step 6 on"):
        hp.predict(exploding, [2, 3]).ahead(12)
    with pytest.warns(hp.EngineWarning, match="left out"):
        assert hp.backtest(exploding, [2, 3] * 10, steps=12).to_frame()["step"].max() < 8


def test_a_mixture_keeps_each_path_with_one_member():
    sure = [hp.Markov(2, 0).at(rows=[row]) for row in ([1, 0], [0, 1])]
    paths = hp.Learner(hp.Mixture([hp.Mixture(sure), sure[0]], [4, 1])).ahead(5).paths
    assert (paths == paths[:, :1]).all()
    assert abs(paths.mean() - 0.4) < 0.03
