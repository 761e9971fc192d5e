"""The file of a saved learner: a NumPy .npz archive of plain arrays, one of which is a JSON manifest."""

import dataclasses
import datetime
import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from hpregret import __version__, engines, families, losses
from hpregret.display import Settings
from hpregret.families import BaseFamily, Family, Law, Mixture, as_family
from hpregret.files.writing import whole_file
from hpregret.sequences.arrays import Arrays
from hpregret.sequences.spaces import plain

FORMAT = "hpregret learner"
FORMAT_VERSION = 1

_CLASSES: dict[str, Any] = {
    name: kind
    for package in (engines, families, losses)
    for name, kind in vars(package).items()
    if dataclasses.is_dataclass(kind) and issubclass(kind, Settings)  # type: ignore[arg-type]
}


def write(path: str | os.PathLike[str], settings: dict[str, Any], arrays: Arrays) -> None:
    described = {name: describe(value) for name, value in settings.items()}
    manifest = {"format": FORMAT, "version": FORMAT_VERSION, "written_by": __version__, "settings": described}
    text = json.dumps(manifest | {"arrays": sorted(arrays)})
    with whole_file(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, manifest=np.frombuffer(text.encode(), np.uint8), **arrays)


def revision(path: str | os.PathLike[str]) -> bytes | None:
    """A digest of the file, or None if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None


def read(path: str | os.PathLike[str], family: Any) -> tuple[dict[str, Any], Arrays]:
    damaged = ValueError(f"{path} is damaged, or is not a saved learner. It has been left as it is.")
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            if archive.testzip() is not None:
                raise damaged
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            arrays = {name: np.lib.format.read_array(archive.open(f"{name}.npy")) for name in names}
        manifest = json.loads(arrays.pop("manifest").tobytes())
        is_newer = manifest["format"] == FORMAT and manifest["version"] > FORMAT_VERSION
        if not is_newer and (manifest["format"], manifest["arrays"]) != (FORMAT, sorted(arrays)):
            raise damaged
    except (OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged from (None if error is damaged else error)
    if is_newer:
        raise ValueError(
            f"{path} is in format {manifest['version']}, from a newer hpregret; this one reads format "
            f"{FORMAT_VERSION}. Upgrade hpregret. The file has been left as it is."
        )
    given = None if family is None else as_family(family)
    functions = _user_families(given)
    settings = {name: _rebuild(value, functions) for name, value in manifest["settings"].items()}
    if given is not None and given.chain is not None and describe(given) != manifest["settings"]["family"]:
        raise ValueError(f"{path} was saved with {settings['family']!r}, not {given!r}.")
    return settings, arrays


def describe(value: Any) -> Any:
    """Settings as JSON. Every dict is tagged, so that a label can never be taken for anything else."""
    value = plain(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Family):
        kept = {name: value.settings()[name] for name in ("data", "observed", "memory", "states")}
        return {"function": getattr(value.model, "__name__", "model"), "settings": describe(kept)}
    if _CLASSES.get(type(value).__name__) is type(value):
        return {"class": type(value).__name__, "settings": describe(value.settings())}
    if isinstance(value, tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {"dict": {name: describe(item) for name, item in value.items()}}
    if isinstance(value, np.ndarray):
        return {"array": value.ravel().tolist(), "shape": list(value.shape)}
    if isinstance(value, datetime.date):
        return {"timestamp" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    raise ValueError(f"{value!r} cannot be saved. Labels and group ids can be strings, numbers, dates or tuples.")


def _rebuild(value: Any, functions: Iterator[Family]) -> Any:
    match value:
        case {"function": name, "settings": settings}:
            given = next(functions, None)
            if given is None:
                raise ValueError(
                    f"This learner's model is your function {name!r}, and a saved file holds no code. "
                    "Give it again: hp.Learner.load(path, family=...), or --model."
                )
            return dataclasses.replace(given, **_rebuild(settings, functions))
        case {"class": name, "settings": settings}:
            return _CLASSES[name](**_rebuild(settings, functions))
        case {"dict": items}:
            return {name: _rebuild(item, functions) for name, item in items.items()}
        case {"array": numbers, "shape": shape}:
            return np.array(numbers, np.float64).reshape(shape)
        case {"timestamp": text}:
            return pd.Timestamp(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case list():
            return tuple(_rebuild(item, functions) for item in value)
    return value


def _user_families(family: BaseFamily | None) -> Iterator[Family]:
    if isinstance(family, Family):
        yield family
    elif isinstance(family, Law):
        yield from _user_families(family.family)
    elif isinstance(family, Mixture):
        for member in family.members:
            yield from _user_families(member)
