"""Search by `ivf` and `ivfpq`: probe a fixed number of cells, and rerank those members that their sketches allow.

Estimates are in the model's space, as in scan.py. A block's lines are: rows; scales, as float32; and the codes.
"""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Box, Kernel, inline, outline
from lshknn.engines.embedded.kernels.rerank import DOT, Array, Best, Items, Query, is_valid, read_query, skip_of
from lshknn.engines.embedded.kernels.results import LISTS, SCANNED, Results, unfilled, with_ids
from lshknn.engines.embedded.kernels.routing import Queue, place, take_cell
from lshknn.engines.embedded.kernels.shortlist import admit, clear, limit, make_room, new_shortlist, prune, settle
from lshknn.engines.embedded.kernels.simd import (
    Lanes,
    as_floats,
    at,
    at_most,
    f32,
    i64,
    load,
    lower,
    prefetch,
    put,
    smallest,
    splat,
    store,
    total,
    upper,
)

WORDS = 256  # entries in a part's table
AHEAD = 512  # words in front of the scan that are fetched
HALF_ERROR = 0.008  # of 2 q·r, as a share of |q| |r|, where r is rounded to 8 significant bits


class Lists(NamedTuple):
    """An `Ivf` model and its posting lists. Dimensions are padded to a multiple of 16, and cells to one of 32."""

    mean: Array  # float32, dim
    gain: float
    centroids: Array  # float32, cells × dim
    columns: Array  # float32, cells/32 × dim × 32: the same, times −2
    lengths: Array  # float32, cells: squared, or 0 under `dot`; infinite for the padding
    codebooks: Array  # float32, m × 8 × dim/m × 32, times −2; m is 0 for `ivf`
    blocks: Array
    starts: Array
    sizes: Array


class Memory(NamedTuple):
    vector: Array  # float64, unpadded: the query
    point: Array  # float32, dim: in the model's space
    offset: Array  # float32, dim: less the centroid, except under `dot`
    table: Array  # float32, WORDS for each byte of a code
    sums: Array  # float32, 16
    queue: Queue


@inline
def _products(columns: Array, start: int, point: Array, first: int, length: int) -> tuple[Lanes, Lanes]:
    """Of point[first : first + length] and the 32 vectors that are interleaved from `start` on."""
    low = high = splat(f32(0))
    for j in range(length):
        prefetch(columns, start + 32 * j + AHEAD)
        prefetch(columns, start + 32 * j + AHEAD + 16)
        value = at(point, first + j)
        low, high = low + load(columns, start + 32 * j) * value, high + load(columns, start + 32 * j + 16) * value
    return low, high


@outline
def _route(cells: Lists, memory: Memory) -> None:
    """Score the cells, and fill the tables."""
    (scores, minima), point, (parts, groups, length, _) = memory.queue, memory.point, cells.codebooks.shape
    for cell in range(0, len(scores), 32):
        low, high = _products(cells.columns, cell * len(point), point, 0, len(point))
        low, high = low + load(cells.lengths, cell), high + load(cells.lengths, cell + 16)
        store(scores, cell, low)
        store(scores, cell + 16, high)
        minima[cell >> 4], minima[(cell >> 4) + 1] = smallest(low), smallest(high)
    for part in range(parts):
        for group in range(groups):
            low, high = _products(cells.codebooks, 32 * length * (part * groups + group), point, part * length, length)
            store(memory.table, WORDS * part + 32 * group, low)
            store(memory.table, WORDS * part + 32 * group + 16, high)


@inline
def _halves(blocks: Array, start: int, lines: int, offset: Array) -> Lanes:
    """offset·r for a block of `ivf`."""
    even = odd = splat(f32(0))
    for line in range(lines):
        prefetch(blocks, start + 16 * line + AHEAD)
        words = load(blocks, start + 16 * line)
        even, odd = even + lower(words) * at(offset, 2 * line), odd + upper(words) * at(offset, 2 * line + 1)
    return even + odd


