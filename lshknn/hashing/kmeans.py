"""k-means, and the choice of one or two cells for a point."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lshknn.hashing.base import Indices, chunks, squares
from lshknn.progress import reporting
from lshknn.vectors import Floats

RIVALS = 4  # how many next-nearest cells compete to be a point's second


def _distances(points: Floats, centroids: Floats) -> Iterator[tuple[slice, Floats]]:
    """Yield |c|² − 2 p·c, the squared distance less |p|², a chunk of points at a time."""
    weights = np.vstack([-2 * centroids.T, squares(centroids)])
    for part in chunks(len(points), len(centroids), 1 << 21):
        yield part, np.pad(points[part], ((0, 0), (0, 1)), constant_values=1) @ weights


def nearest(points: Floats, centroids: Floats) -> Indices:
    return np.concatenate([distances.argmin(axis=1) for _, distances in _distances(points, centroids)])


class Homes(NamedTuple):
    first: Indices
    second: Indices
    loss: Floats  # how much worse the second cell is than the first, as a ratio: near 1 on a border


def two_nearest(points: Floats, centroids: Floats) -> Homes:
    """The second cell is near, and its residual is at right angles to the first (SOAR: Sun et al., 2023).

    The queries that miss the first cell lie along its residual, so they are unlikely to miss the second too.
    """
    homes = Homes(np.empty(len(points), np.intp), np.empty(len(points), np.intp), np.empty(len(points), np.float32))
    for part, distances in _distances(points, centroids):
        rows = np.arange(len(distances))
        cells = np.empty((len(rows), min(1 + RIVALS, len(centroids))), np.intp)
        for rank in range(cells.shape[1]):
            cells[:, rank] = distances.argmin(axis=1)
            distances[rows, cells[:, rank]] = np.inf
        residuals = points[part, None] - centroids[cells]
        norms = np.maximum(squares(residuals), 1e-30)
        along = np.einsum("ijk,ik->ij", residuals, residuals[:, 0] / np.sqrt(norms[:, :1]))
        with np.errstate(over="ignore"):
            losses = (norms + along**2) / norms[:, :1]
        losses[:, 0] = np.inf
        best = losses.argmin(axis=1)
        homes.first[part], homes.second[part], homes.loss[part] = cells[:, 0], cells[rows, best], losses[rows, best]
    return homes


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
    return _refine(points, centroids, reporting("learning", range(5)))


def exactly(points: Floats, count: int, rounds: int = 6) -> Floats:
    """Just `count` centroids, for at least as many shuffled points. An empty cell is moved to a point that fits ill."""
    centroids = kmeans(points, count)
    for _ in range(rounds):
        cells = nearest(points, centroids)
        errors, centroids = squares(points - centroids[cells]), means(points, cells)
        worst = np.argsort(-errors[: 16 * count], kind="stable")[: count - len(centroids)]
        centroids = np.vstack([centroids, points[worst]])
    return centroids


def converged(points: Floats, count: int) -> Floats:
    """At most `count` centroids that people will look at: the best of a few starts, each refined until it settles."""
    rng, best = np.random.default_rng(0), (math.inf, points[:1])
    for _ in range(3 if count <= 64 else 1):
        centroids, loss = _spread_out(points, count, rng) if count <= 256 else kmeans(points, count), math.inf
        for _ in range(100):
            cells = nearest(points, centroids)
            centroids = means(points, cells)
            # Σ|p − c|² but for Σ|p|², which is the same in every round.
            before, loss = loss, -float(np.unique(cells, return_counts=True)[1] @ squares(centroids.astype(np.float64)))
            if before - loss <= 1e-5 * abs(loss):
                break
        best = min(best, (loss, centroids), key=lambda start: start[0])
    return best[1]


def _spread_out(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): of a few far points, each time the one that helps most."""
    lengths, chosen = squares(points), [0]
    errors = squares(points - points[0]).astype(np.float64)
    while len(chosen) < count and errors.any():
        rivals = rng.choice(len(points), 2 + int(math.log(count)), p=errors / errors.sum())
        tried = np.clip(lengths[:, None] - 2 * (points @ points[rivals].T) + lengths[rivals], 0, errors[:, None])
        winner = int(tried.sum(axis=0).argmin())
        chosen, errors = [*chosen, rivals[winner]], tried[:, winner]
    return points[chosen]
