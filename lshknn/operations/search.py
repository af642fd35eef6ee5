"""Operations that search, and how their replies travel as JSON."""

import math
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NotRequired

import numpy as np
from pydantic import AfterValidator, Field, PlainSerializer
from typing_extensions import TypedDict

from lshknn import limits, vectors
from lshknn.engines.protocol import Ask, Engine, Shortcut, WouldBlock
from lshknn.errors import InvalidInput, NotFound
from lshknn.metadata import Metadata
from lshknn.operations.base import Id, Operation, Reply, Route
from lshknn.values import Hits, Neighbors, Settings
from lshknn.vectors import Matrix, Vector

HURRIED_HITS, HURRIED_FLOATS = 200, 20_000  # past these, making the reply takes too long for an event loop


class SearchHit(TypedDict):
    id: str
    distance: float
    metadata: NotRequired[Metadata]
    vector: NotRequired[Vector]


class SearchReply(TypedDict):
    hits: list[SearchHit]
    took_ms: NotRequired[float]


class BatchReply(TypedDict):
    """One row a query. With fewer than k items, rows end in nulls."""

    ids: Iterable[list[str | None]]
    distances: Iterable[list[float | None]]
    k: int
    took_ms: NotRequired[float]


def _hits_to_json(hits: Hits) -> Any:
    rows: list[Any] = [{"id": id, "distance": distance} for id, distance in zip(hits.ids, hits.distances, strict=True)]
    for key, column in zip(("metadata", "vector"), hits.details, strict=True):
        if column is not None:
            for row, value in zip(rows, column, strict=True):
                row[key] = value
    return {"hits": rows}


def _hits_from_json(reply: Any) -> Hits:
    rows = reply["hits"]
    columns: list[Any] = [[row.get(key) for row in rows] for key in ("id", "distance", "metadata", "vector")]
    return Hits(*columns)


def _rows(matrix: Any) -> Iterator[Any]:
    """Row by row, in Python, so that other threads get their turn while a large reply is written."""
    return (row.tolist() for row in matrix)


def _neighbors_to_json(found: Neighbors) -> Any:
    return {"ids": _rows(found.ids), "distances": _rows(found.distances), "k": found.ids.shape[1]}


def _neighbors_from_json(reply: BatchReply) -> Neighbors:
    distances = np.nan_to_num(np.array(list(reply["distances"]), np.float64), nan=math.inf)
    return Neighbors(np.array(list(reply["ids"]), object).reshape(-1, reply["k"]), distances.reshape(-1, reply["k"]))


class Searching(Operation[Reply]):
    k: int = Field(10, ge=1, le=limits.K, description="How many hits a query gets.")
    recall: float | None = Field(None, gt=0, le=1, description="The recall target; by default, the collection's.")
    exact: bool = Field(False, description="Find the true nearest, by comparing with every item.")
    candidates: int | None = Field(None, ge=1, le=limits.K, description="Rerank exactly this many items.")

    def _recall(self, settings: Settings) -> float:
        if (self.recall is not None) + self.exact + (self.candidates is not None) > 1:
            raise InvalidInput("give only one of recall, exact and candidates")
        if self.candidates and self.candidates < self.k:
            raise InvalidInput(f"candidates ({self.candidates}) must be at least k ({self.k})")
        return 1.0 if self.exact else self.recall or settings.recall


class Search(Searching[Hits]):
    """Find the items nearest to a vector, or to a stored item, which is then left out."""

    route = Route(
        "POST",
        "/collections/{name}/search",
        Annotated[SearchReply, AfterValidator(_hits_from_json), PlainSerializer(_hits_to_json, SearchReply)],
    )

    vector: Vector | None = None
    id: Id | None = None
    include: tuple[Literal["metadata", "vector"], ...] = Field(("metadata",), description="What hits carry.")

    def shortcut(self, engine: Engine, name: str, hurried: bool = False) -> Shortcut | None:
        """A faster way to repeat this search with other vectors, if there is one."""
        table = engine.open(name, hurried)
        ask = self._ask(table.settings, hurried)
        return None if self.vector is None or ask.vectors else table.shortcut(ask)

    def run(self, engine: Engine, name: str, hurried: bool = False) -> Hits:
        """A hurried search takes about a millisecond at most, or else raises WouldBlock."""
        table = engine.open(name, hurried)
        settings = table.settings
        ask = self._ask(settings, hurried)
        if hurried and (
            (ask.candidates or ask.k) > HURRIED_HITS or ask.vectors * ask.k * settings.dim > HURRIED_FLOATS
        ):
            raise WouldBlock
        if self.vector is None:
            if not (found := table.search_near(str(self.id), ask)):
                raise NotFound(f"there is no item {self.id!r} in {name!r}")
        else:
            found = table.search(
                vectors.check(self.vector[None], settings.dim, settings.metric, lambda _: "the vector"), ask
            )
        return Hits(found.ids, found.distances, found.metadata, found.vectors)

    def _ask(self, settings: Settings, hurried: bool) -> Ask:
        by_id, include = self.id is not None, self.include
        if (self.vector is not None) == by_id:
            raise InvalidInput("give one of vector and id")
        recall = self._recall(settings)
        return Ask(self.k, recall, self.candidates, "metadata" in include, "vector" in include, 1, hurried)


class EsQuery(Searching[dict[str, Any]]):
    """Write a search as the body of a cluster's own `_search` request, to be combined with other clauses."""

    route = Route("POST", "/collections/{name}/es_query", dict[str, Any])

    vector: Vector

    def run(self, engine: Engine, name: str) -> dict[str, Any]:
        table = engine.open(name)
        (query,) = vectors.check(self.vector[None], table.settings.dim, table.settings.metric, lambda _: "the vector")
        return table.request(query, Ask(self.k, self._recall(table.settings), self.candidates))


class SearchBatch(Searching[Neighbors]):
    """Find the ids and distances of the items nearest to each of many vectors, on all cores."""

    route = Route(
        "POST",
        "/collections/{name}/search/batch",
        Annotated[BatchReply, AfterValidator(_neighbors_from_json), PlainSerializer(_neighbors_to_json, BatchReply)],
        slow=True,
    )

    vectors: Matrix
    threads: int | None = Field(None, ge=1, description="The most cores to use.")

    def run(self, engine: Engine, name: str) -> Neighbors:
        table, count, k = engine.open(name), len(self.vectors), self.k
        if count * k > limits.BATCH_HITS:
            raise InvalidInput(f"{count:,} queries × k = {k:,} is over {limits.BATCH_HITS:,} hits: split the batch")
        queries = vectors.check(self.vectors, table.settings.dim, table.settings.metric, "vector {}".format)
        found = table.search(queries, Ask(k, self._recall(table.settings), self.candidates, threads=self.threads))
        ids, distances = np.fromiter(found.ids, object, len(found.ids)).reshape(found.distances.shape), found.distances
        if (missing := k - distances.shape[1]) > 0:
            ids = np.hstack([ids, np.full((count, missing), None)])
            distances = np.hstack([distances, np.full((count, missing), math.inf)])
        return Neighbors(ids, distances)
