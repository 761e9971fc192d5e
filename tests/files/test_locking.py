import errno
import os
from unittest import mock

import pytest

from hpregret.files.locking import locked


def test_every_writer_locks_the_same_file(tmp_path):
    with locked(tmp_path / "state"):
        (lock,) = tmp_path.iterdir()
    with lock.open() as kept, locked(tmp_path / "state"):
        assert os.path.samestat(os.fstat(kept.fileno()), lock.stat())


def test_a_file_system_with_no_locks_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented")))
    with pytest.raises(ValueError, match="has no locks"), locked(tmp_path / "state"):
        pass
