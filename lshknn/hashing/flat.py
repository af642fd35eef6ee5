"""The `flat` family: one cell and no sketch, so every search is exact."""

from typing import Literal, Self, get_args

import numpy as np

from lshknn.forms import Form
from lshknn.hashing.base import Effort, Entries, Hasher, Parameters, Prices, Step
from lshknn.vectors import Metric, Vectors


class Flat(Hasher):
    takes, metrics, fewest_samples = Parameters, get_args(Metric), 0

    family: Literal["flat"] = "flat"

    @classmethod
    def sample_size(cls, count: int, parameters: Parameters, prices: Prices) -> int:
        return 0

    @classmethod
    def fit(cls, sample: Vectors, form: Form, count: int, parameters: Parameters, prices: Prices) -> Self:
        return cls(metric=form.metric, dim=form.dim)

    def encode(self, vectors: Vectors) -> Entries:
        return Entries(np.arange(len(vectors)), np.zeros(len(vectors), np.uint32), None)

    def next_efforts(self, effort: Effort | None, recall: float, k: int, count: int, prices: Prices) -> dict[str, Step]:
        return {}

    def describe(self) -> dict[str, int | float]:
        return {}
