"""python -m benchmarks.kills: SIGKILL a writer again and again, and compare what is left with what it was told.

The writer follows a numbered script, so the store that should exist after any step is known.
"""

import contextlib
import functools
import multiprocessing
import random
import signal
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import click
import numpy as np

import lshknn
from benchmarks import syncs
from benchmarks.report import machine, table
from lshknn.engines.embedded import upkeep
from lshknn.engines.embedded.audit import check
from lshknn.engines.embedded.view import EmbeddedView
from lshknn.tuning import lease

ITEMS, BATCH, DIM = 3000, 300, 32
SCRIPT = ["upsert", "update", "upsert", "delete", "merge", "upsert"] * 2 + ["fit", "upsert", "catalogue"]
ACTIVITIES = (
    "a write",
    "a refit",
    "a compaction",
    "the switch to a new model",
    "create, alias or drop",
    "between calls",
)
WRITE, REFIT, COMPACTION, SWITCH, CATALOGUE, IDLE = range(len(ACTIVITIES))
FORK = multiprocessing.get_context("fork")  # so that a writer starts at once, with the kernels loaded


def step(number):
    """Its kind, ids, vectors and metadata."""
    rng, kind = np.random.default_rng(number), SCRIPT[number % len(SCRIPT)]
    ids = [str(id) for id in rng.choice(ITEMS, BATCH // 3 if kind == "delete" else BATCH, replace=False)]
    vectors = rng.standard_normal((len(ids), DIM), np.float32)
    return kind, ids, vectors, [{kind: number, "word": f"step{number}"}] * len(ids)


def after(items, number):
    """What a step makes of the items, each a vector's bytes and metadata, by id."""
    (kind, *columns), items = step(number), dict(items)
    for id, vector, metadata in zip(*columns, strict=True):
        old_vector, old_metadata = items.get(id, (None, {}))
        if kind == "delete":
            items.pop(id, None)
        elif kind in ("upsert", "merge"):
            items[id] = vector.tobytes(), old_metadata | metadata if kind == "merge" else metadata
        elif kind == "update" and old_vector:
            items[id] = old_vector, old_metadata | metadata
    return items


class Writer:
    """Its numbers are in shared memory, so they are exact at the moment of its death."""

    def __init__(self, store):
        self.store, self.acknowledged, self.activity = store, FORK.RawValue("q", -1), FORK.RawValue("q", IDLE)
        self.seconds = FORK.RawArray("d", len(ACTIVITIES))  # that each activity last took

    def kill_during(self, activity, rng):
        """Return the activity that the kill fell in, which may be a later one."""
        self.activity.value = IDLE
        (process := FORK.Process(target=self._run)).start()
        try:
            time.sleep(rng.uniform(0, 0.1))
            while process.is_alive() and (not self.seconds[activity] or self.activity.value == activity):
                time.sleep(0.0002)
            while process.is_alive() and self.activity.value != activity:
                time.sleep(0.0002)
            time.sleep(rng.uniform(0, self.seconds[activity]))
        finally:
            process.kill()
            process.join()
        assert process.exitcode == -signal.SIGKILL, "the writer failed by itself"
        return self.activity.value

    def _run(self):
        lease.TERM = 0.1  # or each fit would wait out the lease of the one that was killed
        upkeep._compact = self._doing(COMPACTION)(upkeep._compact)
        EmbeddedView.publish = self._doing(SWITCH)(EmbeddedView.publish)
        db = lshknn.connect(self.store, maintenance=False)
        shop = db["shop"]
        while True:
            kind, ids, vectors, metadata = step(self.acknowledged.value + 1)
            with self._doing({"fit": REFIT, "catalogue": CATALOGUE}.get(kind, WRITE)):
                if kind in ("upsert", "merge"):
                    shop.upsert(ids, vectors, metadata, merge=kind == "merge")
                elif kind == "update":
                    shop.update(ids, metadata)
                elif kind == "delete":
                    shop.delete(ids)
                elif kind == "fit":
                    shop.fit()
                elif isinstance(self.store, Path):
                    db.create("spare", dim=DIM, exist_ok=True)
                    db.alias("live", "spare")
                    db.alias("live", "shop")
                    db.drop("spare")
            self.acknowledged.value += 1

    @contextlib.contextmanager
    def _doing(self, activity):
        outer, self.activity.value, start = self.activity.value, activity, time.monotonic()
        yield
        self.activity.value, self.seconds[activity] = outer, time.monotonic() - start


def stored(shop):
    return {item.id: (item.vector.tobytes(), item.metadata) for item in shop.scan()}


def verify_searches(shop, items):
    """The postings, a filter's column and the index of words all agree with the items."""
    if not items:
        return
    word = max((metadata["word"] for _, metadata in items.values()), key=lambda word: int(word[4:]))
    ids = [id for id, (_, metadata) in items.items() if metadata["word"] == word]
    vectors = np.array([np.frombuffer(items[id][0], np.float32) for id in ids])
    assert shop.count() == len(items)
    assert shop.count(where={"word": word}) == len(ids)
    assert shop.search_batch(vectors, 1).ids.ravel().tolist() == ids
    assert set(ids) <= set(shop.search(vectors[0], len(items), keywords=word, include=[]).ids[: 2 * BATCH])


def kill_repeatedly(store, kills, seed=0):
    """Return how many kills fell in each activity, and how the steps that they cut off had ended."""
    rng, writer, items, next_step = random.Random(seed), Writer(store), {}, 0
    is_folder, fell, ended = isinstance(store, Path), Counter(), Counter()
    aims = [WRITE, REFIT, COMPACTION, WRITE, SWITCH, COMPACTION, CATALOGUE] if is_folder else [WRITE, WRITE, REFIT]
    connect = functools.partial(lshknn.connect, store, maintenance=False)
    with connect() as bystander:
        bystander.create("shop", dim=DIM, metric="l2")
        for kill in range(kills):
            fell[ACTIVITIES[writer.kill_during(aims[kill % len(aims)], rng)]] += 1
            items = functools.reduce(after, range(next_step, writer.acknowledged.value + 1), items)
            next_step = writer.acknowledged.value + 1
            ahead = after(items, next_step)
            time.sleep(0 if is_folder else 1)  # a cluster goes on with a request whose sender has died
            with connect(read_only=kill % 2 == 1) as db:  # readers too must be able to come first after a crash
                found = stored(db["shop"])
                if is_folder:
                    assert found in (items, ahead), f"kill {kill}: a write is lost or half applied"
                    verify_searches(db["shop"], found)
            for id in items.keys() | ahead.keys() | found.keys():
                assert found.get(id) in (items.get(id), ahead.get(id)), f"kill {kill}: item {id} is wrong"
            if is_folder:
                verify_searches(bystander["shop"], found)
                assert not (report := check(store, 60)).damage + report.notes, report
            if items != ahead:
                ended["absent" if found == items else "whole" if found == ahead else "partial"] += 1
    with connect() as db:  # the step that was cut off is done again by the next writer, so nothing else is left over
        assert not is_folder or len(list(store.glob("*-*/"))) == len(db.names()), "a folder is orphaned"
    return fell, ended, next_step


def kill_in_cluster(server, kills):
    store = f"elasticsearch+{server}?prefix=test_kills_{uuid.uuid4().hex[:8]}"
    try:
        return kill_repeatedly(store, kills)
    finally:
        with lshknn.connect(store, maintenance=False) as db:
            for name in db.names():
                db.drop(name)


def warm_up(folder):
    with lshknn.connect(folder, maintenance=False) as db:
        shop = db.create("shop", dim=DIM, metric="l2")
        for number in range(0, 150, len(SCRIPT)):
            shop.upsert(*step(number)[1:])
        shop.fit()
        verify_searches(shop, stored(shop))


def page(runs, applied):
    fell, ended, steps = zip(*runs.values(), strict=True)
    rows = [["kills", *(str(counts.total()) for counts in fell)]]
    rows += [
        [f"… {'in ' * (i != IDLE)}{name}", *(str(counts[name]) for counts in fell)] for i, name in enumerate(ACTIVITIES)
    ]
    rows += [["steps acknowledged, none of them lost", *(f"{count:,}" for count in steps)]]
    rows += [
        [f"batch that was cut off: {end}", *(str(counts[end]) for counts in ended)]
        for end in ("absent", "whole", "partial")
    ]
    rules = [[text, f"{applied[rule]:,}", "0"] for rule, text in syncs.RULES.items()]
    return f"""# Kill results

Written by `make bench-kills`, on {machine()}. It stops without writing this page at the first thing that is wrong.

A writer upserts, merges, updates and deletes batches of up to {BATCH} among {ITEMS:,} items,
and refits every {len(SCRIPT)} steps. Each SIGKILL comes at a random moment of one of its activities, chosen in turn.
Then a new connection, every other time a read-only one, compares each vector and all metadata with what was
acknowledged. In a folder, searches, filters and keywords must also agree with those items, on a connection that
stayed open too, and `lshknn check` must find nothing.

{table(["", *runs], rows)}
A cluster may apply part of a batch that it has not acknowledged. Only its writer is killed here, never a node.

## Order of syncs

A kill does not lose the page cache, so the system calls of each kind of change are also read with `strace`.
No power was cut.

{table(["rule", "times it applied", "breaches"], rules)}"""


@click.command(help=__doc__)
@click.option("--kills", default=200, show_default=True)
@click.option("--cluster-kills", default=30, show_default=True, help="On the server that the tests would use.")
@click.option("--seed", default=0, show_default=True)
@click.option("--out", type=Path, default=Path("docs/results/kills.md"), show_default=True)
def main(kills, cluster_kills, seed, out):
    from tests import nodes

    with tempfile.TemporaryDirectory() as folder:
        warm_up(Path(folder, "warm"))
        applied, breaches = syncs.judge(syncs.trace(Path(folder)))
        assert not breaches, breaches
        runs = {"folder": kill_repeatedly(Path(folder, "killed"), kills, seed)}
    if cluster_kills:
        with nodes.one_node() as server:
            runs["cluster"] = kill_in_cluster(server, cluster_kills)
    out.write_text(text := page(runs, applied))
    click.echo(text)


if __name__ == "__main__":
    main()
