"""Who tunes a collection and when, with several processes, and when they exit or die."""

import contextlib
import os
import pty
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest
import urllib3

import lshknn
from lshknn.tuning import care, keeper, lease
from tests.support import clustered, eventually, recall_of

VECTORS, QUERIES = clustered(5000), clustered(100, seed=1)
PRELUDE = """
import lshknn, os, sys
from lshknn.tuning import keeper, lease
from tests.support import clustered
keeper.SMALL, lease.RENEWAL, lease.TERM = 0, 0.1, 2
shop = lshknn.connect(sys.argv[1])["shop"]
"""


@pytest.fixture(params=["embedded", "cluster"])
def store(request, tmp_path, monkeypatch):
    """It holds an empty "shop". All tending is in the background, as for a large collection."""
    for name, value in {"SMALL": 0, "LULL": 0.1, "ROUND": 0.2}.items():
        monkeypatch.setattr(keeper, name, value)
    store = str(tmp_path)
    if request.param == "cluster":
        store = f"elasticsearch+{request.getfixturevalue('server')}?prefix=test_{uuid.uuid4().hex[:8]}"
    with lshknn.connect(store, maintenance=False) as db:
        db.create("shop", 24, "l2")
        yield store
        db.drop("shop")


@pytest.fixture
def bystander(store):
    with lshknn.connect(store, maintenance=False) as db:
        yield db["shop"]


def script(store, lines, **options):
    return subprocess.Popen([sys.executable, "-c", PRELUDE + lines, store], cwd=Path(__file__).parents[1], **options)


def litter(store):
    if "://" not in store:
        return max(0, len([*Path(store).glob("*/checkpoint-*")]) - 1)
    url, _, prefix = store.partition("+")[2].partition("?prefix=")
    login = urllib3.make_headers(basic_auth=urllib3.util.parse_url(url).auth)
    urllib3.request("POST", f"{url}/{prefix}-catalogue/_refresh", headers=login)
    return urllib3.request("GET", f"{url}/{prefix}-catalogue/_count", headers=login).json()["count"] - 2


@pytest.mark.parametrize("lull", [0.1, 1000])
def test_a_writer_waits_for_a_lull_or_for_close(store, bystander, monkeypatch, lull):
    monkeypatch.setattr(keeper, "LULL", lull)
    with lshknn.connect(store) as db:
        db["shop"].upsert(range(5000), VECTORS)
        if lull < 1:
            eventually(lambda: bystander.info().model)
        else:
            time.sleep(1)
            assert bystander.info().job is bystander.info().model is None
    assert bystander.info().model.calibrated


@pytest.mark.parametrize("wait", [True, False])
def test_a_script_that_loads_and_exits_leaves_a_fitted_collection(store, bystander, wait):
    lines = f"keeper.LULL = 1000; shop.upsert(range(5000), clustered(5000), wait={wait})"
    with script(store, lines, stderr=subprocess.PIPE) as process:
        assert process.communicate() == (None, b"")
    assert bystander.info().model.calibrated


@pytest.mark.parametrize(
    "lines",
    [
        "shop.upsert(range(500), V[:500]); shop.fit(wait=False); shop.upsert(range(5000), V)",
        "Thread(target=lambda: [(time.sleep(0.3), shop.upsert(range(n), V[:n])) for n in (2500, 3000, 5000)]).start()",
        "[(s := lshknn.connect(sys.argv[1])['shop'], s.upsert(f'x{i}', V[i]), handles.append(s)) for i in range(5)];"
        "[s.upsert(range(i * 900, i * 900 + 900), V[i * 900 :][:900]) for i, s in enumerate(handles)]",
    ],
    ids=["during a fit", "from a thread that outlives the main one", "in parts that are each too small"],
)
def test_a_script_leaves_nothing_due_however_it_wrote(store, bystander, lines):
    setting = "import time; from threading import Thread; V, handles, keeper.LULL = clustered(5000), [], 1000\n"
    assert script(store, setting + lines).wait() == 0
    model = bystander.info().model
    assert (model.calibrated, model.calibration.unchecked, model.fitted_for > 5000 / 3) == (True, 0, True)


def test_only_a_process_with_maintenance_takes_up_what_others_have_left(store, bystander):
    bystander.upsert(range(5000), VECTORS)
    with lshknn.connect(store, read_only=True) as db:
        db["shop"].search(QUERIES[0])
        time.sleep(1)
    assert bystander.info().job is bystander.info().model is None
    with lshknn.connect(store) as db:
        db["shop"].search(QUERIES[0])
        eventually(lambda: bystander.info().model)


def test_of_several_connections_one_does_the_work(store, bystander, monkeypatch):
    fits, fit = [], care.fit
    monkeypatch.setattr(care, "fit", lambda *args, **options: fits.append(fit(*args, **options)))
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(lshknn.connect(store))["shop"]
        bystander.upsert(range(5000), VECTORS)
        eventually(lambda: bystander.info().model)
        time.sleep(1)
    assert len(fits) == 1


