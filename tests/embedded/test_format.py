"""Stores of other versions. `format_1/` was written by `write_fixture`, and is never written again.

Every later version must pass these tests on those very bytes. A new format gets a fixture beside it.
"""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import lshknn
from tests.support import Refused, brute_force, command

FIXTURE = Path(__file__).with_name("format_1")
METRICS = {"dense": "l2", "bits": "hamming", "sets": "jaccard"}


def vector(name, i):
    """By whole numbers alone, so the same on any machine and with any numpy."""
    numbers = [pow(i + 2, j + 5, 1009) for j in range(8)]
    return [n / 8 for n in numbers] if name == "dense" else sorted({n % 100 for n in numbers[: 3 + i % 5]})


def expected(name):
    numbers = range(300, 565) if name == "dense" else range(20)
    items = {f"é-{i}": (vector(name, i), {"n": i, "word": f"w{i}"}) for i in numbers if i % 10 != 3}
    items[f"é-{numbers[0]}"] = vector(name, 999), {}
    items[f"é-{numbers[1]}"][1]["edited"] = True
    return items


def write_fixture(path):
    def add(collection, numbers):
        rows = [(f"é-{i}", vector(collection.name, i), {"n": i, "word": f"w{i}"}) for i in numbers]
        collection.upsert(*map(list, zip(*rows, strict=True)))

    with lshknn.connect(path, maintenance=False) as db:
        dense = db.create("dense", dim=8, metric="l2", recall=0.95)
        add(dense, range(560))
        dense.delete([f"é-{i}" for i in range(300)])  # which compacts
        for name in ("bits", "sets"):
            add(db.create(name, dim=100, metric=METRICS[name]), range(20))
        for name, first in (("dense", 300), ("bits", 0), ("sets", 0)):
            db[name].delete([f"é-{i}" for i in range(3, 565, 10)])
            db[name].upsert(f"é-{first}", vector(name, 999))
            db[name].update(f"é-{first + 1}", {"edited": True})
        dense.fit(cells=4)
        add(dense, range(560, 565))  # after the checkpoint
        dense.delete("é-563")
        db.alias("live", "dense")


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "store")


@pytest.mark.parametrize("way", ["as it is", "without derived files", "restored"])
def test_a_store_of_format_1_opens_with_all_that_it_held(store, way):
    if way == "restored":
        command("restore", store, "--store", store := store.with_name("restored"))
    for pattern in ("checkpoint-*", "signal", "lease.sqlite") if way == "without derived files" else ():
        for path in store.rglob(pattern):
            path.unlink()
    assert command("check", store, "--json")["notes"] == []
    with lshknn.connect(store, maintenance=False) as db:
        assert (db.names(), db.aliases()) == (sorted(METRICS), {"live": "dense"})
        info = db["live"].info()
        assert (info.recall, info.model.family, info.model.parameters["cells"]) == (0.95, "cells", 4)
        found = db["live"].search(vector("dense", 310), 1, candidates=20, explain=True)
        assert (found.ids, found.explain.plan) == (["é-310"], ["cells"])
        for name, metric in METRICS.items():
            items, query = expected(name), vector(name, 700)
            assert {item.id: (item.vector.tolist(), item.metadata) for item in db[name].scan()} == items
            distances = np.sort(brute_force([vector for vector, _ in items.values()], query, metric))
            assert [hit.distance for hit in db[name].search(query, 5, exact=True)] == pytest.approx(distances[:5])
            assert db[name].count(where={"edited": True}) == 1
            id, (_, metadata) = list(items.items())[-1]
            assert id in db[name].search(query, 2, keywords=metadata["word"]).ids
            db[name].upsert("new", query)
            assert db[name].search(query, 1).ids == ["new"]
    assert command("check", store, "--json")["sound"]


def everything_in(store):
    return {path: path.is_file() and path.read_bytes() for path in store.rglob("*")}


@pytest.mark.parametrize("has_log", [False, True])
@pytest.mark.parametrize("name", ["catalogue.sqlite", "dense-*/ledger.sqlite"])
def test_a_newer_format_is_refused_and_left_untouched(store, name, has_log):
    next(store.glob("dense-*/signal")).unlink()  # a later format may do without
    with contextlib.closing(sqlite3.connect(next(store.glob(name)), isolation_level=None)) as db:
        db.executescript(
            "PRAGMA user_version = 2; PRAGMA wal_checkpoint; PRAGMA journal_mode = WAL; CREATE TABLE t (x)"
        )
        if has_log:  # as its writer's crash would leave it
            store = shutil.copytree(store, store.with_name("crashed"))
    before = everything_in(store)
    for read_only in (False, True):
        with pytest.raises(lshknn.Unavailable, match="has format 2"), lshknn.connect(store, read_only=read_only) as db:
            db["dense"].count()
    for arguments in (["check"], ["check", "--mend"], ["backup", store.with_name("backup")], ["drop", "dense"]):
        with pytest.raises(Refused, match="has format 2"):
            command(*arguments, "--store", store)
    assert everything_in(store) == before
