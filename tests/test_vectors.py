"""Vector outcomes, against SciPy."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax.experimental.ode import odeint
from numpyro import sample
from numpyro.contrib.control_flow import scan
from scipy import integrate, stats

import hpregret as hp
from models import vector_autoregression

COV = np.array([[1, 0.6], [0.6, 2]])
Y = np.random.default_rng(0).multivariate_normal([0, 1], COV, 40)
PARTS = np.array([[0.5, 2.0], [np.nan, 1.5], [np.nan, np.nan], [2.0, np.nan]])
NORMAL, STUDENT = stats.norm([0, 1], [1, 2**0.5]), stats.t(4, [0, 1], [1, 2**0.5])


def root():
    return jnp.linalg.cholesky(jnp.array(COV.tolist()))


def fixed(law):
    return lambda y: sample("y", law(), obs=y)


@pytest.mark.parametrize(
    ("law", "joint", "each"),
    [
        (
            lambda: dist.MultivariateNormal(jnp.arange(2), scale_tril=root()),
            stats.multivariate_normal([0, 1], COV),
            NORMAL,
        ),
        (lambda: dist.MultivariateStudentT(4, jnp.arange(2), root()), stats.multivariate_t([0, 1], COV, 4), STUDENT),
        (lambda: dist.Gamma(jnp.array([2, 3]), 1).to_event(1), None, stats.gamma([2, 3])),
        (
            lambda: dist.TransformedDistribution(
                dist.MultivariateNormal(0, jnp.eye(2)), dist.transforms.ExpTransform()
            ),
            None,
            stats.lognorm([1, 1]),
        ),
    ],
)
def test_whole_and_partly_missing_rows(law, joint, each):
    run = hp.predict(fixed(law), PARTS)
    alone = each.logpdf(PARTS)
    whole = alone[0].sum() if joint is None else joint.logpdf(PARTS[0])
    np.testing.assert_allclose(run.log_scores, [whole, alone[1, 1], np.nan, alone[3, 0]])
    np.testing.assert_allclose(run.mean, np.tile(each.mean(), (4, 1)), atol=1e-9)
    np.testing.assert_allclose(run.quantiles([0.1, 0.7])[0], each.ppf([[0.1], [0.7]]).T, atol=1e-6)
    np.testing.assert_allclose(run.pit, each.cdf(PARTS), atol=1e-6)


def test_a_mixture_of_vectors_and_counts_that_share_a_total():
    parts = lambda: dist.MultivariateNormal(jnp.array([[0, 1], [3, 3]]), scale_tril=root())  # noqa: E731
    run = hp.predict(fixed(lambda: dist.MixtureSameFamily(dist.Categorical(jnp.array([0.25, 0.75])), parts())), PARTS)
    assert np.exp(run.log_scores[3]) == pytest.approx([0.25, 0.75] @ stats.norm([0, 3]).pdf(2))
    np.testing.assert_allclose(run.next.mean, [2.25, 2.5])

    shares = fixed(lambda: dist.Multinomial(5, jnp.array([0.2, 0.3, 0.5])))
    run = hp.predict(shares, [[1, 1, 3], None])
    assert run.log_evidence == pytest.approx(stats.multinomial(5, [0.2, 0.3, 0.5]).logpmf([1, 1, 3]))
    np.testing.assert_allclose(run.mean[1], [1, 1.5, 2.5])
    with pytest.raises(ValueError, match=r"position 1 is partly missing.*MultinomialProbs"):
        hp.predict(shares, [[1, 1, 3], [1, None, 2]])


def second_order(y):
    """Shaped like NumPyro's var2 example: the series rides in the carry, and the site is named after the round."""
    rounds, size = y.shape
    first, second = (sample(name, dist.Normal(0, 1).expand([size, size]).to_event(2)) for name in ("first", "second"))

    def transition(carry, t):
        last, before, rest = carry
        mean = jnp.dot(first, last) + jnp.dot(second, before)
        return (sample(f"y_{t}", dist.MultivariateNormal(mean, scale_tril=root()), obs=rest[t]), last, rest), mean

    numpyro.deterministic("mu", scan(transition, (y[1], y[0], y[2:]), jnp.arange(rounds - 2))[1])


