"""The programs that a GPU would run, counted on a CPU, and the tools that count and compare them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import lax

import hpregret as hp
from benchmarks.gpu import comparing, h100, jobs
from benchmarks.gpu.recording import recording


@pytest.fixture(autouse=True)
def _on_a_cpu():
    with hp.device("cpu"):
        yield


def study(engine):
    return lambda runs: jobs.study(hp.Markov(2, start=[0]), runs, 20, engine=engine)


def level(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 2)), 1), obs=y)


SMC = hp.SMC(particles=32, moves=2)
JOBS = {
    "SMC": study(SMC),
    "NUTS": study(hp.NUTS(chains=4, draws=8, warmup=10)),
    "StreamingVB": study(hp.StreamingVB()),
    "Independent": lambda series: jobs.prediction(hp.Independent(level), engine=SMC, **jobs.panel(series, 20)),
}


def growth(job):
    """The loop turns of 64 over those of 4, and the results of 64."""
    with recording() as found:
        # A first call also checks the model, which would hide the growth.
        job(4)
        (_, few), (results, many) = ((found.measure(functools.partial(job, size)), found.turns) for size in (4, 64))
    return many / few, results, found.busiest_loops()


@pytest.mark.thorough
@pytest.mark.parametrize("name", JOBS)
def test_side_by_side_64_take_at_most_three_times_the_turns_of_4(name, monkeypatch):
    monkeypatch.setenv("HPREGRET_WIDE", "1")
    times, results, loops = growth(JOBS[name])
    assert 1 <= times <= 3, loops
    monkeypatch.setenv("HPREGRET_WIDE", "0")
    for key, values in JOBS[name](64).items():
        np.testing.assert_allclose(results[key], values, atol=1e-6)


@pytest.mark.thorough
def test_one_after_another_they_take_about_16_times(monkeypatch):
    monkeypatch.setenv("HPREGRET_WIDE", "0")
    assert growth(JOBS["SMC"])[0] == pytest.approx(16, rel=0.25)


@jax.jit
def nested(limits):
    """Ten turns. In three of them, a mapped loop turns as often as its longest member needs."""

    def count(total):
        return total + jax.vmap(lambda limit: lax.fori_loop(0, limit, lambda _, x: x + 1, 0))(limits).sum()

    def turn(total, number):
        return (lax.cond(number < 3, count, lambda total: total, total),) * 2

    lax.scan(turn, 0, jnp.arange(100))  # Nothing uses this one, so it never runs.
    return lax.scan(turn, 0, jnp.arange(10))[1]


def test_a_recording_counts_the_calls_turns_and_bytes_of_its_last_job():
    with recording() as found:
        nested(np.array([50, 60]))
        _, totals = found.measure(lambda: (nested(np.array([4, 1])), np.asarray(nested(np.array([2, 7])))))
    (program,) = found.programs
    assert totals.tolist() == [9, 18] + [27] * 8
    assert (program.calls, [x.shape for x in program.arguments]) == (2, [(2,)])
    assert (found.turns, found.bytes_fetched) == (10 + 3 * 4 + 10 + 3 * 7, totals.nbytes)


# What XLA makes of `nested`, in outline.
COMPILED = """
%test (x: s32[]) -> pred[] {
  ROOT %a = pred[] fusion(%x), calls=%less
}
%count (x: s32[]) -> s32[] {
  %x = (s32[], /*index=1*/s32[2]{0}) parameter(0)
  %a = s32[] fusion(%x), calls=%add
  ROOT %b = s32[] copy(%a)
}
%taken (x: s32[]) -> s32[] {
  ROOT %a = (s32[]) while(%x), condition=%test, body=%count, metadata={op_name="LOOP/while/body/vmap(MAPPED)/while"}
}
%skipped (x: s32[]) -> s32[] {
  ROOT %a = (s32[]) tuple(%x)
}
%turn (x: s32[]) -> s32[] {
  ROOT %a = s32[] conditional(%x), true_computation=%taken, false_computation=%skipped, metadata={op_name="CHOICE/cond"}
}
ENTRY %main (x: s32[2]) -> s32[10] {
  %a = s32[10]{0} fusion(), calls=%iota
  ROOT %b = (s32[]) while(%a), condition=%test, body=%turn, backend_config={"known_trip_count":{"n":"10"}}
}
"""


def test_launches_and_waits_are_the_compiled_kernels_times_the_counted_turns():
    with recording() as found:
        found.measure(lambda: nested(np.array([2, 7])))
    (program,), text = found.programs, COMPILED
    for name, site in zip(("LOOP", "CHOICE", "MAPPED"), program.body.walk(), strict=True):
        text = text.replace(name, site.label)
    cost = h100.cost(program, text)
    assert (cost.launches, cost.waits, cost.unseen) == pytest.approx((1 + 3 * (8 + 7 * 2), 1 + 10 + 3 * 8, 0))


def test_results_agree_only_within_rounding_or_a_samplers_error():
    right, own_error, other_error = np.random.default_rng(0).normal(0, [[1], [0.01], [0.01]], (3, 100))

    def agrees(found, another=None):
        sides = (x if x is None else {"same": right, "scores": x} for x in (found, right, another))
        return comparing.agreement("", *sides).passed

    assert agrees(right * (1 + 1e-13))
    assert not agrees(right.astype(np.float32))
    assert agrees(right + own_error, right + other_error)
    for wrong in (right + 0.05, right + 5 * own_error, right[:-1], np.append(right[:-1], np.nan)):
        assert not agrees(wrong, right + other_error)
    assert not agrees(right + 1, right * np.nan)
