"""Latents with a value a round, and discrete ones, against enumeration and the Kalman filter."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan
from scipy import stats
from scipy.special import logsumexp

import hpregret as hp
from benchmarks import exact_answers
from benchmarks.latents import returns
from hpregret.sequences.rounds import Rounds
from models import regime_switching, stochastic_volatility

RNG = np.random.default_rng(0)
Y = RNG.normal(size=30).cumsum() * 0.5 + RNG.normal(size=30)
GAPPY = np.where(np.isin(np.arange(30), [0, 7, 8]), np.nan, Y)


def level_under_scan(y):
    drift = sample("drift", dist.LogNormal(-1, 0.5))

    def step(level, outcome):
        level = sample("level", dist.Normal(level, drift))
        sample("y", dist.Normal(level, 1), obs=outcome)
        return level, None

    scan(step, 0.0, y)


def level_as_a_walk(y):
    level = sample("level", dist.GaussianRandomWalk(sample("drift", dist.LogNormal(-1, 0.5)), len(y)))
    sample("y", dist.Normal(level, 1), obs=y)


def level_from_innovations(y):
    drift = sample("drift", dist.LogNormal(-1, 0.5))
    with plate("time", len(y) + 1):
        steps = sample("steps", dist.Normal(0, 1))
    # With a row more than there are rounds, each round reads the steps before its own.
    sample("y", dist.Normal(drift * jnp.cumsum(steps)[:-1], 1), obs=y)


def level_as_a_state_space(y):
    drift = sample("drift", dist.LogNormal(-1, 0.5))
    level = sample("level", dist.GaussianStateSpace(len(y), jnp.eye(1), drift**2 * jnp.eye(1)))
    sample("y", dist.Normal(level[:, 0], 1), obs=y)


@pytest.mark.parametrize("model", [level_under_scan, level_as_a_walk, level_from_innovations, level_as_a_state_space])
def test_a_level_however_it_is_written(model):
    groups, rounds = np.arange(30) % 2, np.arange(30)
    run = hp.predict(hp.Family(model).at(drift=0.5), GAPPY, groups=groups)
    for group in range(2):
        scores, means = exact_answers.local_level(GAPPY[groups == group], 1, 0.25, 0, 0.25)
        np.testing.assert_allclose(run.log_scores[rounds[group::2]], scores, atol=0.25)
        if "level" in run.latents:
            np.testing.assert_allclose(run.latents["level"][group::2].ravel(), means, atol=0.15)
    assert not run.forecaster.target.process(1).filter.sliding.is_whole


def test_smc_learns_the_parameters_beside_the_latents(tmp_path):
    drifts = stats.lognorm(0.5, scale=np.exp(-1)).ppf((np.arange(200) + 0.5) / 200)
    exact = logsumexp(np.nansum(exact_answers.local_level(GAPPY, 1, drifts**2, 0, drifts**2)[0], axis=0), b=1 / 200)
    learner = hp.Learner(level_under_scan)
    learner.extend(GAPPY[:20])
    learner.save(tmp_path / "learner")
    resumed = hp.Learner.load(tmp_path / "learner", level_under_scan)
    for each in (learner, resumed):
        each.extend(GAPPY[20:])
    run = resumed.run()
    assert run.log_evidence == pytest.approx(exact, abs=0.4)
    np.testing.assert_array_equal(run.log_scores, learner.run().log_scores)
    np.testing.assert_array_equal(run.latents["level"], learner.run().latents["level"])

    changed = hp.Learner(level_under_scan)
    changed.extend([*GAPPY[:12], None, *-Y[13:]])
    np.testing.assert_array_equal(changed.run().mean[:13], run.mean[:13])

    certificate = hp.certify(run)
    assert (certificate.refuted, certificate.bound, certificate.maximum) == (None, np.inf, None)
    assert "only estimated" in certificate.reason
    assert "hp.kalman" in certificate.reason
    assert set(run.to_arviz().posterior.data_vars) == {"drift"}
    for engine in (hp.NUTS(), hp.StreamingVB()):
        with pytest.raises(ValueError, match=r"needs an exact likelihood.*hp.SMC\(\)"):
            hp.predict(level_under_scan, Y, engine=engine)


def test_stochastic_volatility_as_numpyros_example_shapes_it():
    def model(returns):
        path = sample("s", dist.GaussianRandomWalk(sample("sigma", dist.Exponential(50.0)), jnp.shape(returns)[0]))
        return sample("r", dist.StudentT(sample("nu", dist.Exponential(0.1)), 0.0, jnp.exp(path)), obs=returns)

    run = hp.predict(hp.Family(model, data="returns").at(sigma=0.1, nu=8), Y / 2)
    grid = np.linspace(-3, 3, 601)
    first, moves = stats.norm(0, 0.1).pdf(grid), stats.norm(grid[:, None], 0.1).pdf(grid)
    exact = exact_answers.on_a_grid(first, moves, stats.t(8, 0, np.exp(grid)).pdf(Y[:, None] / 2))
    assert run.log_evidence == pytest.approx(exact, abs=0.2)


def test_a_study_of_a_model_with_latents():
    law = hp.Family(stochastic_volatility.model).at(usual=0, persistence=0.9, shock=0.4)
    pit = hp.replay(law, 0, 400).oracle.pit
    assert np.mean(abs(pit - 0.5) < 0.45) == pytest.approx(0.9, abs=0.045)


def test_rounding_in_the_noise_is_not_taken_for_looking_ahead():
    family = hp.Family(stochastic_volatility.model).bind({}, 200)
    family.check(Rounds.single(returns(200)))
    assert family.program.findings.sampling.window == 1


def test_a_latent_that_needs_its_whole_past():
    def model(y):
        steps = sample("steps", dist.Normal(jnp.zeros(len(y)), 0.5))
        sample("y", dist.Normal(jnp.tril(jnp.ones((len(y), len(y)))) @ steps, 1), obs=y)

    run = hp.predict(model, Y[:10])
    assert run.forecaster.target.process(1).filter.sliding.is_whole
    assert run.log_evidence == pytest.approx(exact_answers.local_level(Y[:10], 1, 0.25, 0, 0.25)[0].sum(), abs=0.3)


REGIMES = {"means": [-1, 1], "scale_steps": [0.5, 1], "transitions": [[0.9, 0.1], [0.3, 0.7]]}


def over_paths(y, emit):
    """The log evidence of REGIMES' chain, and the last state's mean. `emit(path)` gives the outcomes' distributions."""
    paths = np.array([*itertools.product(range(2), repeat=len(y))])
    logs = np.log(np.array(REGIMES["transitions"])[paths[:, :-1], paths[:, 1:]]).sum(axis=1) + np.log(0.5)
    logs += np.nansum(emit(paths).logpdf(y), axis=1)
    return logsumexp(logs), np.exp(logs - logsumexp(logs)) @ paths[:, -1]


