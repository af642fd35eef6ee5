"""Estimate the distances of one cell's members from their sketches, and shortlist those that may count.

Estimates are in the model's space: squared distances, or under `dot` minus twice the inner product.
With x = centroid + r, both are base + weight × |r|² − 2 (q − weight × centroid)·r, where weight is 1 or 0.
"""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import allocating, inline, outline
from lshknn.engines.embedded.kernels.dots import dots2, dots4, prepare2, prepare4
from lshknn.engines.embedded.kernels.rerank import DOT, Array, Best, Items, Query
from lshknn.engines.embedded.kernels.results import LISTS, SCANNED
from lshknn.engines.embedded.kernels.shortlist import Shortlist, admit, limit, make_room
from lshknn.engines.embedded.kernels.simd import (
    Lanes,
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
    store,
    total,
    upper,
)
from lshknn.hashing.cells import TWIN_CELLS, TWIN_FACTOR
from lshknn.hashing.sketch import NOISE

AHEAD = 64  # about how many lines in front of the scan memory is fetched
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
    """Working memory for a run of blocks."""

    dots: Array  # int32, RUN × 16
    bounds: Array  # float32, RUN × 16
    query: Array  # int8, 8 × width: q − weight × centroid, as dots.py prepares it


@allocating
def new_run(width: int) -> Run:
    return Run(np.empty(16 * RUN, np.int32), np.empty(16 * RUN, f32), np.empty(8 * width, np.int8))


class Terms(NamedTuple):
    """What turns a block's integer dot products into bounds: estimates less `margin` deviations."""

    base: Any
    weight: Any
    step: Any
    shift: Any
    tail_square: Any
    tail_factor: Any
    twins: bool


@outline
def _multiply(blocks: Array, bits: int, first: int, end: int, last: int, onward: int, run: Run) -> None:
    """For blocks first .. end of a list that ends at `last`, and that the list at block `onward` will follow."""
    stride, lines = 16 * blocks.shape[1], len(run.query) * bits >> 8
    lead = max(2, AHEAD // blocks.shape[1])
    for block in range(first, end):
        start, ahead = block * stride, (block + lead + (onward - last) * (block + lead >= last)) * stride
        prefetch(blocks, ahead)
        prefetch(blocks, ahead + 16)
        prefetch(blocks, ahead + stride - 16)
        if bits == 2:
            store(run.dots, 16 * (block - first), dots2(blocks, start + 32, ahead + 32, lines, run.query))
        else:
            store(run.dots, 16 * (block - first), dots4(blocks, start + 32, ahead + 32, lines, run.query))


@inline
def _as_twins(bounds: Lanes, tails: Lanes, terms: Terms) -> Lanes:
    return minimum(bounds, (bounds - terms.tail_square + tails * (terms.tail_factor - tails)) * TWIN_FACTOR)


@inline
def _bound(blocks: Array, first: int, count: int, terms: Terms, has_tails: bool, most: Any, run: Run) -> int:
    """Return a mask of the blocks that have a bound within `most`.

    Each block is one long chain of steps. In a loop of their own, the chains overlap.
    """
    stride, found = 16 * blocks.shape[1], 0
    for i in range(count - 1, -1, -1):
        start = (first + i) * stride
        factors, tails = load(blocks, start + 16), upper(load(blocks, start + stride - 16))
        dots = floats(load(run.dots, 16 * i)) * terms.step + terms.shift
        bounds = (terms.base + upper(factors) * terms.weight) - dots * lower(factors)
        if has_tails:
            bounds = bounds - tails * terms.tail_factor
        store(run.bounds, 16 * i, bounds)
        found = 2 * found + (at_most(_as_twins(bounds, tails, terms) if terms.twins else bounds, most) != 0)
    return found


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
    # Quantising afresh for each cell keeps the query's precision in step with its distance from that cell.
    if lists.bits == 2:
        levels = prepare2(point, lists.centroids, cell * width, weight, run.query)
    else:
        levels = prepare4(point, lists.centroids, cell * width, weight, run.query)
    base = levels.square * weight
    for j in range(0, 0 if weight else width, 16):
        base -= f32(2) * total(load(point, j) * load(lists.centroids, cell * width + j))
    # The deviations are leeway × an entry's scale, and tail_leeway × its dropped length.
    leeway, tail_leeway = f32(2 * NOISE) * margin * np.sqrt(levels.square), f32(2 * lists.tail_noise) * margin * tail
    step, has_tails = f32(2) * levels.step, stride > 32 + width * lists.bits // 2
    tail_square, tail_factor = weight * tail * tail * f32(has_tails), f32(2 * lists.tail_cosine) * tail + tail_leeway
    twins = has_tails and rank <= TWIN_CELLS and weight > 0
    terms = Terms(base + tail_square, weight, step, leeway - step * levels.middle, tail_square, tail_factor, twins)

    first, size = i64(at(lists.starts, cell)), i64(at(lists.sizes, cell))
    last, onward = first + ((size + 15) >> 4), i64(at(lists.starts, following))
    patience -= (last - first) * stride
    short.tally[LISTS] += 1
    short.tally[SCANNED] += size
    for begin in range(first, last if patience >= 0 else 0, RUN):
        end = min(begin + RUN, last)
        _multiply(blocks, lists.bits, begin, end, last, onward, run)
        found = _bound(blocks, begin, end - begin, terms, has_tails, limit(short), run)
        while found:
            block, found = begin + lowest_bit(found), found & (found - 1)
            start, bounds = block * stride, load(run.bounds, 16 * (block - begin))
            estimates = bounds + lower(load(blocks, start + 16)) * leeway
            if has_tails:
                tails = upper(load(blocks, start + stride - 16))
                estimates = estimates + tails * tail_leeway
                if twins:
                    bounds = _as_twins(bounds, tails, terms)
                    if margin == 0:  # a fixed number is reranked, so the twin must take one of their places
                        estimates = bounds
            count = admit(items, short, count, blocks, start, size - 16 * (block - first), estimates, bounds, query)
            count, patience = make_room(items, short, count, patience, query, best)
            if patience < 0:
                return 0, patience
    return count, patience
