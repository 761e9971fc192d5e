"""A user's own `Predictor`, against answers found another way."""

import dataclasses
import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import hpregret as hp
from tests.test_contract import Rate, Sticky, poisson

COUNTS = np.random.default_rng(0).poisson(3, 60)


def by_hand(y, shape=1.0):
    totals, rounds = shape + np.cumsum(y) - y, 1.0 + np.arange(len(y))
    return stats.nbinom(totals, rounds / (rounds + 1))


def test_the_rate_is_the_negative_binomial_of_its_sums():
    run, exact = hp.predict(Rate(2.0), COUNTS), by_hand(COUNTS, 2.0)
    # JAX's log of the beta function is right to about seven digits.
    np.testing.assert_allclose(run.log_scores, exact.logpmf(COUNTS), rtol=1e-6)
    np.testing.assert_allclose(run.mean, exact.mean(), rtol=1e-10)
    np.testing.assert_array_equal(run.quantiles(0.9), exact.ppf(0.9))
    assert (repr(run.family), run.health.engine) == ("Rate(shape=2.0)", "Exact")


def test_ragged_groups_in_any_order_each_have_their_own_state():
    rng = np.random.default_rng(1)
    groups = rng.permutation(np.repeat(np.arange(70), [3000, 400, *rng.integers(1, 9, 68)]))
    y = rng.poisson(1 + groups % 5)
    scores = hp.predict(Rate(), y, groups=groups).log_scores
    for group in range(70):
        own = y[groups == group]
        np.testing.assert_allclose(scores[groups == group], by_hand(own).logpmf(own), rtol=2e-6)


def test_paths_learn_from_their_own_draws():
    totals = hp.predict(Rate(), COUNTS[:3]).ahead(10, draws=20_000).paths.sum(axis=1)
    exact = stats.nbinom(1 + COUNTS[:3].sum(), 4 / 14)
    assert (totals.mean(), totals.var()) == pytest.approx((exact.mean(), exact.var()), rel=0.05)


def test_a_short_look_ahead_of_symbols_is_exact():
    y = [0, 1, 1, 0, 1]
    chances = {
        tail: np.exp(hp.predict(Sticky(), [*y, *tail]).log_scores[-3:].sum())
        for tail in itertools.product((0, 1), repeat=3)
    }
    exact = [sum(chance for tail, chance in chances.items() if tail[step]) for step in range(3)]
    np.testing.assert_allclose(hp.predict(Sticky(), y).ahead(3).probabilities[:, 1], exact)


@dataclass(frozen=True)
class Level(hp.Predictor):
    """A Kalman filter, which must know that time has passed."""

    def init(self):
        return 0, 1

    def forecast(self, state, covariates):
        return dist.Normal(state[0] + covariates["x"], jnp.sqrt(state[1] + 1))

    def update(self, state, covariates, outcome):
        gain = state[1] / (state[1] + 1)
        return self.skip((state[0] + gain * (outcome - covariates["x"] - state[0]), gain), covariates)

    def skip(self, state, covariates):
        return state[0], state[1] + 0.5


def test_covariates_gaps_in_the_dates_and_a_state_that_begins_as_whole_numbers():
    times, rng = np.array([0, 1, 4, 5, 6, 9]), np.random.default_rng(2)
    table = pd.DataFrame({"y": rng.normal(size=6), "x": rng.normal(size=6), "day": pd.to_datetime(times, unit="D")})
    run = hp.predict(Level(), table, column="y", covariates=["x"])
    joint = stats.multivariate_normal(table["x"], 1 + 0.5 * np.minimum.outer(times, times) + np.eye(6))
    assert run.log_evidence == pytest.approx(joint.logpdf(table["y"]))
    ahead = run.ahead(2, covariates={"x": [0.0, 10.0]}, draws=4000)
    assert np.diff(ahead.mean) == pytest.approx(10, abs=0.05)


def test_vectors_and_labels():
    class Mean(hp.Predictor):
        def init(self):
            return jnp.zeros(2), 1

        def forecast(self, state, covariates):
            return dist.MultivariateNormal(state[0] / state[1], jnp.eye(2))

        def update(self, state, covariates, outcome):
            return state[0] + outcome, state[1] + 1

    y = np.array([[2.0, 4], [1, 2], [0, 0]])
    run = hp.predict(Mean(), y)
    np.testing.assert_allclose(run.mean, [[0, 0], [1, 2], [1, 2]])
    assert run.ahead(4).paths.shape == (1000, 4, 2)
    with pytest.raises(ValueError, match="position 1 is partly missing"):
        hp.predict(Mean(), [[1, 1], [1, None]])
    labelled = type("Labelled", (Sticky,), {"states": ["dry", "wet"]})
    assert hp.predict(labelled(), ["wet"] * 4).next.action == "wet"


