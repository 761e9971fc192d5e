import numpy as np
import pandas as pd
import pytest

import hpregret as hp
from hpregret.losses import Brier, Costs, Log, Squared, ZeroOne
from hpregret.online.baselines import baseline_losses

FORECASTS, Y = [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.2, 0.5, 0.3]], [1, 2, None]


@pytest.mark.parametrize(
    ("loss", "actions", "losses"),
    [
        (ZeroOne(), [0, 2, 1], [1, 0]),
        (Costs([[0, 2, 4], [1, 1, 1]], ["stay", "go"]), ["stay", "go", "go"], [2, 1]),
        (Costs([[-1, 3], [0, 0]], edges=[1]), [0, 1, 1], [-1, 0]),
        (Brier(), FORECASTS, [0.49 + 0.64 + 0.01, 0.01 + 0.09 + 0.16]),
        (Log(), FORECASTS, -np.log([0.2, 0.6])),
        (Squared(0, 1), [0.3, 0.9, 0.8], [0.49, 0.01]),
    ],
)
def test_actions_and_losses_by_hand(loss, actions, losses):
    run = hp.score(FORECASTS, Y, loss=loss)
    assert run.actions.ravel().tolist() == pytest.approx(np.ravel(actions).tolist())
    np.testing.assert_allclose(run.losses, [*losses, np.nan])


@pytest.mark.parametrize("rounds", [1, 2**14])
def test_rounding_does_not_break_a_tie(rounds):
    tied = np.tile([0.3, 0.1 + 0.2, 0.2, 0.2], (rounds, 1))
    assert not hp.score(tied, [0] * rounds).actions.any()
    assert not hp.score(tied, [0] * rounds, loss=Costs([[0, 1e6, 0, 0], [1e6, 0, 0, 0]])).actions.any()


def test_outside_forecasts_are_renormalised():
    run = hp.score(np.full((10_000, 2), 0.5005), [0, 1] * 5000)
    assert run.log_evidence == pytest.approx(10_000 * np.log(0.5))


def test_a_dataframe_of_forecasts_is_matched_by_label():
    table = pd.DataFrame({"wet": [0.9, np.nan], "dry": [0.1, np.nan]})
    run = hp.score(table, ["wet", "dry"], states=["dry", "wet"])
    np.testing.assert_allclose(run.log_scores, [np.log(0.9), np.nan])
    assert list(run.actions) == ["wet", None]


def test_scoring_our_own_forecasts_gives_the_same_certificate():
    family = hp.Markov("ab", 2)
    run = hp.predict(family, "abbabaabbbabab" * 5, groups=np.arange(70) % 2)
    scored = hp.score(run.probabilities, run.outcomes, "ab", groups=run.groups)
    assert hp.certify(scored, assume=family).hindsight == pytest.approx(hp.certify(run).hindsight)
    with pytest.raises(ValueError, match="assume takes"):
        hp.certify(scored)


def test_baselines_stay_within_groups():
    losses = baseline_losses(hp.predict(hp.Markov(2), [1, 0, 1, 0, None, 1, 1], groups=[0, 1, 0, 1, 0, 0, 1]))
    assert losses["repeat the last value"].tolist() == [0, 1, 0, 0, 0, 1]
    assert losses["always the commonest"].tolist() == [0, 1, 0, 1, 0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Costs([[0, np.nan]]), "matrix takes .* no NaN"),
        (lambda: Costs([0, 1]), "matrix takes"),
        (lambda: Costs([[0, 1], [1]]), "matrix takes"),
        (lambda: Costs([[0, 1]], actions=["a", "b"]), "actions takes"),
        (lambda: Costs([[0, 1, 2]], edges=[2, 1]), "edges takes"),
        (lambda: Costs([[0, 1]], edges=[1, 2]), "each of the 3 ranges"),
        (lambda: hp.predict(hp.Markov(3), [0], Costs([[0, 1]])), "each of the 3 states"),
        (lambda: hp.predict(hp.Markov("ab"), "a", Squared(0, 1)), "numbers"),
        (lambda: Squared(1, 1), "high takes"),
        (lambda: hp.score([[0.5, 0.8]], [0]), "position 0"),
        (lambda: hp.score([[0.5, 0.5], [-0.1, 1.1]], [0, 1]), "position 1"),
        (lambda: hp.score([[0.5, 0.5]], [0, 1]), "shape"),
        (lambda: hp.score([[0.5, 0.5]], "a", states="abc"), "3 states"),
    ],
)
def test_bad_losses_and_forecasts(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_each_actions_expected_loss():
    coin = hp.Markov("ab", 0).at(rows=[[0.75, 0.25]])
    assert hp.predict(coin, "a").next.expected_losses == {"a": 0.25, "b": 0.75}
    costs = hp.losses.Costs([[0, 8], [1, 1]], ["stay", "go"])
    assert hp.predict(coin, "a", costs).next.expected_losses == {"stay": 2, "go": 1}
    assert hp.predict(coin, "a", hp.losses.Brier()).next.expected_losses is None


def test_one_column_of_probabilities_is_the_chance_of_the_second_state():
    run = hp.score([0.25, np.nan, 0.5], "abb", states="ab")
    np.testing.assert_array_equal(run.probabilities, [[0.75, 0.25], [np.nan, np.nan], [0.5, 0.5]])
    with pytest.raises(ValueError, match="3 states"):
        hp.score([0.25, 0.5], "ab", states="abc")
