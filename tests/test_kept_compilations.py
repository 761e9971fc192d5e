"""Compilations that one process keeps serve the next."""

import os
import stat
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from hpregret.cli import machine

MODELS = """
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import plate, sample
from numpyro.contrib.control_flow import scan

import hpregret as hp


def plain(y):
    weight, spread = sample("weight", dist.Normal(0, 1)), sample("spread", dist.Gamma(2, 2))
    sample("y", dist.StudentT(5, weight * y[:-1], spread), obs=y[1:])


def scanned(y):
    gain, spread, tails = (sample(name, dist.Uniform(0.1, 0.9)) for name in ("gain", "spread", "tails"))

    def step(level, outcome):
        sample("y", dist.StudentT(2 / tails, level, spread), obs=outcome)
        return level + gain * (outcome - level), None

    scan(step, 0.0, y)


def kalman(y):
    hp.kalman("y", y, state_cov=sample("drift", dist.HalfNormal(1)), noise_cov=1, initial_cov=1)


def latent(y):
    with plate("time", len(y)):
        shocks = sample("shocks", dist.Laplace(sample("drift", dist.Normal(0, 1)), 0.5))
        sample("y", dist.Normal(jnp.cumsum(shocks), 1), obs=y)


events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
run = hp.predict(globals()[sys.argv[1]], np.sin(np.arange(30)), engine=hp.SMC(64))
run.quantiles()
print(events.count("cache_hits"), events.count("cache_misses"), run.log_scores[1:].sum())
"""


def in_another_process(*arguments, **variables):
    inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    settings = inherited | {"PYTHONPATH": str(Path(__file__).parents[1])} | variables
    return subprocess.run(
        [sys.executable, *map(str, arguments)], env=settings, capture_output=True, text=True, check=True
    )


@pytest.mark.thorough
@pytest.mark.parametrize("model", ["plain", "scanned", "kalman", "latent"])
def test_a_process_with_another_hash_seed_compiles_nothing(model, tmp_path):
    kept = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    (_, compiled, score), *later = (
        in_another_process("-c", MODELS, model, PYTHONHASHSEED=seed, **kept).stdout.split() for seed in "123"
    )
    assert int(compiled) > 0
    for hits, misses, own in later:
        assert (int(hits) >= int(compiled), misses, own) == (True, "0", score)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The cache folder of a command that has not yet imported JAX."""
    monkeypatch.setattr(machine, "sys", SimpleNamespace(modules={}))
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(machine.platformdirs, "user_cache_path", lambda name, **_: tmp_path / name)
    return tmp_path / "hpregret"


def test_the_folder_is_private_and_trimmed(home, monkeypatch):
    machine.keep_compilations()
    folder = Path(os.environ.pop("JAX_COMPILATION_CACHE_DIR"))
    for age, name in enumerate("bca"):
        (folder / f"{name}-cache").write_bytes(bytes(100))
        os.utime(folder / f"{name}-cache", (1000 - age, 1000 - age))
    folder.parent.chmod(0o777)
    monkeypatch.setattr(machine, "MOST_CACHE_BYTES", 250)
    machine.keep_compilations()
    assert sorted(path.name for path in folder.iterdir()) == ["b-cache", "c-cache"]
    assert (folder.parent, stat.S_IMODE(folder.parent.stat().st_mode)) == (home / "compilations", 0o700)


@pytest.mark.parametrize("choice", [("JAX_COMPILATION_CACHE_DIR", "mine"), ("JAX_ENABLE_COMPILATION_CACHE", "false")])
def test_the_users_own_choice_wins(home, choice):
    os.environ.update([choice])
    machine.keep_compilations()
    assert os.environ.get("JAX_COMPILATION_CACHE_DIR") == dict([choice]).get("JAX_COMPILATION_CACHE_DIR")
    assert not home.exists()


def test_a_folder_that_cannot_be_made_is_done_without(home):
    home.write_text("a file is in the way")
    machine.keep_compilations()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


@pytest.mark.thorough
def test_a_second_command_compiles_nothing_and_a_damaged_entry_is_harmless(tmp_path):
    (tmp_path / "y.txt").write_text("0110" * 20)
    command = "-m", "hpregret", "predict", tmp_path / "y.txt", "--model", "markov"

    def run(seed):
        done = in_another_process(*command, PYTHONHASHSEED=seed, HOME=str(tmp_path), XDG_CACHE_HOME=str(tmp_path))
        return done.stdout, done.stderr, sorted(tmp_path.rglob("*-cache"))

    _, errors, entries = first = run("1")
    assert entries
    assert not errors
    assert run("2") == first
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:20])
    assert run("3") == first
