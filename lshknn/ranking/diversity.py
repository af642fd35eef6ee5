"""Maximal marginal relevance (Carbonell and Goldstein, 1998), with minus the distance as the similarity."""

import numpy as np

from lshknn.hashing.base import squares
from lshknn.hashing.space import directions
from lshknn.ranking.scores import Doubles, relevance
from lshknn.values import Hit
from lshknn.vectors import Metric


def diversified(hits: list[Hit], count: int, diversity: float, metric: Metric) -> list[Hit]:
    """The best hit, then each time the one with the greatest
    diversity × its distance from the nearest one picked − (1 − diversity) × its distance from the query.
    """
    matrix = np.array([hit.vector for hit in hits])
    points = directions(matrix) if metric == "cosine" else matrix.astype(np.float64)
    if metric == "l2":
        points -= points[0].copy()  # so that no offset cancels in the products
    lengths, distances = squares(points), np.array([hit.distance for hit in hits])

    def distances_from(i: int) -> Doubles:
        products = points @ points[i]
        if metric == "l2":
            return np.asarray(np.sqrt(np.maximum(lengths - 2 * products + lengths[i], 0)))
        return np.asarray((metric == "cosine") - products)

    # Hits that have a score count as the nearer the higher it is, within the range of the real distances.
    merits = (1 - diversity) * (relevance(hits) * np.ptp(distances) - distances.max())
    picked, best = [], 0
    gaps = np.full(len(hits), distances_from(0).max())
    for _ in range(min(count, len(hits))):
        hits[best].score = float(merits[best] + diversity * gaps[best])
        picked.append(hits[best])
        merits[best], gaps = -np.inf, np.minimum(gaps, distances_from(best))
        best = int((merits + diversity * gaps).argmax())
    return picked
