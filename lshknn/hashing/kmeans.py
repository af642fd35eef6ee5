"""k-means, and the choice of one or two cells for a point."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from lshknn.hashing.base import Indices, chunks, squares
from lshknn.progress import reporting
from lshknn.threads import Result, on_all_cores
from lshknn.vectors import Floats

RIVALS = 4  # how many next-nearest cells compete to be a point's second


def _by_chunk(points: Floats, centroids: Floats, work: Callable[[Floats, Floats], Result]) -> list[Result]:
    """Work on some points at a time, and their |c|² − 2 p·c: the squared distance less |p|²."""
    weights = np.vstack([-2 * centroids.T, squares(centroids)])

    def measure(part: slice) -> Result:
        return work(points[part], np.pad(points[part], ((0, 0), (0, 1)), constant_values=1) @ weights)

    return on_all_cores(measure, chunks(len(points), min(len(centroids), 4096), 1 << 20))


def nearest(points: Floats, centroids: Floats) -> Indices:
    return np.concatenate(_by_chunk(points, centroids, lambda _, distances: distances.argmin(axis=1)))


class Homes(NamedTuple):
    first: Indices
    second: Indices
    loss: Floats  # how much worse the second cell is than the first, as a ratio: near 1 on a border


def two_nearest(points: Floats, centroids: Floats) -> Homes:
    """The second cell is near, and its residual is at right angles to the first (SOAR: Sun et al., 2023).

    The queries that miss the first cell lie along its residual, so they are unlikely to miss the second too.
    """

    def choose(some: Floats, distances: Floats) -> Homes:
        rows = np.arange(len(distances))
        cells = np.empty((len(rows), min(1 + RIVALS, len(centroids))), np.intp)
        for rank in range(cells.shape[1]):
            cells[:, rank] = distances.argmin(axis=1)
            distances[rows, cells[:, rank]] = np.inf
        residuals = centroids[cells]
        residuals -= some[:, None]
        norms = np.maximum(squares(residuals), 1e-30)
        along = np.einsum("ijk,ik->ij", residuals, residuals[:, 0] / np.sqrt(norms[:, :1]))
        with np.errstate(over="ignore"):
            losses = (norms + along**2) / norms[:, :1]
        losses[:, 0] = np.inf
        best = losses.argmin(axis=1)
        return Homes(cells[:, 0], cells[rows, best], losses[rows, best])

    return Homes(*map(np.concatenate, zip(*_by_chunk(points, centroids, choose), strict=True)))


def means(points: Floats, cells: Indices) -> Floats:
    """The mean of each cell that has points, in cell order."""
    sizes = np.bincount(cells)
    if points.shape[1] <= 32:  # few columns and many cells: go by column
        sums = np.column_stack([np.bincount(cells, column) for column in points.T])
        return (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)
    ends = np.cumsum(sizes[sizes > 0])
    return np.array([points[members].mean(axis=0) for members in np.split(np.argsort(cells), ends[:-1])])


def _refine(points: Floats, centroids: Floats, rounds: Iterable[int]) -> Floats:
    for _ in rounds:
        centroids = means(points, nearest(points, centroids))
    return centroids


def kmeans(points: Floats, count: int) -> Floats:
    """At most `count` centroids for shuffled points.

    Coarse groups are split in proportion to their sizes first. That is far cheaper than the rounds over all
    centroids which it saves, and it leaves cells of more even size.
    """
    groups = nearest(points, _refine(points[: 16 * count], points[: math.isqrt(count)], range(8)))
    quotas = np.diff(np.cumsum(np.bincount(groups)) * count // len(points), prepend=0)
    parts = ((points[groups == group], quota) for group, quota in enumerate(quotas) if quota)
    centroids = np.concatenate([_refine(part, part[:quota], range(6)) for part, quota in parts])
    return _refine(points, centroids, reporting("learning", range(3)))


def exactly(points: Floats, count: int, rounds: int = 6) -> Floats:
    """Just `count` centroids, for at least as many shuffled points. An empty cell is moved to a point that fits ill."""
    centroids = kmeans(points, count)
    for _ in range(rounds):
        cells = nearest(points, centroids)
        errors, centroids = squares(points - centroids[cells]), means(points, cells)
        worst = np.argsort(-errors[: 16 * count], kind="stable")[: count - len(centroids)]
        centroids = np.vstack([centroids, points[worst]])
    return centroids
