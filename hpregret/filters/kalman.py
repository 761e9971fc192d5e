"""Linear Gaussian states inside a NumPyro model, filtered out exactly (Kalman 1960)."""

import jax.numpy as jnp
import numpyro
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float
from numpyro.distributions import Distribution

from hpregret.checks import ModelError
from hpregret.forecasts import gaussians
from hpregret.forecasts.gaussians import product

# In the observed site's `infer`: the name of the state that it filters out by itself.
FILTERED_STATE = "hpregret_filtered_state"

_Three = tuple[Array, Array, Array]


def kalman(
    name: str,
    y: ArrayLike,
    *,
    transition: ArrayLike = 1.0,
    state_cov: ArrayLike,
    observation: ArrayLike = 1.0,
    noise_cov: ArrayLike,
    initial_mean: ArrayLike = 0.0,
    initial_cov: ArrayLike,
) -> Array:
    """Observe a series of a linear Gaussian state, in place of the model's observed site. Returns the filtered states.

    The state begins as x₁ ~ N(initial_mean, initial_cov), moves by xₜ = transition·xₜ₋₁ + N(0, state_cov), and is
    seen as yₜ = observation·xₜ + N(0, noise_cov). A scalar stands for that multiple of the identity. The four matrices
    of a round may have a leading axis of rounds, whose row t leads to xₜ. The model stays an ordinary NumPyro model.
    Its filtered states are also the deterministic site `name + "_state"`.

    Args:
        name: The name of the observed site.
        y: The series, of shape (T,) or (T, K). A NaN is missing, and is stepped over.
        transition: (N, N), for a state of N numbers.
        state_cov: (N, N).
        observation: (K, N). For a series of scalars, (N,) will do.
        noise_cov: (K, K).
        initial_mean: (N,).
        initial_cov: (N, N).

    >>> import hpregret as hp
    >>> level = lambda y: hp.kalman("y", y, state_cov=1, noise_cov=1, initial_cov=1)
    >>> hp.predict(level, [2.0, None, 1.0]).latents["y_state"]
    array([1., 1., 1.])
    """
    y = jnp.asarray(y, float)
    if y.ndim not in (1, 2):
        raise ModelError(f"kalman takes a series of shape (T,) or (T, K), not {y.shape}.")
    rows, mean = y.reshape(len(y), -1), jnp.asarray(initial_mean, float)
    squares = [jnp.shape(x)[-1] for x in (transition, state_cov, initial_cov) if jnp.ndim(x) >= 2]
    size, width = (*mean.shape, *squares, 1)[0], rows.shape[1]
    if mean.ndim > 1:
        raise ModelError(f"kalman takes an initial_mean of shape (N,), not {mean.shape}.")
    matrices = (
        _matrices("transition", transition, len(y), size, size),
        _matrices("state_cov", state_cov, len(y), size, size),
        _matrices("observation", observation, len(y), width, size),
        _matrices("noise_cov", noise_cov, len(y), width, width),
    )
    first = (
        jnp.broadcast_to(mean, size)[:, None],
        _matrices("initial_cov", initial_cov, 1, size, size).reshape(size, size),
    )
    means, covariances, states = _filtered(rows, matrices, *first)
    if y.ndim == 1:
        law: Distribution = gaussians.NormalWithGaps(means[:, 0], jnp.sqrt(covariances[:, 0, 0]))
    else:
        law = gaussians.MultivariateNormalWithGaps(means, scale_tril=gaussians.cholesky(covariances))
    states = numpyro.deterministic(f"{name}_state", states if mean.ndim or squares else states[:, 0])
    numpyro.sample(name, law, obs=y, infer={FILTERED_STATE: f"{name}_state"})
    return states


def _matrices(name: str, values: ArrayLike, rounds: int, height: int, width: int) -> Array:
    """Of shape (height, width), or with a leading axis of rounds."""
    array = jnp.asarray(values, float)
    if array.shape in [(height, width), (rounds, height, width)]:
        return array
    if height != width and 1 in (height, width) and array.shape in [(height * width,), (rounds, height * width)]:
        return array.reshape(*array.shape[:-1], height, width)
    if array.shape in [(), (rounds,)] and width in (height, 1):
        return array[..., None, None] * (jnp.eye(height) if width == height else jnp.ones((height, 1)))
    raise ModelError(
        f"kalman takes {name} as a matrix of shape {(height, width)}{', or as a scalar' * (width in (height, 1))}, "
        f"with or without a leading axis of rounds, and not as an array of shape {array.shape}. For a diagonal, use "
        "jnp.diag."
    )


def _filtered(
    rows: Float[Array, "time k"],
    matrices: tuple[Array, ...],
    mean: Float[Array, "n 1"],
    covariance: Float[Array, "n n"],
) -> _Three:
    """Each outcome's mean and covariance given the earlier ones, and the state's mean given that outcome too."""

    def step(last: _Three, inputs: tuple[Array, list[Array | None]]) -> tuple[_Three, _Three]:
        (mean, covariance, is_first), (row, own) = last, inputs
        move, move_cov, look, noise_cov = (m if x is None else x for m, x in zip(matrices, own, strict=True))
        mean = jnp.where(is_first, mean, product(move, mean))
        covariance = jnp.where(is_first, covariance, product(product(move, covariance), move.T) + move_cov)
        expected, shared = product(look, mean), product(look, covariance)
        spread, seen = product(shared, look.T) + noise_cov, ~jnp.isnan(row)[:, None]

        root = gaussians.root_of_seen(spread, seen[:, 0])
        gain = gaussians.whitened(root, jnp.where(seen, shared, 0))
        surprise = gaussians.whitened(root, jnp.where(seen, jnp.nan_to_num(row)[:, None] - expected, 0))
        mean, covariance = mean + product(gain.T, surprise), covariance - product(gain.T, gain)
        return (mean, (covariance + covariance.T) / 2, jnp.array(False)), (expected[:, 0], spread, mean[:, 0])

    by_round = [matrix if matrix.ndim == 3 else None for matrix in matrices]
    return lax.scan(step, (mean, covariance, jnp.array(True)), (rows, by_round))[1]
