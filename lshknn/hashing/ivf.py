"""The `ivf` and `ivfpq` families (Jégou et al., 2011): as in `cells`, a vector's token is its nearest centroid.

`ivf` measures every member of the cells that it probes. `ivfpq` first ranks them by a product quantiser's sketch.
Neither projects or rotates, as neighbouring dimensions often belong together, and the quantiser gains by that.
probing.py says what their effort means.
"""

import math
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from lshknn.errors import InvalidInput
from lshknn.forms import Form
from lshknn.hashing import kmeans, probing
from lshknn.hashing.base import (
    Array,
    Effort,
    Entries,
    Hasher,
    Indices,
    Parameters,
    Prices,
    Step,
    squares,
    training_part,
)
from lshknn.hashing.probing import MAX_CELLS
from lshknn.hashing.sketch import Sketches, bfloat16
from lshknn.hashing.space import Space
from lshknn.progress import reporting
from lshknn.vectors import Floats

POINTS_A_CELL, POINTS_A_WORD = 256, 128
MAX_PARTS = 256
RERANKED = 10  # times k, where `nprobe` is given without `candidates`


class IvfParameters(Parameters):
    nlist: int | None = Field(None, ge=1, le=MAX_CELLS, description="Cells.")

    def cells_for(self, count: int) -> int:
        return self.nlist or min(MAX_CELLS, max(1, round(2 * math.sqrt(count))))


class IvfPqParameters(IvfParameters):
    m: int | None = Field(None, ge=1, le=MAX_PARTS, description="The parts that a vector is cut into; it divides dim.")
    bits: int | None = Field(None, ge=1, le=8, description="Bits a part.")


