"""k-means for groups that people will look at, and so with more care than the cells of a hash function get.

It works in float64: in float32, |p|² − 2 p·c + |c|² is all rounding within a group that lies far from the others.
"""

import math

import numpy as np

from lshknn.hashing.base import Indices, chunks, squares
from lshknn.hashing.kmeans import kmeans
from lshknn.ranking.measures import Doubles

MOST_ROUNDS = 100
SETTLED = 0.002  # the share of the points that may still change groups in the last round
ROUNDING = 1e-14  # of a squared length: points that near are the same to float32


def centroids_of(points: Doubles, count: int) -> Doubles:
    """At most `count`, for shuffled points: the best of a few starts, each refined until it settles."""
    rng = np.random.default_rng(0)
    # Spreading out takes a pass for each centroid, so of many, most come from the rough k-means.
    first = points[:1] if count <= 256 else kmeans(points.astype(np.float32), count)
    starts = (_spread_out(points, first.astype(np.float64), count, rng) for _ in range(3 if count <= 64 else 1))
    return min((_settled(points, start) for start in starts), key=lambda found: assigned(points, found)[1].sum())


def assigned(points: Doubles, centroids: Doubles) -> tuple[Indices, Doubles]:
    """The nearest centroid of each point, and its squared distance from that."""
    cells = _nearest(points, centroids)
    return cells, np.concatenate([squares(points[part] - centroids[cells[part]]) for part in chunks(*points.shape)])


def members(cells: Indices) -> list[Indices]:
    """The positions of the points in each cell that has any."""
    return [rows for rows in np.split(np.argsort(cells), np.cumsum(np.bincount(cells))) if len(rows)]


def _nearest(points: Doubles, centroids: Doubles) -> Indices:
    halves, parts = squares(centroids) / 2, chunks(len(points), len(centroids))
    return np.concatenate([(halves - points[part] @ centroids.T).argmin(axis=1) for part in parts])


def _settled(points: Doubles, centroids: Doubles) -> Doubles:
    cells = np.full(len(points), -1)
    for _ in range(MOST_ROUNDS):
        before, cells = cells, _nearest(points, centroids)
        centroids = np.array([points[rows].mean(axis=0) for rows in members(cells)])
        if (cells != before).mean() <= SETTLED:
            break
    return centroids


def _spread_out(points: Doubles, first: Doubles, count: int, rng: np.random.Generator) -> Doubles:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): add, of a few far points, the one that helps most."""
    lengths, chosen, errors = squares(points), list(first), assigned(points, first)[1]
    while len(chosen) < count and (errors > ROUNDING * lengths).any():
        rivals = rng.choice(len(points), 2 + int(math.log(count)), p=errors / errors.sum())
        tried = np.clip(lengths[:, None] - 2 * (points @ points[rivals].T) + lengths[rivals], 0, errors[:, None])
        winner = int(tried.sum(axis=0).argmin())
        chosen.append(points[rivals[winner]])
        errors = tried[:, winner]
    return np.array(chosen)
