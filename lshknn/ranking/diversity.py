"""Maximal marginal relevance (Carbonell and Goldstein, 1998), with minus the distance as the similarity."""

import numpy as np

from lshknn.ranking.measures import distances_among
from lshknn.ranking.scores import relevance
from lshknn.values import Hit
from lshknn.vectors import Metric


def diversified(hits: list[Hit], count: int, diversity: float, metric: Metric) -> list[Hit]:
    """The best hit, then each time the one with the greatest
    diversity × its distance from the nearest one picked − (1 − diversity) × its distance from the query.
    """
    distances, distances_from = (
        np.array([hit.distance for hit in hits]),
        distances_among([h.vector for h in hits], metric),
    )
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
