"""The command line owns its process, so unlike the library it may choose JAX's devices."""

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

_HEARTBEAT_SECONDS = 30


def use_every_core() -> None:
    """One CPU device for each core, unless the user has chosen. It must come before JAX is imported."""
    if "jax" not in sys.modules and "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(cores or 1))


def on_device(kind: str | None) -> contextlib.AbstractContextManager[Any]:
    if kind is None:
        return contextlib.nullcontext()
    from hpregret.devices import device

    return device(kind)


@contextlib.contextmanager
def with_other_processes(coordinator: str | None, processes: int | None, process_id: int | None) -> Iterator[None]:
    """With no arguments, the scheduler says where the others are."""
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given) and not (all(given) and 0 <= process_id < processes):  # type: ignore[operator]
        raise ValueError("Give --coordinator, --processes and --process-id together, with ids from 0 to N - 1.")
    import jax

    # JAX's own reading of the scheduler. It is asked first because by itself it would listen on every interface.
    from jax._src.clusters import ClusterEnv

    coordinator, processes, process_id, own_gpu = ClusterEnv.auto_detect_unset_distributed_params(
        coordinator, processes, process_id, None, None, 300
    )
    if coordinator is None:
        raise ValueError(
            "--distributed found no Slurm or MPI job, so give --coordinator, --processes and --process-id."
        )
    # Results pass through the sweep's folder, so the processes need no sockets for collectives.
    jax.config.update("jax_cpu_collectives_implementation", None)
    # That service would swallow SIGTERM, to let a checkpoint be written. A sweep can stop at any moment.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        local_device_ids=None if _has_gpus_of_its_own() else own_gpu,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
    )
    try:
        yield
    except BaseException as error:
        # At exit JAX would wait five minutes for the others, who are waiting for this process's work.
        atexit.register(_leave_at_once, 2 if isinstance(error, ValueError) else 1)
        raise


def _has_gpus_of_its_own() -> bool:
    """Otherwise the tasks on a host all see its GPUs, and each takes one."""
    read = os.environ.get
    is_alone = "SLURM_NTASKS" in os.environ and read("SLURM_NTASKS") == read(
        "SLURM_STEP_NUM_NODES", read("SLURM_NNODES")
    )
    return is_alone or "SLURM_GPUS_PER_TASK" in os.environ or read("OMPI_COMM_WORLD_LOCAL_SIZE") == "1"


def _leave_at_once(status: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
