import pytest

from hpregret.files import read_sequence


@pytest.fixture
def save(tmp_path):
    def save(text, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return str(path)

    return save


@pytest.fixture
def read(save):
    return lambda text, name="data.csv", **options: read_sequence(save(text, name), **options)


@pytest.fixture
def spell():
    """The outcomes as one string, with ? for a missing one."""
    return lambda sequence: " ".join(cell if isinstance(cell, str) else "?" for cell in sequence.outcomes)
