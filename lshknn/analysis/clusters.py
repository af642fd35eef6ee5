"""k-means groups: learnt from a sample, after which every item joins the nearest."""

import heapq
from typing import NamedTuple, Self

import numpy as np

from lshknn.analysis.sampling import draw
from lshknn.engines.protocol import Table
from lshknn.errors import InvalidInput
from lshknn.filters.conditions import Condition
from lshknn.forms import Form
from lshknn.hashing import kmeans
from lshknn.hashing.base import Indices, chunks, squares
from lshknn.hashing.space import Space
from lshknn.values import Cluster
from lshknn.vectors import Floats, Vectors

SAMPLE, SAMPLE_FLOATS = 30_000, 1 << 25


class Means(NamedTuple):
    form: Form
    space: Space
    centroids: Floats

    @classmethod
    def fit(cls, form: Form, sample: Vectors, count: int) -> Self:
        if count > len(sample):
            raise InvalidInput(f"{count:,} clusters need as many items, and there are {len(sample):,}")
        points = form.points(sample[: max(4 * count, SAMPLE_FLOATS // form.points(sample[:1]).size)])
        space = Space.fit(points, "l2")
        return cls(form, space, kmeans.converged(space.items(points, "l2"), count))

    def assign(self, vectors: Vectors) -> tuple[Indices, Floats]:
        """The centroid of each, and its squared distance from that."""
        cells, errors = [], []
        for part in chunks(len(vectors), self.centroids.shape[1]):
            points = self.space.items(self.form.points(vectors[part]), "l2")
            cells.append(kmeans.nearest(points, self.centroids))
            errors.append(squares(points - self.centroids[cells[-1]]))
        return np.concatenate(cells), np.concatenate(errors)


def by_size(cells: Indices) -> Indices:
    """Numbered anew from 0, the largest first."""
    return np.argsort(-np.bincount(cells), kind="stable").argsort()[cells]


def cluster(
    table: Table, where: Condition | None, count: int, typical: int
) -> tuple[list[Cluster], list[str], Indices]:
    """The clusters; and all ids, with the number of each one's."""
    means = Means.fit(table.settings.form, draw(table, where, max(SAMPLE, 32 * count)).vectors, count)
    ids, parts = list[str](), [(np.empty(0, np.intp), np.empty(0, np.float32))]
    for page, vectors in table.vectors(where):
        ids += page
        parts.append(means.assign(vectors))
    cells, errors = map(np.concatenate, zip(*parts, strict=True))
    numbers = by_size(cells)
    members = np.split(np.argsort(numbers), np.cumsum(np.bincount(numbers)))[:-1]
    nearest = (
        heapq.nsmallest(typical, zip(errors[rows].tolist(), map(ids.__getitem__, rows.tolist()), strict=True))
        for rows in members
    )
    clusters = [Cluster(n, len(members[n]), [id for _, id in pairs]) for n, pairs in enumerate(nearest)]
    return clusters, ids, numbers
