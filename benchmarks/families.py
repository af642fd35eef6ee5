"""Each family against its equivalent in faiss or datasketch, and the analyses, on one thread where that can be set."""

import functools
import tempfile
import uuid
import zlib
from pathlib import Path

import click
import faiss
import numpy as np
from datasketch import LeanMinHash, MinHash, MinHashLSH, MinHashLSHForest
from sklearn.neighbors import KNeighborsClassifier

import lshknn
from benchmarks import sets
from benchmarks.curves import K, timed
from benchmarks.report import machine, table
from lshknn.cli.fashion import CATEGORIES

DENSE = {"fashion": (256, 56), "wordnet": (512, 48), "sift": (1024, 16)}  # nlist and m
NPROBES, RERANKED, ROUNDS = (1, 8, 32), 100, 3


def filled(db, vectors, metric, dim=None, metadata=None, name=None):
    shop = db.create(name or uuid.uuid4().hex, dim or vectors.shape[1], metric)
    shop.upsert(range(len(vectors)), vectors, metadata)
    return shop


def race(count, *runs):
    """The queries a second of each, in turns."""
    return [count / min(times) for times in zip(*([timed(run)[1] for run in runs] for _ in range(ROUNDS)), strict=True)]


def both_ways(shop, peer_search, queries, singles, peer_queries=None, **effort):
    """Cells for a batch, and for one query a call."""
    theirs = queries if peer_queries is None else peer_queries
    batch = race(
        len(queries), lambda: shop.search_batch(queries, K, threads=1, **effort), lambda: peer_search(theirs, K)
    )
    singly = race(
        singles,
        lambda: [shop.search(query, K, include=[], **effort) for query in queries[:singles]],
        lambda: [peer_search(query[None], K) for query in theirs[:singles]],
    )
    return [ratio(*batch), ratio(*singly)]


def ratio(ours, theirs):
    return f"{ours:,.0f} / {theirs:,.0f} = {ours / theirs:.2f}"


def flat(db, load):
    return table(
        ["`flat` / IndexFlatL2", "same neighbours", "same in range", "batch", "one query a call", "range, batch"],
        [flat_row(db, load(name)) for name in DENSE],
    )


def flat_row(db, data):
    shop, peer, queries = filled(db, data.base, "l2"), faiss.IndexFlatL2(data.base.shape[1]), data.queries[:500]
    shop.fit(family="flat")
    peer.add(data.base)
    (ids, distances), theirs = shop.search_batch(queries, K), peer.search(queries, K)[1]
    same = np.mean([len({*map(int, ours)} & {*other}) for ours, other in zip(ids, theirs, strict=True)]) / K
    radius = float(np.median(distances[:, -1])) * 0.9999  # not the very distance of a pair, which rounding would decide
    ranges = [lambda: shop.range_search(queries, radius, threads=1), lambda: peer.range_search(queries, radius**2)]
    ours, other = (
        {*zip(np.repeat(range(len(queries)), np.diff(r[0]).astype(int)), map(int, r[2]), strict=True)}
        for r in (run() for run in ranges)
    )
    shared = f"{len(ours & other):,} of {len(ours | other):,}"
    return [
        data.name,
        f"{same:.4f}",
        shared,
        *both_ways(shop, peer.search, queries, 20),
        ratio(*race(len(queries), *ranges)),
    ]


def inverted(db, load):
    rows = {"ivf": [], "ivfpq": []}
    for name, (nlist, m) in DENSE.items():
        data = load(name)
        shop = filled(db, data.base, data.metric)
        for family, code, more in (("ivf", "Flat", {}), ("ivfpq", f"PQ{m}np,RFlat", {"m": m, "bits": 8})):
            shop.fit(family=family, nlist=nlist, **more)
            faiss.omp_set_num_threads(2)
            peer = faiss.index_factory(data.base.shape[1], f"IVF{nlist},{code}")
            peer.train(data.base)
            peer.add(data.base)
            faiss.omp_set_num_threads(1)
            if more:
                peer.k_factor = RERANKED / K
            for nprobe in NPROBES:
                faiss.extract_index_ivf(peer).nprobe, queries = nprobe, data.queries[:400]
                effort = {"nprobe": nprobe, "candidates": RERANKED if more else None}
                found = shop.search_batch(data.queries, K, **effort).ids, peer.search(data.queries, K)[1]
                label = f"{name}, nlist {nlist}{f', m {m}' * bool(more)}, nprobe {nprobe}"
                recalls = " / ".join(f"{data.recall(ids):.3f}" for ids in found)
                rows[family].append([label, recalls, *both_ways(shop, peer.search, queries, 200, **effort)])
    peers = {"ivf": "IndexIVFFlat", "ivfpq": f"IndexIVFPQ, {RERANKED} reranked"}
    return "\n".join(table([f"`{f}` / {peers[f]}", "recall", "batch", "one query a call"], rows[f]) for f in rows)


