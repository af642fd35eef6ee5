"""python -m benchmarks.soak: many clients search, write and delete through a service, on each engine at once.

It fails if a call does, if an item is returned after its deletion or lost without one, or if memory keeps rising.
"""

import contextlib
import itertools
import math
import statistics
import tempfile
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

import lshknn
from benchmarks.report import machine, table
from tests import nodes
from tests.service.served import memory, serve
from tests.support import clustered, eventually

CLIENTS, WORKERS, DIM = 64, 2, 64
OWNED = 300  # items of each client, about: it writes when it has fewer, and deletes when it has more
PARTS = 5  # of the run, in each of which the median memory is taken
LEVEL = 1.1  # the most that the last part's memory may be, over the third's


@dataclass
class Outcome:
    calls: Counter
    faults: Counter
    overloads: int
    megabytes: list[float]
    logged: list[dict]  # the service's warnings and errors, but for overload

    @property
    def growth(self):
        return self.megabytes[-1] / self.megabytes[PARTS // 2]


class Client:
    """It writes only ids of its own, and none again once it has deleted it. So it knows what must be stored."""

    def __init__(self, number, shop, pool, deleted):
        self.shop, self.pool, self.deleted = shop, pool, deleted
        self.calls, self.faults = Counter(), Counter()
        self.random, self.new_ids = np.random.default_rng(number), map(f"{number}-{{}}".format, itertools.count())
        self.items = {}  # the row of the pool that each has as its vector

    def run(self, ending):
        steps, shares = [self.search, self.filtered_search, self.change], [0.5, 0.25, 0.25]
        while not ending.is_set():
            try:
                self.random.choice(steps, p=shares)()
            except lshknn.Error as error:
                self.faults[f"{type(error).__name__}: {error}"] += 1

    def search(self, row=None, **options):
        start, row = time.monotonic(), self.random.integers(len(self.pool)) if row is None else row
        hits = self.shop.search(self.pool[row], 10, **options)
        self.calls["searches"] += 1
        if any(self.deleted.get(id, math.inf) < start for id in hits.ids):
            self.faults["a deleted item was returned"] += 1
        if len(set(hits.ids)) != 10:
            self.faults["a search gave too few hits"] += 1

    def filtered_search(self):
        self.search(where={"price": {"$lt": int(self.random.integers(20, 100))}})

    def change(self):
        count = int(self.random.integers(1, 10))
        some = self.random.choice(list(self.items), count, replace=False).tolist()
        if self.random.random() < 0.2:
            self.write(some)
        elif len(self.items) < OWNED:
            self.add(count)
        else:
            self.delete(some)

    def add(self, count):
        self.write(list(itertools.islice(self.new_ids, count)))

    def write(self, ids):
        rows = self.random.integers(len(self.pool), size=len(ids))
        self.shop.upsert(ids, self.pool[rows], [{"price": int(row % 100)} for row in rows])
        self.items.update(zip(ids, rows, strict=True))
        self.calls["writes"] += 1

    def delete(self, ids):
        rows = [self.items.pop(id) for id in ids]
        if self.shop.delete(ids).not_found:
            self.faults["an item was lost"] += 1
        self.deleted.update(dict.fromkeys(ids, time.monotonic()))
        self.calls["deletes"] += 1
        self.search(rows[0])  # where it would be the first hit


def soak(store, seconds):
    pool, deleted, ending = clustered(100_000, DIM), {}, threading.Event()
    with serve(store, "--workers", str(WORKERS)) as served, contextlib.ExitStack() as connections:
        db, *others = (connections.enter_context(lshknn.connect(served.url)) for _ in range(1 + CLIENTS))
        shop = db.create("soak", DIM, "l2")
        clients = [Client(number, other["soak"], pool, deleted) for number, other in enumerate(others)]
        for client in clients:
            client.add(OWNED)
        shop.fit()
        eventually(lambda: len(served.workers()) == WORKERS)
        workers, megabytes = served.workers(), []
        with ThreadPoolExecutor(CLIENTS) as threads:
            runs = [threads.submit(client.run, ending) for client in clients]
            try:
                for _ in range(PARTS):
                    megabytes.append(_median_megabytes(workers, seconds / PARTS))
            finally:
                ending.set()
        for run in runs:
            run.result()
        faults = sum((client.faults for client in clients), Counter())
        expected = {id: pool[row].tobytes() for client in clients for id, row in client.items.items()}
        if {item.id: item.vector.tobytes() for item in shop.scan()} != expected:
            faults["the items at the end were not those written"] += 1
        overloads = int(served.metric("lshknn_request_seconds_count", status="429"))
        logged = [entry for entry in served.log() if entry["level"] != "info" and entry.get("status") != 429]
        db.drop("soak")
    return Outcome(sum((client.calls for client in clients), Counter()), faults, overloads, megabytes, logged)


def _median_megabytes(workers, seconds):
    """Of the workers' own memory. Mapped files are left out, as the system takes those back when it needs to."""
    samples = []
    for _ in range(20):
        time.sleep(seconds / 20)
        samples.append(sum(memory(worker, "RssAnon") for worker in workers) / 1e6)
    return statistics.median(samples)


def report(outcomes, minutes):
    rows = {
        **{kind: lambda outcome, kind=kind: f"{outcome.calls[kind]:,}" for kind in ("searches", "writes", "deletes")},
        "overload replies, which the client sends again": lambda outcome: f"{outcome.overloads:,}",
        "**failed calls, deleted items returned, items lost**": lambda outcome: f"**{outcome.faults.total()}**",
        "other warnings and errors in the service's log": lambda outcome: str(len(outcome.logged)),
        "MB of both workers, in each fifth of the run": lambda outcome: ", ".join(
            map("{:.0f}".format, outcome.megabytes)
        ),
        "**the last fifth ÷ the third**": lambda outcome: f"**{outcome.growth:.2f}**",
    }
    return (
        f"# Soak results\n\nWritten by `make bench-soak`. For {minutes:g} minutes, {CLIENTS} clients for each engine"
        f" search, write and delete among about {CLIENTS * OWNED:,} items of {DIM} dimensions, through a service of"
        f" {WORKERS} workers with upkeep on. Services, clients and the cluster's one node all share {machine()}, so the"
        " counts are no measure of speed. Memory is the median resident size, without mapped files.\n\n"
        + table(["", *outcomes], [[name, *map(cell, outcomes.values())] for name, cell in rows.items()])
    )


@click.command(help=__doc__)
@click.option("--minutes", default=10.0, show_default=True)
@click.option("--out", type=Path, default=Path("docs/results/soak.md"), show_default=True)
def main(minutes, out):
    with tempfile.TemporaryDirectory() as folder, nodes.one_node() as node, ThreadPoolExecutor() as threads:
        stores = {"embedded": folder, "cluster": f"opensearch+{node}?prefix=test_soak_{uuid.uuid4().hex[:8]}"}
        outcomes = dict(zip(stores, threads.map(soak, stores.values(), itertools.repeat(60 * minutes)), strict=True))
    out.write_text(text := report(outcomes, minutes))
    click.echo(text)
    for engine, outcome in outcomes.items():
        if outcome.faults or outcome.logged or outcome.growth > LEVEL:
            found = f"{outcome.faults.most_common(5)}, {outcome.logged[:5]}, memory × {outcome.growth:.2f}"
            raise click.ClickException(f"{engine}: {found}")


if __name__ == "__main__":
    main()
