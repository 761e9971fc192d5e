"""The environment that make sets up. Stand-in interpreters report a version, so nothing is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
ROOT = Path(__file__).parents[1]
INTERPRETER = """#!/bin/sh
case "$2" in
  *version_info*) exit {too_old};;
  *python_version*) echo {version};;
  venv) rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; touch .venv/pyvenv.cfg;;
  *) echo "$2 under {version}";;
esac
"""


def test_an_old_python_is_refused_and_another_gets_a_new_environment(tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for version in ("3.9", "3.12", "3.13"):
        (tmp_path / version).write_text(INTERPRETER.format(version=version, too_old=int(version == "3.9")))
        (tmp_path / version).chmod(0o755)

    def make(*settings):
        command, only_path = ["make", "--silent", "test", *settings], {"PATH": os.environ["PATH"]}
        done = subprocess.run(command, cwd=tmp_path, env=only_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert "needs Python 3.11 or newer, and ./3.9 is 3.9" in make("PYTHON=./3.9")
    assert not (tmp_path / ".venv").exists()
    subprocess.run(["./3.9", "-m", "venv"], cwd=tmp_path, check=True)
    assert "pip under 3.12\npytest under 3.12" in make("PYTHON=./3.12")
    assert make() == make("PYTHON=./3.12") == "pytest under 3.12\n"
    assert "pip under 3.13\npytest under 3.13" in make("PYTHON=./3.13")


def test_the_gpu_tests_stop_before_installing_anything_where_no_gpu_is_listed(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho No devices were found\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    only_path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["make", "gpu-test"], cwd=tmp_path, env=only_path, capture_output=True, text=True)
    assert done.returncode
    assert "needs an NVIDIA GPU, and nvidia-smi lists none" in done.stderr
    assert not list(tmp_path.glob(".venv*"))
