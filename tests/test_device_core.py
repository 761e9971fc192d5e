"""The pure core: processes that carry the past, and engines whose loops stay on the device."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import signal, stats

import hpregret as hp
from benchmarks.measuring import PAPER
from hpregret.adapter.program import Program
from hpregret.processes.base import WholeSeries
from hpregret.processes.stepped import Stepped
from models import garch

Y = np.random.default_rng(0).normal(size=150)


@pytest.fixture
def calls(monkeypatch):
    """A list that grows by one at each call of a model's compiled code."""
    seen, compiled = [], Program.compiled

    def counting(self, function, *static, **options):
        run = compiled(self, function, *static, **options)
        return lambda *arrays: (seen.append(function.__name__), run(*arrays))[1]

    monkeypatch.setattr(Program, "compiled", counting)
    return seen


@pytest.mark.parametrize("engine", [hp.SMC(), hp.NUTS(chains=1, draws=32, warmup=30), hp.StreamingVB("sva")])
@pytest.mark.filterwarnings("ignore::hpregret.EngineWarning")
def test_calls_to_the_device_do_not_grow_with_rounds_or_refreshes(engine, calls):
    y, counts = hp.replay(PAPER, 0).learner.outcomes, []
    for rounds in (2, 60):
        calls.clear()
        hp.predict(PAPER, y[:rounds], engine=engine)
        counts.append(len(calls))
    assert counts[0] == counts[1] <= 7


def test_nor_with_the_runs_of_a_wide_batch(calls, monkeypatch):
    monkeypatch.setenv("HPREGRET_WIDE", "1")

    def coin(y):
        numpyro.sample("y", dist.Bernoulli(numpyro.sample("chance", dist.Uniform(0, 1))), obs=y)

    family, engine, counts = hp.Family(coin, memory=0), hp.SMC(64), []
    for runs in (1, 3, 4):
        calls.clear()
        study = hp.simulate(family, 40, runs, engine=engine, times=[40])
        counts.append(len(calls))
    assert counts[1] == counts[2]
    assert study["regret"][2, 0] == pytest.approx(hp.replay(family, 2, 40, engine=engine).regret[-1])


def test_a_scan_model_hands_on_its_carry(tmp_path):
    law, variances = hp.Family(garch.model).at(usual_variance=1, shares=[0.1, 0.3, 0.6]), [1.0]
    for outcome in Y[:-1]:
        variances.append(0.1 + 0.3 * outcome**2 + 0.6 * variances[-1])
    learner = hp.Learner(law)
    learner.extend(Y[:100])
    learner.save(tmp_path / "learner")
    learner = hp.Learner.load(tmp_path / "learner", law)
    for outcome in Y[100:]:
        learner.update(outcome)
    run = learner.run()
    assert isinstance(run.forecaster.target.process(), Stepped)
    np.testing.assert_allclose(run.log_scores, stats.norm(0, np.sqrt(variances)).logpdf(Y))


def test_loops_of_jax_itself_and_the_rounds_own_index_are_handed_on_too():
    def model(y):
        change = numpyro.sample("change", dist.Uniform(100, 2000))
        smoothed = jax.lax.scan(lambda level, outcome: (0.5 * (level + outcome), level), 0.0, y)[1]
        numpyro.sample("y", dist.Normal(smoothed + jnp.cumsum(jnp.arange(len(y)) > change)), obs=y)

    run = hp.predict(hp.Family(model).at(change=120), Y)
    assert isinstance(run.forecaster.target.process(), Stepped)
    np.testing.assert_allclose(run.mean, signal.lfilter([0, 0.5], [1, -0.5], Y) + np.cumsum(np.arange(150) > 120))


def test_a_scan_that_reads_far_back_is_run_whole():
    def model(y):
        def step(_, t):
            return None, numpyro.sample("y", dist.Normal(jnp.where(t > 120, y[t - 100], 0)), obs=y[t])

        scan(step, None, jnp.arange(len(y)))

    run = hp.predict(hp.Family(model).at(), Y)
    assert isinstance(run.forecaster.target.process(), WholeSeries)
    np.testing.assert_array_equal(run.mean, np.roll(Y, 100) * (np.arange(150) > 120))


