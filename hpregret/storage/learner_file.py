"""The file of a saved learner: a NumPy .npz archive of plain arrays, one of which is a JSON manifest."""

import hashlib
import json
import math
import os
import zipfile
import zlib
from typing import Any, NamedTuple

import numpy as np

from hpregret import __version__
from hpregret.families import as_family
from hpregret.files.writing import whole_file
from hpregret.limits import MAX_LEARNER_BYTES, MAX_MANIFEST_BYTES
from hpregret.sequences.arrays import Arrays
from hpregret.storage import format_2
from hpregret.storage.descriptions import describe, rebuild, user_families

FORMAT = "hpregret learner"
FORMAT_VERSION = 3

_DAMAGE = OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error


class Contents(NamedTuple):
    settings: dict[str, Any]
    arrays: Arrays
    version: int


class _RefusalError(Exception):
    """The file is not damaged, but will not be read."""


def write(path: str | os.PathLike[str], settings: dict[str, Any], arrays: Arrays) -> None:
    described = {name: describe(value) for name, value in settings.items()}
    manifest = {"format": FORMAT, "version": FORMAT_VERSION, "written_by": __version__, "settings": described}
    text = np.frombuffer(json.dumps(manifest | {"arrays": sorted(arrays)}).encode(), np.uint8)
    if excess := _too_large(text.nbytes, text.nbytes + sum(np.asarray(array).nbytes for array in arrays.values())):
        raise ValueError(f"This learner cannot be saved: it {excess}")
    with whole_file(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, manifest=text, **arrays)


def revision(path: str | os.PathLike[str]) -> bytes | None:
    """A digest of the file, or None if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None


def read(path: str | os.PathLike[str], family: Any) -> Contents:
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            manifest, arrays = _unpacked(archive)
    except _RefusalError as refusal:
        raise ValueError(f"{path} {refusal} The file has been left as it is.") from None
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged, or is not a saved learner. It has been left as it is.") from error
    given = None if family is None else as_family(family)
    functions = user_families(given)
    try:
        described = format_2.description(manifest["settings"]) if manifest["version"] == 2 else manifest["settings"]
        settings = {name: rebuild(value, functions) for name, value in described.items()}
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} has a setting that this hpregret does not know ({error}). Upgrade hpregret."
        ) from None
    # Compared once rebuilt, so that a setting newer than the file has its default on both sides.
    if given is not None and given.chain is not None and describe(given) != describe(settings["family"]):
        raise ValueError(f"{path} was saved with {settings['family']!r}, not {given!r}.")
    return Contents(settings, arrays, manifest["version"])


def _too_large(manifest: int, total: int) -> str | None:
    for size, limit, what in [
        (manifest, MAX_MANIFEST_BYTES, "settings and labels"),
        (total, MAX_LEARNER_BYTES, "data"),
    ]:
        if size > limit:
            return f"unpacks to {size / 2**20:,.0f} MiB of {what}, and the limit is {limit / 2**20:,.0f} MiB."
    return None


def _unpacked(archive: zipfile.ZipFile) -> tuple[dict[str, Any], Arrays]:
    """Sizes are checked before anything is unpacked."""
    sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}
    if excess := _too_large(sizes["manifest"], sum(sizes.values())):
        raise _RefusalError(excess)
    manifest = json.loads(_array(archive, "manifest").tobytes())
    if manifest["format"] == FORMAT and manifest["version"] > FORMAT_VERSION:
        raise _RefusalError(
            f"is in format {manifest['version']}, from a newer hpregret; this one reads format {FORMAT_VERSION}. "
            "Upgrade hpregret."
        )
    if (manifest["format"], manifest["arrays"]) != (FORMAT, sorted(sizes.keys() - {"manifest"})):
        raise ValueError("The manifest does not list the entries.")
    return manifest, {name: _array(archive, name) for name in manifest["arrays"]}


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as entry:
        is_first_version = np.lib.format.read_magic(entry) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(entry)
        # Reading to the very end is also what makes the archive check its checksum.
        if entry.tell() + math.prod(shape) * dtype.itemsize != archive.getinfo(f"{name}.npy").file_size:
            raise ValueError(f"The header of {name} does not match its size.")
        entry.seek(0)
        return np.lib.format.read_array(entry)
