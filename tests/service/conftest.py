import contextlib
import sqlite3

import pytest

import lshknn
from tests.service.served import serve


@pytest.fixture
def store(tmp_path):
    """A folder with the collection `shop`, of the items 0 to 9 on a line."""
    with lshknn.connect(tmp_path / "store") as db:
        db.create("shop", 2, "l2").upsert(range(10), [[i, 0] for i in range(10)])
    return tmp_path / "store"


@pytest.fixture
def served(store):
    with serve(store, "--no-maintenance") as served:
        yield served


@pytest.fixture
def write_lock(store):
    """While it is held, writes and fits of `shop` wait."""

    @contextlib.contextmanager
    def held():
        with contextlib.closing(sqlite3.connect(next(store.glob("shop-*/ledger.sqlite")))) as db:
            db.execute("BEGIN IMMEDIATE")
            yield

    return held