def choosing(db, load):
    rows = {family: [f"`{family}`"] for family in ("cells", "ivfpq", "ivf", "flat")}
    for data in map(load, DENSE):
        shop = filled(db, data.base, data.metric)
        for family, row in rows.items():
            fit_seconds = timed(functools.partial(shop.fit, family=family))[1]
            search = functools.partial(shop.search_batch, data.queries, K, recall=0.95, threads=1)
            row.append(
                f"{race(len(data.queries), search)[0]:,.0f} at {data.recall(search().ids):.3f}; {fit_seconds:.0f} s"
            )
    return table(["With no parameters and a target of 0.95: batch speed at recall; fit", *DENSE], rows.values())


def hamming(db, load):
    """Binary embeddings: the sides of random planes, as SimHash has them."""
    rows = []
    for name, bits in (("sift", 64), ("sift", 256), ("wordnet", 384), ("fashion", 1024)):
        data = load(name)
        planes, centre = (
            np.random.default_rng(0).standard_normal((data.base.shape[1], bits), np.float32),
            data.base.mean(axis=0),
        )
        base, queries = ((vectors - centre) @ planes > 0 for vectors in (data.base, data.queries[:500]))
        shop, peer, packed = filled(db, base, "hamming"), faiss.IndexBinaryFlat(bits), np.packbits(queries, axis=1)
        peer.add(np.packbits(base, axis=1))
        shop.fit()
        truth = peer.search(packed, K)[0]
        assert (shop.search_batch(queries, K, exact=True).distances == truth).all()
        recall = (shop.search_batch(queries, K).distances <= truth[:, -1:]).mean()
        plan = shop.search(queries[0], explain=True).explain.plan[0]
        rows.append(
            [f"{name}, {bits} bits, exact", "1", *both_ways(shop, peer.search, queries, 200, packed, exact=True)]
        )
        rows.append(
            [f"the same, by default ({plan})", f"{recall:.3f}", *both_ways(shop, peer.search, queries, 200, packed)]
        )
    return table(["`hamming` / IndexBinaryFlat", "recall", "batch", "one query a call"], rows)


def minhash(db, load):
    load("wordnet")
    texts = np.random.default_rng(0).permutation(sets.glosses(load.cache / "sources/wordnet/usr/share")).tolist()
    shingles = [{text.lower()[i : i + 4].encode() for i in range(max(1, len(text) - 3))} for text in texts]
    positions = [{zlib.crc32(shingle) >> 1 for shingle in own} for own in shingles]
    shop, queries, base = filled(db, positions[500:], "jaccard", 2**31), positions[:500], positions[500:]
    fit_seconds, kth = timed(shop.fit)[1], shop.search_batch(queries, K, exact=True).distances[:, -1]

    def recall(found):
        return np.mean(
            [sum(d <= limit + 1e-12 for d in distances) / K for distances, limit in zip(found, kth, strict=False)]
        )

    def row(label, search, count):
        found, seconds = timed(lambda: [search(i) for i in range(count)])
        return [
            label,
            f"{recall(found):.3f}",
            f"{count / min(seconds, timed(lambda: [search(i) for i in range(count)])[1]):,.0f}",
        ]

    def ours(effort, i):
        return shop.search(queries[i], K, include=[], **effort).distances

    rows = [row(f"lshknn, target {t}", functools.partial(ours, {"recall": t}), 500) for t in (0.8, 0.9, 0.95, 0.98)]
    rows.append(row("lshknn, exact", functools.partial(ours, {"exact": True}), 100))
    blank, signatures = MinHash(256), list(map(LeanMinHash, MinHash.generator(shingles[500:], num_perm=256)))

    def theirs(candidates, i):
        (signature := blank.copy()).update_batch(shingles[i])
        query, others = queries[i], map(base.__getitem__, candidates(signature))
        return sorted(1 - (n := len(query & other)) / (len(query) + len(other) - n) for other in others)[:K]

    for bands, length in ((128, 2), (16, 1), (32, 1)):
        index = MinHashLSH(num_perm=256, params=(bands, length))
        for key, signature in enumerate(signatures):
            index.insert(key, signature, check_duplication=False)
        rows.append(row(f"datasketch, {bands} bands of {length}", functools.partial(theirs, index.query), 200))
    forest = MinHashLSHForest(256, 64)
    for key, signature in enumerate(signatures):
        forest.add(key, signature)
    forest.index()
    for depth in (1000, 10_000):
        rows.append(
            row(
                f"datasketch, forest, {depth:,} reranked",
                functools.partial(theirs, functools.partial(forest.query, k=depth)),
                200,
            )
        )
    title = f"`minhash`, {len(base):,} glosses; {shop.info().model.parameters}, fitted in {fit_seconds:.0f} s".replace(
        "'", ""
    )
    return table([title, "recall", "one query a call"], rows)


