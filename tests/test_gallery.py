import importlib

import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpyro.infer.util import log_likelihood

import hpregret as hp
from models import neural_network, poisson_hidden_markov, ratings

TRUTHS = {
    "hierarchical_rows": {
        "shared": [0.2, 0.3, 0.5],
        "strength": 3,
        "rows": [[0.8, 0.1, 0.1], [0.1, 0.2, 0.7], [0.3, 0.3, 0.4]],
    },
    "covariate_transitions": {"intercept": -1, "persistence": 2, "slope": 1},
    "poisson_autoregression": {"level": 3, "memory": 0.5},
    "poisson_hidden_markov": {"rate_steps": [5, 15], "transitions": [[0.9, 0.1], [0.2, 0.8]]},
    "gaussian_autoregression": {"variance": 1, "intercept": 0.3, "weights": [0.5]},
    "seasonal_smoothing": {
        "level_gain": 0.3,
        "season_gain": 0.2,
        "first_level": 1,
        "first_season": [1, 0, -1, 0],
        "noise": 0.4,
    },
    "garch": {"usual_variance": 1, "shares": [0.1, 0.3, 0.6]},
}


@pytest.mark.parametrize("name", TRUTHS)
@pytest.mark.thorough
def test_each_model_learns_its_own_truth(name):
    family = hp.Family(importlib.import_module(f"models.{name}").model)
    covariates = {"x": np.random.default_rng(0).normal(size=120)} if "covariate" in name else None
    replay = hp.replay(family, 0, 120, family.at(**TRUTHS[name]), hp.losses.Log(), hp.SMC(256), covariates=covariates)
    certificate = hp.certify(replay.learner)
    assert replay.regret[-1] * 120 <= certificate.bound * certificate.rounds < 25
    assert replay.oracle.pit[1:].std() == pytest.approx(12**-0.5, abs=0.04)
    posterior = replay.learner.to_arviz().posterior
    for site, truth in TRUTHS[name].items():
        mean, spread = posterior[site].mean(("chain", "draw")), posterior[site].std(("chain", "draw"))
        assert (abs(mean - np.array(truth)) < 4 * spread).all(), site
        assert spread.max() < np.abs(truth).max(), site


def test_the_large_models_have_the_laws_that_they_describe_and_the_engine_for_their_size():
    rng = np.random.default_rng(0)
    effects, (team, rival), x = rng.normal(size=(2, 30)), rng.integers(30, size=(2, 9)), rng.normal(size=(9, 4))
    goals = hp.Family(ratings.model, args={"teams": 30}).at(usual=0.2, spreads=[0.3, 0.5], effects=effects)
    first, biases, second = rng.normal(size=(4, 10)), *rng.normal(size=(2, 10))
    network = hp.Family(neural_network.model).at(first=first, biases=biases, second=second, intercept=1, noise=1)
    for law, covariates, mean in (
        (goals, {"team": team, "rival": rival}, np.exp(0.2 + 0.3 * effects[0, team] - 0.5 * effects[1, rival])),
        (network, {"x": x}, 1 + np.tanh(x @ first + biases) @ second),
    ):
        run = hp.predict(law, rng.poisson(1, 9), covariates=covariates)
        np.testing.assert_allclose(run.mean, mean)
        assert run.family.family.default_engine == hp.NaturalGradient()


def test_the_search_finds_the_best_three_regimes_of_the_earthquakes(data):
    counts = pd.read_csv(data / "earthquakes_1900_2006.csv")["count"]
    run = hp.predict(hp.Family(poisson_hidden_markov.model, args={"regimes": 3}), counts, engine=hp.SMC(256))
    # The best stationary model reaches -329.4603. This one starts evenly, which costs at most log 3 more.
    assert -329.4603 - np.log(3) <= run.log_evidence + 107 * hp.certify(run).bound <= -328


def test_hidden_markov_against_hmmlearn():
    law = hp.HiddenMarkov(3, hidden=2).draw(0, 0)
    peer = CategoricalHMM(2)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = law.parameters.values()
    y, groups = np.random.default_rng(0).integers(3, size=50), np.arange(50) % 2
    separately = sum(peer.score(y[groups == group, None]) for group in range(2))
    assert hp.predict(law, y, groups=groups).log_evidence == pytest.approx(separately)

    filled = [peer.score(np.array([*y[:9], symbol, *y[10:]])[:, None]) for symbol in range(3)]
    run = hp.predict(law, [*y[:9], None, *y[10:]])
    assert run.log_evidence == pytest.approx(np.logaddexp.reduce(filled))
    assert hp.certify(run).rounds == 49


def test_hidden_markov_is_a_numpyro_model():
    law, y = hp.HiddenMarkov(3, hidden=2).draw(0, 1), np.array([0, 2, 2, 1, 0])
    scores = log_likelihood(law.family, law.parameters, y, batch_ndims=0)["y"]
    np.testing.assert_allclose(scores, hp.predict(law, y).log_scores, rtol=1e-5)
