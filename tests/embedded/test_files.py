"""What is on disk: it survives, shrinks, and is never trusted when it is wrong."""

import contextlib
import errno
import io
import os
import shutil
import sqlite3
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import lshknn
from lshknn.hashing.cells import Cells
from lshknn.tuning.calibrate import calibrate
from tests.support import clustered, disk_use

QUERIES = clustered(40, seed=1)


def answers(store):
    with lshknn.connect(store) as db:
        return db["shop"].search_batch(QUERIES, recall=0.7).ids.tolist(), list(db["shop"].scan())


def test_opening_hashes_only_what_came_after_the_checkpoint(tmp_path, shop, monkeypatch):
    shop.upsert(["x", "y"], QUERIES[:2])
    shop.delete(range(100))
    hashed, encode = [], Cells.encode
    monkeypatch.setattr(Cells, "encode", lambda self, vectors: hashed.append(len(vectors)) or encode(self, vectors))
    assert answers(tmp_path)[0] == shop.search_batch(QUERIES, recall=0.7).ids.tolist()
    assert hashed == [2]


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize(
    "damage", [None, lambda data: data[:1000], lambda data: data[:-5000] + b"\xff" * 99 + data[-4901:]]
)
def test_a_missing_or_damaged_checkpoint_is_rebuilt(tmp_path, shop, folder, damage, compacted):
    shop.delete(range(0, 3000, 2) if compacted else [3])
    shop.upsert([1, "x"], QUERIES[:2])
    before, (checkpoint,) = answers(tmp_path), folder.glob("checkpoint-*")
    checkpoint.write_bytes(damage(checkpoint.read_bytes())) if damage else checkpoint.unlink()
    assert answers(tmp_path) == before
    assert compacted or np.load(io.BytesIO(checkpoint.read_bytes()))["serials"].size == 3002  # and saved again


def test_a_compaction_that_fills_the_disk_gives_the_room_back(tmp_path, shop, folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
        assert shop.delete(range(2000)).count == 2000
    assert [path.name for path in folder.glob("vectors-*")] == ["vectors-0"]
    shop.delete(2000)
    assert not (folder / "vectors-0").exists()
    assert len(answers(tmp_path)[1]) == 999


def test_a_compaction_during_a_fit_loses_nothing(tmp_path, shop, vectors, monkeypatch):
    def calibrate_while_writing(view, recipe):
        monkeypatch.undo()
        shop.delete(range(2000))
        shop.upsert("x", QUERIES[0])
        return calibrate(view, recipe)

    monkeypatch.setattr("lshknn.tuning.fit.calibrate", calibrate_while_writing)
    assert shop.fit(cells=20).model.parameters["cells"] == 20
    assert shop.search_batch([QUERIES[0], vectors[2500]], 1, candidates=5).ids.tolist() == [["x"], ["2500"]]


def test_a_drop_that_was_cut_short_is_finished_on_opening(tmp_path, folder, monkeypatch):
    with monkeypatch.context() as patch, lshknn.connect(tmp_path) as db:
        patch.setattr(shutil, "rmtree", Mock())
        db.drop("shop")
    assert folder.exists()
    lshknn.connect(tmp_path).close()
    assert not folder.exists()


def test_a_copy_of_the_folder_works_without_its_signal(tmp_path, shop, tmp_path_factory):
    copy = shutil.copytree(
        tmp_path, tmp_path_factory.mktemp("copy") / "a b?#%", ignore=shutil.ignore_patterns("signal")
    )
    assert answers(copy) == answers(tmp_path)


def test_the_space_of_replaced_and_deleted_items_is_reclaimed(tmp_path):
    vectors, metadata = clustered(6000, dim=128), [{"text": "x" * 200}] * 6000
    with lshknn.connect(tmp_path) as db:
        shop = db.create("shop", dim=128)
        shop.upsert(range(6000), vectors, metadata)
        shop.fit()
        fresh = disk_use(tmp_path)
        for _ in range(5):
            shop.upsert(range(6000), vectors, metadata)
        assert disk_use(tmp_path) < 1.5 * fresh
        shop.delete(range(600, 6000))
        assert disk_use(tmp_path) < 0.25 * fresh
        assert shop.search_batch(vectors[:600], 1).ids.ravel().tolist() == [*map(str, range(600))]
        db.drop("shop")
        assert [path.name for path in tmp_path.iterdir()] == ["catalogue.sqlite"]


def test_vectors_are_synced_before_the_commit_and_a_failed_write_leaves_no_trace(tmp_path, shop, folder, monkeypatch):
    before, synced = answers(tmp_path), []

    def full_disk(descriptor):
        synced.append(os.fstat(descriptor).st_ino)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(lshknn.Unavailable, match="No space left"):
        patch.setattr(os, "fsync", full_disk)
        shop.upsert(["0", "x"], QUERIES[:2])
    assert synced == [(folder / "vectors-0").stat().st_ino]
    assert answers(tmp_path) == before
    shop.upsert("y", QUERIES[2])
    assert shop.search(QUERIES[2], 1) == [lshknn.Hit("y", 0.0, {})]


def test_a_writer_that_holds_the_lock_too_long_gives_a_clear_error(tmp_path, folder):
    with (
        contextlib.closing(sqlite3.connect(folder / "ledger.sqlite")) as holder,
        lshknn.connect(tmp_path, timeout=0.1) as db,
    ):
        holder.execute("BEGIN IMMEDIATE")
        with pytest.raises(lshknn.Unavailable, match="locked"):
            db["shop"].delete(0)
        assert db["shop"].search(id=0, k=1)


def test_what_is_no_store_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for store, options, error in [
        (tmp_path / "file", {}, lshknn.InvalidInput),
        (tmp_path / "file/below", {}, lshknn.Unavailable),
        (" http://localhost", {}, lshknn.InvalidInput),
        ("http:/localhost", {}, lshknn.InvalidInput),
        (tmp_path / "absent", {"read_only": True}, lshknn.NotFound),
        ("redis://host", {}, lshknn.InvalidInput),
        ("localhost:8000", {}, lshknn.InvalidInput),
        ("", {}, lshknn.InvalidInput),
        (None, {}, lshknn.InvalidInput),
    ]:
        with pytest.raises(error):
            lshknn.connect(store, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_numba_is_imported_only_when_this_engine_opens():
    subprocess.run([sys.executable, "-c", "import sys, lshknn.cli; assert 'numba' not in sys.modules"], check=True)


def test_opening_a_collection_again_keeps_the_locks_that_this_process_holds(tmp_path, folder):
    """Closing any descriptor of a file gives them all up, so SQLite's files must be read through SQLite alone."""
    other = "import sqlite3; sqlite3.connect('catalogue.sqlite', timeout=0).execute('BEGIN IMMEDIATE')"
    with contextlib.closing(sqlite3.connect(tmp_path / "catalogue.sqlite")) as holder:
        holder.execute("BEGIN IMMEDIATE")
        answers(tmp_path)
        assert b"locked" in subprocess.run([sys.executable, "-c", other], cwd=tmp_path, capture_output=True).stderr
