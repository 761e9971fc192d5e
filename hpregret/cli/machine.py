"""The command line owns its process, so unlike the library it may choose JAX's devices."""

import contextlib
import os
import sys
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


def join_processes(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """With no arguments, JAX finds the other processes through the scheduler."""
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given) and not (all(given) and 0 <= process_id < processes):  # type: ignore[operator]
        raise ValueError("Give --coordinator, --processes and --process-id together, with ids from 0 to N - 1.")
    import jax

    # Results pass through the sweep's folder, so the processes need no sockets for collectives.
    jax.config.update("jax_cpu_collectives_implementation", None)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            coordinator_bind_address=coordinator,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise ValueError(f"--distributed found no Slurm or MPI job, so give --coordinator. ({error})") from error
