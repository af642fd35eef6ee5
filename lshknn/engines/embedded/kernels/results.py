"""The arrays that a search kernel fills and returns."""

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Kernel, allocating
from lshknn.engines.embedded.kernels.rerank import Array, Items
from lshknn.engines.embedded.kernels.simd import at, prefetch, put

# Distances and rows, queries × k; then their ids as in Items.id_text, or no text at all if a query has under k hits.
Results = tuple[Array, Array, Array]
LISTS, SCANNED, RERANKED = range(3)  # what a tally counts


@allocating
def unfilled(queries: int, k: int) -> tuple[Array, Array]:
    return np.full((queries, k), np.inf), np.full((queries, k), -1, np.int32)


@allocating
def _id_text(items: Items, rows: Array, count: int) -> Array:
    """Gather ids into one text, which Python splits far faster than it could look each one up."""
    starts, size = items.id_starts, 0
    for i in range(count):
        prefetch(items.id_text, at(starts, at(rows, i)))
        size += at(starts, at(rows, i) + 1) - at(starts, at(rows, i))
    text, size = np.empty(size, np.uint8), 0
    for i in range(count):
        for j in range(at(starts, at(rows, i)), at(starts, at(rows, i) + 1)):
            put(text, size, at(items.id_text, j))
            size += 1
    return text


@allocating
def with_ids(items: Items, distances: Array, rows: Array) -> Results:
    complete = True
    for i in range(len(distances)):
        complete &= distances[i, -1] < np.inf
    return distances, rows, _id_text(items, rows, rows.size * complete)


@Kernel
def id_text(items: Items, rows: Array) -> Array:
    return _id_text(items, rows, rows.size)
