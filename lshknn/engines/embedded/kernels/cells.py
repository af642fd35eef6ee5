"""Search by cells: probe the nearest, estimate their members from sketches, and rerank those that may count.

All estimates are in the model's space: squared distances, or under `dot` minus twice the inner product.
hashing/cells.py states when a search stops and what it reranks.
"""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Kernel, inline, outline
from lshknn.engines.embedded.kernels.dots import AHEAD, dots2, dots4, quantise
from lshknn.engines.embedded.kernels.rerank import DOT, Array, Best, Items, Query, is_live, read_query, rerank
from lshknn.engines.embedded.kernels.results import Results, unfilled, with_ids
from lshknn.engines.embedded.kernels.routing import Queue, Router, project, score_cells, take_cell
from lshknn.engines.embedded.kernels.simd import (
    at,
    at_most,
    floats,
    load,
    lower,
    lowest_bit,
    minimum,
    prefetch,
    store,
    upper,
)
from lshknn.hashing.sketch import NOISE

f32: Any = np.float32
FAR = 3e38  # finite, so that it stays a number when multiplied by zero


class Lists(NamedTuple):
    """The posting lists, one a cell. The lines of a block are: rows; squared length of the residual (upper half)
    and scale (lower half); the codes; and, if the projection drops anything, the length of that (upper half)."""

    blocks: Array  # uint32, blocks × lines × 16
    starts: Array  # int32, the first block of each list
    sizes: Array  # int32, the entries in each list
    bits: int
    tail_cosine: float
    tail_noise: float


class Shortlist(NamedTuple):
    """The working memory of one search."""

    estimates: Array  # float32: the least so far, in rising order; the last is the limit for a candidate
    rows: Array  # int32: the candidates
    bounds: Array  # float32: their estimates less the margin
    seen: Array  # int32, a power of two: recent candidates by row, so that a spilled item counts once
    lanes: Array  # float32, 32
    words: Array  # int32, width / 4: the quantised query


@inline
def _admit(items: Items, short: Shortlist, count: int, row: int, lane: int) -> int:
    """Add the item in one lane of a block to the candidates, and return their number."""
    slot = row & (len(short.seen) - 1)
    if at(short.seen, slot) == row or not is_live(items, row):
        return count
    estimate, place = at(short.lanes, lane), len(short.estimates) - 1
    short.seen[slot], short.rows[count], short.bounds[count] = row, row, at(short.lanes, 16 + lane)
    if estimate < at(short.estimates, place):
        while place > 0 and estimate < at(short.estimates, place - 1):
            short.estimates[place] = at(short.estimates, place - 1)
            place -= 1
        short.estimates[place] = estimate
    return count + 1


@inline
def _prune(short: Shortlist, count: int) -> int:
    """Drop the candidates that the limit has passed since they were admitted."""
    kept, limit = 0, short.estimates[-1]
    for i in range(count):
        short.rows[kept], short.bounds[kept] = at(short.rows, i), at(short.bounds, i)
        kept += at(short.bounds, i) <= limit
    return kept


