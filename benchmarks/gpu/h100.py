"""Compile a recorded program for an H100, with no GPU, and count the kernels that it would launch."""

import functools
import os
import re
from dataclasses import dataclass
from importlib.metadata import distribution
from typing import Any

import jax
from jax.experimental import topologies
from jax.extend.core import jaxpr_as_fun

from benchmarks.gpu.recording import Program

# NVIDIA's figures for the H100 SXM, in the fields of XLA's GpuTargetConfigProto, after XLA's own spec of that card.
_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 10**9,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "threads_per_block_limit": 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
# These instructions only name memory, or wait for another, and launch nothing.
_FREE = re.compile(r"parameter|constant|tuple|get-tuple-element|bitcast|after-all|opt-barrier|.*-(done|update)")
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPCODE = re.compile(r" ([a-z][a-z-]*)\(")


def prepare() -> None:
    """Call this before JAX's first operation. Jobs then run on one CPU device, whether or not there is a GPU."""
    toolkit = distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")
    # CUB's sort asks a real card how much memory it needs.
    flags = f"--xla_gpu_cuda_data_dir={toolkit} --xla_gpu_enable_cub_radix_sort=false"
    os.environ.update(XLA_FLAGS=flags, JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)


@functools.cache
def _device() -> Any:
    card = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    target = f'gpu_device_info {{ {card} }} platform_name: "CUDA" device_description_str: "NVIDIA H100"'
    return topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1").devices[0]


def compiled_text(program: Program) -> str:
    """The optimised HLO. XLA also makes the machine code, so a kernel that an H100 cannot run raises here."""
    there = jax.sharding.SingleDeviceSharding(_device())
    arguments = [argument.update(sharding=there) for argument in program.arguments]
    with jax.enable_x64(program.is_float64):
        traced = jax.jit(jaxpr_as_fun(program.jaxpr), out_shardings=there).trace(*arguments)
        return traced.lower(lowering_platforms=("cuda",)).compile(program.options).as_text()


@dataclass(frozen=True)
class Cost:
    """The host waits to learn whether a loop of no static length goes on, which branch to take, and a call's result.

    JAX makes a few loops only as it lowers a primitive, such as a gamma draw. Those are `unseen`, and count one turn.
    """

    launches: float = 0
    waits: float = 0
    unseen: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.launches + other.launches, self.waits + other.waits, self.unseen + other.unseen)

    def __mul__(self, times: float) -> "Cost":
        return Cost(self.launches * times, self.waits * times, self.unseen * times)


def cost(program: Program, text: str) -> Cost:
    """Of all its calls in the last job. A loop that XLA gives no length takes the turns counted on the CPU."""
    found = _COMPUTATION.findall(text)
    computations = {name: lines.splitlines() for _, name, lines in found}
    sites = {site.label: site for site in program.body.walk()}

    def of_computation(name: str) -> Cost:
        return sum(map(of_instruction, computations[name]), Cost())

    def of_instruction(line: str) -> Cost:
        opcode, called = _OPCODE.search(line.partition(" = ")[2])[1], dict(re.findall(r"(\w+)=%([^\s,]+)", line))
        if opcode == "call":
            return of_computation(called["to_apply"])
        if opcode not in ("while", "conditional"):
            return Cost(launches=0 if _FREE.fullmatch(opcode) else 1)
        if length := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
            return of_computation(called["body"]) * int(length[1])
        label = re.search(r'op_name="[^"]*(site\d+)\)*/(while|cond)"', line)
        site = sites[label[1]] if label else None
        total, entries = Cost(waits=1, unseen=site is None), max(site.parent.runs, 1) if site else 1
        if opcode == "while":
            test = of_computation(called["condition"])
            turn = of_computation(called["body"]) + test + Cost(waits=1)
            return total + test + turn * (site.turns / entries if site else 1)
        if listed := re.search(r"branch_computations=\{(.*?)\}", line):
            names = re.findall(r"%([^\s,]+)", listed[1])
        else:
            names = [called["false_computation"], called["true_computation"]]
        shares = [branch.runs / entries for branch in site.regions] if site else [1 / len(names)] * len(names)
        return sum((of_computation(name) * share for name, share in zip(names, shares, strict=True)), total)

    return (of_computation(next(name for is_entry, name, _ in found if is_entry)) + Cost(waits=1)) * program.calls
