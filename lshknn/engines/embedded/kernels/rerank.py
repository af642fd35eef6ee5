"""Exact distances, and the k best of them. Every search path ends here, so all report the same numbers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lshknn.engines.embedded.kernels.compiler import inline, outline
from lshknn.engines.embedded.kernels.simd import (
    at,
    doubles,
    i64,
    load,
    popcount,
    prefetch_once,
    put,
    splat,
    total,
    word_at,
)
from lshknn.forms import END
from lshknn.limits import NORM

Array = NDArray[Any]
L2, COSINE, DOT, HAMMING, JACCARD = range(5)
METRICS = {"l2": L2, "cosine": COSINE, "dot": DOT, "hamming": HAMMING, "jaccard": JACCARD}
ID_END = 0xFF  # no UTF-8 text holds this byte


class Items(NamedTuple):
    """The stored items of one snapshot, by row."""

    vectors: Array  # rows × width, as forms.py lays them out but typed float32; under jaccard, all words × 1
    live: Array  # uint8, one bit a row, lowest first: clear for rows that were deleted or replaced
    id_text: Array  # uint8: each row's id in UTF-8, then ID_END
    id_starts: Array  # int64, rows + 1: offsets into id_text
    starts: Array  # int64, under jaccard rows + 1: offsets into vectors
    metric: int
    all_live: bool  # so `live`, of which each look-up would miss the cache, need not be read


class Query(NamedTuple):
    vector: Array  # float64, width: the numbers, or the values of the words
    square: float  # |vector|², or under jaccard its size
    skip: int  # a row to leave out, or -1


class Best(NamedTuple):
    """The nearest so far, ordered by distance, then id. A place not yet taken is at infinity."""

    distances: Array  # float64, k
    rows: Array  # int32, k


@inline
def is_live(items: Items, row: int) -> Any:
    return items.all_live or at(items.live, row >> 3) >> (row & 7) & 1 != 0


@inline
def row_count(items: Items) -> int:
    return len(items.id_starts) - 1


@inline
def unsigned(array: Array, index: int) -> Any:
    return i64(word_at(array, index)) & END


@inline
def is_valid(query: Query, metric: int) -> Any:
    return query.square <= NORM * NORM and (query.square > 0 or metric != COSINE)


@inline
def skip_of(skips: Array, i: int) -> Any:
    """Kernels take a row to leave out for each query, or an empty array."""
    return i64(skips[i]) if len(skips) else -1


@inline
def products(vectors: Array, row: int, query: Array, coming: int) -> tuple[float, float]:
    """x·q and x·x. Sums are in float64, where no scale underflows and no offset cancels a difference.

    The row `coming` is fetched meanwhile.
    """
    dim = len(query)
    start, whole = row * dim, dim & -16
    across, along = splat(0.0), splat(0.0)
    for j in range(0, whole, 16):
        prefetch_once(vectors, coming * dim + j)
        x = doubles(load(vectors, start + j))
        across, along = across + x * load(query, j), along + x * x
    product, square = total(across), total(along)
    for j in range(whole, dim):
        value = np.float64(at(vectors, start + j))
        product, square = product + value * at(query, j), square + value * value
    return product, square


@inline
def jaccard(shared: int, size: int, other_size: float) -> float:
    """In one division, so that 3 of 10 is 0.3, and within a radius of that."""
    either = size + other_size - shared
    return (either - shared) / either


@outline
def _set_distance(items: Items, row: int, query: Query) -> Any:
    words, wanted, count = items.vectors, query.vector, 0
    if items.metric == HAMMING:
        for j in range(len(wanted)):
            count += popcount(unsigned(words, row * len(wanted) + j) ^ i64(at(wanted, j)))
        return np.float64(count)
    start, end = at(items.starts, row), at(items.starts, row + 1) - 1
    i, j, size = start, 0, int(query.square)
    if size > 16 * (end - start):  # look each one up
        for i in range(start, end):
            x, low, high = unsigned(words, i), 0, size
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if at(wanted, middle) < x else (low, middle)
            count += at(wanted, low) == x
    else:  # merge; the query's END is above every position
        while i < end:
            x, q = unsigned(words, i), i64(at(wanted, j))
            count, i, j = count + (x == q), i + (x <= q), j + (x >= q)
    return jaccard(count, end - start, query.square)


@inline
def distance(items: Items, row: int, query: Query) -> Any:
    return _distance(items, row, query, row)


@inline
def _distance(items: Items, row: int, query: Query, coming: int) -> Any:
    if items.metric >= HAMMING:
        return _set_distance(items, row, query)
    if items.metric != L2:
        product, square = products(items.vectors, row, query.vector, coming)
        if items.metric == DOT:
            return 0.0 - product
        return min(max(1.0 - product / np.sqrt(square * query.square), 0.0), 2.0)
    dim = len(query.vector)
    start, whole = row * dim, dim & -16
    sums = splat(0.0)
    for j in range(0, whole, 16):
        prefetch_once(items.vectors, coming * dim + j)
        gaps = doubles(load(items.vectors, start + j)) - load(query.vector, j)
        sums = sums + gaps * gaps
    square = total(sums)
    for j in range(whole, dim):
        gap = at(items.vectors, start + j) - at(query.vector, j)
        square += gap * gap
    return np.sqrt(square)


@inline
def read_query(queries: Array, i: int, metric: int, vector: Array) -> float:
    """Widen a query into `vector`. Return its square, summed as an item's is so that a copy is at distance 0."""
    if metric >= HAMMING:
        size = 0.0
        for j in range(len(vector)):
            vector[j] = unsigned(queries, i * len(vector) + j)
            size += vector[j] != END
        return size
    for j in range(len(vector)):
        put(vector, j, at(queries, i * len(vector) + j))
    return products(queries, i, vector, i + 1)[1]


