"""The space that hash functions work in: centred and of unit scale, whatever the offset and scale of the data."""

import math
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lshknn.hashing.base import Array, Document, chunks, squares
from lshknn.vectors import Floats, Metric

CLIP = 1e12  # coordinates of wild outliers stop here, so that no sum of squares overflows float32


def directions(vectors: Floats) -> NDArray[np.float64]:
    wide = vectors.astype(np.float64)
    return np.asarray(wide / np.maximum(np.sqrt(squares(wide)), 1e-300)[:, None])


def _points(vectors: Floats, metric: Metric) -> NDArray[np.float64]:
    return directions(vectors) if metric == "cosine" else vectors.astype(np.float64)


class Space(Document):
    """An item x lies at (x − mean) × gain. Under `cosine`, x is first scaled to unit length."""

    mean: Array
    gain: float = Field(gt=0, le=1e60)

    @classmethod
    def fit(cls, sample: Floats, metric: Metric) -> Self:
        points = _points(sample[:8192], metric)
        # Medians, so that a few outliers cannot crush the rest to zero.
        mean = np.median(points, axis=0).astype(np.float32)
        lengths = np.sqrt(squares(points - mean))
        typical = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
        return cls(mean=mean, gain=min(1 / float(typical), 1e60))

    def items(self, vectors: Floats, metric: Metric) -> Floats:
        placed = np.empty(vectors.shape, np.float32)
        for part in chunks(len(vectors), len(self.mean), 1 << 16):
            points = _points(vectors[part], metric)
            points -= self.mean
            points *= self.gain
            points.clip(-CLIP, CLIP, out=placed[part])
        return placed

    def queries(self, vectors: Floats, metric: Metric) -> Floats:
        """Under `dot` only a query's direction matters, and moving all items alike changes no ranking."""
        return directions(vectors).astype(np.float32) if metric == "dot" else self.items(vectors, metric)

    def score(self, distance: float, query: Floats, metric: Metric) -> float:
        """What a sketch estimates for an item at this distance: a square, or minus twice a product, in this space."""
        if metric == "dot":
            wide = query.astype(np.float64)
            return 2 * self.gain * (distance + float(wide @ self.mean)) / (float(np.linalg.norm(wide)) or 1)
        return (distance * distance if metric == "l2" else 2 * distance) * self.gain**2

    def distance(self, square: float, metric: Metric) -> float:
        """The inverse of `score`, under `l2` and `cosine`."""
        return math.sqrt(square) / self.gain if metric == "l2" else square / self.gain**2 / 2
