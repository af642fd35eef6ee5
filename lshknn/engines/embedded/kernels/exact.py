"""Exact search. Batches first screen every pair in float32, 16 queries at a time, and measure only what may count."""

from typing import Any

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Kernel, inline, outline
from lshknn.engines.embedded.kernels.rerank import (
    COSINE,
    DOT,
    L2,
    Array,
    Best,
    Items,
    Query,
    distance,
    is_live,
    is_valid,
    offer,
    offer_all,
    products,
    read_query,
    rerank,
    skip_of,
)
from lshknn.engines.embedded.kernels.results import Results, unfilled, with_ids
from lshknn.engines.embedded.kernels.simd import Lanes, at, at_most, i64, load, lowest_bit, splat

FEW_QUERIES = 3  # fewer are not worth screening
CHUNK_FLOATS = 32_768  # items are screened in chunks that stay in the L2 cache while all queries pass over them


@inline
def _inverse_length(square: float, metric: int) -> Any:
    """The screen compares squared distances: of the vectors themselves under l2, else of their directions."""
    return 1.0 if metric == L2 else 1.0 / max(np.sqrt(square), 1e-300)


@inline
def _bound(worst: float, query: Query, metric: int) -> Any:
    """The screened value that an item must not exceed to rival the k-th best, with room for all rounding."""
    error = (len(query.vector) + 16) * 2.0**-23
    if metric == L2:
        return worst * worst * (1 + error) + 1e-37
    if metric == COSINE:
        return (np.sqrt(2 * worst) + 1e-6) ** 2 * (1 + error)
    return worst / np.sqrt(query.square) + 1e-37 if query.square > 0 else np.inf


@inline
def _squares(chunk: Array, first: int, tiles: Array, tile: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The squared distances from four items to the 16 queries of a tile."""
    dim = chunk.shape[1]
    a = b = c = d = splat(np.float32(0))
    for j in range(dim):
        q, x = load(tiles, (tile * dim + j) * 16), first * dim + j
        e, f, g, h = q - at(chunk, x), q - at(chunk, x + dim), q - at(chunk, x + 2 * dim), q - at(chunk, x + 3 * dim)
        a, b, c, d = a + e * e, b + f * f, c + g * g, d + h * h
    return a, b, c, d


@outline
def _gather(items: Items, row: int, chunk: Array, rows: Array, lengths: Array, spare: Array) -> tuple[int, int]:
    """Copy the next live items from `row` on into the chunk. Return how many, and the row to go on from."""
    count = 0
    while row < len(items.vectors) and count < len(chunk):
        if is_live(items, row):
            square = products(items.vectors, row, spare)[1] if items.metric != L2 else 1.0
            scale = _inverse_length(square, items.metric)
            for j in range(chunk.shape[1]):
                chunk[count, j] = items.vectors[row, j] * scale
            rows[count], lengths[count] = row, np.sqrt(square)
            count += 1
        row += 1
    return count, row


@Kernel
def search_exactly(items: Items, queries: Array, skips: Array, k: int) -> Results:
    count, dim = queries.shape
    distances, rows = unfilled(count, k)
    wide, squares = np.empty((count, dim)), np.empty(count)
    for i in range(count):
        squares[i] = read_query(queries, i, wide[i])
    if count < FEW_QUERIES:
        for i in range(count):
            offer_all(items, Query(wide[i], squares[i], skip_of(skips, i)), Best(distances[i], rows[i]))
        return with_ids(items, distances, rows)

    tiles = np.zeros(((count + 15) // 16, dim, 16), np.float32)
    bounds = np.full(16 * len(tiles), -np.inf, np.float32)
    for i in range(count):
        bounds[i], scale = np.inf, _inverse_length(squares[i], items.metric)
        for j in range(dim):
            tiles[i >> 4, j, i & 15] = wide[i, j] * scale

    chunk = np.zeros((max(1, CHUNK_FLOATS // dim // 4) * 4, dim), np.float32)
    chunk_rows, lengths, row = np.empty(len(chunk), np.int64), np.empty(len(chunk), np.float32), 0
    while row < len(items.vectors):
        size, row = _gather(items, row, chunk, chunk_rows, lengths, wide[0])
        for tile in range(len(tiles)):
            for first in range(0, size, 4):
                screened = _squares(chunk, first, tiles, tile)
                for j in range(first, min(first + 4, size)):
                    values = screened[j - first]
                    if items.metric == DOT:  # −x·q / |q| = |x| (|x̂ − q̂|² / 2 − 1), less the most that rounding adds
                        values = (values * 0.5 - (1 + (dim + 16) * 2.0**-21)) * lengths[j]
                    mask = at_most(values, load(bounds, 16 * tile))
                    while mask:
                        i, mask = 16 * tile + lowest_bit(mask), mask & (mask - 1)
                        query = Query(wide[i], squares[i], skip_of(skips, i))
                        offer(items, chunk_rows[j], query, Best(distances[i], rows[i]))
                        bounds[i] = _bound(distances[i, k - 1], query, items.metric)
    return with_ids(items, distances, rows)


@Kernel
def search_rows(items: Items, chosen: Array, k: int, queries: Array, skips: Array, patience: int) -> Results:
    """Among the chosen rows. A query that is not valid, or would read more than `patience` words, gets no hits."""
    (distances, rows), vector = unfilled(len(queries), k), np.empty(queries.shape[1])
    for i in range(len(queries)):
        query = Query(vector, read_query(queries, i, vector), skip_of(skips, i))
        if is_valid(query, items.metric) and len(chosen) * len(vector) <= patience:
            rerank(items, chosen, len(chosen), query, Best(distances[i], rows[i]))
    return with_ids(items, distances, rows)


@Kernel
def distances_of(items: Items, chosen: Array, queries: Array) -> Array:
    """From the one query."""
    distances, vector = np.empty(len(chosen)), np.empty(queries.shape[1])
    query = Query(vector, read_query(queries, 0, vector), -1)
    for i in range(len(chosen)):
        distances[i] = distance(items, i64(chosen[i]), query)
    return distances
