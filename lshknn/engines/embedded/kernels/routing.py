"""From queries to their cells, nearest first.

A few queries are routed together, so that each piece of the matrices is used by all while it is in the L1 cache.
"""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import allocating, inline, outline
from lshknn.engines.embedded.kernels.dots import PEAK, quantise
from lshknn.engines.embedded.kernels.rerank import DOT, L2, Array, read_query
from lshknn.engines.embedded.kernels.simd import (
    at,
    at_most,
    dot2,
    dot4,
    f32,
    floats,
    load,
    lowest_bit,
    minimum,
    put,
    rounded,
    smallest,
    splat,
    store,
    store_levels,
    total,
    widen,
    word_at,
)
from lshknn.hashing.space import CLIP

UNIT = 32_000  # the length of an axis, and of a query, as 16-bit integers: their product fits 32 bits
MIDDLE = PEAK + 1  # a centroid is its unit × (levels − MIDDLE)
TOGETHER = 16
PIECE = 128  # the rows of the projection that are multiplied at a time


class Router(NamedTuple):
    """A `Cells` model, laid out for the kernels. Dimensions are padded to a multiple of 16, and columns of 32."""

    mean: Array  # float32, dim
    gain: float
    cells: int  # unpadded
    projection: Array  # int16, width/32 × dim/2 × 32 × 2: UNIT × the weights, two consecutive rows to a word
    codes: Array  # uint32, cells/32 × width/4 × 32: the centroids' levels, interleaved
    units: Array  # float32, cells
    lengths: Array  # float32, cells: squared lengths of the centroids, or under `dot` the radii of the cells


class Routed(NamedTuple):
    """What routing works out, with a row for each query of a group."""

    vectors: Array  # float64, dim: the query itself
    squares: Array  # float64: its squared length
    placed: Array  # float32, dim: the query in the model's space
    shorts: Array  # int16, dim: and scaled to length UNIT
    sums: Array  # int32, padded width: projected
    points: Array  # float32, width: and at its own scale again
    bytes: Array  # int8, width: and quantised
    facts: Array  # float32: see below
    scores: Array  # float32, cells: as in Queue
    minima: Array  # float32


# The columns of Routed.facts: the length of `placed`; the length that the projection drops; the step and the sum
# of `bytes`; and about the most that quantising has moved a score.
LENGTH, TAIL, STEP, SUM, BLUR = range(5)


class Queue(NamedTuple):
    """The cells not yet probed. A heap would order them all; this finds only as many as a search asks for."""

    scores: Array  # float32; infinite once taken
    minima: Array  # float32: the least of each 16 scores, itself padded with infinity


def longest(width: int) -> Any:
    """The length of a quantised query or centroid before rounding, with which their product fits 16 bits."""
    return f32(181 - 0.5 * np.sqrt(width))


_longest = inline(longest)


@allocating
def routing_space(router: Router, queries: int) -> Routed:
    size, dim, width = min(queries, TOGETHER), len(router.mean), 4 * router.codes.shape[1]
    return Routed(
        np.empty((size, dim)),
        np.empty(size),
        np.zeros((size, (dim + 15) & -16), f32),
        np.empty((size, (dim + 15) & -16), np.int16),
        np.empty((size, 32 * len(router.projection)), np.int32),
        np.empty((size, width), f32),
        np.empty((size, width), np.int8),
        np.empty((size, 5), f32),
        np.empty((size, len(router.units)), f32),
        np.full((size, (2 * len(router.codes) + 15) & -16), np.inf, f32),
    )


@inline
def place(mean: Array, gain: float, vector: Array, square: float, metric: int, placed: Array) -> Any:
    """Do what Space.queries does, and return the length of the result."""
    scale = 1.0 if metric == L2 else 1.0 / max(np.sqrt(square), 1e-300)
    shift, gain = (0.0, 1.0) if metric == DOT else (1.0, gain)
    for j in range(len(vector)):
        put(placed, j, min(max((at(vector, j) * scale - shift * at(mean, j)) * gain, -CLIP), CLIP))
    squares = splat(f32(0))
    for j in range(0, len(placed), 16):
        squares = squares + load(placed, j) * load(placed, j)
    return max(np.sqrt(total(squares)), f32(1e-18))


