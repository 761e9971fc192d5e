"""Host code for one run, which can share its calls to the device with other runs.

A *job* is a generator. It yields each request that it has for the device, and is sent the answer. So it reads as the
code of a single run, while `run_together` steps many jobs at once and batches the requests that are alike.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

import jax
import numpy as np

from hpregret import batching
from hpregret.adapter.compiling import with_training
from hpregret.adapter.program import Program

Result = TypeVar("Result")


class Request(Protocol):
    @property
    def key(self) -> Hashable:
        """Requests with the same key can be answered in one batch."""

    def answers(self, batch: Sequence[Self], jobs: int) -> Iterable[Any]:
        """`jobs` is how many are running, which is a size that later batches will have too."""


Job = Generator[Request, Any, Result]


class Call(NamedTuple):
    """A request for `function(compiler, *static, *arrays)`, whose largest array has about this many `cells`."""

    compiler: batching.Compiler
    function: Callable
    static: tuple[Hashable, ...]
    arrays: tuple[Any, ...]
    cells: int = 2**16

    @property
    def key(self) -> Hashable:
        leaves, structure = jax.tree.flatten(self.arrays)
        return self.compiler, self.function, self.static, structure, *map(np.shape, leaves)

    def answers(self, batch: Sequence["Call"], jobs: int) -> Iterable[Any]:
        calls = [call.arrays for call in batch]
        return batching.each(self.compiler, self.function, self.static, calls, self.cells, jobs)


def run(job: Job[Result]) -> Result:
    answer = None
    try:
        while True:
            request = job.send(answer)
            (answer,) = request.answers([request], 1)
    except StopIteration as finished:
        return finished.value
    finally:
        job.close()


def run_together(jobs: Sequence[Job[Result]]) -> list[Result]:
    results, waiting = dict[int, Result](), dict[int, Request]()

    def resume(number: int, answer: Any) -> None:
        try:
            waiting[number] = jobs[number].send(answer)
        except StopIteration as finished:
            results[number] = finished.value

    for number in range(len(jobs)):
        resume(number, None)
    while waiting:
        alike = defaultdict(list)
        for number, request in waiting.items():
            alike[request.key].append(number)
        for numbers in alike.values():
            batch = [waiting.pop(number) for number in numbers]
            for number, answer in zip(numbers, batch[0].answers(batch, len(jobs)), strict=True):
                resume(number, answer)
    return [results[number] for number in range(len(jobs))]


def given_training(call: Call) -> Call:
    """For a program's call. Its training rounds become an array, so that it joins a batch of others with their own."""
    program = cast(Program, call.compiler)
    if not program.training:
        return call
    arrays = *call.arrays, program.compiler.training_rows
    return Call(program.origin, _trained, (call.function, *call.static), arrays, call.cells)


def _trained(program: Program, function: Callable, *arguments: Any) -> Any:
    with with_training(arguments[-1]):
        return function(program, *arguments[:-1])
