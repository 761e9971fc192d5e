"""What a model's operations show needs no experiment, and what they do not show gets one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from numpyro import factor, sample
from numpyro.contrib.control_flow import scan

import hpregret as hp
from hpregret.audit.structure import shown
from hpregret.forecasts import closed_forms, components
from hpregret.sequences.rounds import Rounds
from hpregret.sequences.spaces import Numbers
from models import garch, gaussian_autoregression, regime_switching, seasonal_smoothing, stochastic_volatility

Y = np.random.default_rng(0).normal(size=90)


def lag(x):
    return jnp.append(0, x[:-1])


def weight():
    return sample("weight", dist.Normal(0, 1))


def with_mean(mean):
    return lambda y, x: sample("y", dist.Normal(weight() * mean(y, x), 1), obs=y)


def what_is_shown(model):
    family = hp.Family(model)
    return family.bind(dict.fromkeys(family.covariates, Y), 90).program.remembered(shown, 90, 60, 128)


def moved_before_it_is_observed(y):
    def step(level, outcome):
        level = (level + outcome) / 2
        return level, sample("y", dist.Normal(level, 1), obs=outcome)

    scan(step, weight(), y)


def next_latent(y):
    shocks = sample("shocks", dist.Normal(jnp.zeros(len(y)), 1))
    sample("y", dist.Normal(jnp.append(shocks[1:], 0), 1), obs=y)


def with_a_factor(y):
    factor("extra", -(y[-1] ** 2))
    sample("y", dist.Normal(weight(), 1), obs=y)


def told_the_length(y, x):
    return jax.pure_callback(lambda rounds=len(y): np.float32(rounds), jax.ShapeDtypeStruct((), np.float32))  # noqa: B008


LOOKING_AHEAD = {
    "its own outcome": with_mean(lambda y, x: y),
    "the next covariate": with_mean(lambda y, x: jnp.append(x[1:], 0)),
    "one round": with_mean(lambda y, x: lag(y).at[57].set(y[57])),
    "a rare event": with_mean(lambda y, x: 1.0 * (y > 1e6)),
    "a mask that lets NaN through": with_mean(lambda y, x: 0 * jnp.log(y)),
    "a running sum": with_mean(lambda y, x: jnp.cumsum(y)),
    "a sum backwards": with_mean(lambda y, x: lax.cumsum(x, reverse=True)),
    "a loop backwards": with_mean(lambda y, x: lax.scan(lambda a, b: (a + b, a), 0.0, x, reverse=True)[1]),
    "a loop's last state": with_mean(lambda y, x: lax.scan(lambda a, b: (a + b, a), 0.0, x)[0]),
    "an index in a loop": with_mean(lambda y, x: lax.scan(lambda t, _: (t + 1, y[t]), 0, length=len(y))[1]),
    "an index from the data": with_mean(lambda y, x: y[x.astype(int)]),
    "a sort": with_mean(lambda y, x: jnp.sort(x)),
    "the length": with_mean(lambda y, x: lag(y) / len(y)),
    "the length, in a loop": with_mean(lambda y, x: lax.scan(lambda a, b: (a / len(y) + b, a), 0.0, y)[1]),
    "the length, in a table": with_mean(lambda y, x: np.linspace(0, 1, len(y))),
    "the length, in a callback": with_mean(told_the_length),
    "a state moved too soon": moved_before_it_is_observed,
    "the next latent": next_latent,
    "a factor": with_a_factor,
    "a prior by the data": lambda y, x: sample("y", dist.Normal(sample("m", dist.Normal(x[0], 1)), 1), obs=y),
    "a prior by the length": lambda y: sample("y", dist.Normal(sample("m", dist.Normal(0, len(y))), 1), obs=y),
    "another series": lambda y: sample("y", dist.Normal(weight(), 1), obs=y[::-1]),
}


@pytest.mark.parametrize("name", LOOKING_AHEAD)
def test_no_model_that_looks_ahead_is_shown_to_be_causal(name):
    assert not what_is_shown(LOOKING_AHEAD[name]).is_causal


@pytest.mark.parametrize(
    "model",
    [
        *(
            x.model
            for x in (garch, gaussian_autoregression, regime_switching, seasonal_smoothing, stochastic_volatility)
        ),
        with_mean(lambda y, x: lag(jnp.cumsum(y)) + x + jnp.arange(len(y))),
    ],
)
def test_an_ordinary_model_is_shown_to_be_causal_with_no_compilation(model, compilations):
    family = hp.Family(model) if not isinstance(model, hp.Family) else model
    program = family.bind(dict.fromkeys(family.covariates, Y), 90).program
    compilations.clear()
    assert all(program.remembered(shown, 90, 60, 128))
    assert not compilations


def test_a_table_that_is_read_by_symbols_or_seasons_needs_no_compiled_check(compilations):
    def model(y):
        rows = sample("rows", dist.Beta(1, 1).expand([14]).to_event(1))
        sample("y", dist.Bernoulli(rows[7 * lag(y) + jnp.arange(len(y)) % 7]), obs=y)

    hp.predict(hp.Family(model).at(rows=np.full(14, 0.5)), Y > 0)
    assert compilations
    assert not [x for x in compilations if "stray" in x["fun_name"] or "audit" in x["fun_name"]]


def test_a_causal_model_that_cannot_be_shown_so_is_still_accepted():
    model = with_mean(lambda y, x: jnp.tri(len(y), k=-1) @ y)
    assert not what_is_shown(model).is_causal
    run = hp.predict(hp.Family(model).at(weight=1), Y, covariates={"x": Y[::-1]})
    np.testing.assert_allclose(run.mean[1:], np.cumsum(Y)[:-1], atol=1e-9)


def test_a_density_that_reads_its_own_row_number_is_refused():
    class Drifting(dist.Normal):
        def log_prob(self, value):
            return super().log_prob(value - jnp.arange(jnp.size(value)).reshape(jnp.shape(value)))

    def model(y):
        sample("y", Drifting(weight() + jnp.zeros(len(y)), 1), obs=y)

    assert what_is_shown(model) == (True, False)
    with pytest.raises(ValueError, match="cannot be split"):
        hp.predict(model, Y)


def test_a_panel_is_checked_on_the_length_of_its_groups():
    groups = np.repeat(np.arange(500), 90)
    rounds = Rounds.single(np.tile(Y, 500), {"x": groups * 1.0})
    panel = dataclasses.replace(rounds, groups=groups)
    family = hp.Family(with_mean(lambda y, x: 3 * lag(y))).bind(panel.covariates, len(panel))
    family.check(panel)
    assert 2 * 90 <= family.program.findings.length < 2000
    with pytest.raises(ValueError, match="looks ahead"):
        hp.Family(with_mean(lambda y, x: y)).bind(panel.covariates, 1800).check(panel[:1800])


@pytest.mark.parametrize("family", closed_forms.KNOWN)
def test_the_closed_forms_that_are_trusted_pass_the_check(family):
    leaves = {"loc": np.array([[0.0], [-3], [1e4], [2]]), "scale": np.array([[1], [1e-3], [30], [1e5]])}
    kind = components.Kind(family(0.0, 1.0), 0)
    assert closed_forms.check_closed_forms(kind, Numbers(False), leaves) is None
    assert (kind.has_cdf, kind.has_mean) == (True, True)


def test_a_model_with_no_site_on_a_short_series_is_run_whole():
    def model(y):
        slope = weight()
        if len(y) > 8:
            sample("y", dist.Normal(slope * lag(jnp.cumsum(y)), 1), obs=y)

    np.testing.assert_allclose(hp.predict(hp.Family(model).at(weight=1), Y).mean[1:], np.cumsum(Y)[:-1], atol=1e-9)


@pytest.mark.parametrize("part", ["internals.staging.in_fixed_order", "adapter.compiling.fingerprint"])
def test_a_fault_of_ours_is_not_taken_for_the_models_refusal(part, monkeypatch):
    family = hp.Family(with_mean(lambda y, x: len(part) * lag(jnp.cumsum(y)))).bind({"x": Y}, 90)
    monkeypatch.setattr(f"hpregret.{part}", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        family.check(Rounds.single(Y, {"x": Y}))