@outline
def _project(projection: Array, shorts: Array, count: int, sums: Array) -> None:
    dim, columns = shorts.shape[1], sums.shape[1]
    for column in range(0, columns, 32):
        for first in range(0, dim, PIECE):
            for i in range(count):
                place = i * columns + column
                low, high = (load(sums, place), load(sums, place + 16)) if first else (splat(0), splat(0))
                for eight in range(first, min(first + PIECE, dim), 8):
                    for j in range(eight, eight + 8, 2):
                        start, pair = column * dim + 32 * j, word_at(shorts, i * dim + j)
                        low = low + dot2(load(projection, start), pair)
                        high = high + dot2(load(projection, start + 32), pair)
                store(sums, place, low)
                store(sums, place + 16, high)


@outline
def _score(router: Router, weight: Any, count: int, routed: Routed) -> None:
    width, padded, minima = routed.bytes.shape[1], len(router.units), routed.minima
    for cell in range(0, padded, 32):
        for i in range(count):
            low = high = splat(0)
            for sixteen in range(0, width, 16):
                for j in range(sixteen, sixteen + 16, 4):
                    start, four = cell * (width >> 2) + 8 * j, word_at(routed.bytes, i * width + j)
                    low = dot4(low, load(router.codes, start), four)
                    high = dot4(high, load(router.codes, start + 16), four)
            middle, step = MIDDLE * int(at(routed.facts, 5 * i + SUM)), f32(2) * at(routed.facts, 5 * i + STEP)
            for first, sums in ((cell, low), (cell + 16, high)):
                dots = floats((widen(sums) - middle) << 16 >> 16)  # the sums wrap around, but the product fits
                scores = load(router.lengths, first) * weight - dots * step * load(router.units, first)
                store(routed.scores, i * padded + first, scores)
                put(minima, i * minima.shape[1] + (first >> 4), smallest(scores))


@outline
def route(router: Router, queries: Array, metric: int, weight: Any, routed: Routed) -> None:
    """Project the queries, and score each cell as weight × its length − 2 point·centroid."""
    facts, width, count = routed.facts, routed.points.shape[1], len(queries)
    for i in range(count):
        routed.squares[i] = square = read_query(queries, i, metric, routed.vectors[i])
        placed = routed.placed[i]
        facts[i, LENGTH] = length = place(router.mean, router.gain, routed.vectors[i], square, metric, placed)
        for j in range(0, len(placed), 16):
            store_levels(routed.shorts[i], j, rounded(load(placed, j) * (f32(UNIT) / length)))
    _project(router.projection, routed.shorts, count, routed.sums)
    for i in range(count):
        point = routed.points[i]
        for j in range(0, width, 16):
            store(point, j, floats(load(routed.sums[i], j)) * (facts[i, LENGTH] / f32(UNIT**2)))
        step, facts[i, SUM], kept = quantise(point, point, 0, f32(0), PEAK, _longest(width), routed.bytes[i])
        facts[i, TAIL] = np.sqrt(max(facts[i, LENGTH] ** 2 - kept, 0))
        facts[i, STEP], facts[i, BLUR] = step, 2.2 * step * np.sqrt(kept)
    _score(router, weight, count, routed)
    for i in range(count):
        for cell in range(router.cells, len(router.units)):
            routed.scores[i, cell] = np.inf
        for block in range(router.cells >> 4, len(router.units) >> 4):
            routed.minima[i, block] = smallest(load(routed.scores[i], 16 * block))


@inline
def take_cell(queue: Queue) -> tuple[int, Any]:
    """Remove the cell of least score, and return both. Once all are taken, the score is infinite."""
    least = load(queue.minima, 0)
    for start in range(16, len(queue.minima), 16):
        least = minimum(least, load(queue.minima, start))
    score, block = smallest(least), 0
    for start in range(len(queue.minima) - 16, -1, -16):
        mask = at_most(load(queue.minima, start), score)
        block = start + lowest_bit(mask) if mask else block
    cell = 16 * block + lowest_bit(at_most(load(queue.scores, 16 * block), score))
    queue.scores[cell] = np.inf
    queue.minima[block] = smallest(load(queue.scores, 16 * block))
    return cell, score
