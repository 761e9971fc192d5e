"""The command line owns its process, so unlike the library it may choose JAX's devices and its cache."""

import contextlib
import hashlib
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import platformdirs

MOST_CACHE_BYTES = 2**29


def use_every_core() -> None:
    """One CPU device for each core, unless the user has chosen. It must come before JAX is imported."""
    if "jax" not in sys.modules and "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(cores or 1))


def keep_compilations() -> None:
    """In the user's cache folder, unless they have chosen. It must come before JAX is imported."""
    if "jax" in sys.modules or os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in ("0", "false"):
        return
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(_private_cache())
        except OSError:
            return
        # A full disk or a damaged entry costs a compilation, and nothing else.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    # By itself JAX keeps only what took over a second, which leaves out most of a first call.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _private_cache() -> Path:
    """Whoever can write there can run code as this user, and a compilation may hold constants of their model."""
    root = platformdirs.user_cache_path("hpregret", appauthor=False) / "compilations"
    root.mkdir(0o700, parents=True, exist_ok=True)
    if hasattr(os, "getuid") and root.stat().st_uid != os.getuid():
        raise PermissionError(root)
    root.chmod(0o700)
    (folder := root / _processor()).mkdir(exist_ok=True)
    # JAX's own limit would lock and list the whole folder at every write, in every process of a sweep.
    entries, total = [(path.stat(), path) for path in root.glob("*/*-cache")], 0
    for entry, path in sorted(entries, key=lambda pair: -max(pair[0].st_atime, pair[0].st_mtime)):
        if (total := total + entry.st_size) > MOST_CACHE_BYTES:
            path.unlink(missing_ok=True)
    return folder


def _processor() -> str:
    """A cluster's hosts share a home folder, and code that was compiled for one's instructions may crash another."""
    listing = Path("/proc/cpuinfo")
    features = re.findall(r"^(?:flags|Features).*", listing.read_text() if listing.exists() else "", re.MULTILINE)
    return hashlib.sha256("".join(features[:1]).encode()).hexdigest()[:12]


def on_device(kind: str | None) -> contextlib.AbstractContextManager[Any]:
    if kind is None:
        return contextlib.nullcontext()
    from hpregret.devices import device

    return device(kind)