def test_a_recursive_model_integrates_out_what_is_missing():
    first, second = np.array([[0.5, 0.4], [-0.3, 0.6]]), 0.2 * np.eye(2)
    y = Y[:7].copy()
    y[3, 0], y[4] = np.nan, np.nan
    # The five rounds after the first two are jointly Gaussian.
    system = np.eye(10) - np.kron(np.eye(5, k=-1), first) - np.kron(np.eye(5, k=-2), second)
    spread = np.linalg.inv(system)
    mean = spread @ np.concatenate([first @ y[1] + second @ y[0], second @ y[1], np.zeros(6)])
    covariance, seen = spread @ np.kron(np.eye(5), COV) @ spread.T, ~np.isnan(y[2:].ravel())
    exact = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(y[2:].ravel()[seen])
    run = hp.predict(hp.Family(second_order).at(first=first, second=second), y)
    assert run.log_evidence == pytest.approx(exact, abs=0.06)


@pytest.mark.thorough
def test_an_ode_with_the_number_of_rounds_as_an_argument():
    def rates(sizes, _, speed):
        return speed * jnp.array([sizes[0] * (1 - sizes[1]), sizes[1] * (sizes[0] - 1)])

    def model(N, y=None):
        path = odeint(rates, jnp.array([2.0, 1]), jnp.arange(float(N)), sample("speed", dist.LogNormal(-1, 0.2)))
        sample("y", dist.LogNormal(jnp.log(path), jnp.array([0.1, 0.2])), obs=y)

    path = integrate.odeint(lambda z, _: 0.4 * np.array([z[0] * (1 - z[1]), z[1] * (z[0] - 1)]), [2, 1], range(9))
    run = hp.predict(hp.Family(model, length="N").at(speed=0.4), np.exp(Y[:9] / 10) * path)
    expected = stats.lognorm([0.1, 0.2], scale=path).logpdf(run.outcomes).sum(axis=1)
    np.testing.assert_allclose(run.log_scores, expected, atol=1e-4)


@pytest.mark.thorough
def test_a_table_is_learned_saved_drawn_and_exported_by_its_labels(tmp_path):
    family = hp.Family(vector_autoregression.model)
    table = pd.DataFrame(Y, pd.date_range("2020", periods=40), ["rain", "heat"])
    learner = hp.Learner(family, engine=hp.SMC(256))
    learner.extend(table[:30])
    learner.save(tmp_path / "learner")
    learner = hp.Learner.load(tmp_path / "learner", family)
    learner.extend(table[30:][["heat", "rain"]])
    run = learner.run()
    np.testing.assert_array_equal(run.outcomes, Y)
    assert np.mean(abs(run.pit[1:] - 0.5) < 0.45) == pytest.approx(0.9, abs=0.08)
    np.testing.assert_array_equal(run.to_frame()["mean(heat)"], run.mean[:, 1])
    np.testing.assert_array_equal(run.to_xarray()["outcomes"].sel(component="rain"), Y[:, 0])
    assert hp.plot.forecasts(run, component="heat").get_ylabel() == "heat"
    with pytest.raises(ValueError, match=r"shape \(3,\) at position 40"):
        learner.update([1, 2, 3])
    with pytest.raises(ValueError, match="components=K"):
        hp.Learner(vector_autoregression.model).forecast()
    with pytest.raises(ValueError, match=r"For vector outcomes the loss is Log\(\)"):
        hp.predict(vector_autoregression.model, Y, hp.losses.Squared(0, 1))


def test_distances_in_a_study_of_vectors():
    family = hp.Family(lambda y: sample("y", dist.Normal(sample("mean", dist.Normal(jnp.zeros(2), 1)), 1), obs=y))
    study = hp.simulate(family.at(mean=[1, 1]), 5, 2, truth=family.at(mean=[0, 0]), times=[5])
    np.testing.assert_allclose(study["kl"], 1, atol=0.2)
    np.testing.assert_allclose(study["tv"], 2 * stats.norm.cdf(0.5**0.5) - 1, atol=0.06)


@pytest.mark.parametrize(
    "law", [lambda y: dist.Normal(0 * y[:, :1] + 1, 2), lambda y: dist.MultivariateNormal(jnp.ones(1), 4 * jnp.eye(1))]
)
def test_a_trailing_axis_of_one_is_a_scalar(law):
    run = hp.predict(lambda y: sample("y", law(y), obs=y), Y[:5, :1])
    np.testing.assert_allclose(run.log_scores, stats.norm(1, 2).logpdf(Y[:5, 0]))
    assert run.mean.shape == (5,)
    assert hp.predict(hp.Markov(2), np.array([[0], [1]])).probabilities.shape == (2, 2)
