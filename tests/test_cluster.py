"""How a sweep finds the other processes and its GPUs, from a job's variables. No socket is opened."""

import ipaddress
import os
import socket
from unittest import mock

import jax
import numpy as np
import pytest

from hpregret.cli.cluster import with_other_processes
from hpregret.combine.weights import Weights
from hpregret.studies.side_by_side import runs_a_batch

HOSTS = {"node1": "192.0.2.1", "debian": "127.0.1.1", "localhost": "127.0.0.1"}
SLURM = {
    f"SLURM_{name}": value
    for name, value in {
        "JOB_ID": 1,
        "STEP_NODELIST": "node[1-2]",
        "STEP_NUM_NODES": 2,
        "NTASKS": 8,
        "PROCID": 7,
        "LOCALID": 3,
    }.items()
}
MPI_5 = {
    f"OMPI_COMM_WORLD_{name}": value for name, value in {"SIZE": 4, "RANK": 3, "LOCAL_RANK": 1, "LOCAL_SIZE": 2}.items()
}


def resolve(host, _):
    try:
        return [(0, 0, 0, "", (HOSTS.get(host) or str(ipaddress.ip_address(host)), 0))]
    except ValueError:
        raise socket.gaierror(-2, "Name or service not known") from None


@pytest.fixture
def join(monkeypatch):
    monkeypatch.setattr("jax.distributed.initialize", initialize := mock.Mock())
    monkeypatch.setattr("jax.config.update", mock.Mock())
    monkeypatch.setattr("socket.getaddrinfo", resolve)

    def join(variables, coordinator=None, processes=None, process_id=None):
        with (
            mock.patch.dict(os.environ, {name: str(value) for name, value in variables.items()}, clear=True),
            with_other_processes(coordinator, processes, process_id),
        ):
            place, options = initialize.call_args
        return *place, options["coordinator_bind_address"], options["local_device_ids"]

    return join


@pytest.mark.parametrize(
    ("more", "gpus"),
    [
        ({}, [3]),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [3]),
        ({"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, [1]),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_TRES_PER_TASK": "cpu=8,gres/gpu=2"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_TRES_PER_TASK": "cpu=8"}, [3]),
        ({"SLURM_GPUS_PER_TASK": 2}, None),
        ({"SLURM_STEP_NUM_NODES": 8}, None),
        ({"JAX_LOCAL_DEVICE_IDS": "0,2"}, None),
    ],
)
def test_a_slurm_task_listens_on_its_own_address_and_takes_gpus_that_it_sees(join, more, gpus):
    assert join(SLURM | more) == ("node1:61441", 8, 7, "node1:61441", gpus)


def test_the_variables_of_jax_are_obeyed(join):
    chosen = {"JAX_COORDINATOR_ADDRESS": "debian:99", "JAX_COORDINATOR_BIND_ADDRESS": "192.0.2.9:99"}
    assert join(SLURM | chosen) == ("debian:99", 8, 7, "192.0.2.9:99", [3])


@pytest.mark.parametrize("outer", [{}, SLURM], ids=["alone", "inside Slurm"])
def test_open_mpi_5_needs_only_the_coordinator(join, outer):
    assert join(outer | MPI_5, "node1:99") == ("node1:99", 4, 3, "node1:99", [1])
    with pytest.raises(ValueError, match="give --coordinator"):
        join(outer | MPI_5)


def test_open_mpi_4_needs_nothing(join):
    found = join(MPI_5 | {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://192.0.2.5:34911"})
    assert found == ("192.0.2.5:61441", 4, 3, "192.0.2.5:61441", [1])


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]", "node1"])
def test_an_address_that_is_meant_is_taken(join, host):
    assert join({}, f"{host}:99", 2, 0) == (f"{host}:99", 2, 0, f"{host}:99", None)


def test_a_name_for_the_loopback_serves_one_host_only(join):
    job = SLURM | {"SLURM_STEP_NODELIST": "debian,other"}
    with pytest.raises(ValueError, match=r"means 127\.0\.1\.1"):
        join(job)
    assert join(job | {"SLURM_STEP_NUM_NODES": 1})[0] == "debian:61441"


@pytest.mark.parametrize(
    ("variables", "given", "cause"),
    [
        ({}, (), "No Slurm or MPI job"),
        ({}, ("node1:99",), "No Slurm or MPI job"),
        ({}, ("node1:99", 2), "together"),
        ({}, ("node1:99", 2, 2), "from 0 to 1"),
        ({}, ("node1", 2, 0), "HOST:PORT"),
        ({}, ("nowhere:99", 2, 0), "Cannot find"),
        (MPI_5 | {"OMPI_MCA_orte_hnp_uri": "4096.0;usock://x"}, (), "Give --coordinator"),
    ],
)
def test_a_job_that_cannot_meet_is_refused(join, variables, given, cause):
    with pytest.raises(ValueError, match=cause):
        join(variables, *given)


def test_each_gpu_gets_its_share_of_the_runs(monkeypatch):
    monkeypatch.setattr("hpregret.devices.platform", lambda: "gpu")
    monkeypatch.setattr("jax.device_count", lambda _: 4)
    monkeypatch.setattr("hpregret.devices.memory", lambda: 2**36)
    assert runs_a_batch(cells=8, runs=4000) == 1024


def test_long_switching_needs_no_cpu_backend(monkeypatch):
    def weights():
        return Weights(np.full(3, 1 / 3), switching=True).follow(np.log(np.random.default_rng(0).random((3, 3000))))

    expected = weights()
    monkeypatch.setattr("hpregret.devices.jax", only_gpu := mock.Mock(wraps=jax))
    only_gpu.config.jax_platforms, only_gpu.local_devices.side_effect = "cuda", RuntimeError("Unknown backend cpu")
    np.testing.assert_array_equal(weights(), expected)
