"""What was stored opens whole: in another process, from an earlier release, and after a class gains a setting."""

import dataclasses
import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import hpregret as hp
from hpregret.storage import descriptions, format_1, learner_file
from hpregret.studies.grid import read_grid
from tests.stored.models_of_format_1 import MODELS, SERIES
from tests.stored.models_of_format_2 import LEARNERS, PANEL

STORED = Path(__file__).with_name("stored")

IN_ANOTHER_PROCESS = """
import sys, numpy as np, hpregret as hp
from tests.stored.models_of_format_1 import MODELS, SERIES
def holds_the_quantiles(learner):
    chances = learner.run().forecasts.rows(np.arange(24)).cdf(old.attachments["quantiles"])
    np.testing.assert_allclose(chances, np.tile([0.05, 0.5, 0.95], (24, 1)), rtol=1e-6)
for name, model in MODELS.items():
    old = hp.Learner.load(f"tests/stored/{name}-format-1.learner", model)
    holds_the_quantiles(old)
path = sys.argv[1]
if sys.argv[2] == "save":
    old.save(path)
else:
    new = hp.Learner.load(path, model)
    new.update(10.0)
    holds_the_quantiles(new)
    np.testing.assert_allclose(new.forecast().quantiles(), old.attachments["quantiles"][-1], atol=0.2)
    assert np.nansum(new.run().log_scores[:-1]) == old.run().log_evidence
"""


@pytest.mark.usefixtures("optimised")
@pytest.mark.thorough
def test_past_forecasts_survive_any_hash_seed(tmp_path):
    for seed, job in [("1", "save"), ("3", "load")]:
        command = [sys.executable, "-c", IN_ANOTHER_PROCESS, tmp_path / "learner", job]
        subprocess.run(command, check=True, cwd=STORED.parents[1], env=os.environ | {"PYTHONHASHSEED": seed})


