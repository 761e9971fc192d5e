"""Where compiled code runs, and in what precision. No global JAX setting is changed."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax

# For code that is compiled for each model. On a CPU, its arrays are too small to gain from threads or from tree sums.
FOR_KERNELS: dict[str, Any] = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
}
# XLA refuses an option that it does not know, so these two are only for the versions that are known to have them.
if jax.__version_info__ < (0, 13):
    # YNNPACK is quick at products of matrices, but its sums cannot be fused, and are three times slower.
    FOR_KERNELS["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
# For code that is compiled once and then runs for long, where the newer emitters are up to four times as fast.
FOR_LONG_LOOPS = dict(FOR_KERNELS)
if jax.__version_info__ < (0, 11):
    # The older emitters compile in half the time.
    FOR_KERNELS["xla_cpu_use_fusion_emitters"] = False
# A CPU gets through about this many numbers in the time that a GPU takes to launch the kernels of one step.
_LEAST_WIDTH = 2**14


def float64_jit(function: Callable, **options: Any) -> Callable:
    """`jax.jit`, always traced and run in float64 whatever the caller's own precision."""
    # A function may be traced in one way for a wide device, and in another for a narrow one.
    narrow, wide = (jax.jit(functools.wraps(function)(functools.partial(function)), **options) for _ in range(2))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with jax.enable_x64(True):
            return (wide if is_wide() else narrow)(*args, **kwargs)

    return call


def float64_jit_method(function: Callable, **options: Any) -> Callable:
    """`float64_jit` for each first argument, which the options do not count. The compiled code is freed with it.

    As a static argument it would be kept for good, and enough kernels use up the memory maps that Linux allows.
    """
    compiled: weakref.WeakKeyDictionary[Any, Callable] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def call(owner: Any, *args: Any) -> Any:
        if owner not in compiled:
            compiled[owner] = float64_jit(functools.partial(function, weakref.proxy(owner)), **options)
        return compiled[owner](*args)

    return call


@contextlib.contextmanager
def device(kind: str) -> Iterator[None]:
    """Run the enclosed calls on one kind of device. A kind that is not there is an error.

    Args:
        kind: "cpu", "gpu" or "tpu".

    >>> import hpregret as hp
    >>> with hp.device("cpu"):
    ...     hp.predict(hp.Markov(2), [0, 1]).device
    'cpu'
    """
    if kind not in ("cpu", "gpu", "tpu"):
        raise ValueError(f"device takes 'cpu', 'gpu' or 'tpu', not {kind!r}.")
    try:
        first = jax.local_devices(backend=kind)[0]
    except RuntimeError:
        raise ValueError(
            f"JAX finds no {kind.upper()} on this machine. For an NVIDIA GPU, install hpregret[cuda]."
        ) from None
    with jax.default_device(first):
        yield


def on_host() -> contextlib.AbstractContextManager[Any]:
    """Run the enclosed calls on the CPU, unless `JAX_PLATFORMS` has left it out."""
    allowed = jax.config.jax_platforms  # type: ignore[attr-defined]
    return device("cpu") if not allowed or "cpu" in allowed.split(",") else contextlib.nullcontext()


def on_this_device(function: Callable) -> Callable:
    """The function, for another thread to call: JAX's choice of device does not cross threads."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]

    def call(*args: Any) -> Any:
        with jax.default_device(chosen):
            return function(*args)

    return call


def platform() -> str:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.default_backend() if chosen is None else getattr(chosen, "platform", chosen)


def is_wide() -> bool:
    """Whether runs and series go side by side as an array axis, as suits a GPU, and not one after another."""
    return platform() != "cpu" or os.environ.get("HPREGRET_WIDE", "0") not in ("", "0")


def suited_to(width: int) -> contextlib.AbstractContextManager[Any]:
    """Work on too few numbers at a time runs on the CPU, unless a device has been asked for."""
    is_asked = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    return contextlib.nullcontext() if is_asked or width >= _LEAST_WIDTH or platform() == "cpu" else on_host()


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> int:
    """The bytes that one device may use for a batch. A CPU does not tell, and counts as a small GPU."""
    return (local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**34) // (1 if is_wide() else 8)


def local_devices() -> list[Any]:
    return jax.local_devices(backend=platform())


def device_name() -> str:
    first = local_devices()[0]
    return first.platform if first.device_kind == first.platform else f"{first.platform} ({first.device_kind})"
