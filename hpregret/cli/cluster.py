"""Meet the other processes of a sweep, which a scheduler or the user has started."""

import atexit
import contextlib
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator

_HEARTBEAT_SECONDS = 30


@contextlib.contextmanager
def with_other_processes(coordinator: str | None, processes: int | None, process_id: int | None) -> Iterator[None]:
    """What is not given is read from JAX's variables, and then from the scheduler's."""
    coordinator, processes, process_id, local_id = _place_in_job(
        coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS"), processes, process_id
    )
    # By itself JAX would listen on every interface.
    bind_address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or _reachable(coordinator, processes)
    import jax

    # Results pass through the sweep's folder, so the processes need no sockets for collectives.
    jax.config.update("jax_cpu_collectives_implementation", None)
    # That service would swallow SIGTERM, to let a checkpoint be written. A sweep can stop at any moment.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        local_device_ids=_own_gpus(local_id),
        cluster_detection_method="deactivate",
        coordinator_bind_address=bind_address,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
    )
    try:
        yield
    except BaseException as error:
        # At exit JAX would wait five minutes for the others, who are waiting for this process's work.
        atexit.register(_leave_at_once, 2 if isinstance(error, ValueError) else 1)
        raise


def _place_in_job(
    coordinator: str | None, processes: int | None, process_id: int | None
) -> tuple[str, int, int, int | None]:
    """The coordinator, the count of processes, and this one's number in the job and on its host."""
    from hpregret.internals import clusters

    read, local_ids = os.environ.get, None
    if (processes is None) != (process_id is None):
        raise ValueError("Give --processes and --process-id together.")
    # JAX does not know Open MPI 5, and inside a Slurm job would take the launcher's daemons for the tasks.
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        if coordinator is None and "://" not in read("OMPI_MCA_orte_hnp_uri", ""):
            raise ValueError("This MPI job does not say where process 0 runs, so give --coordinator HOST:PORT.")
        local_ids = [int(read("OMPI_COMM_WORLD_LOCAL_RANK", 0))]
        if processes is None:
            processes, process_id = int(os.environ["OMPI_COMM_WORLD_SIZE"]), int(os.environ["OMPI_COMM_WORLD_RANK"])
    try:
        coordinator, processes, process_id, found = clusters.detected(coordinator, processes, process_id, local_ids)
    except RuntimeError as error:
        raise ValueError(f"{error} Give --coordinator HOST:PORT.") from error
    if coordinator is None or processes is None or process_id is None:
        raise ValueError("No Slurm or MPI job was found, so give --coordinator, --processes and --process-id together.")
    if not 0 <= process_id < processes:
        raise ValueError(f"--process-id takes a number from 0 to {processes - 1}, not {process_id}.")
    return coordinator, processes, process_id, found[0] if found else None


def _reachable(coordinator: str, processes: int) -> str:
    """Debian and Ubuntu resolve a host's own name to 127.0.1.1, where no other host could call it."""
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal():
        raise ValueError(f"--coordinator takes HOST:PORT, not {coordinator!r}.")
    host = host.strip("[]")
    try:
        addresses = {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except socket.gaierror as error:
        raise ValueError(f"Cannot find the coordinator's host {host!r}: {error.strerror}.") from error
    read = os.environ.get
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        is_one_host = read("OMPI_COMM_WORLD_LOCAL_SIZE") == str(processes)
    else:
        is_one_host = processes == 1 or read("SLURM_STEP_NUM_NODES") == "1"
    is_meant = is_one_host or host in {"localhost", *addresses}
    if not is_meant and all(ipaddress.ip_address(address).is_loopback for address in addresses):
        raise ValueError(
            f"On this host {host!r} means {min(addresses)}, which other hosts cannot reach. Give --coordinator the "
            f"address of process 0 on their network, or localhost:{port} if they all run here."
        )
    return coordinator


def _own_gpus(local_id: int | None) -> list[int] | None:
    """None leaves it to JAX: those in `JAX_LOCAL_DEVICE_IDS`, or else all that the task sees."""
    read = os.environ.get
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        has_its_own = read("OMPI_COMM_WORLD_LOCAL_SIZE") == "1"
    else:
        is_alone = read("SLURM_NTASKS") == read("SLURM_STEP_NUM_NODES", read("SLURM_NNODES", ""))
        has_its_own = is_alone or "gpu" in read("SLURM_TRES_PER_TASK", "") or "SLURM_GPUS_PER_TASK" in os.environ
    if local_id is None or has_its_own or read("JAX_LOCAL_DEVICE_IDS"):
        return None
    visible = read("CUDA_VISIBLE_DEVICES")
    return [local_id % len(visible.split(",")) if visible else local_id]


def _leave_at_once(status: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
