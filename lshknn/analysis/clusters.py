"""k-means groups: learnt from a sample, after which every item joins the nearest."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from lshknn.analysis.centroids import assigned, centroids_of, members
from lshknn.analysis.sampling import draw
from lshknn.engines.protocol import Table
from lshknn.errors import InvalidInput
from lshknn.filters.conditions import Condition
from lshknn.forms import Form
from lshknn.hashing.base import Indices, chunks
from lshknn.hashing.space import Space
from lshknn.ranking.measures import Doubles
from lshknn.values import Cluster
from lshknn.vectors import Vectors

SAMPLE, SAMPLE_FLOATS = 30_000, 1 << 25


class Means(NamedTuple):
    form: Form
    space: Space
    centroids: Doubles

    @classmethod
    def fit(cls, form: Form, sample: Vectors, count: int) -> Self:
        if count > len(sample):
            raise InvalidInput(f"{count:,} clusters need as many items, and there are {len(sample):,}")
        points = form.points(sample[: max(4 * count, SAMPLE_FLOATS // form.points(sample[:1]).size)])
        space = Space.fit(points, "l2")
        return cls(form, space, centroids_of(space.items(points, "l2").astype(np.float64), count))

    def assign(self, pages: Iterable[tuple[list[str], Vectors]]) -> tuple[list[str], Indices, Doubles]:
        """All ids; the number of each one's group, from 0 for the largest; and its squared distance from the mean."""
        ids, parts = list[str](), [(np.empty(0, np.intp), np.empty(0))]
        for page, vectors in pages:
            ids += page
            for part in chunks(len(vectors), self.centroids.shape[1]):
                points = self.space.items(self.form.points(vectors[part]), "l2")
                parts.append(assigned(points.astype(np.float64), self.centroids))
        cells, errors = map(np.concatenate, zip(*parts, strict=True))
        return ids, np.argsort(-np.bincount(cells), kind="stable").argsort()[cells], errors


def cluster(
    table: Table, where: Condition | None, count: int, typical: int
) -> tuple[list[Cluster], list[str], Indices]:
    """The clusters; and all ids, with the number of each one's."""
    drawn = draw(table, where, max(SAMPLE, 32 * count))
    pages = [(drawn.ids, drawn.vectors)] if len(drawn.ids) == drawn.total else table.vectors(where)
    ids, numbers, errors = Means.fit(table.settings.form, drawn.vectors, count).assign(pages)
    clusters = []
    for number, rows in enumerate(members(numbers)):
        nearest = heapq.nsmallest(typical, zip(errors[rows].tolist(), map(ids.__getitem__, rows.tolist()), strict=True))
        clusters.append(Cluster(number, len(rows), [id for _, id in nearest]))
    return clusters, ids, numbers
