"""Up to seven million SIFT descriptors on each engine: memory, recall, latency, and writes among 32 searchers.

Loading and searching each have a new process, so that its memory is theirs alone.
"""

import contextlib
import itertools
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

import lshknn
from benchmarks import promises, servers, sets
from benchmarks.clients import Speed, connect, drive, http_request, is_whole_http
from benchmarks.curves import K, timed
from benchmarks.report import machine, table
from tests import nodes
from tests.service.served import memory

SIZES, TARGETS = (70_000, 700_000, 7_000_000), (0.95, 0.98)
BATCH, SAMPLE = 50_000, 400_000
CLUSTER_MODEL = {"cells": 8192, "width": 128, "bits": 4, "spill": 0}  # a third of the default cells, to load sooner
CROWD_SECONDS, MB = 8, 1e6


def queries_of(vectors):
    return vectors[-sets.QUERIES :].astype(np.float32)


def kth_distances(vectors, sizes):
    """By size. Whole numbers this small multiply exactly in float32."""
    queries, found, done = queries_of(vectors), {}, 0
    best = np.full((len(queries), K), np.inf, np.float32)
    for size in sorted(sizes):
        for start in range(done, size, 10_000):
            part = vectors[start : min(start + 10_000, size)].astype(np.float32)
            scores = (-2 * queries) @ part.T
            scores += np.square(part).sum(axis=1)
            rows = np.flatnonzero(scores.min(axis=1) < best[:, -1])
            best[rows] = np.sort(np.partition(np.hstack([best[rows], scores[rows]]), K)[:, :K])
        found[size], done = np.sqrt(best[:, -1] + np.square(queries).sum(axis=1, dtype=np.float64)), size
    return found


def fill(shop, vectors, size):
    for start in range(0, size, BATCH):
        rows = range(start, min(start + BATCH, size))
        shop.upsert(rows, vectors[rows.start : rows.stop], wait=False)


def load_folder(store, cache, size):
    vectors = sets.many_sift(cache)
    with lshknn.connect(store, maintenance=False) as db:
        promises.load_kernels(db)
        shop = db.create("scale", 128, "l2")
        return timed(lambda: fill(shop, vectors, size))[1], timed(shop.fit)[1]


def load_cluster(store, cache, size):
    """As docs/cluster.md has it: the model comes first, and the calibration last."""
    vectors = sets.many_sift(cache)

    def calibrate():
        with lshknn.connect(store, timeout=900) as db:
            db["scale"].upsert(0, vectors[0])

    with lshknn.connect(store, maintenance=False, timeout=900) as db:
        shop = db.create("scale", 128, "l2")
        fitting = timed(lambda: shop.fit(vectors[: min(size, SAMPLE)], **CLUSTER_MODEL))[1]
        loading = timed(lambda: fill(shop, vectors, size))[1]
    return loading, fitting + timed(calibrate)[1]


def one_client(shop, queries, truth, target):
    """The recall, and the Speed. Each query comes once, after others have warmed the code up."""
    for query in queries[:300, ::-1]:
        shop.search(query.copy(), K, recall=target, include=[])
    hits, waits = zip(*(timed(lambda q=q: shop.search(q, K, recall=target, include=[])) for q in queries), strict=True)
    distances = np.array([found.distances for found in hits])
    return float((distances <= truth[:, None] * (1 + 1e-9)).mean()), Speed.of(waits, sum(waits))


def crowd(store, queries, spare):
    """Through a service: the searchers' Speed and failures; and each write's seconds, and whether it was then found."""
    bodies = ({"vector": servers.encoded(query), "k": K, "include": []} for query in queries)
    requests, writes = [http_request("POST", "/collections/scale/search", body) for body in bodies], []
    with (
        servers.service(store, os.cpu_count()) as port,
        servers.crowd(lambda: connect(port)) as connections,
        lshknn.connect(f"http://127.0.0.1:{port}") as writing,
        lshknn.connect(f"http://127.0.0.1:{port}") as reading,  # another connection, and so maybe another worker
        ThreadPoolExecutor(1) as pool,
    ):
        drive(connections, requests, is_whole_http, 2)
        writer, reader = writing["scale"], reading["scale"]
        searches = pool.submit(drive, connections, requests, is_whole_http, CROWD_SECONDS)
        for i, vector in itertools.takewhile(lambda _: not searches.done(), enumerate(spare)):
            seconds = timed(lambda i=i, vector=vector: writer.upsert(f"new-{i}", vector))[1]
            writes.append((seconds, f"new-{i}" in reader.search(vector, K, include=[]).ids))
        speed, replies = searches.result()
    return {"crowd": speed, "failed": sum(not r.startswith(b"HTTP/1.1 200") for r in replies), "writes": writes}


def search(store, queries, truth):
    with tempfile.TemporaryDirectory() as folder, lshknn.connect(folder, maintenance=False) as db:
        promises.load_kernels(db)
    before = memory("self", "RssAnon")
    with lshknn.connect(store, maintenance=False) as db:
        opening, shop = timed(lambda: db["scale"].search(queries[0]))[1], db["scale"]
        alone = {target: one_client(shop, queries, truth, target) for target in TARGETS}
        held = memory("self", "RssAnon") - before
        return {"model": shop.info().model.parameters, "open": opening, "held": held, "alone": alone}


