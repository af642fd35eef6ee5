"""The arrays that a search kernel fills and returns."""

from typing import Any

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Kernel, allocating
from lshknn.engines.embedded.kernels.rerank import Array, Items
from lshknn.engines.embedded.kernels.simd import at, prefetch, put
from lshknn.engines.embedded.kernels.strings import strings

# Distances and rows, queries × k; then their ids in one list, which is empty if a query has under k hits.
Results = tuple[Array, Array, list[str]]
LISTS, SCANNED, RERANKED = range(3)  # what a tally counts


@allocating
def unfilled(queries: int, k: int) -> tuple[Array, Array]:
    return np.full((queries, k), np.inf), np.full((queries, k), -1, np.int32)


@allocating
def _ids(items: Items, rows: Array, count: int) -> Any:
    """They are gathered first, so that waiting for memory holds up no other thread."""
    starts, size = items.id_starts, 0
    for i in range(count):
        prefetch(items.id_text, at(starts, at(rows, i)))
        size += at(starts, at(rows, i) + 1) - at(starts, at(rows, i))
    text, size = np.empty(size, np.uint8), 0
    for i in range(count):
        for j in range(at(starts, at(rows, i)), at(starts, at(rows, i) + 1)):
            put(text, size, at(items.id_text, j))
            size += 1
    return strings(text, count)


@allocating
def with_ids(items: Items, distances: Array, rows: Array) -> Results:
    complete = True
    for i in range(len(distances)):
        complete &= distances[i, -1] < np.inf
    return distances, rows, _ids(items, rows, rows.size * complete)


@Kernel
def ids_of(items: Items, rows: Array) -> Any:
    return _ids(items, rows, rows.size)
