"""python -m benchmarks.cluster: load and search one stock OpenSearch node, beside plain requests to the same node."""

import base64
import dataclasses
import functools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import orjson
import urllib3
from threadpoolctl import threadpool_limits

import lshknn
from benchmarks import sets
from benchmarks.curves import K, speed_at, timed
from benchmarks.report import machine, table
from lshknn.engines.cluster import layout
from lshknn.engines.cluster.finders import finder_for
from lshknn.hashing.model import Model
from lshknn.values import Settings, now
from lshknn.vectors import to_base64
from tests import nodes

BATCH, LOADED = 2000, 20_000  # items in a call, and in the comparison of loading
QUERIES, CLIENTS, WARM_UP, SECONDS = 300, 32, 6, 1
LEVELS = (0.9, 0.95, 0.99)
TARGETS = (0.82, *LEVELS)  # a target is met with some to spare, so these enclose the levels
FRESH, BASELINE = "k = 10, one client, before the merge", "hyperplanes, k = 10, one client"


class Server:
    def __init__(self, url):
        self.url, self._pool = url, urllib3.connection_from_url(url, timeout=1800)

    def __call__(self, method, path, body=None):
        content = body if isinstance(body, bytes | None) else orjson.dumps(body)
        reply = self._pool.urlopen(method, path, content, {"content-type": "application/json"})
        assert reply.status == 200, reply.data[:2000]
        return orjson.loads(reply.data)

    def bulk(self, index, body, refresh):
        assert not self("POST", f"/{index}/_bulk?refresh={refresh}&filter_path=errors", body)["errors"]

    def merge(self, index):
        self("POST", f"/{index}/_forcemerge?max_num_segments=1")
        self("POST", f"/{index}/_refresh")


def batches(data):
    return [range(start, min(start + BATCH, len(data.base))) for start in range(0, len(data.base), BATCH)]


def bulk_body(rows, sources):
    return b"".join(b'{"index":{"_id":"%d"}}\n%b\n' % pair for pair in zip(rows, sources, strict=True))


def load(db, data, model):
    """Items a second, in calls that each wait until their items are searchable."""
    shop = db.create("loaded", data.base.shape[1], data.metric)
    shop.set_model(model)
    seconds = timed(lambda: [shop.upsert(rows, data.base[rows]) for rows in batches(data)])[1]
    db.drop("loaded")
    return len(data.base) / seconds


def load_plainly(server, data, model):
    """The same for the very documents that lshknn sends, made beforehand."""
    settings, time = Settings(dim=data.base.shape[1], metric=data.metric), now()
    finders = [finder_for(Model.model_validate(model).hasher, 1 << 30)]
    records = (
        [layout.Record(str(row), data.base[row], None, time, time, time) for row in rows] for rows in batches(data)
    )
    bodies = [
        bulk_body(rows, layout.documents(r, finders, settings)) for rows, r in zip(batches(data), records, strict=True)
    ]
    server("PUT", "/plain", layout.definition("plain-alias", settings))
    seconds = timed(lambda: [server.bulk("plain", body, "true") for body in bodies])[1]
    server("DELETE", "/plain")
    return len(data.base) / seconds


def hyperplanes(server, data, tables=100, bits=12):
    """Classic LSH on a cluster with no plugin: a bool query of tokens, and the candidates' vectors sent back."""
    base = data.base
    ends = base[np.random.default_rng(0).choice(len(base), (2, tables * bits), replace=False)]
    normals = ends[0] - ends[1]
    offsets = (normals * ends.mean(axis=0)).sum(axis=1)

    def tokens(vectors):
        sides = (vectors @ normals.T > offsets).reshape(len(vectors), tables, bits)
        return (sides @ (1 << np.arange(bits)) + (np.arange(tables) << bits)).astype(str).tolist()

    fields = {
        "row": {"type": "integer"},
        "tokens": {"type": "keyword", "doc_values": False},
        "vector": {"type": "binary", "doc_values": True},
    }
    settings = {"number_of_replicas": 0, "refresh_interval": -1}
    server(
        "PUT", "/baseline", {"settings": settings, "mappings": {"_source": {"enabled": False}, "properties": fields}}
    )
    for rows in batches(data):
        pairs = zip(rows, tokens(base[rows]), strict=True)
        sources = (orjson.dumps({"row": row, "tokens": t, "vector": to_base64(base[row])}) for row, t in pairs)
        server.bulk("baseline", bulk_body(rows, sources), "false")
    server.merge("baseline")

    def search(query, candidates):
        votes = [{"constant_score": {"filter": {"term": {"tokens": token}}}} for token in tokens(query[None])[0]]
        body = {"size": candidates, "query": {"bool": {"should": votes}}, "docvalue_fields": ["row", "vector"]}
        body |= {"_source": False, "stored_fields": "_none_", "track_total_hits": False}
        hits = [hit["fields"] for hit in server("POST", "/baseline/_search", body)["hits"]["hits"]]
        vectors = np.frombuffer(b"".join(base64.b64decode(hit["vector"][0] + "==") for hit in hits), np.float32)
        distances = np.square(vectors.reshape(len(hits), -1) - query).sum(axis=1)
        return [hits[i]["row"][0] for i in distances.argsort()[:K]]

    return [lambda query, n=n: search(query, n) for n in (100, 300, 1000, 3000, 10_000)]


def point(search, data, k, clients=1, queries=QUERIES, seconds=SECONDS):
    """Recall and queries a second, over as many passes through the queries as fill the time."""
    passes, start = 0, time.perf_counter()
    with threadpool_limits(1), ThreadPoolExecutor(clients) as pool:
        while (spent := time.perf_counter() - start) < seconds or not passes:
            found, passes = list((pool.map if clients > 1 else map)(search, data.queries[:queries])), passes + 1
    return data.recall(found, k), passes * queries / spent