def apart(function, *arguments):
    """Call it in a new process. Return its result, and the most private memory that the process was seen to have."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process, peak = pool.submit(os.getpid).result(), 0
        call = pool.submit(function, *arguments)
        while not call.done():
            peak = max(peak, memory(process, "RssAnon"))
            time.sleep(0.1)
        return call.result(), peak


@contextlib.contextmanager
def store_of(engine, cache):
    if engine == "cluster":
        with nodes.opensearch(java="-Xms4g -Xmx4g") as (node,):
            yield f"opensearch+{node.url}"
    else:
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            yield folder


def measure(engine, cache, size, truth):
    with store_of(engine, cache) as store:
        (loading, fitting), peak = apart(load_cluster if engine == "cluster" else load_folder, store, cache, size)
        queries = queries_of(vectors := sets.many_sift(cache))
        found = apart(search, store, queries, truth)[0] | crowd(store, queries, vectors[size:])
    return found | {"size": size, "load": loading, "fit": fitting, "peak": peak}


def waits(speed):
    return " / ".join(f"{float(f'{1000 * wait:.3g}'):g}" for wait in (speed.p50, speed.p99))


def page(engine, results):
    def row(label, show):
        return [label, *map(show, results)]

    rows = [
        row("width, cells, bits, spill", lambda r: ", ".join(map(str, r["model"].values()))),
        row("load, s", lambda r: f"{r['load']:,.1f}"),
        row("fit and calibration, s", lambda r: f"{r['fit']:,.1f}"),
        row("the most private memory of the loader, MB", lambda r: f"{r['peak'] / MB:,.0f}"),
        row("opening and a first search, s", lambda r: f"{r['open']:.2f}"),
        row("private memory of a searcher, bytes an item", lambda r: f"{r['held'] / r['size']:.0f}"),
    ]
    for target in TARGETS:
        costs = [1 / r["alone"][target][1].rate for r in results]
        rows.append(row(f"target {target}: recall@{K}", lambda r, t=target: f"{r['alone'][t][0]:.3f}"))
        rows.append(row("p50 / p99, ms", lambda r, t=target: waits(r["alone"][t][1])))
        if len(costs) > 1:
            rows.append(
                ["**mean time ÷ the size before**", "", *(f"**{b / a:.2f}**" for a, b in itertools.pairwise(costs))]
            )
    rows += [
        row(f"{servers.CROWD} HTTP clients and a writer: searches a second", lambda r: f"{r['crowd'].rate:,.0f}"),
        row("p50 / p99, ms", lambda r: waits(r["crowd"])),
        row("searches that failed", lambda r: str(r["failed"])),
        row("p50 / p99 of a write, ms", lambda r: waits(Speed.of([seconds for seconds, _ in r["writes"]], 1))),
        row("new items that the next search found", lambda r: "{} of {}".format(*tally(r["writes"]))),
    ]
    title = "a folder" if engine == "folder" else f"one node of OpenSearch {nodes.OPENSEARCH}"
    picture = f"\n![Latency by size](scale-{engine}.png)\n" if len(results) > 1 else ""
    header = ["items × 128 dimensions", *(f"{r['size']:,}" for r in results)]
    return f"# Scale in {title}\n\nWritten by `make bench-scale` on {machine()}.\n\n{table(header, rows)}{picture}"


def tally(writes):
    return sum(was_found for _, was_found in writes), len(writes)


def plot(results, path):
    figure, sizes = Figure(figsize=(5.5, 3.5), layout="constrained"), [r["size"] for r in results]
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="items", ylabel="ms a search")
    for target, (name, style) in itertools.product(TARGETS, (("p50", ".-"), ("p99", ".:"))):
        values = [1000 * getattr(r["alone"][target][1], name) for r in results]
        axes.plot(sizes, values, style, color=f"C{TARGETS.index(target)}", label=f"{name}, target {target}")
    axes.grid(alpha=0.2, which="both")
    axes.legend()
    figure.savefig(path, dpi=80)


@click.command(help=__doc__)
@click.option("--engine", "engines", multiple=True, type=click.Choice(["folder", "cluster"]))
@click.option("--size", "sizes", multiple=True, type=int, default=SIZES, help="A cluster gets only the largest.")
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Holds the set.")
@click.option("--out", type=Path, default=Path("docs/results"), show_default=True)
def main(engines, sizes, cache, out):
    cache, sizes = cache.resolve(), sorted(sizes)
    if sizes[-1] > len(vectors := sets.many_sift(cache)) - 100_000:  # those are for queries and new items
        raise click.UsageError(f"the set has only {len(vectors):,} vectors")
    truths = kth_distances(vectors, sizes)
    for engine in engines or ("folder", "cluster"):
        results = [measure(engine, cache, size, truths[size]) for size in (sizes if engine == "folder" else sizes[-1:])]
        if len(results) > 1:
            plot(results, out / f"scale-{engine}.png")
        (out / f"scale-{engine}.md").write_text(text := page(engine, results))
        click.echo(text)


if __name__ == "__main__":
    main()