@outline
def _id_precedes(items: Items, row: int, other: int) -> bool:
    """UTF-8 bytes sort as code points do."""
    a, b = items.id_starts[row], items.id_starts[other]
    while items.id_text[a] == items.id_text[b] != ID_END:
        a, b = a + 1, b + 1
    return bool(items.id_text[b] != ID_END and (items.id_text[a] == ID_END or items.id_text[a] < items.id_text[b]))


@outline
def offer(items: Items, row: int, query: Query, best: Best) -> None:
    offer_at(items, row, distance(items, row, query), query, best)


@inline
def offer_at(items: Items, row: int, value: float, query: Query, best: Best) -> None:
    """Give an item its place among the best. Offering it again changes nothing."""
    distances, rows = best
    size = len(rows)
    while size > 32 and at(distances, size - (size >> 3) - 1) == np.inf:  # pass over places not yet taken
        size -= size >> 3
    place = size
    while place > 0 and value < at(distances, place - 1):
        place -= 1
    while place > 0 and value == distances[place - 1] and _id_precedes(items, row, rows[place - 1]):
        place -= 1
    if place == len(rows) or row == query.skip or (place > 0 and rows[place - 1] == row):
        return
    for j in range(size - 1, place, -1):
        put(distances, j, at(distances, j - 1))
        put(rows, j, at(rows, j - 1))
    distances[place], rows[place] = value, row


@outline
def rerank(items: Items, rows: Array, count: int, query: Query, best: Best) -> None:
    """Offer rows[:count]. They lie far apart in memory, so each is fetched while earlier ones are measured."""
    dim, distances = len(query.vector), best.distances
    ahead = max(1, 1024 // dim)
    for i in range(min(count, 256) if items.metric != JACCARD else 0):  # only so do their pages get looked up together
        prefetch_once(items.vectors, i64(at(rows, i)) * dim)
    for i in range(-ahead if count else 0, count):
        coming = i64(at(rows, min(i + ahead, count - 1)))
        start = at(items.starts, coming) if items.metric == JACCARD else coming * dim
        # Lines that no distance fetches: those of the first rows, of sets, and the last of a row.
        for j in range(0 if i < 0 or items.metric >= HAMMING else dim & -16, min(dim, 1024), 16):
            prefetch_once(items.vectors, start + j)
        prefetch_once(items.vectors, start + dim - 1)
        if i >= 0:
            row = i64(at(rows, i))
            value = _distance(items, row, query, coming)
            if value <= at(distances, len(distances) - 1):
                offer_at(items, row, value, query, best)
