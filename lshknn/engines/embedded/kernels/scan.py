"""Estimate the distances of one cell's members from their sketches, and shortlist those that may count.

Estimates are in the model's space: squared distances, or under `dot` minus twice the inner product.
With x = centroid + r, both are base + weight × |r|² − 2 (q − weight × centroid)·r, where weight is 1 or 0.
"""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import allocating, inline
from lshknn.engines.embedded.kernels.dots import dots2, dots4, quantise, safe_peak
from lshknn.engines.embedded.kernels.rerank import DOT, Array, Best, Items, Query, is_live, rerank
from lshknn.engines.embedded.kernels.shortlist import Shortlist, admit, limit, prune
from lshknn.engines.embedded.kernels.simd import (
    at,
    at_most,
    f32,
    floats,
    i64,
    load,
    lower,
    lowest_bit,
    minimum,
    prefetch,
    put,
    store,
    upper,
)
from lshknn.hashing.sketch import NOISE

AHEAD = 3  # how many blocks in front of the scan memory is fetched
RUN = 32  # blocks are estimated in runs with no branch on the data, so that no wrong guess stalls the arithmetic


class Lists(NamedTuple):
    """The posting lists, one a cell. The lines of a block are: rows; squared length of the residual (upper half)
    and scale (lower half); the codes; and, if the projection drops anything, the length of that (upper half)."""

    blocks: Array  # uint32, blocks × lines × 16
    starts: Array  # int32, the first block of each list
    sizes: Array  # int32, the entries in each list
    centroids: Array  # float32, cells × width
    bits: int
    tail_cosine: float
    tail_noise: float


class Probe(NamedTuple):
    point: Array  # float32, width: the projected query
    tail: Any  # the length of what the projection dropped
    margin: Any


class Run(NamedTuple):
    """The blocks of a run that hold a possible candidate."""

    offsets: Array  # int64, RUN: where each starts in its list, in blocks
    estimates: Array  # float32, RUN × 16
    bounds: Array  # float32, RUN × 16
    query: Array  # int8, width: q − weight × centroid, quantised


@allocating
def new_run(width: int) -> Run:
    return Run(np.empty(RUN, np.int64), np.empty(16 * RUN, f32), np.empty(16 * RUN, f32), np.empty(width, np.int8))


@inline
def scan(
    items: Items,
    lists: Lists,
    cell: int,
    following: int,
    probe: Probe,
    run: Run,
    short: Shortlist,
    count: int,
    patience: int,
    query: Query,
    best: Best,
) -> tuple[int, int]:
    """Add to the `count` candidates. Return their number, and the patience left: negative if it did not suffice.

    The start of cell `following` is fetched meanwhile.
    """
    (point, tail, margin), blocks = probe, lists.blocks
    width, stride, weight = len(point), 16 * blocks.shape[1], f32(items.metric != DOT)
    lines = width * lists.bits >> 5
    # Quantising afresh for each cell keeps the query's precision in step with its distance from that cell.
    levels = quantise(point, lists.centroids, cell * width, weight, safe_peak(lines, lists.bits), run.query)
    base = levels.square * weight
    for j in range(0 if weight else width):
        base -= f32(2) * point[j] * lists.centroids[cell, j]
    middle, step = levels.sum * f32(((1 << lists.bits) - 1) / 2), f32(2) * levels.step
    leeway = f32(2 * NOISE) * margin * np.sqrt(levels.square)
    tail_cross, tail_leeway = f32(2 * lists.tail_cosine) * tail, f32(2 * lists.tail_noise) * margin * tail

    first, size = i64(at(lists.starts, cell)), i64(at(lists.sizes, cell))
    length, onward = (size + 15) >> 4, i64(at(lists.starts, following))
    patience -= length * stride
    for begin in range(0, length if patience >= 0 else 0, RUN):
        found, most = 0, limit(short)
        for offset in range(begin, min(begin + RUN, length)):
            start = (first + offset) * stride
            ahead = ((first if offset + AHEAD < length else onward - length) + offset + AHEAD) * stride
            prefetch(blocks, ahead + 16)
            if lists.bits == 2:
                dots = dots2(blocks, start + 32, ahead + 32, lines, run.query)
            else:
                dots = dots4(blocks, start + 32, ahead + 32, lines, run.query)
            factors = load(blocks, start + 16)
            estimates = base + upper(factors) * weight - (floats(dots) - middle) * (lower(factors) * step)
            bounds = estimates - lower(factors) * leeway
            if stride > 16 * (2 + lines):
                prefetch(blocks, ahead + stride - 16)
                tails = upper(load(blocks, start + stride - 16))
                dropped, kept = weight * tail * tail - tails * tail_cross, bounds - tails * tails
                estimates, bounds = estimates + dropped, bounds + dropped - tails * tail_leeway
                if weight * margin:  # a near-duplicate agrees in what was dropped too, far better than neighbours do
                    bounds = minimum(bounds, kept * 8)
            prefetch(blocks, ahead)
            put(run.offsets, found, offset)
            store(run.estimates, 16 * found, estimates)
            store(run.bounds, 16 * found, bounds)
            found += at_most(bounds, most) != 0

        for i in range(found):
            offset = at(run.offsets, i)
            mask = at_most(load(run.bounds, 16 * i), limit(short)) & ((1 << min(size - 16 * offset, 16)) - 1)
            while mask:
                lane, mask = lowest_bit(mask), mask & (mask - 1)
                row = i64(at(blocks, (first + offset) * stride + lane))
                if is_live(items, row) and row != query.skip:
                    count = admit(short, count, row, at(run.estimates, 16 * i + lane), at(run.bounds, 16 * i + lane))
            if count > len(short.rows) - 16:
                count = prune(short, count)
                if count > len(short.rows) // 2:  # too many are too close to call: settle them now
                    patience -= count * len(query.vector)
                    if patience < 0:
                        return 0, patience
                    rerank(items, short.rows, count, query, best)
                    count = 0
    return count, patience
