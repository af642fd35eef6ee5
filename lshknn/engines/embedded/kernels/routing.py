"""From queries to their cells, nearest first.

A few queries are routed together, so that each piece of the matrices is used by all while it is in the L1 cache.
"""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import allocating, inline, outline
from lshknn.engines.embedded.kernels.dots import PEAK, dots7, quantise
from lshknn.engines.embedded.kernels.rerank import DOT, L2, Array, read_query
from lshknn.engines.embedded.kernels.simd import (
    at,
    at_most,
    dot2,
    f32,
    floats,
    load,
    lowest_bit,
    minimum,
    prefetch,
    rounded,
    smallest,
    splat,
    store,
    store_levels,
    total,
    word_at,
)
from lshknn.hashing.space import CLIP

UNIT = 32_000  # the length of an axis, and of a query, as 16-bit integers: their product fits 32 bits
CENTROID_PEAK = 63  # a centroid is its unit × (levels − 64), with levels in 1 .. 127
TOGETHER = 16


class Router(NamedTuple):
    """A `Cells` model, laid out for the kernels. Dimensions and cells are padded to a multiple of 16."""

    mean: Array  # float32, dim
    gain: float
    cells: int  # unpadded
    projection: Array  # int16, width/16 × dim/2 × 16 × 2: UNIT × the weights, two consecutive rows to a word
    codes: Array  # uint32, cells/16 × width/4 × 16: the centroids' levels, interleaved
    units: Array  # float32, cells
    lengths: Array  # float32, cells: squared lengths of the centroids, or under `dot` the radii of the cells


class Routed(NamedTuple):
    """What routing works out, with a row for each query of a group."""

    vectors: Array  # float64, dim: the query itself
    squares: Array  # float64: its squared length
    placed: Array  # float32, dim: the query in the model's space
    shorts: Array  # int16, dim: and scaled to length UNIT
    points: Array  # float32, width: projected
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


@allocating
def routing_space(router: Router, queries: int) -> Routed:
    size, dim, width = min(queries, TOGETHER), len(router.mean), 16 * len(router.projection)
    return Routed(
        np.empty((size, dim)),
        np.empty(size),
        np.zeros((size, (dim + 15) & -16), f32),
        np.empty((size, (dim + 15) & -16), np.int16),
        np.empty((size, width), f32),
        np.empty((size, width), np.int8),
        np.empty((size, 5), f32),
        np.empty((size, len(router.units)), f32),
        np.full((size, (len(router.codes) + 15) & -16), np.inf, f32),
    )


@inline
def place(mean: Array, gain: float, vector: Array, square: float, metric: int, placed: Array) -> Any:
    """Do what Space.queries does, and return the length of the result."""
    scale = 1.0 if metric == L2 else 1.0 / max(np.sqrt(square), 1e-300)
    shift, gain = (0.0, 1.0) if metric == DOT else (1.0, gain)
    for j in range(len(vector)):
        placed[j] = min(max((vector[j] * scale - shift * mean[j]) * gain, -CLIP), CLIP)
    squares = splat(f32(0))
    for j in range(0, len(placed), 16):
        squares = squares + load(placed, j) * load(placed, j)
    return max(np.sqrt(total(squares)), f32(1e-18))


@inline
def _project(router: Router, routed: Routed, count: int) -> None:
    dim, width = routed.shorts.shape[1], routed.points.shape[1]
    for column in range(0, width, 16):
        for i in range(count):
            even = odd = splat(0)
            for j in range(0, dim, 4):
                start = column * dim + 16 * j
                prefetch(router.projection, start + 512)  # a lone query finds the matrix in the L3 cache at best
                prefetch(router.projection, start + 544)
                even = even + dot2(load(router.projection, start), word_at(routed.shorts, i * dim + j))
                odd = odd + dot2(load(router.projection, start + 32), word_at(routed.shorts, i * dim + j + 2))
            store(routed.points, i * width + column, floats(even + odd) * (routed.facts[i, LENGTH] / f32(UNIT**2)))


@outline
def route(router: Router, queries: Array, metric: int, weight: Any, routed: Routed) -> None:
    """Project the queries, and score each cell as weight × its length − 2 point·centroid."""
    facts, width, padded = routed.facts, routed.points.shape[1], len(router.units)
    for i in range(len(queries)):
        routed.squares[i] = square = read_query(queries, i, metric, routed.vectors[i])
        placed = routed.placed[i]
        facts[i, LENGTH] = length = place(router.mean, router.gain, routed.vectors[i], square, metric, placed)
        for j in range(0, len(placed), 16):
            store_levels(routed.shorts[i], j, rounded(load(placed, j) * (f32(UNIT) / length)))
    _project(router, routed, len(queries))
    for i in range(len(queries)):
        levels = quantise(routed.points[i], routed.points[i], 0, f32(0), PEAK, routed.bytes[i])
        facts[i, TAIL] = np.sqrt(max(facts[i, LENGTH] ** 2 - levels.square, 0))
        facts[i, STEP], facts[i, SUM], facts[i, BLUR] = levels.step, levels.sum, 0.07 * levels.square / np.sqrt(width)
    for block in range(len(router.codes)):
        lengths, units = load(router.lengths, 16 * block) * weight, load(router.units, 16 * block) * 2
        for i in range(len(queries)):
            dots = floats(dots7(router.codes, block * width * 4, width >> 2, routed.bytes[i]))
            dots = (dots - f32(CENTROID_PEAK + 1) * at(facts, 5 * i + SUM)) * at(facts, 5 * i + STEP)
            store(routed.scores, i * padded + 16 * block, lengths - dots * units)
    for i in range(len(queries)):
        for cell in range(router.cells, padded):
            routed.scores[i, cell] = np.inf
        for block in range(len(router.codes)):
            routed.minima[i, block] = smallest(load(routed.scores, i * padded + 16 * block))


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
