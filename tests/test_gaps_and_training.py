"""Gaps and groups in models that declare no memory, and priors that are set from the first rounds."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from scipy import stats
from scipy.special import logsumexp

import hpregret as hp
from hpregret.sequences.series import SeriesIndex
from models import garch
from tests import oracles

Y = oracles.autoregression(40)


def autoregression(y):
    sample("y", dist.Normal(sample("weight", dist.Uniform(-1, 1)) * y[:-1], 1), obs=y[1:])


def exact_scores(y, weight):
    """Over a gap of k rounds, the forecast is that of k + 1 steps."""
    times = np.flatnonzero(~np.isnan(y))
    steps, weight = np.diff(times), np.asarray(weight)[..., None]
    spreads = np.sqrt((1 - weight ** (2 * steps)) / (1 - weight**2))
    return stats.norm(weight**steps * y[times[:-1]], spreads).logpdf(y[times[1:]])


def test_a_missing_outcome_is_integrated_out():
    y = np.where(np.isin(np.arange(40), [0, 12, 13, 30]), np.nan, Y)
    law = hp.predict(hp.Family(autoregression).at(weight=0.8), y)
    np.testing.assert_allclose(law.log_scores[law.scored], exact_scores(y, 0.8), atol=0.1)

    run = hp.predict(autoregression, y, engine=hp.SMC(256))
    weights = np.linspace(-1, 1, 401)[1::2]
    assert run.log_evidence == pytest.approx(logsumexp(exact_scores(y, weights).sum(axis=1), b=1 / 200), abs=0.4)
    np.testing.assert_array_equal(
        hp.predict(autoregression, [*y[:9], None, *y[10:]], engine=hp.SMC(256)).mean[:10], run.mean[:10]
    )
    assert "memory=k" in hp.certify(run).reason
    assert hp.certify(run, until=12).reason is None


def test_a_long_series_after_a_gap():
    y = np.append([0.5, np.nan], oracles.autoregression(300))
    run = hp.predict(autoregression, y, engine=hp.SMC(16))
    assert run.scored[2:].all()


def test_an_engine_that_cannot_take_a_gap_refuses_it_and_carries_on():
    learner = hp.Learner(autoregression, engine=hp.StreamingVB("sva"))
    learner.extend(Y[:3])
    with pytest.raises(ValueError, match=r"outcomes that are missing.*hp.SMC\(\)"):
        learner.update(None)
    learner.update(Y[3])
    assert len(learner) == 4


def test_each_group_has_its_own_state():
    groups = np.random.default_rng(0).integers(3, size=40)
    for law in (
        hp.Family(garch.model).at(usual_variance=1, shares=[0.1, 0.3, 0.6]),
        hp.Family(autoregression).at(weight=0.8),
    ):
        run = hp.predict(law, Y, groups=groups)
        for group in range(3):
            alone = hp.predict(law, Y[groups == group])
            np.testing.assert_allclose(run.log_scores[groups == group], alone.log_scores)
        np.testing.assert_allclose(run.forecast(group=2).quantiles(), alone.next.quantiles())


def test_a_covariate_that_later_rounds_depend_on_may_not_be_missing():
    y, x = [1.0, None, 2.0], {"x": [1, np.nan, 1]}
    run = hp.predict(lambda y, x: sample("y", dist.Normal(x, 1), obs=y), y, covariates=x)
    np.testing.assert_array_equal(run.mean, [1, np.nan, 1])
    with pytest.raises(ValueError, match="covariate is missing at position 1"):
        hp.predict(lambda y, x: sample("y", dist.Normal(jnp.cumsum(x), 1), obs=y), y, covariates=x)


def centred(y):
    sample("y", dist.Normal(sample("mean", dist.Normal(y.mean(), y.std())), 1), obs=y)


def test_training_rounds_set_the_prior_and_are_learned_from(tmp_path):
    family, engine = hp.Family(centred, training=5), hp.StreamingVB()
    precisions = 1 / Y[:5].var() + np.arange(5, 40)
    means = (Y[:5].mean() / Y[:5].var() + np.cumsum(Y)[4:-1]) / precisions
    run = hp.predict(family, Y, engine=engine)
    assert not run.scored[:5].any()
    np.testing.assert_allclose(run.mean[5:], means, atol=1e-4)
    assert hp.certify(run).rounds == 35

    learner = hp.Learner(family, engine=hp.SMC(256))
    for part in (Y[:3], Y[3:7], Y[7:]):
        learner.extend(part)
        learner.save(tmp_path / "learner")
        learner = hp.Learner.load(tmp_path / "learner", family)
    np.testing.assert_allclose(learner.run().mean[5:], means, atol=0.08)

    with pytest.raises(ValueError, match=r"prior of 'mean' depends on the data.*training=k"):
        hp.predict(centred, Y)
    with pytest.raises(ValueError, match="not all the same"):
        hp.predict(family, np.ones(9))
    with pytest.raises(ValueError, match="position 2 is missing, and the priors"):
        hp.predict(family, [1, 2, None, 4, 5, 6])


def test_only_the_training_rounds_may_be_read_ahead():
    def model(y):
        sample("y", dist.Normal(y[:8].mean(), 1), obs=y)

    np.testing.assert_allclose(hp.predict(hp.Family(model, training=8), Y).mean[8:], Y[:8].mean())
    with pytest.raises(ValueError, match="looks ahead"):
        hp.predict(hp.Family(model, training=7), Y)
    with pytest.raises(ValueError, match="only the first group"):
        hp.predict(hp.Family(model, training=8), Y, groups=np.arange(40) // 20)


@pytest.mark.thorough
def test_a_seasonal_trend_as_numpyros_sgt_example_shapes_it():
    def model(y, seasonality, future=0):
        gain = sample("gain", dist.Beta(1, 2))
        noise = sample("noise", dist.HalfCauchy(jnp.max(y) / 150))
        first = sample("first", dist.Cauchy(0, y[:seasonality] * 0.3))
        rounds = y.shape[0]

        def transition(carry, t):
            level, season, total = carry
            expected = level + season[0]
            latest = jnp.where(t >= rounds, expected, y[t])
            total += y[t] - jnp.where(t >= seasonality, y[t - seasonality], 0)
            level += gain * (jnp.where(t >= seasonality, total / seasonality, latest - season[0]) - level)
            return (level, jnp.roll(season, -1), total), sample("y", dist.Normal(expected, noise))

        with handlers.condition(data={"y": y[1:]}):
            scan(transition, (y[0], jnp.roll(first, -1), y[0]), jnp.arange(1, rounds + future))

    y, first = 10 + Y, np.array([1, 0, -1])
    family = hp.Family(model, args={"seasonality": 3}, training=6)
    law, levels = family.at(gain=0.5, noise=1, first=first), [y[0]]
    for t in range(1, 39):
        levels.append((levels[-1] + (y[t - 2 : t + 1].mean() if t >= 3 else y[t] - first[t])) / 2)
    expected = levels + first[np.arange(1, 40) % 3]
    np.testing.assert_allclose(hp.predict(law, y).mean[6:], expected[5:])
    # A gap's outcome is drawn about its own mean, and moves the next forecast by a sixth of the difference.
    run = hp.predict(law, [*y[:20], None, *y[21:]])
    assert run.mean[21] == pytest.approx(expected[20] + (expected[19] - y[20]) / 6, abs=0.02)
    assert not run.forecaster.target.process(1).filter.sliding.is_whole


def test_threads_do_not_depend_on_how_the_rounds_are_cut():
    rng = np.random.default_rng(0)
    groups, seen = rng.integers(3, size=60).repeat(2), rng.random(120) > 0.2
    whole, single = SeriesIndex(skip=2), SeriesIndex(skip=2)
    columns = whole.follow(groups, seen, 0, keep=True)
    for row in range(120):
        for keep in (False, True):
            own = single.follow(groups[row : row + 1], seen[row : row + 1], row, keep)
            assert {name: x[0] for name, x in own.items()} == {name: x[row] for name, x in columns.items()}
    assert whole.extent == single.extent
    for series in range(whole.extent.series_count):
        rows = np.flatnonzero(columns["series"] == series)
        np.testing.assert_array_equal(columns["time_index"][rows], np.arange(len(rows)))
        np.testing.assert_array_equal(columns["previous"][rows[1:]], rows[:-1])
        assert seen[rows[:-1][:2]].all()


def test_training_does_not_excuse_a_prior_that_reads_the_latents():
    def leaking(y):
        level = numpyro.sample("level", dist.GaussianRandomWalk(1.0, len(y)))
        offset = numpyro.sample("offset", dist.Normal(level[-1], 1))
        numpyro.sample("y", dist.Normal(level + offset, 1), obs=y)

    with pytest.raises(ValueError, match="'offset' depends on a latent"):
        hp.predict(hp.Family(leaking, training=3), np.arange(10.0))
