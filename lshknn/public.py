"""Every public name. The package gives them as its own."""

from lshknn.asynchronous import AsyncCollection, AsyncDatabase, connect_async
from lshknn.collection import Collection
from lshknn.database import Database, connect
from lshknn.embedders.base import Embedder
from lshknn.errors import Conflict, Error, InvalidInput, NotFound, PartialWrite, Unauthorized, Unavailable
from lshknn.values import (
    CalibrationInfo,
    Evaluation,
    Explanation,
    Hit,
    Hits,
    Info,
    Item,
    Job,
    Measurement,
    ModelInfo,
    Neighbors,
    Ranges,
    Written,
)

__all__ = [
    "AsyncCollection",
    "AsyncDatabase",
    "CalibrationInfo",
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
    "Measurement",
    "ModelInfo",
    "Neighbors",
    "NotFound",
    "PartialWrite",
    "Ranges",
    "Unauthorized",
    "Unavailable",
    "Written",
    "connect",
    "connect_async",
]
