"""Exact search, row by row. A cheap screen that allows for all rounding spares most rows the exact measurement."""

from typing import Any

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Kernel, inline, outline
from lshknn.engines.embedded.kernels.rerank import (
    COSINE,
    HAMMING,
    JACCARD,
    L2,
    Array,
    Best,
    Items,
    Query,
    distance,
    is_live,
    is_valid,
    jaccard,
    offer,
    offer_at,
    read_query,
    rerank,
    row_count,
    skip_of,
    unsigned,
)
from lshknn.engines.embedded.kernels.results import Results, unfilled, with_ids
from lshknn.engines.embedded.kernels.simd import at, f32, i64, load, long_at, popcount, prefetch, put, splat, total

CHUNK_WORDS = 1 << 16  # rows are taken in chunks that stay in the L2 cache while all queries pass over them
STREAMS = 4  # parts of a chunk that are read side by side, as one stream leaves the memory bus idle
MARKS = 1 << 14  # bytes that a query's positions are hashed into
AHEAD = 1024  # words in front of a scan of bits that are fetched
RUN = 128  # rows of bits that are screened together


@inline
def rounding(dim: int) -> Any:
    """The most that float32 sums of products err by, as a share of the sum of their sizes."""
    return (dim + 16) * 2.0**-23


@inline
def consider(items: Items, row: int, query: Query, best: Best, ceiling: float) -> Any:
    """Offer a row that has passed a screen. Return the distance that the next must not exceed."""
    if is_live(items, row):
        offer(items, row, query, best)
    return min(best.distances[-1], ceiling)


@inline
def _sums(vectors: Array, start: int, narrow: Array, is_l2: bool, ends: Array) -> tuple[Any, Any]:
    """|x − q|² and 0, or x·q and x·x. The last 16 numbers may overlap those before: `ends` is 0 for those that do."""
    dim, first, second = len(narrow), splat(f32(0)), splat(f32(0))
    for j in range(0, dim - 16, 16):
        prefetch(vectors, start + j + 256)
        x, q = load(vectors, start + j), load(narrow, j)
        first, second = (first + (x - q) * (x - q), second) if is_l2 else (first + x * q, second + x * x)
    prefetch(vectors, start + dim + 240)
    x, q = load(vectors, start + dim - 16) * load(ends, 0), load(narrow, dim - 16) * load(ends, 0)
    if is_l2:
        return total(first + (x - q) * (x - q)), f32(0)
    return total(first + x * q), total(second + x * x)


