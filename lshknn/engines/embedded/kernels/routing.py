"""From a query to its cells, nearest first."""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import inline, outline
from lshknn.engines.embedded.kernels.dots import dots7, quantise
from lshknn.engines.embedded.kernels.rerank import DOT, L2, Array, Query
from lshknn.engines.embedded.kernels.simd import (
    at,
    at_most,
    floats,
    load,
    lower,
    lowest_bit,
    minimum,
    smallest,
    splat,
    store,
    total,
    upper,
)
from lshknn.hashing.space import CLIP

CENTROID_PEAK = 63  # a centroid is its unit × (levels − 64), with levels in 1 .. 127


class Router(NamedTuple):
    """A `Cells` model, laid out for the kernels. `padded` is the number of cells rounded up to 16."""

    mean: Array  # float32, dim
    gain: float
    projection: Array  # uint32, width/16 × ⌈dim/4⌉ × 2 × 16: a word holds two consecutive rows, as bfloat16
    centroids: Array  # float32, cells × width
    codes: Array  # uint32, padded/16 × width/4 × 16: the centroids' levels, interleaved
    units: Array  # float32, padded
    lengths: Array  # float32, padded: squared lengths of the centroids, or under `dot` the radii of the cells


class Queue(NamedTuple):
    """The cells not yet probed. A heap would order them all; this finds only as many as a search asks for."""

    scores: Array  # float32, padded; infinite once taken
    minima: Array  # float32: the least of each 16 scores, itself padded with infinity


@outline
def project(router: Router, query: Query, metric: int, placed: Array, point: Array) -> Any:
    """Write the projected query to `point`, by way of Space.queries in `placed`. Return the length that is dropped."""
    scale = 1.0 if metric == L2 else 1.0 / max(np.sqrt(query.square), 1e-300)
    shift, gain = (0.0, 1.0) if metric == DOT else (1.0, router.gain)
    for j in range(len(query.vector)):
        placed[j] = min(max((query.vector[j] * scale - shift * router.mean[j]) * gain, -CLIP), CLIP)
    quads, squares = router.projection.shape[1], splat(np.float32(0))
    for column in range(len(point) >> 4):
        a = b = c = d = splat(np.float32(0))
        for quad in range(quads):
            start = (column * quads + quad) * 32
            first, second = load(router.projection, start), load(router.projection, start + 16)
            a, b = a + lower(first) * at(placed, 4 * quad), b + upper(first) * at(placed, 4 * quad + 1)
            c, d = c + lower(second) * at(placed, 4 * quad + 2), d + upper(second) * at(placed, 4 * quad + 3)
        values = (a + b) + (c + d)
        store(point, 16 * column, values)
        squares = squares - values * values
    for j in range(0, len(placed), 16):
        squares = squares + load(placed, j) * load(placed, j)
    return np.sqrt(max(total(squares), np.float32(0))) if len(point) < len(query.vector) else np.float32(0)


@outline
def score_cells(router: Router, point: Array, weight: np.float32, words: Array, queue: Queue) -> Any:
    """Score each cell as weight × its length − 2 point·centroid. Return about the most that rounding moves a score."""
    levels = quantise(point, point, 0, np.float32(0), words)
    lines, cells, blocks = len(words), len(router.centroids), len(router.codes)
    for block in range(blocks):
        dots = floats(dots7(router.codes, block * lines * 16, lines, words)) - (CENTROID_PEAK + 1) * levels.sum
        scores = load(router.lengths, 16 * block) * weight - dots * load(router.units, 16 * block) * (2 * levels.step)
        store(queue.scores, 16 * block, scores)
    for cell in range(cells, 16 * blocks):
        queue.scores[cell] = np.inf
    for block in range(blocks):
        queue.minima[block] = smallest(load(queue.scores, 16 * block))
    return np.float32(0.07) * levels.square / np.sqrt(np.float32(len(point)))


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
