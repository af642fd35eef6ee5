"""Distances among a few vectors, as users get those."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lshknn.hashing.base import squares
from lshknn.hashing.space import directions
from lshknn.vectors import DENSE_METRICS, Metric

Doubles = NDArray[np.float64]


def distances_among(vectors: list[Any], metric: Metric) -> Callable[[int], Doubles]:
    """What gives the distances of all the vectors from one of them."""
    if metric not in DENSE_METRICS:
        sizes, positions = np.array(list(map(len, vectors))), np.concatenate(vectors)
        owners = np.repeat(np.arange(len(vectors)), sizes)

        def between_sets(i: int) -> Doubles:
            shared = np.bincount(owners, np.isin(positions, vectors[i]), len(vectors))
            either = sizes + sizes[i] - shared
            return np.asarray((either - shared) / (1 if metric == "hamming" else either))

        return between_sets
    points = directions(np.array(vectors)) if metric == "cosine" else np.array(vectors, np.float64)
    if metric == "l2":
        points -= points[0].copy()  # so that no offset cancels in the products
    lengths = squares(points)

    def between_points(i: int) -> Doubles:
        products = points @ points[i]
        if metric == "l2":
            return np.asarray(np.sqrt(np.maximum(lengths - 2 * products + lengths[i], 0)))
        return np.asarray((metric == "cosine") - products)

    return between_points
