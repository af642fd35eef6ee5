"""python -m benchmarks.cluster: load and search one stock OpenSearch node, beside plain requests to the same node."""

import base64
import dataclasses
import itertools
import tempfile
import time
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

BATCH, WARM_UP, SECONDS = 2000, 20, 3
TARGETS = (0.85, 0.89, 0.92, 0.945, 0.965)
BASELINE = "hyperplanes, 100 × 12, reranked by the client"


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


def load(db, name, data, model=None):
    """Items a second, in calls that each wait until their items are searchable."""
    shop = db.create(name, data.base.shape[1], data.metric)
    if model:
        shop.set_model(model)
    return len(data.base) / timed(lambda: [shop.upsert(rows, data.base[rows]) for rows in batches(data)])[1]


def load_plainly(server, data, model=None):
    """The same for the very documents that lshknn sends, made beforehand."""
    settings, time = Settings(dim=data.base.shape[1], metric=data.metric), now()
    finders = [finder_for(Model.model_validate(model).hasher, 1 << 30)] if model else []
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


def curves(systems, data):
    """(recall, queries a second) at each setting of each system. They take turns, and keep their best of two rounds."""

    def run(search, seconds, least):
        found, start = [], time.perf_counter()
        while (spent := time.perf_counter() - start) < seconds or len(found) < least:
            found.append(search(data.queries[len(found) % len(data.queries)]))
        return data.recall(found[: len(data.queries)]), len(found) / spent

    points = {name: {} for name in systems}
    with threadpool_limits(1):
        for searches in systems.values():
            run(searches[1], WARM_UP / len(systems), 1)  # the JVM needs thousands of queries to settle
        for _, (name, searches) in itertools.product(range(2), systems.items()):
            for i, search in enumerate(searches):
                point = run(search, SECONDS, 100 if name == BASELINE else len(data.queries))
                points[name][i] = max(point, points[name].get(i, point), key=lambda pair: pair[1])
                if point[0] > (0.9 if name == BASELINE else 0.96):
                    break
    return {name: list(found.values()) for name, found in points.items()}


def measure(server, data):
    load_plainly(server, dataclasses.replace(data, base=data.base[:30_000]))  # warms the JVM up
    result = {"plain, empty": load_plainly(server, data)}
    with lshknn.connect(f"opensearch+{server.url}", timeout=600, maintenance=False) as db:
        result["load, empty"] = load(db, data.name, data)
        shop = db[data.name]
        info, result["fit"] = timed(shop.fit)
        searches = [lambda query, r=r: shop.search(query, K, recall=r, include=[]).ids for r in TARGETS]
        result["curves"] = curves({"lshknn, straight after loading": searches}, data)
        server.merge(info.index)
        systems = {"lshknn, merged": searches, BASELINE: hyperplanes(server, data)}
        result["curves"] |= curves(systems, data)
        result["recalls"] = {r: data.recall(shop.search_batch(data.queries, recall=r).ids) for r in (0.9, 0.95, 0.98)}
        model, result["model"] = shop.model(), info.model.parameters
        server("DELETE", "/baseline")
        db.drop(data.name)
        result["plain, fitted"] = load_plainly(server, data, model)
        result["load, fitted"] = load(db, data.name, data, model)
        db.drop(data.name)
    return result


def report(results, version):
    def row(label, cell):
        return [label, *map(cell, results.values())]

    def speed(result, name, level):
        curve = result["curves"][name]
        return f"{'< ' if max(curve)[0] < level else ''}{speed_at(curve, level):,.0f}"

    def ratio(result, name):
        return f"**{speed_at(result['curves'][name], 0.9) / speed_at(result['curves'][BASELINE], 0.9):.0f}**"

    names = list(next(iter(results.values()))["curves"])
    own = [name for name in names if name.startswith("lshknn")]
    searching = [row(f"{n}, at 0.95", lambda r, n=n: speed(r, n, 0.95)) for n in names if n != BASELINE]
    searching += [row(f"{n}, at 0.9", lambda r, n=n: speed(r, n, 0.9)) for n in names]
    searching += [row(f"**{n} ÷ hyperplanes, at 0.9**", lambda r, n=n: ratio(r, n)) for n in own]
    loading = []
    for kind, label in (("empty", "before a fit"), ("fitted", "with a model")):
        loading += [
            row(f"lshknn, {label}", lambda r, k=kind: f"{r[f'load, {k}']:,.0f}"),
            row(f"plain `_bulk`, {label}", lambda r, k=kind: f"{r[f'plain, {k}']:,.0f}"),
            row("**lshknn ÷ plain**", lambda r, k=kind: f"**{r[f'load, {k}'] / r[f'plain, {k}']:.2f}**"),
        ]
    fitting = [
        row("fit, calibration and rewriting all documents, s", lambda r: f"{r['fit']:.0f}"),
        row("width, cells, bits, spill chosen", lambda r: ", ".join(map(str, r["model"].values()))),
        *(row(f"recall@10 for a target of {t}", lambda r, t=t: f"{r['recalls'][t]:.3f}") for t in (0.9, 0.95, 0.98)),
    ]
    return (
        f"# Cluster results\n\nWritten by `make bench-cluster`. One node of OpenSearch {version} and its client share"
        f" {machine()}. `<` marks a system that never reached the recall; it is credited with the speed of its highest."
        f"\n\n{table(['queries a second, by recall@10', *results], searching)}"
        f"\n{table(['items loaded a second', *results], loading)}\n{table(['', *results], fitting)}"
    )


@click.command(help=__doc__)
@click.option("--set", "names", multiple=True, type=click.Choice(list(sets.SETS)), default=list(sets.SETS)[:3])
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Holds the sets.")
@click.option("--out", type=Path, default=Path("docs/results/cluster.md"), show_default=True)
def main(names, cache, out):
    with nodes.opensearch(java="-Xms2g -Xmx2g") as (node,):
        results = {name: measure(Server(node.url), sets.load(name, cache.resolve())) for name in names}
    out.write_text(text := report(results, nodes.OPENSEARCH))
    click.echo(text)


if __name__ == "__main__":
    main()
