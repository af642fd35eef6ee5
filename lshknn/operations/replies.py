"""How the results of searches travel as JSON. Each `...Json` type writes and reads one of the value types."""

import math
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, NotRequired

import numpy as np
from pydantic import AfterValidator, PlainSerializer
from typing_extensions import TypedDict

from lshknn.metadata import Metadata
from lshknn.values import Explanation, Hits, Neighbors, Ranges
from lshknn.vectors import StoredVector

_DETAILS = ("metadata", "vector", "score")


class SearchHit(TypedDict):
    id: str
    distance: float
    metadata: NotRequired[Metadata]
    vector: NotRequired[StoredVector]
    score: NotRequired[float]


class SearchReply(TypedDict):
    hits: list[SearchHit]
    missing: NotRequired[list[str]]
    explain: NotRequired[Explanation]
    took_ms: NotRequired[float]


class ManyReply(TypedDict):
    results: list[SearchReply]
    took_ms: NotRequired[float]


class BatchReply(TypedDict):
    """One row a query. With fewer than k items, rows end in nulls."""

    ids: Iterable[list[str | None]]
    distances: Iterable[list[float | None]]
    k: int
    took_ms: NotRequired[float]


class RangeReply(TypedDict):
    """The hits of query i are at lims[i] : lims[i + 1] of the other two."""

    lims: list[int]
    distances: list[float]
    ids: list[str]
    took_ms: NotRequired[float]


def _hits_to_json(hits: Hits) -> Any:
    rows: list[Any] = [{"id": id, "distance": distance} for id, distance in zip(hits.ids, hits.distances, strict=True)]
    for key, column in zip(_DETAILS, hits.details, strict=True):
        if column is not None:
            for row, value in zip(rows, column, strict=True):
                row[key] = value
    reply: dict[str, Any] = {"hits": rows}
    if hits.missing:
        reply["missing"] = hits.missing
    if hits.explain:
        reply["explain"] = hits.explain
    return reply


def _hits_from_json(reply: Any) -> Hits:
    rows = reply["hits"]
    details = ([row[key] for row in rows] if rows and key in rows[0] else None for key in _DETAILS)
    hits = Hits([row["id"] for row in rows], [row["distance"] for row in rows], *details)
    hits.missing, hits.explain = reply.get("missing", hits.missing), reply.get("explain")
    return hits


def _rows(matrix: Any) -> Iterator[Any]:
    """Row by row, in Python, so that other threads get their turn while a large reply is written."""
    return (row.tolist() for row in matrix)


def _neighbors_to_json(found: Neighbors) -> Any:
    return {"ids": _rows(found.ids), "distances": _rows(found.distances), "k": found.ids.shape[1]}


def _neighbors_from_json(reply: BatchReply) -> Neighbors:
    distances = np.nan_to_num(np.array(list(reply["distances"]), np.float64), nan=math.inf)
    return Neighbors(np.array(list(reply["ids"]), object).reshape(-1, reply["k"]), distances.reshape(-1, reply["k"]))


def _ranges_from_json(reply: RangeReply) -> Ranges:
    return Ranges(np.array(reply["lims"]), np.array(reply["distances"], np.float64), np.array(reply["ids"], object))


HitsJson = Annotated[SearchReply, AfterValidator(_hits_from_json), PlainSerializer(_hits_to_json, SearchReply)]
ManyJson = Annotated[
    ManyReply,
    AfterValidator(lambda reply: list(map(_hits_from_json, reply["results"]))),
    PlainSerializer(lambda results: {"results": list(map(_hits_to_json, results))}, ManyReply),
]
NeighborsJson = Annotated[
    BatchReply, AfterValidator(_neighbors_from_json), PlainSerializer(_neighbors_to_json, BatchReply)
]
RangesJson = Annotated[
    RangeReply,
    AfterValidator(_ranges_from_json),
    PlainSerializer(lambda ranges: {key: array.tolist() for key, array in ranges._asdict().items()}, RangeReply),
]
