import gc
import json
import os
from pathlib import Path
from types import SimpleNamespace

import jax
import matplotlib
import pytest
from hypothesis import settings

from hpregret import devices
from hpregret.cli import main

# Tests of each kind of kernel against an oracle, and of promises that hold to the last digit, which an optimiser could
# break. They get the mark `as_a_user`, as any other test may.
AS_A_USER = (
    "test_context_tree.py::test_every_forecast_is_that_of_bayesml",
    "test_drift.py::test_adaptive_is_the_mixture_of_its_trees_live_saved_or_whole",
    "test_engines.py::test_a_saved_learner_resumes_to_identical_results[smc]",
    "test_engines.py::test_the_papers_experiment[broderick]",
    "test_gallery.py::test_hidden_markov_against_hmmlearn",
    "test_kalman.py::test_a_structural_model_against_statsmodels",
    "test_markov.py::test_blocks_carry_gaps_and_groups_across_their_edges",
    "test_simulate.py::test_a_run_depends_on_the_seed_and_its_number_alone",
    "test_simulate.py::test_the_table_of_the_papers_experiment",
    "test_simulate.py::test_the_vector_log",
    "test_user_models.py::test_the_papers_model_as_a_plain_function",
)

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
gc.set_threshold(100_000)


def pytest_addoption(parser):
    parser.addoption("--as-a-user", action="store_true", help="compile exactly as a user's process does")


def pytest_configure(config):
    """Most of the suite's time is compilation, so it is done quickly, and kept for other workers and later runs."""
    config.addinivalue_line("markers", "as_a_user: `make test-thorough` runs these again, with --as-a-user")
    if config.getoption("--as-a-user"):
        return
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    for name, value in {
        "jax_compilation_cache_dir": str(Path(__file__).parents[1] / ".pytest_cache" / "jax"),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_traceback_in_locations_limit": 0,
    }.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    missing = set(AS_A_USER)
    for item in items:
        if names := {f"{item.path.name}::{name}" for name in (item.name, item.originalname)}.intersection(AS_A_USER):
            item.add_marker("as_a_user")
            missing -= names
    if missing and config.getoption("--as-a-user") and config.args_source != config.ArgsSource.ARGS:
        raise pytest.UsageError(f"AS_A_USER names tests that are gone: {', '.join(sorted(missing))}")


def pytest_runtest_setup():
    """Tracing makes objects by the million, and each collection would walk through all that earlier tests left."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def _thawed():
    """Frozen garbage keeps its compiled code mapped, and a process crashes at Linux's limit of 65,530 maps."""
    gc.unfreeze()
    gc.collect()


@pytest.fixture
def data():
    """Real sequences, which are not part of the project."""
    if not os.environ.get("HPREGRET_DATA"):
        pytest.skip("HPREGRET_DATA does not name a folder of real sequences")
    return Path(os.environ["HPREGRET_DATA"])


@pytest.fixture
def optimised(monkeypatch, pytestconfig):
    """For a test that spends longer running its compiled code than compiling it."""
    if not pytestconfig.getoption("--as-a-user"):
        monkeypatch.setitem(devices.FOR_KERNELS, "xla_backend_optimization_level", 1)
        monkeypatch.delenv("XLA_FLAGS")


@pytest.fixture
def compilations():
    """A list that grows by one at each compilation."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return SimpleNamespace(out=out, err=err, text=" ".join(out.split()), json=lambda: json.loads(out))

    return run
