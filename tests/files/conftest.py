import pytest

import lshknn
from tests.support import command


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("LSHKNN_STORE", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "store"


@pytest.fixture
def imported(store, tmp_path):
    """Import a file, written first if its content is given. Return the vector and metadata of each item, by id."""

    def imported(name, content=None, *flags):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        command("import", name, "shop", "--metric", "l2", *flags)
        with lshknn.connect(store, read_only=True) as db:
            return {item.id: (item.vector.tolist(), item.metadata) for item in db["shop"].scan()}

    return imported
