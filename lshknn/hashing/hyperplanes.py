"""The `hyperplanes` family, classic LSH: a token for each table, which says on what side of each plane a vector is."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lshknn.errors import InvalidInput
from lshknn.forms import Form, Words
from lshknn.hashing.base import Array, Parameters, Prices, chunks, squares, training_part
from lshknn.hashing.space import Space
from lshknn.hashing.tokens import MAX_BITS, MAX_TABLES, TokenHasher, tokens_of
from lshknn.vectors import Floats


class HyperplanesParameters(Parameters):
    tables: int = Field(64, ge=1, le=MAX_TABLES, description="Tokens an item.")
    bits: int | None = Field(None, ge=1, le=MAX_BITS, description="Planes a table.")


class Hyperplanes(TokenHasher):
    takes, most_reranked = HyperplanesParameters, 1 / 4

    family: Literal["hyperplanes"] = "hyperplanes"
    space: Space
    normals: Array = Field(description="tables × bits × (dim + 1).")
    offsets: Array = Field(description="tables × bits.")
    radius: float = Field(ge=0, le=1e18, description="Under `dot`, the sphere that items are lifted onto; else 0.")

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        shape = self.offsets.shape
        if len(shape) != 2 or (self.space.mean.shape, self.normals.shape) != ((self.dim,), (*shape, self.dim + 1)):
            raise InvalidInput("mean must be dim, normals tables × bits × (dim + 1) and offsets tables × bits")
        if shape[0] > MAX_TABLES or shape[1] > MAX_BITS:
            raise InvalidInput(f"at most {MAX_TABLES} tables of {MAX_BITS} bits are possible")
        return self

    @property
    def centre(self) -> Floats:
        return self.space.mean

    @classmethod
    def sample_size(cls, count: int, parameters: HyperplanesParameters, prices: Prices) -> int:
        return 3 * parameters.tables * (parameters.bits or MAX_BITS)

    @classmethod
    def fit(cls, sample: Floats, form: Form, count: int, parameters: HyperplanesParameters, prices: Prices) -> Self:
        rng, metric = np.random.default_rng(0), form.metric
        sample = training_part(sample, cls.sample_size(count, parameters, prices), rng)
        space = Space.fit(sample, metric)
        points = space.items(sample, metric)
        radius = float(np.sqrt(squares(points).max())) if metric == "dot" else 0.0
        points = _lift(points, radius)
        # By default a bucket would hold about 128 items if all were equally full.
        bits = parameters.bits or min(MAX_BITS, max(4, round(math.log2(count / 128))))
        first = np.resize(rng.permutation(len(points)), (parameters.tables, bits))
        a, b = points[first], points[(first + rng.integers(1, max(2, len(points)), first.shape)) % len(points)]
        normals = (a - b) / np.maximum(np.sqrt(squares(a - b)), 1e-18)[..., None]
        offsets = (normals * (a + b) / 2).sum(axis=2)
        return cls(metric=metric, dim=sample.shape[1], space=space, normals=normals, offsets=offsets, radius=radius)

    def item_tokens(self, vectors: Floats) -> Words:
        return self._tokens(_lift(self.space.items(vectors, self.metric), self.radius))

    def query_tokens(self, queries: Floats) -> Words:
        return self._tokens(_lift(self.space.queries(queries, self.metric), 0.0))

    def describe(self) -> dict[str, int | float]:
        return {"tables": self.offsets.shape[0], "bits": self.offsets.shape[1]}

    def _tokens(self, points: Floats) -> Words:
        tables, bits = self.offsets.shape
        planes, weights = self.normals.reshape(tables * bits, -1).T, np.float32(2) ** np.arange(bits, dtype=np.float32)
        codes = [
            ((points[part] @ planes).reshape(-1, tables, bits) > self.offsets).astype(np.float32) @ weights
            for part in chunks(len(points), tables * bits)
        ]
        return tokens_of(np.concatenate(codes))


def _lift(points: Floats, radius: float) -> Floats:
    """Add a coordinate that puts each point on the unit sphere, in units of `radius`; or a zero, without a radius.

    There the largest inner product with a query on the equator is the smallest distance (Neyshabur and Srebro, 2015).
    """
    if not radius:
        return np.pad(points, ((0, 0), (0, 1)))
    scaled = points / np.maximum(np.sqrt(squares(points)), radius)[:, None]
    return np.column_stack([scaled, np.sqrt(np.maximum(1 - squares(scaled), 0))])