@inline
def _floats(
    items: Items,
    first: int,
    end: int,
    narrow: Array,
    ends: Array,
    query: Query,
    best: Best,
    ceiling: float,
    is_l2: bool,
) -> None:
    dim, worst, length = len(narrow), min(best.distances[-1], ceiling), np.sqrt(query.square)
    stride, error = -((first - end) // STREAMS), rounding(dim)
    for offset in range(first, first + stride):
        for row in range(offset, end, stride):
            value, square = _sums(items.vectors, row * dim, narrow, is_l2, ends)
            if is_l2:
                is_out = value > worst * worst * (1 + error) + 1e-37
            else:  # where products may have underflowed, nothing is ruled out
                sizes = np.sqrt(square) * length
                least = (1 - worst) * sizes if items.metric == COSINE else -worst
                is_out = (value + 2 * error * sizes < least) & (square > 1e-28) & (length > 1e-14)
            if not is_out:
                worst = consider(items, row, query, best, ceiling)


@inline
def _differing(words: Array, row: int, narrow: Array, width: int) -> Any:
    count = 0
    for j in range(0, width, 2):
        count += popcount(long_at(words, row * width + j) ^ long_at(narrow, j))
    return count


@inline
def _bits_of_width(
    items: Items, first: int, end: int, narrow: Array, query: Query, best: Best, ceiling: float, width: int
) -> None:
    words, worst = items.vectors, int(min(best.distances[-1], ceiling, 32 * width))
    for start in range(first, end, RUN):
        row, stop, least = start, min(start + RUN, end), 64
        if width == 2:  # several such rows fit a vector register
            for other in range(start, stop):
                least = min(least, _differing(words, other, narrow, width))
            if least > worst:
                continue
        while row < stop:
            while row < stop and _differing(words, row, narrow, width) > worst:
                if width >= 8:
                    prefetch(words, row * width + AHEAD)
                row += 1
            if row < stop:
                worst = int(min(consider(items, row, query, best, ceiling), 32 * width))
            row += 1


@outline
def _bits(items: Items, first: int, end: int, narrow: Array, query: Query, best: Best, ceiling: float) -> None:
    """The loop over a short row is unrolled only where the compiler knows its length."""
    if len(narrow) == 2:
        _bits_of_width(items, first, end, narrow, query, best, ceiling, 2)
    elif len(narrow) == 4:
        _bits_of_width(items, first, end, narrow, query, best, ceiling, 4)
    elif len(narrow) == 8:
        _bits_of_width(items, first, end, narrow, query, best, ceiling, 8)
    elif len(narrow) == 12:
        _bits_of_width(items, first, end, narrow, query, best, ceiling, 12)
    elif len(narrow) == 16:
        _bits_of_width(items, first, end, narrow, query, best, ceiling, 16)
    else:
        _bits_of_width(items, first, end, narrow, query, best, ceiling, len(narrow))


@inline
def _mark_of(position: int) -> int:
    return position * 0x3779B1 >> 10 & (MARKS - 1)


@outline
def _sets(items: Items, first: int, end: int, marks: Array, query: Query, best: Best, ceiling: float) -> None:
    """A position that the query has is marked, as are a few that it has not. So the marks bound the intersection."""
    worst = min(best.distances[-1], ceiling)
    for j in range(int(query.square)):
        put(marks, _mark_of(i64(query.vector[j])), 1)
    for row in range(first, end):
        start, stop, shared = at(items.starts, row), at(items.starts, row + 1) - 1, 0
        for j in range(start, stop):
            shared += at(marks, _mark_of(unsigned(items.vectors, j)))
        if jaccard(shared, stop - start, query.square) <= worst:
            if shared:
                worst = consider(items, row, query, best, ceiling)
            elif is_live(items, row):
                offer_at(items, row, 1.0, query, best)
    for j in range(int(query.square)):
        put(marks, _mark_of(i64(query.vector[j])), 0)


@Kernel
def search_all(items: Items, k: int, ceiling: float, queries: Array, skips: Array, patience: int) -> Results:
    """Hits beyond the ceiling may be missing. As in `search_rows`, a query may get none at all."""
    (count, width), total_rows, metric = queries.shape, row_count(items), items.metric
    (distances, rows), wide, squares = unfilled(count, k), np.empty(queries.shape), np.empty(count)
    for i in range(count):
        squares[i] = read_query(queries, i, metric, wide[i])
    marks, ends = np.zeros(MARKS if metric == JACCARD else 0, np.uint8), np.zeros(16, f32)
    ends[-width & 15 :] = 1
    work = items.vectors.size * (1 + (width >> 8) * (metric == JACCARD))  # a large set leaves the marks of little use
    step = max(1, total_rows if count == 1 else CHUNK_WORDS * total_rows // max(1, items.vectors.size))
    for first in range(0, total_rows if work <= patience else 0, step):
        end = min(first + step, total_rows)
        for i in range(count):
            query, best = Query(wide[i], squares[i], skip_of(skips, i)), Best(distances[i], rows[i])
            if not is_valid(query, metric):
                continue
            if metric == JACCARD:
                _sets(items, first, end, marks, query, best, ceiling)
            elif metric == HAMMING:
                _bits(items, first, end, queries[i], query, best, ceiling)
            elif width < 16:
                for row in range(first, end):
                    if distance(items, row, query) <= min(best.distances[-1], ceiling):
                        consider(items, row, query, best, ceiling)
            elif metric == L2:
                _floats(items, first, end, queries[i], ends, query, best, ceiling, True)
            else:
                _floats(items, first, end, queries[i], ends, query, best, ceiling, False)
    return with_ids(items, distances, rows)


@Kernel
def search_rows(items: Items, chosen: Array, k: int, queries: Array, skips: Array, patience: int) -> Results:
    """Among the chosen rows. A query that is not valid, or would read more than `patience` words, gets no hits."""
    (distances, rows), vector = unfilled(len(queries), k), np.empty(queries.shape[1])
    for i in range(len(queries)):
        query = Query(vector, read_query(queries, i, items.metric, vector), skip_of(skips, i))
        if is_valid(query, items.metric) and len(chosen) * len(vector) <= patience:
            rerank(items, chosen, len(chosen), query, Best(distances[i], rows[i]))
    return with_ids(items, distances, rows)


@Kernel
def distances_of(items: Items, chosen: Array, queries: Array) -> Array:
    """From the one query."""
    distances, vector = np.empty(len(chosen)), np.empty(queries.shape[1])
    query = Query(vector, read_query(queries, 0, items.metric, vector), -1)
    for i in range(len(chosen)):
        distances[i] = distance(items, i64(chosen[i]), query)
    return distances
