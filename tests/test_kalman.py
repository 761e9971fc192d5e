"""`hp.kalman` against published figures and statsmodels."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.infer.util import log_density
from scipy import linalg
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter
from statsmodels.tsa.statespace.structural import UnobservedComponents

import hpregret as hp
from hpregret.forecasts.gaussians import inverse_of_triangle
from models import pooled_panel, structural

NILE = nile.load_pandas().data["volume"].to_numpy()
WITH_GAPS = np.where(np.isin(np.arange(100) // 20, [1, 3]), np.nan, NILE)


def level(y):
    noise, drift = sample("noise", dist.LogNormal(9, 1)), sample("drift", dist.LogNormal(7, 1))
    hp.kalman("y", y, transition=1, state_cov=drift, observation=1, noise_cov=noise, initial_mean=0, initial_cov=1e7)


@pytest.mark.parametrize(("y", "expected"), [(NILE, -641.58557846), (WITH_GAPS, -389.62697753)])
def test_the_nile_in_hpregret_and_in_plain_numpyro(y, expected):
    known = {"noise": 15099.0, "drift": 1469.1}
    assert hp.predict(hp.Family(level).at(**known), y).log_evidence == pytest.approx(expected, abs=1e-6)
    prior = dist.LogNormal(9, 1).log_prob(15099) + dist.LogNormal(7, 1).log_prob(1469.1)
    value, slope = jax.jit(jax.value_and_grad(lambda at: log_density(level, (y,), {}, at)[0]))(known)
    assert value - prior == pytest.approx(expected, abs=0.01)
    assert np.isfinite([*slope.values()]).all()


def test_a_structural_model_against_statsmodels():
    y = np.random.default_rng(0).normal(np.arange(40) / 20 + np.resize([1, 0, -1, 0], 40), 0.3)
    y[[0, 17]] = np.nan
    run = hp.predict(hp.Family(structural.model).at(noise=0.3, drifts=[0.1, 0.02, 0.05]), y)
    peer = UnobservedComponents(y, "local linear trend", seasonal=4, loglikelihood_burn=0)
    peer.ssm.initialize_known(np.zeros(5), np.diag([4, 0.01, 1, 1, 1]))
    found = peer.filter(np.array([0.3, 0.1, 0.02, 0.05]) ** 2)
    np.testing.assert_allclose(np.nan_to_num(run.log_scores), found.llf_obs, atol=1e-9)
    np.testing.assert_allclose(run.latents["y_state"], found.filtered_state.T, atol=1e-9)


@pytest.mark.parametrize(("size", "width"), [(3, 2), (7, 7)])
def test_vectors_with_parts_missing_and_matrices_by_round_against_statsmodels(size, width):
    rng = np.random.default_rng(0)
    move, look, y = rng.normal(size=(size, size)) / 3, rng.normal(size=(12, width, size)), rng.normal(size=(12, width))
    y[3], y[5, 0], y[6, 1] = np.nan, np.nan, np.nan
    noise = np.eye(width) + 0.5

    def model(y, look):
        identity = jax.numpy.eye(size)
        own = {"transition": jax.numpy.array(move.tolist()), "noise_cov": jax.numpy.eye(width) + 0.5}
        hp.kalman("y", y, state_cov=0.3, observation=look, initial_mean=identity[0], initial_cov=2, **own)

    run = hp.predict(model, y, covariates={"look": look})
    peer = KalmanFilter(
        width, size, transition=move, selection=np.eye(size), state_cov=0.3 * np.eye(size), obs_cov=noise
    )
    peer.bind(y)
    peer["design"] = look.transpose(1, 2, 0)
    peer.initialize_known(np.eye(size)[0], 2 * np.eye(size))
    found = peer.filter()
    np.testing.assert_allclose(np.nan_to_num(run.log_scores), found.llf_obs, atol=1e-9)
    np.testing.assert_allclose(run.mean, found.forecasts.T, atol=1e-9)
    np.testing.assert_allclose(run.latents["y_state"], found.filtered_state.T, atol=1e-9)


def test_a_panel_with_gaps_is_learned_and_certified():
    rng, groups = np.random.default_rng(0), np.arange(120) % 6
    y = np.where(rng.random(120) < 0.1, np.nan, rng.normal(rng.normal(1, 1, 6)[groups], 0.5))
    run = hp.predict(pooled_panel.model, y, groups=groups, engine=hp.SMC(256))
    truth = hp.predict(hp.Family(pooled_panel.model).at(centre=1, spread=1, drift=1e-3, noise=0.5), y, groups=groups)
    certificate = hp.certify(run)
    assert (certificate.reason, certificate.rounds) == (None, run.scored.sum())
    assert truth.log_evidence - run.log_evidence <= certificate.bound * certificate.rounds < 12
    assert run.forecast(group=2).mean == pytest.approx(np.nanmean(y[2::6]), abs=0.2)


def test_a_matrix_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"state_cov as a matrix of shape \(2, 2\).*jnp.diag"):
        hp.kalman("y", NILE, transition=np.eye(2), state_cov=np.ones(2), observation=[1, 0], noise_cov=1, initial_cov=1)


@pytest.mark.parametrize("size", [2, 3, 8, 53])
def test_a_triangle_is_inverted_as_scipy_inverts_it(size):
    rng = np.random.default_rng(size)
    # Strongly correlated, and on scales far apart.
    draws = (rng.normal(size=(200, 1)) + 1e-4 * rng.normal(size=(200, size))) * np.logspace(-6, 6, size)
    root = np.linalg.cholesky(np.cov(draws.T))
    with jax.enable_x64(True):
        inverse = np.asarray(inverse_of_triangle(jnp.asarray(root)))
    np.testing.assert_allclose(draws @ inverse.T, linalg.solve_triangular(root, draws.T, lower=True).T, atol=1e-8)
