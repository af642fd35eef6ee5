"""The libraries that lshknn is compared with, each with a choice of build settings.

A peer is made from a set and one of its `builds`. Each of its `series` is a run of searches that rise in effort.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

BEAMS = (10, 12, 14, 17, 20, 25, 30, 37, 45, 56, 70, 85, 100, 120, 145, 175, 210, 260, 330, 420, 560, 800, 1200, 2000)
PROBES = (3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
RERANKS = (4, 12, 2, 40)  # times k; the likeliest first, as a series ends once another has beaten it


class Search(NamedTuple):
    batch: Callable  # matrix of queries → the ids found for each
    singly: Callable  # likewise, by one call a query


def by_rows(search, prepare=lambda: None):
    """For a library whose one search function takes a matrix."""
    return Search(
        lambda queries: prepare() or search(queries),
        lambda queries: prepare() or [search(row)[0] for row in queries[:, None]],
    )


def cell_count(data, a_root=3):
    return 1 << round(math.log2(a_root * math.sqrt(len(data.base))))


class Peer:
    builds: tuple[dict, ...]

    def __init__(self, data, **build):
        self.data, self.build, self.queries = data, build, data.queries


class SymphonyQG(Peer):
    builds = ({"max_degree": 32}, {"max_degree": 32, "nbits": 8}, {"max_degree": 64})

    def __init__(self, data, **build):
        super().__init__(data, **build)
        self.queries = self._padded(data.queries)

    def make(self):
        from rabitqlib import SymqgIndex

        metric = "ip" if self.data.metric == "dot" else "l2"
        self.index = SymqgIndex(self.queries.shape[1], metric=metric, seed=0, **self.build)
        self.index.add(self._padded(self.data.base))

    def save(self, path):
        self.index.save(path)

    def load(self, path):
        from rabitqlib import SymqgIndex

        self.index = SymqgIndex.load(path)

    def series(self, k):
        yield [by_rows(lambda q, b=beam: self.index.search(q, k, b, num_threads=1)[0]) for beam in BEAMS if beam >= k]

    @staticmethod
    def _padded(vectors):
        """It takes no fewer than 64 dimensions."""
        return np.pad(vectors, ((0, 0), (0, 64 - vectors.shape[1]))) if vectors.shape[1] < 64 else vectors


class Hnswlib(Peer):
    builds = ({"M": 12, "ef_construction": 100}, {"M": 24, "ef_construction": 150})

    def make(self):
        self._empty().init_index(len(self.data.base), **self.build)
        self.index.add_items(self.data.base)

    def save(self, path):
        self.index.save_index(str(path))

    def load(self, path):
        self._empty().load_index(str(path))

    def series(self, k):
        def search(queries):
            return self.index.knn_query(queries, k, num_threads=1)[0]

        yield [by_rows(search, lambda beam=beam: self.index.set_ef(beam)) for beam in BEAMS if beam >= k]

    def _empty(self):
        from hnswlib import Index

        self.index = Index("l2" if self.data.metric == "l2" else "ip", self.data.base.shape[1])
        return self.index


class Faiss(Peer):
    """IVF-PQ fast scan, refined by exact distances."""

    builds = ({"cells_a_root": 3, "of_residuals": True}, {"cells_a_root": 3, "of_residuals": False})

    def make(self):
        import faiss

        base, is_dot = self.data.base, self.data.metric == "dot"
        dim, cells = base.shape[1], cell_count(self.data, self.build["cells_a_root"])
        width = 256 if dim > 256 and not is_dot else dim + dim % 2
        reshaping = f"PCAR{width}," if width < dim else f"Pad{width}," if width > dim else ""
        recipe = f"{reshaping}IVF{cells},PQ{width // 2}x4fs{'r' * self.build['of_residuals']},RFlat"
        self.index = faiss.index_factory(dim, recipe, faiss.METRIC_INNER_PRODUCT if is_dot else faiss.METRIC_L2)
        self.index.train(base[: 64 * cells])
        self.index.add(base)

    def save(self, path):
        from faiss import write_index

        write_index(self.index, str(path))

    def load(self, path):
        from faiss import read_index

        self.index = read_index(str(path))

    def series(self, k):
        from faiss import extract_index_ivf

        def search(probes, factor):
            def choose():
                extract_index_ivf(self.index).nprobe, self.index.k_factor = probes, factor

            return by_rows(lambda queries: self.index.search(queries, k)[1], choose)

        return [[search(probes, factor) for probes in PROBES] for factor in RERANKS]


class Scann(Peer):
    builds = ({"cells_a_root": 3, "dimensions_a_code": 2}, {"cells_a_root": 1.5, "dimensions_a_code": 4})

    def make(self):
        from scann import scann_ops_pybind

        cells, metric = cell_count(self.data, self.build["cells_a_root"]), self.data.metric
        tree = {} if metric == "l2" else {"spherical": metric == "cosine", "soar_lambda": 1.5}
        self.index = (
            scann_ops_pybind.builder(self.data.base, 10, "squared_l2" if metric == "l2" else "dot_product")
            .tree(cells, 10, training_sample_size=64 * cells, quantize_centroids=True, **tree)
            .score_ah(self.build["dimensions_a_code"], math.nan if metric == "l2" else 0.2)
            .reorder(100)
            .build()
        )

    def save(self, path):
        path.mkdir(exist_ok=True)
        self.index.serialize(str(path))

    def load(self, path):
        from scann import scann_ops_pybind

        self.index = scann_ops_pybind.load_searcher(str(path))

    def series(self, k):
        def search(probes, reorder):
            return Search(
                lambda queries: self.index.search_batched(queries, k, reorder, probes)[0],
                lambda queries: [self.index.search(query, k, reorder, probes)[0] for query in queries],
            )

        return [[search(probes, factor * k) for probes in PROBES] for factor in RERANKS]


PEERS = {"SymphonyQG": SymphonyQG, "ScaNN": Scann, "hnswlib": Hnswlib, "faiss": Faiss}


def described(build):
    return ", ".join(f"{name}={value}" for name, value in build.items())


def cached(name, data, build, cache):
    """The peer with its index, which is built only once."""
    peer, path = PEERS[name](data, **build), cache / "peers" / f"{data.name} {name} {described(build)}"
    if (whole := path.with_name(f"{path.name} whole")).exists():
        peer.load(path)
    else:
        path.parent.mkdir(exist_ok=True)
        peer.make()
        peer.save(path)
        whole.touch()
    return peer