def test_regimes_are_summed_out_exactly():
    law, y, groups = hp.Family(regime_switching.model).at(**REGIMES), GAPPY[1:17], np.arange(16) % 2
    run = hp.predict(law, y, groups=groups)
    totals, last = zip(*(over_paths(y[g::2], lambda x: stats.norm(2 * x - 1, 0.5 + x)) for g in range(2)), strict=True)
    assert run.log_evidence == pytest.approx(sum(totals), abs=1e-10)
    np.testing.assert_allclose(run.latents["regime"][-2:], last)
    # The search, NUTS and StreamingVB read the series whole.
    target = run.forecaster.target
    with jax.enable_x64(True):
        whole = jax.jit(target.program.conditionals)(law.parameters, target.data())[0]
    np.testing.assert_allclose(whole[run.scored], run.log_scores[run.scored])


def test_regimes_whose_whole_path_matters_are_sampled():
    def model(y):
        def step(carry, outcome):
            regime = sample("regime", dist.Categorical(carry[0]))
            sample("y", dist.Normal(total := carry[1] + regime, 1), obs=outcome)
            return (jnp.array(REGIMES["transitions"])[regime], total), None

        scan(step, (jnp.full(2, 0.5), 0.0), y)

    y = np.array([0.2, 1.4, 1.9, 1.5, 3.2, 2.7])
    run = hp.predict(model, y)
    assert run.log_evidence == pytest.approx(over_paths(y, lambda x: stats.norm(x.cumsum(axis=1)))[0], abs=0.1)
    assert "only estimated" in hp.certify(run).reason