class Ivf(Hasher):
    """Its sketch is the whole residual in 16 bits a dimension: an engine may use it to rule members out.

    That is certain for all but points so far out that the space clips them.
    """

    takes: ClassVar[type[Parameters]] = IvfParameters

    family: Literal["ivf"] = "ivf"
    space: Space
    centroids: Array = Field(description="nlist × dim.")

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        if {self.space.mean.shape, self.centroids.shape[1:]} != {(self.dim,)} or len(self.centroids) > MAX_CELLS:
            raise InvalidInput(f"mean must be dim, and centroids nlist × dim, with nlist at most {MAX_CELLS}")
        if np.abs(self.centroids).max() > 1e15:
            raise InvalidInput("the centroids must lie within 1e15")
        return self

    @property
    def centre(self) -> Floats:
        return self.space.mean

    @property
    def sketch_words(self) -> int:
        return -(-self.dim // 2)

    @classmethod
    def sample_size(cls, count: int, parameters: IvfParameters, prices: Prices) -> int:
        cells = parameters.cells_for(count)
        return max(4096, 64 * cells, min(cells * POINTS_A_CELL * 4 // 3, 400_000))  # the last, to bound time and memory

    @classmethod
    def fit(cls, sample: Floats, form: Form, count: int, parameters: Any, prices: Prices) -> Self:
        if (parameters.nlist or 1) > len(sample):
            raise InvalidInput(
                f"nlist={parameters.nlist} needs at least as many vectors to learn from, and there are {len(sample)}:"
                f" store more, pass a larger sample, or give an nlist of at most {len(sample)}"
            )
        rng, most = np.random.default_rng(0), cls.sample_size(count, parameters, prices)
        sample = training_part(sample, most, rng, cls._fewest(parameters, len(sample)))
        space = Space.fit(sample, form.metric)
        points = space.items(sample, form.metric)
        cells = parameters.nlist or min(parameters.cells_for(count), max(1, len(points) // 32))
        centroids = kmeans.exactly(points[: cells * POINTS_A_CELL], cells)
        sketch = cls._fit_sketch(points, centroids, parameters)
        return cls(metric=form.metric, dim=form.dim, space=space, centroids=centroids, **sketch)

    def encode(self, vectors: Floats) -> Entries:
        points = self.space.items(vectors, self.metric)
        cells = kmeans.nearest(points, self.centroids)
        residuals = points - self.centroids[cells]
        norms = squares(residuals)
        sketches = Sketches(*self._sketch(residuals, norms, cells), norms, np.zeros_like(norms))
        return Entries(np.arange(len(points)), cells.astype(np.uint32), sketches)

    def next_efforts(self, effort: Effort | None, recall: float, k: int, count: int, prices: Prices) -> dict[str, Step]:
        return probing.steps(effort, recall, k, count, len(self.centroids), 1, None)

    def probing(self, nprobe: int) -> Effort:
        return Effort(nprobe, 1.5)

    def describe(self) -> dict[str, int | float]:
        return {"nlist": len(self.centroids)}

    @classmethod
    def _fewest(cls, parameters: Any, available: int) -> int:
        """The vectors that the parameters need."""
        return parameters.nlist or 1

    @classmethod
    def _fit_sketch(cls, points: Floats, centroids: Floats, parameters: Any) -> dict[str, Any]:
        return {}

    def _sketch(self, residuals: Floats, norms: Floats, cells: Indices) -> tuple[NDArray[np.uint32], Floats]:
        """Two dimensions a word, the first in its lower half; and |r|."""
        halves = bfloat16(np.pad(residuals, ((0, 0), (0, self.dim % 2))))
        return np.asarray(halves[:, 0::2] >> 16 | halves[:, 1::2]), np.sqrt(norms)


class IvfPq(Ivf):
    """Each part of the residual is coded as the nearest word of that part's codebook, which gives r̂.

    Then |q − c − r̂|² = |q − c|² + (|r̂|² + 2 c·r̂) − 2 q·r̂. An item keeps the middle term, and the last is a sum over
    the parts, read from a table that a query works out once for all cells.
    """

    takes = IvfPqParameters

    family: Literal["ivfpq"] = "ivfpq"  # type: ignore[assignment]
    codebooks: Array = Field(description="m × 2^bits × dim/m.")

    @model_validator(mode="after")
    def _codebooks_cover_dim(self) -> Self:
        m, words, length = [*self.codebooks.shape, 0, 0][:3]
        if m * length != self.dim or m > MAX_PARTS or words not in (2**bits for bits in range(1, 9)):
            raise InvalidInput(f"codebooks must be m × 2^bits × dim/m, with m at most {MAX_PARTS} and bits 1 to 8")
        if np.abs(self.codebooks).max() > 1e15:
            raise InvalidInput("the codebooks must lie within 1e15")
        return self

    @property
    def sketch_words(self) -> int:
        return -(-len(self.codebooks) // 4)

    @classmethod
    def check(cls, form: Form, parameters: IvfPqParameters) -> None:
        if parameters.m and form.dim % parameters.m:
            raise InvalidInput(f"m must divide dim, which is {form.dim}: {str(_divisors(form.dim))[1:-1]} would do")

    @classmethod
    def sample_size(cls, count: int, parameters: IvfParameters, prices: Prices) -> int:
        return max(super().sample_size(count, parameters, prices), 256 * POINTS_A_WORD * 4 // 3)

    def next_efforts(self, effort: Effort | None, recall: float, k: int, count: int, prices: Prices) -> dict[str, Step]:
        cells = len(self.centroids)
        per_cell = prices.cell + count / cells * prices.per_entry(4 * len(self.codebooks), 8, 0)
        return probing.steps(effort, recall, k, count, cells, per_cell, prices.per_rerank(self.dim))

    def probing(self, nprobe: int) -> Effort:
        return Effort(nprobe, RERANKED)

    def describe(self) -> dict[str, int | float]:
        m, words, _ = self.codebooks.shape
        return super().describe() | {"m": m, "bits": words.bit_length() - 1}

    @classmethod
    def _fewest(cls, parameters: IvfPqParameters, available: int) -> int:
        if (words := 2 ** (parameters.bits or 1)) > available:
            raise InvalidInput(
                f"bits={parameters.bits} needs at least {words} vectors to learn from, and there are {available}:"
                f" store more, pass a larger sample, or give bits of at most {available.bit_length() - 1}"
            )
        return max(words, super()._fewest(parameters, available))

    @classmethod
    def _fit_sketch(cls, points: Floats, centroids: Floats, parameters: IvfPqParameters) -> dict[str, Any]:
        dim, words = points.shape[1], 2 ** (parameters.bits or min(8, len(points).bit_length() - 1))
        m = parameters.m or min(_divisors(dim), key=lambda m: abs(math.log(m / min(dim / 4, 64))))
        points = points[: words * POINTS_A_WORD]
        parts = np.split(points - centroids[kmeans.nearest(points, centroids)], m, axis=1)
        return {"codebooks": np.array([kmeans.exactly(part.copy(), words) for part in reporting("learning", parts)])}

    def _sketch(self, residuals: Floats, norms: Floats, cells: Indices) -> tuple[NDArray[np.uint32], Floats]:
        """A byte a part; and the middle term, which `dot` has no use for."""
        m = len(self.codebooks)
        codes = np.zeros((len(residuals), 4 * self.sketch_words), np.uint8)
        for i, part in enumerate(np.split(residuals, m, axis=1)):
            codes[:, i] = kmeans.nearest(part, self.codebooks[i])
        coded = self.codebooks[np.arange(m), codes[:, :m]].reshape(residuals.shape)
        return codes.view("<u4"), np.vecdot(coded, coded + 2 * self.centroids[cells]) * (self.metric != "dot")


def _divisors(dim: int) -> list[int]:
    return [m for m in range(1, min(dim, MAX_PARTS) + 1) if dim % m == 0]