def analyses(db, load):
    data, (kinds, _), (queries, truth) = (
        load("fashion"),
        sets.fashion_categories(load.cache),
        sets.fashion_test_set(load.cache),
    )
    shop = filled(db, data.base, "l2", metadata=[{"category": CATEGORIES[kind]} for kind in kinds], name="fashion")
    shop.fit()
    results, seconds = timed(lambda: shop.classify_batch(queries, "category"))
    accuracy = np.mean([result.label == CATEGORIES[kind] for result, kind in zip(results, truth, strict=True)])
    exact = KNeighborsClassifier(K, weights="distance").fit(data.base, kinds).score(queries, truth)
    rows = [
        [
            f"`classify` 10,000 test photos: accuracy {accuracy:.4f}, against {exact:.4f} for exact k-NN",
            f"{seconds:.1f}",
        ]
    ]
    large = filled(db, load("sift").base, "l2")
    large.fit()
    for name, each, radius, color in (("fashion", shop, 300, "category"), ("sift", large, 20, None)):
        picture = load.pictures / "map.png" if color else None
        calls = {
            "`cluster`, 100": functools.partial(each.cluster, 100),
            f"`duplicates`, radius {radius}": functools.partial(each.duplicates, radius),
            "`neighbors`, k = 10, to Parquet": functools.partial(
                each.save_neighbors, load.scratch / "neighbors.parquet"
            ),
            "`map`": functools.partial(each.map, color, plot=picture),
        }
        rows += [[f"{label}: {each.count():,} of {name}", f"{timed(call)[1]:.1f}"] for label, call in calls.items()]
    return table(["Analyses, on all cores", "seconds"], rows)


PARTS = {part.__name__: part for part in (choosing, flat, inverted, hamming, minhash, analyses)}


@click.command(help=__doc__)
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), default=list(PARTS))
@click.option("--cache", type=Path, default=Path(tempfile.gettempdir(), "lshknn-benchmarks"), help="Holds the sets.")
@click.option("--out", type=Path, default=Path("docs/results/families.md"), show_default=True)
def main(parts, cache, out):
    faiss.omp_set_num_threads(1)
    load, tables = functools.cache(functools.partial(sets.load, cache=cache.resolve())), []
    for part in parts:
        with tempfile.TemporaryDirectory() as folder, lshknn.connect(folder, maintenance=False) as db:
            load.cache, load.scratch, load.pictures = cache.resolve(), Path(folder), out.parent
            db._backend.engine.warm_up()
            tables.append(PARTS[part](db, load))
            click.echo(tables[-1])
    out.write_text(
        f"# Results for the families and analyses\n\nWritten by `make bench-families`, on {machine()}, with faiss"
        f" {faiss.__version__}. Speeds are queries a second at k = {K}: lshknn's / the peer's = their ratio.\n\n"
        + "\n".join(tables)
    )


if __name__ == "__main__":
    main()
