"""The folder of a sweep: finished studies as .nc files, and the finished chunks of the others beneath them."""

import contextlib
import io
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hpregret import __version__
from hpregret.files.locking import locked
from hpregret.files.netcdf import write_netcdf
from hpregret.files.writing import whole_file
from hpregret.studies.dataset import FORMAT_VERSION, as_dataset
from hpregret.studies.grid import Entry
from hpregret.studies.study import VARIABLES

if TYPE_CHECKING:
    import xarray as xr


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._work = path, path / ".unfinished"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder. The system drops the lock when its process dies, however that happens."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file. A sweep takes a folder for its results.")
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locked(self.path / "sweep", wait=0))
            except ValueError as error:
                if error.__cause__ is not None:
                    raise
                raise ValueError(f"Another sweep is running in {self.path}. Wait, or use another folder.") from None
            for abandoned in self.path.glob(".*.partial"):
                abandoned.unlink()
            yield
            with contextlib.suppress(OSError):
                self._work.rmdir()

    def result(self, entry: Entry) -> Path:
        return self.path / f"{entry.name}.nc"

    def _chunk_folder(self, entry: Entry) -> Path:
        """Another version's samplers may draw differently. Devices differ in the last bits only, and hosts share."""
        return self._work / entry.name / __version__

    def _chunks(self, entry: Entry) -> dict[range, Path]:
        files = sorted(self._chunk_folder(entry).glob("*-*.npy"))
        return {range(*map(int, file.stem.split("-"))): file for file in files}

    def done(self, entry: Entry) -> np.ndarray:
        """Which of the study's runs are on disk."""
        done = np.zeros(entry.study.runs, bool)
        for runs in self._chunks(entry):
            done[runs.start : runs.stop] = True
        return done | self.result(entry).exists()

    def write_chunk(self, entry: Entry, runs: range, results: np.ndarray) -> None:
        folder = self._chunk_folder(entry)
        folder.mkdir(parents=True, exist_ok=True)
        with whole_file(folder / f"{runs.start}-{runs.stop}.npy") as partial:
            # NumPy's own writer would report a full disk without its cause.
            np.save(buffer := io.BytesIO(), results)
            partial.write_bytes(buffer.getbuffer())

    def finish(self, entry: Entry) -> None:
        study = entry.study
        results = np.empty((len(VARIABLES), study.runs, len(study.times)))
        for runs, file in self._chunks(entry).items():
            try:
                results[:, runs.start : runs.stop] = np.load(file)
            except (ValueError, EOFError):
                raise ValueError(f"{file} is damaged. Delete it, and start the sweep again.") from None
        dataset = as_dataset(study, results)
        dataset.attrs = entry.settings | dataset.attrs | {"settings": json.dumps(entry.settings)}
        write_netcdf(dataset, self.result(entry))

    def tidy(self, entry: Entry) -> None:
        shutil.rmtree(self._work / entry.name, ignore_errors=True)


def load_sweep(folder: str | os.PathLike[str]) -> dict[str, "xr.Dataset"]:
    """The finished studies in a folder, by name. Each is read from its file as it is used.

    A study's attributes hold its settings: `model`, `order` and the rest, as the sweep file gave them.

    Args:
        folder: The folder that `sweep` wrote.

    >>> import hpregret as hp
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     grid = pathlib.Path(folder, "sweep.toml")
    ...     _ = grid.write_text("order = [0, 1]\\nhorizon = 10")
    ...     _ = hp.sweep(grid, folder)
    ...     [int(study.attrs["order"]) for study in hp.load_sweep(folder).values()]
    [0, 1]
    """
    files = sorted(Path(folder).glob("*.nc"))
    if not files:
        raise ValueError(f"{folder} holds no finished study.")
    return {file.stem: _opened(file) for file in files}


def _opened(file: Path) -> "xr.Dataset":
    import xarray as xr

    try:
        study = xr.open_dataset(file, engine="h5netcdf")
        version = study.attrs["format_version"]
    except (OSError, KeyError, ValueError) as error:
        raise ValueError(f"{file} is damaged, or is not a study.") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{file} is in format {version}, from a newer hpregret. Upgrade hpregret to read it.")
    return study
