"""What every hash family gives: index entries for vectors, and steps to ever greater search efforts."""

import math
import zlib
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, PlainSerializer, model_validator
from pydantic_core import CoreSchema, core_schema

from lshknn import limits
from lshknn.errors import InvalidInput
from lshknn.forms import Form, form_of
from lshknn.hashing.sketch import Sketches
from lshknn.vectors import DENSE_METRICS, Floats, Metric, Vectors, as_vector, to_base64

Indices = NDArray[np.intp]


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _StoredArray(Document):
    shape: list[Annotated[int, Field(ge=1)]] = Field(min_length=1, max_length=3)
    data: str = Field(description="Base64 of little-endian float32, row by row.")

    def load(self) -> Floats:
        array = as_vector(self.data)
        if array.size != math.prod(self.shape):
            raise InvalidInput(f"expected {' × '.join(map(str, self.shape))} numbers, not {array.size}")
        if not (np.abs(array) <= limits.NORM).all():
            raise InvalidInput(f"it holds NaN, or a number beyond {limits.NORM:g}")
        return array.reshape(self.shape)


def _array_schema(_: Any, handler: Any) -> CoreSchema:
    def load(value: Any, parse: Any) -> Any:
        return np.ascontiguousarray(value, np.float32) if isinstance(value, np.ndarray) else parse(value).load()

    return core_schema.no_info_wrap_validator_function(load, handler.generate_schema(_StoredArray))


Array = Annotated[
    Floats,
    GetPydanticSchema(_array_schema),
    PlainSerializer(lambda array: _StoredArray(shape=array.shape, data=to_base64(array)), _StoredArray),
]


class Entries(NamedTuple):
    """The index entries of a batch of vectors, one array element an entry. A vector has one or more."""

    owners: Indices  # the position in the batch of the entry's vector
    tokens: NDArray[np.uint32]
    sketches: Sketches | None


class Effort(NamedTuple):
    """How hard one search tries. Each family says what the numbers mean; more is always more thorough."""

    reach: float
    margin: float
    stretch: float = 0.0  # only for `careful` searches


class Step(NamedTuple):
    effort: Effort
    cost: float = 1.0  # compared with the other steps on offer
    displaces: bool = False  # it brings more rivals for a fixed number of reranks, and so may well lose hits


class Prices(NamedTuple):
    """Roughly the nanoseconds that an engine takes for each step of a search. Only their ratios matter."""

    projection_weight: float
    centroid_dimension: float
    cell: float
    entry: float
    entry_dimension: float
    entry_byte: float
    rerank: float
    rerank_dimension: float
    vote: float  # for a token that an item shares with the query
    bit_row: float  # these two for an exact search under `hamming`
    bit_word: float
    cells_a_root: float  # so many cells for each √item balance routing, which costs more with each, against scanning

    def per_entry(self, width: int, bits: int, dim: int) -> float:
        return self.entry + width * self.entry_dimension + (width * bits / 8 + 8 + 4 * (width < dim)) * self.entry_byte

    def per_rerank(self, dim: int) -> float:
        return self.rerank + dim * self.rerank_dimension


class Parameters(Document):
    """What a user may fix about a family. `fit` picks whatever is left open."""


class Hasher(Document):
    """Fitted hash functions. They hold the matrices themselves, so that every reader derives the same tokens."""

    takes: ClassVar[type[Parameters]]
    metrics: ClassVar[tuple[Metric, ...]] = DENSE_METRICS
    fewest_samples: ClassVar[int] = 2

    family: str
    metric: Metric
    dim: int = Field(ge=1, le=limits.SET_DIM)

    @model_validator(mode="after")
    def _suits_metric(self) -> Self:
        if self.metric not in self.metrics:
            raise InvalidInput(f"`{self.family}` is not for {self.metric}")
        return self

    @property
    def form(self) -> Form:
        return form_of(self.dim, self.metric)

    @classmethod
    def check(cls, form: Form, parameters: Any) -> None:
        """Refuse parameters that no sample could make possible."""

    @classmethod
    @abstractmethod
    def sample_size(cls, count: int, parameters: Any, prices: Prices) -> int:
        """How many of `count` stored vectors a fit can make use of."""

    @classmethod
    @abstractmethod
    def fit(cls, sample: Vectors, form: Form, count: int, parameters: Any, prices: Prices) -> Self:
        """Fit for a collection of about `count` vectors like those in `sample`."""

    @property
    def centre(self) -> Floats:
        """Under `dot`, a point amid the items."""
        return np.zeros(self.dim, np.float32)

    @abstractmethod
    def encode(self, vectors: Vectors) -> Entries: ...

    @abstractmethod
    def next_efforts(self, effort: Effort | None, recall: float, k: int, count: int, prices: Prices) -> dict[str, Step]:
        """The ways, by name, to step up from an effort that gave `recall` among `count` items.

        There are none once exact search would be as cheap.
        """

    def careful(self, effort: Effort, recall: float) -> Effort | None:
        """What meets the target too where the hits may lie much farther off than the calibration's did.

        That is so under a filter, and for a query unlike any item. None if only exact search is known to.
        """
        return None

    def probing(self, nprobe: int) -> Effort:
        """The effort of a search in just so many cells."""
        raise InvalidInput(f"nprobe is for `ivf` and `ivfpq`, and this collection's family is `{self.family}`")

    @abstractmethod
    def describe(self) -> dict[str, int | float]:
        """The parameters in force, by the names that `fit` takes."""


def held_out(vectors: Vectors) -> NDArray[np.bool_]:
    """Mark the quarter of all vectors that no fit learns from, and that calibration takes its queries from.

    A vector that shaped the hash functions finds its neighbours more easily than a new one, so it would flatter
    them. The choice goes by content, so it holds whether a vector comes in a sample, from the store, or both.
    """
    if vectors.dtype == object:
        return np.fromiter((zlib.crc32(row) >> 30 == 0 for row in vectors), np.bool_, len(vectors))
    weights = np.arange(1, 2 * vectors.shape[1], 2, dtype=np.uint32) * np.uint32(0x9E3779B1)
    words = np.ascontiguousarray(vectors).view(np.uint32)
    mixed = np.concatenate([(words[part] ^ words[part] >> 15) @ weights for part in chunks(*words.shape)])
    return np.asarray((mixed ^ mixed >> 16) * np.uint32(0x85EBCA6B) >> 30 == 0)


def training_part(sample: Vectors, most: int, rng: np.random.Generator, fewest: int = 0) -> Vectors:
    """Up to `most` vectors that are not held out, shuffled. A sample too small to share is used whole."""
    rows = np.flatnonzero(~held_out(sample))
    return sample.take(rng.permutation(rows if len(rows) >= max(64, fewest) else len(sample))[:most], axis=0)


def chunks(rows: int, width: int, elements: int = 1 << 20) -> list[slice]:
    """Cut `rows` into pieces whose temporaries stay in the processor's cache. There is always at least one."""
    step = max(1, elements // width)
    return [slice(start, start + step) for start in range(0, max(rows, 1), step)]


def lengths(vectors: Floats) -> Floats:
    return np.concatenate(
        [np.linalg.norm(vectors[p].astype(np.float64), axis=1) for p in chunks(*vectors.shape)], dtype=np.float32
    )


def squares(rows: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.einsum("...i,...i->...", rows, rows))
