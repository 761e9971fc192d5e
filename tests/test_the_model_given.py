"""The model that runs is the one given, with parameters and indexes that it allows."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

import hpregret as hp
from hpregret.core.forecaster import Advanced
from hpregret.engines import Engine, Forecaster
from hpregret.forecasts import Table

SMALL = hp.SMC(256)
Y = np.random.default_rng(0).normal(size=20)


def normal_about(centre, **options):
    return hp.Family(
        lambda y, **inputs: numpyro.sample("y", dist.Normal(centre(y, **inputs), 1), obs=y), **options
    ).at()


def test_large_constants_and_callbacks_tell_models_apart():
    def seasonal(y, profile):
        numpyro.sample("y", dist.Normal(jnp.asarray(profile)[jnp.arange(len(y)) % 365], 1), obs=y)

    def calling(value):
        shape = jax.ShapeDtypeStruct((), jnp.float32)
        return normal_about(lambda y: jax.pure_callback(lambda: np.float32(value), shape))

    for value in (0.0, 5.0):
        assert hp.predict(hp.Family(seasonal, args={"profile": np.full(365, value)}).at(), Y).next.mean == value
        assert hp.predict(calling(value), Y).next.mean == value


def test_models_that_differ_only_far_into_a_live_stream():
    for late in (0.0, 5.0):
        learner = hp.Learner(normal_about(lambda y, late=late: np.where(np.arange(len(y)) < 200, 0.0, late)))
        learner.extend(np.zeros(210))
        assert learner.forecast().mean == late


def test_a_model_that_changes_under_a_run_is_not_used():
    centre = np.zeros(400)

    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("shift", dist.Normal(0, 1)) + centre[: len(y)], 1), obs=y)

    run = hp.predict(model, Y, engine=SMALL)
    centre[:] = 5
    with pytest.raises(ValueError, match="has changed since"):
        hp.certify(run)


def test_parameters_outside_their_constraints_are_refused():
    def sales(y, closed):
        rate = numpyro.sample("base", dist.Gamma(20, 1)) + numpyro.sample("b", dist.Normal(0, 30)) * closed
        numpyro.sample("y", dist.Poisson(rate), obs=y)

    def weights(y):
        numpyro.sample("y", dist.Categorical(probs=numpyro.sample("p", dist.Beta(1, 1).expand([3]).to_event(1))), obs=y)

    def coin(y):
        numpyro.sample("y", dist.Bernoulli(numpyro.sample("p", dist.Normal(0.5, 1))), obs=y)

    def prior(y):
        chance = numpyro.sample("p", dist.Beta(numpyro.sample("a", dist.Normal(1, 1)), 1))
        numpyro.sample("y", dist.Bernoulli(chance), obs=y)

    closed = np.arange(70) % 7 == 6
    for model, y, covariates, cause in [
        (sales, np.where(closed, 0, 20), {"closed": closed}, "Poisson's rate must"),
        (weights, [0, 1, 2], None, "probs must sum to 1"),
        (coin, [0, 1, 1], None, "probs must lie between"),
        (prior, [0, 1, 1], None, "The prior of 'p'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            hp.predict(model, y, engine=SMALL, covariates=covariates)


def test_a_small_share_outside_the_constraints_is_dropped():
    def sales(y, closed):
        numpyro.sample("y", dist.Poisson(25 + numpyro.sample("b", dist.Normal(0, 10)) * closed), obs=y)

    closed = np.arange(70) % 7 == 6
    run = hp.predict(sales, np.where(closed, 0, 25), covariates={"closed": closed})
    assert (run.log_scores <= 0).all()
    assert 0 <= run.mean[-1] < 0.5


def test_a_limit_of_a_constraint_is_allowed():
    law = hp.Family(lambda y, is_open: numpyro.sample("y", dist.Poisson(3.0 * is_open), obs=y)).at()
    run = hp.predict(law, [0, 2], covariates={"is_open": [0, 1]})
    np.testing.assert_allclose(run.log_scores, [0, stats.poisson(3).logpmf(2)])
    assert run.quantiles()[0].tolist() == [0, 0, 0]


def under_scan(y, store):
    scan(
        lambda _, row: (None, numpyro.sample("y", dist.Normal(jnp.arange(50.0)[row[1]]), obs=row[0])), None, (y, store)
    )


@pytest.mark.parametrize(
    "law",
    [
        normal_about(lambda y, store: jnp.arange(50.0)[store], memory=0),
        normal_about(lambda y, store: jnp.arange(50.0)[jnp.take(jnp.arange(50), store)]),
        normal_about(lambda y, store: jax.vmap(lambda one: jnp.arange(50.0)[one])(store.astype(int))),
        hp.Family(under_scan).at(),
    ],
)
def test_an_index_outside_its_table_is_refused(law):
    run = hp.predict(law, Y[:4], covariates={"store": [0, 49, 3, 7]})
    assert run.mean.tolist() == [0, 49, 3, 7]
    for wrong in (777, -1):
        with pytest.raises(ValueError, match=f"position 2 .* store is {wrong}"):
            hp.predict(law, Y[:4], covariates={"store": [0, 49, wrong, 7]})
    with pytest.raises(ValueError, match=r"position 4 .* store is 50"):
        run.forecast(covariates={"store": 50})
    assert run.forecast(covariates={"store": 8}).mean == 8


def test_a_read_that_the_model_masks_or_means_is_allowed():
    table = jnp.arange(3.0)

    def centre(y, change):
        t = jnp.arange(len(y))
        return (t < 3) * table[t] + table.at[t].get(mode="clip") + table[change + 1] + table[t % 3 - 1]

    assert hp.predict(normal_about(centre), Y[:4], covariates={"change": [0, -1, 1, 0]}).mean.tolist() == [3, 2, 7, 5]
    with pytest.raises(ValueError, match="position 3 the model reads outside"):
        hp.predict(normal_about(lambda y: table[jnp.arange(len(y))]), Y[:4])


@pytest.mark.parametrize("engine", [hp.SMC(), hp.StreamingVB()])
def test_a_scaled_prior_is_drawn_as_it_is_targeted(engine):
    def model(y):
        with numpyro.handlers.scale(scale=4.0):
            mean = numpyro.sample("mean", dist.Normal(0, 2))
        numpyro.sample("y", dist.Normal(mean, 1), obs=y)

    run = hp.predict(model, [2.0], engine=engine)
    assert run.log_scores[0] == pytest.approx(stats.norm(0, np.sqrt(2)).logpdf(2), abs=0.1)
    assert run.next.mean == pytest.approx(1, abs=0.08)


def test_a_covariate_that_is_the_outcome_is_refused():
    law = normal_about(lambda y, x: x.reshape(len(y), -1)[:, 0])
    for x in (Y, Y.astype(np.float32), np.column_stack([Y**2, Y]), np.append(Y[1:], 0)):
        with pytest.raises(ValueError, match=r"looks ahead\. Covariate 'x'"):
            hp.predict(law, Y, covariates={"x": x})
    assert hp.predict(law, Y, covariates={"x": np.append(0, Y[:-1])}).mean[1] == Y[0]


def test_only_an_exact_forecaster_gets_the_redundancy_envelope():
    class Guesser(Forecaster):
        block, peek, posterior, saved, restore = 64, None, None, None, None

        def job(self, rounds, futures=None):
            yield from ()
            return Advanced(Table(hp.Markov(2).space, np.tile([0.9, 0.1], (len(rounds), 1))))

    @dataclass(frozen=True, repr=False)
    class Guessing(Engine):
        def start(self, source, seed, horizon):
            return Guesser()

    study = hp.simulate(hp.Markov(2), 10, 2, engine=Guessing())
    assert (study.attrs["engine"], "tail_redundancy" in study["bound"]) == ("Guessing()", False)
    assert hp.predict(hp.Markov(2), [0], engine=Guessing()).health.engine == "Guesser"
    assert "tail_redundancy" in hp.simulate(hp.ContextTree(2, 1), 10, 2)["bound"]


@pytest.mark.parametrize(("memory", "engine"), [(None, SMALL), (1, hp.StreamingVB())])
def test_the_posterior_has_deterministic_sites_and_the_log_likelihood(memory, engine):
    @numpyro.handlers.reparam(config={"slope": LocScaleReparam(0)})
    def model(y):
        means = numpyro.deterministic("means", numpyro.sample("slope", dist.Normal(0.2, 0.5)) * y[:-1])
        numpyro.sample("y", dist.Normal(means, 1), obs=y[1:])

    data = hp.predict(hp.Family(lambda y: model(y), memory=memory), Y, engine=engine).to_arviz()
    slope = data.posterior["slope"].values
    np.testing.assert_allclose(slope, 0.2 + 0.5 * data.posterior["slope_decentered"])
    np.testing.assert_allclose(data.posterior["means"][..., -19:], slope[..., None] * Y[:-1])
    np.testing.assert_allclose(data.log_likelihood["y"], stats.norm(slope[..., None] * Y[:-1]).logpdf(Y[1:]))


def test_a_priors_own_indexes_and_a_gibbs_prior_are_checked_too():
    def pooled(y, regions):
        centres = numpyro.sample("centres", dist.Normal(0, 1).expand([2]).to_event(1))
        numpyro.sample("y", dist.Normal(numpyro.sample("own", dist.Normal(centres[regions], 1)).sum(), 1), obs=y)

    def prior():
        numpyro.sample("mean", dist.Normal(0, numpyro.sample("scale", dist.Normal(1, 1))))

    with pytest.raises(ValueError, match="reads outside"):
        hp.predict(hp.Family(pooled, args={"regions": jnp.array([1, 2])}), Y, engine=SMALL)
    with pytest.raises(ValueError, match="The prior of 'mean'"):
        hp.gibbs(prior, lambda at, row: (row - at["mean"]) ** 2, Y, 1)
