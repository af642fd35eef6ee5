"""Which kernel an exact search takes, and the calls of BLAS between those of products.py."""

import math
import sys

import numpy as np

from lshknn.engines.embedded.indexes import Searcher, Skips, typed
from lshknn.engines.embedded.kernels.exact import search_all, search_rows
from lshknn.engines.embedded.kernels.products import place_items, place_queries, sieve
from lshknn.engines.embedded.kernels.rerank import HAMMING, Items
from lshknn.engines.embedded.kernels.results import Results, ids_of
from lshknn.engines.embedded.selection import Selection
from lshknn.threads import blas
from lshknn.vectors import Vectors

FEW_QUERIES = 8  # fewer are not worth BLAS
BATCH = 1024  # queries; enough that placing the items costs little beside multiplying them
DOTS = 1 << 19  # at once


def searcher(items: Items, selection: Selection | None, k: int, ceiling: float = math.inf) -> Searcher:
    """For few queries."""
    if selection and 8 * selection.count < len(items.id_starts):
        kernel = search_rows.bound(items, selection.rows, k)
    else:
        kernel = search_all.bound(selection.items if selection else items, k, ceiling)
    return kernel if items.metric < HAMMING else lambda queries, *rest: kernel(typed(queries), *rest)


def nearest(
    items: Items, selection: Selection | None, queries: Vectors, skips: Skips, k: int, ceiling: float = math.inf
) -> Results:
    """Hits beyond the ceiling may be missing."""
    if len(queries) < FEW_QUERIES or items.metric >= HAMMING:
        return searcher(items, selection, k, ceiling)(queries, skips, sys.maxsize)
    items = selection.items if selection else items
    batch, points, centre, distances, rows = place_queries.run(queries, items.metric, k, skips, ceiling)
    size, row = min(DOTS // len(queries), DOTS // queries.shape[1]) // 64 * 64 or 64, 0
    dots = np.empty(len(queries) * size, np.float32)
    with blas.alone():
        while count := len((chunk := place_items.run(items, row, centre, size)).rows):
            sieve.run(
                items,
                batch,
                chunk,
                np.matmul(points, chunk.points.T, out=dots[: len(queries) * count].reshape(-1, count)),
            )
            row = int(chunk.rows[-1]) + 1
    return distances, rows, ids_of.run(items, rows if rows.min() >= 0 else rows[:0])
