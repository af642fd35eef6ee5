"""Every call of the public interface. The HTTP service has a route for each one listed here."""

from typing import Any

from lshknn.operations.base import Operation
from lshknn.operations.collections import Create, Describe, Drop, Fit, GetModel, ListCollections, SetModel
from lshknn.operations.reads import Count, Get, Scan
from lshknn.operations.search import EsQuery, Search, SearchBatch
from lshknn.operations.writes import Delete, Update, Upsert

OPERATIONS: tuple[type[Operation[Any]], ...] = (
    *(Search, SearchBatch, EsQuery),
    *(Upsert, Update, Delete),
    *(Get, Count, Scan),
    *(ListCollections, Create, Describe, Drop, Fit, GetModel, SetModel),
)
