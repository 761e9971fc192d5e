"""Keep two writers off one file."""

import contextlib
import errno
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
    # The lock file stays, as removing it could let two writers in. That also rules out locks that outlive a crash.
    lock = FileLock(target.with_name(f".{target.name[:200]}.lock"), is_singleton=True, preserve_lock_file=True)
    try:
        # The library would make a missing folder, and hide a mistyped path.
        target.parent.stat()
        lock.acquire(timeout=wait)
    except Timeout:
        raise ValueError(f"Another process is writing {path}. Try again when it has finished.") from None
    except OSError as error:
        cause = "its file system has no locks" if error.errno in (errno.ENOSYS, errno.ENOLCK) else error.strerror
        raise ValueError(f"Cannot write {path}: {cause}. Choose another folder.") from error
    try:
        yield
    finally:
        lock.release()