@inline
def _looked_up(blocks: Array, start: int, lines: int, table: Array, sums: Array) -> Lanes:
    """−2 q·r̂ for a block of `ivfpq`."""
    store(sums, 0, splat(f32(0)))
    for line in range(lines):
        prefetch(blocks, start + 16 * line + AHEAD)
        first = 4 * WORDS * line
        for lane in range(16):
            word = i64(at(blocks, start + 16 * line + lane))
            low = at(table, first + (word & 255)) + at(table, first + WORDS + (word >> 8 & 255))
            high = at(table, first + 2 * WORDS + (word >> 16 & 255)) + at(table, first + 3 * WORDS + (word >> 24))
            put(sums, lane, at(sums, lane) + (low + high))
    return load(sums, 0)


@outline
def _search(parts: Any, query: Query, patience: int, best: Best) -> None:
    items, cells, _, probes, memory, short = parts
    point, offset, blocks, weight = memory.point, memory.offset, cells.blocks, f32(items.metric != DOT)
    stride, lines, is_coded = 16 * blocks.shape[1], blocks.shape[1] - 2, len(cells.codebooks) > 0
    length, count = place(cells.mean, cells.gain, query.vector, query.square, items.metric, point), 0
    _route(cells, memory)
    clear(short)
    cell, score = take_cell(memory.queue)
    for _ in range(probes):
        following, next_score = take_cell(memory.queue)
        for j in range(0, AHEAD, 16):
            prefetch(blocks, i64(at(cells.starts, cell)) * stride + j)
        first, size, squares = i64(at(cells.starts, cell)) * stride, i64(at(cells.sizes, cell)), splat(f32(0))
        patience -= size * lines
        short.tally[LISTS] += 1
        short.tally[SCANNED] += size
        for j in range(0, 0 if is_coded else len(point), 16):
            gaps = load(point, j) - load(cells.centroids, cell * len(point) + j) * weight
            squares = squares + gaps * gaps
            store(offset, j, gaps)
        base = total(squares) if weight and not is_coded else score
        # Beside the halves' error, that of float32 sums and of the points' own rounding.
        spread, error = f32(HALF_ERROR) * np.sqrt(total(squares)), f32(2e-7 * (len(point) + 16))
        slack = error * (abs(base) + length * length + f32(1))
        for entry in range(0, size if patience >= 0 else 0, 16):
            start = first + (entry >> 4) * stride
            prefetch(blocks, start + AHEAD)
            prefetch(blocks, start + AHEAD + 16)
            scales = as_floats(load(blocks, start + 16))
            if is_coded:
                most = least = _looked_up(blocks, start + 32, lines, memory.table, memory.sums) + (scales + base)
            else:
                estimates = base + scales * scales * weight - _halves(blocks, start + 32, lines, offset) * f32(2)
                leeway = scales * (spread + scales * error) + slack
                most, least = estimates + leeway, estimates - leeway
            if at_most(least, limit(short)):
                count = admit(items, short, count, blocks, start, size - entry, most, least, query)
                count, patience = make_room(items, short, count, patience, query, best)
        cell, score = following, next_score
    settle(items, short, prune(short, count), patience, query, best)


@Kernel
def prepare(items: Items, cells: Lists, k: int, depth: int, probes: int) -> tuple[Box, Array]:
    """Set up searches for the k nearest of those that may be among the best `depth`, as cells.prepare does."""
    dim, padded = cells.centroids.shape[1], len(cells.lengths)
    queue = Queue(np.empty(padded, f32), np.full((padded // 16 + 15) & -16, np.inf, f32))
    table = np.zeros(WORDS * ((len(cells.codebooks) + 3) & -4), f32)
    memory = Memory(np.empty(len(cells.mean)), np.zeros(dim, f32), np.empty(dim, f32), table, np.empty(16, f32), queue)
    short = new_shortlist(depth)
    return Box((items, cells, k, probes, memory, short)), short.tally


@Kernel
def search_ivf(box: Box, queries: Array, skips: Array, patience: int) -> Results:
    """A query that is not valid, or would read more than `patience` words, is left short of hits."""
    parts = box.contents
    items, vector, (distances, rows) = parts[0], parts[4].vector, unfilled(len(queries), parts[2])
    for i in range(len(queries)):
        query = Query(vector, read_query(queries, i, items.metric, vector), skip_of(skips, i))
        if is_valid(query, items.metric):
            _search(parts, query, patience, Best(distances[i], rows[i]))
    return with_ids(items, distances, rows)
