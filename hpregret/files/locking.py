"""Keep two writers off one file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout


@contextlib.contextmanager
def locked(path: str | os.PathLike[str], wait: float = 600) -> Iterator[None]:
    """Hold `path` against other processes and threads, waiting up to `wait` seconds for them to finish.

    A thread may take it again while it holds it. The system drops the lock if its process dies.
    """
    target = Path(os.path.realpath(path))
    lock = FileLock(target.with_name(f".{target.name[:200]}.lock"), is_singleton=True)
    try:
        # The library would make a missing folder, and hide a mistyped path.
        target.parent.stat()
        lock.acquire(timeout=wait)
    except Timeout:
        raise ValueError(f"Another process is writing {path}. Try again when it has finished.") from None
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from error
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # Safe while it is held: whoever locks the removed file notices, and tries again.
            with contextlib.suppress(OSError):
                os.unlink(lock.lock_file)
        lock.release()