def test_a_hidden_markov_model_of_symbols_with_a_first_state_of_its_own():
    tables = {"initial": [0.3, 0.7], "transitions": REGIMES["transitions"], "emissions": [[0.8, 0.2], [0.1, 0.9]]}

    def model(y):
        initial, transitions, emissions = map(jnp.array, tables.values())

        def step(state, _):
            sample("y", dist.Categorical(emissions[state]))
            return sample("state", dist.Categorical(transitions[state]), infer={"enumerate": "parallel"}), None

        with handlers.condition(data={"y": y}):
            scan(step, sample("first", dist.Categorical(initial)), jnp.arange(len(y)))

    y = [0, 1, 1, None, 0, 0, 1]
    expected = hp.predict(hp.HiddenMarkov(2, 2).at(**tables), y)
    np.testing.assert_allclose(hp.predict(model, y).probabilities, expected.probabilities)


def test_a_static_discrete_latent_with_a_prior_that_depends_on_it():
    def model(y):
        change = sample("change", dist.DiscreteUniform(1, 20))
        size = sample("size", dist.Normal(0, jnp.where(change < 10, 1, 3)))
        sample("y", dist.Normal(size * (jnp.arange(len(y)) >= change), 1), obs=y)

    y = np.random.default_rng(1).normal(2.5 * (np.arange(20) >= 12))
    steps = [(np.arange(20) >= change) * (1 if change < 10 else 3) for change in range(1, 21)]
    logs = np.array([stats.multivariate_normal(cov=np.eye(20) + np.outer(x, x)).logpdf(y) for x in steps])
    run = hp.predict(model, y, engine=hp.SMC(512))
    assert run.log_evidence == pytest.approx(logsumexp(logs, b=1 / 20), abs=0.3)
    changes = np.ravel(run.to_arviz().posterior["change"])
    assert np.mean(changes == 1 + logs.argmax()) == pytest.approx(np.exp(logs.max() - logsumexp(logs)), abs=0.08)


def reads_the_next_latent(y):
    level = sample("level", dist.GaussianRandomWalk(1.0, len(y)))
    sample("y", dist.Normal(jnp.append(level[1:], 0), 1), obs=y)


def latent_reads_its_own_outcome(y):
    scan(lambda _, x: (None, sample("y", dist.Normal(sample("copy", dist.Normal(x, 1)), 1), obs=x)), None, y)


def smooth_path(y):
    sample("y", dist.Normal(sample("path", dist.MultivariateNormal(0, jnp.eye(len(y)) + 1)), 1), obs=y)


def weekly(y):
    effects = sample("effects", dist.Normal(jnp.zeros(len(y) // 3 + 1), 1))
    sample("y", dist.Normal(effects[jnp.arange(len(y)) // 3], 1), obs=y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (reads_the_next_latent, "looks ahead. At position 0.*or a latent from position"),
        (latent_reads_its_own_outcome, "looks ahead. At position 0"),
        (smooth_path, "'path' has a value for each round, which its MultivariateNormal"),
        (weekly, "'effects' grows with the series"),
        (
            lambda y: sample("y", dist.Normal(sample("count", dist.Poisson(3)), 1), obs=y),
            "'count' is a discrete latent",
        ),
    ],
)
def test_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        hp.predict(model, Y)
