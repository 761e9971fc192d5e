import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import hpregret as hp
from hpregret.studies.grid import read_grid
from hpregret.studies.study import Study
from hpregret.studies.sweep_folder import SweepFolder

GRID = "order = [1, 3]\nhorizon = 200\nruns = 20_000\n"
# The sweep dies in the middle of its n-th write: the bytes are in place, and the rename is still to come.
DYING = """
import os, resource, signal, sys
from hpregret.cli import main
left, sync = int(sys.argv[1]), os.fsync
def fsync(descriptor):
    global left
    if (left := left - 1) == 0:
        os.ftruncate(descriptor, 1000)
        os.kill(os.getpid(), signal.SIGKILL)
    sync(descriptor)
os.fsync = fsync
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
main(sys.argv[3:])
"""


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    path = tmp_path_factory.mktemp("grid") / "grid.toml"
    path.write_text(GRID)
    return path


@pytest.fixture(scope="module")
def left_alone(grid):
    hp.sweep(grid, grid.parent / "out")
    return hp.load_sweep(grid.parent / "out")


@pytest.fixture
def start(grid, tmp_path):
    started = []

    def start(*options, devices=1, dies_at=0, largest_file=10**9):
        command = [
            sys.executable,
            "-c",
            DYING,
            str(dies_at),
            str(largest_file),
            "sweep",
            grid,
            "--out",
            tmp_path,
            *map(str, options),
        ]
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def assert_same(folder, expected):
    found = hp.load_sweep(folder)
    assert found.keys() == expected.keys()
    for name, study in found.items():
        xr.testing.assert_identical(study, expected[name])
    assert {path.name for path in folder.iterdir()} == {".sweep.lock", *(f"{name}.nc" for name in expected)}


def test_a_sweep_is_its_studies_with_their_settings(left_alone):
    assert sorted(study.attrs["order"] for study in left_alone.values()) == [1, 3]
    for study in left_alone.values():
        order = int(study.attrs["order"])
        xr.testing.assert_equal(study, hp.simulate(hp.Markov(2, order, 1, [0] * order), 200, 20_000))
        assert {"jax_version", "hpregret_version", "format_version", "device", "seed"} <= study.attrs.keys()


@pytest.mark.thorough
def test_killed_while_writing_and_resumed_on_other_devices(start, left_alone, tmp_path):
    assert start(devices=1, dies_at=2).wait(120) == -9
    (chunk,) = tmp_path.rglob("*.npy")
    written = chunk.stat().st_mtime_ns
    # Two more chunks finish the first study, so the third write is its .nc file.
    assert start(devices=3, dies_at=3).wait(120) == -9
    assert (chunk.stat().st_mtime_ns, list(tmp_path.glob("*.nc"))) == (written, [])
    assert list(tmp_path.glob(".*.partial"))
    assert start(devices=2).wait(120) == 0
    assert_same(tmp_path, left_alone)


def two_processes(start, **second):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        joined = "--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2, "--process-id"
    return start(*joined, 0), start(*joined, 1, **second)


@pytest.mark.parametrize("finished_by", ["two processes", "one"])
@pytest.mark.thorough
def test_two_processes_one_of_which_is_killed(start, left_alone, tmp_path, grid, finished_by):
    first, second = two_processes(start, dies_at=2)
    assert second.wait(120) == -9
    time.sleep(0.3)
    first.kill()
    first.wait()
    assert len(list(tmp_path.glob("*.nc"))) < 2
    if finished_by == "one":
        hp.sweep(grid, tmp_path)
    else:
        assert [process.wait(120) for process in two_processes(start)] == [0, 0]
    assert_same(tmp_path, left_alone)


@pytest.mark.thorough
def test_a_process_that_fails_or_is_told_to_stop_leaves_at_once(start):
    first, second = two_processes(start, largest_file=1000)
    assert "File too large" in second.communicate(timeout=120)[1]
    assert second.returncode == 1
    first.terminate()
    assert first.wait(20) == -signal.SIGTERM


