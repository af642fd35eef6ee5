"""What calls return."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from lshknn import limits
from lshknn.errors import InvalidInput
from lshknn.forms import Form, form_of
from lshknn.mapping import Mapping
from lshknn.metadata import Metadata, loads
from lshknn.vectors import DENSE_METRICS, Metric, Numbers, StoredVector

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    """In microseconds since 1970, as the engines store times."""
    return time.time_ns() // 1000


def _moment(microseconds: int) -> datetime:
    return EPOCH + timedelta(0, 0, microseconds)


Times = Sequence[tuple[int, int]]  # when each of some items was created and updated, as `now` gives it


class Settings(BaseModel):
    """What is fixed when a collection is created."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    dim: int = Field(ge=1, le=limits.SET_DIM, description="The length of a vector; for sets, the positions.")
    metric: Metric = "cosine"
    recall: float = Field(
        0.98, gt=0, le=1, description="The share of the true nearest that a search finds, on average."
    )
    embedder: str | None = Field(None, min_length=1, max_length=1000, description="Makes vectors of text or images.")
    shards: int = Field(1, ge=1, le=1024, description="In a cluster: the parts that the items are split into.")
    replicas: int | None = Field(
        None, ge=0, le=64, description="In a cluster: further copies of each shard. By default one, given two nodes."
    )
    mapping: Mapping | None = Field(None, description="In a cluster: metadata fields to index natively too.")

    @model_validator(mode="after")
    def _suits_metric(self) -> Self:
        if self.metric != "jaccard" and (self.dim or 0) > limits.DIM:
            raise InvalidInput(f"dim: at most {limits.DIM} is possible, except under jaccard")
        if self.metric not in DENSE_METRICS and self.embedder:
            raise InvalidInput(f"an embedder gives dense vectors, so it cannot go with {self.metric}")
        if self.metric not in DENSE_METRICS and (self.dim or 3) < 3:
            raise InvalidInput(f"dim: under {self.metric} it is the number of possible positions, at least 3")
        return self

    @property
    def form(self) -> Form:
        return form_of(self.dim, self.metric)


@dataclass(frozen=True)
class CalibrationInfo:
    items: int  # that the collection held when it was measured
    queries: int  # of the user's own that it was measured with
    unchecked: int  # items written or deleted since it was last seen to hold
    highest_recall: dict[int, float]  # by k; a higher target gets exact search


@dataclass(frozen=True)
class ModelInfo:
    """A collection's hash functions, in brief."""

    family: str
    parameters: dict[str, int | float]
    calibrated: bool  # while False, searches are exact
    fixed: list[str]  # the parameters that the user chose, and that refits keep
    fitted_for: int  # items
    drift: float  # about the share by which changes in the items have added to a search's work
    calibration: CalibrationInfo


@dataclass(frozen=True)
class Job:
    """A fit or a check of a collection, in any process. With an `error` it has ended, and the old model stands."""

    step: str
    done: float  # the share of that step
    automatic: bool
    started: datetime
    error: str | None = None


@dataclass(frozen=True)
class Info:
    """A collection's settings and size. `model` is None before the first fit."""

    name: str  # its own, also if it was reached through an alias
    dim: int
    metric: Metric
    recall: float
    count: int
    model: ModelInfo | None
    job: Job | None = None
    embedder: str | None = None
    shards: int = 1
    replicas: int | None = None
    mapping: dict[str, Any] | None = None
    index: str | None = field(default=None, compare=False)  # in a cluster, the alias of the items' index


@dataclass(frozen=True)
class Measurement:
    """Searches at one recall target, one at a time, against exact search."""

    target: float
    recall: float
    low: float  # the ends of the recall's 95% confidence interval
    high: float
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Evaluation(Measurement):
    k: int
    queries: int
    exact_ms: float  # the median time of an exact search
    curve: list[Measurement]  # at this target and some others, in rising order


@dataclass(frozen=True)
class Written:
    """How many distinct items a write changed, and the ids that it did not find."""

    count: int
    not_found: list[str]


def _fields_equal(a: Any, b: Any) -> bool:
    """Equality for dataclasses that hold a vector, whose own == gives an array."""
    pairs = ((getattr(a, name), getattr(b, name)) for name in a.__slots__)
    return type(a) is type(b) and all(
        np.array_equal(x, y) if np.ndarray in (type(x), type(y)) else x == y for x, y in pairs
    )