def searching(shop, k, recall):
    return lambda query: shop.search(query, k, recall=recall, include=[]).ids


def curve(shop, data, k, clients):
    return [point(searching(shop, k, target), data, k, clients) for target in TARGETS]


def baseline_curve(server, data):
    points = []
    for search in hyperplanes(server, data):
        if not points:
            point(search, data, K, queries=100, seconds=WARM_UP)
        points.append(point(search, data, K, queries=100))
        if points[-1][0] > LEVELS[0]:
            break
    server("DELETE", "/baseline")
    return points


def build(connect, data):
    """The seconds of each step. With the model there first, each document is written once."""
    base, seconds = data.base, {}
    with connect(maintenance=False) as db:
        shop = db.create(data.name, base.shape[1], data.metric)
        seconds["fit"] = timed(lambda: shop.fit(base))[1]
        seconds["load"] = timed(lambda: shop.upsert(range(1, len(base)), base[1:]))[1]
    start = time.perf_counter()
    with connect() as db:  # one that has written does what is due before it closes
        db[data.name].upsert(0, base[0])
    return seconds | {"calibration": time.perf_counter() - start}


def measure(server, data, with_baseline):
    connect = functools.partial(lshknn.connect, f"opensearch+{server.url}", timeout=600)
    seconds = build(connect, data)
    with connect(maintenance=False) as db:
        shop = db[data.name]
        info, model = shop.info(), shop.model()
        point(searching(shop, K, TARGETS[0]), data, K, seconds=WARM_UP)  # the JVM needs thousands of queries to settle
        curves = {FRESH: curve(shop, data, K, 1)}
        seconds["merge"] = timed(lambda: server.merge(info.index))[1]
        for k in (K, 100):
            curves[f"k = {k}, one client"] = curve(shop, data, k, 1)
            curves[f"k = {k}, {CLIENTS} clients"] = curve(shop, data, k, CLIENTS)
        db.drop(data.name)
        if with_baseline:
            curves[BASELINE] = baseline_curve(server, data)
        part = dataclasses.replace(data, base=data.base[:LOADED])
        rates = load(db, part, model), load_plainly(server, part, model)
    return {"seconds": seconds, "curves": curves, "rates": rates, "model": info.model.parameters}


def report(results, version):
    def row(label, cell):
        return [label, *map(cell, results.values())]

    def speed(result, name, level):
        curve = result["curves"].get(name)
        return f"{'< ' if max(curve)[0] < level else ''}{speed_at(curve, level):,.0f}" if curve else ""

    def ratio(result):
        own, other = (result["curves"].get(name) for name in (f"k = {K}, one client", BASELINE))
        return f"**{speed_at(own, LEVELS[0]) / speed_at(other, LEVELS[0]):.0f}**" if other else ""

    def recall(result, k, target):
        return f"{result['curves'][f'k = {k}, one client'][TARGETS.index(target)][0]:.3f}"

    first = next(iter(results.values()))
    searching = [
        row(f"{name}, at {level}", functools.partial(speed, name=name, level=level))
        for name in first["curves"]
        for level in LEVELS * (name != BASELINE)
    ]
    if any(BASELINE in result["curves"] for result in results.values()):
        searching += [
            row(f"{BASELINE}, at {LEVELS[0]}", lambda r: speed(r, BASELINE, LEVELS[0])),
            row("**lshknn ÷ hyperplanes**", ratio),
        ]
    recalls = [
        row(f"k = {k}, for a target of {target}", functools.partial(recall, k=k, target=target))
        for k in (K, 100)
        for target in LEVELS
    ]
    building = [
        *(row(f"{step}, s", lambda r, step=step: f"{r['seconds'][step]:.0f}") for step in first["seconds"]),
        row("width, cells, bits, spill chosen", lambda r: ", ".join(map(str, r["model"].values()))),
        row(f"items a second in calls of {BATCH:,}: lshknn", lambda r: f"{r['rates'][0]:,.0f}"),
        row("plain `_bulk`", lambda r: f"{r['rates'][1]:,.0f}"),
        row("**lshknn ÷ plain**", lambda r: f"**{r['rates'][0] / r['rates'][1]:.2f}**"),
    ]
    tables = {"queries a second, by recall": searching, "recall measured": recalls, "building": building}
    return (
        f"# Cluster results\n\nWritten by `make bench-cluster`. One node of OpenSearch {version} and its clients share"
        f" {machine()}. `<` marks a system that never reached the recall; it is credited with the speed of its highest."
        "\n\n" + "\n".join(table([title, *results], rows) for title, rows in tables.items())
    )


@click.command(help=__doc__)
@click.option("--set", "names", multiple=True, type=click.Choice(list(sets.SETS)), default=list(sets.SETS)[:3])
@click.option("--baseline", multiple=True, default=["fashion"], show_default=True, help="Sets to run hyperplanes on.")
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Holds the sets.")
@click.option("--out", type=Path, default=Path("docs/results/cluster.md"), show_default=True)
def main(names, baseline, cache, out):
    with nodes.opensearch(java="-Xms2g -Xmx2g") as (node,):
        server = Server(node.url)
        results = {name: measure(server, sets.load(name, cache.resolve()), name in baseline) for name in names}
    out.write_text(text := report(results, nodes.OPENSEARCH))
    click.echo(text)


if __name__ == "__main__":
    main()
