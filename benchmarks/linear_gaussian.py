"""Regressions with known scales, with or without a latent for each round. Their evidence is a dense Gaussian's."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan
from scipy import stats

import hpregret as hp


@dataclass(frozen=True)
class Regression:
    """y = x·β + level + noise. The level starts at 0, keeps `persistence` of itself, and takes steps of size `drift`.

    `latent` says how the model writes the level: "cumsum", "walk", "scan", or None for no level.
    """

    regressors: int
    latent: str | None = None
    rounds: int = 100
    drift: float = 0.0
    persistence: float = 1.0
    noise: float = 1.0
    prior: float = 1.0
    # Between any two regressors.
    correlation: float = 0.0

    @property
    def label(self) -> str:
        level = f", {self.latent} with steps of {self.drift:g}" if self.latent else ""
        return f"{self.regressors} regressors{level}, noise {self.noise:g}, prior {self.prior:g}"

    @property
    def causes(self) -> set[str]:
        """The faults that this model is built to have. Its posterior is Gaussian, so modes are never one."""
        is_present = {
            "collapse": self.latent is not None and self.regressors >= 10,
            "few paths": self.drift >= 5 * self.noise,
            # The prior's forecast is ten times as wide as the noise.
            "few particles": self.prior * np.sqrt(self.regressors) >= 10 * self.noise,
        }
        return {cause for cause, is_so in is_present.items() if is_so}

    def _coefficients(self):
        return numpyro.sample("beta", dist.Normal(0, self.prior).expand([self.regressors]).to_event(1))

    def model(self, y, x):
        mean = x @ self._coefficients()

        def step(level, row):
            level = numpyro.sample("level", dist.Normal(self.persistence * level, self.drift))
            numpyro.sample("y", dist.Normal(level + row[0], self.noise), obs=row[1])
            return level, None

        if self.latent == "scan":
            scan(step, 0.0, (mean, y))
            return
        if self.latent == "cumsum":
            with numpyro.plate("time", len(y)):
                mean += jnp.cumsum(numpyro.sample("innovations", dist.Normal(0, self.drift)))
        elif self.latent == "walk":
            mean += numpyro.sample("level", dist.GaussianRandomWalk(self.drift, len(y)))
        numpyro.sample("y", dist.Normal(mean, self.noise), obs=y)

    def by_kalman(self, y, x):
        """The same model, with the level integrated out. The state's second number stays at 1, to carry x·β."""
        steps = jnp.diag(jnp.array([self.drift**2, 0.0]))
        hp.kalman(
            "y",
            y,
            transition=jnp.diag(jnp.array([self.persistence, 1.0])),
            state_cov=steps,
            observation=jnp.stack([jnp.ones(len(y)), x @ self._coefficients()], axis=-1)[:, None],
            noise_cov=self.noise**2,
            initial_mean=jnp.array([0.0, 1.0]),
            initial_cov=steps,
        )

    def _covariance(self, x: np.ndarray) -> np.ndarray:
        lags = np.subtract.outer(*[np.arange(len(x))] * 2)
        level = self.drift * np.tril(self.persistence ** abs(lags))
        return self.prior**2 * x @ x.T + level @ level.T + self.noise**2 * np.eye(len(x))

    def data(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Outcomes drawn from the model itself, and their regressors."""
        rng = np.random.default_rng([seed, self.regressors])
        own, shared = rng.normal(size=(self.rounds, self.regressors)), rng.normal(size=(self.rounds, 1))
        x = np.sqrt(1 - self.correlation) * own + np.sqrt(self.correlation) * shared
        return np.linalg.cholesky(self._covariance(x)) @ rng.normal(size=self.rounds), x

    def log_scores(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The exact mixture's, in each round. They sum to the log evidence."""
        factor = np.linalg.cholesky(self._covariance(x))
        return stats.norm.logpdf(np.linalg.solve(factor, y)) - np.log(np.diag(factor))
