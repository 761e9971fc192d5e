"""Running a grid of studies, on one process or many, so that it can be killed at any moment."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from hpregret import devices
from hpregret.progress import progress
from hpregret.studies.grid import Entry, read_grid
from hpregret.studies.sweep_folder import SweepFolder

_POLL_SECONDS = 0.2


def sweep(path: str | os.PathLike[str], out: str | os.PathLike[str]) -> list[Path]:
    """Run the studies of a TOML grid that `out` lacks, and return the files of them all.

    After `jax.distributed.initialize`, every process makes this same call, on a folder that all of them see. They share
    out the chunks, and the first one writes the studies.

    Args:
        path: The TOML file.
        out: The folder for the studies.

    >>> import hpregret as hp
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     grid = pathlib.Path(folder, "sweep.toml")
    ...     _ = grid.write_text("order = [0, 1]\\nhorizon = 10")
    ...     len(hp.sweep(grid, folder))
    2
    """
    entries, folder = read_grid(Path(path)), SweepFolder(Path(out))
    rank, processes = jax.process_index(), jax.process_count()
    with folder.claimed() if rank == 0 else contextlib.nullcontext():
        work = {entry: list(_share(entry, folder.done(entry), rank - n, processes)) for n, entry in enumerate(entries)}
        remaining = sum(len(runs) * entry.study.horizon for entry in entries for runs in work[entry])
        total = max(sum(entry.study.runs * entry.study.horizon for entry in entries) // processes, remaining)
        unfinished: list[Entry] = []
        with progress("Sweeping", total, done=total - remaining) as advance:
            for entry in entries:
                for runs in work[entry]:
                    folder.write_chunk(entry, runs, entry.study.compute(runs, advance))
                unfinished = _settle([*unfinished, entry], folder, rank)
        # If another process dies meanwhile, jax.distributed ends this one.
        while unfinished := _settle(unfinished, folder, rank):
            time.sleep(_POLL_SECONDS)
    return [folder.result(entry) for entry in entries]


def _share(entry: Entry, done: np.ndarray, turn: int, processes: int) -> Iterator[range]:
    """This process's stretches of runs that are not on disk, whatever the size of the chunks that are."""
    size = entry.study.chunk(max(jax.device_count(devices.platform()) // processes, 1))
    for start in range(turn % processes * size, len(done), processes * size):
        edges = start + np.flatnonzero(np.diff(~done[start : start + size], prepend=False, append=False))
        yield from map(range, edges[::2].tolist(), edges[1::2].tolist())


def _settle(entries: list[Entry], folder: SweepFolder, rank: int) -> list[Entry]:
    """Write the studies whose chunks are all there, and return the others."""
    for entry in entries if rank == 0 else ():
        if not folder.result(entry).exists() and folder.done(entry).all():
            folder.finish(entry)
        if folder.result(entry).exists():
            folder.tidy(entry)
    return [entry for entry in entries if not folder.result(entry).exists()]