def test_hosts_with_different_devices_see_each_others_chunks(tmp_path, grid, monkeypatch):
    entry = read_grid(grid)[0]
    monkeypatch.setattr("hpregret.devices.device_name", lambda: "gpu (one kind)")
    SweepFolder(tmp_path).write_chunk(entry, range(2), np.zeros(1))
    monkeypatch.setattr("hpregret.devices.device_name", lambda: "gpu (another)")
    assert SweepFolder(tmp_path).done(entry).sum() == 2


@pytest.mark.parametrize("room", [1_000_000, 20_000_000], ids=["in a chunk", "in a study"])
@pytest.mark.thorough
def test_a_full_disk_harms_no_finished_study(start, left_alone, tmp_path, grid, room):
    kept, lost = hp.sweep(grid, tmp_path)
    lost.unlink()
    process = start(largest_file=room)
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert "Error: File too large" in message
    assert "Traceback" not in message
    assert list(tmp_path.glob("*.nc")) == [kept]
    hp.sweep(grid, tmp_path)
    assert_same(tmp_path, left_alone)


@pytest.mark.thorough
def test_a_second_sweep_on_the_folder_is_refused(start, tmp_path):
    with SweepFolder(tmp_path).claimed():
        process = start()
        assert "Another sweep is running" in process.communicate(timeout=120)[1]
    assert process.returncode == 2


def test_finished_studies_are_kept_and_other_settings_are_not_mixed_in(cli, monkeypatch):
    Path("grid.toml").write_text("runs = 10\nhorizon = 20\nloss = 'costs.csv'")
    Path("costs.csv").write_text("action,0,1\nstay,0,5\ngo,1,1")
    first = cli("sweep", "grid.toml", "--out", "out").out
    with monkeypatch.context() as patch:
        patch.setattr(Study, "compute", None)
        assert cli("sweep", "grid.toml", "--out", "out").out == first
    Path("costs.csv").write_text("action,0,1\nstay,0,2\ngo,1,1")
    assert "from other settings" in cli("sweep", "grid.toml", "--out", "out").err
    assert sorted(study.attrs["loss_range"] for study in hp.load_sweep("out").values()) == [2, 5]


def test_a_users_model_beside_a_built_in_one(tmp_path):
    source = "import numpyro, numpyro.distributions as d\ndef m(y): numpyro.sample('y', d.Bernoulli({}), obs=y)"
    (tmp_path / "mine.py").write_text(source.format(0.3))
    (tmp_path / "grid.toml").write_text("model = ['markov', 'mine.py:m']\norder = [0, 1]\nruns = 2\nhorizon = 20")
    before = hp.sweep(tmp_path / "grid.toml", tmp_path / "out")
    (tmp_path / "mine.py").write_text(source.format(0.4))
    after = hp.sweep(tmp_path / "grid.toml", tmp_path / "out")
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizons = 10", "unknown key 'horizons'. Did you mean 'horizon'?"),
        ("order = [1, -1]", "where order = -1: order takes"),
        ("runs = 'many'", "runs takes a whole number"),
        ("seed = []", "seed takes"),
        ("model = 'universal'\nengine = ['exact', 'nuts']", "closed form only"),
        ("loss = ['brier', 'hinge']", "loss takes"),
        ("hidden = 3", "none of its models takes"),
        ("model = 'nowhere.py:f'", "no model file"),
        ("horizon = ", "not a TOML file"),
    ],
)
def test_the_whole_file_is_checked_before_any_work(cli, text, message):
    Path("grid.toml").write_text(text)
    assert message in cli("sweep", "grid.toml", "--out", "out", status=2).err
    assert not Path("out").exists()


def test_a_study_in_format_1_still_opens():
    (study,) = hp.load_sweep(Path(__file__).with_name("stored")).values()
    today = hp.simulate(hp.Markov(2, 3, 1, [0] * 3), 10, 4)
    xr.testing.assert_allclose(*(own["envelope"].sel(bound="tail_redundancy") for own in (study, today)))
    assert hp.summarise(study).loc["expected_tv", "envelope"] == pytest.approx(2 * study["tv"][:, -1].mean().item())
