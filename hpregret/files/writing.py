"""Write a file whole or not at all, and never over an input."""

import contextlib
import glob
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


@contextlib.contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block finishes."""
    target = Path(os.path.realpath(path))
    # A long name is cut to fit the file system's limit, and must still differ from its neighbours'.
    stem = target.name if len(target.name) <= 40 else f"{target.name[:32]}{zlib.crc32(os.fsencode(target.name)):08x}"
    partial = target.with_name(f".{stem}.{secrets.token_hex(4)}.partial")
    try:
        partial.touch(exist_ok=False)
        started = partial.stat().st_mtime_ns
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from error
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
        # What a killed writer left behind has not been touched since this one began.
        for other in target.parent.glob(f".{glob.escape(stem)}.{'[0-9a-f]' * 8}.partial"):
            with contextlib.suppress(OSError):
                if other.stat().st_mtime_ns <= started:
                    other.unlink()
    finally:
        partial.unlink(missing_ok=True)


def check_output(
    path: str | os.PathLike[str],
    inputs: Iterable[str | os.PathLike[str]],
    suffixes: Collection[str] | None = None,
) -> None:
    """Refuse an output path before any work is done. `suffixes` are like `.csv`, and match in any case."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file to write.")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not an ordinary file. Give the name of a file to write.")
    if suffixes is not None and Path(path).suffix.lower() not in suffixes:
        raise ValueError(f"Cannot write {path}: its name must end in {' or '.join(sorted(suffixes))}.")
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    for source in inputs:
        if target.exists() and os.path.exists(source) and target.samefile(source):
            raise ValueError(f"Writing {path} would replace the input {source}. Choose another name.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write {path}: the folder {target.parent} is read-only. Choose another.")


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `frame` with no text that a spreadsheet would run. Its index is written only if it has a name."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    safe = frame.copy(deep=False)
    for position, (_, cells) in enumerate(frame.items()):
        if cells.dtype.kind not in "biufcmM":
            safe.isetitem(position, cells.map(_escape_formula, na_action="ignore"))
    with whole_file(path) as partial:
        header = [str(_escape_formula(name)) for name in frame.columns]
        safe.to_csv(partial, index=False, header=header, lineterminator="\n", compression=None)


def unescape_formula(text: str) -> str:
    """Drop the apostrophe that `write_csv` puts before a formula."""
    return text[1:] if text.startswith("'") and _is_formula(text[1:]) else text


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _PLAIN_NUMBER.fullmatch(text)
