"""python -m benchmarks.filters: filtered search beside faiss, hnswlib and pgvector, and its recall on both engines."""

import base64
import functools
import itertools
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click
import faiss
import hnswlib
import numpy as np
from threadpoolctl import threadpool_limits

import lshknn
from benchmarks import servers, sets
from benchmarks.curves import LEVEL, K, speed_at, timed
from benchmarks.peers import cell_count
from benchmarks.report import machine, table
from tests import nodes

SHARES = (0.0001, 0.001, 0.01, 0.1, 0.5, 0.99)
REGIONS, QUERIES, SECONDS = 100, 120, 1.0
TARGETS = (0.5, 0.8, 0.9, 0.95, 0.98)
MODES = {"repeated": "filters that repeat", "fresh": "filters that never do"}


class Filter(NamedTuple):
    lot: float  # an item's must be below this,
    barred: tuple[int, ...]  # and its region none of these

    def where(self):
        return {"lot": {"$lt": self.lot}, **({"region": {"$nin": self.barred}} if self.barred else {})}


@dataclass
class Case:
    queries: np.ndarray
    filters: list[Filter]
    truth: list[set]

    def recall(self, found):
        assert all(len(ids) <= K for ids in found)
        return np.mean([len({*map(int, ids)} & true) / len(true) for ids, true in zip(found, self.truth, strict=False)])


