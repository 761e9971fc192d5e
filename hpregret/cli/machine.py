"""The command line owns its process, so unlike the library it may choose JAX's devices."""

import contextlib
import os
import sys
from typing import Any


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
