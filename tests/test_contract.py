"""What every predictor promises, whether it is ours or a user's."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

import hpregret as hp

pytestmark = pytest.mark.filterwarnings("ignore::hpregret.EngineWarning")


@dataclass(frozen=True)
class Rate(hp.Predictor):
    shape: float = 1.0

    def init(self):
        return jnp.array([self.shape, 1.0])

    def forecast(self, state, covariates):
        return dist.GammaPoisson(state[0], state[1])

    def update(self, state, covariates, outcome):
        return state + jnp.array([outcome, 1.0])


@dataclass(frozen=True)
class Sticky(hp.Predictor):
    def init(self):
        return {"last": 0, "counts": jnp.ones((2, 2))}

    def forecast(self, state, covariates):
        row = state["counts"][state["last"]]
        return dist.Categorical(row / row.sum())

    def update(self, state, covariates, outcome):
        return {"last": outcome, "counts": state["counts"].at[state["last"], outcome].add(1)}


def poisson(y):
    numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.LogNormal(0.5, 0.5))), obs=y)


def level(y):
    hp.kalman("y", y, state_cov=numpyro.sample("drift", dist.LogNormal(-2, 0.5)), noise_cov=2, initial_cov=4)


def latent(y):
    keep = numpyro.sample("keep", dist.Uniform(0, 0.9))

    def step(last, outcome):
        hidden = numpyro.sample("hidden", dist.Normal(keep * last, 0.3))
        numpyro.sample("y", dist.Normal(2 + hidden, 1.5), obs=outcome)
        return hidden, None

    scan(step, 0.0, y)


SMC, NUTS = hp.SMC(particles=64), hp.NUTS(chains=2, draws=32, warmup=30)
CHAIN_LAW = hp.Markov(2).at(rows=[[0.8, 0.2], [0.3, 0.7]])
HIDDEN_LAW = hp.HiddenMarkov(2, 2).at(
    initial=[1, 0], transitions=[[0.9, 0.1], [0.2, 0.8]], emissions=np.eye(2) * 0.6 + 0.2
)
# A family, an engine, whether its outcomes are counts, and whether its groups share nothing.
QUICK = {
    "rate": (Rate(), None, True, True),
    "own symbols": (Sticky(), None, False, True),
    "chain": (hp.Markov(2), None, False, False),
    "tree": (hp.ContextTree(2, 2), None, False, False),
    "back-off": (hp.BackOffTree(2, 2), None, False, False),
    "adaptive": (hp.adaptive(2, 2), None, False, False),
    "autoregression": (hp.Autoregression(1), None, True, True),
    "adaptive numbers": (hp.adaptive(), None, True, True),
    "chain law": (CHAIN_LAW, None, False, True),
    "mixture": (hp.Mixture([Rate(), Rate(5.0)]), None, True, False),
    "independent chains": (hp.Independent(hp.Markov(2)), None, False, True),
    "independent mixtures": (hp.Independent(hp.Mixture([Rate(), Rate(5.0)])), None, True, True),
    "smc": (hp.Family(poisson, memory=0), SMC, True, False),
    "independent smc": (hp.Independent(hp.Family(poisson, memory=0)), SMC, True, True),
}
SLOW = {
    "hidden law": (HIDDEN_LAW, None, False, True),
    "hidden": (hp.HiddenMarkov(2, 2), SMC, False, False),
    "kalman": (level, SMC, True, False),
    "latent": (latent, SMC, True, False),
    "nuts": (hp.Family(poisson, memory=0), NUTS, True, False),
    "broderick": (hp.Family(poisson, memory=0), hp.StreamingVB(nodes=16), True, False),
    "svb": (hp.Family(poisson, memory=0), hp.StreamingVB("svb", nodes=16), True, False),
    "natural gradient": (poisson, hp.NaturalGradient(draws=50, warmup=50), True, False),
    "independent svb": (hp.Independent(hp.Family(poisson, memory=0)), hp.StreamingVB("svb", nodes=16), True, True),
}
GROUPS = np.random.default_rng(0).choice(["a", "b"], 40)
GAPS, SPLIT = [17, 26], 24


@dataclass
class Case:
    family: object
    engine: object
    is_apart: bool
    y: np.ndarray

    def predict(self, y=None, groups=GROUPS):
        return hp.predict(self.family, self.y if y is None else y, engine=self.engine, groups=groups)

    def learner(self, count):
        learner = hp.Learner(self.family, engine=self.engine)
        learner.extend(self.y[:count], GROUPS[:count])
        return learner


@pytest.fixture(scope="module", params=[*QUICK, *(pytest.param(name, marks=pytest.mark.thorough) for name in SLOW)])
def case(request):
    family, engine, are_counts, is_apart = (QUICK | SLOW)[request.param]
    y = np.random.default_rng(1).poisson(2, len(GROUPS)).astype(float)
    y = y if are_counts else y % 2
    y[GAPS] = np.nan
    return Case(family, engine, is_apart, y)


def test_batch_equals_live(case):
    learner, means = hp.Learner(case.family, engine=case.engine), []
    for outcome, group in zip(case.y, GROUPS, strict=True):
        means.append(learner.forecast(group).mean)
        learner.update(outcome, group)
    run = case.predict()
    # A live learner pads its rounds to another length, and this engine's fits turn that rounding into other draws.
    tolerance = 0.08 if isinstance(case.engine, hp.NaturalGradient) else 1e-6
    np.testing.assert_allclose(learner.run().log_scores, run.log_scores, rtol=tolerance)
    np.testing.assert_allclose(means, run.mean, rtol=tolerance)


def test_a_saved_learner_carries_on_as_if_it_had_not_stopped(case, tmp_path):
    learner = case.learner(SPLIT)
    learner.save(tmp_path / "learner")
    loaded = hp.Learner.load(tmp_path / "learner", case.family)
    for own in (learner, loaded):
        own.extend(case.y[SPLIT:], GROUPS[SPLIT:])
    np.testing.assert_array_equal(loaded.run().log_scores, learner.run().log_scores)
    np.testing.assert_array_equal(loaded.forecast("a").quantiles(), learner.forecast("a").quantiles())


def test_a_gap_is_forecast_and_not_scored_and_the_rest_go_on(case):
    run = case.predict()
    assert np.isfinite(run.mean[GAPS]).all()
    assert np.flatnonzero(~run.scored[16:]).tolist() == [gap - 16 for gap in GAPS]


def test_groups_keep_their_own_pasts(case):
    run, is_first = case.predict(), GROUPS == "a"
    alone = case.predict(case.y[is_first], None)
    is_the_same = np.allclose(run.log_scores[is_first], alone.log_scores, rtol=1e-6, equal_nan=True)
    assert is_the_same == case.is_apart
    renamed = case.predict(groups=np.where(is_first, 7, 3))
    np.testing.assert_array_equal(renamed.log_scores, run.log_scores)


def test_several_steps_begin_with_the_next_forecast_and_agree_with_a_backtest(case):
    cutoff = np.flatnonzero(GROUPS == "a")[-4]
    learner = case.learner(cutoff + 1)
    ahead = learner.ahead(3, "a", draws=4000)
    assert ahead.mean[0] == pytest.approx(learner.forecast("a").mean)
    assert ahead.paths.mean(axis=0) == pytest.approx(ahead.mean, abs=4 * ahead.paths.std() / 4000**0.5)
    calibrated = ahead.intervals(0.5) if ahead.probabilities is None else ahead.label_sets(0.5)
    assert len(calibrated) == 3
    table = hp.backtest(case.family, case.y, 3, since=20, engine=case.engine, groups=GROUPS).to_frame()
    assert table.loc[table["cutoff"] == cutoff, "mean" if "mean" in table else "p(1)"].tolist() == pytest.approx(
        ahead.mean, abs=0.15 * ahead.paths.std()
    )
    both = learner.ahead(3, ["b", "a"], draws=4000)
    assert both.paths.shape == (4000, 3, 2)
    assert both.mean[:, 1] == pytest.approx(ahead.mean, abs=0.1 * ahead.paths.std())


def test_no_forecast_sees_its_future(case):
    changed = np.concatenate([case.y[:SPLIT], np.where(case.y[SPLIT:] > 0, 0, 1)])
    before, after = case.predict().mean, case.predict(changed).mean
    np.testing.assert_allclose(after[: SPLIT + 1], before[: SPLIT + 1], rtol=1e-9)
    assert not np.allclose(after, before, equal_nan=True)