def test_forecasts_that_format_1_lost_are_made_again(monkeypatch):
    original = format_1.named_forecasts

    def with_digits_lost(like, stored, *rest):
        return original(like, stored | {"0/0": stored["0/0"].astype(int) // 8}, *rest)

    monkeypatch.setattr(format_1, "named_forecasts", with_digits_lost)
    learner = hp.Learner.load(STORED / "normal-format-1.learner", MODELS["normal"])
    np.testing.assert_allclose(learner.run().quantiles()[4:], learner.attachments["quantiles"][4:], atol=0.2)
    np.testing.assert_array_equal(learner.run().outcomes, SERIES)


def forecast_of(result):
    return result.quantiles() if result.probabilities is None else result.probabilities


def assert_whole(learner, kept):
    run, count = learner.run(), len(kept["log_scores"])
    np.testing.assert_array_equal(run.log_scores[:count], kept["log_scores"])
    np.testing.assert_allclose(forecast_of(run)[:count], kept["past"], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::hpregret.EngineWarning")
@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_of_format_2_opens_whole_and_carries_on(name, tmp_path):
    family, _, y, groups = LEARNERS[name]
    learner = hp.Learner.load(STORED / f"{name}-format-2.learner", family)
    kept, group = learner.attachments, None if groups is None else groups[-1]
    assert_whole(learner, kept)
    pd.testing.assert_series_equal(pd.Series(learner.run().outcomes), pd.Series(y))
    # A particle filter's forecast has draws of its own, and a memory that cannot be shown is learned again.
    expected = kept["next"]
    if name == "adaptive-numbers":
        assert learner.family == hp.adaptive()
        expected = hp.predict(hp.adaptive(), y, groups=groups).next.quantiles()
    np.testing.assert_allclose(forecast_of(learner.forecast(group)), expected, rtol=0.02 if "smc-" in name else 1e-6)
    learner.update(y[0], group)
    learner.save(tmp_path / "learner")
    again = hp.Learner.load(tmp_path / "learner", family)
    assert len(again) == len(y) + 1
    assert_whole(again, kept)


def test_a_dated_state_of_format_2_opens_whole_and_carries_on(cli):
    shutil.copy(STORED / "daily-numbers-format-2.learner", "state")
    learner = hp.Learner.load("state")
    assert_whole(learner, learner.attachments)
    today = PANEL[-3:].assign(date=pd.Timestamp("2024-01-21"))
    today.to_csv("today.csv", index=False)
    pd.concat([PANEL, today]).to_csv("whole.csv", index=False)
    carried = cli("predict", "today.csv", "--state", "state", "--json").json()
    clean = cli("predict", "whole.csv", "--column", "sales", "--group", "site", "--time", "date", "--json").json()
    assert (carried["rounds"], carried["gaps"]) == (62, 1)
    assert carried["log_evidence"] == pytest.approx(clean["log_evidence"])
    for ours, theirs in zip(carried["upcoming"], clean["upcoming"], strict=True):
        assert ours["calibrated"] == pytest.approx(theirs["calibrated"])


@pytest.fixture
def newer_markov(monkeypatch):
    def install():
        fields = [("novelty", float, 1.0)]
        newer = dataclasses.make_dataclass("Markov", fields, bases=(hp.Markov,), frozen=True, repr=False)
        monkeypatch.setattr("hpregret.families.Markov", newer)
        return newer

    return install


def test_a_new_setting_does_not_orphan_a_learner(tmp_path, newer_markov):
    learner = hp.Learner(hp.Markov("ab"))
    learner.extend("abba")
    learner.save(tmp_path / "learner")
    newer = newer_markov()
    assert len(hp.Learner.load(tmp_path / "learner", newer("ab"))) == 4
    with pytest.raises(ValueError, match="was saved with"):
        hp.Learner.load(tmp_path / "learner", newer("ab", novelty=2.0))
    assert descriptions.describe(newer("ab", novelty=2.0), lasting=True) != descriptions.describe(newer("ab"), True)


POISSON = """import numpyro
import numpyro.distributions as dist


def model(y):
    numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.Gamma(2, 1))), obs=y)
"""


@pytest.mark.parametrize(
    ("grid", "released"),
    [
        (
            'model = ["markov", "universal"]\nloss = ["brier", "costs.csv"]',
            ["0da7b08fabee", "78f0cc70415f", "0b1fbab73644", "de8a7e141cd4"],
        ),
        ('model = "hidden-markov"\nengine = ["smc", "nuts", "svb"]', ["134bdb5f5479", "13014642c6be", "3d73dd457e4d"]),
        ('model = "m.py:model"', ["ada9302ef75d"]),
    ],
)
def test_studies_keep_the_names_that_the_first_release_gave_them(grid, released, tmp_path, newer_markov):
    (tmp_path / "costs.csv").write_text("action,0,1\nstay,0,5\ngo,1,1\n")
    (tmp_path / "m.py").write_text(POISSON)
    (tmp_path / "sweep.toml").write_text(f"{grid}\nhorizon = 20\nruns = 2\n")
    newer_markov()
    assert [entry.name[-12:] for entry in read_grid(tmp_path / "sweep.toml")] == released


def test_a_small_file_that_unpacks_to_a_huge_one_is_refused_unread(tmp_path, monkeypatch):
    path = tmp_path / "learner"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("manifest.npy", bytes(130 * 2**20))
    monkeypatch.setattr(learner_file, "_array", None)
    with pytest.raises(ValueError, match=r"130 MiB.*limit is 128 MiB"):
        hp.Learner.load(path)


def test_a_header_that_claims_a_huge_array_is_damage(tmp_path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": (2**50,)}
    )
    with zipfile.ZipFile(tmp_path / "learner", "w") as archive:
        archive.writestr("manifest.npy", header.getvalue())
    with pytest.raises(ValueError, match="damaged"):
        hp.Learner.load(tmp_path / "learner")


def test_a_model_with_its_sites_in_another_order_is_not_given_the_saved_particles():
    def reordered(y):
        noise, mean = numpyro.sample("noise", dist.LogNormal(0, 0.5)), numpyro.sample("mean", dist.Normal(8, 3))
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)

    with pytest.raises(ValueError, match="not the model that"):
        hp.Learner.load(STORED / "normal-format-1.learner", reordered)
