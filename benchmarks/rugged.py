"""Families whose likelihood has many peaks or none that a gradient can see, for the validity benchmark."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import hpregret as hp


def frequency(y, t):
    f = numpyro.sample("f", dist.Uniform(0, 1))
    a, b = numpyro.sample("amplitudes", dist.Normal(0, 1).expand([2]).to_event(1))
    numpyro.sample("y", dist.Normal(a * jnp.sin(2 * jnp.pi * f * t) + b * jnp.cos(2 * jnp.pi * f * t), 1), obs=y)


def change_point(y, t):
    change = numpyro.sample("change", dist.Uniform(0, 200))
    before, after = numpyro.sample("means", dist.Normal(0, 2).expand([2]).to_event(1))
    numpyro.sample("y", dist.Normal(jnp.where(t < change, before, after), 1), obs=y)


def threshold_autoregression(y):
    threshold = numpyro.sample("threshold", dist.Normal(0, 1))
    levels = numpyro.sample("levels", dist.Normal(0, 1).expand([2]).to_event(1))
    slopes = numpyro.sample("slopes", dist.Uniform(-0.9, 0.9).expand([2]).to_event(1))
    below, above = (level + slope * y[:-1] for level, slope in zip(levels, slopes, strict=True))
    numpyro.sample("y", dist.Normal(jnp.where(y[:-1] < threshold, below, above), 1), obs=y[1:])


def short_pulse(y, t):
    """Counts that leap for about three rounds. Away from the pulse, the likelihood is flat in its time."""
    time = numpyro.sample("time", dist.Uniform(0, 200))
    base, leap = numpyro.sample("base", dist.Normal(1, 0.5)), numpyro.sample("leap", dist.Normal(2, 0.5))
    numpyro.sample("y", dist.Poisson(jnp.exp(base + leap * jnp.exp(-((t - time) ** 2) / 2))), obs=y)


def chaotic_map(y):
    """A logistic map seen through noise. Where it is chaotic, the truth is a needle that no search can find."""
    growth, first = numpyro.sample("growth", dist.Uniform(3.2, 4)), numpyro.sample("first", dist.Uniform(0.1, 0.9))
    path = jax.lax.scan(lambda x, _: (growth * x * (1 - x), x), first, length=len(y))[1]
    numpyro.sample("y", dist.Normal(path, 0.1), obs=y)


_STEPS = {"t": np.arange(200.0)}
# For each: the family, the horizon and the covariates.
FAMILIES = {
    "an unknown frequency": (
        hp.Family(frequency, memory=0),
        120,
        {"t": np.sort(np.random.default_rng(3).uniform(0, 3000, 120))},
    ),
    "a change point": (hp.Family(change_point, memory=0), 200, _STEPS),
    "a threshold autoregression": (hp.Family(threshold_autoregression, memory=1), 200, {}),
    "a short pulse": (hp.Family(short_pulse, memory=0), 200, _STEPS),
    "a chaotic map": (hp.Family(chaotic_map), 100, {}),
}
