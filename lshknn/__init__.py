"""Similar-item search by locality-sensitive hashing. Start with `connect`."""

from lshknn.collection import Collection
from lshknn.database import Database, connect
from lshknn.errors import Conflict, Error, InvalidInput, NotFound, PartialWrite, Unauthorized, Unavailable
from lshknn.values import Hit, Hits, Info, Item, ModelInfo, Neighbors, Written

__all__ = [
    "Collection",
    "Conflict",
    "Database",
    "Error",
    "Hit",
    "Hits",
    "Info",
    "InvalidInput",
    "Item",
    "ModelInfo",
    "Neighbors",
    "NotFound",
    "PartialWrite",
    "Unauthorized",
    "Unavailable",
    "Written",
    "connect",
]
