"""Record the programs that any JAX code runs on a CPU, and count their loop turns.

Each program is rewritten on its way to the compiler, so that its entry, the body of each `while` and each branch of a
`cond` report to Python. A `scan` needs no report, since its length is known. A mapped loop turns once for its batch.
"""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import jax
from jax._src.array import ArrayImpl
from jax._src.interpreters import partial_eval, pxla
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

_NUMBERS = itertools.count()


@dataclass
class Region:
    """Code that runs as a whole: a program, a loop's body or a branch. `sites` are those directly in it."""

    runs: int = 0
    sites: list["Site"] = field(default_factory=list)

    def count_a_run(self) -> None:
        self.runs += 1

    def walk(self) -> Iterator["Site"]:
        for site in self.sites:
            yield site
            for region in site.regions:
                yield from region.walk()


@dataclass
class Site:
    """A `scan`, `while` or `cond`. Its label is a scope around it, which XLA keeps in the compiled program."""

    kind: str
    source: str
    parent: Region = field(repr=False)
    regions: list[Region]
    length: int = 0
    unroll: int = 1
    label: str = field(default_factory=lambda: f"site{next(_NUMBERS)}")

    @property
    def turns(self) -> int:
        if self.kind == "scan":
            return self.parent.runs * -(-self.length // self.unroll)
        return self.regions[0].runs if self.kind == "while" else 0


@dataclass
class Program:
    """`jaxpr` has the labels of the sites, none of the reports, and no tie to the CPU."""

    name: str
    jaxpr: ClosedJaxpr
    is_float64: bool
    options: dict[str, Any]
    body: Region

    @property
    def arguments(self) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in self.jaxpr.in_avals]

    @property
    def calls(self) -> int:
        return self.body.runs

    @property
    def turns(self) -> int:
        return sum(site.turns for site in self.body.walk())


@dataclass
class Recording:
    """Every program since the recording began, with counts for the last job that `measure` ran."""

    programs: list[Program] = field(default_factory=list)
    bytes_fetched: int = 0

    @property
    def turns(self) -> int:
        return sum(program.turns for program in self.programs)

    def measure(self, job: Callable[[], Any]) -> Any:
        jax.effects_barrier()
        self.bytes_fetched = 0
        for program in self.programs:
            for region in (program.body, *(region for site in program.body.walk() for region in site.regions)):
                region.runs = 0
        result = job()
        jax.effects_barrier()
        for program in self.programs:
            for site in program.body.walk():
                if site.kind == "scan":
                    site.regions[0].runs = site.parent.runs * site.length
        return result

    def busiest_loops(self, count: int = 5) -> list[str]:
        sites = [(site, program.name) for program in self.programs for site in program.body.walk() if site.turns]
        sites.sort(key=lambda pair: -pair[0].turns)
        return [f"{site.turns:,} turns of a {site.kind} in {name}, at {site.source}" for site, name in sites[:count]]


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    """Record on one CPU device. An executable that was compiled ahead of time, before this began, is not seen."""
    found, lower = Recording(), pxla.lower_sharding_computation

    def lower_with_reports(jaxpr: ClosedJaxpr, api: str, name: str, *args: Any, **kwargs: Any) -> Any:
        if kwargs["lowering_platforms"] not in (None, ("cpu",)):
            return lower(jaxpr, api, name, *args, **kwargs)
        # A report would keep alive a loop whose results nothing uses.
        live = _within(jaxpr, lambda x: partial_eval.dce_jaxpr(x, [True] * len(x.outvars), instantiate=True)[0])
        body = Region()
        labelled, reporting = _rewrite(live, body, reports=True)
        options = dict(kwargs["compiler_options_kvs"])
        found.programs.append(Program(name, labelled, jax.config.jax_enable_x64, options, body))
        return lower(reporting, api, name, *args, **kwargs)

    jax.clear_caches()
    try:
        with mock.patch.object(pxla, "lower_sharding_computation", lower_with_reports), _counting_fetches(found):
            yield found
    finally:
        jax.clear_caches()


def _within(jaxpr: Any, change: Callable[[Jaxpr], Jaxpr]) -> Any:
    """Before JAX 0.12, a jaxpr with its constants is of another class."""
    return change(jaxpr) if isinstance(jaxpr, Jaxpr) else ClosedJaxpr(change(jaxpr.jaxpr), jaxpr.consts)