def test_rereading_gives_the_likelihood_and_gradient_of_the_rounds_so_far():
    def model(y):
        gain = numpyro.sample("gain", dist.Uniform(0, 1))

        def step(level, outcome):
            numpyro.sample("y", dist.Normal(level, 1), obs=outcome)
            return level + gain * (outcome - level), None

        scan(step, y[:2].mean(), y[2:])

    def plain(gain, stop):
        levels = [Y[:2].mean()]
        for outcome in Y[2 : stop - 1]:
            levels.append(levels[-1] + gain * (outcome - levels[-1]))
        return stats.norm(levels).logpdf(Y[2:stop]).sum()

    target = hp.predict(hp.Family(model).at(gain=0.3), Y).forecaster.target
    for process in (target.process(), WholeSeries(target.program, (48, 192))):
        stretch = target.everything(process)

        def total(gain, stop, process=process, stretch=stretch):
            past = process.past(stretch, stop, (stretch.learned & (jnp.arange(192) < stop))[None].astype(float))
            gradient = process.gradient({"gain": gain}, past, jnp.ones(1), 1)[1]
            return process.reread({"gain": gain}, past)[0][0], gradient["gain"]

        with jax.enable_x64(True):
            evaluate = jax.jit(total)
            for stop in (5, 77, 150):
                slope = (plain(0.3 + 1e-6, stop) - plain(0.3 - 1e-6, stop)) / 2e-6
                np.testing.assert_allclose(evaluate(0.3, stop), [plain(0.3, stop), slope], rtol=1e-6)
    assert isinstance(target.process(), Stepped)


def test_hamiltonian_moves_follow_many_parameters():
    def model(y, x):
        numpyro.sample("y", dist.Normal(x @ numpyro.sample("w", dist.Normal(0, 1).expand([40]).to_event(1)), 1), obs=y)

    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 40)) / 4
    y = rng.normal(x @ rng.normal(size=40))
    run = hp.predict(hp.Family(model, memory=0), y, engine=hp.SMC(256), covariates={"x": x})
    assert run.log_evidence == pytest.approx(stats.multivariate_normal(cov=x @ x.T + np.eye(60)).logpdf(y), abs=1.5)
    assert run.forecaster.state.step_size != 0.5


def test_draws_of_built_in_rows_follow_their_prior():
    program = hp.HiddenMarkov(3, hidden=2, concentration=0.3).program
    rows = program.constrain(program.draw(2000, np.random.default_rng(0)))["emissions"][:, 1]
    assert min(stats.kstest(column, stats.beta(0.3, 0.6).cdf).pvalue for column in rows.T) > 0.01


def level(y):
    numpyro.sample(
        "y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 2)), numpyro.sample("noise", dist.HalfNormal(2))), obs=y
    )


def test_health_is_quiet_on_a_plain_model_and_names_data_out_of_the_priors_reach():
    assert not any(hp.predict(level, Y[:50] + 1, seed=seed).health.warnings for seed in range(6))
    with pytest.warns(hp.EngineWarning, match=r"position 0 lies so far .* Rescale the data"):
        hp.predict(level, Y[:5] + 1e6)


def test_streaming_variational_bayes_says_that_it_missed_the_niles_change_point():
    def model(y, t):
        change = numpyro.sample("change", dist.Uniform(0, 100))
        before, after = numpyro.sample("means", dist.Normal(900, 200).expand([2]).to_event(1))
        numpyro.sample("y", dist.Normal(jnp.where(t < change, before, after), 130), obs=y)

    nile = pytest.importorskip("statsmodels.datasets").nile.load_pandas().data["volume"]
    with pytest.warns(hp.EngineWarning, match=r"nats below.*change point"):
        hp.predict(hp.Family(model, memory=0), nile, engine=hp.StreamingVB(), covariates={"t": np.arange(100.0)})


@pytest.mark.parametrize("dimension", [3, 24])
def test_moves_keep_a_skewed_posterior_and_forget_their_start(dimension):
    def model(y):
        rates = numpyro.sample("rates", dist.Gamma(2, 1).expand([dimension]).to_event(1))
        numpyro.sample("y", dist.Poisson(rates[0]), obs=y)

    run = hp.predict(hp.Family(model, memory=0), [3, 5, 4, 4], engine=hp.SMC(2048, threshold=0.99))
    rates = run.to_arviz().posterior["rates"].values[0]
    assert stats.kstest(rates[:, 0], stats.gamma(18, scale=1 / 5).cdf).statistic < 0.05
    assert stats.kstest(rates[:, 1:].ravel(), stats.gamma(2).cdf).statistic < 0.05 / (dimension - 1) ** 0.5 + 0.005
    assert (run.health.refreshes["correlation"] < 0.3).all()
    assert run.health.ess > 0.9 * 2048


def test_hamiltonian_moves_survive_a_gradient_that_is_nan():
    def model(y):
        weights = numpyro.sample("weights", dist.Normal(0, 1).expand([24]).to_event(1))
        numpyro.sample("y", dist.Normal(jnp.where(weights[0] > 9, jnp.sqrt(weights[0] - 9), weights[1]), 1), obs=y)

    run = hp.predict(hp.Family(model, memory=0), Y[:30] + 1)
    exact = stats.multivariate_normal(cov=1 + np.eye(30)).logpdf(Y[:30] + 1)
    assert run.log_evidence == pytest.approx(exact, abs=0.3)
    assert (run.health.refreshes["correlation"] < 0.3).all()
