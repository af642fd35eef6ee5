"""`lshknn backup` and `restore`."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

import lshknn
from lshknn.engines.embedded import backups
from tests.embedded.test_concurrency import check_written, write_rounds
from tests.support import Refused, baskets, clustered, command, eventually

QUERIES = clustered(20, seed=1)


@pytest.fixture
def elsewhere(tmp_path_factory):
    return tmp_path_factory.mktemp("elsewhere")


def contents(store):
    with lshknn.connect(store, read_only=True) as db:
        found = db["live"].search_batch(QUERIES, recall=0.7).ids.tolist()
        return db.aliases(), found, db["shop"].model(), {name: (db[name].info(), list(db[name].scan())) for name in db}


def test_a_restored_store_has_the_items_models_and_aliases(tmp_path, shop, elsewhere):
    shop.delete(range(50))
    with lshknn.connect(tmp_path) as db:
        db.create("sets", dim=200, metric="jaccard").upsert(range(30), baskets(30))
        db.create("empty", dim=3)
        db.alias("live", "shop")
    before = contents(tmp_path)
    made = command("backup", elsewhere / "a/b", "--store", tmp_path, "--json")
    assert (made["collections"], made["aliases"]) == ({"empty": 0, "sets": 30, "shop": 2950}, {"live": "shop"})
    shop.delete(range(3000))
    (elsewhere / "volume/lost+found").mkdir(parents=True)
    for store in (elsewhere / "new", elsewhere / "volume"):
        assert "Items: 2,980" in command("restore", elsewhere / "a/b", "--store", store)
        assert contents(store) == before
        with lshknn.connect(store) as db:
            db["live"].upsert("x", QUERIES[0])
    assert contents(elsewhere / "a/b") == before
    assert not list(elsewhere.rglob("*partial*"))


def write_until(store, acknowledged, stop):
    with lshknn.connect(store) as db:
        rounds = iter(lambda: None if stop.is_set() else acknowledged.value + 1, None)
        write_rounds(db["shop"], 0, rounds, lambda round: setattr(acknowledged, "value", round))


def test_a_backup_beside_writes_fits_and_compactions_holds_one_commit(tmp_path, shop, elsewhere):
    shop.delete(range(400, 3000))  # so that compactions are frequent
    context = multiprocessing.get_context("spawn")
    acknowledged, stop, vector_files = context.Value("q", -1), context.Event(), set()
    (writer := context.Process(target=write_until, args=(tmp_path, acknowledged, stop))).start()
    try:
        eventually(lambda: acknowledged.value >= 0)
        while writer.is_alive() and (len(vector_files) < 8 or acknowledged.value < 30):
            before, backup = acknowledged.value, elsewhere / str(len(list(elsewhere.iterdir())))
            command("backup", backup, "--store", tmp_path)
            assert command("check", tmp_path, "--json")["sound"]
            vector_files.add(next(backup.rglob("vectors-*")).name)
            with lshknn.connect(backup, read_only=True) as db:
                assert check_written(db["shop"], 0) >= before
                assert db["shop"].count() == 600
    finally:
        stop.set()
        writer.join()
    assert writer.exitcode == 0


def test_a_backup_starts_again_if_an_alias_moves_and_its_collection_is_dropped(tmp_path, shop, elsewhere, monkeypatch):
    copy_folder = backups._copy_folder

    def copy_and_swap(*arguments):
        monkeypatch.undo()
        copy_folder(*arguments)
        db.create("v2", dim=2).upsert("new", [1, 2])
        db.alias("live", "v2")
        db.drop("v1")

    with lshknn.connect(tmp_path) as db:
        db.create("v1", dim=2)
        db.alias("live", "v1")
        monkeypatch.setattr(backups, "_copy_folder", copy_and_swap)
        made = command("backup", elsewhere, "--store", tmp_path, "--json")
    assert (made["collections"], made["aliases"]) == ({"shop": 3000, "v2": 1}, {"live": "v2"})


def test_a_backup_that_is_killed_does_not_appear(tmp_path, shop, elsewhere):
    code = (
        "import os, lshknn.cli, lshknn.engines.embedded.backups as b; b.sync = lambda _: os._exit(9); lshknn.cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", code, "backup", elsewhere / "b", "--store", tmp_path]).returncode == 9
    assert not (elsewhere / "b").exists()
    command("backup", elsewhere / "b", "--store", tmp_path)


def test_nothing_is_overwritten_and_a_damaged_backup_is_not_restored(tmp_path, shop, vectors, elsewhere):
    command("backup", backup := elsewhere / "backup", "--store", tmp_path)
    shop.delete(0)
    for name in ("backup", "restore"):
        with pytest.raises(Refused, match="nothing is overwritten"):
            command(name, backup, "--store", tmp_path)
    assert shop.count() == 2999
    path = next(backup.rglob("vectors-*"))
    path.write_bytes(path.read_bytes().replace(vectors[9].tobytes(), np.zeros(24, np.float32).tobytes()))
    with pytest.raises(Refused, match=r"backup/shop-.* is damaged.*'9'"):
        command("restore", backup, "--store", elsewhere / "restored")
    assert list(elsewhere.iterdir()) == [backup]


@pytest.mark.parametrize("name", ["backup", "restore", "check"])
def test_only_a_folder_will_do(tmp_path, name, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for store, cause in [("opensearch+http://a:secret@127.0.0.1:1", "snapshots"), ("http://127.0.0.1:1", "service")]:
        with pytest.raises(Refused, match=cause) as refusal:
            command(name, *["path"] * (name != "check"), "--store", store)
        assert "secret" not in str(refusal.value)
    with pytest.raises(Refused, match="there is no store"):
        command(name, "absent", "--store", "mistyped")
    assert not list(tmp_path.iterdir())


def test_a_backup_within_its_store_is_refused(tmp_path, shop):
    with pytest.raises(Refused, match="is within"):
        command("backup", tmp_path / "backup", "--store", tmp_path)