@dataclass(slots=True, eq=False)
class Item:
    """A stored item. Its times are in UTC."""

    id: str
    vector: StoredVector
    metadata: Metadata
    created: datetime
    updated: datetime

    __eq__ = _fields_equal


def stored_items(rows: Sequence[tuple[str, Numbers, bytes | None, int, int]]) -> list[Item]:
    """From each one's fields as the engines store them: metadata as JSON, and times as `now` gives them."""
    metadata = loads([text for _, _, text, _, _ in rows])
    return [
        Item(id, vector, entry, _moment(created), _moment(updated))
        for (id, vector, _, created, updated), entry in zip(rows, metadata, strict=True)
    ]


@dataclass(slots=True, eq=False)
class Hit:
    """An item that a search found. `metadata` and `vector` are there only if they were included."""

    id: str
    distance: float
    metadata: Metadata | None = None
    vector: StoredVector | None = None
    score: float | None = None  # set only where the ranking is not by distance

    __eq__ = _fields_equal


@dataclass
class Explanation:
    """The work that a search did, summed over its steps."""

    plan: list[str] = field(default_factory=list)  # each step: a hash family, "exact" or "keywords"
    matches: int | None = None  # the items that passed the filter, if they were counted
    cells_probed: int = 0
    candidates_scanned: int = 0
    candidates_reranked: int | None = 0  # None if a cluster's script chose them by their error bounds
    took_ms: float = 0.0

    def add(self, step: str, cells: int, scanned: int, reranked: int | None, matches: int | None = None) -> None:
        self.plan.append(step)
        self.matches = matches if self.matches is None else self.matches
        self.cells_probed += cells
        self.candidates_scanned += scanned
        known = self.candidates_reranked
        self.candidates_reranked = None if known is None or reranked is None else known + reranked


class Hits(Sequence[Hit]):
    """The hits of one search, best first. `ids` and `distances` give those columns without making a Hit of each."""

    missing: Sequence[str] = ()  # the ids in `like` and `unlike` that were not found
    explain: Explanation | None = None

    def __init__(
        self,
        ids: list[str],
        distances: list[float] | NDArray[np.float64],
        metadata: Any = None,
        vectors: Any = None,
        scores: Any = None,
    ) -> None:
        self.ids, self._distances, self.details = ids, distances, (metadata, vectors, scores)

    @property
    def distances(self) -> list[float]:
        """An engine's array of one row becomes a list only if it is read."""
        given = self._distances
        self._distances = listed = given if isinstance(given, list) else given.ravel().tolist()
        return listed

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Hit]:
        metadata, vectors, scores = ([None] * len(self.ids) if column is None else column for column in self.details)
        return map(Hit, self.ids, self.distances, metadata, vectors, scores)

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> "Hits": ...
    def __getitem__(self, index: Any) -> Any:
        columns = (self.ids, self.distances, *self.details)
        picked: list[Any] = [None if column is None else column[index] for column in columns]
        return Hits(*picked) if isinstance(index, slice) else Hit(*picked)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"Hits({list(self)})"


class Neighbors(NamedTuple):
    """The hits of a batch, queries × k, nearest first. With fewer than k items, rows end in None and infinity."""

    ids: NDArray[np.object_]
    distances: NDArray[np.float64]


class Ranges(NamedTuple):
    """The hits of query i are at lims[i] : lims[i + 1] of the other two, nearest first."""

    lims: NDArray[np.int64]
    distances: NDArray[np.float64]
    ids: NDArray[np.object_]


Label = str | bool | int | float | None


@dataclass(frozen=True)
class Vote:
    label: Label
    confidence: float  # its share of the votes' weight


@dataclass(frozen=True)
class Classification(Vote):
    """The winner, and all labels that got a vote, the strongest first."""

    votes: list[Vote]


@dataclass(frozen=True)
class Cluster:
    number: int  # from 0, the largest first
    size: int
    typical: list[str]  # the ids of the items nearest to its centre


@dataclass(frozen=True)
class Map:
    """Items on a plane. Only nearness on it means anything."""

    ids: list[str]
    points: list[list[float]]  # x and y
    labels: list[Label] | None  # to colour them by
    total: int  # the items that these were drawn from
