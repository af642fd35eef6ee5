"""Exact search for a batch of dense queries: BLAS multiplies them with a chunk of items, and that is the screen.

Vectors are first placed: scaled to unit length under cosine, and except under dot, moved by the queries' centre, so
that no offset cancels in |x − q|² = |x|² + |q|² − 2 x·q. Then an item may be a hit only if
    its half − x·q ≤ the query's bound,
where both sides allow for all rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from lshknn.engines.embedded.kernels.compiler import Box, Kernel, inline
from lshknn.engines.embedded.kernels.exact import consider, rounding
from lshknn.engines.embedded.kernels.rerank import (
    COSINE,
    DOT,
    L2,
    Array,
    Best,
    Items,
    Query,
    is_live,
    products,
    read_query,
    row_count,
    skip_of,
)
from lshknn.engines.embedded.kernels.results import unfilled
from lshknn.engines.embedded.kernels.simd import at, at_most, load, minimum


class Placed(NamedTuple):
    points: Array  # float32, n × dim
    squares: Array  # float64, n: of those
    rows: Array  # int64, n: that they are of


class Batch(NamedTuple):
    queries: Array  # float64, n × dim: as given
    squares: Array  # float64, n
    placed_squares: Array  # float64, n
    skips: Array
    distances: Array  # float64, n × k: the best so far
    rows: Array  # int32, n × k
    ceiling: float


@inline
def _place(vectors: Array, row: int, metric: int, centre: Array, placed: Placed, i: int) -> None:
    scale = 1.0 / np.sqrt(products(vectors, row, centre, row)[1]) if metric == COSINE else 1.0
    point, vector = placed.points[i], vectors[row]
    for j in range(len(centre)):
        point[j] = vector[j] * scale - centre[j]
    placed.squares[i], placed.rows[i] = products(placed.points, i, centre, i)[1], row


@Kernel
def place_queries(
    queries: Array, metric: int, k: int, skips: Array, ceiling: float
) -> tuple[Box, Array, Array, Array, Array]:
    """Return their Batch; the placed points; their centre; and the distances and rows that `sieve` will fill."""
    count, dim = queries.shape
    wide, squares, centre = np.empty((count, dim)), np.empty(count), np.zeros(dim)
    placed = Placed(np.empty((count, dim), np.float32), np.empty(count), np.empty(count, np.int64))
    for i in range(count):
        squares[i] = read_query(queries, i, metric, wide[i])
        weight = 0.0 if metric == DOT else 1.0 / count / (np.sqrt(squares[i]) if metric == COSINE else 1.0)
        for j in range(dim):
            centre[j] += wide[i, j] * weight
    for i in range(count):
        _place(queries, i, metric, centre, placed, i)
    distances, rows = unfilled(count, k)
    batch = Batch(wide, squares, placed.squares, skips, distances, rows, ceiling)
    return Box(batch), placed.points, centre, distances, rows


@Kernel
def place_items(items: Items, row: int, centre: Array, size: int) -> Placed:
    """The next live ones from `row` on: `size` of them, or all that are left."""
    placed = Placed(np.empty((size, len(centre)), np.float32), np.empty(size), np.empty(size, np.int64))
    count = 0
    while row < row_count(items) and count < size:
        if is_live(items, row):
            _place(items.vectors, row, items.metric, centre, placed, count)
            count += 1
        row += 1
    return Placed(placed.points[:count], placed.squares[:count], placed.rows[:count])


@inline
def _bound(worst: float, square: float, longest: float, metric: int, error: float) -> Any:
    """For a placed query of this square, and placed items of up to the `longest` square."""
    if metric == DOT:
        return np.float32(worst + error * np.sqrt(square * longest) + 1e-36)
    reach = worst * worst if metric == L2 else 2 * worst + 1e-12
    return np.float32((reach * (1 + error) - square * (1 - error)) / 2 + 1e-36)


@Kernel
def sieve(items: Items, box: Box, chunk: Placed, dots: Array) -> None:
    """Improve the batch's best. `dots` is queries × chunk."""
    batch = box.contents
    size, metric, error = len(chunk.rows), items.metric, 2 * rounding(batch.queries.shape[1])
    halves, longest = (chunk.squares * ((1 - error) / 2 * (metric != DOT))).astype(np.float32), chunk.squares.max()
    for i in range(len(dots)):
        query, best = (
            Query(batch.queries[i], batch.squares[i], skip_of(batch.skips, i)),
            Best(batch.distances[i], batch.rows[i]),
        )
        square, start = batch.placed_squares[i], i * size
        bound = _bound(min(best.distances[-1], batch.ceiling), square, longest, metric, error)
        for j in range(0, size, 64):
            if j + 64 <= size:
                least = minimum(
                    load(halves, j) - load(dots, start + j), load(halves, j + 16) - load(dots, start + j + 16)
                )
                least = minimum(least, load(halves, j + 32) - load(dots, start + j + 32))
                if not at_most(minimum(least, load(halves, j + 48) - load(dots, start + j + 48)), bound):
                    continue
            for column in range(j, min(j + 64, size)):
                if at(halves, column) - at(dots, start + column) <= bound:
                    bound = _bound(
                        consider(items, chunk.rows[column], query, best, batch.ceiling), square, longest, metric, error
                    )