def test_it_mixes_with_a_model_and_is_compared_with_one():
    engine, family = hp.SMC(particles=64), hp.Family(poisson, memory=0)
    mixed, own = hp.predict(hp.Mixture([Rate(), family]), COUNTS, engine=engine), hp.predict(Rate(), COUNTS)
    other = hp.predict(family, COUNTS, engine=engine)
    assert mixed.log_evidence == pytest.approx(np.logaddexp(own.log_evidence, other.log_evidence) - np.log(2), abs=0.5)
    assert set(hp.compare({"rate": own, "model": other}).index) == {"rate", "model"}


def test_as_the_learner_of_a_study_it_is_the_chain_that_it_spells_out():
    chain = hp.Markov(2, concentration=1, start=[0])
    ours, theirs = (hp.simulate(family, 50, 20, truth=chain) for family in (Sticky(), chain))
    np.testing.assert_allclose(ours["kl"], theirs["kl"], rtol=1e-9)
    law = hp.Family(poisson).at(rate=3.0)
    study, replay = hp.simulate(Rate(), 30, 3, truth=law), hp.replay(Rate(), 2, 30, truth=law)
    y = replay.learner.outcomes
    exact = (stats.poisson(3).logpmf(y) - by_hand(y).logpmf(y)).sum()
    assert study["log_ratio"][2, -1] == pytest.approx(exact)


def test_a_dataclass_loads_by_itself_and_any_other_must_be_given_again(tmp_path):
    class Scaled(Rate):
        def __init__(self, scale):
            object.__setattr__(self, "scale", scale)

        def init(self):
            return jnp.array([1.0, self.scale])

    for number, predictor in enumerate([Rate(3.0), Scaled(2.0)]):
        learner = hp.Learner(predictor)
        learner.extend(COUNTS)
        learner.save(tmp_path / str(number))
    namesake = dataclasses.make_dataclass("Rate", ["other"], bases=(hp.Predictor,), frozen=True)
    assert namesake in hp.Predictor.__subclasses__()
    assert hp.Learner.load(tmp_path / "0").forecast().mean == pytest.approx((3 + COUNTS.sum()) / 61)
    assert hp.Learner.load(tmp_path / "1", Scaled(2.0)).forecast().mean == pytest.approx((1 + COUNTS.sum()) / 62)
    with pytest.raises(ValueError, match="Give it again"):
        hp.Learner.load(tmp_path / "1")
    with pytest.raises(ValueError, match="not the model that"):
        hp.Learner.load(tmp_path / "1", Scaled(5.0))


def test_an_array_that_it_reads_from_outside_is_read_afresh_and_in_float64():
    prior = np.array([1 + 1e-10, 1.0])

    class Outside(Rate):
        def forecast(self, state, covariates):
            return dist.GammaPoisson(*(state + prior))

    assert jax.jit(lambda x: x + prior)(1.0).dtype == np.float32
    assert hp.predict(Outside(), [1]).mean[0] == pytest.approx(1 + 5e-11, abs=1e-14)
    prior[0] = 7
    assert hp.predict(Outside(), [1]).mean[0] == pytest.approx(4)
    assert jax.jit(lambda x: x * prior)(1.0).dtype == np.float32


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"forecast": lambda self, state, _: state[0]}, "must return a NumPyro distribution"),
        ({"update": lambda self, state, _, y: jnp.append(state, y)}, "update must return a state like that of init"),
        (
            {"update": lambda self, state, _, y: state if y > 0 else -state},
            "jax.numpy, not with NumPy or Python's `if`",
        ),
        ({"update": lambda self, state, _, y: state - 0.3}, "position 4 is NaN, or its distribution is given values"),
        ({"forecast": lambda self, state, given: dist.Poisson(given["price"])}, "KeyError: 'price'"),
    ],
)
def test_mistakes_are_named(methods, message):
    with pytest.raises(ValueError, match=message):
        hp.predict(type("Mistaken", (Rate,), methods)(), COUNTS)


def test_the_commands_take_one_from_a_file(cli):
    with open("own.py", "w") as file:
        file.write("from tests.test_contract import Rate\nrate = Rate()\n")
    np.savetxt("counts.txt", COUNTS, "%d")
    for _ in range(2):
        report = cli("predict", "counts.txt", "--model", "own.py:rate", "--state", "state", "--json").json()
        assert report["log_evidence"] == pytest.approx(by_hand(COUNTS).logpmf(COUNTS).sum())
    assert "Rate" in cli("predict", "counts.txt", "--model", "own.py:rate", "--steps", 2).text
