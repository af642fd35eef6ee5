"""python -m benchmarks.live: collections that are left to tune themselves, through growth, churn, refits and a feed."""

import contextlib
import itertools
import multiprocessing
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

import lshknn
from benchmarks import promises, sets
from benchmarks.cluster import Server
from benchmarks.curves import K, timed
from benchmarks.report import machine, table
from tests import nodes
from tests.support import disk_use

BATCH, QUERIES = 1000, 300
PROCESSES = multiprocessing.get_context("spawn")


@dataclass
class Store:
    address: str
    server: Server | None = None

    @contextlib.contextmanager
    def collection(self, data, **options):
        with lshknn.connect(self.address, **options) as db:
            name = f"live-{time.time_ns()}"
            yield db.create(name, data.base.shape[1], data.metric)
            db.drop(name)

    def rest(self, shop):
        """Until a cluster has let go of its dead documents, which it keeps for half a minute, and has merged."""
        while self.server:
            stats = self.server("GET", f"/{shop.info().index}/_stats/docs,merge")["_all"]["total"]
            if stats["docs"]["deleted"] <= max(1000, stats["docs"]["count"] / 2) and not stats["merges"]["current"]:
                break
            time.sleep(1)
        settle(shop)

    def disk_use(self, shop):
        if not self.server:
            return disk_use(next(Path(self.address).glob(f"{shop.name}-*")))
        stats = self.server("GET", f"/{shop.info().index}/_stats/store,translog")["_all"]["total"]
        return stats["store"]["size_in_bytes"] + stats["translog"]["size_in_bytes"]


def load(shop, vectors, first=0, metadata=lambda row: None):
    for start in range(first, len(vectors), BATCH):
        rows = range(start, min(start + BATCH, len(vectors)))
        shop.upsert(rows, vectors[start : rows.stop], list(map(metadata, rows)))


def recall(shop, vectors, queries):
    """Against brute force, by distance. The sets under cosine have unit length, so Euclidean order serves for all."""
    base, wide = vectors.astype(np.float64), queries.astype(np.float64)
    found, halves, shares = shop.search_batch(queries).ids.astype(int), np.einsum("ij,ij->i", base, base) / 2, []
    for part in np.array_split(np.arange(len(queries)), 10):
        scores = halves - wide[part] @ base.T
        kth = np.partition(scores, K - 1, axis=1)[:, K - 1 : K]
        shares.append(np.take_along_axis(scores, found[part], 1) <= kth + 1e-9 * np.abs(kth))
    return float(np.vstack(shares).mean())


def settle(shop):
    """Wait, with no call but `info`, until no work is due. Return the seconds until that was so."""
    start = quiet_since = time.perf_counter()
    while time.perf_counter() < quiet_since + 1.5:
        info = shop.info()
        is_busy = info.job and not info.job.error and info.job.step not in ("starting", "compacting")
        if is_busy or not info.model or info.model.calibration.unchecked > 0.03 * info.model.calibration.items + 16:
            quiet_since = time.perf_counter()
        time.sleep(0.2)
    return quiet_since - start


def latencies(shop, queries, until, **options):
    """Milliseconds. A failed search ends the benchmark."""
    times = []
    for query in itertools.cycle(queries):
        hits, seconds = timed(lambda query=query: shop.search(query, include=[], **options))
        assert len(hits) == K
        times.append(1000 * seconds)
        if until():
            return times
    return times


def lasting(seconds):
    end = time.perf_counter() + seconds
    return lambda: time.perf_counter() > end


def percentiles(times):
    return "{:.2f} / {:.2f} / {:.0f}".format(*np.percentile(times, [50, 99, 100]))


def growth(store, data, categories=None):
    """Flat out, and then with a pause for upkeep at each doubling, which leaves the last model the least fresh."""
    base, queries, count = data.base, data.queries, len(data.base)
    ends = [*itertools.takewhile(lambda end: end < count, (BATCH << i for i in itertools.count())), count]

    def queries_at(end):
        if categories is None:
            return queries[:QUERIES]
        # Like the items so far: each category in the share that has arrived of it.
        arrived = np.bincount(categories[0][:end], minlength=10) / np.bincount(categories[0])
        return queries[np.random.default_rng(0).random(len(queries)) < arrived[categories[1]]][:QUERIES]

    def speed(shop):
        return 1 / np.mean(latencies(shop, queries, lasting(2)))

    results = {}
    with store.collection(data, maintenance=False) as fresh:
        fresh_cost = timed(lambda: (load(fresh, base), fresh.fit()))[1]
        with lshknn.connect(store.address) as db:  # so that it is as well merged as the others will be
            store.rest(db[fresh.name])
        for way in ("flat out", "with pauses")[: 1 if store.server and count > 100_000 else 2]:
            with store.collection(data) as shop:
                recalls, cost = [], 0.0
                for start, end in itertools.pairwise([0, *ends]):
                    cost += timed(lambda start=start, end=end: load(shop, base[:end], start))[1]
                    recalls.append(recall(shop, base[:end], queries_at(end)))
                    if end == count or (way == "with pauses" and end >= 4 * BATCH):
                        cost += settle(shop)
                        recalls.append(recall(shop, base[:end], queries_at(end)))
                store.rest(shop)
                ours, theirs = np.array([(speed(shop), speed(fresh)) for _ in range(5)]).max(axis=0)
                results |= {
                    f"{way}: lowest recall at a doubling": f"{min(recalls):.3f}",
                    f"{way}: speed at the end ÷ a fresh fit's": f"{ours / theirs:.2f}",
                    f"{way}: time ÷ one load and fit": f"{cost / fresh_cost:.2f} ({cost:.0f} s)",
                }
    return results


