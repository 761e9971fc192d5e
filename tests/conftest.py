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

# Most of the suite's time is compilation, so it is done quickly, and kept for other workers and later runs.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
devices.FOR_KERNELS |= devices.QUICK_TO_COMPILE
for name, value in {
    "jax_compilation_cache_dir": str(Path(__file__).parents[1] / ".pytest_cache" / "jax"),
    "jax_persistent_cache_min_compile_time_secs": 0,
    "jax_traceback_in_locations_limit": 0,
}.items():
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
gc.set_threshold(100_000)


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
def optimised(monkeypatch):
    """For a test that spends longer running its compiled code than compiling it."""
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
