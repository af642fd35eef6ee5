"""A full disk and a read-only folder, for real. Each scenario runs in a process of its own, to confine the fault."""

import contextlib
import os
import re
import resource
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import lshknn
from lshknn.engines.embedded.ledger import Ledger
from tests.support import Refused, clustered, command

VECTORS = clustered(4000)
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
# Root ignores permissions, unless it gives up the capabilities to.
BOUND_BY_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)


def run(prefix, scenario, folder, *arguments):
    code = f"from tests.embedded.test_faults import *; {scenario.__name__}(Path({str(folder)!r}), *{arguments!r})"
    ended = subprocess.run([*prefix, sys.executable, "-c", code], capture_output=True, cwd=Path(__file__).parents[2])
    assert not ended.returncode, ended.stderr.decode()


def needs_mounts(folder):
    if subprocess.run([*OWN_MOUNTS, "mount", "-t", "tmpfs", "none", folder], capture_output=True).returncode:
        pytest.skip("this user may not mount a file system, even in a namespace; the other form of this test runs")


def filled(store):
    db = lshknn.connect(store, maintenance=False)
    shop = db.create("shop", dim=24, metric="l2")
    shop.upsert(range(2000), VECTORS[:2000], [{"n": i} for i in range(2000)])
    shop.fit()
    assert_holds(shop, range(2000))
    return db


def assert_holds(shop, numbers):
    items = sorted(shop.scan(), key=lambda item: int(item.id))
    assert [(item.id, item.metadata) for item in items] == [(str(i), {"n": i}) for i in numbers]
    assert np.array_equal([item.vector for item in items], VECTORS[list(numbers)])
    for _ in range(3):  # the last takes the shortcut
        assert shop.search(VECTORS[numbers[-1]], 1) == [lshknn.Hit(str(numbers[-1]), 0.0, {"n": numbers[-1]})]


@contextlib.contextmanager
def room_of(size, folder, is_mounted):
    """On a disk of its own, so many bytes are free. Otherwise no file can be written past that size."""
    if is_mounted:
        (folder / "ballast").write_bytes(bytes(max(0, (disk := os.statvfs(folder)).f_bavail * disk.f_bsize - size)))
        yield
        (folder / "ballast").unlink()
    else:
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        yield
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def fill_the_disk(folder, is_mounted):
    if is_mounted:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", folder], check=True)
    db, count, failures = filled(store := folder / "store"), 2000, set()
    shop, clearly = db["shop"], "No space left|disk is full|disk may be full|File too large"

    def add():
        nonlocal count
        numbers = range(count, count + 100)
        shop.upsert(numbers, VECTORS[numbers], [{"n": i} for i in numbers])
        count += 100

    calls = {
        "write": add,
        "fit": shop.fit,
        "create": lambda: (db.create("spare", dim=4, exist_ok=True), db.drop("spare")),
        "backup": lambda: command("backup", folder / f"backup-{size}", "--store", store),
    }
    for size in (0, 4096, 16_384, 65_536, 250_000):  # so that each fails at several points
        with room_of(size, folder, is_mounted):
            for name, call in calls.items():
                try:
                    call()
                except (lshknn.Unavailable, Refused) as error:
                    assert re.search(clearly, str(error)), error
                    failures.add(name)
            assert_holds(shop, range(count))
        assert command("check", store, "--json")["collections"]["shop"] == count
    assert failures == calls.keys()
    assert not list(folder.glob(".*partial*")) + list(folder.glob("backup-0"))
    for call in calls.values():
        size += 1
        call()
    db.close()
    with room_of(0, folder, is_mounted):  # a process that starts now can search, and will write when it can
        assert_holds(shop := lshknn.connect(store, maintenance=False)["shop"], range(count))
        with pytest.raises(lshknn.Unavailable, match=clearly):
            add()
    add()
    assert_holds(shop, range(count))
    assert len(list(store.iterdir())) == 2


@pytest.mark.parametrize("is_mounted", [False, True], ids=["size limit", "tmpfs"])
def test_a_full_disk_gives_clear_errors_loses_nothing_and_passes(tmp_path, is_mounted):
    if is_mounted:
        needs_mounts(tmp_path)
    run(OWN_MOUNTS * is_mounted, fill_the_disk, tmp_path, is_mounted)


def set_writable(store, is_writable):
    subprocess.run(["chmod", "-R", "u+w" if is_writable else "a-w", store], check=True)


def use_read_only(store, reader):
    with pytest.raises(OSError, match=r"Permission denied|Read-only"):
        (store / "probe").touch()
    assert_holds(reader["shop"], range(2000))
    assert reader["shop"].count(where={"n": {"$lt": 10}}) == 10
    assert command("check", store, "--json")["sound"]
    command("backup", store.parent / "backup", "--store", store)
    with lshknn.connect(store) as db:
        for change in (lambda: db["shop"].delete(0), lambda: db.create("other", dim=4), lambda: db.drop("shop")):
            with pytest.raises(lshknn.Unavailable, match="may be read-only"):
                change()


def write_beside(store, reader):
    def write_in_mid_read(*_):
        patch.stop()
        with lshknn.connect(store, maintenance=False) as db:
            db["shop"].update(0, {"n": 0})
        return []

    (patch := mock.patch.object(Ledger, "records", write_in_mid_read)).start()
    with pytest.raises(lshknn.Unavailable, match="try again"):
        reader["shop"].get(0)
    with lshknn.connect(store, maintenance=False) as db:
        db["shop"].upsert(2000, VECTORS[2000], {"n": 2000})
        assert_holds(reader["shop"], range(2001))
        db["shop"].delete(range(1000))  # which compacts
    assert_holds(reader["shop"], range(1000, 2001))


def lose_write_permission(folder):
    filled(store := folder / "store").close()
    set_writable(store, False)
    try:
        use_read_only(store, reader := lshknn.connect(store, read_only=True))
    finally:
        set_writable(store, True)
    write_beside(store, reader)
    with lshknn.connect(folder / "backup") as db:
        db["shop"].delete(0)


def mount_read_only(folder):
    filled(store := folder / "store").close()
    (view := folder / "view").mkdir()
    subprocess.run(["mount", "--bind", "-o", "ro", store, view], check=True)
    use_read_only(view, reader := lshknn.connect(view, read_only=True))
    write_beside(store, reader)


def test_a_folder_without_write_permission_is_searchable_and_refuses_writes_clearly(tmp_path):
    run(BOUND_BY_PERMISSIONS, lose_write_permission, tmp_path)


def test_a_read_only_mount_follows_a_writer_that_comes_later(tmp_path):
    needs_mounts(tmp_path)
    run(OWN_MOUNTS, mount_read_only, tmp_path)