@outline
def _scan(
    items: Items,
    router: Router,
    lists: Lists,
    cell: int,
    point: Array,
    tail: Any,
    margin: Any,
    short: Shortlist,
    count: int,
    query: Query,
    best: Best,
) -> int:
    """Add the members of one cell that may be among the best to the `count` candidates, and return their number."""
    blocks, width, stride = lists.blocks, len(point), 16 * lists.blocks.shape[1]
    code_lines = width * lists.bits // 32
    has_tails = stride > 16 * (2 + code_lines)
    # With x = centroid + r, both |q − x|² and −2 q·x are base + weight × |r|² − 2 (q − weight × centroid)·r.
    # Quantising afresh for each cell keeps the query's precision in step with its distance from that cell.
    weight = f32(items.metric != DOT)
    levels = quantise(point, router.centroids, cell * width, weight, short.words)
    base = levels.square
    if items.metric == DOT:
        base = f32(0)
        for j in range(width):
            base -= f32(2) * point[j] * router.centroids[cell, j]
    middle, step = levels.sum * f32(((1 << lists.bits) - 1) / 2), f32(2) * levels.step
    leeway = f32(2 * NOISE) * margin * np.sqrt(levels.square)
    tail_cross, tail_leeway = f32(2 * lists.tail_cosine) * tail, f32(2 * lists.tail_noise) * margin * tail

    start = np.int64(lists.starts[cell]) * stride
    for left in range(lists.sizes[cell], 0, -16):
        prefetch(blocks, start + AHEAD)
        prefetch(blocks, start + AHEAD + 16)
        if lists.bits == 2:
            dots = dots2(blocks, start + 32, code_lines, short.words)
        else:
            dots = dots4(blocks, start + 32, code_lines, short.words)
        factors = load(blocks, start + 16)
        estimates = base + upper(factors) * weight - (floats(dots) - middle) * step * lower(factors)
        bounds = estimates - lower(factors) * leeway
        if has_tails:
            prefetch(blocks, start + stride - 16 + AHEAD)
            tails = upper(load(blocks, start + stride - 16))
            dropped = weight * tail * tail - tails * tail_cross
            kept = bounds - tails * tails * weight
            estimates, bounds = estimates + dropped, bounds + dropped - tails * tail_leeway
            if weight and margin:  # a near-duplicate agrees in what was dropped too, far better than neighbours do
                bounds = minimum(bounds, kept * 8)
        mask = at_most(bounds, at(short.estimates, len(short.estimates) - 1)) & ((1 << min(left, 16)) - 1)
        if mask:
            store(short.lanes, 0, estimates)
            store(short.lanes, 16, bounds)
            while mask:
                lane, mask = lowest_bit(mask), mask & (mask - 1)
                count = _admit(items, short, count, np.int64(at(blocks, start + lane)), lane)
            if count > len(short.rows) - 16:
                count = _prune(short, count)
                if count > len(short.rows) // 2:  # too many are too close to call: settle them now
                    rerank(items, short.rows, count, query, best)
                    count = 0
        start += stride
    return count


@inline
def _fetch(router: Router, lists: Lists, cell: int) -> None:
    width, start = router.centroids.shape[1], np.int64(at(lists.starts, cell)) * 16 * lists.blocks.shape[1]
    for j in range(0, width, 16):
        prefetch(router.centroids, cell * width + j)
    for j in range(0, AHEAD, 16):
        prefetch(lists.blocks, start + j)


@Kernel
def search_cells(
    items: Items,
    router: Router,
    lists: Lists,
    queries: Array,
    k: int,
    depth: int,
    reach: float,
    margin: float,
    patience: int,
) -> Results:
    """The k nearest of the candidates within `margin` of the best `depth` estimates.

    A query that would read more than `patience` words is given up, and left with no hits.
    """
    dim, width, dot = queries.shape[1], router.centroids.shape[1], items.metric == DOT
    distances, rows = unfilled(len(queries), k)
    vector, placed, point = np.empty(dim), np.zeros((dim + 15) & -16, f32), np.empty(width, f32)
    queue = Queue(np.empty(len(router.units), f32), np.full((len(router.codes) + 15) & -16, np.inf, f32))
    room = 256
    while room < 16 * depth:
        room *= 2
    short = Shortlist(
        np.empty(depth, f32),
        np.empty(room, np.int32),
        np.empty(room, f32),
        np.empty(2 * room, np.int32),
        np.empty(32, f32),
        np.empty(width // 4, np.int32),
    )
    for i in range(len(queries)):
        query, best = Query(vector, read_query(queries, i, vector)), Best(distances[i], rows[i])
        tail = project(router, query, items.metric, placed, point)
        blur = score_cells(router, point, f32(-2 * reach if dot else 1), short.words, queue)
        short.estimates[:], short.seen[:], count, unspent = FAR, -1, 0, patience
        cell, nearest = take_cell(queue)
        for rank in range(2, len(router.centroids) + 2):
            following, score = take_cell(queue)
            _fetch(router, lists, following)
            unspent -= np.int64(lists.sizes[cell]) * lists.blocks.shape[1]
            if unspent < 0:
                break
            count = _scan(items, router, lists, cell, point, tail, f32(margin), short, count, query, best)
            limit = short.estimates[-1]
            if score > limit if dot else (score - nearest - blur) * np.sqrt(np.sqrt(rank)) > reach * max(limit, 0):
                break
            cell = following
        count = _prune(short, count)
        if unspent < count * dim:
            best.distances[:] = np.inf
        else:
            rerank(items, short.rows, count, query, best)
    return with_ids(items, distances, rows)
