import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import rel_entr

import hpregret as hp
from benchmarks.measuring import PAPER
from hpregret import bounds
from hpregret.bounds import martingale
from tests import oracles

seeds = st.integers(0, 10**6)


def every_path(p, q, costs, horizon):
    """For chains of order 1 from 0: each sequence's chance, average regret, average TV and log ratio."""
    for y in itertools.product(range(len(p)), repeat=horizon):
        past, y = np.array([0, *y[:-1]]), np.array(y)
        regret = costs[(q @ costs.T).argmin(1)[past], y] - costs[(p @ costs.T).argmin(1)[past], y]
        yield p[past, y].prod(), regret.mean(), abs(p - q).sum(1)[past].mean() / 2, np.log(p / q)[past, y].sum()


@given(seeds, st.integers(1, 6))
def test_expected_envelopes_hold_exactly_by_enumeration(seed, horizon):
    rng = np.random.default_rng(seed)
    p, q = rng.dirichlet([0.5] * 3, (2, 3))
    costs = rng.random((2, 3)) * 4
    chances, regrets, tvs, ratios = np.array(list(every_path(p, q, costs, horizon))).T
    tv, divergence, scale = chances @ tvs, max(chances @ ratios, 0), np.ptp(costs)
    assert chances @ regrets <= bounds.expected_tv(tv=tv, loss_range=scale)
    assert bounds.expected_tv(tv=tv) <= bounds.expected_kl(divergence=divergence, horizon=horizon) + 1e-12


@given(st.floats(0.5, 0.7), st.floats(0.3, 0.4999), st.integers(200, 5000), st.sampled_from([0.5, 0.2, 0.05]))
def test_tail_envelopes_hold_for_a_wrong_coin_where_they_are_not_vacuous(p, q, horizon, delta):
    """The oracle calls 1 and the learner 0, so regret is the lead of the 1s, whose distribution is binomial."""
    q = 0.5 - (0.5 - q) * (p - 0.5)
    ones, tail = np.arange(horizon + 1), {"horizon": horizon, "delta": delta}
    chances, regrets = stats.binom(horizon, p).pmf(ones), (2 * ones - horizon) / horizon
    envelopes = [
        bounds.pathwise(tv=p - q, **tail),
        bounds.tail_tv(tv=p - q, **tail),
        bounds.tail_kl(divergence=horizon * stats.entropy([p, 1 - p], [q, 1 - q]), **tail),
        bounds.tail_redundancy(redundancy=horizon * np.log(p / q), **tail),
    ]
    assert envelopes[0] < 1
    assert all(chances[regrets > envelope].sum() <= delta for envelope in envelopes)


def test_the_case_that_breaks_the_printed_theorem_3():
    coin = hp.Markov(2, order=0)
    study = hp.simulate(coin.at(rows=[[0.51, 0.49]]), horizon=1, runs=10, truth=coin.at(rows=[[0, 1]]))
    assert (study["regret"] == 1).all()
    corrected = study["envelope"].sel(bound=["expected_tv", "expected_kl"]).values.ravel()
    assert corrected / 2 == pytest.approx([0.51, 0.597], abs=5e-4)
    assert (corrected >= 1).all()


def test_the_values_of_the_papers_experiment():
    tail = {"horizon": np.array([100, 1000, 10_000]), "delta": 0.05}
    assert bounds.tail_tv(tv=[0.1186, 0.0464, 0.0157], **tail) == pytest.approx([10.03, 3.88, 1.31], abs=0.006)
    assert bounds.tail_kl(divergence=[6.62, 14.8, 23.8], **tail) == pytest.approx([2.85, 1.26, 0.491], abs=0.006)
    redundancy = [PAPER.redundancy(horizon) for horizon in tail["horizon"]]
    assert bounds.tail_redundancy(redundancy=redundancy, **tail) == pytest.approx([0.690, 0.289, 0.110], abs=6e-4)
    assert bounds.pathwise(tv=0.1, horizon=8, delta=np.exp(-4), loss_range=3) == pytest.approx(3 * (0.2 + 2))


def test_theorem_5_by_enumeration():
    phi, psi, horizon = 0.2, 0.125, 4
    truth, learner = hp.counterexample(phi, psi)
    totals = np.zeros(4)
    for y in itertools.product(range(3), repeat=horizon):
        oracle, run = hp.predict(truth, y), hp.predict(learner, y)
        if oracle.log_evidence > -300:
            regret = (run.losses - oracle.losses).mean()
            assert regret == (y[0] == 0) * (horizon - 1) / horizon
            tv = abs(oracle.probabilities - run.probabilities).sum(axis=1).mean() / 2
            kl = rel_entr(oracle.probabilities, run.probabilities).sum()
            totals += np.exp(oracle.log_evidence) * np.array([1, regret > 0, tv, kl])
    share = (horizon - 1) / horizon
    assert totals == pytest.approx([1, phi, phi * (1 - psi) * share, (horizon - 1) * phi * np.log(1 / psi)])