def churn(store, data, count):
    """Each round gives every id a vector that it has not had."""
    pool, queries, results = np.random.default_rng(0).permutation(data.base), data.queries[:QUERIES], {}

    def about(row):
        return {"title": f"item {row}", "price": row % 100}

    def compare(label, shop, vectors):
        at_once = recall(shop, vectors, queries)
        settle(shop)
        with store.collection(data) as fresh:
            load(fresh, vectors, metadata=about)
            settle(fresh)
            store.rest(fresh)
            store.rest(shop)
            if store.server:  # or its translog would flatter the other
                store.server("POST", f"/{fresh.info().index}/_flush")
            ratio = store.disk_use(shop) / store.disk_use(fresh)
        results[f"{label}: recall at once / after upkeep"] = f"{at_once:.3f} / {recall(shop, vectors, queries):.3f}"
        results[f"{label}: disk ÷ a fresh copy's"] = f"{ratio:.2f}"

    with store.collection(data) as shop:
        for round in range(6):
            load(shop, vectors := pool[round * count :][:count], metadata=about)
            if not round:
                settle(shop)
        compare("replaced five times", shop, vectors)
        for start in range(count // 20, count, BATCH):
            shop.delete(range(start, min(start + BATCH, count)))
        compare("95% deleted", shop, vectors[: count // 20])
    return results


def _write(address, name, number, vectors, stop, acknowledged):
    shop = lshknn.connect(address, maintenance=False)[name]
    while not stop.wait(0.1):
        rows = range(acknowledged.value, acknowledged.value + 10)
        shop.upsert([f"{number}-{row}" for row in rows], vectors.take(rows, 0, mode="wrap"))
        acknowledged.value = rows.stop


def _fit(address, name):
    lshknn.connect(address)[name].fit()


def refit(store, data, count):
    """Two processes each add up to 100 items a second, a third fits, and this one searches."""
    stop, tallies, results = PROCESSES.Event(), [PROCESSES.Value("q", 0) for _ in range(2)], {}
    extra = np.array_split(data.base[count:], 2)
    with store.collection(data) as shop:
        load(shop, data.base[:count])
        settle(shop)
        store.rest(shop)
        writers = [
            PROCESSES.Process(target=_write, args=(store.address, shop.name, i, extra[i][:50_000], stop, tallies[i]))
            for i in range(2)
        ]
        for writer in writers:
            writer.start()
        latencies(shop, data.queries, lambda: all(tally.value for tally in tallies))
        results["before"] = percentiles(latencies(shop, data.queries, lasting(10)))
        (fitter := PROCESSES.Process(target=_fit, args=(store.address, shop.name))).start()
        results["during a refit"] = percentiles(latencies(shop, data.queries, lambda: not fitter.is_alive()))
        assert fitter.exitcode == 0

        def is_half_way():
            job = shop.info().job
            return job and not job.automatic and job.step == ("rewriting" if store.server else "calibrating")

        (fitter := PROCESSES.Process(target=_fit, args=(store.address, shop.name))).start()
        times = []
        while not is_half_way():
            assert fitter.is_alive()
            times += latencies(shop, data.queries, lasting(0.1))
        fitter.kill()
        times += latencies(shop, data.queries, lasting(20))  # by when this process has taken over
        while (job := shop.info().job) and not job.error:
            times += latencies(shop, data.queries, lasting(0.5))
        results["during one that is killed, and the recovery"] = percentiles(times)
        stop.set()
        for writer in writers:
            writer.join()
            assert writer.exitcode == 0
        ids = [f"{i}-{row}" for i, tally in enumerate(tallies) for row in range(tally.value)]
        items = shop.get(ids)
        assert len(items) == len(ids) == shop.count() - count
        assert shop.search_batch([item.vector for item in items[::10]], 1).distances.max() < 1e-6
    return {f"search p50 / p99 / most, ms: {k}": v for k, v in results.items()} | {"writes lost": f"0 of {len(ids):,}"}


def _feed(address, name, count, seconds, rate):
    shop, rng, updated = lshknn.connect(address)[name], np.random.default_rng(0), 0
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        if updated > elapsed * count / 100:
            time.sleep(0.01)
            continue
        rows = rng.choice(count, min(count // 100, BATCH), replace=False)
        updated += shop.update(
            rows, [{"price": p} for p in rng.integers(100, size=len(rows)).tolist()], wait=False
        ).count
    rate.value = updated / elapsed


def feed(store, data, count, seconds):
    """One process gives 1% of the items a new price each second, or as many as it can. This one searches."""
    queries, cheap, rate = data.queries, {"price": {"$lt": 50}}, PROCESSES.Value("d", 0)
    with store.collection(data) as shop:
        load(shop, data.base[:count], metadata=lambda row: {"title": f"item {row}", "price": row % 100})
        settle(shop)
        store.rest(shop)

        def watch(is_over):
            plain, filtered, recalls = [], [], []
            while not recalls or not is_over():
                plain += latencies(shop, queries, lasting(5))
                filtered += latencies(shop, queries, lasting(5), where=cheap)
                recalls.append(recall(shop, data.base[:count], queries[:QUERIES]))
            return percentiles(plain), percentiles(filtered), f"{min(recalls):.3f}"

        latencies(shop, queries, lasting(5), where=cheap)
        quiet = watch(lasting(20))
        (feeder := PROCESSES.Process(target=_feed, args=(store.address, shop.name, count, seconds, rate))).start()
        fed = watch(lambda: not feeder.is_alive())
    labels = "search p50 / p99 / most, ms", "the same, filtered by price", "lowest recall"
    rows = {
        f"{label}: {when}": values[i]
        for i, label in enumerate(labels)
        for when, values in (("quiet", quiet), ("fed", fed))
    }
    return {"updates a second, of those wanted": f"{rate.value:,.0f} of {count // 100:,}", **rows}


def sorted_fashion(cache):
    data = sets.load("fashion", cache)
    base, queries = sets.fashion_categories(cache)
    order = np.argsort(base, kind="stable")
    data.base = data.base[order]
    return data, (base[order], queries)


@contextlib.contextmanager
def opened(engine):
    if engine == "cluster":
        with nodes.opensearch(java="-Xms2g -Xmx2g") as (node,):
            yield Store(f"opensearch+{node.url}", Server(node.url))
    else:
        with tempfile.TemporaryDirectory() as folder:
            with lshknn.connect(folder) as db:
                promises.load_kernels(db)
            yield Store(folder)


PARTS = {
    "sift": ("Loading sift from empty", lambda store, sift, *_: growth(store, sift)),
    "fashion": (
        "Loading fashion, sorted by category",
        lambda store, _, cache, __: growth(store, *sorted_fashion(cache)),
    ),
    "churn": ("Churn, 50,000 of sift", lambda store, sift, *_: churn(store, sift, 50_000)),
    "refit": ("A refit under load, 100,000 of sift", lambda store, sift, *_: refit(store, sift, 100_000)),
    "feed": ("A price feed, 100,000 of sift", lambda store, sift, _, seconds: feed(store, sift, 100_000, seconds)),
}


@click.command(help=__doc__)
@click.option(
    "--engine", "engines", multiple=True, type=click.Choice(["embedded", "cluster"]), default=["embedded", "cluster"]
)
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), default=list(PARTS))
@click.option("--feed-seconds", default=300, show_default=True)
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Holds the sets.")
@click.option("--out", type=Path, default=Path("docs/results/live.md"), show_default=True)
def main(engines, parts, feed_seconds, cache, out):
    sift, results = sets.load("sift", cache.resolve()), {part: [] for part in parts}
    for engine in engines:
        with opened(engine) as store:
            for part in parts:
                results[part].append(PARTS[part][1](store, sift, cache.resolve(), feed_seconds))
                click.echo(f"{engine}, {part}: {results[part][-1]}")
    tables = (
        table(
            [PARTS[part][0], *engines],
            [[label, *(column.get(label, "not run") for column in columns)] for label in columns[0]],
        )
        for part, columns in results.items()
    )
    out.write_text(
        f"# Results for a live catalogue\n\nWritten by `make bench-live`. All processes, and for `cluster` one node of"
        f" OpenSearch {nodes.OPENSEARCH}, share {machine()}. The recall target is 0.98, at k = {K}.\n\n"
        + "\n".join(tables)
    )


if __name__ == "__main__":
    main()
