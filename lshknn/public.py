"""Every public name. The package gives them as its own."""

from lshknn.asynchronous import AsyncCollection, AsyncDatabase, connect_async
from lshknn.collection import Collection
from lshknn.database import Database, connect
from lshknn.embedders.base import Embedder
from lshknn.errors import Conflict, Error, InvalidInput, NotFound, PartialWrite, Unauthorized, Unavailable
from lshknn.values import (
    CalibrationInfo,
    Classification,
    Cluster,
    Evaluation,
    Explanation,
    Hit,
    Hits,
    Info,
    Item,
    Job,
    Map,
    Measurement,
    ModelInfo,
    Neighbors,
    Ranges,
    Vote,
    Written,
)

__all__ = [
    "AsyncCollection",
    "AsyncDatabase",
    "CalibrationInfo",
    "Classification",
    "Cluster",
    "Collection",
    "Conflict",
    "Database",
    "Embedder",
    "Error",
    "Evaluation",
    "Explanation",
    "Hit",
    "Hits",
    "Info",
    "InvalidInput",
    "Item",
    "Job",
    "Map",
    "Measurement",
    "ModelInfo",
    "Neighbors",
    "NotFound",
    "PartialWrite",
    "Ranges",
    "Unauthorized",
    "Unavailable",
    "Vote",
    "Written",
    "connect",
    "connect_async",
]