class Catalogue:
    """A set whose items each have a random `lot` between 0 and 1, and a k-means `region`."""

    def __init__(self, data):
        self.data, self.lots = data, np.random.default_rng(0).permutation(len(data.base)) / len(data.base)
        self._kmeans = faiss.Kmeans(data.base.shape[1], REGIONS, seed=0)
        self._kmeans.train(data.base)
        self.regions = self._kmeans.assign(data.base)[1]
        self._spared = functools.cache(lambda barred: ~np.isin(self.regions, barred))

    def mask(self, filter):
        mask = self.lots < filter.lot
        return mask & self._spared(filter.barred) if filter.barred else mask

    def case(self, share, is_random):
        """Unless it is random, a filter bars the query's region, and up to a share of a half, the next 49 too."""
        homes, base = self._kmeans.assign(self.data.queries)[1], self.data.base
        chosen = np.lexsort((homes, -np.bincount(homes)[homes]))[:QUERIES]
        neighbours = self._kmeans.index.search(self._kmeans.centroids, REGIONS // 2 if share <= 0.5 else 1)[1]
        filters, truth = [], []
        for query, home in zip(self.data.queries[chosen], homes[chosen], strict=True):
            barred = () if is_random else tuple(neighbours[home].tolist())
            lots = self.lots[self._spared(barred)]
            count = min(round(share * len(base)), len(lots) - 1)
            filters.append(Filter(float(np.partition(lots, count)[count]) - 1e-6, barred))
            rows = np.flatnonzero(self.mask(filters[-1]))
            distances = (self._squares - 2 * (base @ query))[rows]
            truth.append(set(rows[np.argpartition(distances, K - 1)[:K]].tolist()))
        return Case(self.data.queries[chosen], filters, truth)

    @functools.cached_property
    def _squares(self):
        return np.einsum("ij,ij->i", self.data.base, self.data.base)

    def load(self, db):
        if (name := self.data.name) in db:
            db.drop(name)
        shop = db.create(name, self.data.base.shape[1], self.data.metric)
        metadata = [{"lot": a, "region": b} for a, b in zip(self.lots.tolist(), self.regions.tolist(), strict=True)]
        shop.upsert(range(len(metadata)), self.data.base, metadata)
        shop.fit()
        return shop


# A system is a list of sweeps. A sweep is a list of settings in rising order of effort, and a setting is two
# functions: from a Filter to what the system wants for one, and from a query and that to ids.


def own(search):
    return [[(Filter.where, functools.partial(search, recall=target)) for target in TARGETS]]


def faiss_system(catalogue):
    """Its four ways. For each case, the fastest counts."""
    base, cells = catalogue.data.base, cell_count(catalogue.data)
    dim = base.shape[1]
    kinds = "Flat", f"IVF{cells},Flat", f"IVF{cells},PQ{dim // 2}x4fs,RFlat"
    flat, inverted, refined = indexes = [faiss.index_factory(dim, kind) for kind in kinds]
    for index in indexes:
        index.train(base[: 48 * cells])
        index.add(base)

    def bitmap(filter):
        return faiss.IDSelectorBitmap(np.packbits(catalogue.mask(filter), bitorder="little"))

    def listed(filter):
        return faiss.IDSelectorArray(np.flatnonzero(catalogue.mask(filter)))

    def setting(index, select, parameters):
        return lambda filter: parameters(select(filter)), lambda q, p: index.search(q[None], K, params=p)[1][0]

    def probing(probes):
        return lambda selector: faiss.SearchParametersIVF(sel=selector, nprobe=probes)

    def refining(probes):
        return lambda selector: faiss.IndexRefineSearchParameters(
            k_factor=6, base_index_params=probing(probes)(selector)
        )

    probes = [8 << i for i in range(10) if 8 << i <= cells]
    return [
        *(
            [setting(flat, select, lambda selector: faiss.SearchParameters(sel=selector))]
            for select in (bitmap, listed)
        ),
        [setting(inverted, bitmap, probing(n)) for n in probes],
        [setting(refined, bitmap, refining(n)) for n in probes],
    ]


def hnswlib_system(catalogue):
    base = catalogue.data.base
    index = hnswlib.Index("l2", base.shape[1])
    index.init_index(len(base), M=16, ef_construction=200)
    index.add_items(base)

    def search(query, passes, beam):
        index.set_ef(beam)
        try:
            return index.knn_query(query, K, num_threads=1, filter=passes)[0][0]
        except RuntimeError:  # it found fewer than k
            return []

    def prepare(filter):
        return catalogue.mask(filter).tobytes().__getitem__

    return [[(prepare, functools.partial(search, beam=10 << i)) for i in range(8)]]


def pgvector_system(db, catalogue):
    """With iterative scans and an index on each column. The planner's choice, and a scan of the matches."""
    name = f"{catalogue.data.name}_filtered"
    servers.fill(db, name, catalogue.data, lot=catalogue.lots, region=catalogue.regions)
    db.execute("SET hnsw.iterative_scan = relaxed_order; SET hnsw.max_scan_tuples = 1000000")
    db.execute("SET hnsw.scan_mem_multiplier = 100; SET plan_cache_mode = force_custom_plan; SET jit = off")
    current = None

    def search(query, filter, beam):
        nonlocal current
        if beam and beam != current:
            db.execute(f"SET hnsw.ef_search = {(current := beam)}")
        order = "v <-> %b" if beam else "(v <-> %b) + 0"
        statement = f"SELECT id FROM {name} WHERE lot < %s AND region <> ALL(%s::float8[]) ORDER BY {order} LIMIT {K}"
        return [id for (id,) in db.execute(statement, [filter.lot, list(filter.barred), query], prepare=True)]

    beams = [None], [20, 40, 80, 160, 320, 640, 1000]
    return [[(lambda filter: filter, functools.partial(search, beam=beam)) for beam in sweep] for sweep in beams]


def speed(system, case, mode, write):
    """Queries a second at LEVEL. A write comes before each pass, so whatever a system keeps of a filter is void."""
    serial, points = itertools.count(int(time.time() * 1000) % 10**6), []

    def one_pass(prepare, search):
        write()
        prepared, found, start = functools.cache(prepare), [], time.perf_counter()
        for query, filter in zip(case.queries, case.filters, strict=True):
            if mode == "fresh":  # the same items by another number
                found.append(search(query, prepare(filter._replace(lot=filter.lot + 1e-13 * next(serial)))))
            else:
                found.append(search(query, prepared(filter)))
            if (spent := time.perf_counter() - start) > SECONDS and len(found) >= 5:
                break
        return case.recall(found), len(found) / spent

    for sweep in system:
        for setting in sweep:
            recall, best = one_pass(*setting)
            if best < max([speed for found, speed in points if found >= LEVEL], default=0) / 2:
                break  # more effort cannot win
            points.append((recall, max([best, *(one_pass(*setting)[1] for _ in range(2 * (best > 300)))])))
            if recall >= LEVEL:
                break
    return speed_at(points), max(points)[0] >= LEVEL


def recalls(shop, cases):
    found = {}
    for key, case in cases.items():
        pairs = zip(case.queries, case.filters, strict=True)
        ids = [shop.search(query, K, where=filter.where(), recall=LEVEL, include=[]).ids for query, filter in pairs]
        assert all(len(row) == K for row in ids)
        found[key] = case.recall(ids)
    return found


def measure(data, cache, cluster):
    catalogue, store, result = Catalogue(data), cache / "lshknn-filters", {}
    cases = {(is_random, share): catalogue.case(share, is_random) for is_random in (True, False) for share in SHARES}
    with lshknn.connect(store, maintenance=False) as db:
        shop = catalogue.load(db)
        result["first use"] = timed(lambda: shop.count({"lot": {"$lt": 0.5}}))[1]
        result["embedded"] = recalls(shop, cases)

        def write():
            shop.update(range(10), [{"price": time.time()}] * 10)
            (item,) = shop.get(10)
            shop.upsert(item.id, item.vector, item.metadata)

        def compare(systems):
            for (name, system), mode in itertools.product(systems.items(), MODES):
                result[name, mode] = {key: speed(system, case, mode, write) for key, case in cases.items()}

        systems = {"faiss": faiss_system(catalogue), "hnswlib": hnswlib_system(catalogue)}
        with threadpool_limits(1):
            compare({"lshknn": own(lambda q, w, recall: shop.search(q, K, where=w, recall=recall, include=[]).ids)})
            compare(systems)
        with servers.running([servers.BIN / "lshknn", "serve", "--store", store, "--port"]) as port:
            call, path = servers.BareClient(port), f"/collections/{data.name}/search"

            def over_http(query, where, recall):
                body = {"vector": base64.b64encode(query).decode(), "where": where, "recall": recall, "include": []}
                return [hit["id"] for hit in call("POST", path, body)["hits"]]

            over_http(data.queries[0], Filter(1, (0,)).where(), LEVEL)
            compare({"lshknn over HTTP": own(over_http)})
        with servers.postgres(cache) as postgres:  # it plans each query anew, so one mode stands for both
            system = pgvector_system(postgres, catalogue)
            speeds = {key: speed(system, case, "fresh", lambda: None) for key, case in cases.items()}
            result |= {("pgvector", mode): speeds for mode in MODES}
    if cluster:
        with (
            nodes.opensearch(java="-Xms2g -Xmx2g") as (node,),
            lshknn.connect(f"opensearch+{node.url}", maintenance=False) as db,
        ):
            shop = catalogue.load(db)
            result["cluster"] = recalls(shop, cases)
            result["cluster speed"] = {
                key: QUERIES / timed(lambda k=key: recalls(shop, {k: cases[k]}))[1] for key in cases
            }
    return result


def report(results):
    def section(result, is_random):
        def row(label, cell):
            return [label, *(cell((is_random, share)) for share in SHARES)]

        def speeds(name, mode):
            return row(name, lambda key: "< " * (not result[name, mode][key][1]) + f"{result[name, mode][key][0]:,.0f}")

        def ratio(name, peers, mode):
            best = lambda key: max(result[peer, mode][key][0] for peer in peers)  # noqa: E731
            return row(f"**÷ {' or '.join(peers)}**", lambda key: f"**{result[name, mode][key][0] / best(key):.1f}**")

        engines = [engine for engine in ("embedded", "cluster") if engine in result]
        rows = [row(f"recall, {engine}", lambda key, e=engine: f"{result[e][key]:.3f}") for engine in engines]
        if "cluster" in result:
            rows.append(row("a second, on one node", lambda key: f"{result['cluster speed'][key]:,.0f}"))
        for mode, title in MODES.items():
            rows += [row(f"*{title}*", lambda _: ""), *(speeds(name, mode) for name in ("lshknn", "faiss", "hnswlib"))]
            rows += [ratio("lshknn", ["faiss", "hnswlib"], mode), speeds("lshknn over HTTP", mode)]
            rows += [speeds("pgvector", mode), ratio("lshknn over HTTP", ["pgvector"], mode)]
        return table(["items that match", *(f"{100 * share:g}%" for share in SHARES)], rows)

    text = (
        f"# Filter results\n\nWritten by `make bench-filters` on {machine()}. Recall is at k = {K}, for a target of"
        f" {LEVEL}. Speeds are queries a second at a measured recall of {LEVEL}, or above it"
        " where a system's least effort gives more. `<` marks a system that never reached it.\n"
    )
    for name, result in results.items():
        text += (
            f"\n## {name}\n\nThe first filter on a field takes {result['first use']:.2f} s in the embedded engine.\n"
        )
        for is_random, title in ((True, "Random filters"), (False, "Filters that exclude the query's region")):
            text += f"\n### {title}\n\n{section(result, is_random)}"
    return text


@click.command(help=__doc__)
@click.option("--set", "names", multiple=True, type=click.Choice(list(sets.SETS)), default=["wordnet", "glove"])
@click.option("--cluster/--no-cluster", default=True, help="Measure recall on an OpenSearch node too.")
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Sets and indexes.")
@click.option("--out", type=Path, default=Path("docs/results/filters.md"), show_default=True)
def main(names, cluster, cache, out):
    results = {}
    for name in names:
        results[name] = measure(sets.load(name, cache.resolve()), cache.resolve(), cluster)
        out.write_text(text := report(results))
    click.echo(text)


if __name__ == "__main__":
    main()