@given(seeds, st.sampled_from([0.01, 0.5, 4.0]))
def test_psi_is_its_definition(seed, rate):
    rng = np.random.default_rng(seed)
    q, played, rates = rng.dirichlet([1] * 3, 6), rng.integers(3, size=6), np.array([rate])

    def definition(costs):
        return sum(
            max(np.log(row @ np.exp(rate * (costs[b] - rival))) for rival in costs)
            for row, b in zip(q, played, strict=True)
        )

    costs = rng.random((3, 3))
    assert martingale.cost_psi(q, played, costs, rates) == pytest.approx(definition(costs), abs=1e-12)
    assert martingale.zero_one_psi(q, played, rates) == pytest.approx(definition(1 - np.eye(3)), abs=1e-12)


@given(seeds, st.floats(-0.2, 0.2))
def test_the_curved_losses_need_no_more_psi_than_they_claim(seed, miss):
    rng = np.random.default_rng(seed)
    q, rivals, values = rng.dirichlet([0.3] * 4), rng.dirichlet([0.3] * 4, 200), np.array([0, 1, *rng.random(2)])
    brier = lambda forecast: ((forecast[..., None, :] - np.eye(4)) ** 2).sum(axis=-1)  # noqa: E731
    assert (np.exp(brier(q) - brier(rivals)) @ q).max() <= 1 + 1e-12

    def psi(action, rate):
        return np.log(
            np.exp(rate * ((action - values) ** 2 - (np.linspace(0, 1, 201)[:, None] - values) ** 2)) @ q
        ).max()

    action = np.clip(q @ values + miss, 0, 1)
    assert psi(q @ values, 2) <= 1e-12
    claimed = martingale.squared_psi(np.array([action - q @ values]), martingale.CURVED_RATES)
    assert ([psi(action, rate) for rate in martingale.CURVED_RATES] <= claimed + 1e-12).all()


def test_tail_redundancy_holds_for_the_mixture_by_enumeration():
    family, horizon, delta = hp.Markov(2, order=0), 14, 0.5
    envelope = bounds.tail_redundancy(redundancy=family.redundancy(horizon), horizon=horizon, delta=delta)
    ys = np.array(list(itertools.product(range(2), repeat=horizon)))
    mistakes = np.array([(oracles.chain_forecasts(y, 2, 0, 0.5).argmax(axis=1) != y).sum() for y in ys])
    assert envelope < 1
    for chance in (0.51, 0.6, 0.9):
        regrets = (mistakes - (ys == 0).sum(axis=1)) / horizon
        assert np.where(ys, chance, 1 - chance).prod(axis=1)[regrets > envelope].sum() <= delta


@pytest.mark.parametrize(("horizon", "delta"), [(1000, 1e-4), (10_000, 1e-6)])
def test_tail_redundancy_is_nearly_met_by_a_learner_on_the_wrong_side_of_a_fair_coin(horizon, delta):
    # The learner always plays tails and the oracle heads, so the regret is a binomial count.
    envelope = bounds.tail_redundancy(redundancy=horizon * np.log(0.5000001 / 0.4999999), horizon=horizon, delta=delta)
    quantile = 2 * stats.binom.isf(delta, horizon, 0.5000001) / horizon - 1
    assert 0.85 * envelope < quantile <= envelope


@pytest.mark.parametrize("family", [PAPER, hp.Markov(5, 2, 0.1), hp.universal(2, 3), hp.Markov(1)])
def test_plan_is_the_first_horizon_that_is_enough(family):
    horizon = hp.plan(family, regret=0.1, delta=0.01, loss=hp.losses.Brier())
    before, at = (
        bounds.tail_redundancy(redundancy=family.redundancy(t), horizon=t, delta=0.01, loss_range=2)
        for t in (horizon - 1, horizon)
    )
    assert before > 0.1 >= at


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.tail_tv(tv=0.1, horizon=10, delta=0), "delta takes"),
        (lambda: bounds.tail_kl(divergence=-1, horizon=10, delta=0.1), "divergence takes"),
        (lambda: bounds.expected_tv(tv=np.nan), "tv takes"),
        (lambda: bounds.expected_kl(divergence=1, horizon=0), "horizon takes"),
        (lambda: hp.plan(PAPER, regret=0), "regret takes"),
        (lambda: hp.plan(PAPER, regret=1e-12), "needs more than"),
        (lambda: hp.plan(PAPER, regret=0.1, loss=hp.losses.Log()), "bounded loss"),
        (lambda: hp.plan(hp.HiddenMarkov(2, 2), regret=0.1), "no closed form"),
        (lambda: hp.counterexample(0.3, 0.2), "less than 1/2"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
