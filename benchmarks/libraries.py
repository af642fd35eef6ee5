"""Search in one process, on one thread. Each builder returns its settings in rising order of effort."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from benchmarks.curves import K, sweep, timed

TARGETS = (0.8, 0.85, 0.9, 0.92, 0.935, 0.95, 0.965, 0.98, 0.99, 0.995)
BEAMS = (10, 12, 14, 17, 20, 25, 30, 37, 45, 56, 70, 90, 110, 140, 170, 210, 260, 330, 400, 560, 800)
PROBES = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
ROUNDS = 5


class Setting(NamedTuple):
    batch: Callable  # matrix of queries → the ids found for each
    singly: Callable  # likewise, by one call a query


def by_rows(search):
    """For a library whose one search function takes a matrix."""
    return Setting(search, lambda queries: [search(row)[0] for row in queries[:, None]])


def cell_count(data):
    return 1 << round(0.5 * (9 * len(data.base)).bit_length() - 0.25)  # the power of two nearest 3 √n


def lshknn(shop):
    def setting(target):
        return Setting(
            lambda queries: shop.search_batch(queries, K, recall=target, threads=1).ids,
            lambda queries: [shop.search(query, K, recall=target, include=[]).ids for query in queries],
        )

    return map(setting, TARGETS)


def symphonyqg(data):
    import rabitqlib

    index = rabitqlib.SymqgIndex(data.base.shape[1], seed=0)
    index.add(data.base)
    return [by_rows(lambda q, beam=beam: index.search(q, K, beam, num_threads=1)[0]) for beam in BEAMS]


def rabitq_ivf(data):
    import rabitqlib

    index = rabitqlib.IvfIndex(data.base.shape[1], cell_count(data), seed=0)
    index.train(data.base[: 64 * cell_count(data)])
    index.add(data.base)
    return [by_rows(lambda q, probes=probes: index.search(q, K, probes, num_threads=1)[0]) for probes in PROBES]


def hnswlib(data):
    from hnswlib import Index

    index = Index("l2", data.base.shape[1])
    index.init_index(len(data.base), M=24, ef_construction=150)
    index.add_items(data.base)

    def setting(beam):
        plain = by_rows(lambda q: index.knn_query(q, K, num_threads=1)[0])
        return Setting(*(lambda q, run=run: index.set_ef(beam) or run(q) for run in plain))

    return map(setting, BEAMS)


def faiss(data):
    from faiss import extract_index_ivf, index_factory

    dim, cells = data.base.shape[1], cell_count(data)
    reduction = "PCAR256," if dim > 256 else ""
    index = index_factory(dim, f"{reduction}IVF{cells},PQ{min(dim, 256) // 2}x4fsr,RFlat")
    index.train(data.base[: 64 * cells])
    index.add(data.base)

    def setting(probes, factor):
        def choose():
            extract_index_ivf(index).nprobe, index.k_factor = probes, factor

        return Setting(*(lambda q, run=run: choose() or run(q) for run in by_rows(lambda q: index.search(q, K)[1])))

    return [setting(probes, factor) for probes in PROBES for factor in (2, 4, 10)]


def scann(data):
    from scann import scann_ops_pybind

    cells, unit = cell_count(data), data.metric == "cosine"
    tree = {"spherical": True, "soar_lambda": 1.5} if unit else {}
    index = (
        scann_ops_pybind.builder(data.base, K, "dot_product" if unit else "squared_l2")
        .tree(cells, 10, training_sample_size=64 * cells, quantize_centroids=True, **tree)
        .score_ah(
            4 if data.base.shape[1] >= 500 else 2, anisotropic_quantization_threshold=0.2 if unit else float("nan")
        )
        .reorder(100)
        .build()
    )

    def setting(probes, reorder):
        return Setting(
            lambda queries: index.search_batched(queries, K, reorder, probes)[0],
            lambda queries: [index.search(query, K, reorder, probes)[0] for query in queries],
        )

    return [setting(probes, reorder) for probes in PROBES for reorder in (20, 40, 120)]


PEERS = {"SymphonyQG": symphonyqg, "ScaNN": scann, "hnswlib": hnswlib, "faiss": faiss, "RaBitQ IVF": rabitq_ivf}


def compare(data, shop, peers):
    """Build each peer on all cores, then time all systems in turn, round after round, keeping each best time."""
    settings, builds = {"lshknn": list(lshknn(shop))}, {}
    for name in peers:
        settings[name], builds[name] = timed(lambda name=name: list(PEERS[name](data)))
    with threadpool_limits(1):
        points = {
            mode: {
                name: sweep((partial(getattr(s, mode), data.queries) for s in choices), data)
                for name, choices in settings.items()
            }
            for mode in Setting._fields
        }
        for _ in range(ROUNDS):
            for point in (p for systems in points.values() for curve in systems.values() for p in curve):
                if 0.9 < point.recall < 0.98:
                    point.retime()  # brings the index back into the cache
                    point.retime()
    curves = {
        mode: {name: [(p.recall, len(data.queries) / p.seconds) for p in curve] for name, curve in systems.items()}
        for mode, systems in points.items()
    }
    return curves, builds