def _with_steps(jaxpr: Any, steps: list[JaxprEqn], effects: Any = frozenset()) -> Any:
    return _within(jaxpr, lambda x: x.replace(eqns=steps, effects={*x.effects, *effects}))


@functools.cache
def _effects_of_a_report() -> frozenset:
    return frozenset(_report(Region()).effects)


def _report(region: Region) -> JaxprEqn:
    return jax.make_jaxpr(lambda: jax.debug.callback(region.count_a_run))().eqns[0]


def _rewrite(jaxpr: Any, region: Region, reports: bool = False) -> tuple[Any, Any]:
    """The jaxpr with its sites labelled, and with reports too. Its sites are added to the region."""
    pairs = [_rewrite_step(step, region) for step in jaxpr.eqns]
    if not reports and all(pair[0] is step for pair, step in zip(pairs, jaxpr.eqns, strict=True)):
        return jaxpr, jaxpr
    reporting = [_report(region)] * reports + [pair[1] for pair in pairs]
    return _with_steps(jaxpr, [pair[0] for pair in pairs]), _with_steps(jaxpr, reporting, _effects_of_a_report())


def _rewrite_step(step: JaxprEqn, region: Region) -> tuple[JaxprEqn, JaxprEqn]:
    kind, params, info = step.primitive.name, step.params, step.source_info
    if kind in ("scan", "while", "cond"):
        bodies = params["branches"] if kind == "cond" else [params["jaxpr" if kind == "scan" else "body_jaxpr"]]
        site = Site(kind, _source(step), region, [Region() for _ in bodies])
        region.sites.append(site)
        info = info.replace(name_stack=info.name_stack.extend(site.label))
        pairs = [_rewrite(*pair, reports=kind != "scan") for pair in zip(bodies, site.regions, strict=True)]
        if kind == "cond":
            changes = {"branches": tuple(zip(*pairs, strict=True))}
        elif kind == "while":
            changes = {"body_jaxpr": pairs[0], "cond_jaxpr": _rewrite(params["cond_jaxpr"], site.regions[0])}
        else:
            site.length, site.unroll = params["length"], params["unroll"] or max(params["length"], 1)
            changes = {"jaxpr": pairs[0]}
    else:
        inner = {name: value for name, value in params.items() if isinstance(value, Jaxpr | ClosedJaxpr)}
        changes = {name: _rewrite(value, region) for name, value in inner.items()}
        if isinstance(mesh := params.get("mesh"), jax.sharding.Mesh):
            changes["mesh"] = mesh.abstract_mesh, mesh
        if all(pair[0] is params[name] for name, pair in changes.items()):
            return step, step
    labelled, reporting = (params | {name: pair[side] for name, pair in changes.items()} for side in (0, 1))
    return (
        step.replace(params=labelled, source_info=info),
        step.replace(params=reporting, effects={*step.effects, *_effects_of_a_report()}),
    )


def _source(step: JaxprEqn) -> str:
    frames = step.source_info.traceback.frames if step.source_info.traceback else []
    own = (f"{frame.file_name}:{frame.line_num}" for frame in frames if "-packages/" not in frame.file_name)
    return next(own, "a line of a library")


@contextlib.contextmanager
def _counting_fetches(found: Recording) -> Iterator[None]:
    """Count each array's bytes when the host first reads it, which is when a GPU would send it."""
    fetch = ArrayImpl._value.fget

    def counted(array: Any) -> Any:
        if not getattr(array, "was_fetched", False):
            array.was_fetched = True
            found.bytes_fetched += array.nbytes
        return fetch(array)

    # NumPy reads a CPU's arrays unseen, through the buffer protocol, which Python 3.11 cannot turn off but in C.
    tp_as_buffer = ctypes.c_void_p.from_address(id(ArrayImpl) + 20 * ctypes.sizeof(ctypes.c_void_p))
    buffers, tp_as_buffer.value = tp_as_buffer.value, None
    try:
        with mock.patch.object(ArrayImpl, "_value", property(counted)):
            yield
    finally:
        tp_as_buffer.value = buffers