def test_a_users_fit_displaces_an_automatic_one(store, bystander, monkeypatch):
    started, released, fit = threading.Event(), threading.Event(), care.fit

    def held(*args, **options):
        started.set()
        assert released.wait(120)
        fit(*args, **options)

    monkeypatch.setattr(care, "fit", held)
    monkeypatch.setattr(lease, "RENEWAL", 1000)  # so it learns of that only when it comes to switch
    with lshknn.connect(store) as db:
        db["shop"].upsert(range(5000), VECTORS)
        assert started.wait(60)
        assert bystander.info().job.automatic
        bystander.fit(family="hyperplanes")
        released.set()
    assert bystander.info().model.family == "hyperplanes"
    assert litter(store) == 0


def test_a_process_that_owes_nothing_stops_its_job_when_it_closes(store, bystander, monkeypatch):
    def endless(*_, **__):
        while True:
            care.report("learning")
            time.sleep(0.01)

    monkeypatch.setattr(care, "fit", endless)
    bystander.upsert(range(5000), VECTORS)
    with lshknn.connect(store) as db:
        eventually(lambda: db["shop"].info().job)
    assert bystander.info().job.error == "its process was stopped"


DEATHS = {
    "embedded": [
        "numpy.savez",
        "lshknn.engines.embedded.ledger.Ledger.set_state",
        "lshknn.engines.embedded.upkeep.litter",
    ],
    "cluster": [
        "lshknn.engines.cluster.catalogue.Catalogue.add_generation",
        "lshknn.engines.cluster.writes.Writer.finish",
        "lshknn.engines.cluster.catalogue.Catalogue.remove_generations",
    ],
}


@pytest.mark.parametrize("point", range(3))
def test_a_fit_that_is_killed_is_resumed_or_undone_and_leaves_no_litter(store, bystander, point):
    bystander.upsert(range(2000), VECTORS[:2000])
    bystander.fit()
    lines = f"""
import pkgutil, unittest.mock
real = pkgutil.resolve_name(target := {DEATHS["cluster" if "://" in store else "embedded"][point]!r})
with unittest.mock.patch(target, lambda *args, **options: (real(*args, **options), os._exit(9))):
    shop.fit(cells=20)
"""
    assert script(store, lines).wait() == 9
    assert litter(store) > 0
    assert recall_of(bystander.search_batch(QUERIES).ids, VECTORS[:2000], QUERIES, "l2") > 0.96
    with lshknn.connect(store) as db:
        shop, was_far_enough = db["shop"], point > ("://" not in store)
        eventually(lambda: litter(store) == (0 if was_far_enough or "://" not in store else 1))  # but for the record
        eventually(lambda: not (job := shop.info().job) or (job.error and not was_far_enough))
        time.sleep(0.5)
    assert (bystander.info().job is None) == was_far_enough
    assert bystander.info().model.fixed == ["cells"] * was_far_enough
    assert recall_of(bystander.search_batch(QUERIES).ids, VECTORS[:2000], QUERIES, "l2") > 0.96
    assert bystander.search(QUERIES[0], explain=True).explain.plan == ["cells"]


def test_refits_under_two_writing_processes_lose_nothing_and_fail_no_search(store, bystander):
    bystander.upsert(range(2000), VECTORS[:2000])
    lines = """
vectors = clustered(5000)
for turn in range(10**9):
    rows = range({0} + turn % 30 * 50, {0} + turn % 30 * 50 + 50)
    shop.upsert(rows, vectors[rows], [{{"turn": turn}}] * 50)
    print(turn, flush=True)
    if turn >= 30 and not shop.get("go"):
        break
"""
    bystander.upsert("go", VECTORS[0] + 1000)
    writers = {first: script(store, lines.format(first), stdout=subprocess.PIPE) for first in (2000, 3500)}
    for writer in writers.values():
        writer.stdout.readline()
    for cells in (30, 60):
        bystander.fit(cells=cells, wait=False)
        while (job := bystander.info().job) and not job.automatic:
            assert not job.error
            assert bystander.search_batch(VECTORS[:2000:100], 1).distances.max() == 0
        assert bystander.info().model.parameters["cells"] in range(cells - 9, cells + 1)
    bystander.delete("go")
    for first, writer in writers.items():
        last = int(writer.communicate()[0].split()[-1])
        turns = [item.metadata["turn"] for item in bystander.get(range(first, first + 1500))]
        assert sorted(turns) == [turn for turn in range(last - 29, last + 1) for _ in range(50)]
    assert bystander.count() == 5000
    assert bystander.search_batch(VECTORS[::5], 1).distances.max() == 0


def test_the_child_of_a_fork_during_a_job_can_work(store, bystander):
    lines = """
import time
keeper.LULL = 0
shop.upsert(range(5000), clustered(5000))
for i in range(8):
    time.sleep(0.1)
    if not (child := os.fork()):
        shop.upsert(f"child{i}", [i] * 24)
        os._exit(shop.search([i] * 24, 1).ids != [f"child{i}"])
    assert os.waitpid(child, 0)[1] == 0
"""
    assert script(store, lines).wait(180) == 0
    assert bystander.count() == 5008


def test_a_fit_shows_a_bar_in_a_terminal(store, bystander):
    bystander.upsert(range(3000), VECTORS[:3000])
    ours, theirs = pty.openpty()
    lines = "lshknn.progress.POLL_SECONDS = 0.01; shop.fit()"
    process, shown = script(store, lines, stderr=theirs, env=os.environ | {"TERM": "xterm"}), b""
    os.close(theirs)
    with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while text := terminal.read(4096):
            shown += text
    assert process.wait() == 0
    assert b"lshknn, shop: " in shown
    assert b"%" in shown
