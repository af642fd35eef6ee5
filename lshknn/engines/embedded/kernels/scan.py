"""Estimate the distances of one cell's members from their sketches, and shortlist those that may count.

Estimates are in the model's space: squared distances, or under `dot` minus twice the inner product.
With x = centroid + r, both are base + weight × |r|² − 2 (q − weight × centroid)·r, where weight is 1 or 0.
"""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import allocating, inline
from lshknn.engines.embedded.kernels.dots import dots2, dots4, quantise, safe_peak
from lshknn.engines.embedded.kernels.rerank import DOT, Array, Best, Items, Query
from lshknn.engines.embedded.kernels.results import LISTS, SCANNED
from lshknn.engines.embedded.kernels.shortlist import Shortlist, admit, limit, make_room
from lshknn.engines.embedded.kernels.simd import (
    at,
    at_most,
    f32,
    floats,
    i64,
    load,
    lower,
    minimum,
    prefetch,
    put,
    store,
    upper,
)
from lshknn.hashing.cells import TWIN_CELLS, TWIN_FACTOR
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
    bounds: Array  # float32, RUN × 16
    query: Array  # int8, width: q − weight × centroid, quantised


@allocating
def new_run(width: int) -> Run:
    return Run(np.empty(RUN, np.int64), np.empty(16 * RUN, f32), np.empty(width, np.int8))


@inline
def scan(
    items: Items,
    lists: Lists,
    cell: int,
    following: int,
    rank: int,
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
    # A bound is an estimate less `margin` deviations: leeway × its scale, and tail_leeway × its dropped length.
    leeway, tail_leeway = f32(2 * NOISE) * margin * np.sqrt(levels.square), f32(2 * lists.tail_noise) * margin * tail
    step, has_tails = f32(2) * levels.step, stride > 16 * (2 + lines)
    shift = leeway - step * levels.sum * f32(((1 << lists.bits) - 1) / 2)
    tail_square, tail_factor = weight * tail * tail * f32(has_tails), f32(2 * lists.tail_cosine) * tail + tail_leeway
    base, twins = base + tail_square, has_tails and rank <= TWIN_CELLS and weight > 0

    first, size = i64(at(lists.starts, cell)), i64(at(lists.sizes, cell))
    length, onward = (size + 15) >> 4, i64(at(lists.starts, following))
    patience -= length * stride
    short.tally[LISTS] += 1
    short.tally[SCANNED] += size
    for begin in range(0, length if patience >= 0 else 0, RUN):
        found, most = 0, limit(short)
        for offset in range(begin, min(begin + RUN, length)):
            start = (first + offset) * stride
            ahead = ((first if offset + AHEAD < length else onward - length) + offset + AHEAD) * stride
            prefetch(blocks, ahead)
            prefetch(blocks, ahead + 16)
            if lists.bits == 2:
                dots = dots2(blocks, start + 32, ahead + 32, lines, run.query)
            else:
                dots = dots4(blocks, start + 32, ahead + 32, lines, run.query)
            factors = load(blocks, start + 16)
            bounds = (base + upper(factors) * weight) - (floats(dots) * step + shift) * lower(factors)
            if has_tails:
                prefetch(blocks, ahead + stride - 16)
                tails = upper(load(blocks, start + stride - 16))
                bounds = bounds - tails * tail_factor
            store(run.bounds, 16 * found, bounds)
            put(run.offsets, found, offset)
            found += twins or at_most(bounds, most) != 0

        for i in range(found):
            offset, bounds = at(run.offsets, i), load(run.bounds, 16 * i)
            start = (first + offset) * stride
            estimates = bounds + lower(load(blocks, start + 16)) * leeway
            if has_tails:
                tails = upper(load(blocks, start + stride - 16))
                estimates = estimates + tails * tail_leeway
                if twins:
                    bounds = minimum(bounds, (bounds - tail_square + tails * (tail_factor - tails)) * TWIN_FACTOR)
                    if margin == 0:  # a fixed number is reranked, so the twin must take one of their places
                        estimates = bounds
            count = admit(items, short, count, blocks, start, size - 16 * offset, estimates, bounds, query)
            count, patience = make_room(items, short, count, patience, query, best)
            if patience < 0:
                return 0, patience
    return count, patience
