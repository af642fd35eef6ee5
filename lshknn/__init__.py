"""Similar-item search by locality-sensitive hashing. Start with `connect`."""

from lshknn.collection import Collection
from lshknn.database import Database, connect
from lshknn.errors import Conflict, Error, InvalidInput, NotFound, PartialWrite, Unauthorized, Unavailable
from lshknn.values import Explanation, Hit, Hits, Info, Item, ModelInfo, Neighbors, Ranges, Written

__all__ = [
    "Collection",
    "Conflict",
    "Database",
    "Error",
    "Explanation",
    "Hit",
    "Hits",
    "Info",
    "InvalidInput",
    "Item",
    "ModelInfo",
    "Neighbors",
    "NotFound",
    "PartialWrite",
    "Ranges",
    "Unauthorized",
    "Unavailable",
    "Written",
    "connect",
]
